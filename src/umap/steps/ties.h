/* The step that turns the neighbour lists of distinct values into lists of the rows that have them. */
#ifndef NF_UMAP_STEPS_TIES_H
#define NF_UMAP_STEPS_TIES_H

#include "ops/step.h"

#define NF_TIES_HOST_STEPS(X) X(draw_among_ties, 512)
NF_TIES_HOST_STEPS(NF_DECLARE_STEP)

/* Row i takes its own copies, and then those of its node's neighbours. Each row draws its own among them: the
 * lowest ids would be listed by every row that has a common value, and become hubs. */
typedef struct nf_draw_among_ties_args {
    nf_neighbor *lists;            /* [rows][k + 1] */
    const nf_neighbor *node_lists; /* [nodes][node_k + 1] */
    int64_t k, node_k;
    const int32_t *node_of, *members; /* as in nf_dedup, so NULL where rows are nodes */
    const int64_t *starts;
    uint64_t seed;
} nf_draw_among_ties_args;

NF_SCALAR void nf_draw_among_ties(const nf_draw_among_ties_args *a, int64_t i) {
    int32_t own = a->node_of ? a->node_of[i] : (int32_t)i;
    nf_neighbor *list = a->lists + i * (a->k + 1);
    int64_t count = 0;
    for (int64_t j = -1; j <= a->node_k; j++) {
        nf_neighbor entry = j < 0 ? nf_neighbor_at(0, own) : a->node_lists[own * (a->node_k + 1) + j];
        int32_t node = nf_neighbor_id(entry);
        if (node < 0 || (j >= 0 && node == own)) continue;
        int64_t copies = a->node_of ? a->starts[node + 1] - a->starts[node] : 1;
        for (int64_t draw = 0; draw < copies && count < a->k; draw++) {
            int64_t copy = copies > 1 ? nf_shuffled(nf_random(a->seed, (uint64_t)i), draw, copies) : 0;
            int32_t row = a->node_of ? a->members[a->starts[node] + copy] : node;
            if (row != i) list[count++] = nf_neighbor_as(entry, row);
        }
    }
    while (count <= a->k)
        list[count++] = NF_NO_NEIGHBOR;
}

#endif
