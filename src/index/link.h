/* What the files that link a shard share. */
#ifndef NF_INDEX_LINK_H
#define NF_INDEX_LINK_H

#include "index/index.h"
#include "neighbors/exact.h"
#include "neighbors/graph.h"

/* A graph in the making: a shard's, or that of its ghosts. */
typedef struct nf_linking {
    nf_call *call;
    nf_source nodes; /* where they lie: euclidean or cosine, even under dot */
    nf_bounding_box box;
    nf_scaling scaling;
    nf_device
        *home; /* of the edges and of every array below: the call's device, or its host for lack of room */
    int32_t *edges; /* [nodes][degree] */
    int64_t degree;
    const uint8_t *spared; /* as in nf_prune_job */
} nf_linking;

/* ---- link.c ---- */

/* For `count` of a shard's nodes from `first` on, which lie within `box` and have no home or edges yet. */
NF_CHECKED nf_status nf_begin_linking(nf_call *call, const nf_contents *index, const nf_shard *shard,
                                      int64_t first, int64_t count, const nf_bounding_box *box,
                                      nf_linking *self);

/* nf_candidates_for(degree) neighbours of each node. */
NF_CHECKED nf_status nf_find_neighbors(const nf_linking *self, uint64_t seed, nf_graph *graph);

/* ---- link_edges.c ---- */

/* How many neighbours the edges are chosen from. Three times the degree gave little better a graph. */
static inline int64_t nf_candidates_for(int64_t degree) {
    return nf_max(2 * degree, 16);
}

/* Links the nodes to their exact neighbours, and those back to them. `extra_edges` are `extra_count` further
 * edges, as (near end, far end), which go before the reverse ones. */
NF_CHECKED nf_status nf_link_exactly(const nf_linking *self, const uint64_t *extra_edges,
                                     int64_t extra_count);

/* The same from `lists`, as in nf_prune_job with k = nf_candidates_for(degree). */
NF_CHECKED nf_status nf_link_lists(const nf_linking *self, const int32_t *lists, const uint64_t *extra_edges,
                                   int64_t extra_count);

/* ---- link_reach.c ---- */

/* Points `*sizes` at [nodes] values: an island's size at its first node, and 0 elsewhere. */
NF_CHECKED nf_status nf_find_islands(const nf_linking *self, int64_t **sizes);

/* How many nodes can be reached from the `entries`, or where those are NULL from the first `entry_count`. */
NF_CHECKED nf_status nf_count_reached(const nf_linking *self, const int32_t *entries, int64_t entry_count,
                                      int64_t *reached);

/* Changes a few edges so that every node can be reached from those. `islands` may be NULL. */
NF_CHECKED nf_status nf_reach_all(const nf_linking *self, const int32_t *entries, int64_t entry_count,
                                  const int64_t *islands);

/* ---- link_ghosts.c ---- */

/* Chooses and links the ghosts of a shard that has its edges, and makes it reachable from them. They get no
 * records. */
NF_CHECKED nf_status nf_build_ghosts(const nf_linking *self, const nf_contents *index, nf_shard *shard);

#endif
