/* Steps that find core distances, and each component's lightest edge by mutual reachability. In a k-d tree,
 * rows go by their positions, and distances and weights are squared. */
#ifndef NF_CLUSTER_STEPS_BORUVKA_H
#define NF_CLUSTER_STEPS_BORUVKA_H

#include "cluster/steps/kd_tree.h"

#define NF_BORUVKA_STEPS(X)                                                                                  \
    X(find_cores, 32)                                                                                        \
    X(label_nodes, 1024)                                                                                     \
    X(reuse_edges, 8192)                                                                                     \
    X(search_edges, 256)                                                                                     \
    X(choose_edges, 8192)                                                                                    \
    X(export_edges, 8192)                                                                                    \
    X(sibling_labels, 16384)
NF_BORUVKA_STEPS(NF_DECLARE_STEP)

/* With these, a search stays within the 1 KiB of stack that a GPU thread has at first. */
enum { NF_KD_MAX_WIDTH = 24, NF_LOCAL_HEAP = 32 };

/* ---- Core distances ---- */

typedef struct nf_find_cores_args {
    nf_kd_tree tree;
    int64_t k, first; /* k counts the row itself; step 0 is for position `first` */
    double *heaps;    /* [steps][k], where k exceeds NF_LOCAL_HEAP */
    double *cores;
} nf_find_cores_args;

NF_SCALAR void nf_replace_greatest(double *heap, int64_t k, double value) {
    int64_t place = 0;
    for (int64_t child = 1; child < k; child = 2 * place + 1) {
        child += child + 1 < k && heap[child + 1] > heap[child];
        if (heap[child] <= value) break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = value;
}

NF_INLINED void nf_find_core(const nf_find_cores_args *a, int64_t position, double *heap, nf_kd_stack *stack,
                             int width) {
    const nf_kd_tree *tree = &a->tree;
    int64_t leaves = (int64_t)1 << tree->depth,
            ancestor = leaves + nf_node_at(tree->count, tree->depth, position);
    double query[NF_KD_MAX_WIDTH];
    for (int c = 0; c < width; c++)
        query[c] = tree->points[position * width + c];
    heap[0] = INFINITY;
    for (int64_t j = 1; j < a->k; j++)
        heap[j] = INFINITY;
    stack->size = 0;
    nf_push_node(stack, ancestor, 0);
    while (stack->size || ancestor > 1) {
        if (!stack->size) {
            nf_push_node(stack, ancestor ^ 1, nf_to_box(tree, width, query, ancestor ^ 1));
            ancestor /= 2;
        }
        int64_t node = stack->nodes[--stack->size];
        double bound = stack->bounds[stack->size];
        while (bound < heap[0] && node < leaves) {
            double left = nf_to_box(tree, width, query, 2 * node),
                   right = nf_to_box(tree, width, query, 2 * node + 1);
            node = 2 * node + (right < left);
            bound = nf_lesser(left, right);
            if (nf_greater(left, right) < heap[0]) nf_push_node(stack, node ^ 1, nf_greater(left, right));
        }
        if (bound >= heap[0]) continue;
        int64_t end = nf_node_start(tree->count, tree->depth, node - leaves + 1);
        for (int64_t other = nf_node_start(tree->count, tree->depth, node - leaves); other < end; other++) {
            double square = nf_to_point(tree, width, query, other);
            if (square < heap[0]) nf_replace_greatest(heap, a->k, square);
        }
    }
    a->cores[position] = heap[0];
}

NF_SCALAR void nf_find_cores(const nf_find_cores_args *a, int64_t i) {
    double local[NF_LOCAL_HEAP], *heap = a->heaps ? a->heaps + i * a->k : local;
    nf_kd_stack stack;
    NF_FOR_WIDTH(a->tree.width, nf_find_core, a, a->first + i, heap, &stack)
}

/* ---- A round ----
 *
 * A row's edge is the first of the lightest that its search meets, and a component takes that of the lowest
 * row with the least weight. The rows of a component share a bound as they go. It only spares the work of
 * rows that would lose, so the order in which they run changes nothing. */

typedef struct nf_edge {
    int32_t from, to;
    double weight;
} nf_edge;

typedef struct nf_node_summary {
    double core;       /* the least */
    int64_t component; /* of all its rows, or -1 */
} nf_node_summary;

typedef struct nf_round_args {
    nf_kd_tree tree;
    const double *cores;
    double scale; /* of squared distances: 1 / alpha^2 */
    int32_t *components;
    nf_node_summary *nodes;
    /* Each row's lightest edge out of its component, or -1 with a lower bound on the weight. Components only
     * grow, so both hold until that edge's other end joins. */
    int32_t *targets;
    double *weights;
    int64_t *bounds, *choices; /* [components] nf_double_key of the least weight; then (from, to) */
    int64_t first, stride;     /* step i is for position first + i * stride */
    int level;                 /* of label_nodes */
    const int32_t *merged; /* for its leaves: what each of the last round's components is now; may be NULL */
    nf_edge *edges;        /* [components] */
} nf_round_args;

typedef nf_round_args nf_label_nodes_args, nf_reuse_edges_args, nf_search_edges_args, nf_choose_edges_args,
    nf_export_edges_args;

NF_SCALAR void nf_label_nodes(const nf_round_args *a, int64_t j) {
    int64_t node = ((int64_t)1 << a->level) + j, count = a->tree.count;
    nf_node_summary own = {INFINITY, -1};
    if (a->level < a->tree.depth) {
        nf_node_summary left = a->nodes[2 * node], right = a->nodes[2 * node + 1];
        own.core = nf_lesser(left.core, right.core);
        if (left.component == right.component) own.component = left.component;
    } else {
        int64_t first = nf_node_start(count, a->level, j), end = nf_node_start(count, a->level, j + 1);
        for (int64_t position = first; position < end; position++) {
            int32_t component = a->components[position];
            if (a->merged) a->components[position] = component = a->merged[component];
            own.core = nf_lesser(own.core, a->cores[position]);
            own.component = position == first || own.component == component ? component : -1;
        }
    }
    a->nodes[node] = own;
}

NF_SCALAR void nf_reuse_edges(const nf_round_args *a, int64_t i) {
    int64_t position = a->first + i;
    if (a->targets[position] < 0) return;
    if (a->components[a->targets[position]] == a->components[position])
        a->targets[position] = -1;
    else
        nf_atomic_min(&a->bounds[a->components[position]], nf_double_key(a->weights[position]));
}

/* A lower bound on the weights of a row's edges into a node; infinity if all are within its component. */
NF_INLINED double nf_least_weight(const nf_round_args *a, const double *query, int64_t component,
                                  int64_t node, int width) {
    if (a->nodes[node].component == component) return INFINITY;
    return nf_greater(nf_to_box(&a->tree, width, query, node) * a->scale, a->nodes[node].core);
}

NF_INLINED void nf_search_edge(const nf_round_args *a, int64_t position, double floor, nf_kd_stack *stack,
                               int width) {
    const nf_kd_tree *tree = &a->tree;
    int64_t leaves = (int64_t)1 << tree->depth,
            ancestor = leaves + nf_node_at(tree->count, tree->depth, position);
    int64_t component = a->components[position], *shared = &a->bounds[component], target = -1;
    double query[NF_KD_MAX_WIDTH], core = a->cores[position], best = INFINITY, skipped = INFINITY;
    for (int c = 0; c < width; c++)
        query[c] = tree->points[position * width + c];
    stack->size = 0;
    if (a->nodes[ancestor].component != component) nf_push_node(stack, ancestor, 0);
    while ((stack->size || ancestor > 1) && best > floor) {
        if (!stack->size) {
            nf_push_node(stack, ancestor ^ 1, nf_least_weight(a, query, component, ancestor ^ 1, width));
            ancestor /= 2;
        }
        int64_t node = stack->nodes[--stack->size];
        double bound = stack->bounds[stack->size];
        if (bound >= best) continue;
        double limit = nf_key_double(nf_atomic_load(shared));
        while (bound < best && bound <= limit && node < leaves) {
            double left = nf_least_weight(a, query, component, 2 * node, width);
            double right = nf_least_weight(a, query, component, 2 * node + 1, width);
            node = 2 * node + (right < left);
            bound = nf_lesser(left, right);
            if (nf_greater(left, right) < best) nf_push_node(stack, node ^ 1, nf_greater(left, right));
        }
        if (bound > limit) skipped = nf_lesser(skipped, bound);
        if (bound >= best || bound > limit) continue;
        int64_t end = nf_node_start(tree->count, tree->depth, node - leaves + 1);
        for (int64_t other = nf_node_start(tree->count, tree->depth, node - leaves); other < end; other++) {
            if (a->components[other] == component) continue;
            double weight = nf_greater(nf_to_point(tree, width, query, other) * a->scale,
                                       nf_greater(core, a->cores[other]));
            if (weight < best) target = other;
            best = nf_lesser(weight, best);
        }
        if (best < limit) nf_atomic_min(shared, nf_double_key(best));
    }
    a->targets[position] = best < skipped ? (int32_t)target : -1;
    a->weights[position] = nf_greater(nf_lesser(best, skipped), floor);
}

NF_SCALAR void nf_search_edges(const nf_round_args *a, int64_t i) {
    int64_t position = a->first + i * a->stride;
    double floor = nf_greater(a->weights[position], a->cores[position]);
    if (a->targets[position] >= 0 ||
        nf_double_key(floor) > nf_atomic_load(&a->bounds[a->components[position]]))
        return;
    nf_kd_stack stack;
    NF_FOR_WIDTH(a->tree.width, nf_search_edge, a, position, floor, &stack)
}

NF_SCALAR void nf_choose_edges(const nf_round_args *a, int64_t i) {
    int64_t position = a->first + i, component = a->components[position];
    if (a->targets[position] >= 0 && nf_double_key(a->weights[position]) == a->bounds[component])
        nf_atomic_min(&a->choices[component],
                      (int64_t)nf_pair((uint32_t)position, (uint32_t)a->targets[position]));
}

NF_SCALAR void nf_export_edges(const nf_round_args *a, int64_t component) {
    nf_edge edge = {(int32_t)(a->choices[component] >> 32), (int32_t)(uint32_t)a->choices[component],
                    sqrt(nf_key_double(a->bounds[component]))};
    a->edges[component] = edge;
}

/* ---- Without a tree ----
 *
 * Groups of rows are the leaves of a binary tree. A row is in the bucket of each of its ancestors, and a
 * query probes their siblings, which between them hold every other group once. i counts entries. */
typedef struct nf_sibling_labels_args {
    int32_t *labels; /* [rows][levels] */
    const int32_t *groups;
    int levels;
    bool siblings;
} nf_sibling_labels_args;

NF_SCALAR void nf_sibling_labels(const nf_sibling_labels_args *a, int64_t i) {
    int64_t leaf = ((int64_t)1 << a->levels) + a->groups[i / a->levels];
    a->labels[i] = (int32_t)(leaf >> (a->levels - 1 - i % a->levels) ^ a->siblings);
}

#endif
