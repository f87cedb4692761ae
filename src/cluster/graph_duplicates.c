/* nf_graph_duplicates: the rows that a neighbour graph shows to be unusually close. */
#include "cluster/spacing.h"
#include "cluster/steps/duplicates.h"

/* The spacing is measured to this neighbour, at the farthest. */
enum { MOST_NEIGHBORS = 15 };

/* A row is in a clump if the lengths to its neighbours are this share of the usual. */
static const double CLUMPED_LENGTH = 0.1;

/* Duplicates are at most this share of the usual length to a neighbour apart, and so close that only this
 * share of distinct rows would have another there by chance. The second decides in few dimensions. */
static const double MOST_LENGTH = 0.25, BY_CHANCE = 1e-5;

/* Rounded down to two digits, so that it can be reported in full. */
static double choose_distance(const nf_spacing *usual, nf_metric metric) {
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
    nf_spacing usual;
    NF_TRY(nf_check_any_metric(call, metric, false));
    metric = nf_proxy_metric(metric); /* whose distances grow in the same way */
    NF_REQUIRE(call, distance, "distance is NULL");
    NF_REQUIRE(call, !isnan(*distance), "distance is nan, but must be a number");
    NF_TRY(nf_stage(call, "duplicates"));
    NF_TRY(nf_open_row_graph(call, distances, indices, &graph));
    int64_t rows = indices->rows, *parents;
    NF_TRY(nf_check_result(call, "first", first, NF_INT64, rows, 1));
    if (*distance < 0) {
        double length = CLUMPED_LENGTH * nf_length_of_distance(metric, 1);
        double ratio = nf_distance_of_sum(metric, length * length);
        NF_TRY(nf_measure_spacing(call, &graph, rows, nf_min(graph.k, MOST_NEIGHBORS), ratio, &usual));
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
