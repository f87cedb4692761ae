/* Steps on neighbour lists, each of k entries in ascending order. */
#ifndef NF_NEIGHBORS_STEPS_LISTS_H
#define NF_NEIGHBORS_STEPS_LISTS_H

#include "ops/steps/lists.h"

#define NF_NEIGHBOR_LIST_STEPS(X)                                                                            \
    X(list_reach, 16384)                                                                                     \
    X(list_ids, 16384)                                                                                       \
    X(renumber_neighbors, 16384)                                                                             \
    X(copy_lists, 16384)                                                                                     \
    X(split_lists, 16384)                                                                                    \
    X(flag_far_lists, 16384)                                                                                 \
    X(keep_flagged, 16384)
NF_NEIGHBOR_LIST_STEPS(NF_DECLARE_STEP)

#define NF_NEIGHBOR_LIST_HOST_STEPS(X) X(merge_returned, 512)
NF_NEIGHBOR_LIST_HOST_STEPS(NF_DECLARE_STEP)

/* Like merge, for lists that another process found: `rows` picks the lists, and the ids need no mapping. */
typedef nf_merge_args nf_merge_returned_args;

NF_SCALAR void nf_merge_returned(const nf_merge_args *a, int64_t i) {
    nf_merge_args one = {a->lists + a->rows[i] * a->k, a->found + i * a->k, a->k, 0, NULL};
    if (one.found[0] < one.lists[a->k - 1]) nf_merge(&one, 0);
}

/* Replaces each id by new_ids[id]; i counts entries. */
typedef struct nf_renumber_neighbors_args {
    nf_neighbor *lists;
    const int32_t *new_ids;
} nf_renumber_neighbors_args;

NF_SCALAR void nf_renumber_neighbors(const nf_renumber_neighbors_args *a, int64_t i) {
    nf_neighbor entry = a->lists[i];
    if (entry != NF_NO_NEIGHBOR) a->lists[i] = nf_neighbor_as(entry, a->new_ids[nf_neighbor_id(entry)]);
}

/* The distance of each list's last entry. */
typedef struct nf_list_reach_args {
    float *reach;
    const nf_neighbor *lists;
    int64_t k;
} nf_list_reach_args;

NF_SCALAR void nf_list_reach(const nf_list_reach_args *a, int64_t i) {
    a->reach[i] = nf_neighbor_distance(a->lists[(i + 1) * a->k - 1]);
}

/* The ids in the lists, a missing one standing as row 0. */
typedef struct nf_list_ids_args {
    int32_t *ids;
    const nf_neighbor *lists;
} nf_list_ids_args;

NF_SCALAR void nf_list_ids(const nf_list_ids_args *a, int64_t i) {
    a->ids[i] = (int32_t)nf_max(nf_neighbor_id(a->lists[i]), 0);
}

/* Gathers or scatters whole lists; i counts entries. */
typedef struct nf_copy_lists_args {
    nf_neighbor *to;
    const nf_neighbor *from;
    const int32_t *to_rows, *from_rows; /* NULL for all, in order */
    int64_t k;
} nf_copy_lists_args;

NF_SCALAR void nf_copy_lists(const nf_copy_lists_args *a, int64_t i) {
    int64_t row = i / a->k, entry = i % a->k;
    a->to[(a->to_rows ? a->to_rows[row] : row) * a->k + entry] =
        a->from[(a->from_rows ? a->from_rows[row] : row) * a->k + entry];
}

/* Lists of k as the caller gets them, padded to `columns`; i counts the caller's entries. */
typedef struct nf_split_lists_args {
    float *distances;
    int64_t *ids;
    const nf_neighbor *lists;
    int64_t k, columns;
} nf_split_lists_args;

NF_SCALAR void nf_split_lists(const nf_split_lists_args *a, int64_t i) {
    int64_t row = i / a->columns, entry = i - row * a->columns;
    nf_neighbor neighbor = entry < a->k ? a->lists[row * a->k + entry] : NF_NO_NEIGHBOR;
    a->distances[i] = nf_neighbor_distance(neighbor);
    a->ids[i] = nf_neighbor_id(neighbor);
}

/* Flags the lists whose last entry is at `reach` or farther, as a missing one always is. */
typedef struct nf_flag_far_lists_args {
    int64_t *flags;
    const nf_neighbor *lists;
    int64_t k;
    float reach;
} nf_flag_far_lists_args;

NF_SCALAR void nf_flag_far_lists(const nf_flag_far_lists_args *a, int64_t i) {
    a->flags[i] = nf_neighbor_distance(a->lists[i * a->k + a->k - 1]) >= a->reach;
}

/* Lists the flagged rows, given the flags' prefix sums. */
typedef struct nf_keep_flagged_args {
    int32_t *rows;
    const int64_t *places;
} nf_keep_flagged_args;

NF_SCALAR void nf_keep_flagged(const nf_keep_flagged_args *a, int64_t i) {
    if (a->places[i + 1] > a->places[i]) a->rows[a->places[i]] = (int32_t)i;
}

#endif
