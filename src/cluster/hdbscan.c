/* nf_hdbscan and nf_hdbscan_predict: their arguments, the stages of a fit, and the model that links the two.
 */
#include "cluster/hierarchy.h"
#include "io/container.h"
#include "neighbors/exact.h"
#include "neighbors/steps/dedup.h"
#include "ops/arrays.h"
#include "ops/steps/basic.h"

/* Beyond a few columns, each halves what a k-d tree rules out, so it needs 2^(width + 8) rows to pay. On
 * 30,000 normal rows of 8 columns, a CPU takes five times as long by the tree as by lists. */
enum { FEW_COLUMNS = 5, TREE_ROW_BITS = 8 };

enum { FINGERPRINT, LABELS, CORES, LIMITS, LINKAGE, CENTROIDS, MEDOIDS, PARTS };

static const char *const NAMES[PARTS] = {"fingerprint", "labels",    "core_distances", "limits",
                                         "linkage",     "centroids", "medoids"};

typedef struct request {
    const nf_matrix *data, *queries, *labels, *probabilities;
    const nf_hdbscan_options *options;
    const nf_arrays *model;
    nf_arrays **receiver, *made;
} request;

/* The rows that are, or were, fitted. */
typedef struct fit {
    nf_hdbscan_options options;
    nf_source source;
    nf_bounding_box box;
    int64_t fingerprint;
} fit;

static nf_status check_options(nf_call *call, nf_hdbscan_options *o, long long rows) {
    long long least = o->min_cluster_size, samples = o->min_samples ? o->min_samples : least;
    NF_TRY(nf_check_metric(call, o->metric, false));
    NF_REQUIRE(call, least >= 2, "min_cluster_size is %lld, but must be at least 2", least);
    NF_REQUIRE(call, rows >= 2, "data has 1 sample, but needs at least 2 rows");
    NF_REQUIRE(call, samples >= 1 && samples <= nf_min(rows, NF_MAX_K),
               "%s is %lld, but must be from 1 to the number of rows, %lld, and at most %lld",
               o->min_samples ? "min_samples" : "min_samples, which defaults to min_cluster_size,", samples,
               rows, (long long)NF_MAX_K);
    NF_REQUIRE(call, o->max_cluster_size >= 0, "max_cluster_size is %lld, but must be positive",
               (long long)o->max_cluster_size);
    NF_REQUIRE(call, o->cluster_selection_epsilon >= 0,
               "cluster_selection_epsilon is %g, but must be at least 0", o->cluster_selection_epsilon);
    NF_REQUIRE(call, o->alpha >= 1e-30 && o->alpha <= 1e30, "alpha is %g, but must be from 1e-30 to 1e30",
               o->alpha);
    NF_REQUIRE(call, (unsigned)o->selection <= NF_LEAVES, "selection is %d, which is no nf_selection",
               (int)o->selection);
    o->min_samples = samples;
    const int64_t settings[] = {o->metric,
                                least,
                                samples,
                                o->max_cluster_size,
                                o->selection,
                                o->allow_single_cluster != 0,
                                o->brute_force != 0,
                                nf_double_key(o->alpha),
                                nf_double_key(o->cluster_selection_epsilon)};
    return nf_agree(call, "HDBSCAN's options", settings, sizeof settings);
}

static nf_status open_fit(nf_call *call, const request *asked, fit *self) {
    nf_device *device = call->device;
    *self = (fit){.options = NF_HDBSCAN_OPTIONS_INIT};
    NF_TRY(nf_read_options(call, "options", asked->options, &self->options));
    NF_TRY(nf_open_vectors(call, "data", asked->data, &self->source));
    int64_t rows = asked->data->rows;
    NF_TRY(check_options(call, &self->options, rows));
    NF_TRY(nf_agree_on_shape(call, "the shape or type of data", asked->data));
    NF_TRY(nf_stage(call, asked->queries ? "neighbors" : "spanning tree"));
    if (rows <= nf_rows_at_a_time(call, nf_row_bytes(&self->source.rows)))
        NF_TRY(nf_fetch(call, &self->source));

    int64_t mark = nf_mark(device), *sum;
    uint64_t *hashes;
    NF_NEW(device, hashes, rows);
    NF_NEW_FILLED(device, sum, 1, 0);
    NF_TRY(nf_all_reduce_statistics(call, &self->source, NULL, hashes, &self->box));
    NF_EACH(device, fingerprint, nf_div_up(rows, NF_HASHES_PER_STEP), .sum = sum, .hashes = hashes,
            .count = rows);
    NF_COPY(device, &self->fingerprint, sum, 1);
    nf_release(device, mark);
    return NF_OK;
}

/* ---- Fitting ---- */

static nf_status span(nf_call *call, const fit *self, nf_spanning_tree *tree) {
    const nf_hdbscan_options *o = &self->options;
    int64_t rows = self->source.rows.count;
    *tree =
        (nf_spanning_tree){call, self->source, .min_samples = o->min_samples, o->alpha, .components = rows};
    NF_TRY(nf_choose_scaling(call, &self->box, o->metric, &tree->scaling));
    NF_NEW(call->host, tree->cores, rows);
    NF_NEW(call->host, tree->edges, rows - 1);
    NF_NEW(call->host, tree->component_of, rows);
    NF_EACH(call->host, iota, rows, .values = tree->component_of);
    NF_NEW(call->host, tree->row_of, rows);
    NF_EACH(call->host, iota, rows, .values = tree->row_of);
    int64_t widest = nf_max(FEW_COLUMNS, nf_bits_for(rows) - TREE_ROW_BITS);
    bool by_tree = o->metric == NF_EUCLIDEAN && self->source.rows.width <= widest && !o->brute_force;
    return by_tree ? nf_span_by_kd_tree(tree) : nf_span_by_lists(tree);
}

static nf_status make_model(const fit *self, const nf_spanning_tree *tree, const nf_merge_row *merges,
                            const nf_flat_clusters *clusters, nf_arrays **model) {
    nf_call *call = tree->call;
    const nf_hdbscan_options *o = &self->options;
    int64_t rows = self->source.rows.count, width = self->source.rows.width, count = clusters->count;
    const nf_matrix parts[PARTS] = {{(void *)&self->fingerprint, NF_INT64, NF_HOST, 1, 1, 0},
                                    {clusters->labels, NF_INT64, NF_HOST, rows, 1, 0},
                                    {tree->cores, NF_FLOAT64, NF_HOST, rows, 1, 0},
                                    {clusters->limits, NF_FLOAT64, NF_HOST, count, 1, 0},
                                    {(void *)merges, NF_FLOAT64, NF_HOST, rows - 1, 4, 0},
                                    {NULL, NF_FLOAT64, NF_HOST, o->centroids ? count : 0, width, 0},
                                    {NULL, NF_FLOAT64, NF_HOST, o->medoids ? count : 0, width, 0}};
    nf_named_matrix shapes[PARTS];
    for (int p = 0; p < PARTS; p++)
        shapes[p] = (nf_named_matrix){NAMES[p], parts[p]};
    NF_TRY(nf_new_arrays(call, shapes, PARTS, model));
    const nf_named_matrix *items = (*model)->items;
    for (int p = 0; p < CENTROIDS; p++)
        NF_TRY(nf_copy_bytes(call->host, items[p].matrix.data, parts[p].data,
                             parts[p].rows * nf_pitch_of(&parts[p])));
    if (!o->centroids && !o->medoids) return NF_OK;
    return nf_find_centres(call, &self->source, &tree->scaling, clusters,
                           o->centroids ? items[CENTROIDS].matrix.data : NULL,
                           o->medoids ? items[MEDOIDS].matrix.data : NULL);
}

static nf_status hdbscan(nf_call *call, void *argument) {
    request *asked = argument;
    fit self;
    nf_spanning_tree tree;
    NF_TRY(open_fit(call, asked, &self));
    int64_t rows = self.source.rows.count;
    NF_TRY(nf_check_result(call, "labels", asked->labels, NF_INT64, rows, 1));
    if (asked->probabilities)
        NF_TRY(nf_check_result(call, "probabilities", asked->probabilities, NF_FLOAT64, rows, 1));
    NF_TRY(span(call, &self, &tree));
    NF_TRY(nf_stage(call, "clusters"));
    if (!nf_is_first(call)) return NF_OK;

    nf_merge_row *merges;
    nf_flat_clusters clusters;
    NF_NEW(call->host, merges, rows - 1);
    NF_TRY(nf_single_linkage(&tree, merges));
    NF_TRY(nf_select_clusters(call, merges, rows, &self.options, &clusters));
    NF_TRY(nf_deliver(call, asked->labels, 0, rows, clusters.labels));
    if (asked->probabilities) NF_TRY(nf_deliver(call, asked->probabilities, 0, rows, clusters.probabilities));
    return asked->receiver ? make_model(&self, &tree, merges, &clusters, &asked->made) : NF_OK;
}

nf_status nf_hdbscan(const nf_context *context, const nf_matrix *data, const nf_hdbscan_options *options,
                     const nf_matrix *labels, const nf_matrix *probabilities, nf_arrays **model,
                     nf_error *error) {
    request asked = {data, NULL, labels, probabilities, options, .receiver = model};
    nf_status status = nf_run_call_in_group(context, data, hdbscan, &asked, error);
    return nf_return_arrays(status, asked.made, model);
}

/* ---- Predicting ---- */

typedef struct predictor {
    const nf_hdbscan_options *options;
    const int64_t *labels;
    const double *cores, *limits;
    int64_t k;
} predictor;

/* A dense column on the host. */
static nf_status find_part(nf_call *call, const nf_arrays *model, int part, nf_type type, int64_t rows,
                           const void **values) {
    NF_REQUIRE(call, model, "model is NULL");
    const nf_matrix *array = nf_array_named(model, NAMES[part]);
    NF_REQUIRE(call, array, "the model has no %s", NAMES[part]);
    NF_TRY(nf_check_any_result(call, NAMES[part], array, type, rows, 1));
    NF_REQUIRE(call, array->device == NF_HOST && array->stride <= 1,
               "the model's %s must be dense, and on the host", NAMES[part]);
    *values = array->data;
    return NF_OK;
}

static nf_status open_model(nf_call *call, const nf_arrays *model, const fit *fitted, predictor *self) {
    int64_t rows = fitted->source.rows.count, last = -1;
    const void *fingerprint, *labels, *cores, *limits = NULL;
    NF_TRY(find_part(call, model, FINGERPRINT, NF_INT64, 1, &fingerprint));
    NF_REQUIRE(call, *(const int64_t *)fingerprint == fitted->fingerprint,
               "the training rows have changed since the fit: fit again, or keep a copy of them");
    NF_TRY(find_part(call, model, LABELS, NF_INT64, rows, &labels));
    NF_TRY(find_part(call, model, CORES, NF_FLOAT64, rows, &cores));
    for (int64_t row = 0; row < rows; row++)
        last = nf_clamp(((const int64_t *)labels)[row], last, rows);
    if (last >= 0) NF_TRY(find_part(call, model, LIMITS, NF_FLOAT64, last + 1, &limits));
    *self =
        (predictor){&fitted->options, labels, cores, limits, nf_min(2 * fitted->options.min_samples, rows)};
    return NF_OK;
}

/* A new row would join the tree by its lightest edge. It is in the cluster at the other end, unless that edge
 * breaks before the cluster is born. */
static int64_t label_of(const predictor *self, const nf_neighbor *list) {
    int64_t samples = self->options->min_samples, label = self->labels[nf_neighbor_id(list[0])];
    if (nf_neighbor_distance(list[0]) == 0) return label;
    double core = samples > 1 ? nf_neighbor_distance(list[samples - 2]) : 0, lightest = INFINITY;
    for (int64_t j = 0; j < self->k && lightest > core; j++) {
        double weight = nf_greater(nf_neighbor_distance(list[j]) / self->options->alpha,
                                   nf_greater(core, self->cores[nf_neighbor_id(list[j])]));
        if (weight < lightest) label = self->labels[nf_neighbor_id(list[j])];
        lightest = nf_lesser(lightest, weight);
    }
    return label >= 0 && lightest < self->limits[label] ? label : -1;
}

static nf_status predict(nf_call *call, void *argument) {
    const request *asked = argument;
    fit fitted;
    predictor self;
    nf_source queries;
    nf_bounding_box box;
    nf_scaling scaling;
    NF_TRY(nf_open_vectors(call, "queries", asked->queries, &queries));
    NF_TRY(open_fit(call, asked, &fitted));
    NF_TRY(open_model(call, asked->model, &fitted, &self));
    NF_REQUIRE(call, queries.rows.width == fitted.source.rows.width,
               "queries has %lld columns, but data has %lld", (long long)queries.rows.width,
               (long long)fitted.source.rows.width);
    NF_TRY(nf_check_result(call, "labels", asked->labels, NF_INT64, queries.rows.count, 1));
    NF_TRY(nf_agree(call, "the number of queries", &queries.rows.count, sizeof queries.rows.count));
    NF_TRY(nf_all_reduce_statistics(call, &queries, NULL, NULL, &box));
    nf_box_cover(&box, &fitted.box);
    NF_TRY(nf_choose_scaling(call, &box, fitted.options.metric, &scaling));

    nf_share own = nf_own_share(call, queries.rows.count, 1);
    nf_corpus corpus;
    nf_neighbor *lists;
    int64_t *labels;
    NF_TRY(nf_open_corpus_for(call, &fitted.source, &scaling, own.count, self.k, &corpus));
    int64_t step = nf_min(nf_rows_at_a_time(call, 8 * self.k), own.count);
    NF_NEW(call->host, lists, step * self.k);
    NF_NEW(call->host, labels, step);
    for (int64_t first = own.first, end = own.first + own.count; first < end; first += step) {
        nf_source block = nf_source_slice(&queries, first, nf_min(step, end - first));
        int64_t count = block.rows.count;
        NF_TRY(nf_search_into(call, &corpus, &block, self.k, (double)count / (double)own.count, call->host,
                              lists));
        for (int64_t i = 0; i < count; i++)
            labels[i] = label_of(&self, lists + i * self.k);
        NF_TRY(nf_deliver(call, asked->labels, first, count, labels));
    }
    return nf_complete_result(call, asked->labels, 1);
}

nf_status nf_hdbscan_predict(const nf_context *context, const nf_matrix *data,
                             const nf_hdbscan_options *options, const nf_arrays *model,
                             const nf_matrix *queries, const nf_matrix *labels, nf_error *error) {
    request asked = {data, queries, labels, .options = options, .model = model};
    return nf_run_call_in_group(context, queries, predict, &asked, error);
}
