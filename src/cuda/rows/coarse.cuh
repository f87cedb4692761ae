/* A coarser copy of packed rows, in int8, which the tensor cores multiply twice as fast and without rounding.
 *
 * It is an nf_packed like any other, so ops/bound.h and the kernels' loaders serve it too. Its squares and
 * residuals are those of the rows as rounded here, its pitch counts pairs of codes, and it has no tails.
 * The copy of a large set is made in place of its fp16 codes, so that it takes no memory. */
#ifndef NF_CUDA_ROWS_COARSE_CUH
#define NF_CUDA_ROWS_COARSE_CUH

#include "cuda/rows/packed.cuh"

enum { GREATEST_COARSE_CODE = 127 };

/* So that no product exceeds 2^28. */
enum { WIDEST_COARSE = 16384 };

static inline int coarse_pitch(int64_t width) {
    return (int)nf_round_up(width, 32) / 2;
}

/* `largest` is the greatest fp16 code that need not be clipped. Both sides of a product have the same. */
static inline float coarse_step(float largest) {
    return fmaxf(largest, 1) / GREATEST_COARSE_CODE;
}

static inline int64_t coarse_bytes(int64_t count, int64_t width) {
    return nf_round_up(sizeof(nf_extremes) + count * 2 * sizeof(float), PACKED_ALIGNMENT) +
           count * coarse_pitch(width) * (int64_t)sizeof(__half);
}

/* A copy in coarse_bytes of its own. */
static inline nf_packed coarse_at(void *memory, int64_t count, int64_t width, float step) {
    float *squares = (float *)((nf_extremes *)memory + 1);
    return {(nf_extremes *)memory,
            NULL,
            squares,
            squares + count,
            (__half *)((char *)memory + coarse_bytes(count, width)) - count * coarse_pitch(width),
            coarse_pitch(width),
            step};
}

/* A copy over the packed rows. It leaves their extremes, their tails and about the last half of their codes.
 */
static inline nf_packed coarse_in_place(const nf_points *points, nf_extremes *extremes, float step) {
    nf_packed fine = packed_of(points);
    return {extremes, NULL, fine.squares, fine.residuals, fine.codes, coarse_pitch(points->rows.width), step};
}

/* Rounds `count` rows as stored: the first, or those in `order`, whose codes are then in that order. */
NF_CHECKED nf_status nf_coarsen(nf_device *device, const nf_points *points, const int32_t *order,
                                int64_t count, const nf_packed *coarse);

#endif
