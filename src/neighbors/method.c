/* Choosing how to build a graph: first from its size alone, and then from a sample's neighbours. */
#include "neighbors/method.h"

#include "neighbors/clumps.h"
#include "neighbors/costs.h"
#include "neighbors/refine.h"

#include <stdio.h>

/* A cell holds this many rows before the spill, and more where N is so large that finding a row's cells would
 * cost more than searching them. */
enum { CELL_ROWS = 256, CELL_ROWS_PER_NEIGHBOR = 8, FEWEST_CELLS = 32 };
static const double CELLS_PER_ROOT_ROW = 4;

/* NN-descent likes few, large cells, and is the quicker once a cell has about this many rows. On a CPU it
 * overtakes exact search at about 25,000 rows of 784 columns, and 80,000 of 128. */
enum { DESCENT_CELLS = 24, DESCENT_CELL_ROWS = 4096, CPU_DESCENT_ROWS = 1 << 16, GPU_DESCENT_ROWS = 1 << 21 };

/* Before the rows are seen, each is taken to need this many cells, as images do. Text needs more. */
enum { USUAL_CELLS_PER_ROW = 3 };

/* Rows of great difficulty are taken to need the most rounds, and as many cells as text does. */
static const double CELLS_PER_HARD_ROW = 6.5;

/* Cells measure the pairs in a clump directly, at this cost, and rounds cannot rank them. Exact search only
 * has to score each pair twice. */
static const double CLUMPED_PAIR = 25;

/* One round of refinement saves no more than this share of the cells' cost. */
static const double MOST_SAVED_BY_A_ROUND = 0.4;

/* The share of the cells' misses that is left after so many rounds of refinement. That is on text, with room
 * for the error of measuring it, and provided that the cells found most. */
static const double MISSES_LEFT[] = {1, 0.5, 0.29, 0.2}, LEAST_RECALL_TO_REFINE = 0.85;
static const double LEAST_SAMPLED_MISSES = 1.5; /* in whole lists */
enum { SPILLS = sizeof MISSES_LEFT / sizeof *MISSES_LEFT };

static int64_t count_cells(const nf_builder *builder) {
    if (builder->options->n_cells) return nf_min(builder->options->n_cells, builder->count);
    if (builder->options->local == NF_LOCAL_NN_DESCENT)
        return nf_clamp(builder->count / DESCENT_CELL_ROWS, 1, DESCENT_CELLS);
    return nf_min(builder->count / nf_max(CELL_ROWS, CELL_ROWS_PER_NEIGHBOR * builder->k),
                  (int64_t)(CELLS_PER_ROOT_ROW * sqrt((double)builder->count)));
}

static double cost_of_thin_cells(const nf_graph_costs *costs, int64_t cells, double overlap, int64_t k) {
    nf_spill_plan plan = {.pairs = overlap * overlap / (double)cells, .cells_per_row = overlap};
    return nf_cost_of_cells(costs, &plan, k);
}

/* With bounds from cells where those pay, if their partition costs this much more. */
static double least_cost_of_exact(const nf_builder *builder, const nf_graph_costs *costs, double partition) {
    double bounds =
        partition + cost_of_thin_cells(costs, count_cells(builder), NF_BOUNDING_OVERLAP, builder->k);
    return fmin(nf_cost_of_exact(costs, builder->k, false),
                bounds + nf_cost_of_exact(costs, builder->k, true));
}

static bool may_repay_partition(const nf_builder *builder, int64_t cells) {
    if (cells < FEWEST_CELLS) return false;
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    return builder->call->internal.graph_rounds ||
           costs.partition + cost_of_thin_cells(&costs, cells, USUAL_CELLS_PER_ROW, builder->k) <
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

nf_status nf_cells_may_pay(const nf_builder *builder, const nf_exact_sample *truth, bool *may_pay) {
    const nf_graph_options *options = builder->options;
    *may_pay = builder->checkpoint.resumed || builder->descends || nf_settings_given(options) ||
               builder->call->internal.graph_rounds;
    if (*may_pay) return NF_OK;
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    int64_t cells = count_cells(builder), longer = nf_refined_length(builder);
    double difficulty;
    double hard = costs.partition + cost_of_thin_cells(&costs, cells, CELLS_PER_HARD_ROW, longer) +
                  (SPILLS - 1) * nf_cost_of_round(&costs, longer);
    *may_pay = hard < least_cost_of_exact(builder, &costs, costs.partition) ||
               options->recall <= LEAST_RECALL_TO_REFINE;
    if (*may_pay) return NF_OK;
    NF_TRY(nf_measure_difficulty(builder->call, &builder->corpus, truth, &difficulty));
    *may_pay = difficulty < costs.great_difficulty;
    return NF_OK;
}

int64_t nf_cells_to_bound_search(const nf_builder *builder, bool partitioned) {
    int64_t cells = count_cells(builder);
    if (cells < FEWEST_CELLS || nf_settings_given(builder->options) ||
        builder->options->local == NF_LOCAL_NN_DESCENT)
        return 0;
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    bool pays = least_cost_of_exact(builder, &costs, partitioned ? 0 : costs.partition) <
                nf_cost_of_exact(&costs, builder->k, false);
    return pays || builder->call->internal.graph_rounds ? cells : 0;
}

typedef struct candidate {
    nf_spill_plan plan;
    double cost; /* infinity where the recall is out of reach */
} candidate;

static candidate plan_for_rounds(const nf_builder *builder, const nf_graph_costs *costs,
                                 const nf_spill_planner *planner, int rounds) {
    double recall = builder->options->recall;
    int64_t length = rounds ? nf_refined_length(builder) : builder->k;
    /* The rounds could not tell when they had reached a recall whose misses the sample is too small to show.
     */
    bool may_refine =
        length <= NF_LONGEST_REFINED && (1 - recall) * (double)planner->truth->half >= LEAST_SAMPLED_MISSES;
    if (rounds) recall = fmax(1 - (1 - recall) / MISSES_LEFT[rounds], LEAST_RECALL_TO_REFINE);
    nf_spill_plan plan = nf_plan_spill(planner, recall);
    double cost = nf_cost_of_cells(costs, &plan, length) + rounds * nf_cost_of_round(costs, length);
    return (candidate){plan, plan.reachable && (!rounds || may_refine) ? cost : INFINITY};
}

static const char *describe_cost(char text[static 32], double ratio) {
    (void)snprintf(text, 32, "%.2g", ratio);
    return isfinite(ratio) ? text : "ruled out";
}

static nf_status choose_cheapest(const nf_builder *builder, const nf_spill_planner *planner,
                                 nf_spill_plan *plan, int64_t *length) {
    nf_graph_costs costs = nf_graph_costs_for(builder->call, &builder->corpus.source.rows);
    int64_t forced = builder->call->internal.graph_rounds;
    nf_clumps clumps;
    NF_TRY(nf_find_clumps(builder->call, &builder->corpus.source, &builder->corpus.scaling, &clumps));
    costs.cell_pair += CLUMPED_PAIR * clumps.share;
    double exact = least_cost_of_exact(builder, &costs, 0) + (clumps.count ? costs.rows : 0);
    candidate alone = plan_for_rounds(builder, &costs, planner, 0), refined = {.cost = INFINITY};
    bool may_gain = !clumps.count &&
                    nf_cost_of_round(&costs, nf_refined_length(builder)) < MOST_SAVED_BY_A_ROUND * alone.cost;
    for (int rounds = 1; rounds < SPILLS && (may_gain || forced > 0); rounds++) {
        candidate thinner = plan_for_rounds(builder, &costs, planner, rounds);
        if (thinner.cost <= refined.cost) refined = thinner;
    }

    *plan = (nf_spill_plan){0};
    if (forced ? forced > 0 : refined.cost < fmin(costs.refined_share * alone.cost, exact)) {
        *plan = refined.plan;
        *length = nf_refined_length(builder);
    } else if (forced || alone.cost < exact) {
        *plan = alone.plan;
    }
    char figures[2][32];
    return nf_tell(
        builder->call, NF_NOTE, "expected times beside exact search: cells %s, thin cells with NN-descent %s",
        describe_cost(figures[0], alone.cost / exact), describe_cost(figures[1], refined.cost / exact));
}

nf_status nf_choose_spill(const nf_builder *builder, const nf_corpus *centres, const nf_exact_sample *truth,
                          nf_spill_plan *plan, int64_t *length) {
    nf_call *call = builder->call;
    const nf_graph_options *options = builder->options;
    int64_t cells = centres->source.rows.count, overlap = nf_min(options->overlap, cells);
    *plan = (nf_spill_plan){
        {overlap, .margin = INFINITY}, true, (double)(overlap * overlap) / (double)cells, (double)overlap};
    *length = builder->k;
    if (overlap) return NF_OK;

    int64_t mark = nf_mark(call->host);
    nf_spill_planner planner;
    NF_TRY(nf_open_spill_planner(call, &builder->corpus.source, centres, truth, &planner));
    /* NN-descent within the cells is left half of the misses allowed. */
    if (options->n_cells || builder->descends)
        *plan = nf_plan_spill(&planner, builder->descends ? (1 + options->recall) / 2 : options->recall);
    else
        NF_TRY(choose_cheapest(builder, &planner, plan, length));
    nf_release(call->host, mark);
    return NF_OK;
}
