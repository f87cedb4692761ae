/* nf_knn_graph: the graph of the distinct rows, expanded to every row. */
#include "neighbors/exact.h"
#include "neighbors/graph.h"
#include "neighbors/steps/dedup.h"
#include "ops/steps/basic.h"

/* Each row's distance to itself: 0, except under dot and for a zero row under cosine. */
static nf_status own_distances(nf_call *call, const nf_space *space, const nf_scaling *scaling,
                               float **distances) {
    nf_device *device = call->device;
    nf_source rows = space->rows;
    int64_t count = rows.rows.count;
    NF_NEW_FILLED(device, *distances, count, 0);
    if (!nf_is_native(space->metric) || nf_is_shift_invariant(space->metric)) return NF_OK;
    if (space->sparse) {
        float *found = *distances;
        if (rows.home->number != device->number) NF_NEW(rows.home, found, count);
        NF_EACH(rows.home, own_sparse_distances, count, found, nf_sparse_points_of(space));
        if (found != *distances) NF_COPY(device, *distances, found, count);
        return NF_OK;
    }
    nf_points points;
    int32_t *ids;
    NF_TRY(nf_fetch(call, &rows));
    NF_TRY(nf_measure(call, &rows.rows, scaling, &points));
    NF_NEW(device, ids, count);
    NF_EACH(device, iota, count, .values = ids);
    return device->table->distances(device,
                                    &(nf_distances_job){&points, &points, ids, 1, NF_FLOAT32, *distances});
}

/* Points the job at the lists of the rank's `own` rows. A process may hold a row, but not the node it
 * copies. */
static nf_status find_lists(nf_call *call, const nf_dedup *dedup, const nf_graph *graph, nf_share own,
                            nf_expand_lists_args *job) {
    nf_device *device = call->device, *home = graph->home;
    if (!dedup->node_of) {
        job->node_lists = graph->lists + (own.first - graph->held.first) * job->node_k;
        return NF_OK;
    }
    job->node_lists = graph->lists;
    NF_BRING(call, device, home, dedup->node_of + own.first, own.count, &job->list_of);
    NF_BRING(call, device, home, dedup->copies.members, dedup->rows, &job->copies);
    NF_BRING(call, device, home, dedup->copies.starts, dedup->copies.count + 1, &job->copy_starts);
    if (!nf_across_processes(call)) return NF_OK;
    nf_neighbor *lists;
    NF_NEW(home, lists, own.count * job->node_k);
    NF_TRY(nf_request_lists(call, graph, dedup->source.rows.count, job->list_of, own.count, lists));
    job->node_lists = lists;
    job->list_of = NULL;
    return NF_OK;
}

/* Hands over the rank's share of the rows. Works where the lists are. */
static nf_status deliver(nf_call *call, nf_space data, const nf_dedup *dedup, const nf_graph *graph,
                         bool include_self, const nf_matrix *distances, const nf_matrix *indices) {
    nf_device *device = call->device, *home = graph->home;
    nf_share own = nf_own_share(call, dedup->rows, 1);
    nf_expand_lists_args job = {.k = indices->columns, .node_k = graph->k + 1, .first = own.first};
    NF_TRY(find_lists(call, dedup, graph, own, &job));
    if (nf_has_proxy(&data)) data.rows = dedup->source; /* which may have been fetched */
    data.rows.rows.picks = NULL;
    int64_t step =
        nf_rows_at_a_time(call, 20 * job.k + 16 + (include_self ? nf_fetched_bytes(call, &data.rows) : 0));
    for (int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), end = own.first + own.count;
         job.first < end;) {
        int64_t count = nf_min(step, end - job.first);
        NF_NEW(home, job.lists, count * job.k);
        if (include_self) {
            float *selves;
            nf_space block = nf_space_slice(&data, job.first, count);
            NF_TRY(own_distances(call, &block, &dedup->scaling, &selves));
            NF_BRING(call, device, home, selves, count, &job.own_distances);
        }
        NF_DO(home, each, nf_step_expand_lists, count, &job);
        NF_TRY(nf_deliver_lists(call, home, job.lists, job.k, job.first, count, distances, indices));
        nf_release(device, mark);
        nf_release(call->host, host_mark);
        job.first += count;
        if (job.list_of)
            job.list_of += count;
        else
            job.node_lists += count * job.node_k;
    }
    NF_TRY(nf_complete_result(call, distances, 1));
    return nf_complete_result(call, indices, 1);
}

typedef struct request {
    const nf_matrix *data, *distances, *indices;
    const nf_graph_options *options;
    nf_graph_report *report;
} request;

static nf_status knn_graph(nf_call *call, void *argument) {
    const request *asked = argument;
    const nf_matrix *data = asked->data, *distances = asked->distances, *indices = asked->indices;
    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    nf_space space;
    NF_TRY(nf_read_options(call, "options", asked->options, &options));
    NF_TRY(nf_check_graph_options(call, &options));
    NF_TRY(nf_open_space(call, "data", data, options.metric, &space));
    NF_TRY(nf_check_lists(call, distances, indices, data->rows));
    long long rows = data->rows, k = indices->columns, others = k - (options.include_self != 0);
    NF_REQUIRE(call, others < rows,
               "k is %lld, but data has only %lld rows, so each has at most %lld neighbours%s", k, rows,
               rows - 1, options.include_self ? " besides itself" : "");
    NF_REQUIRE(call, options.n_cells <= rows, "n_cells is %lld, but must be at most the number of rows, %lld",
               (long long)options.n_cells, rows);
    const int64_t shape[] = {rows, data->columns, data->type, k};
    NF_TRY(nf_agree(call, "k, or the shape or type of data", shape, sizeof shape));
    NF_TRY(nf_agree_on_graph_options(call, &options));

    nf_dedup dedup;
    nf_graph graph;
    NF_TRY(nf_stage(call, "neighbors"));
    NF_TRY(nf_prepare_spaces(call, &space, NULL));
    NF_TRY(nf_deduplicate_space(call, &space, &dedup));
    NF_TRY(nf_build_graph(call, &dedup, others, &options, &graph));
    if (nf_is_first(call)) nf_write_report(asked->report, &graph.report);
    return deliver(call, space, &dedup, &graph, options.include_self != 0, distances, indices);
}

nf_status nf_knn_graph(const nf_context *context, const nf_matrix *data, const nf_graph_options *options,
                       const nf_matrix *distances, const nf_matrix *indices, nf_graph_report *report,
                       nf_error *error) {
    return nf_run_call_in_group(context, data, knn_graph,
                                &(request){data, distances, indices, options, report}, error);
}
