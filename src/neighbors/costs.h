/* What each way to a neighbour graph costs for one row, in the time that an exact graph spends on one pair.
 * The figures were measured on an H100 and on two x86 cores, and depend on nothing but the kind of device. */
#ifndef NF_NEIGHBORS_COSTS_H
#define NF_NEIGHBORS_COSTS_H

#include "neighbors/plan.h"

typedef struct nf_graph_costs {
    double rows;
    double partition;    /* finding the cells, each row's nearest, and the sample's true neighbours */
    double cell_pair;    /* a pair within a cell, whose rows are gathered */
    double member;       /* putting a row in one cell */
    double cell_entry;   /* and there, for each entry of its list */
    double row_entry;    /* and for each entry, however many its cells */
    double exact_entry;  /* in an exact search, for each entry */
    double round;        /* of NN-descent over the graph */
    double bounded_pair; /* a pair in an exact search that has a close bound on each row's neighbours */

    /* From this difficulty, rows are taken to need the most cells and rounds. Images have under 0.45, text
     * 0.65 to 0.8, and wide noise 0.9. */
    double great_difficulty;
    /* Refinement must promise to cost at most this share of cells alone. Its gain is the less certain, and it
     * costs far more than planned where the rows do not fit a GPU. */
    double refined_share;
} nf_graph_costs;

nf_graph_costs nf_graph_costs_for(const nf_call *call, const nf_rows *rows);

double nf_cost_of_exact(const nf_graph_costs *costs, int64_t k, bool bounded);

/* Of an exact search for this share of the rows, which cannot score each pair only once. */
double nf_cost_of_searching(const nf_graph_costs *costs, double share);

/* Without the partition. */
double nf_cost_of_cells(const nf_graph_costs *costs, const nf_spill_plan *plan, int64_t k);

double nf_cost_of_round(const nf_graph_costs *costs, int64_t k);

#endif
