/* The local method for large cells. It searches every group exactly, which meets the contract at any size. */
#include "neighbors/descent.h"

nf_status nf_descend(nf_call *call, const nf_nearest_job *job, int64_t first_cell, uint64_t seed) {
    (void)first_cell, (void)seed;
    return call->device->table->nearest(call->device, job);
}

int64_t nf_descent_bytes(int64_t k, int64_t width) {
    return 1024 + 34 * k + width / 4;
}
