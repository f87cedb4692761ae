/* The neighbour graph: partition the rows into cells, spill each row into its nearest few, search every cell
 * exactly, and merge. A row's list is thus the exact k nearest among the rows that share a cell with it. */
#include "neighbors/graph.h"

#include "kmeans/kmeans.h"
#include "neighbors/plan.h"

/* A cell holds this many rows before the spill, and more where N is so large that finding a row's cells would
 * cost more than searching them. */
enum { CELL_ROWS = 256, CELL_ROWS_PER_NEIGHBOR = 8, SAMPLE_PER_CELL = 32 };
static const double CELLS_PER_ROOT_ROW = 4;

/* Below this many cells, or above this share of all pairs, exact search is no dearer. */
enum { FEWEST_CELLS = 32 };
static const double MOST_PAIRS = 0.4;

typedef struct builder {
    nf_call *call;
    const nf_nodes *nodes;
    const nf_graph_options *options;
    nf_graph *graph;
    int64_t count, k; /* nodes, and entries in a list */
    nf_corpus corpus;
    nf_corpus cells;
    nf_truth truth;
    nf_spill_rule rule;
    int32_t *probes; /* [count][rule.overlap] */
} builder;

nf_status nf_check_graph_options(nf_call *call, const nf_graph_options *options) {
    long long cells = options->n_cells, overlap = options->overlap;
    NF_TRY(nf_check_metric(call, options->metric, true));
    NF_REQUIRE(call, options->recall > 0 && options->recall <= 1,
               "recall is %g, but must be above 0 and at most 1", options->recall);
    NF_REQUIRE(call, cells >= 0, "n_cells is %lld, but must be positive", cells);
    NF_REQUIRE(call, overlap >= 0, "overlap is %lld, but must be positive", overlap);
    NF_REQUIRE(call, cells == 0 || overlap <= cells, "overlap is %lld, but must be at most n_cells, %lld",
               overlap, cells);
    return NF_OK;
}

static bool settings_given(const nf_graph_options *options) {
    return options->n_cells || options->overlap;
}

/* 1 stands for exact search. */
static int64_t count_cells(const builder *self) {
    const nf_graph_options *options = self->options;
    int64_t cells = nf_min(self->count / nf_max(CELL_ROWS, CELL_ROWS_PER_NEIGHBOR * self->k),
                           (int64_t)(CELLS_PER_ROOT_ROW * sqrt((double)self->count)));
    if (options->n_cells) cells = nf_min(options->n_cells, self->count);
    if (!settings_given(options) && (options->recall == 1 || cells < FEWEST_CELLS)) return 1;
    return cells <= options->overlap || self->count <= self->k ? 1 : nf_max(cells, 1);
}

/* Dot products have no cells of their own: rows are grouped by direction. */
static nf_status partition(builder *self, int64_t count) {
    nf_call *call = self->call;
    nf_dataset set = {self->corpus.source, &self->nodes->extent, self->nodes->frame, .problems = 1};
    nf_centres centres;
    if (set.frame.metric == NF_DOT) NF_TRY(nf_choose_frame(call, set.extent, NF_COSINE, &set.frame));
    NF_TRY(nf_new_centres(call, &set, count, nf_centre_type(set.source.rows.type), &centres));
    NF_TRY(nf_fit_balanced(call, &set, SAMPLE_PER_CELL, nf_random(self->options->seed, 0), &centres));
    self->cells = (nf_corpus){{"cells", centres.points.rows, call->device}, set.frame, centres.points};
    return NF_OK;
}

static nf_status spill(builder *self) {
    nf_device *device = self->call->device;
    int64_t overlap = self->rule.overlap;
    NF_NEW(device, self->probes, self->count * overlap);
    int64_t mark = nf_mark(device);
    nf_nearest_job job = {
        .queries = &self->corpus.points, .candidates = &self->cells.points, .k = overlap, .share = 0.2};
    NF_NEW(device, job.lists, self->count * overlap);
    if (self->cells.frame.metric == self->corpus.frame.metric)
        NF_DO(device, nearest, &job);
    else
        NF_TRY(
            nf_search_exactly(self->call, &self->cells, &self->corpus.source, overlap, job.share, job.lists));
    NF_EACH(device, spill, self->count * overlap, .probes = self->probes, .cells = job.lists,
            .overlap = overlap, .margin = self->rule.margin);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status search_cells(const builder *self) {
    nf_device *device = self->call->device;
    int64_t overlap = self->rule.overlap;
    nf_groups cells;
    NF_TRY(
        nf_group(device, self->probes, self->count, overlap, overlap, self->cells.source.rows.count, &cells));
    nf_nearest_job job = {.queries = &self->corpus.points,
                          .candidates = &self->corpus.points,
                          .k = self->k,
                          .lists = self->graph->lists,
                          .groups = cells.count,
                          .starts = cells.starts,
                          .members = cells.members,
                          .probes = self->probes,
                          .probe_count = overlap,
                          .mutual = true,
                          .share = 0.7};
    return device->table->nearest(device, &job);
}

/* A row whose cells hold fewer than k others is searched for everywhere. */
static nf_status complete_short_lists(const builder *self) {
    nf_device *device = self->call->device;
    int64_t *places, count;
    NF_NEW(device, places, self->count + 1);
    NF_EACH(device, flag_short_lists, self->count, .flags = places, .lists = self->graph->lists,
            .k = self->k);
    NF_DO(device, scan, places, self->count);
    NF_COPY(device, &count, places + self->count, 1);
    if (count == 0) return NF_OK;
    int32_t *rows;
    nf_neighbor *lists;
    nf_source picked;
    NF_NEW(device, rows, count);
    NF_NEW(device, lists, count * self->k);
    NF_EACH(device, keep_flagged, self->count, .rows = rows, .places = places);
    NF_TRY(nf_pick(self->call, &self->corpus.source, rows, count, &picked));
    NF_TRY(nf_search_exactly(self->call, &self->corpus, &picked, self->k, 0, lists));
    NF_EACH(device, copy_lists, count * self->k, .to = self->graph->lists, .from = lists, .to_rows = rows,
            .k = self->k);
    return NF_OK;
}

static nf_status report_recall(const builder *self) {
    nf_graph_report *report = &self->graph->report;
    double error;
    report->n_cells = self->cells.source.rows.count;
    report->overlap = self->rule.overlap;
    NF_TRY(nf_measure_recall(self->call, &self->truth, self->graph->lists, &report->recall, &error));
    if (settings_given(self->options) || report->recall + 2 * error >= self->options->recall) return NF_OK;
    return nf_tell(self->call, NF_WARNING,
                   "the neighbour graph reached a recall of %.4f, short of the %g asked for", report->recall,
                   self->options->recall);
}

static nf_status build_exactly(const builder *self) {
    return nf_search_exactly(self->call, &self->corpus, NULL, self->k, 1, self->graph->lists);
}

static nf_status build_by_cells(builder *self, int64_t cells) {
    nf_call *call = self->call;
    const nf_graph_options *options = self->options;
    NF_TRY(partition(self, cells));
    NF_TRY(nf_find_truth(call, &self->corpus, self->k, nf_random(options->seed, 1), &self->truth));
    self->rule = (nf_spill_rule){options->overlap, INFINITY};
    if (!options->overlap) {
        nf_plan plan;
        NF_TRY(nf_plan_spill(call, &self->corpus.source, &self->cells, &self->truth, options->recall, &plan));
        if (!options->n_cells && (!plan.reachable || plan.pairs > MOST_PAIRS)) {
            NF_TRY(nf_tell(call, NF_NOTE, "searching exactly: cells would save little on these rows"));
            return build_exactly(self);
        }
        NF_TRY(nf_tell(call, NF_NOTE, "%lld cells, up to %lld a row: about %.2g%% of all pairs",
                       (long long)cells, (long long)plan.rule.overlap, 100 * plan.pairs));
        self->rule = plan.rule;
    }
    nf_advance(call, 0.1);
    NF_TRY(spill(self));
    NF_TRY(search_cells(self));
    NF_TRY(complete_short_lists(self));
    return report_recall(self);
}

nf_status nf_build_graph(nf_call *call, const nf_nodes *nodes, int64_t k, const nf_graph_options *options,
                         nf_graph *graph) {
    nf_device *device = call->device;
    builder self = {call, nodes, options, graph, .count = nodes->source.rows.count, .k = k + 1};
    int64_t cells = k ? count_cells(&self) : 1;
    *graph = (nf_graph){.k = k, .home = device, .report = {sizeof(nf_graph_report), 1, 1, 1}};
    NF_NEW(device, graph->lists, self.count * self.k);

    int64_t mark = nf_mark(device);
    NF_TRY(nf_open_corpus(call, &nodes->source, &nodes->frame, &self.corpus));
    if (cells > 1 && !self.corpus.points.packed) {
        NF_TRY(nf_fetch(call, &self.corpus.source));
        NF_TRY(nf_pack(call, &self.corpus.source.rows, &nodes->frame, &self.corpus.points));
    }
    NF_TRY(cells > 1 ? build_by_cells(&self, cells) : build_exactly(&self));
    nf_release(device, mark);
    return NF_OK;
}
