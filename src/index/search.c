/* The public nf_index_search: its arguments, its filters and its lock. */
#include "index/search.h"

#include "neighbors/exact.h"

/* Queries that share a filter are answered together. */
nf_status nf_answer_filtered(nf_call *call, nf_request *request, double recall) {
    if (!request->filters) return nf_answer_to_recall(call, request, recall);
    nf_device *host = call->host;
    nf_filter *const *filters = request->filters;
    int64_t count = request->queries.rows.count;
    uint64_t *keys;
    int32_t *picks;
    NF_NEW(host, keys, count);
    NF_NEW(host, picks, count);
    for (int64_t i = 0; i < count; i++)
        keys[i] = nf_pair(filters[i] ? (uint32_t)filters[i]->serial : 0, (uint32_t)i);
    NF_DO(host, sort, keys, count, 32, 64);
    for (int64_t i = 0; i < count; i++)
        picks[i] = (int32_t)(uint32_t)keys[i];
    for (int64_t first = 0, end, mark = nf_mark(call->device), host_mark = nf_mark(host); first < count;
         first = end) {
        for (end = first + 1; end < count && filters[picks[end]] == filters[picks[first]];)
            end++;
        nf_subrequest part;
        NF_TRY(nf_open_subrequest(call, request, picks + first, end - first, request->setting, &part));
        part.request.filter = filters[picks[first]];
        part.request.filters = NULL;
        NF_TRY(nf_answer_to_recall(call, &part.request, recall));
        NF_TRY(nf_scatter_answers(call, request, &part, picks + first));
        nf_release(call->device, mark);
        nf_release(host, host_mark);
        nf_advance(call, request->share * (double)(end - first) / (double)count);
    }
    return NF_OK;
}

static nf_status check_options(nf_call *call, const nf_contents *index, const nf_search_options *options,
                               int64_t queries, int64_t k) {
    NF_REQUIRE(call, k <= NF_MAX_SEARCH_K, "k is %lld, but an index finds at most %d", (long long)k,
               NF_MAX_SEARCH_K);
    NF_REQUIRE(call, options->recall > 0 && options->recall <= 1,
               "recall is %g, but must be above 0 and at most 1", options->recall);
    NF_REQUIRE(call, options->effort >= 0 && options->effort <= NF_MAX_EFFORT,
               "effort is %lld, but must be from 1 to %d", (long long)options->effort, NF_MAX_EFFORT);
    int64_t filters = options->filter_count;
    NF_REQUIRE(call, filters == 0 || filters == 1 || filters == queries,
               "there are %lld filters, but must be one, or one for each of the %lld queries",
               (long long)filters, (long long)queries);
    NF_REQUIRE(call, !filters || options->filters, "filters is NULL");
    NF_REQUIRE(call, !filters || !options->allow, "allow and filters are both given, but only one may be");
    NF_REQUIRE(call, call->internal.guidance <= 0 || index->shards[0].signs,
               "guidance can be forced only on an index that was built with it");
    return NF_OK;
}

/* `*own` gets the filter of `allow`, for the caller to free. */
static nf_status open_filters(nf_call *call, const nf_index *index, const nf_search_options *options,
                              nf_request *request, nf_filter **own) {
    if (options->allow) NF_TRY(nf_new_filter(call, index, options->allow, NULL, false, own));
    nf_filter *const *filters = options->allow ? own : options->filters;
    int64_t count = options->allow ? 1 : options->filter_count;
    for (int64_t i = 0; i < count; i++) {
        if (filters[i] != filters[0]) request->filters = filters;
        if (filters[i] && (!i || filters[i] != filters[i - 1]))
            NF_TRY(nf_update_filter(call, index, filters[i]));
    }
    if (count && !request->filters) request->filter = filters[0];
    return NF_OK;
}

/* A part would name a bad query by its own rows. */
static nf_status check_queries(nf_call *call, const nf_source *queries) {
    nf_bounding_box unused;
    return nf_gather_statistics(call, queries, NULL, &unused);
}

static nf_status search(nf_call *call, const nf_index *index, const nf_matrix *queries,
                        const nf_search_options *given, const nf_matrix *distances, const nf_matrix *indices,
                        nf_filter **own) {
    const nf_contents *contents = &index->contents;
    nf_search_options options = NF_SEARCH_OPTIONS_INIT;
    nf_request request = {contents, .distances = distances, .indices = indices, .share = 1};
    NF_TRY(nf_read_options(call, "options", given, &options));
    NF_TRY(nf_open_vectors(call, "queries", queries, &request.queries));
    NF_REQUIRE(call, queries->columns == contents->width,
               "queries has shape (%lld, %lld), but the index has %lld columns, and their widths must match",
               (long long)queries->rows, (long long)queries->columns, (long long)contents->width);
    NF_TRY(nf_check_lists(call, distances, indices, queries->rows));
    NF_TRY(check_options(call, contents, &options, queries->rows, indices->columns));
    NF_TRY(open_filters(call, index, &options, &request, own));
    if (request.filters) NF_TRY(check_queries(call, &request.queries));
    if (call->internal.search_tally) NF_NEW_FILLED(call->host, request.tally, 1, 0);

    NF_TRY(nf_stage(call, "search"));
    request.setting = (nf_setting){indices->columns, .effort = nf_max(options.effort, indices->columns)};
    NF_TRY(nf_answer_filtered(call, &request, options.effort ? 0 : options.recall));
    for (int i = 0; request.tally && i < 3; i++)
        call->internal.search_tally[i] += (i < 2 ? request.tally->ghosts[i] : 0) + request.tally->nodes[i];
    return options.measured_recall ? nf_measure_answers(call, &request, options.measured_recall) : NF_OK;
}

/* Takes the lock for reading, whatever the result. */
static nf_status lock_within_limit(nf_call *call, nf_index *index) {
    nf_status status = NF_OK;
    pthread_rwlock_rdlock(&index->lock);
    if (!nf_exceeds_limit(call, &index->contents)) return status;
    pthread_rwlock_unlock(&index->lock);
    pthread_mutex_lock(&index->changing);
    status = nf_make_way(call, index, false);
    pthread_rwlock_rdlock(&index->lock);
    pthread_mutex_unlock(&index->changing);
    return status;
}

nf_status nf_index_search(const nf_context *context, nf_index *index, const nf_matrix *queries,
                          const nf_search_options *options, const nf_matrix *distances,
                          const nf_matrix *indices, nf_error *error) {
    nf_call call;
    nf_filter *own = NULL;
    nf_status status = nf_begin_as(&call, context, queries, NF_BRIEF);
    if (status == NF_OK && !index) status = NF_FAIL(&call, NF_INVALID, "index is NULL");
    if (status != NF_OK) return nf_end(&call, status, error);
    status = lock_within_limit(&call, index);
    if (status == NF_OK) status = search(&call, index, queries, options, distances, indices, &own);
    /* The device may read the shards until the call has ended. */
    status = nf_end(&call, status, error);
    pthread_rwlock_unlock(&index->lock);
    nf_filter_free(own);
    return status;
}
