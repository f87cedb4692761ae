/* Steps that check precomputed neighbours and make lists of them. */
#ifndef NF_GRAPH_STEPS_PRECOMPUTED_H
#define NF_GRAPH_STEPS_PRECOMPUTED_H

#include "ops/steps/lists.h"

#define NF_PRECOMPUTED_STEPS(X) X(count_self_edges, 256) X(read_precomputed, 1024)
NF_PRECOMPUTED_STEPS(NF_DECLARE_STEP)

/* Counts the rows that are among their own int64 `indices`; i counts NF_LISTS_PER_STEP of them. */
typedef struct nf_count_self_edges_args {
    int64_t *count;
    nf_rows indices;
} nf_count_self_edges_args;

enum { NF_LISTS_PER_STEP = 16 };

NF_SCALAR void nf_count_self_edges(const nf_count_self_edges_args *a, int64_t i) {
    int64_t count = 0, end = nf_min((i + 1) * NF_LISTS_PER_STEP, a->indices.count);
    for (int64_t row = i * NF_LISTS_PER_STEP; row < end; row++) {
        const int64_t *ids = (const int64_t *)nf_row(&a->indices, row);
        int64_t place = 0;
        while (place < a->indices.width && ids[place] != row)
            place++;
        count += place < a->indices.width;
    }
    if (count) nf_atomic_add(a->count, count);
}

/* Checks row i, and if it is its node's first, lists the k nearest distinct other nodes that it names. */
typedef struct nf_read_precomputed_args {
    nf_neighbor *lists; /* [nodes][k + 1] */
    int64_t k;
    nf_rows distances, indices;
    const int32_t *node_of, *firsts; /* NULL where rows are nodes */
    int64_t *faults;                 /* lowered to the places of a bad index [0] and a bad distance [1] */
} nf_read_precomputed_args;

NF_SCALAR void nf_read_precomputed(const nf_read_precomputed_args *a, int64_t i) {
    const double rounding = 1e-4; /* other libraries' cosine distances dip below 0 */
    int64_t node = a->node_of ? a->node_of[i] : i, width = a->indices.width;
    bool first = !a->node_of || a->firsts[node] == i;
    nf_neighbor *list = a->lists + node * (a->k + 1);
    for (int64_t j = 0; first && j <= a->k; j++)
        list[j] = NF_NO_NEIGHBOR;
    for (int64_t j = 0; j < width; j++) {
        int64_t id = ((const int64_t *)nf_row(&a->indices, i))[j];
        double distance = nf_value(nf_row(&a->distances, i), a->distances.type, j);
        if (id == -1) continue;
        if (id < 0 || id >= a->indices.count) {
            nf_atomic_min(&a->faults[0], i * width + j);
        } else if (!(distance >= -rounding)) {
            nf_atomic_min(&a->faults[1], i * width + j);
        } else if (first && distance < 0x1p127) {
            int32_t other = a->node_of ? a->node_of[id] : (int32_t)id;
            if (other != node) nf_admit(list, a->k, nf_neighbor_at(fmaxf((float)distance, 0), other));
        }
    }
}

#endif
