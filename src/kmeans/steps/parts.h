/* Steps on one part of a data set: its problems' starts, its labels, and its rows' costs. */
#ifndef NF_KMEANS_STEPS_PARTS_H
#define NF_KMEANS_STEPS_PARTS_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_PART_STEPS(X)                                                                                     \
    X(clamp_starts, 65536)                                                                                   \
    X(find_lost_rows, 2048)                                                                                  \
    X(mark_used, 65536)                                                                                      \
    X(cluster_weights, 65536)                                                                                \
    X(block_inertia, 64)
NF_PART_STEPS(NF_DECLARE_STEP)

/* Segment starts as seen from the window of `count` positions that begins at `first`. */
typedef struct nf_clamp_starts_args {
    int64_t *to;
    const int64_t *from;
    int64_t first, count;
} nf_clamp_starts_args;

NF_SCALAR void nf_clamp_starts(const nf_clamp_starts_args *a, int64_t i) {
    a->to[i] = nf_clamp(a->from[i] - a->first, 0, a->count);
}

/* Flags the centres that have a row. */
typedef struct nf_mark_used_args {
    int64_t *used;
    const int32_t *labels;
} nf_mark_used_args;

NF_SCALAR void nf_mark_used(const nf_mark_used_args *a, int64_t i) {
    nf_atomic_max(&a->used[a->labels[i]], 1);
}

/* Adds each row's weight to its centre's, in two limbs of fixed point. */
typedef struct nf_cluster_weights_args {
    int64_t *sums; /* [centres][2] */
    const int32_t *labels;
    const float *weights; /* may be NULL */
    double unit;
} nf_cluster_weights_args;

NF_SCALAR void nf_cluster_weights(const nf_cluster_weights_args *a, int64_t i) {
    for (int limb = 0; limb < 2; limb++) {
        int64_t fixed = nf_fixed_point((a->weights ? a->weights[i] : 1) * a->unit, limb, a->unit);
        if (fixed) nf_atomic_add(&a->sums[2 * (int64_t)a->labels[i] + limb], fixed);
    }
}

/* ---- Costs ---- */

/* The rows of one part of a data set, and their direct distances to some centres. */
typedef struct nf_costs {
    const double *distances;     /* NULL makes a row's cost its weight */
    const float *weights;        /* may be NULL */
    const double *inverse_norms; /* under cosine, where a distance is a square already */
    const int64_t *starts;       /* [problems + 1] within the part */
    int64_t problems, first, count;
} nf_costs;

NF_SCALAR double nf_weight(const nf_costs *costs, int64_t row) {
    return costs->weights ? (double)costs->weights[row] : 1;
}

NF_SCALAR double nf_cost(const nf_costs *costs, int64_t row) {
    double distance = costs->distances ? costs->distances[row] : 1;
    return nf_weight(costs, row) * (costs->inverse_norms ? distance : distance * distance);
}

/* No centre can bring a weightless row, or a zero row under cosine, any nearer. */
NF_SCALAR bool nf_can_gain(const nf_costs *costs, int64_t row) {
    return (!costs->weights || costs->weights[row] > 0) &&
           (!costs->inverse_norms || costs->inverse_norms[row] > 0);
}

/* Sums the costs in block i of the part. What problem p has of the set's block b goes to partials[b + p]. */
typedef struct nf_block_inertia_args {
    double *partials;
    nf_costs costs;
} nf_block_inertia_args;

NF_SCALAR void nf_block_inertia(const nf_block_inertia_args *a, int64_t i) {
    const nf_costs *costs = &a->costs;
    int64_t row = i * NF_BLOCK_ROWS, end = nf_min(row + NF_BLOCK_ROWS, costs->count);
    for (int64_t problem = nf_segment_of(costs->starts, costs->problems, row); row < end; problem++) {
        double sum = 0;
        for (int64_t stop = nf_min(end, costs->starts[problem + 1]); row < stop; row++)
            sum += nf_cost(costs, row);
        a->partials[costs->first / NF_BLOCK_ROWS + i + problem] = sum;
    }
}

/* Finds the first row that the sums may have lost: one so short that its problem's resolution is more than
 * its own rounding, and which is not at its centre. */
typedef struct nf_find_lost_rows_args {
    int64_t *first_lost;
    const double *resolutions; /* [problems] */
    nf_rows rows;
    nf_costs costs;
} nf_find_lost_rows_args;

NF_SCALAR void nf_find_lost_rows(const nf_find_lost_rows_args *a, int64_t i) {
    const nf_costs *costs = &a->costs;
    double squares = 0;
    for (int64_t j = 0; j < a->rows.width; j++) {
        double value = nf_value(nf_row(&a->rows, i), a->rows.type, j);
        squares += value * value;
    }
    double rounding = 0x1p-20 * sqrt(squares);
    if (rounding > 0 && rounding < a->resolutions[nf_segment_of(costs->starts, costs->problems, i)] &&
        rounding < costs->distances[i] && nf_can_gain(costs, i))
        nf_atomic_min(a->first_lost, costs->first + i);
}

#endif
