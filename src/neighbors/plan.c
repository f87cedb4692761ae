/* The spill's settings, from a sample. The sample is small, so the counting is done on the host. */
#include "neighbors/plan.h"

#include "neighbors/steps/cells.h"
#include "neighbors/steps/lists.h"
#include "ops/spread.h"
#include "ops/steps/basic.h"

/* Each half of the sample costs 1/128 of an exact search at most; 1,024 rows put recall within about
 * 0.003. */
enum { ROWS_PER_SAMPLED_ROW = 128, LEAST_HALF = 384, GREATEST_HALF = 1024 };

enum { DIFFICULTY_ROWS = 64 };

enum { WIDEST_OVERLAP = 24, BISECTIONS = 12 };

/* Rows differ far more than one row's neighbours do, so this many of those say enough. */
enum { MOST_PAIRS = 16 };

/* Rows this close to a border join both cells even where the recall is met without them. Otherwise a cluster
 * that a border cuts has no edge between its halves, and a beam search that enters the wrong one stays there.
 * Of 20,000 rows in 50 tight clusters, up to 23 missed themselves at a margin of 0.01, and none at 0.03. */
enum { LEAST_OVERLAP = 2 };
static const float LEAST_MARGIN = 0.03F;

/* The share of the allowed misses that capping the overlap may cause; the margin causes the rest. */
static const double CAP_MISSES = 0.5;

nf_status nf_draw_sample(nf_call *call, int64_t rows, int64_t k, uint64_t seed, nf_exact_sample *truth) {
    int64_t half = nf_min(nf_clamp(rows / ROWS_PER_SAMPLED_ROW, LEAST_HALF, GREATEST_HALF), rows / 2);
    *truth = (nf_exact_sample){.half = half, .k = k};
    NF_NEW(call->host, truth->rows, 2 * half);
    NF_NEW(call->host, truth->lists, 2 * half * k);
    NF_EACH(call->host, draw_distinct, 2 * half, .picks = truth->rows, .draws = 2 * half, .population = rows,
            .seed = seed);
    return NF_OK;
}

nf_status nf_sample_exact_lists(nf_call *call, const nf_corpus *corpus, int64_t k, uint64_t seed,
                                double share, nf_exact_sample *truth) {
    NF_TRY(nf_draw_sample(call, corpus->source.rows.count, k, seed, truth));
    int64_t half = truth->half, mark = nf_mark(call->device);
    nf_source sample;
    NF_TRY(nf_pick_held(call, &corpus->source, call->host, truth->rows, 2 * half, &sample));
    if (call->ranks == 1) {
        NF_TRY(nf_search_into(call, corpus, &sample, k, share, call->host, truth->lists));
    } else {
        nf_neighbor *lists;
        NF_NEW(call->device, lists, 2 * half * k);
        NF_TRY(nf_search_in_group(call, corpus, &sample, k, share, lists));
        NF_COPY(call->device, truth->lists, lists, 2 * half * k);
    }
    nf_release(call->device, mark);
    return NF_OK;
}

nf_status nf_measure_difficulty(nf_call *call, const nf_corpus *corpus, const nf_exact_sample *truth,
                                double *difficulty) {
    nf_device *device = call->device;
    nf_metric metric = corpus->scaling.metric;
    *difficulty = 0;
    if (nf_is_product(metric) || truth->half < DIFFICULTY_ROWS) return NF_OK;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host);
    nf_source sample;
    nf_points points;
    double *distances, apart[DIFFICULTY_ROWS];
    int32_t next[DIFFICULTY_ROWS], *ids;
    for (int32_t i = 0; i < DIFFICULTY_ROWS; i++)
        next[i] = (i + 1) % DIFFICULTY_ROWS;
    NF_TRY(nf_pick_held(call, &corpus->source, call->host, truth->rows, DIFFICULTY_ROWS, &sample));
    NF_TRY(nf_fetch(call, &sample));
    NF_TRY(nf_measure(call, &sample.rows, &corpus->scaling, &points));
    NF_NEW(device, ids, DIFFICULTY_ROWS);
    NF_NEW(device, distances, DIFFICULTY_ROWS);
    NF_COPY(device, ids, next, DIFFICULTY_ROWS);
    NF_DO(device, distances, (&(nf_distances_job){&points, &points, ids, 1, NF_FLOAT64, distances}));
    NF_COPY(device, apart, distances, DIFFICULTY_ROWS);
    for (int64_t i = 0; i < DIFFICULTY_ROWS; i++) {
        double near = nf_neighbor_distance(truth->lists[(i + 1) * truth->k - 1]);
        *difficulty +=
            fmin(nf_length_of_distance(metric, near) / nf_length_of_distance(metric, apart[i]), 1) /
            DIFFICULTY_ROWS;
    }
    nf_release(device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* The mean of per-row recalls, and its standard error. */
typedef struct moments {
    double count, sum, squares;
} moments;

static void add_value(moments *self, double value) {
    self->count++;
    self->sum += value;
    self->squares += value * value;
}

static double mean_of(const moments *self) {
    return self->sum / self->count;
}

static double standard_error(const moments *self) {
    return sqrt(fmax(self->squares / self->count - pow(mean_of(self), 2), 0) / self->count);
}

/* Less two standard errors, and less a quarter of a row, for the misses that a sample cannot show. */
static double lower_bound(const moments *self) {
    return mean_of(self) - 2 * standard_error(self) - 0.25 / self->count;
}

/* ---- Planning ---- */

/* Spreads a row's pairs evenly over its other neighbours, from a start that differs between rows. */
static void pick_pairs(const nf_spill_planner *self, int64_t i, int32_t *picks) {
    const nf_exact_sample *truth = self->truth;
    const nf_neighbor *list = truth->lists + i * truth->k;
    int64_t others = truth->k - 1, own = 0;
    while (own < others && nf_neighbor_id(list[own]) != truth->rows[i])
        own++;
    for (int64_t n = 0; n < self->pairs; n++) {
        int64_t rank = (n * others + i % others) / self->pairs;
        picks[n] = nf_neighbor_id(list[rank + (rank >= own)]);
    }
}

typedef struct ranking {
    nf_call *call;
    const nf_corpus *cells;
    int64_t depth;
    nf_neighbor *lists; /* on the host */
} ranking;

static nf_status spread_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const ranking *self = argument;
    nf_device *device = self->call->device;
    nf_points points;
    nf_spread_job job = {&points, &self->cells->points, self->depth, .margin = INFINITY};
    NF_TRY(nf_pack(self->call, chunk, &self->cells->scaling, &points));
    NF_NEW(device, job.cells, chunk->count * job.k);
    NF_DO(device, spread, &job);
    NF_COPY(device, self->lists + first * job.k, job.cells, chunk->count * job.k);
    return NF_OK;
}

static nf_status find_cells(nf_call *call, const nf_source *rows, const nf_corpus *cells,
                            nf_spill_planner *self) {
    const nf_exact_sample *truth = self->truth;
    int64_t count = truth->half * (1 + self->pairs), mark = nf_mark(call->device);
    int32_t *picks;
    nf_source picked;
    NF_NEW(call->host, picks, count);
    NF_NEW(call->host, self->cells, count * self->depth);
    NF_COPY(call->host, picks, truth->rows, truth->half);
    for (int64_t i = 0; i < truth->half; i++)
        pick_pairs(self, i, picks + truth->half + i * self->pairs);
    nf_share own = nf_own_share(call, count, 1);
    if (own.count) {
        NF_TRY(nf_pick_held(call, rows, call->host, picks + own.first, own.count, &picked));
        NF_TRY(nf_stream(call, &picked, nf_packed_bytes(call, &picked) + 2 * nf_spread_bytes(self->depth),
                         spread_chunk,
                         &(ranking){call, cells, self->depth, self->cells + own.first * self->depth}));
    }
    nf_release(call->device, mark);
    return nf_all_gather(call, call->host, self->cells, self->depth * (int64_t)sizeof *self->cells, count, 1);
}

/* The least overlap, or margin within that overlap, at which a row shares a cell with the one in
 * `place_of`. */
static float pair_need(const nf_spill_planner *self, const nf_neighbor *own, const nf_neighbor *other,
                       int64_t overlap, bool by_margin) {
    float need = INFINITY;
    for (int64_t nth = 0; nth < overlap; nth++) {
        float other_need = by_margin ? nf_excess(other, nth) : (float)(nth + 1);
        if (other_need >= need) break;
        int32_t own_nth = self->place_of[nf_neighbor_id(other[nth])];
        if (own_nth < 0) continue;
        need = fminf(need, fmaxf(other_need, by_margin ? nf_excess(own, own_nth) : (float)(own_nth + 1)));
    }
    return need;
}

static void find_needs(const nf_spill_planner *self, int64_t overlap, bool by_margin) {
    const nf_exact_sample *truth = self->truth;
    for (int64_t i = 0; i < truth->half; i++) {
        const nf_neighbor *own = self->cells + i * self->depth;
        for (int64_t nth = 0; nth < overlap; nth++)
            self->place_of[nf_neighbor_id(own[nth])] = (int32_t)nth;
        for (int64_t pair = i * self->pairs; pair < (i + 1) * self->pairs; pair++) {
            const nf_neighbor *other = self->cells + (truth->half + pair) * self->depth;
            (by_margin ? self->margins : self->overlaps)[pair] =
                pair_need(self, own, other, overlap, by_margin);
        }
        for (int64_t nth = 0; nth < overlap; nth++)
            self->place_of[nf_neighbor_id(own[nth])] = -1;
    }
}

static double recall_lower_bound(const nf_spill_planner *self, const float *needs, float setting) {
    moments recall = {0};
    for (int64_t i = 0; i < self->truth->half; i++) {
        int hits = 0;
        for (int64_t n = 0; n < self->pairs; n++)
            hits += needs[i * self->pairs + n] <= setting;
        add_value(&recall, hits / (double)self->pairs);
    }
    return lower_bound(&recall);
}

static float least_margin(const nf_spill_planner *self, double recall) {
    /* Bisects on margin / (1 + margin), which maps every margin into [0, 1). */
    float low = 0, high = 1;
    for (int i = 0; i < BISECTIONS; i++) {
        float middle = (low + high) / 2;
        *(recall_lower_bound(self, self->margins, middle / (1 - middle)) >= recall ? &high : &low) = middle;
    }
    return high < 1 ? high / (1 - high) : INFINITY;
}

/* Two of the sampled rows share as many cells, on average, as any two rows do. */
static void count_work(const nf_spill_planner *self, nf_spill_plan *plan) {
    const nf_neighbor *end = self->cells + self->truth->half * self->depth;
    double shared_cells = 0, members = 0, half = (double)self->truth->half;
    for (const nf_neighbor *own = self->cells; own < end; own += self->depth)
        for (int64_t nth = 0; nth < plan->rule.overlap && nf_excess(own, nth) <= plan->rule.margin; nth++) {
            shared_cells += ++self->place_of[nf_neighbor_id(own[nth])];
            members++;
        }
    for (const nf_neighbor *cell = self->cells; cell < end; cell++)
        self->place_of[nf_neighbor_id(*cell)] = -1;
    plan->pairs = shared_cells / fmax(half * (half - 1) / 2, 1);
    plan->cells_per_row = members / half;
}

nf_status nf_open_spill_planner(nf_call *call, const nf_source *rows, const nf_corpus *cells,
                                const nf_exact_sample *truth, nf_spill_planner *self) {
    int64_t cell_count = cells->source.rows.count;
    *self = (nf_spill_planner){truth, nf_min(WIDEST_OVERLAP, cell_count),
                               .pairs = nf_min(truth->k - 1, MOST_PAIRS)};
    NF_TRY(find_cells(call, rows, cells, self));
    NF_NEW_FILLED(call->host, self->place_of, cell_count, 0xff);
    NF_NEW(call->host, self->overlaps, truth->half * self->pairs);
    NF_NEW(call->host, self->margins, truth->half * self->pairs);
    find_needs(self, self->depth, false);
    return NF_OK;
}

nf_spill_plan nf_plan_spill(const nf_spill_planner *self, double recall) {
    int64_t overlap = nf_min(LEAST_OVERLAP, self->depth);
    for (int64_t most = self->depth; overlap < most;) {
        int64_t middle = (overlap + most) / 2;
        if (recall_lower_bound(self, self->overlaps, (float)middle) >= 1 - CAP_MISSES * (1 - recall))
            most = middle;
        else
            overlap = middle + 1;
    }
    nf_spill_plan plan = {{overlap, INFINITY, .spread = true},
                          .reachable = recall_lower_bound(self, self->overlaps, (float)overlap) >= recall};
    if (plan.reachable) {
        find_needs(self, overlap, true);
        plan.rule.margin = fmaxf(least_margin(self, recall), LEAST_MARGIN);
    }
    count_work(self, &plan);
    return plan;
}

/* ---- Measuring ---- */

/* The row's k - 1 first neighbours other than itself that are no farther than the true last one. */
static int64_t hits_of(const nf_neighbor *found, const nf_neighbor *exact, int64_t k, int32_t row) {
    float reach = nf_neighbor_distance(exact[k - 2]);
    for (int64_t n = 0; n < k - 1; n++)
        if (nf_neighbor_id(exact[n]) == row) reach = nf_neighbor_distance(exact[k - 1]);
    int64_t hits = 0;
    for (int64_t n = 0; n < k; n++)
        hits += nf_neighbor_id(found[n]) != row && nf_neighbor_distance(found[n]) <= reach;
    return nf_min(hits, k - 1);
}

/* The lists of the nodes in a half of the sample, on the host. */
static nf_status gather_lists(nf_call *call, const int32_t *nodes, int64_t half, nf_device *home,
                              const nf_neighbor *lists, int64_t length, nf_neighbor **found) {
    NF_NEW(call->host, *found, half * length);
    int64_t mark = nf_mark(home);
    nf_neighbor *gathered;
    NF_BRING(call, call->host, home, nodes, half, &nodes);
    NF_NEW(home, gathered, half * length);
    NF_EACH(home, copy_lists, half * length, .to = gathered, .from = lists, .from_rows = nodes, .k = length);
    NF_COPY(home, *found, gathered, half * length);
    nf_release(home, mark);
    return NF_OK;
}

static double recall_of(const nf_exact_sample *truth, int64_t i, const nf_neighbor *list) {
    int64_t k = truth->k;
    return (double)hits_of(list, truth->lists + i * k, k, truth->rows[i]) / (double)(k - 1);
}

nf_status nf_measure_shortfall(nf_call *call, const nf_exact_sample *truth, nf_device *home,
                               const nf_neighbor *lists, int64_t length, double recall,
                               nf_shortfall *shortfall) {
    int64_t half = truth->half, mark = nf_mark(call->host), searched = 0;
    nf_neighbor *found, *order;
    moments measured = {0};
    NF_TRY(gather_lists(call, truth->rows, half, home, lists, length, &found));
    NF_NEW(call->host, order, half);
    for (int32_t i = 0; i < half; i++) {
        order[i] = nf_neighbor_at(-nf_neighbor_distance(found[i * length + truth->k - 1]), i);
        add_value(&measured, recall_of(truth, i, found + i * length));
    }
    double now = mean_of(&measured);
    NF_DO(call->host, sort, order, half, 32, 64);
    for (; searched < half && lower_bound(&measured) < recall; searched++) {
        int32_t i = nf_neighbor_id(order[searched]);
        double before = recall_of(truth, i, found + i * length);
        measured.sum += 1 - before;
        measured.squares += 1 - before * before;
    }
    /* Searching for all the rows scores each pair once, and so costs no more than searching for half. */
    if (2 * searched > half)
        *shortfall = (nf_shortfall){-INFINITY, 1, now};
    else
        *shortfall = (nf_shortfall){searched ? -nf_neighbor_distance(order[searched]) : INFINITY,
                                    (double)searched / (double)half, now};
    nf_release(call->host, mark);
    return NF_OK;
}

nf_status nf_report_recall(nf_call *call, const nf_exact_sample *truth, int64_t node_count, double wanted,
                           nf_graph *graph) {
    int64_t half = truth->half, k = truth->k;
    nf_neighbor *found;
    if (nf_across_processes(call)) {
        NF_NEW(call->host, found, half * k);
        NF_TRY(nf_request_lists(call, graph, node_count, truth->rows + half, half, found));
    } else {
        NF_TRY(gather_lists(call, truth->rows + half, half, graph->home, graph->lists, k, &found));
    }
    moments measured = {0};
    for (int64_t i = 0; i < half; i++)
        add_value(&measured, recall_of(truth, half + i, found + i * k));
    graph->report.recall = mean_of(&measured);
    if (mean_of(&measured) + 2 * standard_error(&measured) >= wanted) return NF_OK;
    return nf_tell(call, NF_WARNING,
                   "the neighbour graph reached a recall of %.4f, short of the %g asked for",
                   mean_of(&measured), wanted);
}
