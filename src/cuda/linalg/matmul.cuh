/* What the kernels of a dense product share. A thread block sums one tile of the result over one span. */
#ifndef NF_CUDA_LINALG_MATMUL_CUH
#define NF_CUDA_LINALG_MATMUL_CUH

#include <cuda_fp16.h>

#include "cuda/cuda.cuh"
#include "ops/linalg.h"

/* One launch, over some of a job's spans. */
typedef struct nf_product {
    nf_matmul_job job;
    int64_t height, width; /* of the result */
    int64_t first_span, spans;
    void *partials; /* [spans][height][width] in the precision of the sums, or NULL for one span */
} nf_product;

typedef struct nf_tile {
    int64_t top, left;
    int64_t span;       /* counted from the launch's first */
    int64_t first, end; /* its inner indices */
} nf_tile;

/* Spans vary slowest, so that the blocks that run together read the same part of the factors. */
NF_DEVICE nf_tile tile_of_block(const nf_product &p, int height, int width) {
    unsigned across = (unsigned)nf_div_up(p.width, width),
             tiles = across * (unsigned)nf_div_up(p.height, height);
    int64_t span = blockIdx.x / tiles, first = (p.first_span + span) * NF_MATMUL_SPAN;
    return {(int64_t)(blockIdx.x % tiles / across) * height, (int64_t)(blockIdx.x % across) * width, span,
            first, nf_min(first + NF_MATMUL_SPAN, nf_inner_size(&p.job))};
}

static inline int64_t blocks_for(const nf_product *p, int height, int width) {
    return nf_div_up(p->height, height) * nf_div_up(p->width, width) * p->spans;
}

template <typename T>
NF_DEVICE void emit(const nf_product &p, int64_t span, int64_t i, int64_t j, T sum) {
    if (i >= p.height || j >= p.width || (p.job.lower && j > i)) return;
    if (p.partials)
        ((T *)p.partials)[(span * p.height + i) * p.width + j] = sum;
    else
        nf_matmul_store(&p.job, p.first_span, i, j, sum);
}

/* ---- Reading factors as float32, four columns at a time ---- */

/* Each four are one aligned vector of float32 or of float16, or else are read value by value. */
enum { ANY_FOURS, FLOAT_FOURS, HALF_FOURS };

static inline int fours_of(const nf_rows *rows) {
    int64_t bytes = 4 * nf_type_size(rows->type);
    if (rows->width % 4 || ((uintptr_t)rows->data | rows->pitch) % bytes) return ANY_FOURS;
    return rows->type == NF_FLOAT32 ? FLOAT_FOURS : rows->type == NF_FLOAT16 ? HALF_FOURS : ANY_FOURS;
}

static __device__ __noinline__ float4 four_of_any(const void *row, nf_type type, int column, int width) {
    float values[4] = {};
    for (int v = 0; v < 4; v++)
        if (column + v < width) values[v] = (float)nf_value(row, type, column + v);
    return {values[0], values[1], values[2], values[3]};
}

/* `from` is one of the rows. Beyond its end this reads the last four again, so that no load needs a branch.
 * Halves stay packed until `centred`, so that nothing waits for the load meanwhile. */
template <int FOURS>
NF_DEVICE float4 load_four(const nf_rows &rows, const char *from, int column) {
    int width = (int)rows.width, four = min(column, width - 1) / 4;
    if (FOURS == FLOAT_FOURS) return __ldg((const float4 *)from + four);
    if (FOURS == HALF_FOURS) {
        float2 packed = __ldg((const float2 *)from + four);
        return {packed.x, packed.y, 0, 0};
    }
    if (rows.type != NF_FLOAT32) return four_of_any(from, rows.type, 4 * four, width);
    const float *values = (const float *)from;
    return {values[4 * four], values[min(4 * four + 1, width - 1)], values[min(4 * four + 2, width - 1)],
            values[min(4 * four + 3, width - 1)]};
}

/* A factor's origin and scales in four columns. Beyond its width, both are zero. */
typedef struct __align__(16) nf_centring {
    float origin[4], scales[4];
}
nf_centring;

NF_DEVICE nf_centring centring_at(const nf_factor &factor, int64_t column, float scale) {
    nf_centring made;
#pragma unroll
    for (int v = 0; v < 4; v++) {
        bool inside = column + v < factor.rows.width;
        made.origin[v] = inside && factor.origin ? (float)__ldg(factor.origin + column + v) : 0;
        made.scales[v] = !inside         ? 0
                         : factor.scales ? scale * (float)__ldg(factor.scales + column + v)
                                         : scale;
    }
    return made;
}

NF_DEVICE float2 unpacked(float pair) {
    __half2 halves;
    memcpy((void *)&halves, &pair, sizeof halves);
    return __half22float2(halves);
}

template <int FOURS>
NF_DEVICE float4 centred(float4 values, const nf_centring &c) {
    if (FOURS == HALF_FOURS) {
        float2 first = unpacked(values.x), second = unpacked(values.y);
        values = {first.x, first.y, second.x, second.y};
    }
    return {(values.x - c.origin[0]) * c.scales[0], (values.y - c.origin[1]) * c.scales[1],
            (values.z - c.origin[2]) * c.scales[2], (values.w - c.origin[3]) * c.scales[3]};
}

/* The two products that are not precise, on the tensor cores. */
nf_status nf_launch_over_rows(nf_device *device, const nf_product *product);
nf_status nf_launch_over_columns(nf_device *device, const nf_product *product);

#endif
