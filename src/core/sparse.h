/* The jobs that multiply tall blocks of vectors: by a sparse matrix, and by each other. Blocks are dense,
 * row-major float32, and every pointer is to the device's memory. */
#ifndef NF_CORE_SPARSE_H
#define NF_CORE_SPARSE_H

#include "core/scalar.h"

/* Consecutive rows of a sparse matrix. Columns come in any order, and repeated entries add up. */
typedef struct nf_sparse {
    int64_t rows;
    const int64_t *offsets; /* [rows + 1] into columns and values; need not start at 0 */
    const int32_t *columns;
    const float *values;
} nf_sparse;

/* out = scale * matrix * dense + own_scale * own + out_scale * out, which is one step of a three-term
 * recurrence. A term whose factor is 0 is not read. The order of a row's sum depends only on that row and the
 * width, so a product may be cut into ranges of rows anywhere. */
typedef struct nf_spmm_job {
    nf_sparse matrix;
    int64_t width;
    const float *dense; /* [matrix's columns][width] */
    const float *own;   /* [matrix.rows][width] */
    float *out;         /* [matrix.rows][width] overlaps neither of the others */
    float scale, own_scale, out_scale;
} nf_spmm_job;

/* Finishes the value at index `at` of `out`, given that of matrix * dense. */
NF_SCALAR void nf_spmm_store(const nf_spmm_job *job, int64_t at, float product) {
    float value = job->scale * product;
    if (job->own_scale != 0) value += job->own_scale * job->own[at];
    if (job->out_scale != 0) value += job->out_scale * job->out[at];
    job->out[at] = value;
}

enum { NF_GRAM_BLOCK = 512 };

/* out = transpose(left) * right in float64. Each block of NF_GRAM_BLOCK rows is summed apart, and the blocks
 * are then added in a fixed order. */
typedef struct nf_gram_job {
    int64_t rows;
    const float *left, *right; /* [rows][left_width], [rows][right_width] */
    int64_t left_width, right_width;
    double *out; /* [left_width][right_width] */
} nf_gram_job;

#endif
