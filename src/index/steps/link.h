/* Steps that turn neighbour lists into a search graph. Lists and edges hold distinct other nodes, then -1. */
#ifndef NF_INDEX_STEPS_LINK_H
#define NF_INDEX_STEPS_LINK_H

#include "ops/beam_search.h"
#include "ops/steps/basic.h"

#define NF_LINK_STEPS(X)                                                                                     \
    X(measure_lengths, 256)                                                                                  \
    X(invert_rows, 16384)                                                                                    \
    X(list_others, 1024)                                                                                     \
    X(tidy_precomputed, 256)                                                                                 \
    X(widen_lists, 64)                                                                                       \
    X(shortlist_nodes, 65536)                                                                                \
    X(reverse_keys, 16384)                                                                                   \
    X(parent_keys, 16384)                                                                                    \
    X(blend_edges, 256)                                                                                      \
    X(edge_signs, 1024)
NF_LINK_STEPS(NF_DECLARE_STEP)

NF_SCALAR bool nf_holds(const int32_t *ids, int64_t count, int32_t id) {
    int32_t matches = 0;
    for (int64_t j = 0; j < count; j++)
        matches += ids[j] == id;
    return matches > 0;
}

/* Adds `id` to the list of `node` unless it does not belong or is there. Returns the new length. */
NF_SCALAR int64_t nf_append_new(int32_t *list, int64_t length, int64_t node, int32_t id) {
    if (id < 0 || id == node || nf_holds(list, length, id)) return length;
    list[length] = id;
    return length + 1;
}

NF_SCALAR void nf_end_list(int32_t *list, int64_t length, int64_t room) {
    for (int64_t j = length; j < room; j++)
        list[j] = -1;
}

/* ---- Dot products as distances ---- */

typedef struct nf_measure_lengths_args {
    double *squares;
    int64_t *greatest; /* nf_double_key of the greatest square */
    nf_rows rows;
} nf_measure_lengths_args;

NF_SCALAR void nf_measure_lengths(const nf_measure_lengths_args *a, int64_t i) {
    double sum = 0;
    for (int64_t j = 0; j < a->rows.width; j++) {
        double value = nf_value(nf_row(&a->rows, i), a->rows.type, j);
        sum = fma(value, value, sum);
    }
    a->squares[i] = sum;
    nf_atomic_max(a->greatest, nf_double_key(sum));
}

/* M x / |x|^2, for the greatest length M, but no longer than NF_INVERSION_REACH; i counts values. */
typedef struct nf_invert_rows_args {
    float *inverted;
    const double *squares;
    const int64_t *greatest;
    nf_rows rows;
} nf_invert_rows_args;

enum { NF_INVERSION_REACH = 4096 };

NF_SCALAR void nf_invert_rows(const nf_invert_rows_args *a, int64_t i) {
    int64_t row = i / a->rows.width, column = i - row * a->rows.width;
    double length = sqrt(a->squares[row]), greatest = sqrt(nf_key_double(*a->greatest));
    double direction =
        length > 0 ? nf_value(nf_row(&a->rows, row), a->rows.type, column) / length : column == 0;
    double reach = length * NF_INVERSION_REACH > greatest ? greatest / length : (double)NF_INVERSION_REACH;
    a->inverted[i] = (float)(direction * reach);
}

/* ---- Neighbour lists ---- */

typedef struct nf_list_others_args {
    int32_t *lists;           /* [count][k] */
    const nf_neighbor *found; /* [count][k + 1] */
    int64_t k;
} nf_list_others_args;

NF_SCALAR void nf_list_others(const nf_list_others_args *a, int64_t i) {
    for (int64_t j = 0, length = 0; length < a->k; j++) {
        int32_t id = nf_neighbor_id(a->found[i * (a->k + 1) + j]);
        if (id != i) a->lists[i * a->k + length++] = id;
    }
}

typedef struct nf_tidy_precomputed_args {
    int32_t *lists;
    const int32_t *precomputed;
    int64_t k, precomputed_k;
} nf_tidy_precomputed_args;

NF_SCALAR void nf_tidy_precomputed(const nf_tidy_precomputed_args *a, int64_t i) {
    int32_t *list = a->lists + i * a->k;
    int64_t length = 0;
    for (int64_t j = 0; j < a->precomputed_k && length < a->k; j++)
        length = nf_append_new(list, length, i, a->precomputed[i * a->precomputed_k + j]);
    nf_end_list(list, length, a->k);
}

/* Fills short lists with neighbours' neighbours, by the sum of the two ranks. */
typedef struct nf_widen_lists_args {
    int32_t *lists;
    const int32_t *precomputed; /* [nodes][precomputed_k] tidied */
    const uint8_t *spared;      /* [nodes] from the step spare_nodes */
    int64_t k, precomputed_k;
} nf_widen_lists_args;

NF_SCALAR void nf_widen_lists(const nf_widen_lists_args *a, int64_t i) {
    const int32_t *near = a->precomputed + i * a->precomputed_k;
    int32_t *list = a->lists + i * a->k;
    int64_t count = 0;
    for (; count < a->precomputed_k && near[count] >= 0; count++)
        list[count] = near[count];
    int64_t length = count;
    for (int64_t sum = 0; sum < count + a->precomputed_k - 1 && length < a->k; sum++)
        for (int64_t j = nf_max(0, sum - a->precomputed_k + 1); j < nf_min(sum + 1, count) && length < a->k;
             j++)
            if (!a->spared[near[j]])
                length = nf_append_new(list, length, i, a->precomputed[near[j] * a->precomputed_k + sum - j]);
    nf_end_list(list, length, a->k);
}

/* Lists of nodes as shortlists to rerank; i counts entries. */
typedef struct nf_shortlist_nodes_args {
    nf_neighbor *shortlists;
    const int32_t *nodes;
} nf_shortlist_nodes_args;

NF_SCALAR void nf_shortlist_nodes(const nf_shortlist_nodes_args *a, int64_t i) {
    a->shortlists[i] = nf_neighbor_as(NF_NO_NEIGHBOR, a->nodes[i]);
}

/* ---- Reverse edges ----
 *
 * Keys are (near end, far end). A stable sort by near end keeps the order of preference. */

/* Those of `count` nodes from `first` on, by (rank, node). */
typedef struct nf_reverse_keys_args {
    uint64_t *keys;
    const int32_t *edges; /* of those nodes */
    int64_t degree, first, count;
} nf_reverse_keys_args;

NF_SCALAR void nf_reverse_keys(const nf_reverse_keys_args *a, int64_t i) {
    int64_t rank = i / a->count, own = i - rank * a->count;
    a->keys[i] = nf_pair((uint32_t)a->edges[own * a->degree + rank], (uint32_t)(a->first + own));
}

/* Likewise, from the `k` parents that were found for each. */
typedef struct nf_parent_keys_args {
    uint64_t *keys;
    const nf_neighbor *parents;
    int64_t k, first, count;
} nf_parent_keys_args;

NF_SCALAR void nf_parent_keys(const nf_parent_keys_args *a, int64_t i) {
    int64_t rank = i / a->count, child = i - rank * a->count;
    a->keys[i] =
        nf_pair((uint32_t)nf_neighbor_id(a->parents[child * a->k + rank]), (uint32_t)(a->first + child));
}

/* The first half of the forward edges, then reverse ones, then the other forward ones. Both arrays of edges
 * begin at node `first`. */
typedef struct nf_blend_edges_args {
    int32_t *edges;
    const int32_t *forward;
    const uint64_t *keys;
    int64_t key_count, degree, first;
} nf_blend_edges_args;

NF_SCALAR void nf_blend_edges(const nf_blend_edges_args *a, int64_t i) {
    const int32_t *forward = a->forward + i * a->degree;
    int32_t *edges = a->edges + i * a->degree;
    int64_t node = a->first + i, length = 0;
    for (; length < a->degree / 2 && forward[length] >= 0; length++)
        edges[length] = forward[length];
    for (int64_t at = nf_labels_below(a->keys, false, a->key_count, node);
         at < a->key_count && (int64_t)(a->keys[at] >> 32) == node && length < a->degree; at++)
        length = nf_append_new(edges, length, node, (int32_t)(uint32_t)a->keys[at]);
    for (int64_t j = a->degree / 2; j < a->degree && length < a->degree; j++)
        length = nf_append_new(edges, length, node, forward[j]);
    nf_end_list(edges, length, a->degree);
}

/* ---- Signs ---- */

/* As in nf_guidance; i counts words. */
typedef struct nf_edge_signs_args {
    uint32_t *signs;
    nf_codebook book;
    const uint8_t *records;
    const int32_t *edges;
    int64_t degree;
} nf_edge_signs_args;

NF_SCALAR void nf_edge_signs(const nf_edge_signs_args *a, int64_t i) {
    int64_t words = a->book.dims / 32, near = i / a->degree / words,
            far = a->edges[near * a->degree + i % a->degree];
    int32_t first = (int32_t)(i / a->degree % words * 32);
    uint32_t bits = 0;
    for (int32_t j = 0; far >= 0 && j < 32; j++)
        bits |= (uint32_t)(nf_decoded(&a->book, a->records, far, first + j) >
                           nf_decoded(&a->book, a->records, near, first + j))
                << j;
    a->signs[i] = bits;
}

#endif
