/* The kernels of dense linear algebra, which each instruction set supplies. */
#ifndef NF_CPU_ISA_LINALG_H
#define NF_CPU_ISA_LINALG_H

#include "ops/linalg.h"

/* A factor is packed in panels of [depth][panel values], where depth is at most NF_PANEL_DEPTH, so that two
 * panels stay in L1. A tile of the product is NF_TILE_HEIGHT values of one panel by the whole of another. */
enum { NF_PANEL_DEPTH = 128, NF_TILE_HEIGHT = 4, NF_PANEL_VECTORS = 3 };

/* For float32, or for float64. */
typedef struct nf_matmul_kernels {
    int64_t panel; /* values across a panel: a multiple of NF_TILE_HEIGHT */
    /* Packs a row of `count` values that runs across the panels, padding the last with zeros. `pitch` is the
     * values from one panel to the next. */
    void (*pack_across)(const double *values, int64_t count, int64_t pitch, void *to);
    /* Packs a row of `depth` values that runs down one panel. */
    void (*pack_down)(const double *values, int64_t depth, void *to);
    /* sums[r][c] += the products of column r from `few`, which is within a panel, and column c of `whole`. */
    void (*multiply)(const void *few, const void *whole, int64_t depth, void *sums);
} nf_matmul_kernels;

/* The rank-two update that one step of Householder's reduction leaves to the next, and the product that the
 * next one needs. All are indexed by column. */
typedef struct nf_householder {
    const double *v, *w; /* the matrix is still to lose v w' + w v' */
    const double *u;
    double *product; /* gains matrix * u */
} nf_householder;

typedef struct nf_linalg_kernels {
    nf_matmul_kernels matmul[2]; /* by nf_matmul_job.precise */
    /* values = (values - origin) * scales, where either may be NULL. */
    void (*centre)(double *values, const double *origin, const double *scales, int64_t count);
    /* Takes row i of the upper triangle, and its mirror image, through that step. */
    void (*householder_row)(const nf_householder *step, int64_t i, int64_t side, double *row);
    /* z -= (u . z) u */
    void (*reflect)(const double *u, int64_t count, double *z);
} nf_linalg_kernels;

extern const nf_linalg_kernels nf_scalar_linalg, nf_avx2_linalg, nf_avx512_linalg;

#endif
