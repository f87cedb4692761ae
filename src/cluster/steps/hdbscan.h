/* The step that sums a cluster's rows, or its distances, for its centres. */
#ifndef NF_CLUSTER_STEPS_HDBSCAN_H
#define NF_CLUSTER_STEPS_HDBSCAN_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_HDBSCAN_STEPS(X) X(add_weighted, 16)
NF_HDBSCAN_STEPS(NF_DECLARE_STEP)

/* Adds column i of some rows, each times its weight, to sums[i]. The rows go in order, so it does not matter
 * how they are cut. */
typedef struct nf_add_weighted_args {
    double *sums;
    nf_rows rows;
    const double *weights;
} nf_add_weighted_args;

NF_SCALAR void nf_add_weighted(const nf_add_weighted_args *a, int64_t i) {
    double sum = a->sums[i];
    for (int64_t row = 0; row < a->rows.count; row++)
        sum += a->weights[row] * nf_value(nf_row(&a->rows, row), a->rows.type, i);
    a->sums[i] = sum;
}

#endif
