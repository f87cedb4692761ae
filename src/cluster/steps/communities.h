/* Steps that take a caller's weights for nf_leiden, and order its communities. */
#ifndef NF_CLUSTER_STEPS_COMMUNITIES_H
#define NF_CLUSTER_STEPS_COMMUNITIES_H

#include "ops/step.h"

#define NF_COMMUNITY_STEPS(X)                                                                                \
    X(inspect_weights, 1024)                                                                                 \
    X(order_weights, 65536)                                                                                  \
    X(size_keys, 65536)                                                                                      \
    X(rank_keys, 65536)
NF_COMMUNITY_STEPS(NF_DECLARE_STEP)

/* All zero at first. */
typedef struct nf_weight_summary {
    int64_t heaviest;  /* its bits */
    int64_t asymmetry; /* a checksum that the entries of a symmetric matrix cancel in */
    int64_t negative;  /* the entries from the first negative one on */
} nf_weight_summary;

/* i counts NF_WEIGHTS_PER_STEP entries. */
typedef struct nf_inspect_weights_args {
    nf_weight_summary *summary;
    const int32_t *row_ids, *column_ids;
    const float *values; /* NULL for ones */
    int64_t entries;
} nf_inspect_weights_args;

enum { NF_WEIGHTS_PER_STEP = 64 };

NF_SCALAR void nf_inspect_weights(const nf_inspect_weights_args *a, int64_t i) {
    uint64_t asymmetry = 0;
    float heaviest = 0;
    for (int64_t e = i * NF_WEIGHTS_PER_STEP; e < nf_min((i + 1) * NF_WEIGHTS_PER_STEP, a->entries); e++) {
        float value = a->values ? a->values[e] : 1;
        int32_t row = a->row_ids[e], column = a->column_ids[e];
        if (value < 0) nf_atomic_max(&a->summary->negative, a->entries - e);
        heaviest = value > heaviest ? value : heaviest;
        uint64_t edge = nf_pair((uint32_t)nf_min(row, column), (uint32_t)nf_max(row, column));
        asymmetry += nf_random(edge, nf_float_bits(value)) * (uint64_t)((row > column) - (row < column));
    }
    nf_atomic_max(&a->summary->heaviest, nf_float_bits(heaviest));
    if (asymmetry) nf_atomic_add(&a->summary->asymmetry, (int64_t)asymmetry);
}

/* The weights by rows. Entries from `period` on are the mirror images of those before. */
typedef struct nf_order_weights_args {
    float *to;
    const float *from;       /* NULL for ones */
    const uint32_t *numbers; /* NULL for 0, 1, ... */
    int64_t period;
} nf_order_weights_args;

NF_SCALAR void nf_order_weights(const nf_order_weights_args *a, int64_t i) {
    int64_t entry = a->numbers ? (int64_t)a->numbers[i] : i;
    a->to[i] = a->from ? a->from[entry < a->period ? entry : entry - a->period] : 1;
}

/* Keys that sort the largest community first. */
typedef struct nf_size_keys_args {
    uint64_t *keys;
    const int64_t *sizes;
} nf_size_keys_args;

NF_SCALAR void nf_size_keys(const nf_size_keys_args *a, int64_t i) {
    a->keys[i] = nf_pair(~(uint32_t)a->sizes[i], (uint32_t)i);
}

/* The place of each payload among the sorted keys. */
typedef struct nf_rank_keys_args {
    int32_t *ranks;
    const uint64_t *keys;
} nf_rank_keys_args;

NF_SCALAR void nf_rank_keys(const nf_rank_keys_args *a, int64_t i) {
    a->ranks[(uint32_t)a->keys[i]] = (int32_t)i;
}

#endif
