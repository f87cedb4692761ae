/* The GPU's rounded copy of a set of rows: fp16 codes for the tensor cores, and what core/bound.h needs to
 * know. */
#ifndef NF_CUDA_PACKED_CUH
#define NF_CUDA_PACKED_CUH

#include <cuda_fp16.h>

#include "core/bound.h"
#include "cuda/cuda.cuh"

/* The frame's [-1, 1] is stretched by this, to leave fp16's range below it for the bulk of rows with
 * outliers. */
#define CODE_SCALE 0x1p14

/* Greatest over the rows. Both are positive, so their bits order them. */
typedef struct nf_extremes {
    float norm, residual;
} nf_extremes;

typedef struct nf_packed {
    nf_extremes *extremes;
    float *biases; /* what a candidate adds to a product to make the score */
    float *squares, *residuals;
    __half *codes; /* [count][pitch], padded with zeros */
    int pitch;
} nf_packed;

enum { PACKED_ALIGNMENT = 256 };

/* Rows are whole 32-byte sectors. */
NF_SCALAR int code_pitch(int64_t width) {
    return (int)nf_round_up(width, 16);
}

NF_SCALAR int64_t codes_offset(int64_t count) {
    return nf_round_up((int64_t)sizeof(nf_extremes) + 3 * count * (int64_t)sizeof(float), PACKED_ALIGNMENT);
}

static inline nf_packed packed_of(const nf_points *points) {
    int64_t count = points->rows.count;
    float *facts = (float *)((nf_extremes *)points->packed + 1);
    return {(nf_extremes *)points->packed,
            facts,
            facts + count,
            facts + 2 * count,
            (__half *)((char *)points->packed + codes_offset(count)),
            code_pitch(points->rows.width)};
}

/* The rounding of a subnormal code, over a whole row. */
NF_DEVICE float least_residual(int pitch) {
    return sqrtf((float)pitch) * 0x1.01p-25f;
}

/* Tensor cores align each 16 products to the largest and truncate, which loses at most 11 units in the last
 * place of float32 on Ampere and 6 on Hopper; gamma allows 16, and 4 more for the bias. */
NF_DEVICE nf_bound bound_of(nf_extremes candidates, int pitch, nf_metric metric) {
    return {metric,      (float)(pitch + 4) * 0x1p-23f, candidates.norm, candidates.residual,
            0x1.01p-11f, least_residual(pitch)};
}

#endif
