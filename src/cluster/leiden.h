/* Communities of greatest modularity, by the Leiden algorithm. All arrays are on the `worker`: the call's
 * device, or its host where the graph would not fit there. The two give the same bits. */
#ifndef NF_CLUSTER_LEIDEN_H
#define NF_CLUSTER_LEIDEN_H

#include "graph/fuzzy.h"
#include "ops/communities.h"

/* The graph of a partition's communities, or the finest graph. */
typedef struct nf_level {
    nf_device *worker;
    nf_adjacency graph;
    int64_t total; /* of the degrees */
} nf_level;

/* Where a graph of this size can be clustered, with `entry_bytes` more for each entry. */
nf_device *nf_leiden_worker(nf_call *call, int64_t nodes, int64_t entries, int64_t entry_bytes);

/* The finest level, over a symmetric matrix on the worker whose offsets begin at 0. It takes over the matrix,
 * and rescales its values. */
NF_CHECKED nf_status nf_level_of_matrix(nf_device *worker, const nf_sparse *matrix, int64_t entries,
                                        float heaviest, nf_level *level);

/* The same, of a neighbour graph's fuzzy weights. It chooses the worker. */
NF_CHECKED nf_status nf_level_of_neighbors(nf_call *call, const nf_graph *graph, int64_t nodes,
                                           nf_level *level);

/* Each node's weight to those with its own label, in a finest level. With `cut`, the other edges are removed,
 * though the degrees stay. */
NF_CHECKED nf_status nf_weights_within(const nf_level *level, const int32_t *labels, bool cut,
                                       int64_t *weights);

/* Merges the nodes that share a label, each of which, from 0 to `count`, is in use. */
NF_CHECKED nf_status nf_contract(const nf_level *level, const int32_t *labels, int64_t count,
                                 nf_level *merged);

typedef struct nf_leiden_plan {
    double resolution;
    int64_t iterations;
    uint64_t seed;
    double share; /* of the current stage */
    bool brisk; /* sweeps less. That costs little modularity, but topics then match known classes less well */
} nf_leiden_plan;

/* Fills `labels` ([nodes]) with connected communities, numbered from 0, which are the nodes of `merged`. */
NF_CHECKED nf_status nf_find_communities(const nf_level *level, const nf_leiden_plan *plan, int32_t *labels,
                                         nf_level *merged);

#endif
