/* Sparse rows as an algorithm's input: the caller's NF_CSR matrix, checked and made canonical. */
#ifndef NF_SPARSE_ROWS_H
#define NF_SPARSE_ROWS_H

#include "data/sparse_rows.h"
#include "ops/entry.h"
#include "ops/sparse.h"

/* A function that takes sparse rows asks this first. nf_open_source and nf_view refuse them. */
static inline bool nf_is_sparse(const nf_matrix *matrix) {
    return matrix && matrix->type == NF_CSR;
}

/* The type that holds a sparse matrix's values exactly: float32, or else float64. */
nf_type nf_sparse_value_type(const nf_matrix *matrix);

/* Checks the shape, the offsets, the ids and the values, and gives the rows whole on `home`: the call's
 * device or its host. `type` is float32 or float64. An array that is already as it should be is read where it
 * lies, and the others are made in home's arena. There may be up to NF_MAX_ROWS columns, and no entries. */
NF_CHECKED nf_status nf_open_sparse_rows(nf_call *call, nf_device *home, const char *name,
                                         const nf_matrix *matrix, nf_type type, nf_sparse_rows *rows);

/* The same for distances, where a stored zero is not the same as none, and so is kept. */
NF_CHECKED nf_status nf_open_sparse_distances(nf_call *call, nf_device *home, const char *name,
                                              const nf_matrix *matrix, nf_sparse_rows *rows);

/* The columns as canonical rows, in the arena of the device that holds `rows`. */
NF_CHECKED nf_status nf_transpose_sparse_rows(nf_device *device, const nf_sparse_rows *rows,
                                              nf_sparse_rows *transpose);

/* Rows of float32, as the matrix of an nf_spmm_job. */
static inline nf_sparse nf_as_sparse(const nf_sparse_rows *rows) {
    return (nf_sparse){rows->count, rows->offsets, rows->columns, rows->values};
}

#endif
