/* A k-means model as a container of kind "kmeans", which docs/file-format.md specifies. */
#include "io/model_file.h"

static const char KIND[] = "kmeans";
static const char *const INITS[] = {"k-means++", "random", NULL};

/* A model, with all that it points to but its names. */
typedef struct contents {
    nf_kmeans_model model;
    nf_kmeans_options options;
    nf_matrix centers, labels, start;
    int init; /* an nf_kmeans_init, or NF_GIVEN_INIT */
    nf_seed seed;
    nf_names names;
} contents;

static nf_record parameters_of(contents *self) {
    nf_kmeans_options *options = &self->options;
    return (nf_record){"parameters",
                       {{"n_clusters", NF_INTEGER_FIELD, .value = &self->model.n_clusters},
                        {"init", NF_CHOICE_FIELD, &self->init, .nullable = true, NF_GIVEN_INIT, INITS},
                        {"n_init", NF_INTEGER_FIELD, &options->n_init, .nullable = true, NF_AUTO_N_INIT},
                        {"max_iter", NF_INTEGER_FIELD, .value = &options->max_iter},
                        {"tol", NF_REAL_FIELD, .value = &options->tol},
                        {"metric", NF_CHOICE_FIELD, &options->metric, .choices = nf_metric_names},
                        {"balanced", NF_FLAG_FIELD, .value = &options->balanced},
                        {"random_state", NF_SEED_FIELD, .value = &self->seed}}};
}

static nf_record results_of(contents *self) {
    return (nf_record){"results",
                       {{"inertia", NF_REAL_FIELD, .value = &self->model.inertia},
                        {"n_iter", NF_INTEGER_FIELD, .value = &self->model.n_iter},
                        {"feature_names", NF_NAMES_FIELD, .value = &self->names}}};
}

static nf_status check_labels(nf_call *call, const nf_matrix *labels, int64_t clusters) {
    nf_source source;
    NF_TRY(nf_open_source(call, "labels", labels, &source));
    NF_TRY(nf_check_result(call, "labels", labels, NF_INT64, labels->rows, 1));
    for (int64_t i = 0; i < labels->rows; i++) {
        long long label = *(const int64_t *)nf_row(&source.rows, i);
        NF_REQUIRE(call, label >= 0 && label < clusters,
                   "labels has %lld in row %lld, but there are %lld centers", label, (long long)i,
                   (long long)clusters);
    }
    return NF_OK;
}

static nf_status check_counts(nf_call *call, const nf_matrix *counts, int64_t clusters) {
    NF_TRY(nf_check_result(call, "counts", counts, NF_FLOAT64, clusters, 1));
    return nf_check_finite(call, "counts", counts);
}

/* Saving and loading check the same, so that what is saved opens. Options that only a later fit would read
 * are left for it to judge. */
static nf_status check_model(nf_call *call, const nf_kmeans_model *model, nf_metric metric) {
    const nf_matrix *centers = model->centers;
    NF_TRY(nf_check_metric(call, metric, false));
    NF_TRY(nf_check_finite(call, "centers", centers));
    NF_REQUIRE(call, centers->type == NF_FLOAT32 || centers->type == NF_FLOAT64,
               "centers is %s, but must be float32 or float64", nf_type_name(centers->type));
    NF_TRY(check_labels(call, model->labels, centers->rows));
    NF_REQUIRE(call, model->inertia >= 0 && model->n_iter >= 0,
               "inertia is %g and n_iter is %lld, but neither may be negative or NaN", model->inertia,
               (long long)model->n_iter);
    return nf_check_names(call, model->column_names, centers->columns);
}

/* ---- Saving ---- */

static nf_status save(nf_call *call, const void *given, const char *path) {
    contents self = {NF_KMEANS_MODEL_INIT, .options = NF_KMEANS_OPTIONS_INIT};
    nf_kmeans_model *model = &self.model;
    const nf_kmeans_options *options = &self.options;
    NF_TRY(nf_read_options(call, "model", given, model));
    NF_TRY(nf_read_options(call, "options", model->options, &self.options));
    NF_REQUIRE(call, (unsigned)options->init <= NF_KMEANS_RANDOM, "init is %d, which is no nf_kmeans_init",
               (int)options->init);
    NF_REQUIRE(call, options->n_problems == 1, "n_problems is %lld, but a saved model holds one problem",
               (long long)options->n_problems);
    NF_TRY(check_model(call, model, options->metric));
    if (!model->n_clusters) model->n_clusters = model->centers->rows;
    self.init = options->start ? NF_GIVEN_INIT : (int)options->init;
    self.seed = (nf_seed){options->seed, model->fresh_seed != 0};
    self.names = (nf_names){model->column_names, model->centers->columns};

    nf_named_matrix arrays[6] = {{"centers", *model->centers}, {"labels", *model->labels}},
                    *next = arrays + 2;
    NF_TRY(nf_write_record(call, parameters_of(&self), next++));
    NF_TRY(nf_write_record(call, results_of(&self), next++));
    if (options->start) NF_TRY(nf_write_init(call, options->start, NF_FLOAT64, next++));
    if (options->counts) {
        *next =
            (nf_named_matrix){"counts", {options->counts, NF_FLOAT64, NF_HOST, model->centers->rows, 1, 0}};
        NF_TRY(check_counts(call, &next++->matrix, model->centers->rows));
    }
    return nf_write_file(call, path, KIND, arrays, next - arrays);
}

/* ---- Loading ---- */

static nf_status read_contents(nf_call *call, const nf_file *file, void *room) {
    contents *self = room;
    nf_kmeans_model *model = &self->model;
    *model = (nf_kmeans_model){sizeof *model, &self->options, &self->centers, .labels = &self->labels};
    self->options = (nf_kmeans_options)NF_KMEANS_OPTIONS_INIT;
    NF_TRY(nf_read_record(call, file, parameters_of(self)));
    NF_TRY(nf_read_record(call, file, results_of(self)));
    NF_TRY(nf_require_array(call, file, "centers", &self->centers));
    NF_TRY(nf_require_array(call, file, "labels", &self->labels));
    if (self->init == NF_GIVEN_INIT) {
        NF_TRY(nf_read_init(call, file, NF_FLOAT64, &self->start));
        self->options.start = &self->start;
    } else {
        self->options.init = (nf_kmeans_init)self->init;
    }
    nf_matrix counts = nf_find_array(file, "counts");
    if (counts.data) NF_TRY(check_counts(call, &counts, self->centers.rows));
    self->options.counts = counts.data;
    self->options.seed = self->seed.value;
    model->fresh_seed = self->seed.absent;
    NF_TRY(nf_keep_column_names(call, self, self->names, self->centers.columns, &model->column_names));
    return check_model(call, model, self->options.metric);
}

/* ---- The public functions ---- */

static const nf_model_format FORMAT = {KIND, sizeof(contents), save, read_contents};

nf_status nf_kmeans_save(const nf_context *context, const nf_kmeans_model *model, const char *path,
                         nf_error *error) {
    return nf_save_model(context, &FORMAT, model, path, error);
}

nf_status nf_kmeans_load(const nf_context *context, const char *path, nf_kmeans_model **model,
                         nf_error *error) {
    return nf_load_model(context, &FORMAT, path, NF_IN_MEMORY, (void *)model, error);
}

void nf_kmeans_free(nf_kmeans_model *model) {
    nf_free_model(model);
}
