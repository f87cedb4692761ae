/* Exact search in a space that is not plain, by each of the routes that neighbors/space.h lists. */
#include "neighbors/searcher.h"

#include <float.h>

#include "neighbors/steps/lists.h"
#include "ops/differences.h"

/* ---- Opening ---- */

static bool are_bits(const nf_space *data, const nf_space *queries) {
    return data->of_bits && (!queries || queries->of_bits);
}

nf_search_route nf_route_for(const nf_space *data, const nf_space *queries) {
    if (data->metric == NF_PRECOMPUTED) return NF_BY_LOOKUP;
    if (data->sparse) return NF_BY_POSTINGS;
    if (data->metric == NF_JACCARD) return NF_BY_SHORTLIST;
    bool binary = are_bits(data, queries) || (data->of_signs && (!queries || queries->of_signs));
    return data->metric == NF_HAMMING && binary ? NF_BY_PROXY : NF_BY_SCAN;
}

static nf_status find_box(nf_call *call, const nf_space *data, const nf_space *queries,
                          nf_bounding_box *box) {
    nf_bounding_box other;
    NF_TRY(nf_gather_statistics(call, &data->rows, NULL, box));
    if (!queries || !queries->rows.rows.count) return NF_OK;
    NF_TRY(nf_gather_statistics(call, &queries->rows, NULL, &other));
    nf_box_cover(box, &other);
    return NF_OK;
}

static nf_status open_dense(nf_searcher *self, const nf_space *queries, int64_t further_bytes) {
    nf_call *call = self->call;
    nf_space *data = &self->data;
    nf_bounding_box box;
    nf_scaling scaling;
    NF_TRY(nf_move_space(call, nf_home_for(call, nf_moved_bytes(call, data) + further_bytes), data));
    if (self->route == NF_BY_SCAN && data->metric == NF_HAMMING) return NF_OK;
    NF_TRY(find_box(call, data, queries, &box));
    NF_TRY(nf_choose_scaling(call, &box, nf_proxy_metric(data->metric), &scaling));
    if (self->route != NF_BY_SCAN) return nf_open_corpus(call, &data->rows, &scaling, &self->corpus);
    double farthest = 0;
    for (int64_t j = 0; j < box.width; j++)
        farthest += box.high[j] - box.low[j];
    NF_REQUIRE(call, farthest <= FLT_MAX,
               "the values span %.3g in all, too much for their distances to be computed: rescale them",
               farthest);
    return NF_OK;
}

nf_status nf_open_searcher(nf_call *call, const nf_space *data, nf_space *queries, int64_t further_bytes,
                           nf_searcher *searcher) {
    *searcher = (nf_searcher){call, *data, .route = nf_route_for(data, queries)};
    if (searcher->route == NF_BY_LOOKUP) return NF_OK;
    if (searcher->route != NF_BY_POSTINGS) return open_dense(searcher, queries, further_bytes);
    int64_t moved = nf_moved_bytes(call, data) + (queries ? nf_moved_bytes(call, queries) : 0);
    nf_device *home = nf_home_for(call, moved + nf_postings_bytes(data) + further_bytes);
    NF_TRY(nf_move_space(call, home, &searcher->data));
    if (queries) NF_TRY(nf_move_space(call, home, queries));
    return nf_build_postings(&searcher->data, false, &searcher->postings);
}

/* ---- What the graph shares ---- */

nf_status nf_measure_pairs(const nf_space *rows, const nf_space *data, const int32_t *ids, int64_t per_row,
                           float *distances) {
    nf_device *home = data->rows.home;
    if (data->sparse)
        NF_EACH(home, sparse_distances, rows->rows.rows.count * per_row, nf_sparse_points_of(rows),
                nf_sparse_points_of(data), ids, per_row, distances);
    else
        NF_DO(
            home, differences,
            (&(nf_differences_job){rows->rows.rows, data->rows.rows, data->metric, ids, per_row, distances}));
    return NF_OK;
}

nf_status nf_convert_proxy_lists(const nf_space *data, const nf_space *queries, nf_device *home,
                                 nf_neighbor *lists, int64_t entries) {
    NF_EACH(home, count_mismatches, entries, lists, are_bits(data, queries) ? 1 : 2, data->width);
    return NF_OK;
}

nf_status nf_pick_flagged(nf_call *call, const nf_space *rows, nf_device *home, int64_t *flags,
                          int32_t **picks, nf_space *picked) {
    int64_t total = rows->rows.rows.count, count;
    NF_DO(home, scan, flags, total);
    NF_COPY(home, &count, flags + total, 1);
    NF_NEW(home, *picks, count);
    NF_EACH(home, keep_flagged, total, .rows = *picks, .places = flags);
    *picked = *rows;
    return nf_pick_held(call, &rows->rows, home, *picks, count, &picked->rows);
}

/* ---- The routes. Each searches for a block of queries, and leaves their lists at the worker. ---- */

typedef struct block {
    const nf_searcher *searcher;
    nf_device *worker;
    nf_space queries;
    int64_t count, k;
    double share;
    nf_neighbor *lists;
    nf_heaps heaps;
} block;

/* A CPU's block of distances stays in its cache. A GPU's repays the launches, and the upload of rows. */
enum { CPU_QUERIES = 1 << 10, GPU_QUERIES = 1 << 16, CPU_PAIRS = 1 << 20, GPU_PAIRS = 1 << 26 };

/* A GPU selects with about this many threads, each of which sees enough distances to fill its heap a few
 * times. */
enum { GPU_HEAPS = 1 << 16, MOST_PARTS = 256, DISTANCES_PER_ENTRY = 8 };

static nf_status open_heaps(block *b, int64_t parts) {
    int64_t bytes = b->count * b->k * (int64_t)sizeof(nf_neighbor);
    b->heaps = (nf_heaps){NULL, nf_block_for(b->worker, bytes, nf_max(parts, 1)), b->k};
    NF_NEW(b->worker, b->heaps.entries, b->count * b->heaps.parts * b->k);
    NF_EACH(b->worker, clear_lists, b->count * b->heaps.parts * b->k, .lists = b->heaps.entries);
    return NF_OK;
}

static nf_status open_selection(block *b) {
    int64_t useful = nf_min(MOST_PARTS, b->searcher->data.rows.rows.count / (DISTANCES_PER_ENTRY * b->k));
    return open_heaps(b, b->worker->number == NF_HOST ? 1 : nf_min(GPU_HEAPS / b->count, useful));
}

static nf_status close_heaps(const block *b) {
    NF_EACH(b->worker, sort_heaps, b->count, b->lists, b->heaps);
    return NF_OK;
}

static nf_status look_up(block *b) {
    NF_TRY(open_selection(b));
    if (b->queries.sparse)
        NF_EACH(b->worker, select_entries, b->count * b->heaps.parts, b->heaps,
                nf_sparse_points_of(&b->queries));
    else
        NF_EACH(b->worker, select_distances, b->count * b->heaps.parts, b->heaps, b->queries.rows.rows, 0);
    nf_advance(b->searcher->call, b->share);
    return close_heaps(b);
}

static nf_status search_postings(block *b) {
    const nf_postings *postings = &b->searcher->postings;
    NF_TRY(open_heaps(b, nf_posting_parts(b->worker, postings, b->count, b->k)));
    NF_TRY(nf_search_postings(b->worker, postings, &b->queries, b->heaps, b->share));
    return close_heaps(b);
}

static nf_status scan_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const block *b = argument;
    const nf_space *data = &b->searcher->data;
    nf_device *worker = b->worker;
    int64_t most = (worker->number == NF_HOST ? CPU_PAIRS : GPU_PAIRS) / b->count;
    int64_t step = nf_block_for(worker, b->count * (int64_t)sizeof(float), nf_min(most, chunk->count));
    nf_differences_job job = {b->queries.rows.rows, .metric = data->metric};
    NF_NEW(worker, job.distances, b->count * step);
    for (int64_t at = 0; at < chunk->count; at += step) {
        job.per_row = nf_min(step, chunk->count - at);
        job.others = nf_slice(chunk, at, job.per_row);
        NF_DO(worker, differences, &job);
        NF_EACH(worker, select_distances, b->count * b->heaps.parts, b->heaps,
                nf_dense_rows(job.distances, NF_FLOAT32, b->count, job.per_row), first + at);
        NF_TRY(worker->table->wait(worker));
        nf_advance(worker->call, b->share * (double)job.per_row / (double)data->rows.rows.count);
        NF_TRY(nf_poll(worker->call));
    }
    return NF_OK;
}

static nf_status scan(block *b) {
    nf_call *call = b->searcher->call;
    NF_TRY(nf_move_space(call, b->worker, &b->queries));
    NF_TRY(open_selection(b));
    NF_TRY(nf_stream(call, &b->searcher->data.rows, 0, scan_chunk, b));
    return close_heaps(b);
}

static nf_status search_proxy(const block *b) {
    const nf_searcher *self = b->searcher;
    NF_TRY(nf_search_into(self->call, &self->corpus, &b->queries.rows, b->k, b->share, b->worker, b->lists));
    return nf_convert_proxy_lists(&self->data, &b->queries, b->worker, b->lists, b->count * b->k);
}

/* A shortlist that was too short is made this many times as long, until a scan would be the quicker. */
enum { FIRST_GROWTH = 4, GROWTH = 8, ROWS_PER_SHORTLISTED = 16 };

static nf_status search_blocks(const nf_searcher *self, const nf_space *queries, int64_t k, int64_t length,
                               double share, nf_device *home, nf_neighbor *lists);

// NOLINTNEXTLINE(misc-no-recursion): each level makes the shortlists several times as long
static nf_status search_shortlists(block *b, int64_t length) {
    const nf_searcher *self = b->searcher;
    nf_call *call = self->call;
    nf_device *worker = b->worker;
    int64_t *flags, entries = b->count * length;
    nf_neighbor *found;
    int32_t *ids;
    float *distances;
    NF_TRY(nf_move_space(call, worker, &b->queries));
    NF_NEW(worker, flags, b->count + 1);
    int64_t mark = nf_mark(worker);
    NF_NEW(worker, found, entries);
    NF_TRY(nf_search_into(call, &self->corpus, &b->queries.rows, length, b->share, worker, found));
    NF_NEW(worker, ids, entries);
    NF_NEW(worker, distances, entries);
    NF_EACH(worker, list_ids, entries, .ids = ids, .lists = found);
    NF_TRY(nf_measure_pairs(&b->queries, &self->data, ids, length, distances));
    NF_EACH(worker, certify_jaccard, b->count, b->lists, flags, found, distances, b->k, length);
    nf_release(worker, mark);

    nf_space unsure;
    NF_TRY(nf_pick_flagged(call, &b->queries, worker, flags, &ids, &unsure));
    entries = unsure.rows.rows.count * b->k;
    NF_NEW(worker, found, entries);
    NF_TRY(search_blocks(self, &unsure, b->k, GROWTH * length, 0, worker, found));
    NF_EACH(worker, copy_lists, entries, .to = b->lists, .from = found, .to_rows = ids, .k = b->k);
    return NF_OK;
}

// NOLINTNEXTLINE(misc-no-recursion)
static nf_status search_block(block *b, nf_search_route route, int64_t length) {
    switch (route) {
    case NF_BY_PROXY: return search_proxy(b);
    case NF_BY_SHORTLIST: return search_shortlists(b, length);
    case NF_BY_SCAN: return scan(b);
    case NF_BY_POSTINGS: return search_postings(b);
    case NF_BY_LOOKUP: break;
    }
    return look_up(b);
}

/* `length` is that of a shortlist. */
// NOLINTNEXTLINE(misc-no-recursion)
static nf_status search_blocks(const nf_searcher *self, const nf_space *queries, int64_t k, int64_t length,
                               double share, nf_device *home, nf_neighbor *lists) {
    nf_call *call = self->call;
    nf_search_route route = self->route;
    if (route == NF_BY_SHORTLIST && length * ROWS_PER_SHORTLISTED > self->data.rows.rows.count)
        route = NF_BY_SCAN;
    nf_device *worker = route == NF_BY_LOOKUP                         ? queries->rows.home
                        : route == NF_BY_SCAN || route == NF_BY_PROXY ? call->device
                                                                      : self->data.rows.home;
    bool tuned = route == NF_BY_PROXY || route == NF_BY_SHORTLIST;
    int64_t total = queries->rows.rows.count, bytes = 16 * (route == NF_BY_SHORTLIST ? k + length : k) + 16;
    if (worker->number != queries->rows.home->number) bytes += nf_row_bytes(&queries->rows.rows);
    int64_t step =
        nf_block_for(worker, bytes, tuned || worker->number != NF_HOST ? GPU_QUERIES : CPU_QUERIES);
    for (int64_t first = 0, mark = nf_mark(call->device), host_mark = nf_mark(call->host); first < total;
         first += step) {
        int64_t count = nf_min(step, total - first);
        block b = {self,
                   worker,
                   nf_space_slice(queries, first, count),
                   count,
                   k,
                   share * (double)count / (double)total,
                   .lists = lists + first * k};
        if (home->number != worker->number) NF_NEW(worker, b.lists, count * k);
        NF_TRY(search_block(&b, route, length));
        if (home->number != worker->number) NF_COPY(call->device, lists + first * k, b.lists, count * k);
        nf_release(call->device, mark);
        nf_release(call->host, host_mark);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

nf_status nf_search_space(const nf_searcher *searcher, const nf_space *queries, int64_t k, double share,
                          nf_device *home, nf_neighbor *lists) {
    return search_blocks(searcher, queries, k, FIRST_GROWTH * (k + 1), share, home, lists);
}
