/* nf_duplicates. Large clumps are matched first, by their leaders. The other rows are searched in thin cells,
 * which are widened until a sample shows that the recall is reached. */
#include "cluster/duplicates.h"

#include "cluster/steps/duplicates.h"
#include "ops/steps/basic.h"
#include "ops/steps/lists.h"

/* After this many tries at wider and wider cells, the search is exact. */
enum { TRIES = 3 };

/* Enough unmatched rows are checked for one miss to stand for a third of those allowed, within these bounds.
 */
enum { LEAST_CHECKED = 1024, MOST_CHECKED = 16384, ROWS_PER_CHECKED_ROW = 32 };
static const double CHECKED_MISSES = 3;

void nf_record_matches(void *matcher, const nf_close_pair *pairs, int64_t count) {
    const nf_matcher *self = matcher;
    for (const nf_close_pair *pair = pairs; pair < pairs + count; pair++)
        if (self->self_join)
            nf_unite(self->matches, pair->query, pair->id);
        else /* no distance is negative, so all have the same sign as integers */
            nf_atomic_min(&self->matches[pair->query], (int64_t)nf_neighbor_at(pair->distance, pair->id));
}

/* A row can follow only one rank's link in each round. */
nf_status nf_pool_matches(const nf_matcher *self) {
    nf_call *call = self->call;
    int64_t rows = self->queries.rows.count, *first = self->first;
    if (!self->self_join) {
        NF_TRY(nf_all_reduce(call, call->host, NF_MIN, self->matches, rows));
        for (int64_t i = 0; i < rows; i++)
            first[i] = nf_neighbor_id((nf_neighbor)self->matches[i]);
        return NF_OK;
    }
    for (int64_t changed = 1; changed;) {
        NF_EACH(call->host, find_roots, rows, .roots = first, .parents = self->matches);
        if (call->ranks == 1) break;
        NF_TRY(nf_all_reduce(call, call->host, NF_MIN, first, rows));
        changed = 0;
        for (int64_t i = 0; i < rows; i++) {
            changed |= nf_root_of(self->matches, i) != first[i];
            nf_unite(self->matches, i, first[i]);
        }
        NF_TRY(nf_all_reduce_one(call, NF_MAX, &changed));
    }
    return NF_OK;
}

/* Lists the rows without a match. */
static nf_status find_unmatched(const nf_matcher *self, int32_t **unmatched, int64_t *count) {
    int64_t rows = self->queries.rows.count;
    const int64_t *first = self->first;
    bool *matched;
    NF_NEW(self->call->host, *unmatched, rows);
    NF_NEW_FILLED(self->call->host, matched, rows, 0);
    for (int64_t i = 0; i < rows; i++)
        if (!self->self_join)
            matched[i] = first[i] >= 0;
        else if (first[i] != i)
            matched[i] = matched[first[i]] = true;
    *count = 0;
    for (int64_t i = 0; i < rows; i++)
        if (!matched[i]) (*unmatched)[(*count)++] = (int32_t)i;
    return NF_OK;
}

/* The matched rows are counted, and the misses among the others are estimated by exact search. */
static nf_status measure_recall(const nf_matcher *self, uint64_t seed, double share, double *recall) {
    nf_call *call = self->call;
    int64_t rows = self->queries.rows.count, mark = nf_mark(call->host), count, misses = 0;
    int32_t *unmatched, *picks;
    nf_neighbor *nearest;
    NF_TRY(find_unmatched(self, &unmatched, &count));
    double found = (double)(rows - count);
    double wanted = CHECKED_MISSES * (double)count / (fmax(found, 1) * (1 - self->options.recall));
    int64_t most = nf_min(rows / ROWS_PER_CHECKED_ROW, MOST_CHECKED);
    int64_t checked = nf_min(nf_max((int64_t)fmin(wanted, (double)most), LEAST_CHECKED), count);
    NF_NEW(call->host, picks, checked);
    NF_NEW(call->host, nearest, checked);
    for (int64_t i = 0; i < checked; i++)
        picks[i] = unmatched[nf_shuffled(seed, i, count)];
    nf_close_cells all = {.queries = self->queries, .candidates = self->candidates};
    if (checked) NF_TRY(nf_nearest_others(self, &all, picks, checked, share, nearest));
    for (int64_t i = 0; i < checked; i++)
        misses += nf_is_close(nearest[i], self->search.radius);
    *recall = misses ? found / (found + (double)misses * (double)count / (double)checked) : 1;
    nf_release(call->host, mark);
    return NF_OK;
}

static nf_status match_exactly(nf_matcher *self, const nf_close_cells *cells, double share) {
    nf_call *call = self->call;
    if (self->self_join && call->ranks == 1)
        return nf_search_radius(&self->search, &cells->candidates, &cells->candidates, share);
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_share own = nf_own_share(call, cells->queries.rows.count, 1);
    nf_source queries = nf_source_slice(&cells->queries, own.first, own.count);
    if (own.first && !queries.rows.picks) { /* so that they keep their numbers */
        int32_t *picks;
        NF_NEW(call->host, picks, own.first + own.count);
        NF_EACH(call->host, iota, own.first + own.count, .values = picks);
        NF_TRY(nf_pick_held(call, &cells->queries, call->host, picks + own.first, own.count, &queries));
    }
    NF_TRY(nf_search_radius(&self->search, &queries, &cells->candidates, share));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

static nf_status match(nf_matcher *self, double *recall) {
    nf_close_cells cells = {.queries = self->queries};
    NF_TRY(nf_match_clumps(self, &cells.candidates));
    if (self->self_join) cells.queries = cells.candidates;
    NF_TRY(nf_plan_close_cells(self, &cells));
    for (int tries = 0; tries < TRIES && cells.overlap; tries++) {
        NF_TRY(nf_match_in_cells(self, &cells, tries ? 0 : 0.6));
        if (!cells.overlap) break;
        NF_TRY(nf_pool_matches(self));
        NF_TRY(measure_recall(self, nf_random(self->options.seed, 3 + tries), tries ? 0 : 0.2, recall));
        if (*recall >= self->options.recall) return NF_OK;
        cells.overlap = nf_min(2 * cells.overlap, cells.centres.rows.count);
        cells.margin =
            fmax(2 * cells.margin, nf_length_of_distance(self->options.metric, self->search.radius) / 16);
    }
    *recall = 1;
    NF_TRY(nf_tell(self->call, NF_NOTE, "exact search"));
    NF_TRY(match_exactly(self, &cells, 0.8));
    return nf_pool_matches(self);
}

typedef struct request {
    const nf_matrix *data;
    double distance;
    const nf_duplicates_options *options;
    const nf_matrix *first;
    double *recall;
} request;

static nf_status read_arguments(nf_matcher *self, const request *asked) {
    nf_call *call = self->call;
    nf_duplicates_options *o = &self->options;
    nf_source sources[2];
    NF_TRY(nf_read_options(call, "options", asked->options, o));
    NF_TRY(nf_check_metric(call, o->metric, false));
    NF_REQUIRE(call, asked->distance >= 0, "distance is %g, but must be at least 0", asked->distance);
    NF_REQUIRE(call, o->recall > 0 && o->recall <= 1, "recall is %g, but must be above 0 and at most 1",
               o->recall);
    const int64_t settings[] = {nf_double_key(asked->distance), nf_double_key(o->recall), (int64_t)o->seed};
    NF_TRY(nf_agree(call, "distance, recall or the seed", settings, sizeof settings));
    NF_TRY(nf_stage(call, "duplicates"));
    self->self_join = !o->against;
    self->search = (nf_radius_search){call,
                                      .radius = (float)asked->distance,
                                      .skips_self = self->self_join,
                                      .nearest_only = !self->self_join,
                                      .visit = nf_record_matches,
                                      .argument = self};
    NF_TRY(nf_open_two_sets(call, (const char *[]){"data", "against"}, asked->data, o->against, o->metric,
                            sources, &self->box, &self->search.scaling));
    self->queries = sources[0];
    self->candidates = sources[1];
    return nf_check_result(call, "first", asked->first, NF_INT64, asked->data->rows, 1);
}

static nf_status duplicates(nf_call *call, void *argument) {
    const request *asked = argument;
    nf_matcher self = {call, .options = NF_DUPLICATES_OPTIONS_INIT};
    NF_TRY(read_arguments(&self, asked));
    int64_t rows = self.queries.rows.count;
    double recall;
    NF_NEW(call->host, self.first, rows);
    NF_NEW(call->host, self.matches, rows);
    if (self.self_join)
        NF_EACH(call->host, plant_roots, rows, .parents = self.matches);
    else
        NF_EACH(call->host, clear_lists, rows, .lists = (nf_neighbor *)self.matches);
    NF_TRY(match(&self, &recall));
    if (!nf_is_first(call)) return NF_OK;
    if (asked->recall) *asked->recall = recall;
    return nf_deliver(call, asked->first, 0, rows, self.first);
}

nf_status nf_duplicates(const nf_context *context, const nf_matrix *data, double distance,
                        const nf_duplicates_options *options, const nf_matrix *first, double *recall,
                        nf_error *error) {
    return nf_run_call_in_group(context, data, duplicates, &(request){data, distance, options, first, recall},
                                error);
}
