/* Sparse rows, as C and CUDA both read them. */
#ifndef NF_DATA_SPARSE_ROWS_H
#define NF_DATA_SPARSE_ROWS_H

#include "data/rows.h"

/* Canonical CSR in one device's memory: a row's columns strictly ascend, and its values are finite and not
 * zero. So equal rows have equal entries. */
typedef struct nf_sparse_rows {
    int64_t count, width, entries;
    const int64_t *offsets; /* [count + 1], from 0 */
    const int32_t *columns; /* [entries] */
    const void *values;     /* [entries] */
    nf_type type;           /* of the values: float32 or float64 */
} nf_sparse_rows;

NF_SCALAR double nf_entry_value(const nf_sparse_rows *rows, int64_t entry) {
    return rows->type == NF_FLOAT64 ? ((const double *)rows->values)[entry]
                                    : ((const float *)rows->values)[entry];
}

NF_SCALAR int64_t nf_row_of_entry(const nf_sparse_rows *rows, int64_t entry) {
    return nf_segment_of(rows->offsets, rows->count, entry);
}

#endif
