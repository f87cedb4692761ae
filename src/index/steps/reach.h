/* Steps that make sure that a beam search can get to every node of a search graph. */
#ifndef NF_INDEX_STEPS_REACH_H
#define NF_INDEX_STEPS_REACH_H

#include "graph/steps/union_find.h"
#include "index/steps/link.h"

#define NF_REACH_STEPS(X)                                                                                    \
    X(join_islands, 1024)                                                                                    \
    X(size_islands, 4096)                                                                                    \
    X(ghost_keys, 16384)                                                                                     \
    X(enter_nodes, 4096)                                                                                     \
    X(follow_edges, 16384)                                                                                   \
    X(flag_orphans, 4096)                                                                                    \
    X(choose_adopters, 1024)                                                                                 \
    X(splice_orphans, 4096)
NF_REACH_STEPS(NF_DECLARE_STEP)

/* ---- Islands: the parts that each node's first few edges hold together ---- */

typedef struct nf_join_islands_args {
    int64_t *parents;
    const int32_t *edges;
    int64_t degree, used;
} nf_join_islands_args;

NF_SCALAR void nf_join_islands(const nf_join_islands_args *a, int64_t i) {
    for (int64_t j = 0; j < a->used && a->edges[i * a->degree + j] >= 0; j++)
        nf_unite(a->parents, i, a->edges[i * a->degree + j]);
}

typedef struct nf_size_islands_args {
    int64_t *sizes; /* zero at first; then each island's, at its root */
    int64_t *parents;
} nf_size_islands_args;

NF_SCALAR void nf_size_islands(const nf_size_islands_args *a, int64_t i) {
    nf_atomic_add(a->sizes + nf_root_of(a->parents, i), 1);
}

/* ---- Ghosts ---- */

#define NF_NO_ISLAND 0x80000000u

/* Sorted, these put the islands' roots first, the largest island's foremost, and the rest at random. */
typedef struct nf_ghost_keys_args {
    uint64_t *keys;
    const int64_t *sizes; /* may be NULL */
    uint64_t seed;
} nf_ghost_keys_args;

NF_SCALAR void nf_ghost_keys(const nf_ghost_keys_args *a, int64_t i) {
    int64_t size = a->sizes ? a->sizes[i] : 0;
    uint32_t order = size ? (uint32_t)(INT32_MAX - size) : (uint32_t)nf_random(a->seed, i) | NF_NO_ISLAND;
    a->keys[i] = nf_pair(order, (uint32_t)i);
}

/* ---- Reaching every node ---- */

/* A breadth-first search. The order within a level varies, and nothing depends on it. */
typedef struct nf_bfs {
    int64_t *reached; /* [nodes] 0 or 1 */
    int32_t *queue;   /* [nodes] */
    int64_t *length;  /* of the queue */
} nf_bfs;

NF_SCALAR void nf_bfs_node(const nf_bfs *bfs, int32_t node) {
    if (node < 0 || nf_atomic_load(bfs->reached + node) || nf_atomic_swap_if(bfs->reached + node, 0, 1))
        return;
    bfs->queue[nf_atomic_add(bfs->length, 1)] = node;
}

typedef struct nf_enter_nodes_args {
    nf_bfs bfs;
    const int32_t *nodes;
} nf_enter_nodes_args;

NF_SCALAR void nf_enter_nodes(const nf_enter_nodes_args *a, int64_t i) {
    nf_bfs_node(&a->bfs, a->nodes[i]);
}

/* i counts the edges of the queue's nodes from `first` on. */
typedef struct nf_follow_edges_args {
    nf_bfs bfs;
    const int32_t *edges;
    int64_t degree, first;
} nf_follow_edges_args;

NF_SCALAR void nf_follow_edges(const nf_follow_edges_args *a, int64_t i) {
    int64_t place = i / a->degree;
    nf_bfs_node(&a->bfs, a->edges[a->bfs.queue[a->first + place] * a->degree + i - place * a->degree]);
}

NF_SCALAR int32_t nf_first_reached(const int32_t *edges, int64_t degree, const int64_t *reached) {
    for (int64_t j = 0; j < degree && edges[j] >= 0; j++)
        if (reached[edges[j]]) return edges[j];
    return -1;
}

/* An orphan is an unreached node that is to get an edge from a reached one, its adopter. */
typedef struct nf_flag_orphans_args {
    int64_t *flags;
    const int64_t *reached;
    /* Of islands: only their roots are orphans, and nodes with a reached neighbour. NULL takes all. */
    const int64_t *sizes;
    const int32_t *edges;
    int64_t degree;
} nf_flag_orphans_args;

NF_SCALAR void nf_flag_orphans(const nf_flag_orphans_args *a, int64_t i) {
    a->flags[i] = !a->reached[i] && (!a->sizes || a->sizes[i] ||
                                     nf_first_reached(a->edges + i * a->degree, a->degree, a->reached) >= 0);
}

/* A reached neighbour, or else the nearest entry, which is where a beam search towards the orphan starts. */
typedef struct nf_choose_adopters_args {
    uint64_t *keys; /* (adopter, orphan) */
    const int32_t *orphans, *entries, *edges;
    const nf_neighbor *nearest; /* [orphans] among the entries */
    const int64_t *reached;
    int64_t degree;
} nf_choose_adopters_args;

NF_SCALAR void nf_choose_adopters(const nf_choose_adopters_args *a, int64_t i) {
    int32_t adopter = nf_first_reached(a->edges + a->orphans[i] * a->degree, a->degree, a->reached);
    if (adopter < 0) adopter = a->entries[nf_neighbor_id(a->nearest[i])];
    a->keys[i] = nf_pair((uint32_t)adopter, (uint32_t)a->orphans[i]);
}

/* Where an edge to `id` goes: in the slot that has it, or the first free one, or else in `otherwise`. */
NF_SCALAR int64_t nf_slot_for(const int32_t *edges, int64_t degree, int32_t id, int64_t otherwise) {
    for (int64_t slot = 0; slot < degree; slot++)
        if (edges[slot] == id || edges[slot] < 0) return slot;
    return otherwise;
}

/* An edge adopter -> w becomes adopter -> orphan -> w, so that what was reached stays so. `edges` are the
 * adopter's, and `onward` the orphan's. Orphans take turns at the last half of the adopter's edges. */
NF_SCALAR void nf_splice(int32_t *edges, int32_t *onward, int64_t degree, int64_t turn, int32_t orphan) {
    int32_t *edge = edges + nf_slot_for(edges, degree, orphan, degree - 1 - turn % (degree / 2));
    if (*edge >= 0) onward[nf_slot_for(onward, degree, *edge, degree - 1)] = *edge;
    *edge = orphan;
}

/* Each adopter is served at its first key. */
typedef struct nf_splice_orphans_args {
    int32_t *edges;
    const uint64_t *keys;
    int64_t count, degree;
} nf_splice_orphans_args;

NF_SCALAR void nf_splice_orphans(const nf_splice_orphans_args *a, int64_t i) {
    uint64_t adopter = a->keys[i] >> 32;
    if (i > 0 && a->keys[i - 1] >> 32 == adopter) return;
    for (int64_t at = i; at < a->count && a->keys[at] >> 32 == adopter; at++) {
        int32_t orphan = (int32_t)(uint32_t)a->keys[at];
        nf_splice(a->edges + adopter * a->degree, a->edges + orphan * a->degree, a->degree, at - i, orphan);
    }
}

#endif
