/* UMAP's fit: the checks on its arguments, then the stages of McInnes, Healy and Melville (2018): nearest
 * neighbours, the fuzzy simplicial set, the init, and the layout's optimisation. */
#include "graph/precomputed.h"
#include "umap/model.h"
#include "umap/steps/init.h"

/* A large map is far from settled after 200 epochs: on 200,000 SIFT rows, 500 raise trustworthiness from
 * 0.885 to 0.903. */
enum { FEW_ROWS = 10000, MANY_ROWS = 100000, LONG_EPOCHS = 500, SHORT_EPOCHS = 200, DENSMAP_EPOCHS = 200 };

typedef struct fit {
    nf_umap_options options;
    nf_graph_options graph_options;
    nf_space data; /* like the sources, it has no home where it is absent */
    nf_source init, distances, indices, labels;
    int64_t components;
} fit;

/* What the caller passed, and what the process's first rank leaves for it. */
typedef struct request {
    const nf_matrix *data, *embedding;
    const nf_umap_options *options;
    nf_umap_report *report;
    nf_arrays *model, **receiver;
} request;

/* ---- Arguments ---- */

/* Limits of a million keep every force and position far inside float32. */
static nf_status check_numbers(nf_call *call, const nf_umap_options *o) {
    const struct {
        const char *name;
        double value, least, most;
    } numbers[] = {
        {"n_neighbors", (double)o->n_neighbors, 2, (double)NF_MAX_K},
        {"n_epochs", (double)o->n_epochs, -1, 1e9},
        {"negative_sample_rate", (double)o->negative_sample_rate, 0, 1e6},
        {"spread", o->spread, 1e-6, 1e6},
        {"min_dist", o->min_dist, 0, 1e6},
        {"a", o->a, 0, 1e30},
        {"b", o->b, 0, 100},
        {"learning_rate", o->learning_rate, 0, 1e6},
        {"repulsion_strength", o->repulsion_strength, 0, 1e6},
        {"set_op_mix_ratio", o->set_op_mix_ratio, 0, 1},
        {"local_connectivity", o->local_connectivity, 0, 1e6},
        {"target_weight", o->target_weight, 0, 1},
        {"target_n_neighbors", o->target_n_neighbors == -1 ? 2 : (double)o->target_n_neighbors, 2,
         (double)NF_MAX_K},
        {"dens_lambda", o->dens_lambda, 0, 1e6},
        {"dens_frac", o->dens_frac, 0, 1},
        {"dens_var_shift", o->dens_var_shift, 0, 1e6},
        {"disconnection_distance", o->disconnection_distance, 0, INFINITY},
    };
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        NF_REQUIRE(call, numbers[i].value >= numbers[i].least && numbers[i].value <= numbers[i].most,
                   "%s is %.10g, but must be from %.10g to %.10g", numbers[i].name, numbers[i].value,
                   numbers[i].least, numbers[i].most);
    NF_REQUIRE(call, o->min_dist <= o->spread, "min_dist is %g, but must not exceed spread, which is %g",
               o->min_dist, o->spread);
    NF_REQUIRE(call, (o->a == 0) == (o->b == 0), "a is %g and b is %g, but give both or neither", o->a, o->b);
    NF_REQUIRE(call, (unsigned)o->init <= NF_UMAP_AUTO, "init is %d, which is no nf_umap_init", (int)o->init);
    return NF_OK;
}

nf_status nf_check_target_metric(nf_call *call, int64_t metric) {
    if (metric == NF_CATEGORICAL) return NF_OK;
    NF_REQUIRE(call, nf_is_metric(metric),
               "target_metric is %lld, which is neither NF_CATEGORICAL nor an nf_metric", (long long)metric);
    NF_REQUIRE(call, metric != NF_PRECOMPUTED,
               "target_metric is \"precomputed\", but targets must be values");
    return nf_check_any_metric(call, (nf_metric)metric, false);
}

nf_status nf_read_umap_options(nf_call *call, const nf_umap_options *given, int64_t rows,
                               nf_umap_options *o) {
    *o = (nf_umap_options)NF_UMAP_OPTIONS_INIT;
    NF_TRY(nf_read_options(call, "options", given, o));
    NF_TRY(nf_check_any_metric(call, o->metric, false));
    NF_TRY(check_numbers(call, o));
    NF_TRY(nf_check_target_metric(call, o->target_metric));
    if (o->n_epochs < 0)
        o->n_epochs = (rows > FEW_ROWS && rows <= MANY_ROWS ? SHORT_EPOCHS : LONG_EPOCHS) +
                      (o->densmap ? DENSMAP_EPOCHS : 0);
    if (o->a == 0) nf_find_ab(o->min_dist, o->spread, &o->a, &o->b);
    return NF_OK;
}

nf_status nf_agree_on_umap_options(nf_call *call, const nf_umap_options *o) {
    const int64_t counts[] = {o->metric, o->n_neighbors, o->n_epochs, o->negative_sample_rate,
                              (int64_t)o->seed};
    const double reals[] = {o->a, o->b, o->learning_rate, o->repulsion_strength, o->local_connectivity};
    NF_TRY(nf_agree(call, "metric, n_neighbors, n_epochs, negative_sample_rate or the seed", counts,
                    sizeof counts));
    NF_TRY(nf_agree(call, "disconnection_distance", &o->disconnection_distance, sizeof(double)));
    return nf_agree(call, "min_dist, spread, a, b, learning_rate, repulsion_strength or local_connectivity",
                    reals, sizeof reals);
}

static nf_status open_init(nf_call *call, fit *f) {
    const nf_rows *rows = &f->init.rows;
    NF_TRY(nf_open_source(call, "start", f->options.start, &f->init));
    NF_REQUIRE(call, rows->count == f->data.rows.rows.count && rows->width == f->components,
               "start has shape (%lld, %lld), but must have the embedding's shape (%lld, %lld)",
               (long long)rows->count, (long long)rows->width, (long long)f->data.rows.rows.count,
               (long long)f->components);
    nf_bounding_box box;
    return nf_gather_statistics(call, &f->init, NULL, &box);
}

static nf_status open_precomputed(nf_call *call, fit *f) {
    const nf_rows *distances = &f->distances.rows, *indices = &f->indices.rows;
    NF_TRY(nf_open_source(call, "knn_distances", f->options.knn_distances, &f->distances));
    NF_TRY(nf_open_source(call, "knn_indices", f->options.knn_indices, &f->indices));
    NF_REQUIRE(call, indices->type == NF_INT64 && distances->type != NF_INT64,
               "knn_indices must be int64 and knn_distances must not be: are the two swapped?");
    NF_REQUIRE(call, distances->count == indices->count && distances->width == indices->width,
               "knn_distances has shape (%lld, %lld), but knn_indices has shape (%lld, %lld)",
               (long long)distances->count, (long long)distances->width, (long long)indices->count,
               (long long)indices->width);
    NF_REQUIRE(call, indices->count == f->data.rows.rows.count,
               "knn_indices has %lld rows, but data has %lld", (long long)indices->count,
               (long long)f->data.rows.rows.count);
    int64_t others = nf_min(f->options.n_neighbors, indices->count) - 1;
    NF_REQUIRE(call, indices->width >= others,
               "knn_indices has %lld columns, but n_neighbors is %lld, which needs %lld others a row",
               (long long)indices->width, (long long)f->options.n_neighbors, (long long)others);
    return NF_OK;
}

static nf_status open_labels(nf_call *call, fit *f) {
    const nf_matrix *labels = f->options.labels;
    if (f->options.target_metric == NF_CATEGORICAL) {
        NF_TRY(nf_check_result(call, "labels", labels, NF_INT64, f->data.rows.rows.count, 1));
        return nf_open_source(call, "labels", labels, &f->labels);
    }
    NF_REQUIRE(call, labels->type != NF_INT64, "labels is int64, so target_metric must be NF_CATEGORICAL");
    NF_TRY(nf_check_result(call, "labels", labels, labels->type, f->data.rows.rows.count, labels->columns));
    return nf_open_source(call, "the target", labels, &f->labels);
}

/* All that bears on the fuzzy graph. */
static nf_status read_arguments(nf_call *call, const nf_matrix *data, const nf_umap_options *options,
                                fit *f) {
    nf_umap_options *o = &f->options;
    NF_TRY(nf_read_umap_options(call, options, data ? data->rows : 0, o));
    f->graph_options = (nf_graph_options)NF_GRAPH_OPTIONS_INIT;
    f->graph_options.metric = o->metric;
    f->graph_options.recall = o->recall;
    f->graph_options.n_cells = o->n_cells;
    f->graph_options.overlap = o->overlap;
    f->graph_options.seed = o->seed;
    f->graph_options.checkpoint = o->checkpoint;
    NF_TRY(nf_check_graph_options(call, &f->graph_options));
    if (data || !o->knn_indices)
        NF_TRY(nf_open_space(call, "data", data, o->metric, &f->data));
    else
        f->data.rows.rows.count = o->knn_indices->rows;
    if (o->knn_indices || o->knn_distances) NF_TRY(open_precomputed(call, f));
    return o->labels ? open_labels(call, f) : NF_OK;
}

static nf_status open_embedding(nf_call *call, const nf_matrix *embedding, fit *f) {
    NF_REQUIRE(call, f->data.rows.home, "data is NULL");
    f->components = embedding ? embedding->columns : 0;
    NF_TRY(nf_check_result(call, "embedding", embedding, NF_FLOAT32, f->data.rows.rows.count, f->components));
    NF_REQUIRE(call, f->components <= NF_MAX_WIDTH, "embedding has %lld columns, but the limit is %lld",
               (long long)f->components, (long long)NF_MAX_WIDTH);
    if (f->options.radii)
        NF_TRY(nf_check_result(call, "radii", f->options.radii, NF_FLOAT32, f->data.rows.rows.count, 2));
    return f->options.start ? open_init(call, f) : NF_OK;
}

static nf_status agree(nf_call *call, const request *r, const nf_umap_options *o) {
    const double choices[] = {o->init,   o->set_op_mix_ratio, o->target_weight,
                              o->recall, (double)o->n_cells,  (double)o->overlap};
    const double densities[] = {o->densmap != 0, o->dens_lambda, o->dens_frac, o->dens_var_shift,
                                o->radii != NULL};
    const int64_t targets[] = {o->target_metric, o->target_n_neighbors};
    NF_TRY(nf_agree_on_shape(call, "the shape or type of data", r->data));
    NF_TRY(nf_agree_on_shape(call, "the shape of embedding", r->embedding));
    NF_TRY(nf_agree_on_shape(call, "the shape or type of start", o->start));
    NF_TRY(nf_agree_on_shape(call, "the shape of knn_indices", o->knn_indices));
    NF_TRY(nf_agree_on_shape(call, "the shape of labels", o->labels));
    NF_TRY(nf_agree_on_umap_options(call, o));
    NF_TRY(
        nf_agree(call, "densmap, its parameters, or whether radii are wanted", densities, sizeof densities));
    NF_TRY(nf_agree(call, "target_metric or target_n_neighbors", targets, sizeof targets));
    return nf_agree(call, "init, set_op_mix_ratio, target_weight, recall, n_cells or overlap", choices,
                    sizeof choices);
}

/* ---- The fit ---- */

static nf_status deduplicate(nf_call *call, const fit *f, nf_dedup *dedup) {
    NF_TRY(nf_stage(call, f->options.knn_indices ? "given neighbors" : "neighbors"));
    nf_space data = f->data;
    *dedup = (nf_dedup){.source = data.rows, .rows = data.rows.rows.count};
    if (!data.rows.home) return NF_OK;
    NF_TRY(nf_prepare_spaces(call, &data, NULL));
    return nf_deduplicate_space(call, &data, dedup);
}

static nf_status nearest_neighbors(nf_call *call, const fit *f, const nf_dedup *dedup, nf_graph *graph) {
    int64_t k = nf_max(nf_min(f->options.n_neighbors, dedup->source.rows.count) - 1, 1);
    if (f->options.knn_indices) {
        *graph = (nf_graph){.report = NF_GRAPH_REPORT_INIT}; /* rank 0 alone needs the lists */
        return call->rank == 0 ? nf_precomputed_graph(call, dedup, f->distances, f->indices, k, graph)
                               : NF_OK;
    }
    NF_TRY(nf_build_graph(call, dedup, k, &f->graph_options, graph));
    return nf_gather_graph(call, dedup, graph);
}

/* Rows that have nothing in common are at 1 under these metrics, less rounding, and would list the lowest
 * ids. */
static double too_far(const nf_umap_options *o) {
    bool bounded = o->metric == NF_HELLINGER || o->metric == NF_JACCARD;
    return o->disconnection_distance == 0 && bounded ? 1 - 1e-6 : o->disconnection_distance;
}

/* Rank 0 alone makes the fuzzy graph. The others get an empty one. */
static nf_status fuzzy_simplicial_set(nf_call *call, const fit *f, const nf_dedup *dedup,
                                      const nf_graph *graph, float lightest, nf_fuzzy_graph *fuzzy) {
    const nf_umap_options *o = &f->options;
    nf_fuzzy_options options = {o->local_connectivity, o->set_op_mix_ratio, too_far(o),
                                o->densmap || o->radii};
    nf_supervision supervision = {.target_weight = o->target_weight};
    nf_graph targets;
    if (o->labels && o->target_metric != NF_CATEGORICAL) {
        NF_TRY(nf_link_targets(call, dedup, &f->labels, o, &targets));
        supervision.targets = &targets;
    }
    NF_TRY(nf_stage(call, "fuzzy graph"));
    *fuzzy = (nf_fuzzy_graph){0};
    if (call->rank > 0) return NF_OK;
    if (o->labels && !supervision.targets)
        NF_TRY(nf_label_nodes(call, dedup, &f->labels, &supervision.labels));
    return nf_build_fuzzy_graph(call->device, graph, dedup->source.rows.count, &options,
                                o->labels ? &supervision : NULL, lightest, fuzzy);
}

/* Each rank of a group ends with its share of the fuzzy graph, and nothing of what that was made from. */
static nf_status build_graph(nf_call *call, const fit *f, const nf_dedup *dedup, nf_arrays **model,
                             nf_graph_report *report, nf_fuzzy_graph *fuzzy) {
    int64_t mark = nf_mark(call->device), host_mark = nf_mark(call->host);
    nf_graph graph;
    NF_TRY(nearest_neighbors(call, f, dedup, &graph));
    *report = graph.report;
    if (f->options.model && nf_is_first(call)) NF_TRY(nf_export_model(call, dedup, &graph.cells, model));

    /* An edge too light ever to be sampled would still join components that nothing holds together. */
    float lightest = 1 / (float)nf_max(f->options.n_epochs, LONG_EPOCHS);
    NF_TRY(fuzzy_simplicial_set(call, f, dedup, &graph, lightest, fuzzy));
    if (call->ranks == 1) return NF_OK;

    NF_TRY(nf_scatter_fuzzy_graph(call, dedup->source.rows.count, fuzzy));
    const void *kept[] = {fuzzy->degrees, fuzzy->radii, fuzzy->matrix.offsets, fuzzy->matrix.columns,
                          fuzzy->matrix.values};
    nf_release_except(call->device, mark, kept, 2);
    nf_release_except(call->host, host_mark, kept + 2, 3);
    return NF_OK;
}

static nf_status deliver(nf_call *call, const nf_dedup *dedup, const float *positions,
                         const nf_matrix *embedding) {
    if (!dedup->node_of) return nf_deliver(call, embedding, 0, dedup->rows, positions);
    void *room;
    NF_TRY(nf_result_room(call->device, embedding, 0, dedup->rows, &room));
    NF_EACH(call->device, expand_positions, dedup->rows * embedding->columns, .embedding = room,
            .positions = positions, .node_of = dedup->node_of, .components = embedding->columns);
    return nf_deliver(call, embedding, 0, dedup->rows, room);
}

static nf_status run(nf_call *call, const fit *f, request *r) {
    const nf_umap_options *o = &f->options;
    nf_dedup dedup;
    nf_graph_report found;
    nf_fuzzy_graph fuzzy;
    NF_TRY(deduplicate(call, f, &dedup));
    NF_TRY(build_graph(call, f, &dedup, &r->model, &found, &fuzzy));

    nf_init_report init;
    float *positions;
    NF_TRY(nf_stage(call, "start"));
    NF_NEW(call->device, positions, fuzzy.nodes * f->components);
    if (!o->start && o->init != NF_UMAP_RANDOM) NF_TRY(nf_sketch_nodes(call, &dedup));
    NF_TRY(
        nf_init_layout(call, &dedup, &fuzzy, o->start ? &f->init : NULL, o, f->components, &init, positions));

    NF_TRY(nf_stage(call, "layout"));
    NF_TRY(nf_optimize_layout(call->device, &fuzzy, o, init.ramp, f->components, &positions));
    if (too_far(o) > 0 && isfinite(too_far(o)))
        NF_TRY(nf_report_disconnected(call, &dedup, &fuzzy, o, f->components, positions));
    if (o->radii) NF_TRY(nf_deliver_radii(call, &dedup, &fuzzy, positions, f->components, o));
    if (!nf_is_first(call)) return NF_OK;
    NF_TRY(deliver(call, &dedup, positions, r->embedding));

    nf_umap_report report = {sizeof report, found.recall, found.n_cells, found.overlap,
                             o->n_epochs,   o->a,         o->b,          init.method};
    nf_write_report(r->report, &report);
    return NF_OK;
}

static nf_status do_fit(nf_call *call, void *argument) {
    request *r = argument;
    fit f = {0};
    nf_status status = read_arguments(call, r->data, r->options, &f);
    if (nf_is_first(call)) r->receiver = f.options.model;
    NF_TRY(status);
    NF_TRY(open_embedding(call, r->embedding, &f));
    NF_TRY(agree(call, r, &f.options));
    return run(call, &f, r);
}

nf_status nf_umap(const nf_context *context, const nf_matrix *data, const nf_umap_options *options,
                  const nf_matrix *embedding, nf_umap_report *report, nf_error *error) {
    request r = {data, embedding, options, .report = report};
    nf_status status = nf_run_call_in_group(context, data, do_fit, &r, error);
    return nf_return_arrays(status, r.model, r.receiver);
}

static nf_status find_fuzzy_graph(nf_call *call, const fit *f, nf_arrays *const *receiver, nf_arrays **made) {
    nf_dedup dedup;
    nf_graph graph;
    nf_fuzzy_graph fuzzy;
    NF_REQUIRE(call, receiver, "graph is NULL");
    NF_TRY(deduplicate(call, f, &dedup));
    NF_TRY(nearest_neighbors(call, f, &dedup, &graph));
    NF_TRY(fuzzy_simplicial_set(call, f, &dedup, &graph, 0, &fuzzy));
    return nf_export_fuzzy_graph(call, &dedup, &fuzzy, made);
}

nf_status nf_umap_graph(const nf_context *context, const nf_matrix *data, const nf_umap_options *options,
                        nf_arrays **graph, nf_error *error) {
    nf_call call;
    fit f = {0};
    nf_arrays *made = NULL;
    nf_status status = nf_begin(&call, context, data);
    if (status == NF_OK) status = read_arguments(&call, data, options, &f);
    if (status == NF_OK) status = find_fuzzy_graph(&call, &f, graph, &made);
    return nf_return_arrays(nf_end(&call, status, error), made, graph);
}
