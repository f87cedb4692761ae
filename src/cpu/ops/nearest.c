/* Top-k search. A task passes a run of a bucket's queries by one block of its candidates and offers the
 * scores that reach a query's limit to its shortlist. Once every task has run, each shortlist is reranked.
 *
 * In a symmetric search only the pairs with row <= column are multiplied, and a product serves both ends. */
#include "cpu/heuristics.h"
#include "cpu/ops/overlaps.h"
#include "cpu/ops/panels.h"
#include "cpu/ops/shortlist.h"
#include "cpu/ops/sketch.h"
#include "ops/buckets.h"

enum { MIN_TASK_ROWS = 96, MAX_TASK_ROWS = 1920 };

/* Queries that all see the same candidates gain nothing from being shortlisted together beyond this. */
enum { UNBUCKETED_BATCH_BYTES = 8 << 20 };

/* The reranking's rough part of the progress. */
static const double RERANKING_SHARE = 0.1;

typedef struct search {
    const nf_nearest_job *job;
    const nf_dense_kernels *kernels;
    nf_call *call;
    bool direct; /* every pair is measured, and none is scored */
    bool symmetric, coarse;
    int64_t capacity, task_rows; /* of a block, and of a run of queries */
    nf_shortlists shortlists;    /* of the batch of queries under way */
    nf_sketches sketches;
    nf_overlaps overlaps;
    nf_buckets probers;   /* the queries of the batch that probe each bucket */
    const int32_t *order; /* of reranking, counted from the start of the batch; NULL for ascending */
    int64_t *task_starts; /* [buckets + 1] */
    double pair_share, query_share;
} search;

typedef struct workspace {
    nf_panels panels;
    nf_reranker reranker;
    float *limits; /* [capacity] of the columns as queries, in a symmetric search */
    float *scores; /* [capacity] */
    nf_span block;
    int64_t estimated, refined; /* pairs */
    bool screening;             /* by sketches; `panels` then has no codes */
    nf_panels sketches;
    float *sketch_limits;     /* [capacity] likewise */
    int64_t screened, passed; /* pairs */
} workspace;

static workspace make_workspace(const search *s, nf_scratch *scratch) {
    workspace w = {.panels = nf_make_panels(s->kernels, s->job->queries->rows.width, s->capacity, scratch)};
    w.reranker = nf_make_reranker(&s->shortlists, scratch);
    NF_CARVE(scratch, w.limits, s->capacity);
    NF_CARVE(scratch, w.scores, s->capacity);
    if (s->coarse) nf_make_coarse(&w.panels, scratch);
    int64_t directions = s->sketches.queries.rows.width;
    w.screening = directions > 0;
    if (!w.screening) return w;
    w.panels.coarse = false;
    w.sketches = nf_make_panels(s->kernels, directions, s->capacity, scratch);
    if (s->coarse && nf_has_coarse_codes(s->kernels, directions)) nf_make_coarse(&w.sketches, scratch);
    NF_CARVE(scratch, w.sketch_limits, s->capacity);
    return w;
}

/* ---- Selecting from one row of products ---- */

static float sketch_limit(const search *s, int64_t query, float limit) {
    return nf_sketch_limit(&s->sketches, &s->shortlists.bound, s->job->queries, query, limit);
}

static void set_column_limit(const search *s, workspace *w, int64_t c, float limit) {
    if (w->screening && limit != w->limits[c]) w->sketch_limits[c] = sketch_limit(s, w->panels.ids[c], limit);
    w->limits[c] = limit;
}

/* The best scores of disjoint classes of columns belong to distinct candidates, so the k-th largest of them
 * is at most the k-th best score. With 2k classes, about 1.4k candidates reach it. */
static float limit_from_maxima(const search *s, workspace *w, int64_t query, const float *products,
                               int64_t from) {
    int64_t k = s->job->k, classes = nf_round_up(2 * k, NF_RUN), count = w->panels.padded - from;
    if (w->panels.count - from < classes) return -INFINITY;
    s->kernels->maxima(products + from, w->panels.halves + from, count, classes, w->scores);
    int32_t scored = 0;
    for (int64_t c = 0; c < classes; c++)
        scored += w->scores[c] > -INFINITY;
    if (scored < k) return -INFINITY;
    const nf_coded *coded = nf_coded_row(s->job->queries, query);
    return nf_score_limit(&s->shortlists.bound, coded->square, coded->residual,
                          s->kernels->kth_largest(w->scores, classes, k) - nf_excess(&w->panels, coded));
}

/* Lists as hits the columns from `from` on whose products reach the row's limit; or, in a symmetric search,
 * their own `limits`. */
static int64_t find_hits(const search *s, const nf_panels *panels, const float *products, int64_t from,
                         float limit, const float *limits, const nf_coded *row) {
    const float *halves = panels->halves + from;
    int64_t count = panels->padded - from;
    if (!s->symmetric) return s->kernels->passing(products + from, halves, limit, count, panels->hits);
    return s->kernels->passing_either(products + from, halves, limit, limits + from, row->half, count,
                                      panels->hits);
}

static void offer_to_column(const search *s, workspace *w, int64_t c, int32_t row, float score) {
    set_column_limit(
        s, w, c, nf_offer_scores(&s->shortlists, &w->reranker, w->panels.ids[c], &row, &score, 1, -INFINITY));
}

/* Offers the columns from `diagonal` on to the row; and, in a symmetric search, the row to those after it. */
static void offer_products(const search *s, workspace *w, int32_t query, uint32_t mark, const float *products,
                           int64_t diagonal) {
    const nf_panels *panels = &w->panels;
    const nf_coded *row = nf_coded_row(s->job->queries, query);
    int64_t from = nf_max(diagonal, 0) / NF_RUN * NF_RUN, offered = 0;
    float limit = nf_shortlist_limit(&s->shortlists, query);
    int64_t found =
        limit == -INFINITY ? INT64_MAX : find_hits(s, panels, products, from, limit, w->limits, row);
    if (found > s->shortlists.capacity) {
        limit = nf_larger(limit, limit_from_maxima(s, w, query, products, from));
        found = find_hits(s, panels, products, from, limit, w->limits, row);
    }
    for (int64_t i = 0; i < found; i++) {
        int64_t c = from + panels->hits[i];
        if (c < diagonal || mark & nf_span_mark(w->block, c)) continue;
        float product = nf_refine(panels, row, s->job->candidates, c, products[c]);
        w->refined += panels->coarse;
        w->scores[offered] = product - panels->halves[c];
        panels->hits[offered] = panels->ids[c];
        offered += w->scores[offered] >= limit;
        if (s->symmetric && c > diagonal && product - row->half >= w->limits[c])
            offer_to_column(s, w, c, query, product - row->half);
    }
    if (offered)
        limit = nf_offer_scores(&s->shortlists, &w->reranker, query, panels->hits, w->scores, offered, limit);
    if (s->symmetric && diagonal >= 0) set_column_limit(s, w, diagonal, limit);
}

/* ---- Screening ---- */

/* Multiplies row r of the strip by the columns from `from` on that the sketches do not rule out for either
 * end. The other products are minus infinity. Returns whether there are any. */
static bool screen_row(const search *s, workspace *w, int64_t query, int64_t r, int64_t from) {
    const nf_panels *sketches = &w->sketches;
    const nf_coded *row = nf_coded_row(s->job->queries, query);
    float *products = w->panels.products + r * s->capacity;
    for (int64_t c = from; c < sketches->padded; c++)
        products[c] = -INFINITY;
    float limit = sketch_limit(s, query, nf_shortlist_limit(&s->shortlists, query));
    int64_t found = find_hits(s, sketches, sketches->products + r * s->capacity, from, limit,
                              w->sketch_limits, nf_coded_row(&s->sketches.queries, query));
    for (int64_t i = 0; i < found; i++) {
        int64_t c = from + sketches->hits[i];
        const nf_coded *column = nf_coded_row(s->job->candidates, w->panels.ids[c]);
        products[c] = nf_coded_product(s->kernels, row, column, w->panels.width);
    }
    w->screened += sketches->padded - from;
    w->passed += found;
    return found > 0;
}

/* ---- Tasks ---- */

static void open_block(const search *s, workspace *w, nf_span block) {
    const nf_panels *panels = &w->panels;
    w->block = block;
    nf_list_columns(&w->panels, s->job->candidates, block);
    if (w->screening)
        nf_load_panels(&w->sketches, &s->sketches.candidates, block);
    else
        nf_fill_panels(&w->panels, s->job->candidates);
    for (int64_t c = 0; s->symmetric && c < panels->padded; c++) {
        float limit = w->limits[c] =
            c < panels->count ? nf_shortlist_limit(&s->shortlists, panels->ids[c]) : INFINITY;
        if (w->screening)
            w->sketch_limits[c] = c < panels->count ? sketch_limit(s, panels->ids[c], limit) : limit;
    }
}

/* Sketches give way to coarse panels, and those to full ones, once they rule out too few pairs. */
static void reconsider_shortcuts(const search *s, workspace *w) {
    if (w->screening ? nf_screening_pays(w->passed, w->screened, s->capacity)
                     : !w->panels.coarse || nf_estimates_pay(w->refined, w->estimated, w->panels.count))
        return;
    w->panels.coarse = w->screening && s->coarse;
    w->screening = false;
    nf_fill_panels(&w->panels, s->job->candidates);
}

/* In a symmetric search, row i of the run is column i + `diagonal` of the block, which may be negative. */
static void scan_block(const search *s, workspace *w, nf_span rows, nf_span block, int64_t diagonal) {
    const nf_panels *panels = &w->panels;
    int64_t strip_rows = s->kernels->strip_rows, panel_columns = s->kernels->panel_columns;
    open_block(s, w, block);

    /* Backwards, so that a row on the diagonal finds a limit in its own products before any are offered to
     * it. */
    for (int64_t first = (rows.count - 1) / strip_rows * strip_rows; first >= 0; first -= strip_rows) {
        if (first % MIN_TASK_ROWS == 0 && nf_poll(s->call) != NF_OK) return;
        int64_t end = nf_min(first + strip_rows, rows.count);
        for (int64_t i = first; i < end; i++)
            nf_prefetch_shortlist(&s->shortlists, nf_span_id(rows, i));
        int64_t column = s->symmetric ? nf_max(first + diagonal, 0) / panel_columns * panel_columns : 0;
        reconsider_shortcuts(s, w);
        w->estimated += w->screening ? 0 : (end - first) * (panels->padded - column);
        nf_multiply_strip(w->screening ? &w->sketches : panels,
                          w->screening ? &s->sketches.queries : s->job->queries, rows, first,
                          first - strip_rows, column);
        for (int64_t i = end - 1; i >= first; i--) {
            const float *products = panels->products + (i - first) * panels->capacity;
            int32_t row = nf_span_id(rows, i);
            if (w->screening && !screen_row(s, w, row, i - first, column)) continue;
            offer_products(s, w, row, nf_span_mark(rows, i), products, s->symmetric ? i + diagonal : 0);
        }
    }
}

static void measure_block(const search *s, workspace *w, nf_span rows, nf_span block) {
    for (int64_t c = 0; c < block.count; c++)
        w->panels.ids[c] = nf_span_id(block, c);
    for (int64_t i = 0; i < rows.count && nf_poll(s->call) == NF_OK; i++)
        nf_offer_direct(&s->shortlists, &w->reranker, nf_span_id(rows, i), w->panels.ids, block.count);
}

static nf_span candidates_of(const search *s, int64_t bucket) {
    const nf_nearest_job *job = s->job;
    if (!job->buckets) return (nf_span){NULL, 0, job->candidates->rows.count, NULL};
    const int64_t *starts = s->overlaps.starts;
    return (nf_span){s->overlaps.members, starts[bucket], starts[bucket + 1] - starts[bucket],
                     s->overlaps.earlier};
}

static nf_span queries_of(const search *s, int64_t bucket) {
    if (s->symmetric) return candidates_of(s, bucket);
    if (!s->job->buckets) return (nf_span){NULL, s->shortlists.first, s->shortlists.count, NULL};
    const int64_t *starts = s->probers.starts;
    return (nf_span){s->probers.members, starts[bucket], starts[bucket + 1] - starts[bucket], NULL};
}

static void search_task(void *argument, int64_t task, nf_scratch scratch) {
    const search *s = argument;
    int64_t bucket = nf_segment_of(s->task_starts, nf_max(s->job->buckets, 1), task);
    nf_span queries = queries_of(s, bucket), candidates = candidates_of(s, bucket);
    int64_t length = nf_block_length(s->kernels, s->capacity, candidates.count);
    int64_t runs = nf_div_up(queries.count, s->task_rows), place = task - s->task_starts[bucket];
    /* The last run first: it holds the diagonal, and in sorted data the nearest neighbours are there. */
    nf_span rows = nf_span_part(queries, runs - 1 - place % runs, s->task_rows);
    nf_span block = nf_span_part(candidates, place / runs, length);
    if (s->symmetric) rows.count = nf_min(rows.count, block.first + block.count - rows.first);
    if (rows.count <= 0) return;

    workspace w = make_workspace(s, &scratch);
    if (s->direct)
        measure_block(s, &w, rows, block);
    else
        scan_block(s, &w, rows, block, rows.first - block.first);
    /* A row before the block stands for its mirror image too. */
    int64_t mirrored = s->symmetric ? nf_clamp(block.first - rows.first, 0, rows.count) : 0;
    nf_advance(s->call, s->pair_share * (double)((rows.count + mirrored) * block.count));
}

static int64_t reranking_run(const search *s) {
    return nf_div_up(4 * nf_rows_per_task(s->job->queries->rows.width), s->job->k);
}

static void rerank_task(void *argument, int64_t task, nf_scratch scratch) {
    const search *s = argument;
    nf_reranker reranker = nf_make_reranker(&s->shortlists, &scratch);
    nf_span run = nf_span_part((nf_span){s->order, 0, s->shortlists.count, NULL}, task, reranking_run(s));
    for (int64_t i = 0; i < run.count; i++) {
        reranker.computer.upcoming = s->shortlists.first + nf_span_id(run, nf_min(i + 1, run.count - 1));
        nf_prefetch_for_closing(&s->shortlists, reranker.computer.upcoming);
        nf_close_shortlist(&s->shortlists, &reranker, s->shortlists.first + nf_span_id(run, i));
    }
    nf_advance(s->call, s->query_share * (double)run.count);
}

/* ---- Batches ---- */

/* Buckets the batch's queries by their first `used` probes. */
static nf_status bucket_queries(nf_device *device, const search *s, int64_t used, nf_buckets *buckets) {
    const nf_nearest_job *job = s->job;
    return nf_bucket_rows(device, job->probes + s->shortlists.first * job->probe_count, s->shortlists.count,
                          used, job->probe_count, job->buckets, buckets);
}

static nf_status list_tasks(nf_device *device, search *s, double share) {
    int64_t buckets = nf_max(s->job->buckets, 1), rows = 0;
    double pairs = 0;
    for (int64_t b = 0; b < buckets; b++) {
        rows += queries_of(s, b).count * nf_div_up(candidates_of(s, b).count, s->capacity);
        pairs += (double)queries_of(s, b).count * (double)candidates_of(s, b).count;
    }
    s->task_rows =
        nf_clamp(nf_round_up(rows / 8 / device->threads, MIN_TASK_ROWS), MIN_TASK_ROWS, MAX_TASK_ROWS);
    s->pair_share = share * (1 - RERANKING_SHARE) / fmax(pairs, 1);
    s->query_share = share * (pairs > 0 ? RERANKING_SHARE : 1) / (double)s->shortlists.count;

    NF_NEW(device, s->task_starts, buckets + 1);
    s->task_starts[0] = 0;
    for (int64_t b = 0; b < buckets; b++)
        s->task_starts[b + 1] = s->task_starts[b] + nf_div_up(queries_of(s, b).count, s->task_rows) *
                                                        nf_div_up(candidates_of(s, b).count, s->capacity);
    return NF_OK;
}

/* Near rows meet first, so that most limits are tight before the buckets are searched. A row that sees
 * its whole home at once finds a limit before it takes any, which repays multiplying each pair twice. */
static nf_status search_homes(nf_device *device, search s, const nf_workers *workers) {
    int64_t mark = nf_mark(device);
    NF_TRY(bucket_queries(device, &s, 1, &s.probers));
    s.overlaps = (nf_overlaps){s.probers.starts, s.probers.members, NULL};
    s.symmetric = s.coarse = s.shortlists.may_repeat = false;
    NF_TRY(list_tasks(device, &s, 0));
    NF_TRY(nf_run_workers(workers, s.task_starts[s.probers.count], search_task, &s));
    nf_release(device, mark);
    return NF_OK;
}

static nf_status search_batch(nf_device *device, search *s, const nf_workers *workers, int64_t first,
                              int64_t count) {
    const nf_nearest_job *job = s->job;
    NF_TRY(nf_open_shortlists(device, &s->shortlists, first, count));
    int64_t mark = nf_mark(device);
    if (job->buckets && !s->symmetric) {
        NF_TRY(bucket_queries(device, s, job->probe_count, &s->probers));
        for (int64_t i = 0; i < count * job->probe_count; i++)
            s->probers.members[i] += (int32_t)first;
    }
    if (job->buckets && s->symmetric && nf_overlaps_pay(device, job)) {
        NF_TRY(search_homes(device, *s, workers));
        NF_TRY(nf_find_overlaps(device, job, &s->overlaps));
    }
    NF_TRY(list_tasks(device, s, job->share * (double)count / (double)job->queries->rows.count));
    NF_TRY(nf_run_workers(workers, s->task_starts[nf_max(job->buckets, 1)], search_task, s));
    nf_release(device, mark);

    /* Queries of one bucket have neighbours in common, which then come from the cache. */
    nf_buckets homes = {0};
    if (job->buckets && job->probe_count) NF_TRY(bucket_queries(device, s, 1, &homes));
    s->order = homes.members;
    return nf_run_workers(workers, nf_div_up(count, reranking_run(s)), rerank_task, s);
}

/* The queries that fit at once, when each is sorted into `probes` buckets. */
static int64_t queries_that_fit(const nf_device *device, const search *s, int64_t probes) {
    int64_t fixed = 16 * (s->job->buckets + 2) + 256; /* two arrays of starts, and the least sort */
    return (nf_spare(device) - fixed) / (nf_shortlist_bytes(&s->shortlists) + 24 * probes);
}

nf_status nf_cpu_nearest(nf_device *device, const nf_nearest_job *job) {
    int64_t mark = nf_mark(device), queries = job->queries->rows.count;
    search s = {.job = job,
                .kernels = nf_cpu_isa(device)->dense,
                .call = device->call,
                .direct = device->call->internal.direct && !job->rounded,
                .capacity = nf_block_capacity(device, job->queries->rows.width, job->candidates->rows.count),
                .shortlists = nf_plan_shortlists(device, job),
                .overlaps = {job->starts, job->members, NULL}};
    s.coarse =
        nf_coarse_panels_pay(device, job->queries->rows.width, s.capacity) && nf_has_many_candidates(job);
    if (!s.direct) NF_TRY(nf_sketch(device, job, &s.sketches));
    nf_scratch size = {0};
    make_workspace(&s, &size);
    nf_workers workers;
    NF_TRY(nf_make_workers(device, size.used, &workers));

    s.symmetric = (job->buckets ? job->mutual : job->queries == job->candidates) && !s.direct &&
                  queries_that_fit(device, &s, job->buckets > 0) >= queries;
    int64_t batch = s.symmetric ? queries : queries_that_fit(device, &s, job->buckets ? job->probe_count : 0);
    if (!s.symmetric && !job->buckets)
        batch =
            nf_min(batch, nf_max(UNBUCKETED_BATCH_BYTES / nf_shortlist_bytes(&s.shortlists), MAX_TASK_ROWS));
    batch = nf_max(batch, 1);
    for (int64_t first = 0, kept = nf_mark(device); first < queries; first += batch) {
        NF_TRY(search_batch(device, &s, &workers, first, nf_min(batch, queries - first)));
        nf_release(device, kept);
    }
    nf_release(device, mark);
    return NF_OK;
}
