/* NN-descent's local join, a warp for each member of a bucket: its new samples times all its samples, on the
 * tensor cores. */
#include "cuda/nearest/set_products.cuh"
#include "ops/descent.h"

enum { THREADS = 128, WARPS = THREADS / WARP, ROW_TILES = NF_SAMPLES / 16 };
static_assert((int)NF_SAMPLES == (int)WARP && 2 * NF_SAMPLES == SET_SIZE,
              "a lane reads one new sample and one old");

/* One member's samples, the new ones first. */
typedef struct sample_set {
    int32_t members[SET_SIZE], rows[SET_SIZE];
    float halves[SET_SIZE];
    float products[NF_SAMPLES][SET_SIZE + 1]; /* [i][j] for new i before j */
} sample_set;

NF_DEVICE void multiply(sample_set *p, const nf_packed *packed, int fresh, int count) {
    float sums[ROW_TILES][COLUMN_TILES][4] = {};
    multiply_set(sums, packed, p->rows, fresh, count);
#pragma unroll
    for (int m = 0; m < ROW_TILES; m++)
#pragma unroll
        for (int n = 2 * m; n < COLUMN_TILES; n++)
#pragma unroll
            for (int v = 0; v < 4; v++)
                p->products[product_row(m, v)][product_column(n, v)] = sums[m][n][v];
}

NF_DEVICE nf_neighbor offer_of(const sample_set *p, int to, int from) {
    float score = (p->halves[to] + p->halves[from]) - p->products[min(to, from)][max(to, from)];
    return nf_neighbor_at(score, p->members[from]);
}

/* A lane makes all the offers to one list. It first marks those that can enter, so that the lanes' slow
 * insertions run side by side. */
NF_DEVICE void offer_pairs(const nf_descent_job *job, const sample_set *p, int to, int partners) {
    nf_neighbor *list = job->lists + p->members[to] * job->degree;
    nf_neighbor last = nf_peek(list + job->degree - 1);
    uint64_t passing = 0;
    for (int from = 0; from < partners; from++)
        if (from != to && offer_of(p, to, from) < last) passing |= (uint64_t)1 << from;
    for (; passing; passing &= passing - 1)
        nf_offer(list, job->degree, offer_of(p, to, __ffsll((long long)passing) - 1));
}

static __global__ void __launch_bounds__(THREADS, 4)
    join_samples(const __grid_constant__ nf_descent_job job, const __grid_constant__ nf_packed packed,
                 nf_metric metric) {
    __shared__ sample_set sets[WARPS];
    sample_set *p = &sets[threadIdx.x / WARP];
    int64_t own = global_thread() / WARP;
    if (own >= job.count) return;
    int32_t new_sample = nf_neighbor_id(job.samples[own * SET_SIZE + lane()]);
    int fresh = append_members(p->members, 0, new_sample);
    if (fresh == 0) return;
    int32_t old_sample = nf_neighbor_id(job.samples[own * SET_SIZE + NF_SAMPLES + lane()]);
    int count = append_members(p->members, fresh, old_sample == new_sample ? -1 : old_sample);
    __syncwarp();
    for (int i = lane(); i < count; i += WARP) {
        p->rows[i] = job.members[p->members[i]];
        p->halves[i] = nf_is_product(metric) ? 0 : packed.squares[p->rows[i]] / 2;
    }
    __syncwarp();
    multiply(p, &packed, fresh, count);
    __syncwarp();
    for (int to = lane(); to < count; to += WARP)
        offer_pairs(&job, p, to, to < fresh ? count : fresh);
}

nf_status nf_cuda_descent_round(nf_device *device, const nf_descent_job *job) {
    NF_LAUNCH(device, join_samples, nf_div_up(job->count, WARPS), THREADS, 0, *job, packed_of(job->points),
              job->points->scaling.metric);
    return NF_OK;
}
