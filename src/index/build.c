/* nf_index_build, which adds rows to an empty index. */
#include "index/change.h"

/* An index keeps at most this many of the user's queries. */
enum { KEPT_QUERIES = 4096 };

static nf_status check_options(nf_call *call, const nf_index_options *options, const nf_rows *rows) {
    int64_t bits = options->bits;
    NF_TRY(nf_check_metric(call, options->metric, true));
    NF_REQUIRE(call, options->degree >= 2 && options->degree <= NF_MAX_DEGREE,
               "degree is %lld, but must be from 2 to %d", (long long)options->degree, NF_MAX_DEGREE);
    NF_REQUIRE(call, options->shards >= 1 && options->shards <= NF_MAX_SHARDS,
               "shards is %lld, but must be from 1 to %d", (long long)options->shards, NF_MAX_SHARDS);
    NF_REQUIRE(call, bits == 0 || nf_is_code_size(bits), "bits is %lld, but must be 1, 2, 4 or 8",
               (long long)bits);
    NF_REQUIRE(call, rows->width <= NF_MAX_CODE_WIDTH, "data has %lld columns, but an index's limit is %d",
               (long long)rows->width, NF_MAX_CODE_WIDTH);
    return NF_OK;
}

/* The data may have no rows, but it gives the index its width and type. */
static nf_status open_data(nf_call *call, const nf_matrix *data, nf_source *source) {
    if (!data || data->rows != 0) return nf_open_vectors(call, "data", data, source);
    NF_TRY(nf_check_row_type(call, "data", data));
    NF_REQUIRE(call, data->columns >= 1, "data has shape (0, %lld), but needs at least one column",
               (long long)data->columns);
    return nf_open_any_source(call, "data", data, source);
}

static nf_status keep_queries(nf_call *call, nf_contents *index, const nf_matrix *given) {
    nf_source queries;
    nf_bounding_box unused;
    NF_TRY(nf_open_vectors(call, "tune_queries", given, &queries));
    nf_rows *rows = &queries.rows;
    NF_REQUIRE(call, rows->width == index->width, "tune_queries has %lld columns, but data has %lld",
               (long long)rows->width, (long long)index->width);
    NF_TRY(nf_gather_statistics(call, &queries, NULL, &unused));
    int64_t step = nf_div_up(rows->count, KEPT_QUERIES);
    rows->count = nf_div_up(rows->count, step);
    rows->pitch *= step;
    char *kept;
    NF_TRY(nf_new_array(call->host, index->store, nf_roomy(nf_row_bytes(rows), rows->count),
                        &index->tune_queries, (void *)&kept));
    index->tune_rows = nf_dense_rows(kept, rows->type, rows->count, rows->width);
    return nf_move_rows(call, call->host, kept, &queries);
}

static nf_status build(nf_call *call, const nf_matrix *data, const nf_index_options *given, nf_index **made) {
    nf_index_options options = NF_INDEX_OPTIONS_INIT;
    nf_source source;
    NF_TRY(nf_read_options(call, "options", given, &options));
    NF_TRY(open_data(call, data, &source));
    NF_TRY(check_options(call, &options, &source.rows));
    NF_TRY(nf_new_index(call, made));
    nf_contents *index = &(*made)->contents;
    index->metric = options.metric;
    index->type = source.rows.type;
    index->width = source.rows.width;
    index->degree = options.degree;
    index->shard_count = options.shards;
    index->bits = options.bits;
    index->seed = options.seed;
    NF_TRY(nf_keep_names(call, *made, options.column_names));
    if (options.tune_queries) NF_TRY(keep_queries(call, index, options.tune_queries));
    nf_source none = {"data", nf_dense_rows(NULL, index->type, 0, index->width), call->host};
    for (int64_t s = 0; s < index->shard_count; s++)
        NF_TRY(nf_append_rows(call, index, &index->shards[s], 0, &none));
    NF_TRY(nf_clear_ids(call, index));
    NF_TRY(nf_measure_box(call, index));

    nf_change change = {call, index, .relinks = true};
    nf_insert_options insertion = {sizeof insertion, .ids = options.ids};
    NF_TRY(nf_plan_addition(&change, &source, &insertion, options.graph));
    return nf_finish_draft(&change);
}

nf_status nf_index_build(const nf_context *context, const nf_matrix *data, const nf_index_options *options,
                         nf_index **index, nf_error *error) {
    nf_call call;
    nf_index *made = NULL;
    nf_status status = nf_begin(&call, context, data);
    if (status == NF_OK && !index) status = NF_FAIL(&call, NF_INVALID, "index is NULL");
    if (status == NF_OK) status = build(&call, data, options, &made);
    return nf_hand_over(made, nf_end(&call, status, error), index);
}
