/* Results whose shapes the library chooses, and which outlive their call. */
#ifndef NF_OPS_ARRAYS_H
#define NF_OPS_ARRAYS_H

#include "ops/device.h"

/* One allocation that holds dense host arrays with these names, types and shapes, uninitialised. */
NF_CHECKED nf_status nf_new_arrays(nf_call *call, const nf_named_matrix *shapes, int64_t count,
                                   nf_arrays **arrays);

/* Returns the status of a call that has ended. Its `arrays` go to `*receiver` on success, or else are
 * freed. */
NF_CHECKED nf_status nf_return_arrays(nf_status status, nf_arrays *arrays, nf_arrays **receiver);

#endif
