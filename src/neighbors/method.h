/* The planner: exact search, cells, or thin cells and then refinement. A plan depends on the rows, the
 * options and the kind of device, never on the memory. */
#ifndef NF_NEIGHBORS_METHOD_H
#define NF_NEIGHBORS_METHOD_H

#include "neighbors/builder.h"

/* Then they stand, whatever recall they reach. */
static inline bool nf_settings_given(const nf_graph_options *options) {
    return options->n_cells || options->overlap;
}

typedef struct nf_method {
    int64_t cells; /* 0 for exact search, which nf_choose_spill may yet prefer once it has seen the rows */
    bool descends; /* within each cell */
} nf_method;

nf_method nf_choose_method(const nf_builder *builder);

/* Whether cells still look worth making, once the sample has shown how hard the rows are. */
NF_CHECKED nf_status nf_cells_may_pay(const nf_builder *builder, const nf_exact_sample *truth, bool *may_pay);

/* How many cells to search, with this overlap, for bounds on an exact search; 0 where that would not pay. */
enum { NF_BOUNDING_OVERLAP = 3 };
int64_t nf_cells_to_bound_search(const nf_builder *builder, bool partitioned);

/* Leaves the plan's overlap 0 where exact search is the cheapest. `length` is that of the lists, which is
 * more than the builder's where they are to be refined. */
NF_CHECKED nf_status nf_choose_spill(const nf_builder *builder, const nf_corpus *centres,
                                     const nf_exact_sample *truth, nf_spill_plan *plan, int64_t *length);

#endif
