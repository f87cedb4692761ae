/* Steps that keep each query's k nearest of many distances, in max-heaps. */
#ifndef NF_NEIGHBORS_STEPS_SELECT_H
#define NF_NEIGHBORS_STEPS_SELECT_H

#include "neighbors/steps/sparse_points.h"

#define NF_SELECT_STEPS(X)                                                                                   \
    X(select_distances, 16)                                                                                  \
    X(select_entries, 256)                                                                                   \
    X(sort_heaps, 128)                                                                                       \
    X(certify_jaccard, 128)                                                                                  \
    X(count_mismatches, 16384)
NF_SELECT_STEPS(NF_DECLARE_STEP)

NF_SCALAR void nf_replace_top(nf_neighbor *heap, int64_t size, nf_neighbor entry) {
    int64_t place = 0;
    for (int64_t child = 1; child < size; place = child, child = 2 * child + 1) {
        child += child + 1 < size && heap[child + 1] > heap[child];
        if (heap[child] <= entry) break;
        heap[place] = heap[child];
    }
    heap[place] = entry;
}

/* A heap starts as NF_NO_NEIGHBOR throughout, and nothing at infinity enters it. */
NF_SCALAR void nf_offer_to_heap(nf_neighbor *heap, int64_t size, float distance, int64_t id) {
    nf_neighbor entry = nf_neighbor_at(distance, (int32_t)id);
    if (entry < heap[0] && distance < INFINITY) nf_replace_top(heap, size, entry);
}

/* Empties a heap into a list, which may be the same memory. */
NF_SCALAR void nf_sort_heap(nf_neighbor *heap, int64_t size, nf_neighbor *list) {
    while (size-- > 0) {
        nf_neighbor top = heap[0];
        nf_replace_top(heap, size, heap[size]);
        list[size] = top;
    }
}

/* Where there are too few queries to occupy the device, each has several heaps, which divide the candidates.
 */
typedef struct nf_heaps {
    nf_neighbor *entries; /* [queries][parts][k] */
    int64_t parts, k;
} nf_heaps;

NF_SCALAR float nf_given_distance(double distance) {
    return distance > 0 ? (float)distance : 0;
}

/* Offers heap i its part of a row of distances, whose ids count from `first_id`. */
typedef struct nf_select_distances_args {
    nf_heaps heaps;
    nf_rows distances;
    int64_t first_id;
} nf_select_distances_args;

NF_SCALAR void nf_select_distances(const nf_select_distances_args *a, int64_t i) {
    int64_t parts = a->heaps.parts, k = a->heaps.k;
    const void *row = nf_row(&a->distances, i / parts);
    for (int64_t j = i % parts; j < a->distances.width; j += parts)
        nf_offer_to_heap(a->heaps.entries + i * k, k, nf_given_distance(nf_value(row, a->distances.type, j)),
                         a->first_id + j);
}

/* The same, for a sparse row of distances. */
typedef struct nf_select_entries_args {
    nf_heaps heaps;
    nf_sparse_points distances;
} nf_select_entries_args;

NF_SCALAR void nf_select_entries(const nf_select_entries_args *a, int64_t i) {
    int64_t parts = a->heaps.parts, k = a->heaps.k;
    nf_sparse_head head = nf_head_of(&a->distances, i / parts);
    for (int64_t e = head.start + i % parts; e < head.start + head.count; e += parts)
        nf_offer_to_heap(a->heaps.entries + i * k, k, nf_given_distance(a->distances.values[e]),
                         a->distances.columns[e]);
}

/* Query i's list, from its heaps. */
typedef struct nf_sort_heaps_args {
    nf_neighbor *lists;
    nf_heaps heaps;
} nf_sort_heaps_args;

NF_SCALAR void nf_sort_heaps(const nf_sort_heaps_args *a, int64_t i) {
    int64_t k = a->heaps.k, total = a->heaps.parts * k;
    nf_neighbor *heap = a->heaps.entries + i * total;
    for (int64_t j = k; j < total; j++)
        if (heap[j] < heap[0]) nf_replace_top(heap, k, heap[j]);
    nf_sort_heap(heap, k, a->lists + i * k);
}

/* Lists the k nearest of query i's shortlist, and flags it unless no row beyond that could be nearer. Two
 * sets at a cosine distance c are at least 2 c / (1 + c) apart by Jaccard. At 0 and at 1 the two agree, and
 * break ties alike. */
typedef struct nf_certify_jaccard_args {
    nf_neighbor *lists;
    int64_t *flags;
    const nf_neighbor *shortlists; /* [queries][length] by cosine, and full */
    const float *distances;        /* [queries][length] by Jaccard */
    int64_t k, length;
} nf_certify_jaccard_args;

NF_SCALAR void nf_certify_jaccard(const nf_certify_jaccard_args *a, int64_t i) {
    const double rounding = 0x1p-20;
    nf_neighbor *list = a->lists + i * a->k;
    for (int64_t j = 0; j < a->k; j++)
        list[j] = NF_NO_NEIGHBOR;
    for (int64_t j = i * a->length; j < (i + 1) * a->length; j++)
        nf_offer_to_heap(list, a->k, a->distances[j], nf_neighbor_id(a->shortlists[j]));
    double reach = nf_neighbor_distance(list[0]);
    double last = nf_neighbor_distance(a->shortlists[(i + 1) * a->length - 1]);
    a->flags[i] = last != 0 && last != 1 && reach >= 2 * last / (1 + last) * (1 - rounding);
    nf_sort_heap(list, a->k, list);
}

/* From euclidean to hamming, for rows of two values that are `gap` apart. The order stays, as float32 tells
 * the roots of all counts up to NF_MAX_WIDTH apart. i counts entries. */
typedef struct nf_count_mismatches_args {
    nf_neighbor *lists;
    double gap;
    int64_t width;
} nf_count_mismatches_args;

NF_SCALAR void nf_count_mismatches(const nf_count_mismatches_args *a, int64_t i) {
    double root = nf_neighbor_distance(a->lists[i]) / a->gap;
    a->lists[i] = nf_neighbor_at((float)nf_distance_of_terms(NF_HAMMING, rint(root * root), a->width, 0),
                                 nf_neighbor_id(a->lists[i]));
}

#endif
