/* The neighbour graph: partition the rows into cells, spill each row into a few near it, search every cell
 * exactly, and merge. Where the recall would take a wide spill, a thin one is refined by NN-descent instead.
 */
#include "neighbors/graph.h"

#include "kmeans/kmeans.h"
#include "neighbors/method.h"
#include "neighbors/refine.h"
#include "neighbors/steps/lists.h"

#include <stdio.h>

enum { SAMPLE_PER_CELL = 32 };

/* For sizing memory before the overlap is chosen. */
enum { TYPICAL_OVERLAP = 12 };

nf_status nf_agree_on_graph_options(nf_call *call, const nf_graph_options *options) {
    const int64_t settings[] = {
        options->metric, nf_double_key(options->recall), options->n_cells,          options->overlap,
        options->local,  (int64_t)options->seed,         options->include_self != 0};
    return nf_agree(call, "the graph's options", settings, sizeof settings);
}

nf_status nf_check_graph_options(nf_call *call, const nf_graph_options *options) {
    long long cells = options->n_cells, overlap = options->overlap;
    NF_TRY(nf_check_any_metric(call, options->metric, true));
    NF_REQUIRE(call, options->recall > 0 && options->recall <= 1,
               "recall is %g, but must be above 0 and at most 1", options->recall);
    NF_REQUIRE(call, cells >= 0, "n_cells is %lld, but must be positive", cells);
    NF_REQUIRE(call, overlap >= 0, "overlap is %lld, but must be positive", overlap);
    NF_REQUIRE(call, overlap <= NF_MAX_OVERLAP, "overlap is %lld, but the limit is %lld", overlap,
               (long long)NF_MAX_OVERLAP);
    NF_REQUIRE(call, cells == 0 || overlap <= cells, "overlap is %lld, but must be at most n_cells, %lld",
               overlap, cells);
    NF_REQUIRE(call, (unsigned)options->local <= NF_LOCAL_NN_DESCENT, "local is %d, which is no nf_local",
               (int)options->local);
    return options->checkpoint ? nf_check_checkpoint_path(call, options->checkpoint) : NF_OK;
}

/* ---- Building ---- */

/* Dot products have no cells of their own: rows are clustered by direction. */
static nf_status partition(const nf_builder *self, int64_t count, nf_corpus *centres) {
    nf_call *call = self->call;
    nf_dataset set = {self->corpus.source, &self->dedup->box, self->dedup->scaling, .problems = 1,
                      .divided = true};
    nf_centres fitted;
    if (nf_is_product(set.scaling.metric)) NF_TRY(nf_choose_scaling(call, set.box, NF_COSINE, &set.scaling));
    NF_TRY(nf_new_centres(call, &set, count, nf_centre_type(set.source.rows.type), &fitted));
    if (self->checkpoint.resumed)
        NF_TRY(
            nf_set_centres(call, &(nf_source){"cells", self->checkpoint.plan.centres, call->host}, &fitted));
    else
        NF_TRY(nf_fit_balanced(call, &set, SAMPLE_PER_CELL, nf_random(self->options->seed, 0), &fitted));
    *centres = (nf_corpus){{"cells", fitted.points.rows, call->device}, set.scaling, fitted.points};
    return NF_OK;
}

static nf_status report_plan(const nf_builder *self, int64_t cells, const nf_spill_plan *plan) {
    nf_call *call = self->call;
    const nf_device *device = call->device;
    int64_t overlap = plan->rule.overlap,
            wanted = device->used + self->count * nf_search_bytes(self, overlap);
    char how[128] = "exact search", host[64] = "";
    if (overlap)
        (void)snprintf(how, sizeof how, "%lld cells, up to %lld a row, holding about %.2g%% of all pairs%s",
                       (long long)cells, (long long)overlap, 100 * plan->pairs,
                       self->descends     ? ", by NN-descent"
                       : nf_refines(self) ? ", then NN-descent"
                                          : "");
    if (self->graph->home != device) {
        wanted += self->count * (NF_UPLOAD_SLOTS * nf_fetched_bytes(call, &self->corpus.source) +
                                 nf_packed_bytes(call, &self->corpus.source));
        (void)snprintf(host, sizeof host, ", and %.0f MB of the host's for the graph",
                       ceil((double)(self->graph->held.count * (8 * self->k + 24 * overlap)) / 1e6));
    }
    return nf_tell(call, NF_NOTE, "%s; up to about %.0f MB of working memory%s", how,
                   ceil((double)nf_min(wanted, device->used + nf_spare(device)) / 1e6), host);
}

/* Thin cells soon give each row k neighbours that are nearly its nearest, which spares exact search its
 * sample and most of its hits. */
static nf_status search_within_bounds(const nf_builder *self, int64_t count, const nf_corpus *known) {
    nf_call *call = self->call;
    nf_device *device = call->device;
    nf_graph graph = *self->graph;
    nf_builder thin = *self;
    nf_corpus centres;
    float *reach;
    int32_t *order;
    nf_buckets by_cell;
    NF_NEW(device, reach, self->count);
    NF_NEW(device, order, self->count);
    int64_t mark = nf_mark(device);
    if (known)
        centres = *known;
    else
        NF_TRY(partition(self, count, &centres));
    graph.cells = (nf_cells){centres.source, {NF_BOUNDING_OVERLAP, .margin = INFINITY}, device, NULL};
    thin.graph = &graph;
    thin.cell_count = count;
    NF_NEW(device, graph.cells.probes, self->count * NF_BOUNDING_OVERLAP);
    NF_TRY(nf_spill_rows(call, &self->corpus, &centres, graph.cells.rule, 0, device, graph.cells.probes));
    NF_TRY(nf_search_cells(&thin, 0));
    NF_EACH(device, list_reach, self->count, .reach = reach, .lists = graph.lists, .k = self->k);
    NF_TRY(nf_bucket_rows(device, graph.cells.probes, self->count, 1, NF_BOUNDING_OVERLAP, count, &by_cell));
    NF_COPY(device, order, by_cell.members, self->count);
    nf_release(device, mark);
    const nf_points *points = &self->corpus.points;
    return device->table->nearest(device,
                                  &(nf_nearest_job){points, points, self->k, graph.lists, .reach = reach,
                                                    .share = 1, .order = order, .close = true});
}

/* `centres` are those of a partition that was made before exact search was chosen, or NULL. */
static nf_status build_exactly(nf_builder *self, const nf_corpus *centres) {
    nf_call *call = self->call;
    nf_graph *graph = self->graph;
    NF_TRY(report_plan(self, 0, &(nf_spill_plan){0}));
    if (graph->home == call->device) {
        int64_t cells = nf_cells_to_bound_search(self, centres);
        return cells ? search_within_bounds(self, cells, centres)
                     : nf_search_exactly(call, &self->corpus, NULL, self->k, 1, graph->lists);
    }

    int64_t held = graph->held.count, step = nf_div_up(held, self->checkpoint.path ? NF_CHECKPOINT_PARTS : 1);
    NF_TRY(nf_resume(self));
    if (!held) return NF_OK;
    NF_TRY(nf_open_corpus(call, &self->dedup->source, &self->dedup->scaling, &self->corpus));
    nf_advance(call, (double)self->done / (double)held);
    while (self->done < held) {
        int64_t count = nf_min(step, held - self->done);
        nf_share own = nf_across_processes(call) ? (nf_share){0, count} : nf_own_share(call, count, 1);
        int64_t first = self->done + own.first;
        nf_source part = nf_source_slice(&self->corpus.source, graph->held.first + first, own.count);
        if (own.count)
            NF_TRY(nf_search_into(call, &self->corpus, &part, self->k, (double)count / (double)held,
                                  graph->home, graph->lists + first * self->k));
        self->done += count;
        NF_TRY(nf_local_barrier(call));
        NF_TRY(nf_save_progress(self, self->done == held));
        NF_TRY(nf_local_barrier(call));
    }
    return NF_OK;
}

static nf_status report_recall(const nf_builder *self, const nf_exact_sample *truth) {
    nf_graph_report *report = &self->graph->report;
    report->n_cells = self->graph->cells.centres.rows.count;
    report->overlap = self->graph->cells.rule.overlap;
    bool promised = !self->of_candidates && !nf_settings_given(self->options);
    return nf_report_recall(self->call, truth, self->count, promised ? self->options->recall : 0,
                            self->graph);
}

/* Gives the graph lists of the builder's length. */
static nf_status new_lists(const nf_builder *self) {
    nf_graph *graph = self->graph;
    int64_t entries = graph->held.count * self->k;
    if (nf_is_first(self->call)) {
        NF_NEW(graph->home, graph->lists, entries);
        if (graph->home != self->call->device)
            NF_EACH(graph->home, clear_lists, entries, .lists = graph->lists);
    }
    return nf_broadcast_pointer(self->call, (void *)&graph->lists);
}

static nf_status search_cells(nf_builder *self, const nf_corpus *centres, nf_spill_rule rule, double share) {
    nf_call *call = self->call;
    nf_graph *graph = self->graph;
    nf_cells *cells = &graph->cells;
    NF_TRY(nf_resume(self));
    nf_share own = nf_own_share(call, self->count, 1);
    nf_corpus rows = self->corpus; /* packed only where the share is all of them */
    rows.source = nf_source_slice(&rows.source, own.first, own.count);
    if (!self->done && own.count)
        NF_TRY(nf_spill_rows(call, &rows, centres, rule, 0.2, graph->home,
                             cells->probes + (own.first - graph->held.first) * rule.overlap));
    NF_TRY(nf_local_barrier(call));
    NF_TRY(nf_across_processes(call) ? nf_search_in_rounds(self, share) : nf_search_cells(self, share));
    NF_TRY(nf_save_progress(self, true));
    return nf_local_barrier(call);
}

static nf_status search_and_refine(nf_builder *self, const nf_corpus *centres, nf_spill_rule rule,
                                   const nf_exact_sample *truth, float *reach) {
    nf_call *call = self->call;
    nf_graph *graph = self->graph;
    nf_neighbor *kept = graph->lists;
    int64_t mark = nf_mark(graph->home);
    NF_TRY(new_lists(self));
    NF_TRY(search_cells(self, centres, rule, 0.4));
    NF_TRY(nf_refine(self, truth, 0.3, reach));

    nf_rows heads = nf_dense_rows(graph->lists, NF_INT64, graph->held.count, self->k);
    heads.width = self->k = graph->k + 1;
    if (nf_is_first(call) && heads.count) NF_DO(graph->home, copy, kept, nf_row_bytes(&heads), &heads);
    graph->lists = kept;
    NF_TRY(nf_local_barrier(call));
    nf_release(graph->home, mark);
    return NF_OK;
}

/* Searches exactly for the nodes whose lists are short, or end at `reach` or farther. */
static nf_status complete_lists(const nf_builder *self, float reach) {
    nf_call *call = self->call;
    const nf_graph *graph = self->graph;
    if (reach == -INFINITY && graph->home == call->device)
        return nf_search_exactly(call, &self->corpus, NULL, self->k, 0, graph->lists);
    nf_share own = nf_own_share(call, self->count, 1);
    nf_source rows = nf_source_slice(&self->corpus.source, own.first, own.count);
    NF_TRY(nf_complete_lists(call, &self->corpus, &rows, self->k, reach, graph->home,
                             graph->lists + (own.first - graph->held.first) * self->k));
    return nf_local_barrier(call);
}

static nf_status build_by_cells(nf_builder *self, int64_t count) {
    nf_call *call = self->call;
    nf_graph *graph = self->graph;
    nf_cells *cells = &graph->cells;
    nf_corpus centres;
    nf_exact_sample truth;
    nf_spill_plan plan = {.rule = self->checkpoint.plan.rule};
    bool may_pay;
    NF_TRY(
        nf_sample_exact_lists(call, &self->corpus, self->k, nf_random(self->options->seed, 1), 0.1, &truth));
    NF_TRY(nf_cells_may_pay(self, &truth, &may_pay));
    if (!may_pay) return build_exactly(self, NULL);
    NF_TRY(partition(self, count, &centres));
    if (self->checkpoint.resumed) {
        self->k = self->checkpoint.plan.length;
    } else {
        NF_TRY(nf_choose_spill(self, &centres, &truth, &plan, &self->k));
        if (!plan.rule.overlap) return build_exactly(self, &centres);
        NF_TRY(report_plan(self, count, &plan));
    }

    float reach = INFINITY;
    bool refines = nf_refines(self);
    *cells = (nf_cells){centres.source, plan.rule, graph->home, NULL};
    self->cell_count = count;
    if (nf_is_first(call)) NF_NEW(graph->home, cells->probes, graph->held.count * plan.rule.overlap);
    NF_TRY(nf_broadcast_pointer(call, (void *)&cells->probes));
    NF_TRY(refines ? search_and_refine(self, &centres, plan.rule, &truth, &reach)
                   : search_cells(self, &centres, plan.rule, 0.7));
    /* New rows get no rounds, and their cells are not spread, so they probe more of them. */
    if (refines || plan.rule.spread) cells->rule = (nf_spill_rule){plan.rule.overlap, .margin = INFINITY};
    NF_TRY(complete_lists(self, reach));
    return report_recall(self, &truth);
}

nf_status nf_build_plain_graph(nf_call *call, const nf_dedup *dedup, int64_t k,
                               const nf_graph_options *options, bool of_candidates, nf_graph *graph) {
    nf_device *device = call->device;
    nf_builder self = {call,
                       dedup,
                       options,
                       graph,
                       dedup->source.rows.count,
                       k + 1,
                       .corpus = {.source = dedup->source, .scaling = dedup->scaling},
                       .of_candidates = of_candidates};
    NF_TRY(nf_open_checkpoint(&self));
    nf_method chosen = nf_choose_method(&self);
    int64_t cells = chosen.cells,
            overlap = options->overlap ? nf_min(options->overlap, cells) : TYPICAL_OVERLAP;
    self.descends = chosen.descends;
    bool in_core = call->ranks == 1 && !options->checkpoint &&
                   nf_corpus_fits(call, &dedup->source, cells ? nf_search_bytes(&self, overlap) : 8 * self.k);
    *graph = (nf_graph){.k = k,
                        .held = nf_across_processes(call) ? nf_own_share(call, self.count, 1)
                                                          : (nf_share){0, self.count},
                        .home = in_core ? device : call->host,
                        .report = {sizeof(nf_graph_report), 1, 1, 1}};
    NF_TRY(new_lists(&self));

    int64_t mark = nf_mark(device);
    if (in_core) NF_TRY(nf_open_corpus(call, &dedup->source, &dedup->scaling, &self.corpus));
    NF_TRY(cells ? build_by_cells(&self, cells) : build_exactly(&self, NULL));
    /* The cells outlive the packed rows, on top of which they were allocated. */
    const void *kept[] = {graph->cells.centres.rows.data, graph->cells.probes};
    nf_release_except(device, mark, kept, 2);
    return NF_OK;
}

nf_status nf_build_graph(nf_call *call, const nf_dedup *dedup, int64_t k, const nf_graph_options *options,
                         nf_graph *graph) {
    return nf_is_plain(&dedup->space) ? nf_build_plain_graph(call, dedup, k, options, false, graph)
                                      : nf_build_space_graph(call, dedup, k, options, graph);
}
