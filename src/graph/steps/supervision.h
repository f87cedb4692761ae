/* Steps by which labels, or the graph of continuous targets, change the weights of directed edges. */
#ifndef NF_GRAPH_STEPS_SUPERVISION_H
#define NF_GRAPH_STEPS_SUPERVISION_H

#include "graph/steps/fuzzy.h"

#define NF_SUPERVISION_STEPS(X)                                                                              \
    X(weigh_labels, 2048)                                                                                    \
    X(lightest_weight, 4096)                                                                                 \
    X(raise_weights, 8192)                                                                                   \
    X(intersect_edges, 256)                                                                                  \
    X(greatest_weights, 2048)                                                                                \
    X(reset_local_connectivity, 8192)
NF_SUPERVISION_STEPS(NF_DECLARE_STEP)

/* Weakens the edges of node i that its label does not confirm. */
typedef struct nf_weigh_labels_args {
    float *weights;
    const int32_t *ids, *labels;
    int64_t k;
    float unknown, different;
} nf_weigh_labels_args;

NF_SCALAR void nf_weigh_labels(const nf_weigh_labels_args *a, int64_t i) {
    for (int64_t j = i * a->k; j < (i + 1) * a->k && a->ids[j] >= 0; j++) {
        int32_t mine = a->labels[i], theirs = a->labels[a->ids[j]];
        a->weights[j] *= mine < 0 || theirs < 0 ? a->unknown : mine != theirs ? a->different : 1;
    }
}

/* ---- The intersection of two graphs ---- */

/* Lowers `least` to the bits of node i's least weight that is not 0. */
typedef struct nf_lightest_weight_args {
    int64_t *least;
    const float *weights;
    int64_t k;
} nf_lightest_weight_args;

NF_SCALAR void nf_lightest_weight(const nf_lightest_weight_args *a, int64_t i) {
    for (int64_t j = i * a->k; j < (i + 1) * a->k; j++)
        if (a->weights[j] != 0) nf_atomic_min(a->least, nf_float_bits(fabsf(a->weights[j])));
}

typedef struct nf_raise_weights_args {
    float *raised;
    const float *weights;
    float power;
} nf_raise_weights_args;

NF_SCALAR void nf_raise_weights(const nf_raise_weights_args *a, int64_t i) {
    a->raised[i] = a->weights[i] == 0 ? 0 : powf(fabsf(a->weights[i]), a->power);
}

/* Directed edges, whose weights' signs are ignored, and what an edge weighs that they lack. */
typedef struct nf_edge_factor {
    int64_t k;
    const int32_t *ids;
    const float *weights;
    float absent;
} nf_edge_factor;

/* Lists the edges that node i has in either factor, with the products of their weights each way. The left one
 * is symmetric. */
typedef struct nf_intersect_edges_args {
    int32_t *ids; /* [nodes][left.k + right.k], like the next three */
    float *weights, *returns, *lengths;
    nf_edge_factor left, right;
    const float *left_lengths; /* NULL if `lengths` is */
} nf_intersect_edges_args;

NF_SCALAR bool nf_factor_lists(const nf_edge_factor *factor, int64_t node, int64_t other) {
    return nf_place_of_id(factor->ids + node * factor->k, factor->k, other) >= 0;
}

/* Of the left factor's weight `p`, and the right one's from `node` to `other`. */
NF_SCALAR float nf_edge_product(const nf_intersect_edges_args *a, float p, int64_t node, int64_t other) {
    const nf_edge_factor *right = &a->right;
    int64_t place = nf_place_of_id(right->ids + node * right->k, right->k, other);
    float q = place < 0 ? 0 : right->weights[node * right->k + place];
    return p == 0 && q == 0 ? 0 : (p > 0 ? p : a->left.absent) * (q > 0 ? q : right->absent);
}

NF_SCALAR void nf_intersect_edges(const nf_intersect_edges_args *a, int64_t i) {
    const nf_edge_factor *left = &a->left, *right = &a->right;
    int64_t k = left->k + right->k, place = i * k;
    for (int64_t j = 0; j < k; j++) {
        int32_t other = j < left->k ? left->ids[i * left->k + j] : right->ids[i * right->k + j - left->k];
        if (other < 0 || (j >= left->k && nf_factor_lists(left, i, other))) continue;
        int64_t in_left = nf_find_edge(left->ids, left->k, i, other);
        float p = in_left < 0 ? 0 : fabsf(left->weights[in_left]), weight = nf_edge_product(a, p, i, other);
        bool mutual = nf_factor_lists(left, other, i) || nf_factor_lists(right, other, i);
        if (a->lengths) a->lengths[place] = in_left < 0 ? -1 : a->left_lengths[in_left];
        a->weights[place] = mutual ? weight : -weight;
        a->returns[place] = nf_edge_product(a, p, other, i);
        a->ids[place++] = other;
    }
    for (; place < (i + 1) * k; place++) {
        a->ids[place] = -1;
        a->weights[place] = a->returns[place] = 0;
    }
}

/* ---- Giving every node an edge of weight 1 again ---- */

/* Raises `heaviest`, at both ends of node i's edges, to the bits of the weights that they see. */
typedef struct nf_greatest_weights_args {
    int64_t *heaviest; /* [nodes] */
    const float *weights, *returns;
    const int32_t *ids;
    int64_t k;
} nf_greatest_weights_args;

NF_SCALAR void nf_greatest_weights(const nf_greatest_weights_args *a, int64_t i) {
    for (int64_t j = i * a->k; j < (i + 1) * a->k && a->ids[j] >= 0; j++) {
        nf_atomic_max(&a->heaviest[i], nf_float_bits(fabsf(a->weights[j])));
        nf_atomic_max(&a->heaviest[a->ids[j]], nf_float_bits(fabsf(a->returns[j])));
    }
}

/* The union of directed edge i as its two ends see it, each relative to its own greatest weight. */
typedef struct nf_reset_local_connectivity_args {
    float *weights;
    const float *returns; /* may be `weights` */
    const int64_t *heaviest;
    const int32_t *ids;
    int64_t k;
} nf_reset_local_connectivity_args;

NF_SCALAR void nf_reset_local_connectivity(const nf_reset_local_connectivity_args *a, int64_t i) {
    float p = fabsf(a->weights[i]), q = fabsf(a->returns[i]);
    if (p > 0) p /= nf_bits_float((uint32_t)a->heaviest[i / a->k]);
    if (q > 0) q /= nf_bits_float((uint32_t)a->heaviest[a->ids[i]]);
    a->weights[i] = copysignf(nf_fuzzy_set_union(p, q, 1), a->weights[i]);
}

#endif
