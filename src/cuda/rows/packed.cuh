/* The GPU's rounded copy of a set of rows: fp16 codes for the tensor cores, and what ops/bound.h needs to
 * know. */
#ifndef NF_CUDA_ROWS_PACKED_CUH
#define NF_CUDA_ROWS_PACKED_CUH

#include <cuda_fp16.h>

#include "cuda/portable.cuh"
#include "ops/bound.h"

/* The scaling's [-1, 1] is stretched by this, to leave fp16's range below it for the bulk of rows with
 * outliers. */
#define CODE_SCALE 0x1p14

/* Greatest over the rows. None is negative, so their bits order them. */
typedef struct nf_extremes {
    float norm, residual;
    float largest; /* magnitude of a code */
} nf_extremes;

NF_DEVICE nf_extremes worse_of(nf_extremes a, nf_extremes b) {
    return {fmaxf(a.norm, b.norm), fmaxf(a.residual, b.residual), fmaxf(a.largest, b.largest)};
}

NF_DEVICE void raise_to(float *greatest, float value) {
    unsigned bits = warp_max(__float_as_uint(value));
    if (threadIdx.x % WARP == 0) atomicMax((unsigned *)greatest, bits);
}

/* The whole warp calls it. */
NF_DEVICE void raise_extremes(nf_extremes *extremes, nf_extremes own) {
    raise_to(&extremes->norm, own.norm);
    raise_to(&extremes->residual, own.residual);
    raise_to(&extremes->largest, own.largest);
}

/* A row's tail is eight bfloat16, (b1, b2, b3, 0, 1, 1, 1, 0), where b1 + b2 + b3 is exactly its bias: what
 * it adds, as a candidate, to a product to make the score. Multiplying by tails lets the tensor cores do the
 * adding. */
typedef uint4 nf_tail;

enum : uint32_t { BF16_ONE = 0x3f80, BF16_ONES = BF16_ONE << 16 | BF16_ONE };

NF_DEVICE nf_tail tail_of(float bias) {
    uint32_t high = __float_as_uint(bias) & 0xffff0000;
    float rest = bias - __uint_as_float(high);
    uint32_t middle = __float_as_uint(rest) & 0xffff0000,
             low = __float_as_uint(rest - __uint_as_float(middle));
    return make_uint4(high >> 16 | middle, low >> 16, BF16_ONES, BF16_ONE);
}

/* Padding has this bias, -2^126: below any real score, but finite, since it is also multiplied by zero. */
#define PADDING_BIAS (-0x1p126f)

typedef struct nf_packed {
    nf_extremes *extremes;
    nf_tail *tails;
    float *squares, *residuals;
    __half *codes; /* [count][pitch], padded with zeros */
    int pitch;
    float step; /* of the codes of a coarse copy (coarse.cuh); otherwise 0 */
} nf_packed;

enum { PACKED_ALIGNMENT = 256 };

/* Rows are whole 32-byte sectors. */
NF_SCALAR int code_pitch(int64_t width) {
    return (int)nf_round_up(width, 16);
}

NF_SCALAR int64_t codes_offset(int64_t count) {
    return nf_round_up(sizeof(nf_tail) + count * (sizeof(nf_tail) + 2 * sizeof(float)), PACKED_ALIGNMENT);
}

static inline nf_packed packed_of(const nf_points *points) {
    int64_t count = points->rows.count;
    nf_tail *tails = (nf_tail *)points->packed + 1;
    float *squares = (float *)(tails + count);
    return {(nf_extremes *)points->packed,
            tails,
            squares,
            squares + count,
            (__half *)((char *)points->packed + codes_offset(count)),
            code_pitch(points->rows.width),
            0};
}

/* Packs the first `count` rows, and only raises the extremes. It undoes a coarse copy made in their place. */
NF_CHECKED nf_status nf_pack_first(nf_device *device, const nf_points *points, int64_t count);

/* What a code stands for, before it is rounded. Past the last column, `value` is zero. */
NF_DEVICE float scaled_value(const nf_points *points, double value, double inverse_norm, int column) {
    double origin = column < (int)points->rows.width ? __ldg(&points->scaling.origin[column]) : 0;
    return (float)((__dmul_rn(value, inverse_norm) - origin) * (points->scaling.scale * CODE_SCALE));
}

/* The rounding of a subnormal code, over a whole row. */
NF_DEVICE float least_residual(int pitch) {
    return sqrtf((float)pitch) * 0x1.01p-25f;
}

/* A row's residual from its squared `errors`. It allows for their sum, and for scaled_value's rounding. */
NF_DEVICE float residual_of(float errors, float norm, int width) {
    return sqrtf(errors) * (1 + (float)(width + 32) * 0x1p-24f) + norm * 0x1p-23f +
           least_residual(code_pitch(width));
}

/* Tensor cores align each 16 products to the largest and truncate, which loses at most 11 units in the last
 * place of float32 on Ampere and 6 on Hopper; gamma allows 16, and 8 more for the bias. Sums of int8 are
 * exact until they are scaled. */
NF_DEVICE nf_bound bound_of(const nf_packed *candidates, nf_metric metric) {
    nf_extremes worst = *candidates->extremes;
    if (candidates->step) return {metric, 0x1p-20f, worst.norm, worst.residual, 0, worst.residual};
    return {metric,      (float)(candidates->pitch + 8) * 0x1p-23f, worst.norm, worst.residual,
            0x1.01p-11f, least_residual(candidates->pitch)};
}

#endif
