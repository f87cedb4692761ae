/* Steps that turn neighbour lists into UMAP's fuzzy graph, and that graph into the layout's edges. */
#ifndef NF_STEPS_UMAP_GRAPH_H
#define NF_STEPS_UMAP_GRAPH_H

#include "core/layout.h"
#include "core/rows.h"
#include "core/sparse.h"

#define NF_UMAP_GRAPH_STEPS(X)                                                                               \
    X(first_copies, 16384)                                                                                   \
    X(adopt_neighbors, 1024)                                                                                 \
    X(memberships, 512)                                                                                      \
    X(fuzzy_union, 8192)                                                                                     \
    X(count_edges, 4096)                                                                                     \
    X(place_own_edges, 2048)                                                                                 \
    X(place_reverse_edges, 8192)                                                                             \
    X(sum_weights, 2048)                                                                                     \
    X(tag_edges, 2048)

/* The first member of each group. */
typedef struct nf_first_copies_args {
    int32_t *firsts;
    const int64_t *starts;
    const int32_t *members;
} nf_first_copies_args;

NF_SCALAR void nf_first_copies(const nf_first_copies_args *a, int64_t i) {
    a->firsts[i] = a->members[a->starts[i]];
}

/* ---- The caller's neighbours ---- */

/* Checks row i, and if it is its node's first, lists the k nearest distinct other nodes that it names. */
typedef struct nf_adopt_neighbors_args {
    nf_neighbor *lists; /* [nodes][k + 1] */
    int64_t k;
    nf_rows distances, indices;
    const int32_t *node_of, *firsts; /* NULL where rows are nodes */
    int64_t *faults;                 /* lowered to the places of a bad index [0] and a bad distance [1] */
} nf_adopt_neighbors_args;

/* Keeps a list of k ascending, with each id once, at its least distance. */
NF_SCALAR void nf_list_once(nf_neighbor *list, int64_t k, nf_neighbor entry) {
    int64_t place = 0;
    while (place < k - 1 && list[place] != NF_NO_NEIGHBOR &&
           nf_neighbor_id(list[place]) != nf_neighbor_id(entry))
        place++;
    if (list[place] <= entry) return;
    for (; place > 0 && list[place - 1] > entry; place--)
        list[place] = list[place - 1];
    list[place] = entry;
}

NF_SCALAR void nf_adopt_neighbors(const nf_adopt_neighbors_args *a, int64_t i) {
    const double rounding = 1e-4; /* other libraries' cosine distances dip below 0 */
    int64_t node = a->node_of ? a->node_of[i] : i, width = a->indices.width;
    bool first = !a->node_of || a->firsts[node] == i;
    nf_neighbor *list = a->lists + node * (a->k + 1);
    for (int64_t j = 0; first && j <= a->k; j++)
        list[j] = NF_NO_NEIGHBOR;
    for (int64_t j = 0; j < width; j++) {
        int64_t id = ((const int64_t *)nf_row(&a->indices, i))[j];
        double distance = nf_value(nf_row(&a->distances, i), a->distances.type, j);
        if (id == -1) continue;
        if (id < 0 || id >= a->indices.count) {
            nf_atomic_min(&a->faults[0], i * width + j);
        } else if (!(distance >= -rounding)) {
            nf_atomic_min(&a->faults[1], i * width + j);
        } else if (first && distance < 0x1p127) {
            int32_t other = a->node_of ? a->node_of[id] : (int32_t)id;
            if (other != node) nf_list_once(list, a->k, nf_neighbor_at(fmaxf((float)distance, 0), other));
        }
    }
}

/* ---- Directed memberships ---- */

/* rho: the distance to neighbour number `connectivity` among those at a positive distance, interpolated. */
NF_SCALAR float nf_local_reach(const float *distances, int64_t count, float connectivity) {
    for (; count > 0 && distances[0] <= 0; count--)
        distances++;
    if (count == 0) return 0;
    if (connectivity >= (float)count) return distances[count - 1];
    int64_t whole = (int64_t)connectivity;
    float below = whole ? distances[whole - 1] : 0;
    return below + (connectivity - (float)whole) * (distances[whole] - below);
}

/* The sigma at which exp(-max(0, distance - rho) / sigma) sums to `target`, or 0 or infinity if none does.
 * The logarithm of the sum is convex in 1 / sigma, so Newton's method climbs to the root from 0, in about
 * five steps at any scale. Distances ascend. */
NF_SCALAR float nf_bandwidth(const float *distances, int64_t count, float rho, float target) {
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
typedef struct nf_memberships_args {
    int32_t *ids;     /* [nodes][k] */
    float *strengths; /* [nodes][k] */
    const nf_neighbor *lists;
    int64_t k;
    float connectivity, target;
} nf_memberships_args;

NF_SCALAR void nf_memberships(const nf_memberships_args *a, int64_t i) {
    int32_t *ids = a->ids + i * a->k;
    float *values = a->strengths + i * a->k; /* distances at first */
    int64_t count = 0;
    double total = 0;
    for (int64_t j = 0; j <= a->k && count < a->k; j++) {
        nf_neighbor entry = a->lists[i * (a->k + 1) + j];
        if (nf_neighbor_id(entry) < 0 || nf_neighbor_id(entry) == i) continue;
        ids[count] = nf_neighbor_id(entry);
        values[count] = nf_neighbor_distance(entry);
        total += values[count++];
    }
    float rho = nf_local_reach(values, count, a->connectivity);
    float least = (float)(0.001 * total / (double)(count + 1)); /* the mean counts the node itself */
    float sigma = fmaxf(nf_bandwidth(values, count, rho, a->target), least);
    for (int64_t j = 0; j < count; j++)
        values[j] = values[j] > rho ? expf((rho - values[j]) / sigma) : 1;
    for (int64_t j = count; j < a->k; j++) {
        ids[j] = -1;
        values[j] = 0;
    }
}

/* ---- The symmetric graph: a row holds the edges that it lists, then those that only list it ---- */

NF_SCALAR int64_t nf_place_of_id(const int32_t *ids, int64_t k, int64_t id) {
    int64_t place = -1;
    for (int64_t j = 0; j < k; j++)
        place = ids[j] == id ? j : place;
    return place;
}

/* Weighs directed edge i, 0 if it is dropped, and keys it (other end, node) if that end must be told of it.
 * The remaining keys sort last. */
typedef struct nf_fuzzy_union_args {
    float *weights; /* [nodes][k] */
    uint64_t *keys; /* [nodes][k] */
    const int32_t *ids;
    const float *strengths;
    int64_t nodes, k;
    float mix, lightest;
} nf_fuzzy_union_args;

NF_SCALAR void nf_fuzzy_union(const nf_fuzzy_union_args *a, int64_t i) {
    int64_t node = i / a->k, other = a->ids[i];
    int64_t back = other < 0 ? -1 : nf_place_of_id(a->ids + other * a->k, a->k, node);
    float p = a->strengths[i], q = back < 0 ? 0 : a->strengths[other * a->k + back];
    float weight = a->mix * (p + q - p * q) + (1 - a->mix) * (p * q);
    bool kept = weight > a->lightest;
    a->weights[i] = kept ? weight : 0;
    a->keys[i] = nf_pair((uint32_t)(kept && back < 0 ? other : a->nodes), (uint32_t)node);
}

typedef struct nf_count_edges_args {
    int64_t *counts;
    int64_t *heaviest; /* raised to the bits of the greatest weight */
    const float *weights;
    const int64_t *reverse_starts;
    int64_t k;
} nf_count_edges_args;

NF_SCALAR void nf_count_edges(const nf_count_edges_args *a, int64_t i) {
    int64_t count = a->reverse_starts[i + 1] - a->reverse_starts[i];
    float heaviest = 0;
    for (int64_t j = i * a->k; j < (i + 1) * a->k; j++) {
        count += a->weights[j] > 0;
        heaviest = a->weights[j] > heaviest ? a->weights[j] : heaviest;
    }
    a->counts[i] = count;
    nf_atomic_max(a->heaviest, nf_float_bits(heaviest));
}

typedef struct nf_place_own_edges_args {
    int32_t *columns;
    float *values;
    const int64_t *offsets;
    const int32_t *ids;
    const float *weights;
    int64_t k;
} nf_place_own_edges_args;

NF_SCALAR void nf_place_own_edges(const nf_place_own_edges_args *a, int64_t i) {
    int64_t place = a->offsets[i];
    for (int64_t j = i * a->k; j < (i + 1) * a->k; j++) {
        if (a->weights[j] == 0) continue;
        a->columns[place] = a->ids[j];
        a->values[place++] = a->weights[j];
    }
}

/* i counts the sorted keys. */
typedef struct nf_place_reverse_edges_args {
    int32_t *columns;
    float *values;
    const int64_t *offsets, *reverse_starts;
    const uint64_t *keys;
    const int32_t *ids;
    const float *weights;
    int64_t nodes, k;
} nf_place_reverse_edges_args;

NF_SCALAR void nf_place_reverse_edges(const nf_place_reverse_edges_args *a, int64_t i) {
    int64_t node = (int64_t)(a->keys[i] >> 32), other = (uint32_t)a->keys[i];
    if (node == a->nodes) return;
    int64_t place = a->offsets[node + 1] - (a->reverse_starts[node + 1] - i);
    a->columns[place] = (int32_t)other;
    a->values[place] = a->weights[other * a->k + nf_place_of_id(a->ids + other * a->k, a->k, node)];
}

typedef struct nf_sum_weights_args {
    float *degrees;
    nf_sparse matrix;
} nf_sum_weights_args;

NF_SCALAR void nf_sum_weights(const nf_sum_weights_args *a, int64_t i) {
    double sum = 0;
    for (int64_t e = a->matrix.offsets[i]; e < a->matrix.offsets[i + 1]; e++)
        sum += a->matrix.values[e];
    a->degrees[i] = (float)sum;
}

/* ---- The layout's edges ---- */

typedef struct nf_tag_edges_args {
    uint32_t *tags;
    float *masses;
    nf_sparse matrix;
    const float *degrees;
    float heaviest, samples_per_draw;
} nf_tag_edges_args;

NF_SCALAR void nf_tag_edges(const nf_tag_edges_args *a, int64_t i) {
    for (int64_t e = a->matrix.offsets[i], end = a->matrix.offsets[i + 1]; e < end; e++)
        a->tags[e] = nf_edge_tag(a->matrix.values[e] / a->heaviest, i);
    a->masses[i] = a->degrees[i] / a->heaviest * a->samples_per_draw;
}

#endif
