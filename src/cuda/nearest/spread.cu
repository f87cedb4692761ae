/* Spreading rows' cells out. A warp takes a row, and a lane one of its nearest cells. The tensor cores give
 * the distances among those. */
#include "cuda/nearest/set_products.cuh"
#include "ops/spread.h"

enum { WARPS = 8, CHOICES = NF_SPREAD_CHOICES };
static_assert(CHOICES == 16, "they must make one tile of products");

typedef struct spreader {
    nf_spread_job job;
    nf_packed centres;
    nf_scaling scaling;
    const nf_neighbor *nearest; /* [rows][listed] */
    int64_t rows, listed;
} spreader;

typedef struct workspace {
    int32_t ids[CHOICES];
    float products[CHOICES][CHOICES];
} workspace;

NF_DEVICE void multiply_choices(const spreader *s, int count, workspace *own) {
    float sums[1][COLUMN_TILES][4] = {};
    multiply_set(sums, &s->centres, own->ids, CHOICES, min(count, CHOICES));
#pragma unroll
    for (int i = 0; i < CHOICES / 2; i++)
        own->products[product_row(0, i % 4)][product_column(i / 4, i % 4)] = sums[0][i / 4][i % 4];
    __syncwarp();
}

static __global__ void __launch_bounds__(WARPS *WARP) spread_rows(const __grid_constant__ spreader s) {
    __shared__ workspace workspaces[WARPS];
    workspace *own = &workspaces[threadIdx.x / WARP];
    int64_t row = global_thread() / WARP;
    if (row >= s.rows) return;
    const nf_neighbor *nearest = s.nearest + row * s.listed;
    int count = (int)nf_min(s.listed, CHOICES), choice = min(lane(), count - 1), last = 0;
    if (lane() < count) own->ids[lane()] = nf_neighbor_id(nearest[lane()]);
    __syncwarp();
    multiply_choices(&s, count, own);

    double scale = s.scaling.scale * CODE_SCALE;
    float square = nf_square_to(s.scaling.metric, scale, nearest[choice]),
          first = __shfl_sync(ALL_LANES, square, 0);
    float apart = INFINITY, distance = 1;
    bool left = lane() > 0 && lane() < count;
    for (int n = 0; n < s.job.k; n++) {
        if (lane() == 0)
            s.job.cells[row * s.job.k + n] = nf_neighbor_at(distance, nf_neighbor_id(nearest[last]));
        if (n + 1 == s.job.k || distance - 1 > s.job.margin) continue;
        float v;
        if (n + 1 < count) {
            float between =
                own->products[last][last] + own->products[choice][choice] - 2 * own->products[last][choice];
            apart = fminf(apart, fmaxf(between, 0));
            uint32_t key = left ? nf_float_key(square - NF_SPREAD_WEIGHT * apart) : UINT32_MAX,
                     least = warp_min(key);
            last = __ffs(__ballot_sync(ALL_LANES, left && key == least)) - 1;
            left &= lane() != last;
            v = nf_key_float(least);
        } else {
            v = nf_square_to(s.scaling.metric, scale, nearest[last = n + 1]);
        }
        distance = nf_spread_distance(distance, v, first, n);
    }
}

nf_status nf_cuda_spread(nf_device *device, const nf_spread_job *job) {
    int64_t mark = nf_mark(device), rows = job->rows->rows.count;
    nf_nearest_job nearest = {};
    nearest.queries = job->rows;
    nearest.candidates = job->centres;
    nearest.k = nf_clamp(CHOICES, job->k, job->centres->rows.count);
    nearest.share = job->share;
    NF_NEW(device, nearest.lists, rows * nearest.k);
    NF_TRY(nf_cuda_nearest(device, &nearest));
    spreader s = {*job, packed_of(job->centres), job->centres->scaling, nearest.lists, rows, nearest.k};
    NF_LAUNCH(device, spread_rows, nf_div_up(rows, WARPS), WARPS * WARP, 0, s);
    nf_release(device, mark);
    return NF_OK;
}
