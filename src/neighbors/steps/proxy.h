/* Steps that check dense rows for a metric, and make their proxies (neighbors/space.h). A GPU gets the host's
 * bits from them, so that a model's fingerprint holds on both. */
#ifndef NF_NEIGHBORS_STEPS_PROXY_H
#define NF_NEIGHBORS_STEPS_PROXY_H

#include <float.h>

#include "neighbors/steps/sparse_points.h"

#define NF_PROXY_STEPS(X)                                                                                    \
    X(check_dense_rows, 64)                                                                                  \
    X(proxy_values, 16384)                                                                                   \
    X(identify_distances, 4)                                                                                 \
    X(landmark_distances, 256)
NF_PROXY_STEPS(NF_DECLARE_STEP)

/* What a row's proxy depends on, besides each value. */
typedef struct nf_row_scale {
    double base; /* under correlation its first value, and under hellinger its greatest */
    double sum;  /* the mean of value - base; or the sum of value / base */
    bool blank;
} nf_row_scale;

typedef struct nf_check_dense_rows_args {
    nf_space_faults *faults;
    nf_row_scale *scales; /* may be NULL */
    nf_rows rows;
    int64_t first; /* the number of the first of them */
    nf_metric metric;
} nf_check_dense_rows_args;

NF_SCALAR void nf_check_dense_rows(const nf_check_dense_rows_args *a, int64_t i) {
    const void *row = nf_row(&a->rows, i);
    double first = nf_value(row, a->rows.type, 0), low = first, high = first;
    bool bad = false, not_bit = false, not_sign = false;
    for (int64_t j = 0; j < a->rows.width; j++) {
        double value = nf_value(row, a->rows.type, j);
        low = value < low ? value : low;
        high = value > high ? value : high;
        bad |= a->metric == NF_PRECOMPUTED ? !(value <= FLT_MAX) && value != INFINITY : !isfinite(value);
        not_bit |= value != 0 && value != 1;
        not_sign |= fabs(value) != 1;
    }
    if (bad) nf_atomic_min(&a->faults->not_finite, a->first + i);
    if (low < nf_least_value(a->metric)) nf_atomic_min(&a->faults->negative, a->first + i);
    if (not_bit) nf_atomic_min(&a->faults->not_bits, a->first + i);
    if (not_sign) nf_atomic_min(&a->faults->not_signs, a->first + i);
    if (!a->scales) return;

    bool centres = a->metric == NF_CORRELATION;
    nf_row_scale scale = {centres ? first : high, 0, low == high && (centres || high == 0)};
    for (int64_t j = 0; a->metric != NF_JACCARD && !scale.blank && j < a->rows.width; j++) {
        double value = nf_value(row, a->rows.type, j);
        scale.sum += centres ? (value - first) / (double)a->rows.width : value / high;
    }
    a->scales[i] = scale;
}

/* A blank row's proxy is at right angles to every other. Under correlation it is all ones, and otherwise it
 * lies along one further column. i counts values. */
typedef struct nf_proxy_values_args {
    void *proxy; /* uint8 under jaccard, and otherwise float64 */
    int64_t width;
    nf_rows rows;
    const nf_row_scale *scales;
    nf_metric metric;
} nf_proxy_values_args;

NF_SCALAR void nf_proxy_values(const nf_proxy_values_args *a, int64_t i) {
    int64_t row = i / a->width, j = i - row * a->width;
    nf_row_scale scale = a->scales[row];
    double value = j < a->rows.width ? nf_value(nf_row(&a->rows, row), a->rows.type, j) : 0;
    if (a->metric == NF_JACCARD)
        ((uint8_t *)a->proxy)[i] = scale.blank ? j == a->rows.width : value != 0;
    else if (a->metric == NF_CORRELATION)
        ((double *)a->proxy)[i] = scale.blank ? 1 : value - scale.base - scale.sum;
    else
        ((double *)a->proxy)[i] =
            sqrt((scale.blank ? j == a->rows.width : value / scale.base / scale.sum) / 2);
}

/* nf_identify_sparse_rows, for dense distances. */
typedef struct nf_identify_distances_args {
    double *keys;
    nf_rows rows;
    bool apart;
} nf_identify_distances_args;

NF_SCALAR void nf_identify_distances(const nf_identify_distances_args *a, int64_t i) {
    const void *row = nf_row(&a->rows, i);
    nf_identity identity = {0, 0};
    for (int64_t j = 0; j < a->rows.width; j++)
        nf_add_to_identity(&identity, nf_value(row, a->rows.type, j), j);
    nf_store_identity(a->keys, i, identity, a->apart);
}

/* Row i's distances to evenly spaced rows. One that is infinite stands as the greatest of the others. */
typedef struct nf_landmark_distances_args {
    float *sketch;
    int64_t width;
    nf_rows rows;
} nf_landmark_distances_args;

NF_SCALAR void nf_landmark_distances(const nf_landmark_distances_args *a, int64_t i) {
    float *sketch = a->sketch + i * a->width, greatest = 0;
    for (int64_t j = 0; j < a->width; j++) {
        double distance = nf_value(nf_row(&a->rows, i), a->rows.type, j * a->rows.width / a->width);
        sketch[j] = (float)(distance / NF_SKETCH_WIDTH); /* so that no distance between sketches overflows */
        if (sketch[j] < INFINITY && sketch[j] > greatest) greatest = sketch[j];
    }
    for (int64_t j = 0; j < a->width; j++)
        if (sketch[j] > greatest) sketch[j] = greatest;
}

#endif
