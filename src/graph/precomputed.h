/* A graph that the caller gives: neighbours found earlier, or weights. */
#ifndef NF_GRAPH_PRECOMPUTED_H
#define NF_GRAPH_PRECOMPUTED_H

#include "neighbors/graph.h"

/* Checks the values of the caller's neighbours, and makes lists of k out of them. */
NF_CHECKED nf_status nf_precomputed_graph(nf_call *call, const nf_dedup *dedup, nf_source distances,
                                          nf_source indices, int64_t k, nf_graph *graph);

typedef struct nf_given_neighbors {
    nf_source distances, indices;
} nf_given_neighbors;

/* Checks the shapes of a graph that is given either as `weights`, or as neighbours, which it opens. */
NF_CHECKED nf_status nf_open_given_graph(nf_call *call, const nf_sparse_matrix *weights,
                                         const nf_matrix *distances, const nf_matrix *indices,
                                         nf_given_neighbors *neighbors, int64_t *rows);

/* nf_precomputed_graph, with as many neighbours as were given. */
NF_CHECKED nf_status nf_graph_of_all_neighbors(nf_call *call, const nf_dedup *dedup,
                                               const nf_given_neighbors *neighbors, nf_graph *graph);

/* Fails, naming that entry of the weights as negative, unless they have too few. */
NF_CHECKED nf_status nf_refuse_negative(nf_device *device, const nf_sparse_matrix *weights, int64_t entry);

#endif
