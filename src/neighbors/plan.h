/* Choosing how far rows spill for the recall asked, and measuring the recall reached. */
#ifndef NF_NEIGHBORS_PLAN_H
#define NF_NEIGHBORS_PLAN_H

#include "neighbors/exact.h"
#include "neighbors/graph.h"

/* The true neighbours of some random rows. The first half chooses the settings, and the second judges
 * them. */
typedef struct nf_exact_sample {
    int64_t half, k; /* lists have k entries, and usually hold the row itself */
    int32_t *rows;   /* on the host, like the lists */
    nf_neighbor *lists;
} nf_exact_sample;

typedef struct nf_spill_plan {
    nf_spill_rule rule;
    bool reachable; /* otherwise the rule is the widest one tried */
    double pairs;   /* the share of all pairs that will be scored */
    double cells_per_row;
} nf_spill_plan;

/* Picks the sample of so many rows, and leaves its lists to be found. */
NF_CHECKED nf_status nf_draw_sample(nf_call *call, int64_t rows, int64_t k, uint64_t seed,
                                    nf_exact_sample *truth);

NF_CHECKED nf_status nf_sample_exact_lists(nf_call *call, const nf_corpus *corpus, int64_t k, uint64_t seed,
                                           double share, nf_exact_sample *truth);

/* How far the sample's last neighbours are, as a share of the distance to any row: the inverse of the
 * relative contrast. It is 0 under dot, which has no such scale. */
NF_CHECKED nf_status nf_measure_difficulty(nf_call *call, const nf_corpus *corpus,
                                           const nf_exact_sample *truth, double *difficulty);

/* The cells that are nearest to some of the sample's true pairs. Its arrays are in the host's arena. */
typedef struct nf_spill_planner {
    const nf_exact_sample *truth;
    int64_t depth; /* cells known for each row */
    int64_t pairs; /* true neighbours looked at for each */
    nf_neighbor
        *cells; /* [half][depth] for the sampled rows, then [half][pairs][depth] for those neighbours */
    int32_t *place_of;         /* [cells] each one's place among a row's nearest; -1 between uses */
    float *overlaps, *margins; /* [half][pairs] the least at which each pair shares a cell */
} nf_spill_planner;

NF_CHECKED nf_status nf_open_spill_planner(nf_call *call, const nf_source *rows, const nf_corpus *cells,
                                           const nf_exact_sample *truth, nf_spill_planner *self);

/* Predicts recall from the true pairs that would share a cell, and takes the narrowest spill that is enough.
 */
nf_spill_plan nf_plan_spill(const nf_spill_planner *self, double recall);

/* What would bring a graph up to a recall: searching exactly for the nodes whose last neighbour is at `reach`
 * or farther, which are about this share of all. Those that are far from everything miss the most. */
typedef struct nf_shortfall {
    float reach;
    double share;
    double recall; /* without that search */
} nf_shortfall;

/* From the half of the sample that chooses. `lists` are of all the nodes, and may be longer than the
 * sample's. */
NF_CHECKED nf_status nf_measure_shortfall(nf_call *call, const nf_exact_sample *truth, nf_device *home,
                                          const nf_neighbor *lists, int64_t length, double recall,
                                          nf_shortfall *shortfall);

/* Puts the recall of the sample's second half in the graph's report, and warns if it is plainly short of
 * `wanted`. */
NF_CHECKED nf_status nf_report_recall(nf_call *call, const nf_exact_sample *truth, int64_t node_count,
                                      double wanted, nf_graph *graph);

#endif
