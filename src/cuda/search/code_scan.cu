/* The code scan, in two launches with a block for each run and query. The first finds the run's ceiling. The
 * second works out the limit for itself, and shortlists the run's nodes. */
#include "cuda/search/codes.cuh"
#include "ops/code_scan.h"

/* With more threads to score, each has too few registers, and the scan takes a quarter longer. */
enum { SCORING_THREADS = 256, THREADS = 512, MOST_QUERIES = 256 };

typedef struct code_scan {
    nf_code_scan_job job;
    int64_t first;   /* the launch's first query */
    uint32_t length; /* the most nodes in a run */
    /* For each of the launch's queries, as nf_float_key gives them: */
    uint32_t *ceilings; /* [NF_SCAN_RUNS] */
    uint32_t *floors; /* [NF_SCAN_RUNS][length]; NULL where memory is short, so that nodes are scored twice */
    uint32_t *listed;
} code_scan;

static const uint32_t ABSENT = UINT32_MAX;

NF_DEVICE int64_t own_run(void) {
    return blockIdx.y * NF_SCAN_RUNS + blockIdx.x;
}

NF_DEVICE uint32_t node_of_run(uint32_t i) {
    return i * NF_SCAN_RUNS + blockIdx.x;
}

/* The keys of the floor and the ceiling of each lane's node. */
NF_DEVICE uint2 bracket_nodes(const nf_code_scan_job *job, const shared_query *query, uint32_t node) {
    bool wanted = node < job->scorer.nodes && (!job->allowed || nf_has_bit(job->allowed, node));
    nf_record_terms terms;
    float score = score_nodes<true>(&job->scorer, query, wanted ? (int32_t)node : 0, &terms);
    nf_bracket own = nf_bracket_of(job, query->fit, terms, score);
    return wanted ? uint2{nf_float_key(own.floor), nf_float_key(own.ceiling)} : uint2{ABSENT, ABSENT};
}

static __global__ void __launch_bounds__(SCORING_THREADS, 2)
    bracket_runs(const __grid_constant__ code_scan s) {
    extern __shared__ __align__(16) char memory[];
    __shared__ uint32_t least[SCORING_THREADS / WARP];
    int64_t query = s.first + blockIdx.y;
    shared_query shared = share_query(&s.job.scorer, query, memory);
    for (int64_t i = global_thread(); i < s.job.room; i += grid_threads())
        s.job.shortlists[query * s.job.room + i] = NF_NO_NEIGHBOR;
    if (global_thread() == 0) s.listed[blockIdx.y] = s.job.crowded[query] = 0;
    __syncthreads();

    uint32_t ceiling = ABSENT;
    for (uint32_t i = threadIdx.x; i - lane() < s.length; i += SCORING_THREADS) {
        uint2 keys = bracket_nodes(&s.job, &shared, node_of_run(i));
        if (s.floors && i < s.length) s.floors[own_run() * s.length + i] = keys.x;
        ceiling = min(ceiling, keys.y);
    }
    ceiling = warp_min(ceiling);
    if (lane() == 0) least[threadIdx.x / WARP] = ceiling;
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    ceiling = warp_min(least[lane() % (SCORING_THREADS / WARP)]);
    if (lane() == 0) s.ceilings[own_run()] = ceiling;
}

/* Each thread ranks one ceiling. Those with fewer than k below them are at most the k-th. */
NF_DEVICE uint32_t find_limit(const code_scan *s) {
    __shared__ __align__(16) uint32_t ceilings[NF_SCAN_RUNS], limit;
    uint32_t own = 0;
    if (threadIdx.x == 0) limit = 0;
    if (threadIdx.x < NF_SCAN_RUNS)
        own = ceilings[threadIdx.x] = s->ceilings[blockIdx.y * NF_SCAN_RUNS + threadIdx.x];
    __syncthreads();
    if (threadIdx.x < NF_SCAN_RUNS) {
        int below = 0;
#pragma unroll
        for (int run = 0; run < NF_SCAN_RUNS; run++)
            below += ceilings[run] < own;
        if (below < s->job.k) atomicMax(&limit, own);
    }
    __syncthreads();
    return min(limit, ABSENT - 1);
}

NF_DEVICE void shortlist(const code_scan *s, uint32_t i, uint32_t floor) {
    int64_t query = s->first + blockIdx.y, place = atomicAdd(&s->listed[blockIdx.y], 1);
    if (place < s->job.room)
        s->job.shortlists[query * s->job.room + place] = nf_pair(floor, node_of_run(i));
    else
        s->job.crowded[query] = 1;
}

static __global__ void __launch_bounds__(THREADS, 2) shortlist_runs(const __grid_constant__ code_scan s) {
    const uint32_t *floors = s.floors + own_run() * s.length;
    uint32_t least = ABSENT;
#pragma unroll 8
    for (uint32_t i = threadIdx.x; i < s.length; i += THREADS)
        least = min(least, __ldg(floors + i));
    uint32_t limit = find_limit(&s);
    for (uint32_t i = threadIdx.x; least <= limit && i < s.length; i += THREADS)
        if (__ldg(floors + i) <= limit) shortlist(&s, i, __ldg(floors + i));
}

static __global__ void __launch_bounds__(THREADS, 2) score_runs_again(const __grid_constant__ code_scan s) {
    extern __shared__ __align__(16) char memory[];
    shared_query shared = share_query(&s.job.scorer, s.first + blockIdx.y, memory);
    uint32_t limit = find_limit(&s);
    for (uint32_t i = threadIdx.x; i - lane() < s.length; i += THREADS) {
        uint32_t floor = bracket_nodes(&s.job, &shared, node_of_run(i)).x;
        if (floor <= limit) shortlist(&s, i, floor);
    }
}

nf_status nf_cuda_code_scan(nf_device *device, const nf_code_scan_job *job) {
    code_scan s = {*job, 0, (uint32_t)nf_div_up(job->scorer.nodes, NF_SCAN_RUNS), NULL, NULL, NULL};
    int64_t count = job->scorer.queries.count, mark = nf_mark(device), spare = nf_spare(device) / 4;
    bool keeps_floors = NF_SCAN_RUNS * (s.length + INT64_C(1)) < spare;
    int64_t words = 1 + NF_SCAN_RUNS * (keeps_floors ? s.length + INT64_C(1) : 1);
    int64_t step = nf_clamp(nf_min(spare / words, count), 1, MOST_QUERIES);
    NF_NEW(device, s.listed, step * words);
    s.ceilings = s.listed + step;
    if (keeps_floors) s.floors = s.ceilings + step * NF_SCAN_RUNS;

    int bytes = shared_query_bytes(&job->scorer.book);
    auto second = keeps_floors ? shortlist_runs : score_runs_again;
    for (; s.first < count; s.first += step) {
        dim3 blocks(NF_SCAN_RUNS, (unsigned)nf_min(step, count - s.first));
        bracket_runs<<<blocks, SCORING_THREADS, bytes, nf_stream_of(device)>>>(s);
        second<<<blocks, THREADS, bytes, nf_stream_of(device)>>>(s);
        NF_TRY(nf_check_launch(device, bytes, "the code scan"));
    }
    nf_release(device, mark);
    return NF_OK;
}
