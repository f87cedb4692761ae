/* nf_topics: nested layers of communities in the neighbour graph, and what describes each. All ranks find the
 * graph together. The rest takes less time than moving the graph between them would, and rank 0 does it. */
#include "cluster/topics.h"

#include "cluster/steps/communities.h"
#include "cluster/steps/leiden.h"
#include "cluster/steps/topics.h"
#include "graph/precomputed.h"
#include "ops/arrays.h"
#include "ops/steps/basic.h"

enum { NEIGHBORS = 15, EXAMPLE_COUNT = 5 };
enum { LABELS, LAYER, OFFSETS, PARENTS, SIZES, EXAMPLES, PARTS };

/* What the caller passed, and what the process's first rank leaves for it. */
typedef struct request {
    const nf_matrix *data;
    const nf_topics_options *options;
    nf_arrays *made, **receiver;
} request;

/* ---- Results ---- */

static nf_status new_results(nf_call *call, int64_t rows, int64_t layers, int64_t topics, nf_arrays **made) {
    const nf_named_matrix shapes[PARTS] = {
        {"labels", {.type = NF_INT64, .rows = layers, .columns = rows}},
        {"layer", {.type = NF_INT64, .rows = 1, .columns = 1}},
        {"offsets", {.type = NF_INT64, .rows = layers + 1, .columns = 1}},
        {"parents", {.type = NF_INT64, .rows = topics, .columns = 1}},
        {"sizes", {.type = NF_INT64, .rows = topics, .columns = 1}},
        {"examples", {.type = NF_INT64, .rows = topics, .columns = EXAMPLE_COUNT}},
    };
    return nf_new_arrays(call, shapes, PARTS, made);
}

static int64_t *part_of(const nf_arrays *results, int part) {
    return results->items[part].matrix.data;
}

typedef struct writer {
    const nf_topic_input *input;
    const nf_layers *layers;
    const nf_arrays *results;
    int64_t finest;            /* the number of topics in the last layer */
    int64_t *finest_sizes;     /* in rows */
    const int32_t *labels;     /* the worker's copy of the layers' */
    const int32_t *first_rows; /* [nodes] NULL where rows are nodes */
} writer;

/* `topic_of` has the layer's topic for each of the last layer's. Renumbers those, the largest first. */
static nf_status order_by_size(const writer *w, int64_t count, int32_t *topic_of, int64_t *sizes) {
    nf_device *host = w->input->call->host;
    uint64_t *keys;
    int32_t *ranks;
    NF_NEW(host, keys, count);
    NF_NEW(host, ranks, count);
    memset(sizes, 0, (size_t)count * sizeof *sizes);
    NF_EACH(host, add_volumes, w->finest, .volumes = sizes, .amounts = w->finest_sizes, .labels = topic_of);
    NF_EACH(host, size_keys, count, .keys = keys, .sizes = sizes);
    NF_DO(host, sort, keys, count, 32, 64);
    NF_EACH(host, rank_keys, count, .ranks = ranks, .keys = keys);
    NF_EACH(host, gather_ids, w->finest, .to = topic_of, .from = ranks, .picks = topic_of);
    for (int64_t t = 0; t < count; t++)
        sizes[t] = (uint32_t) ~(keys[t] >> 32);
    return NF_OK;
}

/* A topic's examples are its nodes of greatest weight within it. */
static nf_status find_examples(const writer *w, int64_t count, const int32_t *topic_of, int64_t *examples) {
    nf_call *call = w->input->call;
    nf_device *worker = w->input->level.worker;
    int64_t nodes = w->input->level.graph.nodes, *weights, *keys;
    int32_t *labels;
    NF_BRING(call, call->host, worker, topic_of, w->finest, &topic_of);
    NF_NEW(worker, labels, nodes);
    NF_NEW(worker, weights, nodes);
    NF_NEW_FILLED(worker, keys, EXAMPLE_COUNT * count, 0xff);
    NF_EACH(worker, gather_ids, nodes, .to = labels, .from = topic_of, .picks = w->labels);
    NF_TRY(nf_weights_within(&w->input->level, labels, false, weights));
    for (int64_t i = 0; i < EXAMPLE_COUNT; i++)
        NF_EACH(worker, next_examples, nodes, .keys = keys + i * count,
                .last = i ? keys + (i - 1) * count : NULL, .weights = weights, .labels = labels);
    NF_BRING(call, worker, call->host, keys, EXAMPLE_COUNT * count, &keys);
    for (int64_t i = 0; i < EXAMPLE_COUNT * count; i++) {
        int64_t key = keys[i % EXAMPLE_COUNT * count + i / EXAMPLE_COUNT], node = ~(uint32_t)key;
        examples[i] = key < 0 ? -1 : w->first_rows ? w->first_rows[node] : node;
    }
    return NF_OK;
}

/* `above` is what `topic_of` became for the layer before. */
static nf_status write_layer(const writer *w, int64_t layer, const int32_t *above, int32_t *topic_of) {
    nf_call *call = w->input->call;
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host), rows = w->input->dedup.rows;
    int64_t first = part_of(w->results, OFFSETS)[layer], count = w->layers->topics[layer];
    part_of(w->results, OFFSETS)[layer + 1] = first + count;
    NF_EACH(call->host, iota, w->finest, .values = topic_of);
    for (int64_t below = w->layers->count - 1; below > layer; below--)
        NF_EACH(call->host, gather_ids, w->finest, .to = topic_of, .from = w->layers->parents[below],
                .picks = topic_of);
    NF_TRY(order_by_size(w, count, topic_of, part_of(w->results, SIZES) + first));
    for (int64_t t = 0; t < w->finest; t++)
        part_of(w->results, PARENTS)[first + topic_of[t]] = layer ? above[t] : -1;
    NF_EACH(call->host, label_rows, rows, .labels = part_of(w->results, LABELS) + layer * rows,
            .node_of = w->input->node_of, .finest = w->layers->labels, .topic_of = topic_of);
    NF_TRY(find_examples(w, count, topic_of, part_of(w->results, EXAMPLES) + first * EXAMPLE_COUNT));
    nf_release(call->device, mark);
    nf_release(call->host, host_mark);
    return NF_OK;
}

static nf_status write_results(const nf_topic_input *input, const nf_layers *layers, nf_arrays **made) {
    nf_call *call = input->call;
    writer w = {input, layers, .finest = layers->topics[layers->count - 1]};
    int64_t nodes = input->level.graph.nodes, topics = 0;
    int32_t *firsts, *topic_of[2];
    NF_TRY(nf_first_rows(call, &input->dedup, &firsts));
    NF_BRING(call, call->device, call->host, firsts, nodes, &w.first_rows);
    NF_BRING(call, call->host, input->level.worker, layers->labels, nodes, &w.labels);
    NF_NEW(call->host, topic_of[0], w.finest);
    NF_NEW(call->host, topic_of[1], w.finest);
    NF_NEW_FILLED(call->host, w.finest_sizes, w.finest, 0);
    for (int64_t row = 0; row < input->dedup.rows; row++)
        w.finest_sizes[layers->labels[input->node_of ? input->node_of[row] : row]]++;
    for (int64_t layer = 0; layer < layers->count; layer++)
        topics += layers->topics[layer];
    NF_TRY(new_results(call, input->dedup.rows, layers->count, topics, made));
    w.results = *made;
    part_of(w.results, LAYER)[0] = layers->default_layer;
    part_of(w.results, OFFSETS)[0] = 0;
    for (int64_t layer = 0; layer < layers->count; layer++)
        NF_TRY(write_layer(&w, layer, topic_of[~layer & 1], topic_of[layer & 1]));
    return NF_OK;
}

/* Gives every process rank 0's results. */
static nf_status broadcast(nf_call *call, int64_t rows, nf_arrays **made) {
    int64_t *shape;
    NF_NEW_FILLED(call->host, shape, 2, 0);
    if (call->rank == 0) {
        shape[0] = (*made)->items[LABELS].matrix.rows;
        shape[1] = (*made)->items[SIZES].matrix.rows;
    }
    NF_TRY(nf_broadcast(call, call->host, shape, 2 * sizeof *shape));
    if (call->rank > 0) NF_TRY(new_results(call, rows, shape[0], shape[1], made));
    for (int part = 0; part < PARTS; part++) {
        const nf_matrix *matrix = &(*made)->items[part].matrix;
        NF_TRY(nf_broadcast(call, call->host, matrix->data, matrix->rows * nf_pitch_of(matrix)));
    }
    return NF_OK;
}

/* ---- The stages ---- */

static nf_status find_topics(nf_topic_input *input, const nf_graph *graph, nf_arrays **made) {
    nf_call *call = input->call;
    nf_layers layers;
    NF_TRY(nf_sketch_nodes(call, &input->dedup));
    NF_TRY(nf_level_of_neighbors(call, graph, input->dedup.source.rows.count, &input->level));
    NF_BRING(call, call->device, call->host, input->dedup.node_of, input->dedup.rows, &input->node_of);
    NF_TRY(nf_find_layers(input, &layers));
    return write_results(input, &layers, made);
}

/* Only rank 0 gets the lists. */
static nf_status find_graph(nf_topic_input *input, const nf_topics_options *o,
                            const nf_given_neighbors *given, nf_graph *graph) {
    nf_call *call = input->call;
    if (o->knn_indices)
        return call->rank == 0 ? nf_graph_of_all_neighbors(call, &input->dedup, given, graph) : NF_OK;
    nf_graph_options options = NF_GRAPH_OPTIONS_INIT;
    options.metric = o->metric;
    options.seed = o->seed;
    NF_TRY(nf_build_graph(call, &input->dedup, nf_clamp(input->dedup.source.rows.count - 1, 1, NEIGHBORS),
                          &options, graph));
    return nf_gather_graph(call, &input->dedup, graph);
}

static nf_status read_arguments(nf_call *call, const request *r, nf_topics_options *o, nf_space *data,
                                nf_given_neighbors *given) {
    NF_REQUIRE(call, r->receiver, "topics is NULL");
    NF_TRY(nf_read_options(call, "options", r->options, o));
    NF_TRY(nf_check_any_metric(call, o->metric, false));
    NF_TRY(nf_open_space(call, "data", r->data, o->metric, data));
    int64_t rows = r->data->rows;
    if (o->knn_indices || o->knn_distances) {
        NF_REQUIRE(call, o->knn_indices, "knn_indices is NULL, but knn_distances is not");
        NF_TRY(nf_open_given_graph(call, NULL, o->knn_distances, o->knn_indices, given, &rows));
    }
    NF_REQUIRE(call, rows == r->data->rows, "the graph has %lld rows, but data has %lld", (long long)rows,
               (long long)r->data->rows);
    const int64_t settings[] = {o->metric, (int64_t)o->seed};
    NF_TRY(nf_agree_on_shape(call, "the shape or type of data", r->data));
    NF_TRY(nf_agree_on_shape(call, "the shape of knn_indices", o->knn_indices));
    return nf_agree(call, "metric or the seed", settings, sizeof settings);
}

static nf_status run(nf_call *call, void *argument) {
    request *r = argument;
    nf_topics_options options = NF_TOPICS_OPTIONS_INIT;
    nf_space data;
    nf_given_neighbors given;
    nf_graph graph;
    nf_topic_input input = {.call = call};
    NF_TRY(read_arguments(call, r, &options, &data, &given));
    input.seed = options.seed;
    NF_TRY(nf_stage(call, options.knn_indices ? "given neighbors" : "neighbors"));
    NF_TRY(nf_prepare_spaces(call, &data, NULL));
    NF_TRY(nf_deduplicate_space(call, &data, &input.dedup));
    NF_TRY(find_graph(&input, &options, &given, &graph));
    NF_TRY(nf_stage(call, "topics"));
    if (call->rank == 0) NF_TRY(find_topics(&input, &graph, &r->made));
    return nf_across_processes(call) ? broadcast(call, input.dedup.rows, &r->made) : nf_barrier(call);
}

nf_status nf_topics(const nf_context *context, const nf_matrix *data, const nf_topics_options *options,
                    nf_arrays **topics, nf_error *error) {
    request r = {data, options, NULL, topics};
    nf_status status = nf_run_call_in_group(context, data, run, &r, error);
    return nf_return_arrays(status, r.made, topics);
}
