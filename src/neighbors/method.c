/* Choosing how to build a graph: first from its size alone, and then from a sample's neighbours. */
#include "neighbors/method.h"

#include "neighbors/costs.h"
#include "neighbors/refine.h"

/* A cell holds this many rows before the spill, and more where N is so large that finding a row's cells would
 * cost more than searching them. */
enum { CELL_ROWS = 256, CELL_ROWS_PER_NEIGHBOR = 8, FEWEST_CELLS = 32 };
static const double CELLS_PER_ROOT_ROW = 4;

/* NN-descent likes few, large cells, and is the quicker once a cell has about this many rows. On a CPU it
 * overtakes exact search at about 25,000 rows of 784 columns, and 80,000 of 128. */
enum { DESCENT_CELLS = 24, DESCENT_CELL_ROWS = 4096, CPU_DESCENT_ROWS = 1 << 16, GPU_DESCENT_ROWS = 1 << 21 };

/* Before the rows are seen, each is taken to need this many cells, as images do. Text needs more. */
enum { USUAL_CELLS_PER_ROW = 3 };

/* The share of the cells' misses that is left after so many rounds of refinement. That is on text, with room
 * for the error of measuring it, and provided that the cells found most. */
static const double MISSES_LEFT[] = {1, 0.5, 0.29, 0.2}, LEAST_RECALL_TO_REFINE = 0.85;
enum { SPILLS = sizeof MISSES_LEFT / sizeof *MISSES_LEFT };

static int64_t count_cells(const nf_builder *builder) {
    if (builder->options->n_cells) return nf_min(builder->options->n_cells, builder->count);
    if (builder->options->local == NF_LOCAL_NN_DESCENT)
        return nf_clamp(builder->count / DESCENT_CELL_ROWS, 1, DESCENT_CELLS);
    return nf_min(builder->count / nf_max(CELL_ROWS, CELL_ROWS_PER_NEIGHBOR * builder->k),
                  (int64_t)(CELLS_PER_ROOT_ROW * sqrt((double)builder->count)));
}

static double cost_of_thin_cells(const nf_builder *builder, const nf_graph_costs *costs, int64_t cells,
                                 double overlap) {
    nf_spill_plan plan = {.pairs = overlap * overlap / (double)cells, .cells_per_row = overlap};
    return nf_cost_of_cells(costs, &plan, builder->k);
}

/* Of an exact search, with bounds from cells whose partition costs this much more. */
static double cost_of_bounded(const nf_builder *builder, const nf_graph_costs *costs, int64_t cells,
                              double partition) {
    return partition + cost_of_thin_cells(builder, costs, cells, NF_BOUNDING_OVERLAP) +
           nf_cost_of_exact(costs, builder->k, true);
}

static bool may_repay_partition(const nf_builder *builder, int64_t cells) {
    if (cells < FEWEST_CELLS) return false;
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    return builder->call->internal.graph_rounds ||
           costs.partition + cost_of_thin_cells(builder, &costs, cells, USUAL_CELLS_PER_ROW) <
               nf_cost_of_exact(&costs, builder->k, false);
}

nf_method nf_choose_method(const nf_builder *builder) {
    const nf_graph_options *options = builder->options;
    const nf_method exact = {0, false};
    int64_t resumed = builder->checkpoint.plan.centres.count, cells = count_cells(builder);
    bool given = nf_settings_given(options);
    if (builder->checkpoint.resumed) return resumed ? (nf_method){resumed, builder->descends} : exact;
    if (builder->k == 1 || builder->count <= builder->k || (options->recall == 1 && !given)) return exact;
    if (options->local == NF_LOCAL_NN_DESCENT) return (nf_method){cells, true};
    if (given ? cells <= nf_max(options->overlap, 1) : !may_repay_partition(builder, cells)) return exact;

    int64_t crossover = builder->call->device->number == NF_HOST ? CPU_DESCENT_ROWS : GPU_DESCENT_ROWS;
    bool large = builder->count / cells * nf_max(options->overlap, 2) >= crossover;
    return (nf_method){cells, large && options->local == NF_LOCAL_AUTO};
}

int64_t nf_cells_to_bound_search(const nf_builder *builder, bool partitioned) {
    int64_t cells = count_cells(builder);
    if (cells < FEWEST_CELLS || nf_settings_given(builder->options) ||
        builder->options->local == NF_LOCAL_NN_DESCENT)
        return 0;
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    bool pays = cost_of_bounded(builder, &costs, cells, partitioned ? 0 : costs.partition) <
                nf_cost_of_exact(&costs, builder->k, false);
    return pays || builder->call->internal.graph_rounds ? cells : 0;
}

/* Plan r is for r rounds of refinement. */
static nf_status choose_cheapest(const nf_builder *builder, const nf_spill_plan *plans, nf_spill_plan *plan,
                                 int64_t *length) {
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    int64_t longer = nf_refined_length(builder->k), forced = builder->call->internal.graph_rounds;
    double exact = fmin(nf_cost_of_exact(&costs, builder->k, false),
                        cost_of_bounded(builder, &costs, count_cells(builder), 0));
    double alone = plans[0].reachable ? nf_cost_of_cells(&costs, plans, builder->k) : INFINITY,
           refined = INFINITY;
    const nf_spill_plan *thin = &plans[SPILLS - 1];
    for (int rounds = 1; rounds < SPILLS && longer <= NF_LONGEST_REFINED; rounds++) {
        double cost =
            nf_cost_of_cells(&costs, &plans[rounds], longer) + rounds * nf_cost_of_round(&costs, longer);
        if (!plans[rounds].reachable || cost >= refined) continue;
        refined = cost;
        thin = &plans[rounds];
    }

    *plan = (nf_spill_plan){0};
    if (forced ? forced > 0 : refined < fmin(alone, exact)) {
        *plan = *thin;
        *length = longer;
    } else if (forced || alone < exact) {
        *plan = plans[0];
    }
    return nf_tell(builder->call, NF_NOTE,
                   "beside exact search, cells should cost %.2g, and thin cells with NN-descent %.2g",
                   alone / exact, refined / exact);
}

nf_status nf_choose_spill(const nf_builder *builder, const nf_corpus *centres, const nf_exact_sample *truth,
                          nf_spill_plan *plan, int64_t *length) {
    const nf_graph_options *options = builder->options;
    int64_t cells = centres->source.rows.count, overlap = nf_min(options->overlap, cells);
    *plan = (nf_spill_plan){
        {overlap, INFINITY}, true, (double)(overlap * overlap) / (double)cells, (double)overlap};
    *length = builder->k;
    if (overlap) return NF_OK;

    /* NN-descent within the cells is left half of the misses allowed. */
    double recalls[SPILLS] = {builder->descends ? (1 + options->recall) / 2 : options->recall};
    for (int rounds = 1; rounds < SPILLS; rounds++)
        recalls[rounds] = fmax(1 - (1 - options->recall) / MISSES_LEFT[rounds], LEAST_RECALL_TO_REFINE);
    nf_call *call = builder->call;
    const nf_source *rows = &builder->corpus.source;
    if (options->n_cells || builder->descends)
        return nf_plan_spills(call, rows, centres, truth, 1, recalls, plan);
    nf_spill_plan plans[SPILLS];
    NF_TRY(nf_plan_spills(call, rows, centres, truth, SPILLS, recalls, plans));
    return choose_cheapest(builder, plans, plan, length);
}
