/* nf_leiden: the communities of a caller's graph, and their modularity. */
#include "cluster/steps/communities.h"
#include "cluster/leiden.h"
#include "cluster/steps/leiden.h"
#include "graph/precomputed.h"
#include "ops/steps/basic.h"
#include "sparse/matrix.h"

/* For each entry of a caller's matrix: both ids, a key that the sort doubles, and what it then gives. */
enum { SORTED_BYTES = 36 };

/* Three iterations match igraph's modularity. A small graph's varies more with the seed, so it gets as many
 * as would visit VISITED_ENTRIES. */
enum { LEAST_ITERATIONS = 3, MOST_ITERATIONS = 10, VISITED_ENTRIES = 1 << 20 };

typedef struct request {
    const nf_leiden_options *options;
    const nf_matrix *labels;
    double *modularity;
} request;

/* ---- The caller's weights ---- */

static nf_status inspect(nf_device *worker, const nf_sparse_matrix *matrix, nf_weight_summary *found) {
    nf_weight_summary *summary;
    NF_NEW_FILLED(worker, summary, 1, 0);
    NF_EACH(worker, inspect_weights, nf_div_up(matrix->entries, NF_WEIGHTS_PER_STEP), .summary = summary,
            .row_ids = matrix->row_ids, .column_ids = matrix->column_ids, .values = matrix->values,
            .entries = matrix->entries);
    NF_COPY(worker, found, summary, 1);
    return nf_refuse_negative(worker, matrix, matrix->entries - found->negative);
}

/* Follows the entries with their mirror images. */
static nf_status add_transpose(nf_device *worker, nf_sparse_matrix *matrix) {
    int64_t entries = matrix->entries;
    int32_t *ids;
    NF_REQUIRE(worker->call, entries <= NF_MAX_ENTRIES / 2,
               "the graph has %lld entries, but the limit is %lld unless it is symmetric", (long long)entries,
               (long long)NF_MAX_ENTRIES / 2);
    NF_NEW(worker, ids, 3 * entries);
    NF_COPY(worker, ids, matrix->row_ids, entries);
    NF_COPY(worker, ids + entries, matrix->column_ids, entries);
    NF_COPY(worker, ids + 2 * entries, matrix->row_ids, entries);
    matrix->row_ids = ids;
    matrix->column_ids = ids + entries;
    matrix->entries = 2 * entries;
    return NF_OK;
}

static nf_status level_of_weights(nf_call *call, const nf_sparse_matrix *given, nf_level *level) {
    nf_sparse_matrix matrix = *given;
    nf_weight_summary summary;
    NF_TRY(inspect(call->device, given, &summary));
    nf_device *worker =
        nf_leiden_worker(call, given->rows, given->entries * (summary.asymmetry ? 2 : 1), SORTED_BYTES);
    if (!given->entries) {
        int64_t *offsets;
        NF_NEW_FILLED(worker, offsets, given->rows + 1, 0);
        return nf_level_of_matrix(worker, &(nf_sparse){.rows = given->rows, .offsets = offsets}, 0, 0, level);
    }
    NF_BRING(call, call->device, worker, given->row_ids, given->entries, &matrix.row_ids);
    NF_BRING(call, call->device, worker, given->column_ids, given->entries, &matrix.column_ids);
    NF_BRING(call, call->device, worker, given->values, given->entries, &matrix.values);
    if (summary.asymmetry) NF_TRY(add_transpose(worker, &matrix));
    nf_pattern pattern;
    float *values;
    NF_TRY(nf_pattern_of(worker, &matrix, &pattern));
    NF_NEW(worker, values, matrix.entries);
    NF_EACH(worker, order_weights, matrix.entries, .to = values, .from = matrix.values,
            .numbers = pattern.numbers, .period = given->entries);
    return nf_level_of_matrix(worker, &(nf_sparse){matrix.rows, pattern.offsets, pattern.column_ids, values},
                              matrix.entries, nf_bits_float((uint32_t)summary.heaviest), level);
}

static nf_status level_of_lists(nf_call *call, const nf_given_neighbors *neighbors, nf_level *level) {
    nf_dedup dedup = {.source.rows.count = neighbors->indices.rows.count,
                      .rows = neighbors->indices.rows.count};
    nf_graph graph;
    NF_TRY(nf_graph_of_all_neighbors(call, &dedup, neighbors, &graph));
    return nf_level_of_neighbors(call, &graph, dedup.rows, level);
}

/* ---- Results ---- */

/* The share of the weight that lies within communities, less `resolution` times that expected by chance. */
static nf_status measure_modularity(const nf_level *level, const nf_level *merged, const int32_t *labels,
                                    double resolution, double *modularity) {
    nf_device *worker = level->worker;
    nf_call *call = worker->call;
    int64_t nodes = level->graph.nodes, within = 0, *weights;
    const int64_t *volumes;
    NF_NEW(worker, weights, nodes + 1);
    NF_TRY(nf_weights_within(level, labels, false, weights));
    NF_DO(worker, scan, weights, nodes);
    NF_COPY(worker, &within, weights + nodes, 1);
    NF_BRING(call, worker, call->host, merged->graph.degrees, merged->graph.nodes, &volumes);
    double total = (double)nf_max(level->total, 1), expected = 0;
    for (int64_t c = 0; c < merged->graph.nodes; c++)
        expected += (double)volumes[c] / total * ((double)volumes[c] / total);
    *modularity = (double)within / total - resolution * expected;
    return NF_OK;
}

/* Renumbers the communities, the largest first. */
static nf_status deliver(nf_device *worker, int32_t *labels, int64_t count, const nf_matrix *result) {
    int64_t *sizes, *wide;
    uint64_t *keys;
    int32_t *ranks;
    NF_NEW_FILLED(worker, sizes, count, 0);
    NF_NEW(worker, keys, count);
    NF_NEW(worker, ranks, count);
    NF_EACH(worker, add_volumes, result->rows, .volumes = sizes, .labels = labels);
    NF_EACH(worker, size_keys, count, .keys = keys, .sizes = sizes);
    NF_DO(worker, sort, keys, count, 32, 64);
    NF_EACH(worker, rank_keys, count, .ranks = ranks, .keys = keys);
    NF_EACH(worker, gather_ids, result->rows, .to = labels, .from = ranks, .picks = labels);
    NF_TRY(nf_result_room(worker, result, 0, result->rows, (void **)&wide));
    NF_EACH(worker, widen_ids, result->rows, .to = wide, .from = labels, .period = INT32_MAX);
    return nf_deliver(worker->call, result, 0, result->rows, wide);
}

/* ---- The call ---- */

static nf_status run(nf_call *call, const nf_sparse_matrix *weights, void *argument) {
    const request *given = argument;
    nf_leiden_options o = NF_LEIDEN_OPTIONS_INIT;
    nf_given_neighbors neighbors;
    NF_TRY(nf_read_options(call, "options", given->options, &o));
    NF_REQUIRE(call, o.resolution >= 0 && o.resolution < INFINITY,
               "resolution is %g, but must be finite and not negative", o.resolution);
    int64_t rows = 0;
    NF_TRY(nf_open_given_graph(call, weights, o.knn_distances, o.knn_indices, &neighbors, &rows));
    NF_TRY(nf_check_result(call, "labels", given->labels, NF_INT64, rows, 1));

    nf_level level, merged;
    int32_t *labels;
    int64_t entries = weights ? weights->entries : rows * neighbors.indices.rows.width;
    int64_t iterations = nf_clamp(VISITED_ENTRIES / nf_max(entries, 1), LEAST_ITERATIONS, MOST_ITERATIONS);
    NF_TRY(nf_stage(call, "weights"));
    NF_TRY(weights ? level_of_weights(call, weights, &level) : level_of_lists(call, &neighbors, &level));
    NF_TRY(nf_stage(call, "communities"));
    NF_NEW(level.worker, labels, rows);
    NF_TRY(nf_find_communities(&level, &(nf_leiden_plan){o.resolution, iterations, o.seed, 1, .brisk = true},
                               labels, &merged));
    if (given->modularity)
        NF_TRY(measure_modularity(&level, &merged, labels, o.resolution, given->modularity));
    return deliver(level.worker, labels, merged.graph.nodes, given->labels);
}

nf_status nf_leiden(const nf_context *context, const nf_sparse_matrix *weights,
                    const nf_leiden_options *options, const nf_matrix *labels, double *modularity,
                    nf_error *error) {
    request given = {options, labels, modularity};
    if (weights) return nf_call_on(context, weights, false, run, &given, error);
    nf_call call;
    bool readable = options && options->size >= offsetof(nf_leiden_options, knn_indices) + sizeof(void *);
    nf_status status = nf_begin(&call, context, readable ? options->knn_indices : NULL);
    if (status == NF_OK) status = run(&call, NULL, &given);
    return nf_end(&call, status, error);
}
