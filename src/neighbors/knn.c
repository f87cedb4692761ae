/* nf_knn and nf_distances: their arguments, and how a group divides the work. */
#include "comm/group.h"
#include "kmeans/sparse.h"
#include "neighbors/searcher.h"

typedef struct spaces {
    nf_space data, queries;
} spaces;

static nf_status open_spaces(nf_call *call, const nf_matrix *data, const nf_matrix *queries, nf_metric metric,
                             spaces *self) {
    NF_TRY(nf_open_space(call, "data", data, metric, &self->data));
    return nf_open_queries(call, queries, &self->data, &self->queries);
}

/* Of plain spaces. */
typedef struct operands {
    nf_metric metric;
    nf_source data, queries;
    nf_source own_data, own_queries; /* what this rank works on: all of one, and its share of the other */
    nf_scaling scaling;
} operands;

static operands operands_of(const spaces *plain) {
    const nf_source *data = &plain->data.rows, *queries = &plain->queries.rows;
    return (operands){plain->data.metric, *data, *queries, .own_data = *data, .own_queries = *queries};
}

static nf_status find_box(nf_call *call, const nf_source *whole, nf_source *own, bool fetched,
                          nf_bounding_box *box) {
    if (fetched && own->rows.count) NF_TRY(nf_fetch(call, own));
    return own->rows.count == whole->rows.count ? nf_all_reduce_statistics(call, own, NULL, NULL, box)
                                                : nf_all_reduce_statistics(call, whole, own, NULL, box);
}

static nf_status choose_scaling(nf_call *call, operands *self) {
    nf_bounding_box box, query_box;
    NF_TRY(find_box(call, &self->data, &self->own_data, nf_corpus_fits(call, &self->own_data, 0), &box));
    bool fit = self->own_queries.rows.count <= nf_rows_at_a_time(call, nf_row_bytes(&self->queries.rows));
    NF_TRY(find_box(call, &self->queries, &self->own_queries, fit, &query_box));
    nf_box_cover(&box, &query_box);
    return nf_choose_scaling(call, &box, self->metric, &self->scaling);
}

/* The arguments of either function, which the ranks of a group share. */
typedef struct request {
    const nf_matrix *data, *queries;
    nf_metric metric;
    const nf_matrix *distances, *indices;
} request;

/* Answers the rank's share of the queries, which begins at `start`, from the whole corpus. */
static nf_status search_own_queries(nf_call *call, const request *asked, const operands *self, int64_t k,
                                    int64_t start) {
    int64_t total = self->own_queries.rows.count;
    nf_corpus corpus;
    if (total) NF_TRY(nf_open_corpus_for(call, &self->own_data, &self->scaling, total, k, &corpus));
    if (!total) nf_advance(call, 1);
    int64_t step = nf_rows_at_a_time(call, 8 * k + 12 * asked->indices->columns),
            mark = nf_mark(call->device);
    for (int64_t first = 0; first < total; first += step) {
        int64_t count = nf_min(step, total - first);
        nf_source block = nf_source_slice(&self->own_queries, first, count);
        nf_neighbor *lists;
        NF_NEW(call->device, lists, count * k);
        NF_TRY(nf_search_exactly(call, &corpus, &block, k, (double)count / (double)total, lists));
        NF_TRY(nf_deliver_lists(call, call->device, lists, k, start + first, count, asked->distances,
                                asked->indices));
        nf_release(call->device, mark);
    }
    NF_TRY(nf_complete_result(call, asked->distances, NF_BLOCK_ROWS));
    return nf_complete_result(call, asked->indices, NF_BLOCK_ROWS);
}

/* Answers every query from the rank's share of the corpus. The ranks merge their lists block by block,
 * and so all take the blocks that the one with least room can. */
static nf_status search_own_rows(nf_call *call, const request *asked, const operands *self, int64_t k) {
    nf_corpus corpus = {.source = self->own_data};
    int64_t total = self->queries.rows.count;
    if (corpus.source.rows.count)
        NF_TRY(nf_open_corpus_for(call, &self->own_data, &self->scaling, total, k, &corpus));
    int64_t mark = nf_mark(call->device);
    int64_t step = nf_rows_at_a_time(call, 8 * k + 12 * asked->indices->columns);
    NF_TRY(nf_all_reduce_one(call, NF_MIN, &step));
    for (int64_t first = 0; first < total; first += step) {
        int64_t count = nf_min(step, total - first);
        nf_source block = nf_source_slice(&self->own_queries, first, count);
        nf_neighbor *lists;
        NF_NEW(call->device, lists, count * k);
        NF_TRY(nf_search_shares(call, &corpus, self->data.rows.count, &block, k,
                                (double)count / (double)total, lists));
        if (nf_is_first(call))
            NF_TRY(nf_deliver_lists(call, call->device, lists, k, first, count, asked->distances,
                                    asked->indices));
        nf_release(call->device, mark);
    }
    return NF_OK;
}

/* Answers a few queries in one pass over the rows, which also vouches for their values. Where it cannot, as
 * when there is a NaN, nothing is `answered`, and the statistics must decide. */
static nf_status search_unchecked(nf_call *call, const request *asked, const operands *self, int64_t k,
                                  bool *answered) {
    int64_t count = self->queries.rows.count, mark = nf_mark(call->device);
    *answered = false;
    if (call->ranks > 1 || nf_fetched_bytes(call, &self->queries) ||
        !nf_searches_directly(call, &self->data, count, asked->indices->columns))
        return NF_OK;
    double magnitude;
    nf_direct_job job = {self->queries.rows, self->data.rows, self->metric, k, .magnitude = &magnitude};
    NF_NEW(call->device, job.lists, count * k);
    NF_DO(call->device, direct_search, &job);
    *answered = nf_is_safe_magnitude(magnitude);
    if (*answered) {
        nf_advance(call, 1);
        NF_TRY(
            nf_deliver_lists(call, call->device, job.lists, k, 0, count, asked->distances, asked->indices));
    }
    nf_release(call->device, mark);
    return NF_OK;
}

/* Answers the rank's share of the queries, in a space that is not plain. */
static nf_status search_space(nf_call *call, const request *asked, spaces *both, int64_t k) {
    nf_share own = nf_own_share(call, asked->queries->rows, 1);
    nf_space queries = nf_space_slice(&both->queries, own.first, own.count);
    nf_searcher searcher;
    if (own.count) NF_TRY(nf_open_searcher(call, &both->data, &queries, 0, &searcher));
    int64_t step = nf_rows_at_a_time(call, 8 * k + 12 * asked->indices->columns);
    for (int64_t first = 0, mark = nf_mark(call->device); first < own.count; first += step) {
        int64_t count = nf_min(step, own.count - first);
        nf_space block = nf_space_slice(&queries, first, count);
        nf_neighbor *lists;
        NF_NEW(call->device, lists, count * k);
        NF_TRY(nf_search_space(&searcher, &block, k, (double)count / (double)own.count, call->device, lists));
        NF_TRY(nf_deliver_lists(call, call->device, lists, k, own.first + first, count, asked->distances,
                                asked->indices));
        nf_release(call->device, mark);
    }
    NF_TRY(nf_complete_result(call, asked->distances, 1));
    return nf_complete_result(call, asked->indices, 1);
}

static nf_status agree(nf_call *call, const request *asked) {
    const nf_matrix *data = asked->data, *queries = asked->queries;
    int64_t rows[] = {data->rows, data->columns, data->type}, query_shape[] = {queries->rows, queries->type};
    NF_TRY(nf_agree(call, "the shape or type of data", rows, sizeof rows));
    NF_TRY(nf_agree(call, "the shape or type of queries", query_shape, sizeof query_shape));
    NF_TRY(nf_agree(call, "metric", &asked->metric, sizeof asked->metric));
    return nf_agree(call, "k", &asked->indices->columns, sizeof asked->indices->columns);
}

static nf_status knn(nf_call *call, void *argument) {
    const request *asked = argument;
    spaces both;
    NF_TRY(open_spaces(call, asked->data, asked->queries, asked->metric, &both));
    int64_t rows = asked->data->rows, queries = asked->queries->rows;
    NF_TRY(nf_check_lists(call, asked->distances, asked->indices, queries));
    NF_TRY(agree(call, asked));
    NF_TRY(nf_stage(call, "neighbors"));
    int64_t k = nf_min(asked->indices->columns, rows);
    NF_TRY(nf_prepare_spaces(call, &both.data, &both.queries));
    if (!nf_is_plain(&both.data)) return search_space(call, asked, &both, k);
    operands self = operands_of(&both);
    bool answered;
    NF_TRY(search_unchecked(call, asked, &self, k, &answered));
    if (answered) return NF_OK;

    /* With the queries divided, every rank packs the whole corpus. With the corpus divided, every rank
     * packs each query and reranks k rows for it. The way that repeats fewer rows is taken. */
    bool few = call->ranks > 1 && queries * (k + 1) < rows;
    nf_source *divided = few ? &self.own_data : &self.own_queries;
    nf_share own = nf_own_share(call, divided->rows.count, NF_BLOCK_ROWS);
    *divided = nf_source_slice(divided, own.first, own.count);
    NF_TRY(choose_scaling(call, &self));
    return few ? search_own_rows(call, asked, &self, k)
               : search_own_queries(call, asked, &self, k, own.first);
}

nf_status nf_knn(const nf_context *context, const nf_matrix *data, const nf_matrix *queries, nf_metric metric,
                 const nf_matrix *distances, const nf_matrix *indices, nf_error *error) {
    return nf_run_call_in_group(context, data, knn, &(request){data, queries, metric, distances, indices},
                                error);
}

typedef struct distance_table {
    nf_call *call;
    nf_points data;
    const nf_matrix *distances;
} distance_table;

static nf_status measure_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const distance_table *self = argument;
    nf_call *call = self->call;
    nf_points queries;
    nf_distances_job job = {&queries, &self->data, .per_row = self->data.rows.count, .type = NF_FLOAT32};
    NF_TRY(nf_measure(call, chunk, &self->data.scaling, &queries));
    NF_TRY(nf_result_room(call->device, self->distances, first, chunk->count, &job.distances));
    NF_DO(call->device, distances, &job);
    nf_advance(call, (double)chunk->count / (double)self->distances->rows);
    return nf_deliver(call, self->distances, first, chunk->count, job.distances);
}

static nf_status plain_distances(nf_call *call, operands self, const nf_matrix *distances) {
    distance_table table = {.call = call, .distances = distances};
    NF_TRY(nf_fetch(call, &self.own_data));
    NF_TRY(choose_scaling(call, &self));
    NF_TRY(nf_measure(call, &self.own_data.rows, &self.scaling, &table.data));
    return nf_stream(call, &self.own_queries, 4 * distances->columns + 8, measure_chunk, &table);
}

/* A block of queries takes about this many pairs, so that the call can be cancelled. */
enum { BLOCK_PAIRS = 1 << 24 };

static nf_status space_distances(nf_call *call, spaces *both, const nf_matrix *distances) {
    nf_device *home =
        nf_home_for(call, nf_moved_bytes(call, &both->data) + nf_moved_bytes(call, &both->queries));
    NF_TRY(nf_move_space(call, home, &both->data));
    NF_TRY(nf_move_space(call, home, &both->queries));
    int64_t total = distances->rows, rows = distances->columns;
    int64_t step = nf_block_for(home, rows * (int64_t)sizeof(float), nf_div_up(BLOCK_PAIRS, rows));
    for (int64_t first = 0, mark = nf_mark(home); first < total; first += step) {
        int64_t count = nf_min(step, total - first);
        nf_space block = nf_space_slice(&both->queries, first, count);
        void *room;
        NF_TRY(nf_result_room(home, distances, first, count, &room));
        NF_TRY(nf_measure_pairs(&block, &both->data, NULL, rows, room));
        NF_TRY(nf_deliver(call, distances, first, count, room));
        nf_release(home, mark);
        nf_advance(call, (double)count / (double)total);
        NF_TRY(nf_poll(call));
    }
    return NF_OK;
}

static nf_status all_distances(nf_call *call, const request *asked) {
    if (nf_are_centres_for(asked->data, asked->queries, asked->metric))
        return nf_distances_to_centres(call, asked->data, asked->queries, asked->metric, asked->distances);
    spaces both;
    NF_REQUIRE(call, asked->metric != NF_PRECOMPUTED,
               "metric is \"precomputed\", so queries holds the distances");
    NF_TRY(open_spaces(call, asked->data, asked->queries, asked->metric, &both));
    NF_TRY(nf_check_result(call, "distances", asked->distances, NF_FLOAT32, asked->queries->rows,
                           asked->data->rows));
    NF_TRY(nf_stage(call, "distances"));
    NF_TRY(nf_prepare_spaces(call, &both.data, &both.queries));
    return nf_is_plain(&both.data) ? plain_distances(call, operands_of(&both), asked->distances)
                                   : space_distances(call, &both, asked->distances);
}

nf_status nf_distances(const nf_context *context, const nf_matrix *data, const nf_matrix *queries,
                       nf_metric metric, const nf_matrix *distances, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, queries);
    if (status == NF_OK) status = all_distances(&call, &(request){data, queries, metric, distances, NULL});
    return nf_end(&call, status, error);
}
