/* The neighbour graph, as UMAP and the public nf_knn_graph get it. */
#ifndef NF_NEIGHBORS_GRAPH_H
#define NF_NEIGHBORS_GRAPH_H

#include "core/groups.h"
#include "core/points.h"

/* A set of rows with the identical ones collapsed into nodes. Nodes are numbered in the order of their first
 * rows. The arrays are on the call's device, and NULL when no two rows are identical. */
typedef struct nf_nodes {
    nf_source source; /* a row per node, fetched to the device if there is room */
    nf_extent extent;
    nf_frame frame;
    int64_t rows;
    int32_t *node_of; /* [rows] */
    nf_groups copies; /* each node's rows */
} nf_nodes;

/* Surveys `data`, refusing bad values, and collapses it. */
NF_CHECKED nf_status nf_collapse(nf_call *call, const nf_source *data, nf_metric metric, nf_nodes *nodes);

typedef struct nf_graph {
    int64_t k;
    /* [nodes][k + 1] on the call's device. A node is a candidate like any other for its own list, so it is
     * usually there but need not be first, or there at all: its neighbours are the first k entries with
     * another id. */
    nf_neighbor *lists;
    int32_t *
        cell_of; /* [nodes] each node's nearest cell, on the call's device; NULL where the search was exact */
    nf_graph_report report;
} nf_graph;

NF_CHECKED nf_status nf_check_graph_options(nf_call *call, const nf_graph_options *options);

/* Finds k neighbours for each node, or all the others where there are fewer. Ignores `include_self`. */
NF_CHECKED nf_status nf_build_graph(nf_call *call, const nf_nodes *nodes, int64_t k,
                                    const nf_graph_options *options, nf_graph *graph);

#endif
