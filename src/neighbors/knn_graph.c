/* nf_knn_graph: the graph of the distinct rows, expanded to every row. */
#include "neighbors/exact.h"
#include "neighbors/graph.h"
#include "steps/steps.h"

/* Each row's distance to itself: 0, except under dot and for a zero row under cosine. */
static nf_status own_distances(nf_call *call, nf_source rows, const nf_frame *frame, float **distances) {
    nf_device *device = call->device;
    int64_t count = rows.rows.count;
    NF_NEW_FILLED(device, *distances, count, 0);
    if (frame->metric == NF_EUCLIDEAN) return NF_OK;
    nf_points points;
    int32_t *ids;
    NF_TRY(nf_fetch(call, &rows));
    NF_TRY(nf_measure(call, &rows.rows, frame, &points));
    NF_NEW(device, ids, count);
    NF_EACH(device, iota, count, .values = ids);
    return device->table->distances(device,
                                    &(nf_distances_job){&points, &points, ids, 1, NF_FLOAT32, *distances});
}

/* Works where the lists are. */
static nf_status deliver(nf_call *call, const nf_nodes *nodes, const nf_graph *graph, bool include_self,
                         const nf_matrix *distances, const nf_matrix *indices) {
    nf_device *device = call->device, *home = graph->home;
    nf_expand_lists_args job = {.node_lists = graph->lists, .k = indices->columns, .node_k = graph->k + 1};
    if (nodes->node_of) {
        NF_BRING(call, device, home, nodes->node_of, nodes->rows, &job.node_of);
        NF_BRING(call, device, home, nodes->copies.members, nodes->rows, &job.copies);
        NF_BRING(call, device, home, nodes->copies.starts, nodes->copies.count + 1, &job.copy_starts);
    }
    nf_source data = nodes->source;
    data.rows.picks = NULL;
    int64_t step =
        nf_rows_at_a_time(call, 20 * job.k + 16 + (include_self ? nf_fetched_bytes(call, &data) : 0));
    for (int64_t mark = nf_mark(device), home_mark = nf_mark(home); job.first < nodes->rows;
         job.first += step) {
        int64_t count = nf_min(step, nodes->rows - job.first);
        NF_NEW(home, job.lists, count * job.k);
        if (include_self) {
            float *own;
            NF_TRY(own_distances(call, nf_source_slice(&data, job.first, count), &nodes->frame, &own));
            NF_BRING(call, device, home, own, count, &job.own_distances);
        }
        NF_DO(home, each, NF_STEP_expand_lists, count, &job);
        NF_TRY(nf_deliver_lists(call, home, job.lists, job.k, job.first, count, distances, indices));
        nf_release(device, mark);
        nf_release(home, home_mark);
    }
    return NF_OK;
}

static nf_status knn_graph(nf_call *call, const nf_matrix *data, const nf_graph_options *given,
                           const nf_matrix *distances, const nf_matrix *indices, nf_graph_report *report) {
    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    nf_source source;
    NF_TRY(nf_read_options(call, "options", given, &options));
    NF_TRY(nf_check_graph_options(call, &options));
    NF_TRY(nf_open_source(call, "data", data, &source));
    NF_TRY(nf_check_lists(call, distances, indices, data->rows));
    long long rows = data->rows, k = indices->columns, others = k - (options.include_self != 0);
    NF_REQUIRE(call, others < rows,
               "k is %lld, but data has only %lld rows, so each has at most %lld neighbours%s", k, rows,
               rows - 1, options.include_self ? " besides itself" : "");
    NF_REQUIRE(call, options.n_cells <= rows, "n_cells is %lld, but must be at most the number of rows, %lld",
               (long long)options.n_cells, rows);

    nf_nodes nodes;
    nf_graph graph;
    NF_TRY(nf_stage(call, "neighbors"));
    NF_TRY(nf_collapse(call, &source, options.metric, &nodes));
    NF_TRY(nf_build_graph(call, &nodes, others, &options, &graph));
    nf_write_report(report, &graph.report);
    return deliver(call, &nodes, &graph, options.include_self != 0, distances, indices);
}

nf_status nf_knn_graph(const nf_context *context, const nf_matrix *data, const nf_graph_options *options,
                       const nf_matrix *distances, const nf_matrix *indices, nf_graph_report *report,
                       nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, data);
    if (status == NF_OK) status = knn_graph(&call, data, options, distances, indices, report);
    return nf_end(&call, status, error);
}
