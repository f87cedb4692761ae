/* The cost model of the neighbour graph. */
#include "neighbors/costs.h"

/* A pair's time grows as its columns and this many more. The figures are for rows of USUAL_WIDTH. */
enum { FIXED_COLUMNS = 64, USUAL_WIDTH = 384 };

/* From this width, a GPU's exact search multiplies int8. */
enum { COARSE_WIDTH = 192 };

/* A GPU's partition is many short launches, which take as long as this many pairs however few the rows. */
static const double LAUNCH_PAIRS = 5e9;

/* Rows and their codes of more than this many bytes are taken to be streamed, whatever the GPU. A round then
 * fetches each row dozens of times, and takes so many times as long. */
static const double STREAMED_BYTES = 64e9, STREAMED_ROUND = 40;

/* On a CPU, cells pass over the pairs that an earlier cell held, and cost less than exact search even for a
 * few thousand rows of text. Lists take most of a member's time, and of a round's. */
static nf_graph_costs cpu_costs(double count, double narrow) {
    double lists = (1 + 3 * narrow) / 4;
    return (nf_graph_costs){.rows = count,
                            .partition = 3000,
                            .cell_pair = 0.7,
                            .member = 600 * lists,
                            .cell_entry = 8 * lists,
                            .row_entry = 180 * lists,
                            .exact_entry = 450 * (1 + narrow) / 2,
                            .round = 4400 * lists,
                            .bounded_pair = 1,
                            .great_difficulty = 0.85,
                            .refined_share = 0.95};
}

nf_graph_costs nf_graph_costs_for(const nf_call *call, const nf_rows *rows) {
    double count = (double)rows->count;
    double narrow = (double)(USUAL_WIDTH + FIXED_COLUMNS) / (double)(rows->width + FIXED_COLUMNS);
    if (call->device->number == NF_HOST) return cpu_costs(count, narrow);
    double mixed = (1 + narrow) / 2; /* half of the work reads the rows, and half only the lists */
    bool streamed = count * (double)(nf_row_bytes(rows) + 2 * rows->width) > STREAMED_BYTES;
    return (nf_graph_costs){.rows = count,
                            .partition = 20000 + LAUNCH_PAIRS * narrow / count,
                            .cell_pair = 2.3,
                            .member = 2000 * mixed,
                            .cell_entry = 180 * mixed,
                            .exact_entry = 2200 * mixed,
                            .round = 26000 * mixed * (streamed ? STREAMED_ROUND : 1),
                            .bounded_pair = rows->width >= COARSE_WIDTH ? 0.48 : 0.92,
                            .great_difficulty = 0.55,
                            .refined_share = 0.75};
}

double nf_cost_of_exact(const nf_graph_costs *costs, int64_t k, bool bounded) {
    return costs->rows * (bounded ? costs->bounded_pair : 1) + costs->exact_entry * (double)k;
}

double nf_cost_of_searching(const nf_graph_costs *costs, double share) {
    return fmin(2 * share, 1) * costs->rows;
}

double nf_cost_of_cells(const nf_graph_costs *costs, const nf_spill_plan *plan, int64_t k) {
    return costs->cell_pair * plan->pairs * costs->rows +
           plan->cells_per_row * (costs->member + costs->cell_entry * (double)k) +
           costs->row_entry * (double)k;
}

/* Long lists take more offers. */
double nf_cost_of_round(const nf_graph_costs *costs, int64_t k) {
    return costs->round * (0.8 + (double)k / 160);
}
