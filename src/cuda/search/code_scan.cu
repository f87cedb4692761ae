/* The code scan, in two launches. The first has a block for each run and query, and finds the run's ceiling.
 * The second shortlists the nodes whose floors are within the limit. */
#include "cuda/search/codes.cuh"
#include "ops/code_scan.h"

/* With more threads to score, each has too few registers, and the scan takes a quarter longer. */
enum { THREADS = 256, FLOORS = 8, MOST_QUERIES = 256 };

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

/* ---- Bracketing ---- */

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

static __global__ void __launch_bounds__(THREADS, 2) bracket_runs(const __grid_constant__ code_scan s) {
    extern __shared__ __align__(16) char memory[];
    __shared__ uint32_t least[THREADS / WARP];
    int64_t query = s.first + blockIdx.y;
    shared_query shared = share_query(&s.job.scorer, query, memory);
    for (int64_t i = global_thread(); i < s.job.room; i += grid_threads())
        s.job.shortlists[query * s.job.room + i] = NF_NO_NEIGHBOR;
    if (global_thread() == 0) s.listed[blockIdx.y] = s.job.crowded[query] = 0;
    __syncthreads();

    uint32_t ceiling = ABSENT;
    for (uint32_t i = threadIdx.x; i - lane() < s.length; i += THREADS) {
        uint2 keys = bracket_nodes(&s.job, &shared, node_of_run(i));
        if (s.floors && i < s.length) s.floors[own_run() * s.length + i] = keys.x;
        ceiling = min(ceiling, keys.y);
    }
    ceiling = warp_min(ceiling);
    if (lane() == 0) least[threadIdx.x / WARP] = ceiling;
    __syncthreads();
    if (threadIdx.x >= WARP) return;
    ceiling = warp_min(least[lane() % (THREADS / WARP)]);
    if (lane() == 0) s.ceilings[own_run()] = ceiling;
}

/* ---- Shortlisting ---- */

/* A query's ceilings, spread over the lanes of a warp. */
typedef struct ceilings {
    uint32_t keys[(NF_SCAN_RUNS + WARP - 1) / WARP];
} ceilings;

NF_DEVICE ceilings load_ceilings(const code_scan *s) {
    ceilings own;
    int run = lane();
#pragma unroll
    for (uint32_t &key : own.keys) {
        key = run < NF_SCAN_RUNS ? __ldg(s->ceilings + blockIdx.y * NF_SCAN_RUNS + run) : ABSENT;
        run += WARP;
    }
    return own;
}

/* A floor is within the limit if fewer than k ceilings are below it. The warp tries its floors from the least
 * up, and nearly always stops at the first. */
NF_DEVICE bool is_within_limit(const code_scan *s, const ceilings *all, uint32_t floor) {
    for (uint32_t tried = warp_min(floor);; tried = warp_min(floor > tried ? floor : ABSENT)) {
        int below = 0;
#pragma unroll
        for (uint32_t key : all->keys)
            below += key < tried;
        if (tried == ABSENT || warp_add(below) >= s->job.k) return floor < tried;
    }
}

NF_DEVICE void shortlist(const code_scan *s, uint32_t node, uint32_t floor) {
    int64_t query = s->first + blockIdx.y, place = atomicAdd(&s->listed[blockIdx.y], 1);
    if (place < s->job.room)
        s->job.shortlists[query * s->job.room + place] = nf_pair(floor, node);
    else
        s->job.crowded[query] = 1;
}

/* A block takes the next THREADS * FLOORS of a query's floors, whatever their runs. */
static __global__ void __launch_bounds__(THREADS) shortlist_floors(const __grid_constant__ code_scan s) {
    uint32_t count = NF_SCAN_RUNS * s.length, first = blockIdx.x * THREADS * FLOORS + threadIdx.x;
    const uint32_t *floors = s.floors + (int64_t)blockIdx.y * count;
    uint32_t least = ABSENT;
#pragma unroll
    for (uint32_t n = 0; n < FLOORS; n++)
        least = min(least, __ldg(floors + min(first + n * THREADS, count - 1)));
    ceilings all = load_ceilings(&s);
    if (!__any_sync(ALL_LANES, is_within_limit(&s, &all, least))) return;
#pragma unroll 1
    for (uint32_t n = 0, i = first; n < FLOORS; n++, i += THREADS) {
        uint32_t floor = i < count ? __ldg(floors + i) : ABSENT;
        if (is_within_limit(&s, &all, floor))
            shortlist(&s, i % s.length * NF_SCAN_RUNS + i / s.length, floor);
    }
}

static __global__ void __launch_bounds__(THREADS, 2) score_runs_again(const __grid_constant__ code_scan s) {
    extern __shared__ __align__(16) char memory[];
    shared_query shared = share_query(&s.job.scorer, s.first + blockIdx.y, memory);
    ceilings all = load_ceilings(&s);
    __syncthreads();
    for (uint32_t i = threadIdx.x; i - lane() < s.length; i += THREADS) {
        uint32_t floor = bracket_nodes(&s.job, &shared, node_of_run(i)).x;
        if (is_within_limit(&s, &all, floor)) shortlist(&s, node_of_run(i), floor);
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
    for (; s.first < count; s.first += step) {
        dim3 blocks(NF_SCAN_RUNS, (unsigned)nf_min(step, count - s.first));
        bracket_runs<<<blocks, THREADS, bytes, nf_stream_of(device)>>>(s);
        if (keeps_floors) {
            blocks.x = (unsigned)nf_div_up(NF_SCAN_RUNS * (int64_t)s.length, THREADS * FLOORS);
            shortlist_floors<<<blocks, THREADS, 0, nf_stream_of(device)>>>(s);
        } else {
            score_runs_again<<<blocks, THREADS, bytes, nf_stream_of(device)>>>(s);
        }
        NF_TRY(nf_check_launch(device, bytes, "the code scan"));
    }
    nf_release(device, mark);
    return NF_OK;
}
