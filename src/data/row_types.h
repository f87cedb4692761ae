/* Which types the rows that are computed on may have. */
#ifndef NF_DATA_ROW_TYPES_H
#define NF_DATA_ROW_TYPES_H

#include "runtime/call.h"

/* The vector kernels have no loads for these, and would read their bits as floats. NULL passes. */
NF_CHECKED static inline nf_status nf_check_row_type(nf_call *call, const char *name,
                                                     const nf_matrix *matrix) {
    NF_REQUIRE(call, !matrix || (matrix->type != NF_INT64 && matrix->type != NF_INT32),
               "%s is int%d, which is a type for ids only: convert it to float32 or float64", name,
               matrix->type == NF_INT64 ? 64 : 32);
    return NF_OK;
}

#endif
