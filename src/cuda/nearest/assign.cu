/* FlashAssign: the tensor cores label the rows whose nearest centre is certain, and direct distances the
 * rest. */
#include "cuda/nearest/assign.cuh"
#include "cuda/nearest/heuristics.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = ITEM_QUERIES, WARPS = THREADS / WARP };

/* A near tie with more contenders than this is shared by the whole block, so that no warp keeps the GPU
 * waiting. */
enum { FEW_CONTENDERS = 32 };

typedef struct resolver {
    nf_points rows, centres;
    nf_shortlist shortlist;
} resolver;

NF_DEVICE nf_choice nearer(nf_choice a, nf_choice b) {
    return is_nearer(b, a) ? b : a;
}

/* With three contending blocks there may be more, so all are taken. */
NF_DEVICE int contenders_of(uint2 lane, int32_t candidates) {
    int blocks = __popc(lane.y & 0x70);
    return __popc(lane.x & 0xff) * __popc(lane.y & 15) *
           (blocks < 3 ? blocks : (candidates - 1) / SELECT_CANDIDATES + 1);
}

NF_DEVICE int nth_bit(uint32_t bits, int n) {
    for (; n > 0; n--)
        bits &= bits - 1;
    return __ffs(bits) - 1;
}

/* Contender n of a near tie. It may be padding, past the last candidate. */
NF_DEVICE uint32_t contender(const nf_near_tie *tie, int32_t candidates, uint32_t n) {
    int owner = 0;
    for (; n >= (uint32_t)contenders_of(tie->lanes[owner], candidates); owner++)
        n -= contenders_of(tie->lanes[owner], candidates);
    uint2 lane = tie->lanes[owner];
    uint32_t classes = __popc(lane.x & 0xff), runs = __popc(lane.y & 15), block = n / (classes * runs);
    if (__popc(lane.y & 0x70) < 3) block = (block ? lane.y : lane.x) >> 8;
    return candidate_at(block, nth_bit(lane.y & 15, n / classes % runs), nth_bit(lane.x & 0xff, n % classes),
                        owner);
}

NF_DEVICE const nf_near_tie *near_tie_of(const resolver *r, int32_t row) {
    return r->shortlist.near_ties + (row - r->shortlist.bucketing.first_query);
}

/* The nearest of the contenders that fall to this warp, if `subwarps` take them in turn. */
template <typename T>
NF_DEVICE nf_choice nearest_contender(const resolver *r, const nf_item *item, int32_t row, uint32_t count,
                                      int subwarps) {
    nf_choice best = {INFINITY, INT32_MAX};
    for (uint32_t n = threadIdx.x / SUBWARP % subwarps; n < count; n += subwarps) {
        uint32_t candidate = contender(near_tie_of(r, row), item->candidates, n);
        int32_t centre = item->first_candidate + min(candidate, item->candidates - 1u);
        best = nearer(best, {direct_distance<T>(&r->rows, row, &r->centres, centre), centre});
    }
    for (int step = SUBWARP; step < WARP; step *= 2)
        best = nearer(best, {__shfl_xor_sync(ALL_LANES, best.distance, step),
                             __shfl_xor_sync(ALL_LANES, best.centre, step)});
    return best;
}

/* A block takes an item, and a thread looks at one row. */
template <typename T>
static __global__ void __launch_bounds__(THREADS, 6) resolve_near_ties(const __grid_constant__ resolver r) {
    __shared__ uint32_t counts[THREADS];
    __shared__ nf_choice choices[WARPS];
    nf_item item = item_at(&r.shortlist, blockIdx.x);
    int32_t *labels = r.shortlist.labels + item.first_query;
    uint32_t count = 0;
    if (item.candidates && threadIdx.x < item.queries && labels[threadIdx.x] == NEAR_TIE)
        for (int owner = 0; owner < 4; owner++)
            count +=
                contenders_of(near_tie_of(&r, item.first_query + threadIdx.x)->lanes[owner], item.candidates);

    counts[threadIdx.x] = count;
    bool any_large = __syncthreads_or(count > FEW_CONTENDERS);
    for (unsigned small = __ballot_sync(ALL_LANES, count && count <= FEW_CONTENDERS); small;
         small &= small - 1) {
        int i = threadIdx.x - lane() + __ffs(small) - 1;
        nf_choice best = nearest_contender<T>(&r, &item, item.first_query + i, counts[i], SUBWARPS_PER_WARP);
        if (lane() == 0) labels[i] = best.centre;
    }
    for (int i = 0; any_large && i < THREADS; i++) {
        if (counts[i] <= FEW_CONTENDERS) continue;
        nf_choice best = nearest_contender<T>(&r, &item, item.first_query + i, counts[i], THREADS / SUBWARP);
        if (lane() == 0) choices[threadIdx.x / WARP] = best;
        __syncthreads();
        if (threadIdx.x == 0)
            labels[i] = nearer(nearer(best, choices[1]), nearer(choices[2], choices[3])).centre;
        __syncthreads();
    }
}

static resolver resolver_for(const nf_device *device, const nf_assign_job *job) {
    resolver r = {*job->rows, *job->centres, {}};
    r.shortlist.mode = NF_BEST;
    r.shortlist.queries = {packed_of(job->rows), job->rows->rows.count, NULL, NULL, 0, false};
    r.shortlist.candidates = {packed_of(job->centres), job->centres->rows.count, NULL, NULL, 0, false};
    r.shortlist.stride = 1;
    r.shortlist.labels = job->labels;
    r.shortlist.rerank_all = device->call->internal.direct;
    return r;
}

nf_status nf_assign_afresh(nf_device *device, const nf_assign_job *job) {
    int64_t rows = job->rows->rows.count, centres = job->centres->rows.count, mark = nf_mark(device);
    if (rows == 0) return NF_OK;
    resolver r = resolver_for(device, job);
    nf_shortlist *shortlist = &r.shortlist;

    /* Every row of a launch may be a near tie. */
    int64_t room = (nf_spare(device) / (int64_t)sizeof(nf_item) - job->problems) / (1 + 2 * ITEM_QUERIES);
    int64_t timely = items_per_launch(device, centres / job->problems, shortlist->queries.packed.pitch);
    int64_t step = nf_min(nf_clamp(room, 1, timely) * ITEM_QUERIES, rows);
    bool batch = job->problems > 1;
    nf_bucketing *bucketing = &shortlist->bucketing;
    *bucketing = {
        job->problems, batch ? job->row_starts : NULL, job->centre_starts, 0, step, centres, job->halted, 1,
        false};
    nf_item *items = NULL;
    NF_NEW(device, shortlist->near_ties, step);
    if (batch) NF_NEW(device, items, count_items(bucketing));

    for (; bucketing->first_query < rows; bucketing->first_query += step) {
        bucketing->queries = nf_min(step, rows - bucketing->first_query);
        NF_TRY(nf_plan_items(device, shortlist, 0, count_items(bucketing), items));
        NF_TRY(nf_run_shortlist(device, shortlist));
        NF_LAUNCH_FOR(is_plain(&r.rows.rows) && is_plain(&r.centres.rows), device, resolve_near_ties,
                      shortlist->item_count, THREADS, 0, r);
        if (rows - bucketing->first_query > 2 * step) NF_TRY(nf_cuda_wait(device));
        NF_TRY(nf_poll(device->call));
    }
    nf_release(device, mark);
    return NF_OK;
}
