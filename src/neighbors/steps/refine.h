/* The steps around the local join of a whole graph. */
#ifndef NF_NEIGHBORS_STEPS_REFINE_H
#define NF_NEIGHBORS_STEPS_REFINE_H

#include "ops/join.h"
#include "ops/step.h"

#define NF_REFINE_STEPS(X)                                                                                   \
    X(draw_reverse, 16384)                                                                                   \
    X(list_members, 16384)                                                                                   \
    X(fill_filters, 16384)                                                                                   \
    X(offered_ids, 1024)                                                                                     \
    X(admit_offers, 1024)
NF_REFINE_STEPS(NF_DECLARE_STEP)

#define NF_REFINE_HOST_STEPS(X)                                                                              \
    X(renumber_members, 16384)                                                                               \
    X(merge_offers, 16384)
NF_REFINE_HOST_STEPS(NF_DECLARE_STEP)

/* A node's set is the head of its list, and as many reverse neighbours as take a slot each. Steps count
 * places in the greatest shape, which spares a GPU a division, and pass over those that the round's lacks. */
enum { NF_FORWARD = NF_JOIN_SIZE - NF_OFFER_SLOTS };

typedef struct nf_round {
    int64_t number;
    uint64_t seed;
    nf_join_shape shape;
    int64_t length, forward; /* of a list, and of its head */
    nf_neighbor *lists;      /* [nodes][length] */
    const int32_t *order;    /* [nodes] the node of each set; near nodes are near in it */
    int32_t *sets;           /* [nodes][size] */
    nf_join_filter *filters; /* [nodes] */
    int64_t *offers;         /* [nodes][slots] until the sets are listed, the reverse neighbours */
} nf_round;

typedef nf_round nf_draw_reverse_args, nf_list_members_args, nf_fill_filters_args;

/* A node asks to be in the sets of `forward` of its neighbours; i counts those. Each round goes on through a
 * long list from where the last one stopped. A slot goes to the node that ranks the set's owner highest. */
NF_SCALAR void nf_draw_reverse(const nf_round *a, int64_t i) {
    if (i % NF_FORWARD >= a->forward) return;
    int32_t node = a->order[i / NF_FORWARD];
    uint32_t rank = (uint32_t)(a->number * a->forward + i % NF_FORWARD) % (uint32_t)a->length;
    nf_neighbor entry = a->lists[node * a->length + rank];
    int64_t owner = nf_neighbor_id(entry);
    if (owner < 0 || nf_neighbor_as(entry, node) <= a->lists[owner * a->length + a->forward - 1]) return;
    int64_t slot = nf_offer_slot(nf_join_hash(~a->seed, node), a->shape.slots);
    nf_atomic_min(&a->offers[owner * a->shape.slots + slot], (int64_t)nf_pair(rank, (uint32_t)node));
}

/* i counts members. */
NF_SCALAR void nf_list_members(const nf_round *a, int64_t i) {
    int64_t set = i / NF_JOIN_SIZE, place = i % NF_JOIN_SIZE, slot = place - a->forward;
    if (place >= a->shape.size) return;
    int64_t node = a->order[set];
    a->sets[set * a->shape.size + place] = slot < 0 ? nf_neighbor_id(a->lists[node * a->length + place])
                                           : slot < a->shape.slots
                                               ? nf_offered_id(a->offers[node * a->shape.slots + slot])
                                               : -1;
}

NF_SCALAR void nf_set_bit(uint32_t *words, uint32_t bit) { // NOLINT(readability-non-const-parameter)
#ifdef __CUDA_ARCH__
    atomicOr(words + bit / 32, UINT32_C(1) << bit % 32);
#else
    __atomic_fetch_or(words + bit / 32, UINT32_C(1) << bit % 32, __ATOMIC_RELAXED);
#endif
}

/* The filters are zero at first; i counts the lists' entries. */
NF_SCALAR void nf_fill_filters(const nf_round *a, int64_t i) {
    int64_t node = i / a->length;
    nf_neighbor entry = a->lists[i];
    if (entry != NF_NO_NEIGHBOR)
        nf_set_bit(a->filters[node].known, nf_known_bit(nf_join_hash(a->seed, nf_neighbor_id(entry))));
    if (i + 1 == (node + 1) * a->length) a->filters[node].reach = nf_neighbor_distance(entry);
}

/* ---- From offers to neighbours ---- */

/* Those offered to row i, then -1. */
typedef struct nf_offered_ids_args {
    int32_t *ids; /* [rows][slots] */
    const int64_t *offers;
    int64_t slots;
} nf_offered_ids_args;

NF_SCALAR void nf_offered_ids(const nf_offered_ids_args *a, int64_t i) {
    int64_t next = i * a->slots, end = next + a->slots;
    for (int64_t slot = next; slot < end; slot++)
        if (a->offers[slot] != NF_NO_OFFER) a->ids[next++] = nf_offered_id(a->offers[slot]);
    while (next < end)
        a->ids[next++] = -1;
}

/* Inserts them at their direct distances. The filter has seen to it that none is in the list already. */
typedef struct nf_admit_offers_args {
    nf_neighbor *lists;
    const int32_t *ids;
    const float *distances;
    int64_t length, slots;
} nf_admit_offers_args;

NF_SCALAR void nf_admit_offers(const nf_admit_offers_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->length;
    for (int64_t n = i * a->slots; n < (i + 1) * a->slots && a->ids[n] >= 0; n++) {
        nf_neighbor fresh = nf_neighbor_at(a->distances[n], a->ids[n]);
        int64_t place = a->length - 1;
        if (fresh >= list[place]) continue;
        for (; place > 0 && list[place - 1] > fresh; place--)
            list[place] = list[place - 1];
        list[place] = fresh;
    }
}

/* ---- Batches ---- */

/* Replaces each node by its place among those of a batch, which have a bit each in `taken`. */
typedef struct nf_renumber_members_args {
    int32_t *to;
    const int32_t *from;
    const uint64_t *taken;
    const int32_t *before; /* for each word of `taken`, the bits in earlier words */
} nf_renumber_members_args;

NF_SCALAR void nf_renumber_members(const nf_renumber_members_args *a, int64_t i) {
    int32_t node = a->from[i], place = node < 0 ? -1 : a->before[node / 64];
    if (node >= 0)
        for (uint64_t bits = a->taken[node / 64] & ((UINT64_C(1) << node % 64) - 1); bits; bits &= bits - 1)
            place++;
    a->to[i] = place;
}

/* Gives a batch's offers to their nodes; i counts slots. */
typedef struct nf_merge_offers_args {
    int64_t *offers;
    const int64_t *found;
    const int32_t *nodes;
    int64_t slots;
} nf_merge_offers_args;

NF_SCALAR void nf_merge_offers(const nf_merge_offers_args *a, int64_t i) {
    if (a->found[i] != NF_NO_OFFER)
        nf_atomic_min(&a->offers[a->nodes[i / a->slots] * a->slots + i % a->slots], a->found[i]);
}

#endif
