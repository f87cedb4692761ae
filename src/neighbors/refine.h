/* Refinement: rounds of NN-descent over the graph that the cells gave. */
#ifndef NF_NEIGHBORS_REFINE_H
#define NF_NEIGHBORS_REFINE_H

#include "neighbors/builder.h"
#include "neighbors/steps/refine.h"

/* No device refines shorter lists, and longer ones would fill their filters. */
enum { NF_SHORTEST_REFINED = 24, NF_LONGEST_REFINED = 400 };

/* Lists have spare entries while they are refined: a near miss is often the way to a true neighbour. */
static inline int64_t nf_refined_length(const nf_builder *builder) {
    nf_join_shape shape = nf_join_shape_on(builder->call->device->number);
    return nf_max(builder->k + shape.slots / 2, shape.size - shape.slots);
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
    nf_met met; /* on the host */
} nf_refinement;

/* Makes the offers of some of the sets. */
NF_CHECKED nf_status nf_join_sets(const nf_refinement *self, nf_share sets);

/* Measures the offers to some of the nodes directly, and merges them into those nodes' lists. */
NF_CHECKED nf_status nf_take_offers(const nf_refinement *self, nf_share nodes);

#endif
