/* The fuzzy graph before it is a matrix: each node's list of edges, with their symmetric weights. */
#ifndef NF_GRAPH_DIRECTED_H
#define NF_GRAPH_DIRECTED_H

#include "graph/fuzzy.h"

/* Whatever needs exp, log or pow is done by the call's device, whose functions are its own. All the rest
 * rounds alike everywhere, so it is done wherever the edges fit. */
typedef struct nf_directed {
    nf_device *device, *worker; /* the worker, which holds the arrays, is the device or its host */
    int64_t nodes, k;
    int32_t *ids;   /* [nodes][k] padded with -1 */
    float *weights; /* [nodes][k] negative where only this end lists the edge */
    float *lengths; /* [nodes][k] negative where only the targets give the edge; NULL without radii */
} nf_directed;

/* Allocates and fills the arrays. `k` is the graph's, plus that of any targets. */
NF_CHECKED nf_status nf_weigh_edges(nf_directed *edges, const nf_graph *graph,
                                    const nf_fuzzy_options *options, const nf_supervision *supervision);

#endif
