/* The steps that bring new rows into a graph, and take removed ones out. */
#ifndef NF_INDEX_STEPS_CHANGE_H
#define NF_INDEX_STEPS_CHANGE_H

#include "index/steps/reach.h"
#include "index/steps/tune.h"
#include "neighbors/steps/dedup.h"
#include "ops/prune.h"

#define NF_CHANGE_STEPS(X) X(match_rows, 1024) X(measure_inverted, 256)
NF_CHANGE_STEPS(NF_DECLARE_STEP)

// clang-format off
#define NF_CHANGE_HOST_STEPS(X)                                                                              \
    X(merge_candidates, 256)                                                                                 \
    X(prune_candidates, 16)                                                                                  \
    X(bypass_tombstones, 256)                                                                                \
    X(check_node_lists, 4096)
// clang-format on
NF_CHANGE_HOST_STEPS(NF_DECLARE_STEP)

/* ---- New rows. They lie after the `first` rows of the nodes. ---- */

/* Keeps matches[i] only if that node has the very same row. */
typedef struct nf_match_rows_args {
    int32_t *matches;
    nf_rows rows;
    int64_t first;
} nf_match_rows_args;

NF_SCALAR void nf_match_rows(const nf_match_rows_args *a, int64_t i) {
    if (a->matches[i] >= 0 && !nf_rows_equal(&a->rows, a->first + i, &a->rows, a->matches[i]))
        a->matches[i] = -1;
}

/* Puts the entries of lists at the distances of NF_BY_INVERSION, from the rows. */
typedef struct nf_measure_inverted_args {
    nf_neighbor *lists;
    nf_rows rows;
    int64_t first, k;
} nf_measure_inverted_args;

NF_SCALAR void nf_measure_inverted(const nf_measure_inverted_args *a, int64_t i) {
    int32_t node = nf_neighbor_id(a->lists[i]);
    if (node < 0) return;
    const void *row = nf_row(&a->rows, a->first + i / a->k), *other = nf_row(&a->rows, node);
    double gaps = 0, squares = 0;
    for (int64_t j = 0; j < a->rows.width; j++) {
        double value = nf_value(other, a->rows.type, j), gap = nf_value(row, a->rows.type, j) - value;
        gaps = fma(gap, gap, gaps);
        squares = fma(value, value, squares);
    }
    a->lists[i] = nf_neighbor_at(gaps < 1e38 * squares ? (float)(gaps / squares) : 1e38f, node);
}

/* ---- Their edges ---- */

/* The k nearest of each new node's `listed`, and its adopter: the nearest of those that are old. */
typedef struct nf_merge_candidates_args {
    int32_t *candidates;
    uint64_t *adoptions; /* (adopter, new node) */
    nf_neighbor *lists;  /* they get sorted */
    int64_t k, listed, first;
} nf_merge_candidates_args;

NF_SCALAR void nf_merge_candidates(const nf_merge_candidates_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->listed;
    for (int64_t j = 1; j < a->listed; j++) {
        nf_neighbor own = list[j];
        int64_t to = j;
        for (; to > 0 && list[to - 1] > own; to--)
            list[to] = list[to - 1];
        list[to] = own;
    }
    for (int64_t j = a->listed - 1; j >= 0; j--) {
        int32_t node = nf_neighbor_id(list[j]);
        if (j < a->k) a->candidates[i * a->k + j] = node;
        if (node >= 0 && node < a->first) a->adoptions[i] = nf_pair((uint32_t)node, (uint32_t)(a->first + i));
    }
}

/* Prunes as nf_prune_job does. An old node's edges stand in for its list. */
typedef struct nf_prune_candidates_args {
    int32_t *forward;
    const int32_t *candidates, *old_edges;
    int64_t k, degree, first;
    const nf_node_ids *old_nodes;
    uint64_t seed;
} nf_prune_candidates_args;

enum { NF_PRUNING_HASHES = 2048 };

NF_SCALAR uint32_t nf_pruning_hash(int32_t id) {
    return (uint32_t)id % NF_PRUNING_HASHES;
}

NF_SCALAR void nf_prune_candidates(const nf_prune_candidates_args *a, int64_t i) {
    const int32_t *list = a->candidates + i * a->k;
    int32_t detours[NF_MAX_PRUNED_K] = {0}, *forward = a->forward + i * a->degree;
    int64_t length = 0, chosen = 0;
    for (; length < a->k && list[length] >= 0; length++) {
        if (list[length] >= a->first) continue;
        NF_PREFETCH(a->old_nodes + list[length]);
        NF_PREFETCH(a->old_edges + list[length] * a->degree);
        NF_PREFETCH(a->old_edges + (list[length] + 1) * a->degree - 1);
    }
    /* The entries with each hash, chained from the last. Entry 0 has no detours, so it ends a chain. */
    uint8_t last[NF_PRUNING_HASHES] = {0}, before[NF_MAX_PRUNED_K];
    for (int64_t j = 1; j < length; j++) {
        before[j] = last[nf_pruning_hash(list[j])];
        last[nf_pruning_hash(list[j])] = (uint8_t)j;
    }
    for (int64_t j = 0; j + 1 < length; j++) {
        bool old = list[j] < a->first;
        if (old && nf_is_spared(a->old_nodes[list[j]], a->seed)) continue;
        const int32_t *onward =
            old ? a->old_edges + list[j] * a->degree : a->candidates + (list[j] - a->first) * a->k;
        for (int64_t m = 0, count = old ? a->degree : a->k; m < count; m++)
            for (int64_t later = last[nf_pruning_hash(onward[m])]; later > j; later = before[later])
                detours[later] += list[later] == onward[m];
    }
    for (int32_t count = 0; chosen < nf_min(length, a->degree); count++)
        for (int64_t j = 0; j < length && chosen < a->degree; j++)
            if (detours[j] == count) forward[chosen++] = list[j];
    nf_end_list(forward, chosen, a->degree);
}

/* ---- Tombstones ---- */

/* An edge to a tombstone gives way to the first of the tombstone's own edges that the node lacks. */
typedef struct nf_bypass_tombstones_args {
    int32_t *to;
    const int32_t *from, *kept, *renumbered;
    int64_t degree;
} nf_bypass_tombstones_args;

NF_SCALAR void nf_bypass_tombstones(const nf_bypass_tombstones_args *a, int64_t i) {
    const int32_t *own = a->from + a->kept[i] * a->degree;
    int32_t *edges = a->to + i * a->degree;
    int64_t length = 0;
    for (int64_t e = 0; e < a->degree; e++)
        if (own[e] >= 0) length = nf_append_new(edges, length, i, a->renumbered[own[e]]);
    for (int64_t e = 0; e < a->degree; e++) {
        if (own[e] < 0 || a->renumbered[own[e]] >= 0) continue;
        const int32_t *beyond = a->from + own[e] * a->degree;
        for (int64_t j = 0, before = length; j < a->degree && length == before; j++)
            if (beyond[j] >= 0) length = nf_append_new(edges, length, i, a->renumbered[beyond[j]]);
    }
    nf_end_list(edges, length, a->degree);
}

/* ---- A file's edges ---- */

/* Counts the lists that name a node out of range, or twice, or after a -1. */
typedef struct nf_check_node_lists_args {
    int64_t *faults;
    const int32_t *lists;
    int64_t length;
    int32_t least, end;
} nf_check_node_lists_args;

NF_SCALAR void nf_check_node_lists(const nf_check_node_lists_args *a, int64_t i) {
    const int32_t *list = a->lists + i * a->length;
    int wrong = 0;
    for (int64_t n = 0; n < a->length; n++) {
        int copies = 0;
        for (int64_t m = 0; m < a->length; m++)
            copies += list[m] == list[n];
        wrong += list[n] < a->least || list[n] >= a->end ||
                 (list[n] >= 0 && (copies > 1 || (n && list[n - 1] < 0)));
    }
    if (wrong) nf_atomic_add(a->faults, 1);
}

#endif
