/* The steps that place new rows in a finished map. */
#ifndef NF_UMAP_STEPS_TRANSFORM_H
#define NF_UMAP_STEPS_TRANSFORM_H

#include "graph/steps/fuzzy.h"
#include "neighbors/steps/dedup.h"
#include "ops/bound.h"

#define NF_UMAP_TRANSFORM_STEPS(X) X(add_fingerprints, 16384) X(place_rows, 16)
NF_UMAP_TRANSFORM_STEPS(NF_DECLARE_STEP)

/* Adds a node to the fingerprints of its cells, by which a transform knows that their rows are unchanged. */
typedef struct nf_add_fingerprints_args {
    int64_t *fingerprints;
    const int32_t *probes;
    int64_t overlap;
    const uint64_t *hashes;
    const int32_t *nodes; /* NULL for 0, 1 and so on */
} nf_add_fingerprints_args;

NF_SCALAR void nf_add_fingerprints(const nf_add_fingerprints_args *a, int64_t i) {
    uint64_t term = nf_random(a->hashes[i], (uint64_t)(a->nodes ? a->nodes[i] : i));
    for (int64_t j = i * a->overlap; j < (i + 1) * a->overlap && a->probes[j] >= 0; j++)
        nf_atomic_add(&a->fingerprints[a->probes[j]], (int64_t)term);
}

/* Starts new row i at the weighted mean of its neighbours, and optimises it alone against the frozen map, a
 * step after every edge. Nothing but its own list and hash bears on where it lands. */
typedef struct nf_place_rows_args {
    float *positions;           /* [rows][components] */
    float *weights;             /* [rows][k] scratch */
    nf_neighbor *lists;         /* [rows][k] full, unless `too_far` is set; overwritten */
    const uint64_t *hashes;     /* [rows] */
    const float *map;           /* [nodes][components] NaN for a disconnected node */
    nf_hash_table known;        /* of the nodes; without slots, distance 0 marks a row as equal to a node */
    const int32_t *known_nodes; /* which nodes `known` is of; NULL for all */
    int64_t k, nodes, components, epochs, draws;
    float connectivity, a, b, repulsion_strength, learning_rate;
    double too_far; /* for a neighbour; 0 if nothing is */
    uint64_t seed;
} nf_place_rows_args;

/* The node that equals row i, or -1. */
NF_SCALAR int64_t nf_equal_node(const nf_place_rows_args *a, int64_t i) {
    if (a->known.slots) {
        int64_t row = nf_row_with_hash(&a->known, a->hashes[i]);
        return row >= 0 && a->known_nodes ? a->known_nodes[row] : row;
    }
    nf_neighbor nearest = a->lists[i * a->k];
    return nf_neighbor_distance(nearest) == 0 ? nf_neighbor_id(nearest) : -1;
}

NF_SCALAR bool nf_is_disconnected(const float *position) {
    return !(fabsf(position[0]) < INFINITY);
}

/* Moves the neighbours that are near enough and in the map to the front of a list, and counts them. */
NF_SCALAR int64_t nf_keep_connected(const nf_place_rows_args *a, nf_neighbor *list) {
    if (a->too_far == 0) return a->k;
    int64_t count = 0;
    for (int64_t j = 0; j < a->k && nf_neighbor_distance(list[j]) < a->too_far; j++)
        if (!nf_is_disconnected(a->map + nf_neighbor_id(list[j]) * a->components)) list[count++] = list[j];
    return count;
}

/* Writes how strongly a row holds each neighbour, and its first position. */
NF_SCALAR void nf_init_transform(const nf_place_rows_args *a, const nf_neighbor *list, int64_t count,
                                 float *weights, float *position) {
    float mean = 0, total = 0;
    for (int64_t j = 0; j < count; j++) {
        weights[j] = nf_neighbor_distance(list[j]);
        mean += weights[j] / (float)count;
    }
    float rho = nf_find_rho(weights, count, a->connectivity), nearest = fmaxf(weights[0], rho);
    float sigma = fmaxf(nf_smooth_knn_dist(weights, count, rho, log2f((float)a->k)), 1e-3f * mean);
    for (int64_t c = 0; c < a->components; c++)
        position[c] = 0;
    for (int64_t j = 0; j < count; j++) {
        /* Shares are relative to the nearest neighbour's, so that they cannot all underflow. */
        float distance = weights[j], share = distance > nearest ? expf((nearest - distance) / sigma) : 1;
        const float *other = a->map + nf_neighbor_id(list[j]) * a->components;
        weights[j] = distance > rho ? expf((rho - distance) / sigma) : 1;
        total += share;
        for (int64_t c = 0; c < a->components; c++)
            position[c] += share * other[c];
    }
    for (int64_t c = 0; c < a->components; c++)
        position[c] /= total;
}

/* The factor of one force of ops/forces.h, from the position `other`. */
NF_SCALAR float nf_force_factor(const nf_place_rows_args *a, const float *position, const float *other,
                                bool attracts) {
    float z = 1e-18f;
    for (int64_t c = 0; c < a->components; c++)
        z += (position[c] - other[c]) * (position[c] - other[c]);
    float power = nf_smaller(0x1p60f, a->a * powf(z, a->b));
    return 2 * a->b * (attracts ? -power : a->repulsion_strength) /
           ((attracts ? z : 0.001f + z) * (1 + power));
}

/* A pull towards `neighbor`, and pushes from drawn nodes. The forces of a round act together, so that none
 * waits for another's power function. */
enum { NF_FORCES_IN_ROUND = 6 };

NF_SCALAR void nf_sample_edge(const nf_place_rows_args *a, float *position, int64_t neighbor, uint64_t seed,
                              float rate) {
    for (int64_t first = 0; first <= a->draws; first += NF_FORCES_IN_ROUND) {
        const float *others[NF_FORCES_IN_ROUND];
        float factors[NF_FORCES_IN_ROUND];
        for (int f = 0; f < NF_FORCES_IN_ROUND; f++) {
            int64_t force = first + f, drawn = nf_random_below(seed, force, a->nodes);
            others[f] = a->map + (force ? drawn : neighbor) * a->components;
            if (a->too_far > 0 && nf_is_disconnected(others[f])) others[f] = position; /* so no force */
            factors[f] = force <= a->draws ? nf_force_factor(a, position, others[f], force == 0) : 0;
        }
        for (int64_t c = 0; c < a->components; c++) {
            float sum = 0;
            for (int f = 0; f < NF_FORCES_IN_ROUND; f++)
                sum += nf_smaller(nf_larger(factors[f] * (position[c] - others[f][c]), -4), 4);
            position[c] += rate * sum;
        }
    }
}

NF_SCALAR void nf_place_rows(const nf_place_rows_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->k;
    float *position = a->positions + i * a->components, *weights = a->weights + i * a->k;
    int64_t equal = nf_equal_node(a, i), count = nf_keep_connected(a, list);
    if (equal >= 0 || count == 0) {
        for (int64_t c = 0; c < a->components; c++)
            position[c] = equal >= 0 ? a->map[equal * a->components + c] : NAN;
        return;
    }
    nf_init_transform(a, list, count, weights, position);
    uint64_t seed = nf_random(a->seed, a->hashes[i]), sampled = 0;
    for (int64_t epoch = 1; epoch <= a->epochs; epoch++) {
        float rate = a->learning_rate * (1 - (float)(epoch - 1) / (float)a->epochs);
        for (int64_t j = 0; j < count; j++) {
            if ((int64_t)((float)epoch * weights[j]) == (int64_t)((float)(epoch - 1) * weights[j])) continue;
            nf_sample_edge(a, position, nf_neighbor_id(list[j]), nf_random(seed, sampled++), rate);
        }
    }
}

#endif
