/* Steps that turn lists of the k nearest into the pairs within a radius. */
#ifndef NF_NEIGHBORS_STEPS_RADIUS_H
#define NF_NEIGHBORS_STEPS_RADIUS_H

#include "ops/jobs.h"
#include "ops/step.h"

#define NF_RADIUS_STEPS(X)                                                                                   \
    X(fill_reach, 65536)                                                                                     \
    X(slot_buckets, 16384)                                                                                   \
    X(count_close, 2048)                                                                                     \
    X(collect_close, 2048)
NF_RADIUS_STEPS(NF_DECLARE_STEP)

typedef struct nf_close_pair {
    int32_t query, id;
    float distance;
} nf_close_pair;

/* What rows on the device are called in pairs: ids[i], or first + i where that is NULL. */
typedef struct nf_row_numbers {
    const int32_t *ids;
    int64_t first;
} nf_row_numbers;

NF_SCALAR int32_t nf_row_number(const nf_row_numbers *numbers, int64_t i) {
    return numbers->ids ? numbers->ids[i] : (int32_t)(numbers->first + i);
}

typedef struct nf_fill_reach_args {
    float *reach;
    float radius;
} nf_fill_reach_args;

NF_SCALAR void nf_fill_reach(const nf_fill_reach_args *a, int64_t i) {
    a->reach[i] = a->radius;
}

/* The bucket of each slot, where the buckets lie end to end. */
typedef struct nf_slot_buckets_args {
    int32_t *probes;
    const int64_t *starts;
    int64_t buckets;
} nf_slot_buckets_args;

NF_SCALAR void nf_slot_buckets(const nf_slot_buckets_args *a, int64_t i) {
    a->probes[i] = (int32_t)nf_segment_of(a->starts, a->buckets, i);
}

typedef struct nf_close_lists {
    const nf_neighbor *lists;
    int64_t k;
    float radius;
    bool complete; /* even a full list holds all that is wanted */
    bool skips_self;
    nf_row_numbers queries, candidates;
    /* For each query, its pairs; or NF_FULL_LIST, if it must be searched for again. Then their prefix sums.
     */
    int64_t *tallies;
} nf_close_lists;

#define NF_FULL_LIST (INT64_C(1) << 32)

NF_SCALAR bool nf_is_close(nf_neighbor neighbor, float radius) {
    return neighbor != NF_NO_NEIGHBOR && nf_neighbor_distance(neighbor) <= radius;
}

/* Counts query i's pairs, and writes them unless `pairs` is NULL. */
NF_SCALAR int64_t nf_list_pairs(const nf_close_lists *a, int64_t i, nf_close_pair *pairs) {
    const nf_neighbor *list = a->lists + i * a->k;
    int64_t count = 0;
    for (int64_t j = 0; j < a->k && nf_is_close(list[j], a->radius); j++) {
        nf_close_pair pair = {nf_row_number(&a->queries, i),
                              nf_row_number(&a->candidates, nf_neighbor_id(list[j])),
                              nf_neighbor_distance(list[j])};
        if (a->skips_self && pair.id == pair.query) continue;
        if (pairs) pairs[count] = pair;
        count++;
    }
    return count;
}

typedef nf_close_lists nf_count_close_args;

NF_SCALAR void nf_count_close(const nf_close_lists *a, int64_t i) {
    bool full = !a->complete && nf_is_close(a->lists[(i + 1) * a->k - 1], a->radius);
    a->tallies[i] = full ? NF_FULL_LIST : nf_list_pairs(a, i, NULL);
}

typedef struct nf_collect_close_args {
    nf_close_lists found;
    nf_close_pair *pairs;
    const int32_t *probes;                        /* may be NULL */
    int32_t *full_picks, *full_ids, *full_probes; /* of the queries whose lists are full */
} nf_collect_close_args;

NF_SCALAR void nf_collect_close(const nf_collect_close_args *a, int64_t i) {
    int64_t before = a->found.tallies[i], place = before / NF_FULL_LIST;
    if (a->found.tallies[i + 1] - before < NF_FULL_LIST) {
        nf_list_pairs(&a->found, i, a->pairs + before % NF_FULL_LIST);
        return;
    }
    a->full_picks[place] = (int32_t)i;
    a->full_ids[place] = nf_row_number(&a->found.queries, i);
    if (a->probes) a->full_probes[place] = a->probes[i];
}

#endif
