/* Steps that turn weighted directed edges into a symmetric CSR matrix. A row holds its forward edges, which
 * its node lists, and then its reverse edges, which only the other end lists. */
#ifndef NF_GRAPH_STEPS_SYMMETRISE_H
#define NF_GRAPH_STEPS_SYMMETRISE_H

#include "graph/steps/fuzzy.h"

#define NF_SYMMETRISE_STEPS(X)                                                                               \
    X(count_reverse_edges, 4096)                                                                             \
    X(reverse_edge_keys, 4096)                                                                               \
    X(add_reverse_counts, 65536)                                                                             \
    X(count_edges, 4096)                                                                                     \
    X(place_forward_edges, 2048)                                                                             \
    X(place_reverse_edges, 8192)                                                                             \
    X(sum_weights, 2048)                                                                                     \
    X(local_radii, 512)
NF_SYMMETRISE_STEPS(NF_DECLARE_STEP)

/* Zeroes node i's weights of `lightest` or less, and counts the rest. */
typedef struct nf_count_edges_args {
    int64_t *forward;  /* [nodes] */
    int64_t *reverse;  /* [nodes] raised by the reverse edges that each node needs */
    int64_t *heaviest; /* raised to the bits of the greatest weight */
    float *weights;
    const int32_t *ids;
    int64_t k;
    float lightest;
} nf_count_edges_args;

NF_SCALAR void nf_count_edges(const nf_count_edges_args *a, int64_t i) {
    int64_t count = 0;
    float heaviest = 0;
    for (int64_t j = i * a->k; j < (i + 1) * a->k; j++) {
        float weight = fabsf(a->weights[j]);
        if (weight <= a->lightest) {
            a->weights[j] = 0;
            continue;
        }
        if (a->weights[j] < 0) nf_atomic_add(&a->reverse[a->ids[j]], 1);
        heaviest = weight > heaviest ? weight : heaviest;
        count++;
    }
    a->forward[i] = count;
    nf_atomic_max(a->heaviest, nf_float_bits(heaviest));
}

typedef struct nf_add_reverse_counts_args {
    int64_t *forward;
    const int64_t *reverse;
} nf_add_reverse_counts_args;

NF_SCALAR void nf_add_reverse_counts(const nf_add_reverse_counts_args *a, int64_t i) {
    a->forward[i] += a->reverse[i];
}

/* Rows [first, end) of the symmetric graph, and the directed edges that they are made from. */
typedef struct nf_fuzzy_range {
    int64_t first, end, k;
    const int32_t *ids;                      /* [nodes][k] */
    const float *weights;                    /* [nodes][k] */
    const int64_t *offsets, *reverse_starts; /* [nodes + 1] */
    int32_t *columns;                        /* from offsets[first] on, like the values */
    float *values;
} nf_fuzzy_range;

NF_SCALAR bool nf_is_reverse_in_range(const nf_fuzzy_range *r, int64_t edge) {
    return (r->weights[edge] < 0) & (r->ids[edge] >= r->first) & (r->ids[edge] < r->end);
}

/* How many of node i's edges need a reverse edge in the range. */
typedef struct nf_count_reverse_edges_args {
    int64_t *counts;
    nf_fuzzy_range range;
} nf_count_reverse_edges_args;

NF_SCALAR void nf_count_reverse_edges(const nf_count_reverse_edges_args *a, int64_t i) {
    int64_t count = 0;
    for (int64_t j = i * a->range.k; j < (i + 1) * a->range.k; j++)
        count += nf_is_reverse_in_range(&a->range, j);
    a->counts[i] = count;
}

/* Keys those edges (row within the range, i). */
typedef struct nf_reverse_edge_keys_args {
    uint64_t *keys;
    const int64_t *starts;
    nf_fuzzy_range range;
} nf_reverse_edge_keys_args;

NF_SCALAR void nf_reverse_edge_keys(const nf_reverse_edge_keys_args *a, int64_t i) {
    const nf_fuzzy_range *r = &a->range;
    for (int64_t j = i * r->k, place = a->starts[i], end = a->starts[i + 1]; place < end; j++) {
        a->keys[place] = nf_pair((uint32_t)(r->ids[j] - r->first), (uint32_t)i);
        place += nf_is_reverse_in_range(r, j);
    }
}

/* i counts the range's rows. */
typedef struct nf_place_forward_edges_args {
    nf_fuzzy_range range;
} nf_place_forward_edges_args;

NF_SCALAR void nf_place_forward_edges(const nf_place_forward_edges_args *a, int64_t i) {
    const nf_fuzzy_range *r = &a->range;
    int64_t node = r->first + i, place = r->offsets[node] - r->offsets[r->first];
    for (int64_t j = node * r->k; j < (node + 1) * r->k; j++) {
        if (r->weights[j] == 0) continue;
        r->columns[place] = r->ids[j];
        r->values[place++] = fabsf(r->weights[j]);
    }
}

/* i counts the sorted keys. */
typedef struct nf_place_reverse_edges_args {
    const uint64_t *keys;
    int64_t count;
    nf_fuzzy_range range;
} nf_place_reverse_edges_args;

NF_SCALAR void nf_place_reverse_edges(const nf_place_reverse_edges_args *a, int64_t i) {
    const nf_fuzzy_range *r = &a->range;
    nf_prefetch_list(r->ids, r->weights, r->k, (uint32_t)a->keys[nf_min(i + NF_EDGES_AHEAD, a->count - 1)]);
    int64_t node = r->first + (int64_t)(a->keys[i] >> 32), other = (uint32_t)a->keys[i];
    int64_t from_end = r->reverse_starts[node + 1] - r->reverse_starts[r->first] - i;
    int64_t place = r->offsets[node + 1] - r->offsets[r->first] - from_end;
    r->columns[place] = (int32_t)other;
    r->values[place] = -r->weights[other * r->k + nf_place_of_id(r->ids + other * r->k, r->k, node)];
}

/* i counts the range's rows. */
typedef struct nf_sum_weights_args {
    float *degrees; /* [nodes] */
    nf_fuzzy_range range;
} nf_sum_weights_args;

NF_SCALAR void nf_sum_weights(const nf_sum_weights_args *a, int64_t i) {
    const int64_t *offsets = a->range.offsets + a->range.first;
    double sum = 0;
    for (int64_t e = offsets[i]; e < offsets[i + 1]; e++)
        sum += a->range.values[e - offsets[0]];
    a->degrees[a->range.first + i] = (float)sum;
}

/* i counts the range's rows. */
typedef struct nf_local_radii_args {
    float *radii;         /* [nodes] */
    const float *lengths; /* [nodes][k] of the directed edges; negative ones are unknown */
    nf_fuzzy_range range;
} nf_local_radii_args;

NF_SCALAR void nf_local_radii(const nf_local_radii_args *a, int64_t i) {
    const nf_fuzzy_range *r = &a->range;
    const int64_t *offsets = r->offsets + r->first;
    double weights = 0, squares = 0;
    for (int64_t e = offsets[i] - offsets[0]; e < offsets[i + 1] - offsets[0]; e++) {
        double length = a->lengths[nf_find_edge(r->ids, r->k, r->first + i, r->columns[e])];
        if (length < 0) continue;
        weights += r->values[e];
        squares = fma(r->values[e] * length, length, squares); /* a GPU would fuse them anyway */
    }
    a->radii[r->first + i] = weights > 0 ? (float)sqrt(squares / weights) : -1;
}

#endif
