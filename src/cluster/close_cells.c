/* Cells in which near-duplicates meet. Such pairs are far closer than neighbours are, so rows spill much less
 * than for a graph. A sample may hold few of them, so the plan uses each sampled row's nearest neighbour,
 * drawn in to the distance: the hardest kind of pair that must be found. */
#include "cluster/duplicates.h"
#include "cluster/steps/duplicates.h"
#include "kmeans/kmeans.h"
#include "neighbors/exact.h"
#include "ops/buckets.h"

#include <stdlib.h>

/* Finding a row's cells then costs about as much as searching them. */
static const double CELLS_PER_ROOT_ROW = 1.5;
enum { SAMPLE_PER_CELL = 16, WIDEST_OVERLAP = 16 };

/* The sample is large enough for the recall to allow this many misses in it. The plan allows fewer. */
enum { SAMPLED_MISSES = 20, PLANNED_MISSES = 12, LEAST_PAIRS = 512, MOST_PAIRS = 1 << 15 };

/* Above this share of all pairs, exact search costs no more. */
static const double MOST_SHARE = 0.4;

nf_status nf_nearest_others(const nf_matcher *self, const nf_close_cells *cells, const int32_t *picks,
                            int64_t count, double share, nf_neighbor *nearest) {
    nf_call *call = self->call;
    int64_t k = 1 + self->self_join, mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_corpus corpus = {.source = cells->candidates, .scaling = self->search.scaling};
    nf_source sample;
    nf_neighbor *lists;
    NF_NEW(call->device, lists, count * k);
    NF_TRY(nf_pick_held(call, &cells->queries, call->host, picks, count, &sample));
    NF_TRY(nf_search_in_group(call, &corpus, &sample, k, share, lists));
    NF_BRING(call, call->device, call->host, lists, count * k, &lists);
    for (int64_t i = 0; i < count; i++)
        nearest[i] = lists[i * k + (self->self_join && nf_neighbor_id(lists[i * k]) == picks[i])];
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

static nf_corpus corpus_of(nf_call *call, const nf_points *centres) {
    return (nf_corpus){{"cells", centres->rows, call->device}, centres->scaling, *centres};
}

/* ---- Planning ---- */

typedef struct planner {
    const nf_matcher *matcher;
    nf_close_cells *cells;
    int64_t pairs, depth;
    int32_t *picks[2];     /* [pairs] the queries, and their nearest candidates */
    nf_neighbor *nearest;  /* [pairs] */
    nf_neighbor *lists[2]; /* [pairs][depth] the nearest cells of either end */
    double *needs;         /* [pairs] */
} planner;

static nf_status list_cells(const planner *self, int64_t first, int64_t count) {
    nf_call *call = self->matcher->call;
    nf_device *device = call->device;
    const nf_points *centres = &self->cells->centres;
    nf_draw_in_args job = {.type = centres->rows.type,
                           .length =
                               nf_length_of_distance(centres->scaling.metric, self->matcher->search.radius)};
    nf_source ends[2] = {self->cells->queries, self->cells->candidates};
    for (int e = 0; e < 2; e++) {
        NF_TRY(nf_pick_held(call, &ends[e], call->host, self->picks[e] + first, count, &ends[e]));
        NF_TRY(nf_fetch(call, &ends[e]));
        NF_TRY(nf_measure(call, &ends[e].rows, &centres->scaling, e ? &job.others : &job.rows));
    }
    char *moved;
    NF_BRING(call, call->host, device, self->nearest + first, count, &job.nearest);
    NF_NEW(device, moved, count * nf_row_bytes(&centres->rows));
    job.moved = moved;
    NF_DO(device, each, nf_step_draw_in, count * centres->rows.width, &job);
    ends[1] = (nf_source){"cells", nf_dense_rows(moved, job.type, count, centres->rows.width), device};
    nf_corpus corpus = corpus_of(call, centres);
    for (int e = 0; e < 2; e++)
        NF_TRY(nf_search_into(call, &corpus, &ends[e], self->depth, 0, call->host,
                              self->lists[e] + first * self->depth));
    return NF_OK;
}

static nf_status sample_pairs(planner *self) {
    const nf_matcher *matcher = self->matcher;
    nf_call *call = matcher->call;
    const nf_close_cells *cells = self->cells;
    for (int e = 0; e < 2; e++) {
        NF_NEW(call->host, self->picks[e], self->pairs);
        NF_NEW(call->host, self->lists[e], self->pairs * self->depth);
    }
    NF_NEW(call->host, self->nearest, self->pairs);
    NF_NEW(call->host, self->needs, self->pairs);
    for (int64_t i = 0; i < self->pairs; i++)
        self->picks[0][i] =
            (int32_t)nf_shuffled(nf_random(matcher->options.seed, 2), i, cells->queries.rows.count);
    NF_TRY(nf_nearest_others(matcher, cells, self->picks[0], self->pairs, 0.15, self->nearest));
    for (int64_t i = 0; i < self->pairs; i++)
        self->picks[1][i] = nf_neighbor_id(self->nearest[i]);
    int64_t step = nf_rows_at_a_time(call, 3 * cells->queries.rows.width * (int64_t)sizeof(double) + 32);
    for (int64_t first = 0, mark = nf_mark(call->device); first < self->pairs; first += step) {
        NF_TRY(list_cells(self, first, nf_min(step, self->pairs - first)));
        nf_release(call->device, mark);
    }
    return NF_OK;
}

static int descending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left < right) - (left > right);
}

/* The least margin at which each pair shares a cell, the greatest first. */
static void find_needs(const planner *self, int64_t overlap) {
    nf_metric metric = self->matcher->options.metric;
    for (int64_t i = 0; i < self->pairs; i++) {
        const nf_neighbor *own = self->lists[0] + i * self->depth, *other = self->lists[1] + i * self->depth;
        self->needs[i] = INFINITY;
        for (int64_t a = 0; a < overlap; a++)
            for (int64_t b = 0; b < overlap; b++)
                if (nf_neighbor_id(own[a]) == nf_neighbor_id(other[b]))
                    self->needs[i] = fmin(self->needs[i],
                                          fmax(nf_cell_gap(metric, own, a), nf_cell_gap(metric, other, b)));
    }
    qsort(self->needs, (size_t)self->pairs, sizeof *self->needs, descending);
}

nf_status nf_plan_close_cells(const nf_matcher *self, nf_close_cells *cells) {
    nf_call *call = self->call;
    double queries = (double)cells->queries.rows.count, candidates = (double)cells->candidates.rows.count;
    double pairs = fmax(SAMPLED_MISSES / (1 - self->options.recall), LEAST_PAIRS);
    double count = CELLS_PER_ROOT_ROW * sqrt(fmin(queries, candidates));
    double cost = 2 * ((queries + (self->self_join ? 0 : candidates)) * count + 1.5 * pairs * candidates);
    cells->overlap = 0;
    if (pairs > MOST_PAIRS || queries * candidates / (1 + self->self_join) <= cost) return NF_OK;

    nf_dataset set = {cells->candidates, &self->box, self->search.scaling, .problems = 1, .divided = true};
    nf_centres fitted;
    bool wide = cells->queries.rows.type == NF_FLOAT64;
    NF_TRY(nf_new_centres(call, &set, (int64_t)count,
                          wide ? NF_FLOAT64 : nf_centre_type(set.source.rows.type), &fitted));
    NF_TRY(nf_fit_balanced(call, &set, SAMPLE_PER_CELL, nf_random(self->options.seed, 1), &fitted));
    cells->centres = fitted.points;

    int64_t mark = nf_mark(call->host);
    planner plan = {self, cells, (int64_t)pairs, .depth = nf_min(WIDEST_OVERLAP, (int64_t)count)};
    NF_TRY(sample_pairs(&plan));
    /* Capping the overlap may cause half of the misses, and the margin causes the rest. */
    for (int64_t overlap = 1; overlap <= plan.depth && !cells->overlap; overlap++) {
        find_needs(&plan, overlap);
        if (plan.needs[overlap < plan.depth ? PLANNED_MISSES / 2 : PLANNED_MISSES] < INFINITY)
            cells->overlap = overlap;
        cells->margin = plan.needs[PLANNED_MISSES];
    }
    nf_release(call->host, mark);
    return NF_OK;
}

/* ---- Searching ---- */

static nf_status bucket_side(nf_call *call, const nf_close_cells *cells, const nf_source *rows, double share,
                             nf_bucketed_rows *made) {
    enum { BYTES_PER_ENTRY = 32 }; /* its list, its probe, the sort and its place in a bucket */
    int64_t count = rows->rows.count, overlap = cells->overlap, cell_count = cells->centres.rows.count;
    bool fits = call->ranks == 1 && count <= nf_rows_at_a_time(call, overlap * BYTES_PER_ENTRY);
    nf_device *home = fits ? call->device : call->host;
    nf_share own = nf_own_share(call, count, 1);
    nf_source part = nf_source_slice(rows, own.first, own.count);
    nf_corpus corpus = corpus_of(call, &cells->centres);
    int64_t mark = nf_mark(home);
    int32_t *probes;
    nf_neighbor *lists;
    nf_buckets buckets;
    NF_NEW(home, probes, count * overlap);
    NF_NEW(home, lists, own.count * overlap);
    if (own.count) NF_TRY(nf_search_into(call, &corpus, &part, overlap, share, home, lists));
    NF_EACH(home, join_close_cells, own.count * overlap, .probes = probes + own.first * overlap,
            .cells = lists, .overlap = overlap, .margin = cells->margin, .metric = corpus.scaling.metric);
    NF_TRY(nf_all_gather(call, home, probes, overlap * (int64_t)sizeof *probes, count, 1));
    NF_TRY(nf_bucket_rows(home, probes, count, overlap, overlap, cell_count, &buckets));
    nf_release_except(home, mark, (const void *[]){buckets.starts, buckets.members}, 2);
    *made = (nf_bucketed_rows){*rows, home, buckets.members, NULL};
    NF_BRING(call, home, call->host, buckets.starts, cell_count + 1, &made->starts);
    return NF_OK;
}

nf_status nf_match_in_cells(nf_matcher *self, nf_close_cells *cells, double share) {
    nf_call *call = self->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), count = cells->centres.rows.count;
    nf_bucketed_rows candidates, others, *queries = self->self_join ? &candidates : &others;
    NF_TRY(bucket_side(call, cells, &cells->candidates, share / 2, &candidates));
    if (!self->self_join) NF_TRY(bucket_side(call, cells, &cells->queries, 0, queries));
    double pairs = 0;
    for (int64_t c = 0; c < count; c++)
        pairs += (double)(queries->starts[c + 1] - queries->starts[c]) *
                 (double)(candidates.starts[c + 1] - candidates.starts[c]);
    pairs /= (double)cells->queries.rows.count * (double)cells->candidates.rows.count;
    if (pairs > MOST_SHARE) {
        cells->overlap = 0;
    } else {
        NF_TRY(nf_tell(call, NF_NOTE, "%lld cells, up to %lld a row, holding about %.2g%% of all pairs",
                       (long long)count, (long long)cells->overlap, 100 * pairs));
        NF_TRY(nf_search_radius_in_buckets(&self->search, queries, &candidates, count, share / 2));
    }
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}
