/* The jobs of community detection. Both add up a row's weights by the label of each neighbour. Weights are
 * integers, so every back end gets the same bits in any order. Every pointer is to the device's memory. */
#ifndef NF_OPS_COMMUNITIES_H
#define NF_OPS_COMMUNITIES_H

#include "runtime/scalar.h"

/* A symmetric weighted graph. A row's entries come in any order, and repeated ones add up. */
typedef struct nf_adjacency {
    int64_t nodes;
    int64_t longest;              /* no row has more entries */
    const int64_t *begins, *ends; /* [nodes] into columns and values */
    const int32_t *columns;
    const float *values;    /* whole numbers, which sum to less than 2^61 */
    const int64_t *degrees; /* [nodes] with the weight within the node, which need have no entry */
} nf_adjacency;

NF_SCALAR int64_t nf_weight_at(const nf_adjacency *graph, int64_t entry) {
    return (int64_t)graph->values[entry];
}

enum { NF_ALONE = -1 };

/* Finds the community in which each chosen node would add most to the modularity, all else staying as it is.
 * That is its own, unless a neighbour's has a greater gain; or NF_ALONE, if every gain is negative. Of
 * neighbours' communities with equal gains it is the lowest. */
typedef struct nf_moves_job {
    nf_adjacency graph;
    const int32_t *labels;  /* [nodes] below `label_count`; a node that is NF_ALONE cannot be joined */
    const int64_t *volumes; /* [label_count] the sum of each community's degrees */
    int64_t label_count;
    const int32_t *bounds; /* [nodes] only neighbours with the node's own value count; may be NULL */
    double scale;          /* the resolution over the sum of all degrees */

    int64_t count;
    const int32_t *chosen; /* [count] -1 for none */
    int32_t *targets;      /* [count] unchanged where none is chosen */
    /* [nodes] set to 1 for the neighbours that a node which moves would not share a community with; may be
     * NULL */
    uint8_t *active;
} nf_moves_job;

/* The label that `entry` of `node` counts towards, or -1. */
NF_SCALAR int32_t nf_label_in_reach(const nf_moves_job *job, int32_t node, int64_t entry) {
    int32_t other = job->graph.columns[entry], label = job->labels[other];
    bool reaches = (other != node) & (!job->bounds || job->bounds[other] == job->bounds[node]);
    return label | -(int32_t)!reaches;
}

/* Of joining a community with this `weight` to the node, and this `volume` without it. The one product is
 * rounded before it is subtracted, so no compiler can fuse the two. */
NF_SCALAR int64_t nf_gain(int64_t weight, int64_t volume, double scaled_degree) {
    double expected = (double)volume * scaled_degree;
    return weight - (int64_t)(expected < 0x1p62 ? expected : 0x1p62);
}

/* The best of the other communities that a node has neighbours in, and its weight to its own. */
typedef struct nf_bid {
    int64_t own_weight, gain;
    int32_t label;
} nf_bid;

NF_SCALAR nf_bid nf_no_bid(void) {
    nf_bid none = {0, INT64_MIN, NF_ALONE};
    return none;
}

NF_SCALAR void nf_keep_better(nf_bid *bid, int64_t gain, int32_t label) {
    bool better = (gain > bid->gain) | ((gain == bid->gain) & (label < bid->label));
    bid->gain = better ? gain : bid->gain;
    bid->label = better ? label : bid->label;
}

/* `weight` is all that the node has to the community `label`, which may be -1. */
NF_SCALAR void nf_consider(const nf_moves_job *job, int32_t node, int32_t label, int64_t weight,
                           nf_bid *bid) {
    if (label < 0 || weight == 0) return;
    if (label == job->labels[node])
        bid->own_weight = weight;
    else
        nf_keep_better(
            bid, nf_gain(weight, job->volumes[label], (double)job->graph.degrees[node] * job->scale), label);
}

NF_SCALAR int64_t nf_gain_of_staying(const nf_moves_job *job, int32_t node, int64_t own_weight) {
    int32_t own = job->labels[node];
    int64_t degree = job->graph.degrees[node];
    return own < 0 ? 0 : nf_gain(own_weight, job->volumes[own] - degree, (double)degree * job->scale);
}

NF_SCALAR int32_t nf_target_of(const nf_moves_job *job, int32_t node, const nf_bid *bid) {
    int64_t staying = nf_gain_of_staying(job, node, bid->own_weight);
    if (bid->gain > staying && bid->gain >= 0) return bid->label;
    return staying >= 0 ? job->labels[node] : (int32_t)NF_ALONE;
}

NF_SCALAR void nf_activate(const nf_moves_job *job, int64_t entry, int32_t target) {
    int32_t other = job->graph.columns[entry];
    if (job->labels[other] != target) nf_atomic_store_byte(&job->active[other], 1);
}

/* Merges each community into one node. Its row has one entry for each other community that it has weight to,
 * in any order, and the value is that weight rounded to float32. */
typedef struct nf_contract_job {
    nf_adjacency graph;
    const int32_t *labels; /* [nodes] below `count` */
    int64_t count;
    const int64_t *starts;  /* [count + 1] into members and places */
    const int32_t *members; /* [nodes] */
    const int64_t *places;  /* [nodes + 1] the entries of the members before each */
    int64_t longest;        /* no community's members have more entries */

    int64_t *ends; /* [count] of the new rows, which begin at the place of their first member */
    int32_t *columns;
    float *values;
} nf_contract_job;

#endif
