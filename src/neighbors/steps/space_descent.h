/* Steps of NN-descent under any metric. In a round each node makes a set of its neighbours and its reverse
 * neighbours, and then measures the members of its members' sets. It changes no list but its own. */
#ifndef NF_NEIGHBORS_STEPS_SPACE_DESCENT_H
#define NF_NEIGHBORS_STEPS_SPACE_DESCENT_H

#include "neighbors/steps/postings.h"
#include "ops/steps/lists.h"

#define NF_SPACE_DESCENT_STEPS(X)                                                                            \
    X(offer_reverse, 1024)                                                                                   \
    X(gather_members, 256)                                                                                   \
    X(propose_members, 8)                                                                                    \
    X(admit_measured, 16)
NF_SPACE_DESCENT_STEPS(NF_DECLARE_STEP)

#define NF_SPACE_DESCENT_HOST_STEPS(X) X(admit_by_gains, 1)
NF_SPACE_DESCENT_HOST_STEPS(NF_DECLARE_STEP)

enum {
    NF_FORWARD_MEMBERS = 20,
    NF_REVERSE_MEMBERS = 12,
    NF_MEMBERS = NF_FORWARD_MEMBERS + NF_REVERSE_MEMBERS
};

/* A node's proposals meet in a hash table, in which it first marks the start of its list as known. */
enum { NF_PROPOSAL_BITS = 11, NF_PROPOSALS = 1 << NF_PROPOSAL_BITS, NF_KNOWN_NEIGHBORS = 256 };

typedef struct nf_member_set {
    int32_t count;
    uint32_t fresh; /* a bit for each member that was none in the round before */
    int32_t members[NF_MEMBERS];
} nf_member_set;

typedef struct nf_member_args {
    const nf_neighbor *lists; /* [nodes][k] */
    int64_t k;
    uint64_t seed;
    int64_t *reverse;    /* [nodes][NF_REVERSE_MEMBERS] hashed slots that keep their nearest offer, or -1 */
    nf_member_set *sets; /* [nodes] zero before the first round */
} nf_offer_reverse_args, nf_gather_members_args;

/* A list gives one member from each of equal stretches. Returns NF_NO_NEIGHBOR in place of the node. */
NF_SCALAR nf_neighbor nf_forward_member(const struct nf_member_args *a, int64_t node, int64_t nth) {
    int64_t first = nth * a->k / NF_FORWARD_MEMBERS, stretch = (nth + 1) * a->k / NF_FORWARD_MEMBERS - first;
    int64_t place = first + nf_random_below(a->seed, (uint64_t)(node * NF_FORWARD_MEMBERS + nth), stretch);
    nf_neighbor member = a->lists[node * a->k + place];
    return nf_neighbor_id(member) == node ? NF_NO_NEIGHBOR : member;
}

NF_SCALAR void nf_offer_reverse(const nf_offer_reverse_args *a, int64_t i) {
    int64_t slot = nf_random_below(~a->seed, (uint64_t)i, NF_REVERSE_MEMBERS);
    for (int64_t nth = 0; nth < NF_FORWARD_MEMBERS; nth++) {
        nf_neighbor member = nf_forward_member(a, i, nth);
        if (member == NF_NO_NEIGHBOR) continue;
        /* With its top bit set, a nearer offer is a lower integer, and any is below -1. */
        uint64_t offer = nf_pair((uint32_t)(member >> 33) | 0x80000000u, (uint32_t)i);
        nf_atomic_min(&a->reverse[(int64_t)nf_neighbor_id(member) * NF_REVERSE_MEMBERS + slot],
                      (int64_t)offer);
    }
}

NF_SCALAR bool nf_is_member(const nf_member_set *set, int32_t id) {
    int found = 0;
    for (int32_t m = 0; m < set->count; m++)
        found |= set->members[m] == id;
    return found;
}

NF_SCALAR void nf_gather_members(const nf_gather_members_args *a, int64_t i) {
    nf_member_set set = {0, 0, {0}};
    for (int64_t nth = 0; nth < NF_MEMBERS; nth++) {
        int32_t id =
            nf_neighbor_id(nth < NF_FORWARD_MEMBERS
                               ? nf_forward_member(a, i, nth)
                               : (uint64_t)a->reverse[i * NF_REVERSE_MEMBERS + nth - NF_FORWARD_MEMBERS]);
        if (id < 0 || nf_is_member(&set, id)) continue;
        if (!nf_is_member(&a->sets[i], id)) set.fresh |= 1u << set.count;
        set.members[set.count++] = id;
    }
    a->sets[i] = set;
}

/* Lists the nodes that node first + i has not measured by way of the same members before, and then -1. */
typedef struct nf_propose_members_args {
    int32_t *proposals; /* [count][NF_PROPOSALS] */
    const nf_member_set *sets;
    const nf_neighbor *lists;
    int64_t k, first;
} nf_propose_members_args;

/* A slot holds -1, a proposed id, or -2 - id for a known one. */
NF_SCALAR void nf_propose_once(int32_t *slots, int32_t id, bool known) {
    uint32_t slot = (uint32_t)id * 0x9e3779b1u >> (32 - NF_PROPOSAL_BITS);
    while (slots[slot] != -1 && slots[slot] != id && slots[slot] != -2 - id)
        slot = (slot + 1) % NF_PROPOSALS;
    if (slots[slot] == -1) slots[slot] = known ? -2 - id : id;
}

NF_SCALAR void nf_propose_members(const nf_propose_members_args *a, int64_t i) {
    int32_t *slots = a->proposals + i * NF_PROPOSALS, count = 0;
    const nf_member_set *own = &a->sets[a->first + i];
    const nf_neighbor *list = a->lists + (a->first + i) * a->k;
    for (int slot = 0; slot < NF_PROPOSALS; slot++)
        slots[slot] = -1;
    for (int64_t j = 0; j < nf_min(a->k, NF_KNOWN_NEIGHBORS) && list[j] != NF_NO_NEIGHBOR; j++)
        nf_propose_once(slots, nf_neighbor_id(list[j]), true);
    for (int32_t m = 0; m < own->count; m++) {
        const nf_member_set *other = &a->sets[own->members[m]];
        uint32_t fresh = own->fresh >> m & 1 ? ~0u : other->fresh;
        if (own->fresh >> m & 1) nf_propose_once(slots, own->members[m], false);
        for (int32_t n = 0; n < other->count; n++)
            if (fresh >> n & 1) nf_propose_once(slots, other->members[n], false);
    }
    for (int slot = 0; slot < NF_PROPOSALS; slot++) {
        int32_t id = slots[slot];
        slots[slot] = -1;
        slots[count] = id < 0 ? -1 : id;
        count += id >= 0;
    }
}

/* List i takes in its measured ids, which end at the first -1. */
typedef struct nf_admit_measured_args {
    nf_neighbor *lists;
    int64_t k, per_row;
    const int32_t *ids;
    const float *distances;
} nf_admit_measured_args;

NF_SCALAR void nf_admit_measured(const nf_admit_measured_args *a, int64_t i) {
    nf_neighbor *list = a->lists + i * a->k;
    for (int64_t j = i * a->per_row; j < (i + 1) * a->per_row && a->ids[j] >= 0; j++) {
        nf_neighbor measured = nf_neighbor_at(a->distances[j], a->ids[j]);
        if (measured < list[a->k - 1]) nf_admit(list, a->k, measured);
    }
}

/* Gives the lists that measuring and admitting would, for sparse nodes [first, first + count). A node's
 * values are spread over a dense row, where a gain (postings.h) costs a fraction of a direct distance. Index
 * i takes every `stride`-th node. */
typedef struct nf_admit_by_gains_args {
    nf_neighbor *lists; /* [nodes][k] */
    const int32_t *ids; /* [count][NF_PROPOSALS] */
    nf_sparse_points points;
    int64_t k, first, count, stride;
    double *spread; /* [stride][width] zeros, before and after */
} nf_admit_by_gains_args;

NF_SCALAR double nf_spread_gain(nf_terms terms, const double *spread, const nf_sparse_points *points,
                                nf_sparse_head head) {
    double gain = 0;
    for (int64_t e = head.start; e < head.start + head.count; e++) {
        double value = spread[points->columns[e]];
        gain += terms == NF_MISMATCHES && value == 0 ? 0 : nf_shared_gain(terms, value, points->values[e]);
    }
    return gain;
}

NF_SCALAR void nf_admit_if_near(const nf_admit_by_gains_args *a, nf_sparse_head own, const double *spread,
                                int32_t id, nf_neighbor *list) {
    const nf_sparse_points *points = &a->points;
    nf_sparse_head other = nf_head_of(points, id);
    nf_terms terms = nf_gain_terms(points->metric);
    double gain = terms == NF_PRODUCTS ? nf_spread_gain(NF_PRODUCTS, spread, points, other)
                                       : nf_spread_gain(terms, spread, points, other);
    /* Here a tie may win. */
    nf_gain_limit limit =
        nf_limit_of(points, own, nextafterf(nf_neighbor_distance(list[a->k - 1]), INFINITY));
    gain -= (double)points->width * own.shift * other.shift;
    if (gain >= limit.slope * nf_low_half(other, points->width) + limit.floor)
        nf_admit(list, a->k, nf_neighbor_at(nf_sparse_distance(points, own, points, other), id));
}

NF_SCALAR void nf_admit_by_gains(const nf_admit_by_gains_args *a, int64_t i) {
    double *spread = a->spread + i * a->points.width;
    for (int64_t item = i; item < a->count; item += a->stride) {
        nf_sparse_head own = nf_head_of(&a->points, a->first + item);
        const int32_t *ids = a->ids + item * NF_PROPOSALS;
        for (int64_t e = own.start; e < own.start + own.count; e++)
            spread[a->points.columns[e]] = a->points.values[e];
        for (int64_t j = 0; j < NF_PROPOSALS && ids[j] >= 0; j++)
            nf_admit_if_near(a, own, spread, ids[j], a->lists + (a->first + item) * a->k);
        for (int64_t e = own.start; e < own.start + own.count; e++)
            spread[a->points.columns[e]] = 0;
    }
}

#endif
