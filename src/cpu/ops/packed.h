/* The CPU's rounded copy of a set of rows: a summary for the bound, then an nf_coded for each row. */
#ifndef NF_CPU_OPS_PACKED_H
#define NF_CPU_OPS_PACKED_H

#include "cpu/isa/isa.h"
#include "ops/bound.h"

/* nf_double_key of the greatest value, over all rows, of each field of nf_bound. */
typedef struct nf_packed {
    int64_t norm, residual, relative, absolute;
    _Alignas(64) char rows[];
} nf_packed;

static inline int64_t nf_coded_bytes(int64_t width) {
    return (int64_t)sizeof(nf_coded) + nf_round_up(width, NF_RUN) * (int64_t)sizeof(int16_t);
}

static inline nf_coded *nf_coded_row(const nf_points *points, int64_t i) {
    return (nf_coded *)(((nf_packed *)points->packed)->rows + i * nf_coded_bytes(points->rows.width));
}

static inline void nf_prefetch_coded(const nf_points *points, int64_t i) {
    const char *row = (const char *)nf_coded_row(points, i);
    for (int64_t byte = 0; byte < nf_coded_bytes(points->rows.width); byte += NF_CACHE_LINE)
        __builtin_prefetch(row + byte, 0, 2);
}

/* x'.y', rounded as the kernels' `multiply` rounds it. */
static inline float nf_coded_product(const nf_dense_kernels *kernels, const nf_coded *x, const nf_coded *y,
                                     int64_t width) {
    return (float)kernels->dot(x->codes, y->codes, width) * (x->step * y->step);
}

/* The same in float64. */
static inline double nf_precise_product(const nf_dense_kernels *kernels, const nf_coded *x, const nf_coded *y,
                                        int64_t width) {
    return (double)x->step * y->step * kernels->dot(x->codes, y->codes, width);
}

/* What rows were multiplied by in all. Each row has its own step, so the scale only has to keep squares
 * within float32. It puts the largest near the top of that range, which leaves full precision to rows that
 * are 10^26 times smaller. */
static inline double nf_packed_scale(const nf_scaling *scaling) {
    return 0x1p48 * scaling->scale;
}

nf_bound nf_packed_bound(const nf_points *candidates);

/* Packs row i from `values`, which are padded with zeros and within `error` of the truth, relative to their
 * length. Leaves them centred and scaled. Only rows that have been summarised are covered by the bound, and
 * can be coarsened. */
void nf_pack_values(const nf_dense_kernels *kernels, const nf_points *points, int64_t i, double *values,
                    double error);
void nf_summarise(const nf_dense_kernels *kernels, const nf_points *points, int64_t first, int64_t end);

/* Whether a sum of squares is far from overflow and underflow, which only those of float64 rows can reach. */
static inline bool nf_is_ordinary_square(double square) {
    return square >= 0x1p-900 && square <= 0x1p900;
}

/* 1 / |row i|, or 0 for a zero row. `values` is scratch for a row, and `next` is fetched meanwhile. */
double nf_inverse_norm(const nf_dense_kernels *kernels, const nf_rows *rows, int64_t i, double *values,
                       const void *next);

#endif
