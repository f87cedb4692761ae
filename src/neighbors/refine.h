/* Refinement: rounds of NN-descent over the graph that the cells gave. */
#ifndef NF_NEIGHBORS_REFINE_H
#define NF_NEIGHBORS_REFINE_H

#include "neighbors/builder.h"
#include "neighbors/steps/refine.h"

/* Lists are this much longer while they are refined: a near miss is often the way to a true neighbour. */
enum { NF_SPARE_ENTRIES = 16 };

/* Longer lists would fill their filters. */
enum { NF_LONGEST_REFINED = 400 };

static inline int64_t nf_refined_length(int64_t k) {
    return nf_max(k + NF_SPARE_ENTRIES, NF_FORWARD);
}

/* ---- refine.c ---- */

/* Refines the builder's lists until they reach the recall asked, or it is cheaper to search exactly for the
 * nodes whose last wanted neighbour is at `*reach` or farther. All ranks call it together. */
NF_CHECKED nf_status nf_refine(nf_builder *builder, const nf_exact_sample *truth, double share, float *reach);

/* ---- joins.c: the two halves of a round, for rows that the device holds packed or for any others ---- */

typedef struct nf_refinement {
    nf_call *call;
    nf_corpus corpus;
    nf_device *home; /* of the round's arrays: the call's device where the corpus is packed, else its host */
    nf_round round;
} nf_refinement;

/* Makes the offers of some of the sets. */
NF_CHECKED nf_status nf_join_sets(const nf_refinement *self, nf_share sets);

/* Measures the offers to some of the nodes directly, and merges them into those nodes' lists. */
NF_CHECKED nf_status nf_take_offers(const nf_refinement *self, nf_share nodes);

#endif
