/* The neighbour graph, which nf_knn_graph returns and the other algorithms build on. */
#ifndef NF_NEIGHBORS_GRAPH_H
#define NF_NEIGHBORS_GRAPH_H

#include "comm/group.h"
#include "neighbors/dedup.h"

/* A row joins those of its `overlap` nearest cells whose nf_excess is at most `margin`; or, if they are
 * `spread`, of its first in the order that ops/spread.h gives. */
typedef struct nf_spill_rule {
    int64_t overlap;
    float margin;
    bool spread;
} nf_spill_rule;

/* The cells that a graph was found in, which can also find the neighbours of new rows. */
typedef struct nf_cells {
    nf_source centres; /* float32 or float64; none where the search was exact */
    nf_spill_rule rule;
    nf_device *home; /* of `probes`: the call's device or its host */
    int32_t *probes; /* [nodes][rule.overlap] each node's cells, the nearest first; then -1 */
} nf_cells;

/* For probes from outside, on the host. A node has at least one cell, none twice, and nothing after its first
 * -1. `*fault` is the place of the first probe that breaks this, or -1. */
NF_CHECKED nf_status nf_find_bad_probe(nf_call *call, const nf_cells *cells, int64_t nodes, int64_t *fault);

/* In a group, the lists and the probes are on the host, and everything else is the same for every rank.
 * Devices of one process all read the first's copy, so a barrier must come before the first releases it or
 * returns. Across processes, each holds those of its own nodes alone. */
typedef struct nf_graph {
    int64_t k;
    nf_share held; /* the nodes that `lists` and `cells.probes` are of: all, or a process's even share */
    /* [nodes][k + 1]. A node is a candidate like any other for its own list, so it is usually there but need
     * not be first, or there at all: its neighbours are the first k entries with another id. */
    nf_neighbor *lists;
    nf_device *home; /* of `lists`: the call's device, or its host where the graph was built out of core */
    nf_cells cells;
    nf_graph_report report;
} nf_graph;

NF_CHECKED nf_status nf_check_graph_options(nf_call *call, const nf_graph_options *options);

NF_CHECKED nf_status nf_agree_on_graph_options(nf_call *call, const nf_graph_options *options);

/* Finds k neighbours for each node, or all the others where there are fewer. Ignores `include_self`. All
 * ranks call this together. */
NF_CHECKED nf_status nf_build_graph(nf_call *call, const nf_dedup *dedup, int64_t k,
                                    const nf_graph_options *options, nf_graph *graph);

/* Gives rank 0 all the lists, and every rank all the probes. Other processes are left without lists. All
 * call it together. */
NF_CHECKED nf_status nf_gather_graph(nf_call *call, const nf_dedup *dedup, nf_graph *graph);

/* Writes the lists of `count` nodes, whichever processes hold them, to `lists`. Both arrays are on the host.
 * All ranks call it together, each for the nodes that it wants, before any nf_gather_graph. */
NF_CHECKED nf_status nf_request_lists(nf_call *call, const nf_graph *graph, int64_t node_count,
                                      const int32_t *nodes, int64_t count, nf_neighbor *lists);

/* Writes to `lists` ([queries][k], on the call's device) each query's k nearest among the `rows` that share a
 * cell with it; or among all, where there are no cells or they hold too few. A list depends on its own query
 * alone. The scaling is euclidean or cosine, and covers the rows, the queries and the centres.
 * `cells->probes` is trusted. */
NF_CHECKED nf_status nf_probe_cells(nf_call *call, const nf_source *rows, const nf_scaling *scaling,
                                    const nf_cells *cells, const nf_source *queries, int64_t k, double share,
                                    nf_neighbor *lists);

#endif
