/* The one allocation behind an nf_arrays. */
#include "ops/arrays.h"

#include <stdlib.h>

static int64_t padded_bytes(const nf_matrix *matrix) {
    return nf_round_up(matrix->rows * matrix->columns * nf_type_size(matrix->type), 64);
}

nf_status nf_new_arrays(nf_call *call, const nf_named_matrix *shapes, int64_t count, nf_arrays **arrays) {
    int64_t start = nf_round_up((int64_t)sizeof **arrays + count * (int64_t)sizeof *shapes, 64);
    int64_t bytes = start;
    for (int64_t i = 0; i < count; i++)
        bytes += padded_bytes(&shapes[i].matrix);
    *arrays = aligned_alloc(64, (size_t)bytes);
    if (!*arrays)
        return NF_FAIL(call, NF_NO_MEMORY, "the host has no room for a result of %lld bytes",
                       (long long)bytes);

    nf_named_matrix *items = (nf_named_matrix *)(*arrays + 1);
    char *next = (char *)*arrays + start;
    for (int64_t i = 0; i < count; i++) {
        items[i] = shapes[i];
        items[i].matrix.data = next;
        items[i].matrix.device = NF_HOST;
        next += padded_bytes(&shapes[i].matrix);
    }
    **arrays = (nf_arrays){items, count};
    return NF_OK;
}

void nf_arrays_free(nf_arrays *arrays) {
    free(arrays);
}

nf_status nf_return_arrays(nf_status status, nf_arrays *arrays, nf_arrays **receiver) {
    if (receiver) *receiver = status == NF_OK ? arrays : NULL;
    if (!receiver || status != NF_OK) nf_arrays_free(arrays);
    return status;
}
