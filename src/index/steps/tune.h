/* The tuner's steps: holding nodes out of the graph, and making hard queries. */
#ifndef NF_INDEX_STEPS_TUNE_H
#define NF_INDEX_STEPS_TUNE_H

#include "index/steps/ids.h"
#include "index/steps/link.h"

#define NF_TUNE_STEPS(X)                                                                                     \
    X(hold_out_keys, 16384)                                                                                  \
    X(spare_nodes, 16384)                                                                                    \
    X(mask_edges, 65536)                                                                                     \
    X(mask_entries, 16384)                                                                                   \
    X(mix_queries, 2048)
NF_TUNE_STEPS(NF_DECLARE_STEP)

/* ---- The hold-out ---- */

/* Holding out more than one node in this many would thin the graph. */
enum { NF_NODES_PER_HELD_OUT = 16 };

/* The tuner holds out the nodes with the least keys. A key goes by the node's id, which compaction keeps. */
NF_SCALAR uint32_t nf_hold_out_key(nf_node_ids node, uint64_t seed) {
    return node.count ? (uint32_t)(nf_random(~seed, (uint64_t)node.least) >> 33) : UINT32_MAX;
}

typedef struct nf_hold_out_keys_args {
    uint64_t *keys;
    const nf_node_ids *nodes;
    uint64_t seed;
} nf_hold_out_keys_args;

NF_SCALAR void nf_hold_out_keys(const nf_hold_out_keys_args *a, int64_t i) {
    a->keys[i] = nf_pair(nf_hold_out_key(a->nodes[i], a->seed), (uint32_t)i);
}

/* Whether a node may be held out. Like a query, it is then to have no say in how its neighbours are linked.
 * Where such nodes brought them together, the tuner measured a recall of 0.77 as 0.95; and where they stood
 * in for the edges between them, one of 0.85 as 0.77. */
NF_SCALAR bool nf_is_spared(nf_node_ids node, uint64_t seed) {
    return nf_hold_out_key(node, seed) < (UINT32_C(1) << 31) / NF_NODES_PER_HELD_OUT;
}

typedef struct nf_spare_nodes_args {
    uint8_t *spared;
    const nf_node_ids *nodes;
    uint64_t seed;
} nf_spare_nodes_args;

NF_SCALAR void nf_spare_nodes(const nf_spare_nodes_args *a, int64_t i) {
    a->spared[i] = nf_is_spared(a->nodes[i], a->seed);
}

typedef struct nf_masking {
    int32_t *to;
    const int32_t *from, *edges;
    const uint32_t *mask;
    int64_t degree;
} nf_masking;

typedef nf_masking nf_mask_edges_args, nf_mask_entries_args;

/* i counts edges. */
NF_SCALAR void nf_mask_edges(const nf_masking *a, int64_t i) {
    int32_t node = a->from[i];
    a->to[i] = node >= 0 && nf_has_bit(a->mask, node) ? -1 : node;
}

/* An entry at a held-out node moves along the last of its `edges`, which lead to no held-out one. */
NF_SCALAR void nf_mask_entries(const nf_masking *a, int64_t i) {
    int32_t node = a->to[i] = a->from[i];
    if (node < 0 || !nf_has_bit(a->mask, node)) return;
    for (int64_t edge = node * a->degree; edge < (node + 1) * a->degree; edge++)
        if (a->edges[edge] >= 0) a->to[i] = a->edges[edge];
}

/* ---- Hard queries ---- */

/* Of every eight queries, seven are means of 2 to 10 rows, whose neighbours lie in several places. The eighth
 * takes each column from another row, and so lies far from all. Every other eight are made of held-out nodes,
 * and the rest of nodes that a search can find. i counts values. */
typedef struct nf_mix_queries_args {
    void *queries;
    nf_type type;
    nf_rows rows;
    const double *inverse_norms; /* may be NULL */
    const int32_t *held_out;
    int64_t held_out_count;
    uint64_t seed;
} nf_mix_queries_args;

NF_SCALAR void nf_mix_queries(const nf_mix_queries_args *a, int64_t i) {
    const int terms_of[8] = {2, 2, 3, 4, 5, 7, 10, 1};
    int64_t query = i / a->rows.width, column = i % a->rows.width;
    int terms = terms_of[query % 8];
    double mean = 0;
    for (int term = 0; term < terms; term++) {
        uint64_t draw = terms == 1 ? (uint64_t)i * 16 + 15 : (uint64_t)query * 16 + (uint64_t)term;
        int64_t node = query / 8 % 2 ? a->held_out[nf_random_below(a->seed, draw, a->held_out_count)]
                                     : nf_random_below(a->seed, draw, a->rows.count);
        double value = nf_value(nf_row(&a->rows, node), a->rows.type, column);
        mean += (a->inverse_norms ? value * a->inverse_norms[node] : value) / terms;
    }
    nf_store(a->queries, a->type, i, mean);
}

#endif
