/* Borůvka's algorithm for the minimum spanning tree under mutual reachability:
 *     weight(i, j) = max(core[i], core[j], distance(i, j) / alpha)
 * In each round every component finds a lightest edge out of it, and the host joins them. */
#ifndef NF_CLUSTER_SPANNING_TREE_H
#define NF_CLUSTER_SPANNING_TREE_H

#include "cluster/steps/boruvka.h"
#include "comm/group.h"

/* The host's loops over all the rows poll after so many, which miss the cache for a few milliseconds. */
enum { NF_POLLED_ROWS = 1 << 16 };

/* The arrays are on the host, and the same for every rank. Edges and components go by vertices, which are the
 * rows in some order: that of a k-d tree keeps neighbours close in memory. */
typedef struct nf_spanning_tree {
    nf_call *call;
    nf_source source;
    nf_scaling scaling;
    int64_t min_samples;
    double alpha;
    double *cores;      /* [rows] */
    nf_edge *edges;     /* [rows - 1] of which there are rows - components so far */
    int64_t components; /* numbered from 0 */
    int32_t *component_of;
    int32_t *row_of; /* each vertex's; at first they are in order */
} nf_spanning_tree;

/* Adds the components' `lightest` edges, but for those with `from` -1 and those that would close a cycle, all
 * of whose edges weigh the same. Writes each component's new number to `merged`. */
NF_CHECKED nf_status nf_join_components(nf_spanning_tree *self, const nf_edge *lightest, int32_t *merged);

/* These find the cores and all the edges, by a k-d tree and by exact neighbour lists. All ranks call them
 * together. The first is for Euclidean rows of up to NF_KD_MAX_WIDTH columns. */
NF_CHECKED nf_status nf_span_by_kd_tree(nf_spanning_tree *self);
NF_CHECKED nf_status nf_span_by_lists(nf_spanning_tree *self);

#endif
