/* The fuzzy graph: symmetric weights for a neighbour graph, scaled to the density around each node (McInnes,
 * Healy and Melville, 2018). Arrays are on the call's device unless a comment says otherwise. */
#ifndef NF_GRAPH_FUZZY_H
#define NF_GRAPH_FUZZY_H

#include "neighbors/graph.h"
#include "ops/sparse.h"

/* Wherever the rows of the matrix are cut, between ranks or into pieces, it is at a multiple of this. */
enum { NF_NODE_BLOCK = 128 };

/* A symmetric matrix of weights within (0, 1], with nothing on the diagonal. It is a CSR matrix over nodes,
 * with offsets from 0 and unsorted columns, which NF_COPY by the call's device reads at either home. */
typedef struct nf_fuzzy_graph {
    int64_t nodes, first;
    nf_sparse
        matrix;      /* rows from `first` on: all, or once scattered, an even share in whole NF_NODE_BLOCKs */
    nf_device *home; /* of `matrix`: the call's device, or its host where the device is short of room */
    int64_t entries; /* of `matrix` */
    int64_t k;       /* every edge is among the first k of one of its ends */
    float *degrees;  /* [nodes] the sum of each row's weights */
    float
        *radii; /* [nodes] the root of the weighted mean of its edges' squared lengths, or -1; may be NULL */
    float heaviest; /* the greatest weight; 0 where there is no edge */
} nf_fuzzy_graph;

typedef struct nf_fuzzy_options {
    double local_connectivity;     /* how many neighbours a node holds with strength 1 */
    double set_op_mix_ratio;       /* 1 for the union of an edge's two directions, 0 for their intersection */
    double disconnection_distance; /* neighbours so far or farther are none; 0 for no limit */
    bool radii;                    /* whether they are wanted */
} nf_fuzzy_options;

/* Labels, or else the neighbours of continuous targets, weaken the edges that they do not confirm. */
typedef struct nf_supervision {
    const int32_t *labels;   /* [nodes] -1 is unknown */
    double target_weight;    /* within [0, 1] */
    const nf_graph *targets; /* NULL where there are labels */
} nf_supervision;

/* Leaves out weights of `lightest` or less. `supervision` may be NULL. */
NF_CHECKED nf_status nf_build_fuzzy_graph(nf_device *device, const nf_graph *graph, int64_t nodes,
                                          const nf_fuzzy_options *options, const nf_supervision *supervision,
                                          float lightest, nf_fuzzy_graph *fuzzy);

/* Turns rank 0's whole graph into each rank's share, on its host. The arrays are new, except rank 0's
 * `degrees` and `radii`. All ranks call it together. */
NF_CHECKED nf_status nf_scatter_fuzzy_graph(nf_call *call, int64_t nodes, nf_fuzzy_graph *fuzzy);

#endif
