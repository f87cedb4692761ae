/* Steps that weigh the directed edges of neighbour lists: membership strengths, and their fuzzy union. */
#ifndef NF_GRAPH_STEPS_FUZZY_H
#define NF_GRAPH_STEPS_FUZZY_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_FUZZY_STEPS(X) X(membership_strengths, 512) X(fuzzy_union, 8192)
NF_FUZZY_STEPS(NF_DECLARE_STEP)

/* ---- Membership strengths ---- */

/* rho: the distance to neighbour number `local_connectivity` among those at a positive distance,
 * interpolated. */
NF_SCALAR float nf_find_rho(const float *distances, int64_t count, float local_connectivity) {
    for (; count > 0 && distances[0] <= 0; count--)
        distances++;
    if (count == 0) return 0;
    if (local_connectivity >= (float)count) return distances[count - 1];
    int64_t whole = (int64_t)local_connectivity;
    float below = whole ? distances[whole - 1] : 0;
    return below + (local_connectivity - (float)whole) * (distances[whole] - below);
}

/* The paper's SmoothKNNDist: the sigma at which exp(-max(0, distance - rho) / sigma) sums to `target`, or 0
 * or infinity if none does. The logarithm of the sum is convex in 1 / sigma, so Newton's method climbs to the
 * root from 0, in about five steps at any scale. Distances ascend. */
NF_SCALAR float nf_smooth_knn_dist(const float *distances, int64_t count, float rho, float target) {
    for (; count > 0 && distances[0] <= rho; count--, distances++)
        target -= 1;
    if (target <= 0) return 0;
    if ((float)count <= target) return INFINITY;
    float unit = distances[count - 1] - rho, decay = 0;
    for (int iteration = 0; iteration < 64; iteration++) {
        float sum = 0, slope = 0;
        for (int64_t j = 0; j < count; j++) {
            float excess = (distances[j] - rho) / unit, term = expf(-excess * decay);
            sum += term;
            slope += term * excess;
        }
        float surplus = logf(sum / target);
        if (!(surplus > 0 && slope > 1e-30f)) break;
        decay += surplus * sum / slope;
        if (surplus < 1e-4f) break; /* the step just taken leaves about the square of this */
    }
    return unit / decay;
}

/* Each node's first k other neighbours, padded with -1, and how strongly it holds each. */
typedef struct nf_membership_strengths_args {
    int32_t *ids;     /* [nodes][k] */
    float *strengths; /* [nodes][k] */
    float *lengths;   /* [nodes][k] the distances, or NULL */
    const nf_neighbor *lists;
    int64_t first, k; /* the arrays begin at node `first` */
    float local_connectivity, target;
    double too_far; /* for a neighbour; 0 if nothing is */
} nf_membership_strengths_args;

NF_SCALAR void nf_membership_strengths(const nf_membership_strengths_args *a, int64_t i) {
    int32_t *ids = a->ids + i * a->k;
    float *values = a->strengths + i * a->k; /* distances at first */
    int64_t count = 0;
    double total = 0;
    for (int64_t j = 0; j <= a->k && count < a->k; j++) {
        nf_neighbor entry = a->lists[i * (a->k + 1) + j];
        if (nf_neighbor_id(entry) < 0 || nf_neighbor_id(entry) == a->first + i) continue;
        if (a->too_far > 0 && nf_neighbor_distance(entry) >= a->too_far) break;
        if (a->lengths) a->lengths[i * a->k + count] = nf_neighbor_distance(entry);
        ids[count] = nf_neighbor_id(entry);
        values[count] = nf_neighbor_distance(entry);
        total += values[count++];
    }
    float rho = nf_find_rho(values, count, a->local_connectivity);
    float least = (float)(0.001 * total / (double)(count + 1)); /* the mean counts the node itself */
    float sigma = fmaxf(nf_smooth_knn_dist(values, count, rho, a->target), least);
    for (int64_t j = 0; j < count; j++)
        values[j] = values[j] > rho ? expf((rho - values[j]) / sigma) : 1;
    for (int64_t j = count; j < a->k; j++) {
        ids[j] = -1;
        values[j] = 0;
    }
}

/* ---- The fuzzy union ---- */

NF_SCALAR int64_t nf_place_of_id(const int32_t *ids, int64_t k, int64_t id) {
    int64_t place = -1;
    for (int64_t j = 0; j < k; j++)
        place = ids[j] == id ? j : place;
    return place;
}

/* Where `node` lists `other`, or else the reverse, among all the lists; -1 if neither does. */
NF_SCALAR int64_t nf_find_edge(const int32_t *ids, int64_t k, int64_t node, int64_t other) {
    int64_t place = nf_place_of_id(ids + node * k, k, other);
    if (place >= 0) return node * k + place;
    place = nf_place_of_id(ids + other * k, k, node);
    return place < 0 ? -1 : other * k + place;
}

/* Products of two floats are exact in float64, so fusing them with the sums changes nothing, and the host
 * gets the same bits as a GPU. */
NF_SCALAR float nf_fuzzy_set_union(float p, float q, float mix) {
    float both = p * q, either = (float)((double)p + q - (double)p * q);
    return (float)((double)mix * either + (double)(1 - mix) * both);
}

/* Weighs directed edge i. The weight is negated where the other end does not list the edge, and so
 * needs a reverse edge. */
typedef struct nf_fuzzy_union_args {
    float *weights; /* [nodes][k] */
    const int32_t *ids;
    const float *strengths;
    int64_t k, edges;
    float mix;
} nf_fuzzy_union_args;

enum { NF_EDGES_AHEAD = 16 };

/* Both ends of a list, which seldom lies in one cache line. */
NF_SCALAR void nf_prefetch_list(const int32_t *ids, const float *values, int64_t k, int64_t node) {
    NF_PREFETCH(ids + node * k);
    NF_PREFETCH(ids + node * k + k - 1);
    NF_PREFETCH(values + node * k);
    NF_PREFETCH(values + node * k + k - 1);
}

NF_SCALAR void nf_fuzzy_union(const nf_fuzzy_union_args *a, int64_t i) {
    nf_prefetch_list(a->ids, a->strengths, a->k, nf_max(a->ids[nf_min(i + NF_EDGES_AHEAD, a->edges - 1)], 0));
    int64_t node = i / a->k, other = a->ids[i];
    int64_t back = other < 0 ? -1 : nf_place_of_id(a->ids + other * a->k, a->k, node);
    float weight =
        nf_fuzzy_set_union(a->strengths[i], back < 0 ? 0 : a->strengths[other * a->k + back], a->mix);
    a->weights[i] = back < 0 ? -weight : weight;
}

#endif
