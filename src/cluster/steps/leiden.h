/* Steps of the Leiden algorithm. cluster/leiden.c has the method. */
#ifndef NF_CLUSTER_STEPS_LEIDEN_H
#define NF_CLUSTER_STEPS_LEIDEN_H

#include "ops/communities.h"
#include "ops/step.h"

#define NF_LEIDEN_STEPS(X)                                                                                   \
    X(round_weights, 65536)                                                                                  \
    X(sum_rows, 1024)                                                                                        \
    X(find_longest_row, 65536)                                                                               \
    X(add_volumes, 32768)                                                                                    \
    X(advance_moves, 8192)                                                                                   \
    X(choose_singletons, 8192)                                                                               \
    X(join_parts, 8192)                                                                                      \
    X(flag_parts, 32768)                                                                                     \
    X(number_parts, 32768)                                                                                   \
    X(carry_labels, 32768)                                                                                   \
    X(member_lengths, 32768)                                                                                 \
    X(begin_merged_rows, 32768)
NF_LEIDEN_STEPS(NF_DECLARE_STEP)

/* ---- Weights ---- */

/* Makes a value a whole number of units. Only 0 becomes 0, however light the others are. */
typedef struct nf_round_weights_args {
    float *values;
    double units; /* to 1: a power of two */
} nf_round_weights_args;

NF_SCALAR void nf_round_weights(const nf_round_weights_args *a, int64_t i) {
    a->values[i] = (float)nf_max((int64_t)(a->values[i] * a->units), a->values[i] > 0);
}

/* Adds up each row's weights, or only those to nodes with its own label. The graph's rows lie end to end from
 * entry 0, and i counts NF_ENTRIES_PER_STEP entries, so that a hub is shared between threads. */
typedef struct nf_sum_rows_args {
    int64_t *sums; /* [nodes] */
    nf_adjacency graph;
    const int32_t *labels; /* may be NULL */
    int64_t entries;
    float *cut; /* the values, of which those between labels become 0; may be NULL */
} nf_sum_rows_args;

enum { NF_ENTRIES_PER_STEP = 128 };

NF_SCALAR void nf_sum_rows(const nf_sum_rows_args *a, int64_t i) {
    const nf_adjacency *graph = &a->graph;
    int64_t first = i * NF_ENTRIES_PER_STEP, last = nf_min(first + NF_ENTRIES_PER_STEP, a->entries);
    for (int64_t e = first, row = nf_segment_of(graph->begins, graph->nodes, e); e < last; row++) {
        if (graph->ends[row] == e) row = nf_segment_of(graph->begins, graph->nodes, e);
        int64_t sum = 0;
        for (int64_t end = nf_min(graph->ends[row], last); e < end; e++) {
            bool within = !a->labels || a->labels[graph->columns[e]] == a->labels[row];
            sum += nf_weight_at(graph, e) & -(int64_t)within;
            if (a->cut) a->cut[e] *= (float)within;
        }
        if (graph->begins[row] >= first && graph->ends[row] <= last)
            a->sums[row] += sum;
        else
            nf_atomic_add(&a->sums[row], sum);
    }
}

typedef struct nf_find_longest_row_args {
    int64_t *longest;
    const int64_t *begins, *ends;
} nf_find_longest_row_args;

NF_SCALAR void nf_find_longest_row(const nf_find_longest_row_args *a, int64_t i) {
    nf_atomic_max(a->longest, a->ends[i] - a->begins[i]);
}

/* Adds node i's amount, or 1 where `amounts` is NULL, to its community's. NULL `labels` make one of all. */
typedef struct nf_add_volumes_args {
    int64_t *volumes;
    const int64_t *amounts;
    const int32_t *labels;
} nf_add_volumes_args;

NF_SCALAR void nf_add_volumes(const nf_add_volumes_args *a, int64_t i) {
    nf_atomic_add(&a->volumes[a->labels ? a->labels[i] : 0], a->amounts ? a->amounts[i] : 1);
}

/* ---- Rounds ---- */

enum { NF_ROUNDS = 8 };

/* In a sweep, seat i offers each of NF_ROUNDS consecutive nodes one round, starting from a random one. */
typedef struct nf_sweep_round {
    int64_t nodes, number; /* of the round in its sweep; NF_ROUNDS chooses no nodes */
    uint64_t seed;         /* the sweep's */
    int32_t *chosen;       /* [seats] */
    const int32_t *targets;
    int32_t *labels;
    int64_t *volumes;
    const int64_t *degrees;
    uint8_t *active;
} nf_sweep_round;

/* The node of seat i, if it is active. */
NF_SCALAR int32_t nf_seated(const nf_sweep_round *r, int64_t i) {
    int64_t node = i * NF_ROUNDS + (int64_t)((nf_random(r->seed, i) + (uint64_t)r->number) % NF_ROUNDS);
    return r->number < NF_ROUNDS && node < r->nodes && r->active[node] ? (int32_t)node : -1;
}

/* Makes seat i's move of the last round, and chooses its next node. A node that goes alone takes the label
 * nodes + itself. It stays active, since others moved at the same time. */
typedef struct nf_advance_moves_args {
    nf_sweep_round round;
    int64_t *moves; /* counts them */
} nf_advance_moves_args;

NF_SCALAR void nf_advance_moves(const nf_advance_moves_args *a, int64_t i) {
    const nf_sweep_round *r = &a->round;
    int32_t node = r->number > 0 ? r->chosen[i] : -1;
    if (node >= 0) {
        int32_t to = r->targets[i] == NF_ALONE ? (int32_t)(r->nodes + node) : r->targets[i];
        if (to != r->labels[node]) {
            nf_atomic_add(&r->volumes[r->labels[node]], -r->degrees[node]);
            nf_atomic_add(&r->volumes[to], r->degrees[node]);
            r->labels[node] = to;
            r->active[node] = 1;
            a->moves[i]++;
        }
    }
    r->chosen[i] = node = nf_seated(r, i);
    if (node >= 0) r->active[node] = 0;
}

/* In refinement, the active nodes are the singletons. One that is chosen cannot be joined in that round, so
 * none joins a node that then leaves, and every part is connected. */
typedef struct nf_choose_singletons_args {
    nf_sweep_round round;
} nf_choose_singletons_args;

NF_SCALAR void nf_choose_singletons(const nf_choose_singletons_args *a, int64_t i) {
    int32_t node = a->round.chosen[i] = nf_seated(&a->round, i);
    if (node >= 0) a->round.labels[node] = NF_ALONE;
}

typedef struct nf_join_parts_args {
    nf_sweep_round round;
} nf_join_parts_args;

NF_SCALAR void nf_join_parts(const nf_join_parts_args *a, int64_t i) {
    const nf_sweep_round *r = &a->round;
    int32_t node = r->chosen[i];
    if (node < 0) return;
    int32_t to = r->targets[i];
    r->labels[node] = to == NF_ALONE ? node : to;
    if (to == NF_ALONE) return;
    nf_atomic_add(&r->volumes[to], r->degrees[node]);
    r->active[node] = 0;
    nf_atomic_store_byte(&r->active[to], 0);
}

/* ---- Aggregation ---- */

/* A part is labelled with the node that the others joined. */
typedef struct nf_flag_parts_args {
    int64_t *flags;
    const int32_t *parts;
} nf_flag_parts_args;

NF_SCALAR void nf_flag_parts(const nf_flag_parts_args *a, int64_t i) {
    a->flags[i] = a->parts[i] == i;
}

/* Numbers the parts from 0, in place, and finds the first in each community. */
typedef struct nf_number_parts_args {
    int32_t *parts;
    int64_t *firsts;        /* [communities] lowered */
    const int64_t *numbers; /* the scan of the flags */
    const int32_t *labels;
} nf_number_parts_args;

NF_SCALAR void nf_number_parts(const nf_number_parts_args *a, int64_t i) {
    if (a->parts[i] == i) nf_atomic_min(&a->firsts[a->labels[i]], a->numbers[i]);
    a->parts[i] = (int32_t)a->numbers[a->parts[i]];
}

/* Labels each part with the first of its community. */
typedef struct nf_carry_labels_args {
    int32_t *to; /* [parts] */
    const int64_t *firsts, *numbers;
    const int32_t *labels;
} nf_carry_labels_args;

NF_SCALAR void nf_carry_labels(const nf_carry_labels_args *a, int64_t i) {
    if (a->numbers[i + 1] > a->numbers[i]) a->to[a->numbers[i]] = (int32_t)a->firsts[a->labels[i]];
}

typedef struct nf_member_lengths_args {
    int64_t *lengths;
    const int64_t *begins, *ends;
    const int32_t *members;
} nf_member_lengths_args;

NF_SCALAR void nf_member_lengths(const nf_member_lengths_args *a, int64_t i) {
    a->lengths[i] = a->ends[a->members[i]] - a->begins[a->members[i]];
}

/* As in nf_contract_job. */
typedef struct nf_begin_merged_rows_args {
    int64_t *begins, *longest;
    const int64_t *starts, *places;
} nf_begin_merged_rows_args;

NF_SCALAR void nf_begin_merged_rows(const nf_begin_merged_rows_args *a, int64_t i) {
    a->begins[i] = a->places[a->starts[i]];
    nf_atomic_max(a->longest, a->places[a->starts[i + 1]] - a->begins[i]);
}

#endif
