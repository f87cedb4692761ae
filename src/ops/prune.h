/* Thinning neighbour lists into a search graph's edges, by rank alone: no row is read. */
#ifndef NF_OPS_PRUNE_H
#define NF_OPS_PRUNE_H

#include "runtime/scalar.h"

enum { NF_MAX_PRUNED_K = 256 };

/* Entry j of a list has a detour for each earlier entry whose own list holds it, unless that is spared. The
 * `degree` entries with the fewest become the node's edges, in the order of (detours, j), and then -1. Every
 * pointer is to the device's memory. */
typedef struct nf_prune_job {
    const int32_t *lists; /* [nodes][k] distinct other nodes, the nearest first; then -1 */
    int64_t nodes, k;     /* degree <= k <= NF_MAX_PRUNED_K */
    int32_t *edges;       /* [nodes][degree] */
    int64_t degree;
    const uint8_t *spared; /* [nodes] not 0 for those that no detour passes through; may be NULL */
} nf_prune_job;

#endif
