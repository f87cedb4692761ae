/* The steps that choose rows for centres: the best few of each problem, and k-means++. */
#ifndef NF_KMEANS_STEPS_SEEDING_H
#define NF_KMEANS_STEPS_SEEDING_H

#include "kmeans/steps/parts.h"

#define NF_SEEDING_STEPS(X)                                                                                  \
    X(farthest_keys, 16384)                                                                                  \
    X(rekey_by_segment, 8192)                                                                                \
    X(take_least, 8192)                                                                                      \
    X(lower_potentials, 8192)                                                                                \
    X(draw_odds, 16384)                                                                                      \
    X(draw_candidates, 1024)                                                                                 \
    X(add_gains, 8192)                                                                                       \
    X(score_candidates, 1024)                                                                                \
    X(take_candidates, 8192)
NF_SEEDING_STEPS(NF_DECLARE_STEP)

/* ---- The best few of each problem: sort by merit, rekey, sort by problem, take the least ---- */

/* Keys that sort the rows farthest first. */
typedef struct nf_farthest_keys_args {
    nf_neighbor *keys;
    nf_costs costs;
} nf_farthest_keys_args;

NF_SCALAR void nf_farthest_keys(const nf_farthest_keys_args *a, int64_t i) {
    a->keys[i] = nf_neighbor_at(nf_can_gain(&a->costs, i) ? -(float)a->costs.distances[i] : 0, (int32_t)i);
}

/* (the segment of key i's id, i) */
typedef struct nf_rekey_by_segment_args {
    uint64_t *by_segment;
    const nf_neighbor *keys;
    const int64_t *starts;
    int64_t segments;
} nf_rekey_by_segment_args;

NF_SCALAR void nf_rekey_by_segment(const nf_rekey_by_segment_args *a, int64_t i) {
    a->by_segment[i] =
        nf_pair((uint32_t)nf_segment_of(a->starts, a->segments, nf_neighbor_id(a->keys[i])), (uint32_t)i);
}

typedef struct nf_take_least_args {
    nf_neighbor *least; /* [segments][each] */
    const nf_neighbor *keys;
    const uint64_t *by_segment; /* NULL where there is one segment */
    const int64_t *starts;
    int64_t each;
} nf_take_least_args;

NF_SCALAR void nf_take_least(const nf_take_least_args *a, int64_t i) {
    int64_t segment = i / a->each, place = a->starts[segment] + i % a->each;
    if (place >= a->starts[segment + 1])
        a->least[i] = NF_NO_NEIGHBOR;
    else
        a->least[i] = a->keys[a->by_segment ? (uint32_t)a->by_segment[place] : place];
}

/* ---- Seeding. A row's potential is its cost at the nearest centre so far. ---- */

typedef struct nf_seeding {
    double *potentials; /* [rows] */
    int64_t *greatest;  /* [problems] nf_double_key of the greatest potential */
    int64_t *odds;      /* [rows + 1] potentials in fixed point, then their running sum */
    int64_t rows_each;  /* per problem */
} nf_seeding;

/* A potential as a share of its problem's greatest, out of 2^30. */
NF_SCALAR int64_t nf_fixed_potential(const nf_seeding *seeding, int64_t row, double potential) {
    if (potential <= 0) return 0;
    return (int64_t)ceil(potential / nf_key_double(seeding->greatest[row / seeding->rows_each]) * 0x1p30);
}

/* Without distances, every row starts with its weight as its potential. */
typedef struct nf_lower_potentials_args {
    nf_seeding seeding;
    nf_costs costs;
    bool replace;
} nf_lower_potentials_args;

NF_SCALAR void nf_lower_potentials(const nf_lower_potentials_args *a, int64_t i) {
    const nf_costs *costs = &a->costs;
    int64_t row = costs->first + i;
    double cost = nf_can_gain(costs, i) ? nf_cost(costs, i) : 0;
    if (!a->replace) cost = fmin(cost, a->seeding.potentials[row]);
    a->seeding.potentials[row] = cost;
    nf_atomic_max(&a->seeding.greatest[row / a->seeding.rows_each], nf_double_key(cost));
}

typedef nf_seeding nf_draw_odds_args;

NF_SCALAR void nf_draw_odds(const nf_seeding *a, int64_t row) {
    a->odds[row] = nf_fixed_potential(a, row, a->potentials[row]);
}

/* `each` rows of every problem, with odds in proportion to their potentials. A draw is a share of the total,
 * so potentials that differ by rounding, as between float32 and float64, give the same row. */
typedef struct nf_draw_candidates_args {
    int32_t *picks, *problem_of;
    nf_seeding seeding;
    int64_t each;
    uint64_t seed;
} nf_draw_candidates_args;

NF_SCALAR void nf_draw_candidates(const nf_draw_candidates_args *a, int64_t i) {
    int64_t problem = i / a->each, rows = a->seeding.rows_each;
    const int64_t *odds = a->seeding.odds + problem * rows;
    int64_t total = odds[rows] - odds[0];
    double draw = nf_uniform(a->seed, (uint64_t)(i % a->each));
    int64_t row =
        total ? nf_segment_of(odds, rows, odds[0] + nf_min((int64_t)(draw * (double)total), total - 1))
              : (int64_t)(draw * (double)rows);
    a->picks[i] = (int32_t)(problem * rows + row);
    a->problem_of[i] = (int32_t)problem;
}

/* Credits each row's nearest candidate with the potential that it would remove. */
typedef struct nf_add_gains_args {
    int64_t *gains;
    const int32_t *labels;
    nf_seeding seeding;
    nf_costs costs;
} nf_add_gains_args;

NF_SCALAR void nf_add_gains(const nf_add_gains_args *a, int64_t i) {
    int64_t row = a->costs.first + i;
    int64_t gain = nf_fixed_potential(&a->seeding, row, a->seeding.potentials[row] - nf_cost(&a->costs, i));
    if (gain) nf_atomic_add(&a->gains[a->labels[i]], gain);
}

/* Keys that sort candidates best first. A gain shrinks as the candidate's potential would if the nearest
 * better candidate became a centre, so that one round does not put two centres where one is needed. */
typedef struct nf_score_candidates_args {
    nf_neighbor *keys;
    const int64_t *gains;
    const nf_neighbor *rivals; /* [candidates][rival_count], nearest first */
    int64_t rival_count;
    const int32_t *picks;
    const double *potentials;
    const float *weights;
    bool squared; /* distances are squares already, as under cosine */
} nf_score_candidates_args;

NF_SCALAR void nf_score_candidates(const nf_score_candidates_args *a, int64_t i) {
    double gain = (double)a->gains[i];
    for (int64_t r = 0; r < a->rival_count && gain > 0; r++) {
        nf_neighbor rival = a->rivals[i * a->rival_count + r];
        int32_t id = nf_neighbor_id(rival), row = a->picks[i];
        if (id < 0 || a->gains[id] < a->gains[i] || (a->gains[id] == a->gains[i] && id >= i)) continue;
        double distance = nf_neighbor_distance(rival);
        double cost =
            (a->weights ? (double)a->weights[row] : 1) * (a->squared ? distance : distance * distance);
        gain *= fmin(cost / a->potentials[row], 1.0);
        break;
    }
    a->keys[i] = nf_neighbor_at(-(float)gain, (int32_t)i);
}

/* Records the rows of the `each` leading candidates of every problem as its next centres. */
typedef struct nf_take_candidates_args {
    int32_t *taken;           /* [problems][each] */
    int32_t *chosen;          /* [problems][clusters] */
    const nf_neighbor *least; /* NULL takes every candidate */
    const int32_t *picks;
    const int32_t *origins; /* the set's row for each of the sample's; NULL where they are the same */
    int64_t each, clusters, so_far;
} nf_take_candidates_args;

NF_SCALAR void nf_take_candidates(const nf_take_candidates_args *a, int64_t i) {
    a->taken[i] = a->picks[a->least ? nf_neighbor_id(a->least[i]) : i];
    a->chosen[i / a->each * a->clusters + a->so_far + i % a->each] =
        a->origins ? a->origins[a->taken[i]] : a->taken[i];
}

#endif
