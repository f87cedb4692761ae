/* Sparse rows times a dense matrix in float64, for what the float32 of `spmm` would lose. */
#ifndef NF_SPARSE_PRECISE_H
#define NF_SPARSE_PRECISE_H

#include "data/sparse_rows.h"
#include "ops/device.h"

/* `dense` is [rows.width][width], and `out` is [rows.count][width]. */
NF_CHECKED nf_status nf_multiply_precisely(nf_device *device, const nf_sparse_rows *rows, const double *dense,
                                           int64_t width, double *out);

/* The same product, handed to `visit` in chunks of rows that fit the memory, as nf_stream does. The visitor
 * may change a chunk. */
typedef nf_status (*nf_product_visitor)(void *argument, double *chunk, int64_t first, int64_t count);
NF_CHECKED nf_status nf_stream_product(nf_device *device, const nf_sparse_rows *rows, const double *dense,
                                       int64_t width, nf_product_visitor visit, void *argument);

#endif
