/* The local outlier factor (Breunig et al., 2000), from lists of [k + 1] that end in NF_NO_NEIGHBOR. */
#ifndef NF_CLUSTER_STEPS_OUTLIERS_H
#define NF_CLUSTER_STEPS_OUTLIERS_H

#include "ops/jobs.h"
#include "ops/step.h"

#include <float.h>

#define NF_OUTLIER_STEPS(X)                                                                                  \
    X(k_distances, 8192)                                                                                     \
    X(mean_reachability, 2048)                                                                               \
    X(outlier_factors, 2048)
NF_OUTLIER_STEPS(NF_DECLARE_STEP)

typedef struct nf_outlier_args {
    const nf_neighbor *lists;
    int64_t k;
    float *k_distances;   /* to each row's last neighbour; 0 if it has none */
    double *reachability; /* the mean over its neighbours: 1 / the local reachability density */
    /* A row whose k-distance is at most `clumped` is in a clump of duplicates, and has no density to speak
     * of. It scores 1, and to other rows its reachability is the `usual` one, if that is not 0. */
    float clumped, usual;
    float *scores;
} nf_outlier_args;

typedef nf_outlier_args nf_k_distances_args, nf_mean_reachability_args, nf_outlier_factors_args;

NF_SCALAR int64_t nf_list_length(const nf_neighbor *list, int64_t k) {
    while (k > 0 && list[k - 1] == NF_NO_NEIGHBOR)
        k--;
    return k;
}

NF_SCALAR void nf_k_distances(const nf_outlier_args *a, int64_t i) {
    const nf_neighbor *list = a->lists + i * (a->k + 1);
    int64_t length = nf_list_length(list, a->k);
    a->k_distances[i] = length ? nf_neighbor_distance(list[length - 1]) : 0;
}

NF_SCALAR void nf_mean_reachability(const nf_outlier_args *a, int64_t i) {
    const nf_neighbor *list = a->lists + i * (a->k + 1);
    int64_t length = nf_list_length(list, a->k);
    double sum = 0;
    for (int64_t j = 0; j < length; j++) {
        float distance = nf_neighbor_distance(list[j]), other = a->k_distances[nf_neighbor_id(list[j])];
        sum += distance > other ? distance : other;
    }
    a->reachability[i] = a->k_distances[i] > a->clumped ? sum / (double)length : a->usual;
}

NF_SCALAR void nf_outlier_factors(const nf_outlier_args *a, int64_t i) {
    const nf_neighbor *list = a->lists + i * (a->k + 1);
    int64_t length = a->k_distances[i] > a->clumped ? nf_list_length(list, a->k) : 0;
    double sum = 0;
    for (int64_t j = 0; j < length; j++) {
        double other = a->reachability[nf_neighbor_id(list[j])];
        sum += other > 0 ? a->reachability[i] / other : 1;
    }
    a->scores[i] = length ? (float)fmin(sum / (double)length, (double)FLT_MAX) : 1;
}

#endif
