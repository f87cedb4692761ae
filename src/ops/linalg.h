/* The jobs of dense linear algebra. Every pointer is to the device's memory. */
#ifndef NF_OPS_LINALG_H
#define NF_OPS_LINALG_H

#include "data/rows.h"

/* ---- Products ---- */

/* Rows without picks, read as (x - origin) * scales. Either array is [rows.width], or NULL. */
typedef struct nf_factor {
    nf_rows rows;
    const double *origin;
    const double *scales; /* powers of two */
} nf_factor;

/* The index that a product sums over. */
typedef enum nf_inner {
    NF_OVER_ROWS,   /* transpose(left) * right, as for a covariance */
    NF_OVER_COLUMNS /* left * transpose(right), as for a projection */
} nf_inner;

enum { NF_MATMUL_SPAN = 2048 };

/* Each span of NF_MATMUL_SPAN inner indices is summed apart, and the spans are then added to `out` in order.
 * So a product may be cut between spans, and anywhere along its other two axes, without changing a bit.
 *
 * Unless it is `precise`, a span is summed about as well as float32 would. Values and origins may then be
 * rounded to float32 first, and over rows the factors must lie within [-1, 1], where less than 2^-38 may be
 * lost. */
typedef struct nf_matmul_job {
    nf_factor left, right;
    nf_inner inner;
    bool precise;    /* in float64 */
    bool lower;      /* what `out` holds above its diagonal is neither read nor changed */
    bool accumulate; /* the product is added to `out` */
    bool subtract;   /* it is negated first */
    void *out;
    nf_type out_type;  /* float32 or float64 */
    int64_t out_pitch; /* in values */
} nf_matmul_job;

NF_SCALAR int64_t nf_outer_size(const nf_matmul_job *job, const nf_factor *factor) {
    return job->inner == NF_OVER_ROWS ? factor->rows.width : factor->rows.count;
}

NF_SCALAR int64_t nf_inner_size(const nf_matmul_job *job) {
    return job->inner == NF_OVER_ROWS ? job->left.rows.count : job->left.rows.width;
}

/* Takes the sum of one span into entry (i, j). */
NF_SCALAR void nf_matmul_store(const nf_matmul_job *job, int64_t span, int64_t i, int64_t j, double sum) {
    int64_t at = i * job->out_pitch + j;
    double before = 0;
    if (span > 0 || job->accumulate)
        before = job->out_type == NF_FLOAT64 ? ((double *)job->out)[at] : ((float *)job->out)[at];
    nf_store(job->out, job->out_type, at, job->subtract ? before - sum : before + sum);
}

/* ---- Symmetric eigenproblems ---- */

/* Householder's reduction of a symmetric matrix A to the tridiagonal Q' A Q, with Q = H(0) H(1) ... and
 * H(k) = I - u u'. Row k of the matrix is left holding that u, to the right of the diagonal. */
typedef struct nf_tridiagonal_job {
    int64_t side;
    double *matrix;           /* [side][side], with no value above 2^400 */
    double *diagonal, *above; /* [side]; the last of `above` is 0 */
} nf_tridiagonal_job;

/* The reflector u = scale * (x - above * e), where e is the first axis, turns x into above * e. */
typedef struct nf_reflector {
    double above, scale;
} nf_reflector;

/* From the first value of x, and the sum of the squares of all. */
NF_SCALAR nf_reflector nf_reflector_for(double first, double squares) {
    double length = sqrt(squares);
    nf_reflector made = {first > 0 ? -length : length,
                         squares < 1e-280 ? 0 : 1 / sqrt(squares + length * fabs(first))};
    return made;
}

/* Multiplies each vector by that Q. */
typedef struct nf_reflect_job {
    int64_t side, count;
    const double *reflectors; /* what an nf_tridiagonal_job left in its matrix */
    double *vectors;          /* [count][side] */
} nf_reflect_job;

#endif
