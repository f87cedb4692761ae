/* nf_outliers: the rows that a neighbour graph shows to be unusually far from the others. */
#include "cluster/steps/outliers.h"
#include "cluster/spacing.h"

/* A row is in a clump if the distances to its neighbours are this share of the usual. It is small, so that
 * the outlier factor keeps to its definition as far as it can. */
static const double CLUMPED = 1e-3;

static nf_status outliers(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                          const nf_matrix *scores) {
    nf_graph graph;
    nf_spacing usual;
    NF_TRY(nf_stage(call, "outliers"));
    NF_TRY(nf_open_row_graph(call, distances, indices, &graph));
    int64_t rows = indices->rows;
    NF_TRY(nf_check_result(call, "scores", scores, NF_FLOAT32, rows, 1));
    NF_TRY(nf_measure_spacing(call, &graph, rows, graph.k, CLUMPED, &usual));
    nf_device *home = graph.home;
    nf_outlier_args job = {graph.lists, graph.k, .clumped = (float)(CLUMPED * usual.distance),
                           .usual = (float)usual.distance};
    void *room;
    NF_NEW(home, job.k_distances, rows);
    NF_NEW(home, job.reachability, rows);
    NF_TRY(nf_result_room(home, scores, 0, rows, &room));
    job.scores = room;
    NF_DO(home, each, nf_step_k_distances, rows, &job);
    NF_DO(home, each, nf_step_mean_reachability, rows, &job);
    NF_DO(home, each, nf_step_outlier_factors, rows, &job);
    return nf_deliver(call, scores, 0, rows, room);
}

nf_status nf_outliers(const nf_context *context, const nf_matrix *distances, const nf_matrix *indices,
                      const nf_matrix *scores, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, indices);
    if (status == NF_OK) status = outliers(&call, distances, indices, scores);
    return nf_end(&call, status, error);
}
