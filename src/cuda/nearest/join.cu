/* The local join over a whole graph, a warp for each set. Gathering the rows is nearly all of its time. */
#include <cuda_pipeline_primitives.h>

#include "cuda/nearest/heuristics.cuh"
#include "cuda/nearest/set_products.cuh"
#include "ops/join.h"

enum { THREADS = 128, WARPS = THREADS / WARP, ROW_TILES = SET_SIZE / 16 };
enum { FILTER_CHUNKS = sizeof(nf_join_filter) / sizeof(uint4) };
static_assert((int)NF_JOIN_SIZE == (int)SET_SIZE, "a warp takes a whole set");

typedef struct __align__(16) member {
    float half, limit;
    int32_t id;
    uint16_t known_bit, slot;
}
member;

typedef struct member_set {
    member members[SET_SIZE];
    uint4 filters[SET_SIZE][FILTER_CHUNKS + 1]; /* the padding spreads a word of each over the banks */
    int32_t rows[SET_SIZE];
} member_set;

NF_DEVICE const nf_join_filter *filter_of(const member_set *set, int i) {
    return (const nf_join_filter *)set->filters[i];
}

NF_DEVICE void fetch_filters(const nf_join_job *job, member_set *set, int count) {
    for (int i = lane() / FILTER_CHUNKS, chunk = lane() % FILTER_CHUNKS; i < count; i += WARP / FILTER_CHUNKS)
        __pipeline_memcpy_async(&set->filters[i][chunk], (const uint4 *)&job->filters[set->rows[i]] + chunk,
                                sizeof(uint4));
    __pipeline_commit();
}

/* Past the last member, every score is infinite. */
NF_DEVICE member describe_member(const nf_join_job *job, const nf_packed *packed, const nf_scaling *scaling,
                                 const member_set *set, int i, int count) {
    if (i >= count) return {INFINITY, 0, -1, 0, 0};
    int32_t row = set->rows[i], id = job->ids ? job->ids[row] : row;
    uint32_t hash = nf_join_hash(job->seed, id);
    return {nf_is_product(scaling->metric) ? 0 : packed->squares[row] / 2,
            nf_join_limit(scaling->metric, scaling->scale * CODE_SCALE, job->filters[row].reach), id,
            (uint16_t)nf_known_bit(hash), (uint16_t)nf_offer_slot(hash, NF_OFFER_SLOTS)};
}

NF_DEVICE void offer(const nf_join_job *job, const member_set *set, int to, float limit, member from,
                     float score) {
    if (score < limit && !nf_is_known(filter_of(set, to), from.known_bit))
        atomicMin((long long *)job->offers + (int64_t)set->rows[to] * NF_OFFER_SLOTS + from.slot,
                  nf_offer_of(score, from.id));
}

static __global__ void __launch_bounds__(THREADS, 3)
    join_sets(const __grid_constant__ nf_join_job job, const __grid_constant__ nf_packed packed,
              const __grid_constant__ nf_scaling scaling) {
    __shared__ member_set sets[WARPS];
    member_set *set = &sets[threadIdx.x / WARP];
    int64_t index = global_thread() / WARP;
    if (index >= job.count) return;
    int count = 0;
    for (int i = lane(); i < SET_SIZE; i += WARP)
        count = append_members(set->rows, count, job.sets[index * SET_SIZE + i]);
    __syncwarp();
    fetch_filters(&job, set, count);
    for (int i = lane(); i < SET_SIZE; i += WARP)
        set->members[i] = describe_member(&job, &packed, &scaling, set, i, count);

    float products[ROW_TILES][COLUMN_TILES][4] = {};
    multiply_set(products, &packed, set->rows, count, count);
    __pipeline_wait_prior(0);
    __syncwarp();
#pragma unroll
    for (int m = 0; m < ROW_TILES; m++)
#pragma unroll
        for (int n = 2 * m; n < COLUMN_TILES; n++) {
            if (8 * n >= count) continue;
            const member rows[2] = {set->members[product_row(m, 0)], set->members[product_row(m, 2)]};
            const member columns[2] = {set->members[product_column(n, 0)],
                                       set->members[product_column(n, 1)]};
#pragma unroll
            for (int v = 0; v < 4; v++) {
                int i = product_row(m, v), j = product_column(n, v);
                if (n <= 2 * m + 1 && i >= j) continue;
                float score = (rows[v / 2].half + columns[v % 2].half) - products[m][n][v];
                offer(&job, set, i, rows[v / 2].limit, columns[v % 2], score);
                offer(&job, set, j, columns[v % 2].limit, rows[v / 2], score);
            }
        }
}

nf_status nf_cuda_local_join(nf_device *device, const nf_join_job *job) {
    nf_packed packed = packed_of(job->points);
    for (int64_t first = 0, step = sets_per_launch(packed.pitch); first < job->count; first += step) {
        nf_join_job part = *job;
        part.sets += first * SET_SIZE;
        part.count = nf_min(step, job->count - first);
        if (first) NF_TRY(nf_cuda_wait(device));
        NF_TRY(nf_poll(device->call));
        NF_LAUNCH(device, join_sets, nf_div_up(part.count, WARPS), THREADS, 0, part, packed,
                  job->points->scaling);
    }
    return NF_OK;
}
