/* Dedup: identical rows become one node of the graph. */
#ifndef NF_NEIGHBORS_DEDUP_H
#define NF_NEIGHBORS_DEDUP_H

#include "neighbors/space.h"
#include "ops/buckets.h"

/* A set of rows with the identical ones collapsed into nodes. Nodes are numbered in the order of their first
 * rows. The arrays are on the call's device, and NULL when no two rows are identical. */
typedef struct nf_dedup {
    nf_source source; /* a row per node, fetched to the device if there is room */
    nf_bounding_box box;
    nf_scaling scaling;
    int64_t rows;
    uint64_t fingerprint; /* of every value, in order */
    int32_t *node_of;     /* [rows] */
    nf_buckets copies;    /* each node's rows */
    /* The nodes, where their space is not plain. `source` is then its proxy; or without one, hashes, which
     * nf_sketch_nodes replaces. */
    nf_space space;
} nf_dedup;

/* Gathers the statistics of `data`, refusing bad values, and finds its nodes. All ranks call this together,
 * with the same rows, and each gets all the nodes. They leave the rows where they are. */
NF_CHECKED nf_status nf_deduplicate(nf_call *call, const nf_source *data, nf_metric metric, nf_dedup *dedup);

/* The same, for a prepared space. */
NF_CHECKED nf_status nf_deduplicate_space(nf_call *call, const nf_space *data, nf_dedup *dedup);

/* Makes sure that `source` shows where the nodes lie, for what needs their axes or their means. */
NF_CHECKED nf_status nf_sketch_nodes(nf_call *call, nf_dedup *dedup);

/* Each node's first row, on the call's device, or NULL where rows are nodes. */
NF_CHECKED nf_status nf_first_rows(nf_call *call, const nf_dedup *dedup, int32_t **firsts);

#endif
