/* Steps that find near-duplicates in cells, and in a neighbour graph. */
#ifndef NF_CLUSTER_STEPS_DUPLICATES_H
#define NF_CLUSTER_STEPS_DUPLICATES_H

#include "graph/steps/union_find.h"
#include "ops/jobs.h"

#define NF_DUPLICATE_STEPS(X)                                                                                \
    X(draw_in, 16384)                                                                                        \
    X(join_close_cells, 8192)                                                                                \
    X(unite_close, 2048)                                                                                     \
    X(find_roots, 16384)
NF_DUPLICATE_STEPS(NF_DECLARE_STEP)

/* Moves each row's neighbour straight towards it, until it is within `length`; i counts values. */
typedef struct nf_draw_in_args {
    void *moved;
    nf_type type;
    nf_points rows, others;
    const nf_neighbor *nearest; /* for the distances between them */
    double length;
} nf_draw_in_args;

NF_SCALAR double nf_normalised_value(const nf_points *points, int64_t row, int64_t column) {
    double value = nf_value(nf_row(&points->rows, row), points->rows.type, column);
    return points->inverse_norms ? value * points->inverse_norms[row] : value;
}

NF_SCALAR void nf_draw_in(const nf_draw_in_args *a, int64_t i) {
    int64_t row = i / a->rows.rows.width, column = i - row * a->rows.rows.width;
    double apart = nf_length_of_distance(a->rows.scaling.metric, nf_neighbor_distance(a->nearest[row]));
    double own = nf_normalised_value(&a->rows, row, column),
           other = nf_normalised_value(&a->others, row, column);
    nf_store(a->moved, a->type, i, apart <= a->length ? other : own + (other - own) * (a->length / apart));
}

/* How much farther than its nearest cell a row's nth nearest is. */
NF_SCALAR double nf_cell_gap(nf_metric metric, const nf_neighbor *cells, int64_t nth) {
    return nf_length_of_distance(metric, nf_neighbor_distance(cells[nth])) -
           nf_length_of_distance(metric, nf_neighbor_distance(cells[0]));
}

/* i counts entries. */
typedef struct nf_join_close_cells_args {
    int32_t *probes;
    const nf_neighbor *cells;
    int64_t overlap;
    double margin;
    nf_metric metric;
} nf_join_close_cells_args;

NF_SCALAR void nf_join_close_cells(const nf_join_close_cells_args *a, int64_t i) {
    int64_t nth = i % a->overlap;
    bool joins = nf_cell_gap(a->metric, a->cells + i - nth, nth) <= a->margin;
    a->probes[i] = joins ? nf_neighbor_id(a->cells[i]) : -1;
}

typedef struct nf_unite_close_args {
    int64_t *parents;
    const nf_neighbor *lists; /* [rows][k + 1], each ending in NF_NO_NEIGHBOR */
    int64_t k;
    float distance;
} nf_unite_close_args;

NF_SCALAR void nf_unite_close(const nf_unite_close_args *a, int64_t i) {
    for (const nf_neighbor *entry = a->lists + i * (a->k + 1);
         *entry != NF_NO_NEIGHBOR && nf_neighbor_distance(*entry) <= a->distance; entry++)
        nf_unite(a->parents, i, nf_neighbor_id(*entry));
}

typedef struct nf_find_roots_args {
    int64_t *roots, *parents;
} nf_find_roots_args;

NF_SCALAR void nf_find_roots(const nf_find_roots_args *a, int64_t i) {
    a->roots[i] = nf_root_of(a->parents, i);
}

#endif
