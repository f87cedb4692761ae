/* Rows that a neighbour graph shows to be unusually far from the others, or unusually close: nf_outliers and
 * nf_graph_duplicates. Both judge by the usual spacing of the rows. */
#include "cluster/steps/outliers.h"
#include "cluster/steps/duplicates.h"
#include "graph/precomputed.h"
#include "neighbors/steps/lists.h"
#include "ops/steps/basic.h"

#include <stdlib.h>

enum { SAMPLED_ROWS = 8192, MOST_NEIGHBORS = 15 };

/* A row is in a clump if its neighbours are this much nearer than usual: by distance for the outlier factor,
 * which keeps to its definition as far as it can, and by length for duplicates. */
static const double CLUMPED = 1e-3, CLUMPED_LENGTH = 0.1;

/* Duplicates are at most this share of the usual length to a neighbour apart, and so close that only this
 * share of distinct rows would have another there by chance. The second decides in few dimensions. */
static const double MOST_LENGTH = 0.25, BY_CHANCE = 1e-5;

static nf_status open_graph(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                            nf_graph *graph) {
    nf_source lengths, ids;
    NF_TRY(nf_open_source(call, "knn_distances", distances, &lengths));
    NF_TRY(nf_open_source(call, "knn_indices", indices, &ids));
    NF_TRY(nf_check_result(call, "knn_indices", indices, NF_INT64, indices->rows, indices->columns));
    NF_TRY(nf_check_result(call, "knn_distances", distances, NF_FLOAT32, indices->rows, indices->columns));
    nf_dedup rows = {.source = ids, .rows = indices->rows};
    return nf_precomputed_graph(call, &rows, lengths, ids, indices->columns, graph);
}

/* ---- The usual spacing ---- */

typedef struct spacing {
    double distance;  /* the median, to a row's last neighbour; 0 if all rows are duplicates */
    double neighbors; /* the most that a row has */
    double exponent;  /* the distance grows as this power of their number: 1 / the intrinsic dimension */
} spacing;

static int ascending(const void *a, const void *b) {
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

static double quantile(double *values, int64_t count, double share) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return count ? values[(int64_t)(share * (double)count)] : 0;
}

/* Of each row's first `most` neighbours. Clumps may hold most of the rows, and so have no say: those rows are
 * left out that are nearer by `ratio` than the sparsest tenth, or by its cube than the sparsest hundredth. */
static nf_status measure_spacing(nf_call *call, const nf_graph *graph, int64_t rows, int64_t most,
                                 double ratio, spacing *usual) {
    nf_device *home = graph->home;
    int64_t count = nf_min(rows, SAMPLED_ROWS), pitch = graph->k + 1, kept = 0, rising = 0;
    int64_t mark = nf_mark(home), host_mark = nf_mark(call->host);
    int32_t *picks;
    nf_neighbor *lists;
    double *distances, *exponents;
    NF_NEW(home, picks, count);
    NF_NEW(home, lists, count * pitch);
    NF_EACH(home, draw_distinct, count, .picks = picks, .draws = count, .population = rows);
    NF_EACH(home, copy_lists, count * pitch, .to = lists, .from = graph->lists, .from_rows = picks,
            .k = pitch);
    NF_BRING(call, home, call->host, lists, count * pitch, &lists);
    NF_NEW(call->host, distances, count);
    NF_NEW(call->host, exponents, count);
    for (const nf_neighbor *list = lists; list < lists + count * pitch; list += pitch) {
        int64_t length = nf_list_length(list, most);
        if (length && nf_neighbor_distance(list[length - 1]) > 0)
            distances[kept++] = nf_neighbor_distance(list[length - 1]);
    }
    double clumped =
        fmax(ratio * quantile(distances, kept, 0.9), pow(ratio, 3) * quantile(distances, kept, 0.99));
    *usual = (spacing){.neighbors = 1};
    kept = 0;
    for (const nf_neighbor *list = lists; list < lists + count * pitch; list += pitch) {
        int64_t length = nf_list_length(list, most), half = length / 2;
        double last = length ? nf_neighbor_distance(list[length - 1]) : 0;
        double middle = half ? nf_neighbor_distance(list[half - 1]) : 0;
        if (last <= clumped) continue;
        distances[kept++] = last;
        usual->neighbors = fmax(usual->neighbors, (double)length);
        if (middle > clumped) exponents[rising++] = log(last / middle) / log((double)length / (double)half);
    }
    usual->distance = quantile(distances, kept, 0.5);
    usual->exponent = rising ? quantile(exponents, rising, 0.5) : 1;
    nf_release(home, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

/* ---- Outliers ---- */

static nf_status outliers(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                          const nf_matrix *scores) {
    nf_graph graph;
    spacing usual;
    NF_TRY(nf_stage(call, "outliers"));
    NF_TRY(open_graph(call, distances, indices, &graph));
    int64_t rows = indices->rows;
    NF_TRY(nf_check_result(call, "scores", scores, NF_FLOAT32, rows, 1));
    NF_TRY(measure_spacing(call, &graph, rows, graph.k, CLUMPED, &usual));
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

/* ---- Duplicates ---- */

/* Rounded down to two digits, so that it can be reported in full. */
static double choose_distance(const spacing *usual, nf_metric metric) {
    double length = MOST_LENGTH * nf_length_of_distance(metric, usual->distance);
    double distance = fmin(nf_distance_of_sum(metric, length * length),
                           usual->distance * pow(BY_CHANCE / usual->neighbors, usual->exponent));
    if (distance == 0) return 0;
    double digits = 1 - floor(log10(distance)), unit = pow(10, fabs(digits));
    return digits > 0 ? floor(distance * unit) / unit : floor(distance / unit) * unit;
}

static nf_status graph_duplicates(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                                  nf_metric metric, double *distance, const nf_matrix *first) {
    nf_graph graph;
    spacing usual;
    NF_TRY(nf_check_any_metric(call, metric, false));
    metric = nf_proxy_metric(metric); /* whose distances grow in the same way */
    NF_REQUIRE(call, distance, "distance is NULL");
    NF_REQUIRE(call, !isnan(*distance), "distance is nan, but must be a number");
    NF_TRY(nf_stage(call, "duplicates"));
    NF_TRY(open_graph(call, distances, indices, &graph));
    int64_t rows = indices->rows, *parents;
    NF_TRY(nf_check_result(call, "first", first, NF_INT64, rows, 1));
    if (*distance < 0) {
        double length = CLUMPED_LENGTH * nf_length_of_distance(metric, 1);
        double ratio = nf_distance_of_sum(metric, length * length);
        NF_TRY(measure_spacing(call, &graph, rows, nf_min(graph.k, MOST_NEIGHBORS), ratio, &usual));
        *distance = choose_distance(&usual, metric);
    }
    nf_device *home = graph.home;
    void *room;
    NF_NEW(home, parents, rows);
    NF_TRY(nf_result_room(home, first, 0, rows, &room));
    NF_EACH(home, plant_roots, rows, .parents = parents);
    NF_EACH(home, unite_close, rows, .parents = parents, .lists = graph.lists, .k = graph.k,
            .distance = (float)*distance);
    NF_EACH(home, find_roots, rows, .roots = room, .parents = parents);
    return nf_deliver(call, first, 0, rows, room);
}

nf_status nf_graph_duplicates(const nf_context *context, const nf_matrix *distances, const nf_matrix *indices,
                              nf_metric metric, double *distance, const nf_matrix *first, nf_error *error) {
    nf_call call;
    nf_status status = nf_begin(&call, context, indices);
    if (status == NF_OK) status = graph_duplicates(&call, distances, indices, metric, distance, first);
    return nf_end(&call, status, error);
}
