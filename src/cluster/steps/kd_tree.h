/* A balanced k-d tree whose nodes are implicit, and the steps that build it.
 *
 * Node 1 is the root, and node n has the children 2n and 2n + 1. Node j of a level with m nodes holds the
 * positions from j * count / m. */
#ifndef NF_CLUSTER_STEPS_KD_TREE_H
#define NF_CLUSTER_STEPS_KD_TREE_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_KD_TREE_STEPS(X)                                                                                  \
    X(choose_splits, 64)                                                                                     \
    X(split_keys, 8192)                                                                                      \
    X(bound_nodes, 256)
NF_KD_TREE_STEPS(NF_DECLARE_STEP)

enum { NF_KD_MAX_DEPTH = 31 };

typedef struct nf_kd_tree {
    int64_t count;
    int width, depth; /* the leaves are the 2^depth nodes from 2^depth on */
    double *points;   /* [count][width] by position */
    int32_t *rows;    /* [count] the row at each position */
    double *boxes;    /* [nodes][2][width] the least and the greatest values */
} nf_kd_tree;

NF_SCALAR int64_t nf_node_start(int64_t count, int level, int64_t j) {
    return j * count >> level;
}

/* Counted within its level. */
NF_SCALAR int64_t nf_node_at(int64_t count, int level, int64_t position) {
    return (((position + 1) << level) - 1) / count;
}

/* A node's rows are sorted by one column, on a scale that tells them apart only near the median. */
typedef struct nf_split {
    double low, range;
    int64_t column;
} nf_split;

typedef struct nf_level_args {
    uint64_t *keys; /* [count] node, value and row, of `level`, `value_bits` and 31 bits */
    nf_split *splits;
    nf_rows rows;
    int level, value_bits;
} nf_level_args;

typedef nf_level_args nf_choose_splits_args, nf_split_keys_args;

enum { NF_KEY_ROW_BITS = 31, NF_SPLIT_SAMPLE = 32 };

NF_SCALAR int32_t nf_key_row(uint64_t key) {
    return (int32_t)(key & INT32_MAX);
}

/* Takes the widest column of a sample of node j, and a range that all but surely holds its median. */
NF_SCALAR void nf_choose_splits(const nf_level_args *a, int64_t j) {
    int64_t first = nf_node_start(a->rows.count, a->level, j);
    int64_t size = nf_node_start(a->rows.count, a->level, j + 1) - first, column = 0;
    int count = (int)nf_min(size, NF_SPLIT_SAMPLE);
    const void *sampled[NF_SPLIT_SAMPLE];
    double values[NF_SPLIT_SAMPLE], widest = -1;
    for (int s = 0; s < count; s++)
        sampled[s] = nf_row(&a->rows, nf_key_row(a->keys[first + (2 * s + 1) * size / (2 * count)]));
    for (int64_t c = 0; c < a->rows.width; c++) {
        double low = INFINITY, high = -INFINITY;
        for (int s = 0; s < count; s++) {
            double value = nf_value(sampled[s], a->rows.type, c);
            low = value < low ? value : low;
            high = value > high ? value : high;
        }
        if (high - low > widest) column = c;
        if (high - low > widest) widest = high - low;
    }
    values[0] = 0;
    for (int s = 0; s < count; s++) {
        double value = nf_value(sampled[s], a->rows.type, column);
        int place = s;
        for (; place > 0 && values[place - 1] > value; place--)
            values[place] = values[place - 1];
        values[place] = value;
    }
    nf_split split = {values[count / 8], values[nf_max(count - 1 - count / 8, 0)] - values[count / 8],
                      column};
    a->splits[j] = split;
}

NF_SCALAR void nf_split_keys(const nf_level_args *a, int64_t position) {
    int64_t j = nf_node_at(a->rows.count, a->level, position), top = ((int64_t)1 << a->value_bits) - 1;
    int32_t row = nf_key_row(a->keys[position]);
    const nf_split *split = &a->splits[j];
    double above = nf_value(nf_row(&a->rows, row), a->rows.type, split->column) - split->low;
    int64_t value = above < 0              ? 0
                    : above > split->range ? top
                    : above == 0           ? 1
                                           : 1 + (int64_t)(above / split->range * (double)(top - 2));
    a->keys[position] = (uint64_t)(j << a->value_bits | value) << NF_KEY_ROW_BITS | (uint64_t)row;
}

/* Node j of a level gets its box: a leaf from its rows, which it also stores, and others from their children.
 */
typedef struct nf_bound_nodes_args {
    nf_kd_tree tree;
    int level;
    const uint64_t *keys;
    nf_rows rows;
} nf_bound_nodes_args;

NF_SCALAR void nf_bound_nodes(const nf_bound_nodes_args *a, int64_t j) {
    const nf_kd_tree *tree = &a->tree;
    int64_t width = tree->width, node = ((int64_t)1 << a->level) + j;
    double *low = tree->boxes + 2 * node * width, *high = low + width;
    if (a->level < tree->depth) {
        const double *left = tree->boxes + 4 * node * width, *right = left + 2 * width;
        for (int64_t c = 0; c < width; c++) {
            low[c] = fmin(left[c], right[c]);
            high[c] = fmax(left[width + c], right[width + c]);
        }
        return;
    }
    int64_t first = nf_node_start(tree->count, a->level, j),
            end = nf_node_start(tree->count, a->level, j + 1);
    for (int64_t position = first; position < end; position++) {
        const void *row = nf_row(&a->rows, tree->rows[position] = nf_key_row(a->keys[position]));
        for (int64_t c = 0; c < width; c++) {
            double value = tree->points[position * width + c] = nf_value(row, a->rows.type, c);
            if (position == first || value < low[c]) low[c] = value;
            if (position == first || value > high[c]) high[c] = value;
        }
    }
}

/* ---- Squared distances. No product is fused, so a GPU and its host give the same bits. A box's is never
 * more than that of a point in it. ---- */

NF_SCALAR double nf_add_square(double sum, double value) {
    return sum + nf_times(value, value);
}

NF_SCALAR double nf_greater(double a, double b) {
    return a > b ? a : b;
}

NF_SCALAR double nf_lesser(double a, double b) {
    return a < b ? a : b;
}

NF_SCALAR double nf_to_point(const nf_kd_tree *tree, int width, const double *query, int64_t position) {
    const double *point = tree->points + position * width;
    double sum = 0;
    for (int c = 0; c < width; c++)
        sum = nf_add_square(sum, point[c] - query[c]);
    return sum;
}

NF_SCALAR double nf_to_box(const nf_kd_tree *tree, int width, const double *query, int64_t node) {
    const double *low = tree->boxes + 2 * node * width, *high = low + width;
    double sum = 0;
    for (int c = 0; c < width; c++)
        sum = nf_add_square(sum, nf_lesser(nf_greater(query[c], low[c]), high[c]) - query[c]);
    return sum;
}

/* The nodes that a search has yet to visit, each with a lower bound on what it holds. A search begins at the
 * query's own leaf, and takes the sibling of the next ancestor whenever the stack is empty. */
typedef struct nf_kd_stack {
    int32_t nodes[NF_KD_MAX_DEPTH + 1];
    double bounds[NF_KD_MAX_DEPTH + 1];
    int size;
} nf_kd_stack;

NF_SCALAR void nf_push_node(nf_kd_stack *stack, int64_t node, double bound) {
    stack->nodes[stack->size] = (int32_t)node;
    stack->bounds[stack->size++] = bound;
}

/* Calls `search` with its last argument, the width, as a constant where that is a common one. */
#define NF_FOR_WIDTH(width, search, ...)                                                                     \
    switch (width) {                                                                                         \
    case 2: search(__VA_ARGS__, 2); break;                                                                   \
    case 3: search(__VA_ARGS__, 3); break;                                                                   \
    case 5: search(__VA_ARGS__, 5); break;                                                                   \
    default: search(__VA_ARGS__, width);                                                                     \
    }

#ifdef __CUDACC__
#define NF_INLINED NF_SCALAR
#else
#define NF_INLINED NF_SCALAR __attribute__((always_inline))
#endif

#endif
