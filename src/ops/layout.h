/* One epoch of UMAP's layout: the job and its edges. ops/forces.h has the arithmetic.
 *
 * Rows are taken in fixed global blocks. A block sums the forces on its own rows from frozen positions, and
 * writes each row after one Adam step to a second buffer.
 *
 * Attraction comes from the edges that fire in this epoch. For repulsion the block draws a pool of as many
 * random rows as it owns, and its row r meets the `draws` of them from slot r on, cyclically. Each row thus
 * sees independent uniform draws at the price of one gather, and all rows do equal work: a row's mass scales
 * its repulsion to what umap-learn's draws per firing would give on average. */
#ifndef NF_OPS_LAYOUT_H
#define NF_OPS_LAYOUT_H

#include "runtime/scalar.h"

enum { NF_LAYOUT_BLOCK = 128, NF_RATE_BITS = 23 };

#define NF_ADAM_BETA1 0.5f
#define NF_ADAM_BETA2 0.9f

/* Similarity in the map is 1 / (1 + a z^b) at squared distance z. */
typedef struct nf_forces {
    float log2_a, b;
    float repulsion; /* 2 b repulsion_strength */
} nf_forces;

/* Moves rows [first, first + rows), where `first` is a multiple of NF_LAYOUT_BLOCK. */
typedef struct nf_layout_job {
    int64_t first, rows, all_rows, components;
    const float *from; /* [all_rows][components] */
    float *to;         /* the same shape */

    const int64_t *offsets; /* [rows + 1] into columns and tags; need not start at 0 */
    const int32_t *columns;
    const uint32_t *tags; /* by nf_edge_tag */
    const float *masses;  /* [rows] how many negative samples each of a row's draws stands for */
    const float *further; /* [rows][components] forces that are added to the attraction, or NULL */
    float *moments; /* [blocks][components][2][NF_LAYOUT_BLOCK] Adam's mean and mean square; 0 at first */

    nf_forces forces;
    uint32_t epoch; /* counted from 1 */
    uint64_t seed;  /* of this epoch */
    int draws;      /* at most NF_LAYOUT_BLOCK */
    float step;     /* the learning rate, with Adam's correction for bias */
} nf_layout_job;

/* An edge's rate of firing, within [0, 1], in fixed point, and its row's place in the block. */
NF_SCALAR uint32_t nf_edge_tag(float rate, int64_t row) {
    return (uint32_t)(rate * (float)(1 << NF_RATE_BITS)) * NF_LAYOUT_BLOCK +
           (uint32_t)(row % NF_LAYOUT_BLOCK);
}

NF_SCALAR float nf_edge_rate(uint32_t tag) {
    return (float)(tag - tag % NF_LAYOUT_BLOCK) / ((float)(1 << NF_RATE_BITS) * NF_LAYOUT_BLOCK);
}

NF_SCALAR uint32_t nf_edge_owner(uint32_t tag) {
    return tag % NF_LAYOUT_BLOCK;
}

/* floor(epoch * rate) > floor((epoch - 1) * rate), so edges carry no state. `tags` is one or a vector. */
#define NF_EDGE_FIRES(tags, epoch)                                                                           \
    (((tags) / NF_LAYOUT_BLOCK * (epoch) & ((1u << NF_RATE_BITS) - 1)) < (tags) / NF_LAYOUT_BLOCK)

/* The row in a slot of a pool. A slot is numbered like the row at that place of the block. */
NF_SCALAR int64_t nf_pool_row(const nf_layout_job *job, int64_t slot) {
    return nf_random_below(job->seed, (uint64_t)slot, job->all_rows);
}

#endif
