/* Sparse rows as a metric compares them, and the steps that make, measure and sketch them. No product is
 * fused, so a GPU gets the host's bits. */
#ifndef NF_NEIGHBORS_STEPS_SPARSE_POINTS_H
#define NF_NEIGHBORS_STEPS_SPARSE_POINTS_H

#include "data/sparse_rows.h"
#include "ops/step.h"

#define NF_SPARSE_POINT_STEPS(X)                                                                             \
    X(list_nonzeros, 64)                                                                                     \
    X(scatter_entries, 8192)                                                                                 \
    X(prepare_sparse_rows, 512)                                                                              \
    X(sparse_distances, 1024)                                                                                \
    X(own_sparse_distances, 1024)                                                                            \
    X(identify_sparse_rows, 512)                                                                             \
    X(sketch_sparse_rows, 256)
NF_SPARSE_POINT_STEPS(NF_DECLARE_STEP)

/* A row's place among the entries. A blank row has none. */
typedef struct nf_sparse_head {
    int64_t start, count;
    double shift; /* is taken from every column, stored or not: 0 except under correlation */
    double size;  /* the sum of the terms between it and a zero row; under dot, its sum of squares */
} nf_sparse_head;

/* The values are scaled as the metric says. The sizes are then 1 under cosine, correlation and hellinger,
 * even of blank rows. Under jaccard every value is 1. */
typedef struct nf_sparse_points {
    nf_metric metric;
    int64_t width;
    nf_rows heads;
    const int32_t *columns;
    const double *values;
} nf_sparse_points;

NF_SCALAR nf_sparse_head nf_head_of(const nf_sparse_points *points, int64_t i) {
    return *(const nf_sparse_head *)nf_row(&points->heads, i);
}

/* What checking a space's values finds. Each word is lowered to the first row of which it is true. */
typedef struct nf_space_faults {
    int64_t not_finite, negative, not_bits, not_signs;
    int64_t greatest_size; /* negated, so that it too is lowered: the nf_double_key of a sparse row's */
} nf_space_faults;

/* Other libraries' cosine distances dip a little below 0, and are read as 0. */
NF_SCALAR double nf_least_value(nf_metric metric) {
    return metric == NF_HELLINGER ? 0 : metric == NF_PRECOMPUTED ? -1e-4 : -INFINITY;
}

/* ---- Between dense and sparse ---- */

/* While `columns` is NULL, counts row i's values that are not zero. Once the counts are scanned, lists them.
 */
typedef struct nf_list_nonzeros_args {
    int64_t *offsets;
    int32_t *columns;
    double *values;
    nf_rows rows;
} nf_list_nonzeros_args;

NF_SCALAR void nf_list_nonzeros(const nf_list_nonzeros_args *a, int64_t i) {
    int64_t entry = a->columns ? a->offsets[i] : 0;
    for (int64_t j = 0; j < a->rows.width; j++) {
        double value = nf_value(nf_row(&a->rows, i), a->rows.type, j);
        if (value != 0 && a->columns) {
            a->columns[entry] = (int32_t)j;
            a->values[entry] = value;
        }
        entry += value != 0;
    }
    if (!a->columns) a->offsets[i] = entry;
}

typedef struct nf_scatter_entries_args {
    void *dense; /* zeros, of the rows' type */
    nf_sparse_rows rows;
} nf_scatter_entries_args;

NF_SCALAR void nf_scatter_entries(const nf_scatter_entries_args *a, int64_t i) {
    int64_t place = nf_row_of_entry(&a->rows, i) * a->rows.width + a->rows.columns[i];
    nf_store(a->dense, a->rows.type, place, nf_entry_value(&a->rows, i));
}

/* ---- Preparing ---- */

typedef struct nf_prepare_sparse_rows_args {
    nf_sparse_head *heads;
    double *values;
    nf_space_faults *faults;
    nf_sparse_rows rows;
    nf_metric metric;
} nf_prepare_sparse_rows_args;

/* Scales a row to unit length, about its mean if `centred`. Its values are within [-1, 1]. A full row is
 * centred in place, since only there can the mean dwarf the spread. */
NF_SCALAR void nf_normalise_entries(double *values, int64_t width, bool centred, nf_sparse_head *head) {
    double base = centred && head->count == width ? values[0] : 0, mean = 0;
    for (int64_t e = 0; centred && e < head->count; e++)
        mean += values[e] -= base;
    mean /= (double)width;
    double squares = nf_times((double)(width - head->count), nf_times(mean, mean));
    for (int64_t e = 0; e < head->count; e++)
        squares += nf_term(NF_SQUARES, values[e], mean);
    if (squares == 0) head->count = 0;
    double norm = sqrt(squares), taken = head->count == width ? mean : 0;
    for (int64_t e = 0; e < head->count; e++)
        values[e] = (values[e] - taken) / norm;
    head->shift = head->count ? (mean - taken) / norm : 0;
}

NF_SCALAR void nf_prepare_sparse_rows(const nf_prepare_sparse_rows_args *a, int64_t i) {
    nf_metric metric = a->metric;
    nf_sparse_head head = {a->rows.offsets[i], a->rows.offsets[i + 1] - a->rows.offsets[i], 0, 0};
    nf_terms terms = nf_is_product(metric) ? NF_SQUARES : nf_terms_of(metric);
    double *values = a->values + head.start, peak = 0, sum = 0;
    for (int64_t e = 0; e < head.count; e++) {
        values[e] = metric == NF_JACCARD ? 1 : nf_entry_value(&a->rows, head.start + e);
        if (values[e] < nf_least_value(metric)) nf_atomic_min(&a->faults->negative, i);
        if (metric == NF_PRECOMPUTED && !isfinite((float)values[e])) nf_atomic_min(&a->faults->not_finite, i);
        peak = fabs(values[e]) > peak ? fabs(values[e]) : peak;
        head.size += nf_term(terms, values[e], 0);
    }
    if (metric == NF_COSINE || metric == NF_CORRELATION || metric == NF_HELLINGER) {
        int exponent = head.count ? ilogb(peak) + 1 : 0;
        for (int64_t e = 0; e < head.count; e++)
            sum += values[e] = ldexp(values[e], -exponent);
        for (int64_t e = 0; metric == NF_HELLINGER && e < head.count; e++)
            values[e] = sqrt(values[e] / sum);
        if (metric != NF_HELLINGER)
            nf_normalise_entries(values, a->rows.width, metric == NF_CORRELATION, &head);
        head.size = 1;
    }
    /* A size that underflows is not to pass for that of a zero row. */
    nf_atomic_min(&a->faults->greatest_size, -nf_double_key(head.count ? head.size + 0x1p-1000 : 0));
    a->heads[i] = head;
}

/* ---- Measuring ---- */

NF_SCALAR double nf_merge_terms(nf_terms terms, const nf_sparse_points *xs, nf_sparse_head x,
                                const nf_sparse_points *ys, nf_sparse_head y, int64_t *occupied) {
    int64_t i = x.start, j = y.start, x_end = i + x.count, y_end = j + y.count, count = 0;
    double sum = 0;
    for (; i < x_end && j < y_end; count++) {
        /* Which row steps is a coin's toss, so it is not left to a branch. */
        int in_x = xs->columns[i] <= ys->columns[j], in_y = ys->columns[j] <= xs->columns[i];
        sum +=
            nf_term(terms, nf_times(xs->values[i], in_x) - x.shift, nf_times(ys->values[j], in_y) - y.shift);
        i += in_x;
        j += in_y;
    }
    *occupied = count + (x_end - i) + (y_end - j);
    for (; i < x_end; i++)
        sum += nf_term(terms, xs->values[i] - x.shift, -y.shift);
    for (; j < y_end; j++)
        sum += nf_term(terms, -x.shift, ys->values[j] - y.shift);
    return sum + nf_times((double)(xs->width - *occupied), nf_term(terms, x.shift, y.shift));
}

/* The direct distance: it depends on nothing but the pair, and is the same both ways round. */
NF_SCALAR float nf_sparse_distance(const nf_sparse_points *xs, nf_sparse_head x, const nf_sparse_points *ys,
                                   nf_sparse_head y) {
    nf_metric metric = xs->metric;
    if (!x.count || !y.count) {
        if (metric == NF_COSINE) return 1;
        if (metric == NF_CORRELATION || metric == NF_HELLINGER) return x.count || y.count ? 1 : 0;
    }
    int64_t occupied;
    nf_terms terms = nf_terms_of(metric);
    double sum = terms == NF_SQUARES ? nf_merge_terms(NF_SQUARES, xs, x, ys, y, &occupied)
                                     : nf_merge_terms(terms, xs, x, ys, y, &occupied);
    return (float)nf_distance_of_terms(metric, sum, xs->width, (double)occupied);
}

/* As nf_differences_job; i counts pairs. */
typedef struct nf_sparse_distances_args {
    nf_sparse_points rows, others;
    const int32_t *ids;
    int64_t per_row;
    float *distances;
} nf_sparse_distances_args;

NF_SCALAR void nf_sparse_distances(const nf_sparse_distances_args *a, int64_t i) {
    int64_t id = a->ids ? a->ids[i] : i % a->per_row;
    a->distances[i] = id < 0 ? INFINITY
                             : nf_sparse_distance(&a->rows, nf_head_of(&a->rows, i / a->per_row), &a->others,
                                                  nf_head_of(&a->others, id));
}

typedef struct nf_own_sparse_distances_args {
    float *distances;
    nf_sparse_points rows;
} nf_own_sparse_distances_args;

NF_SCALAR void nf_own_sparse_distances(const nf_own_sparse_distances_args *a, int64_t i) {
    nf_sparse_head head = nf_head_of(&a->rows, i);
    a->distances[i] = nf_sparse_distance(&a->rows, head, &a->rows, head);
}

/* ---- Identities and sketches ---- */

/* Two hashes of a row. 104 bits of them are kept, which no two rows share by chance. */
typedef struct nf_identity {
    uint64_t first, second;
} nf_identity;

NF_SCALAR void nf_add_to_identity(nf_identity *identity, double value, int64_t column) {
    identity->first += nf_hash_term(value, column);
    identity->second += nf_random(nf_random((uint64_t)column, 0), (uint64_t)nf_double_key(value + 0.0));
}

NF_SCALAR void nf_store_identity(double *keys, int64_t i, nf_identity identity, bool apart) {
    keys[2 * i] = (double)(identity.first >> 12);
    keys[2 * i + 1] = apart ? (double)i : (double)(identity.second >> 12);
}

typedef struct nf_identify_sparse_rows_args {
    double *keys; /* [rows][2] */
    nf_sparse_points rows;
    bool apart; /* the row's number takes the place of the second hash */
} nf_identify_sparse_rows_args;

NF_SCALAR void nf_identify_sparse_rows(const nf_identify_sparse_rows_args *a, int64_t i) {
    nf_sparse_head head = nf_head_of(&a->rows, i);
    nf_identity identity = {0, 0};
    for (int64_t e = head.start; e < head.start + head.count; e++)
        nf_add_to_identity(&identity, a->rows.values[e], a->rows.columns[e]);
    nf_store_identity(a->keys, i, identity, a->apart);
}

enum { NF_SKETCH_WIDTH = 128, NF_SKETCH_SPREAD = 4 };

/* A sparse random projection: each column is added to a few of the sketch's, with random signs. Narrow rows
 * keep their columns. Under hamming each value of a column counts as a column, and of distances only the
 * pattern is taken. */
typedef struct nf_sketch_sparse_rows_args {
    float *sketch; /* zeros */
    int64_t width;
    nf_sparse_points rows;
} nf_sketch_sparse_rows_args;

NF_SCALAR void nf_sketch_sparse_rows(const nf_sketch_sparse_rows_args *a, int64_t i) {
    nf_sparse_head head = nf_head_of(&a->rows, i);
    nf_metric metric = a->rows.metric;
    float *sketch = a->sketch + i * a->width;
    for (int64_t e = head.start; e < head.start + head.count; e++) {
        int32_t column = a->rows.columns[e];
        uint64_t bits = nf_hash_term(metric == NF_HAMMING ? a->rows.values[e] : 0, column);
        double value = metric == NF_HAMMING || metric == NF_PRECOMPUTED ? 1 : a->rows.values[e];
        if (metric == NF_JACCARD) value = 1 / sqrt(head.size);
        float part = (float)(value / NF_SKETCH_WIDTH); /* so that no distance between sketches overflows */
        if (a->width < NF_SKETCH_WIDTH)
            sketch[column] = part;
        else
            for (int n = 0; n < NF_SKETCH_SPREAD; n++, bits >>= 16)
                sketch[bits % NF_SKETCH_WIDTH] += bits & 0x8000 ? part : -part;
    }
}

#endif
