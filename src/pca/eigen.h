/* The leading eigenpairs of symmetric matrices and operators, in float64. Arrays are on the device unless
 * they are said to be on the host. */
#ifndef NF_PCA_EIGEN_H
#define NF_PCA_EIGEN_H

#include "ops/device.h"
#include "ops/linalg.h"

/* The caller provides the arrays. */
typedef struct nf_eigenpairs {
    int64_t count, side;
    double *values;  /* [count] on the host, the greatest first */
    double *vectors; /* [count][side], orthonormal */
} nf_eigenpairs;

static inline nf_factor nf_doubles(const double *values, int64_t count, int64_t width) {
    return (nf_factor){.rows = nf_dense_rows(values, NF_FLOAT64, count, width)};
}

/* A precise product into dense float64. */
static inline nf_matmul_job nf_precise_job(nf_factor left, nf_inner inner, nf_factor right, double *out) {
    nf_matmul_job job = {left, right, inner, .precise = true, .out_type = NF_FLOAT64};
    job.out = out;
    job.out_pitch = nf_outer_size(&job, &right);
    return job;
}

NF_CHECKED static inline nf_status nf_multiply(nf_device *device, nf_factor left, nf_inner inner,
                                               nf_factor right, double *out) {
    nf_matmul_job job = nf_precise_job(left, inner, right, out);
    return device->table->matmul(device, &job);
}

/* ---- tridiagonal.c ---- */

/* The direct solver, which overwrites `matrix`. */
NF_CHECKED nf_status nf_solve_directly(nf_device *device, double *matrix, const nf_eigenpairs *pairs);

/* ---- orthonormal.c ---- */

/* Makes the columns of `block` ([basis.rows.count][width]) orthonormal, each against the columns of `basis`,
 * which may have none, and against those before it. One that they span gives way to a random one. `spare`
 * is scratch of the block's size. */
NF_CHECKED nf_status nf_orthonormalise(nf_device *device, nf_factor basis, double *block, double *spare,
                                       int64_t width, uint64_t seed);

/* ---- lanczos.c ---- */

/* A positive semi-definite matrix A. `apply` sets image = A block, where both are [side][width]. */
typedef struct nf_operator {
    nf_status (*apply)(void *argument, const double *block, int64_t width, double *image, char *scratch);
    void *argument;
    int64_t scratch_bytes; /* for each column of a block */
    double tolerance;      /* for |A v - value v| / value */
    double cancelled;      /* the greatest value of what `apply` subtracts, whose rounding stays behind */
} nf_operator;

/* Whether nf_lanczos may be used, and has a basis so much smaller than the side that it pays. */
bool nf_lanczos_pays(int64_t side, int64_t count);

NF_CHECKED nf_status nf_lanczos(nf_device *device, const nf_operator *matrix, const nf_eigenpairs *pairs);

/* Either solver, for a positive semi-definite `matrix`, which may be overwritten. */
NF_CHECKED nf_status nf_solve_gram(nf_device *device, double *matrix, const nf_eigenpairs *pairs);

#endif
