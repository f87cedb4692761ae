/* A UMAP model as a container of kind "umap", which docs/file-format.md specifies. */
#include "umap/model.h"

#include "io/model_file.h"
#include "sparse/rows.h"

static const char KIND[] = "umap";
static const char *const INITS[] = {"spectral", "pca", "random", "auto", NULL};
#define NAME_OF(metric, name) name,
static const char *const TARGET_METRICS[] = {"categorical",
                                             NF_METRICS(NAME_OF) NULL}; /* from NF_CATEGORICAL */

enum { SHARED_FIELDS = 22 };

/* A model, with all that it points to but its names. */
typedef struct contents {
    nf_umap_model model;
    nf_umap_options settings, parameters; /* as the fit used them, and as they were asked for */
    nf_matrix embedding, data, start, radii;
    nf_csr entries; /* of sparse `data` */
    nf_named_matrix parts[NF_MODEL_PARTS];
    nf_arrays arrays;
    int init;                      /* an nf_umap_init, or NF_GIVEN_INIT */
    int used_target, asked_target; /* places in TARGET_METRICS */
    nf_seed used_seed, asked_seed;
    nf_names names;
} contents;

/* ---- Records ---- */

/* It has SHARED_FIELDS fields. */
static nf_record record_of(const char *name, nf_umap_options *o) {
    return (nf_record){name,
                       {{"metric", NF_CHOICE_FIELD, &o->metric, .choices = nf_metric_names},
                        {"n_neighbors", NF_INTEGER_FIELD, .value = &o->n_neighbors},
                        {"negative_sample_rate", NF_INTEGER_FIELD, .value = &o->negative_sample_rate},
                        {"n_epochs", NF_INTEGER_FIELD, &o->n_epochs, .nullable = true, .none = -1},
                        {"n_cells", NF_INTEGER_FIELD, &o->n_cells, .nullable = true},
                        {"overlap", NF_INTEGER_FIELD, &o->overlap, .nullable = true},
                        {"a", NF_REAL_FIELD, &o->a, .nullable = true},
                        {"b", NF_REAL_FIELD, &o->b, .nullable = true},
                        {"min_dist", NF_REAL_FIELD, .value = &o->min_dist},
                        {"spread", NF_REAL_FIELD, .value = &o->spread},
                        {"learning_rate", NF_REAL_FIELD, .value = &o->learning_rate},
                        {"repulsion_strength", NF_REAL_FIELD, .value = &o->repulsion_strength},
                        {"set_op_mix_ratio", NF_REAL_FIELD, .value = &o->set_op_mix_ratio},
                        {"local_connectivity", NF_REAL_FIELD, .value = &o->local_connectivity},
                        {"target_weight", NF_REAL_FIELD, .value = &o->target_weight},
                        {"recall", NF_REAL_FIELD, .value = &o->recall},
                        {"target_n_neighbors", NF_INTEGER_FIELD, &o->target_n_neighbors, .optional = true},
                        {"disconnection_distance", NF_REAL_FIELD, &o->disconnection_distance,
                         .nullable = true, .optional = true},
                        {"densmap", NF_FLAG_FIELD, &o->densmap, .optional = true},
                        {"dens_lambda", NF_REAL_FIELD, &o->dens_lambda, .optional = true},
                        {"dens_frac", NF_REAL_FIELD, &o->dens_frac, .optional = true},
                        {"dens_var_shift", NF_REAL_FIELD, &o->dens_var_shift, .optional = true}}};
}

static nf_record settings_of(contents *self) {
    nf_record record = record_of("settings", &self->settings);
    const nf_field more[] = {
        {"target_metric", NF_CHOICE_FIELD, &self->used_target, .choices = TARGET_METRICS, .optional = true},
        {"seed", NF_SEED_FIELD, .value = &self->used_seed}};
    memcpy(record.fields + SHARED_FIELDS, more, sizeof more);
    return record;
}

static nf_record parameters_of(contents *self) {
    nf_record record = record_of("parameters", &self->parameters);
    const nf_field more[] = {
        {"n_components", NF_INTEGER_FIELD, .value = &self->model.n_components},
        {"init", NF_CHOICE_FIELD, &self->init, .nullable = true, NF_GIVEN_INIT, INITS},
        {"target_metric", NF_CHOICE_FIELD, &self->asked_target, .choices = TARGET_METRICS},
        {"output_dens", NF_FLAG_FIELD, &self->model.output_dens, .optional = true},
        {"random_state", NF_SEED_FIELD, .value = &self->asked_seed}};
    memcpy(record.fields + SHARED_FIELDS, more, sizeof more);
    return record;
}

static nf_record results_of(contents *self) {
    return (nf_record){"results",
                       {{"recall", NF_REAL_FIELD, &self->model.recall, .nullable = true},
                        {"n_features", NF_INTEGER_FIELD, .value = &self->model.columns},
                        {"feature_names", NF_NAMES_FIELD, .value = &self->names}}};
}

/* ---- Checks. Saving and loading make the same, so that what is saved opens. ---- */

static nf_matrix column_of(const void *values, nf_type type, int64_t count) {
    return (nf_matrix){(void *)values, type, NF_HOST, count, 1, 0};
}

/* `canonical` lasts as long as the call. */
static nf_status check_sparse_rows(nf_call *call, const nf_matrix *data, nf_metric metric,
                                   nf_csr *canonical) {
    nf_sparse_rows rows;
    NF_TRY(metric == NF_PRECOMPUTED
               ? nf_open_sparse_distances(call, call->host, "data", data, &rows)
               : nf_open_sparse_rows(call, call->host, "data", data, nf_sparse_value_type(data), &rows));
    *canonical = (nf_csr){column_of(rows.offsets, NF_INT64, rows.count + 1),
                          column_of(rows.columns, NF_INT32, rows.entries),
                          column_of(rows.values, rows.type, rows.entries)};
    return NF_OK;
}

/* The values of `data` are checked by each transform, against the fingerprint. */
static nf_status check_training_rows(nf_call *call, contents *self, nf_csr *canonical) {
    const nf_umap_model *model = &self->model;
    nf_matrix data = *model->data;
    nf_metric metric = self->settings.metric;
    if (nf_is_sparse(&data)) {
        NF_REQUIRE(call, data.rows == model->embedding->rows && data.columns == model->columns,
                   "data has shape (%lld, %lld), but must have shape (%lld, %lld)", (long long)data.rows,
                   (long long)data.columns, (long long)model->embedding->rows, (long long)model->columns);
        NF_TRY(check_sparse_rows(call, &data, metric, canonical));
    } else {
        NF_TRY(nf_check_result(call, "data", &data, data.type, model->embedding->rows, model->columns));
        NF_TRY(nf_check_row_type(call, "data", &data));
    }
    data.columns = nf_proxy_width(metric, data.columns); /* the cells are of the proxy */
    self->arrays.items = self->parts;
    return nf_list_model(call, model->arrays, &data, self->parts, &self->arrays.count);
}

/* Fills in `settings` and `arrays`. Parameters that only a later fit would read are left for it to judge. */
static nf_status check_model(nf_call *call, contents *self, nf_csr *canonical) {
    const nf_umap_model *model = &self->model;
    const nf_matrix *embedding = model->embedding;
    nf_umap_options settings;
    NF_REQUIRE(call, embedding, "embedding is NULL");
    NF_TRY(nf_check_result(call, "embedding", embedding, NF_FLOAT32, embedding->rows, embedding->columns));
    NF_TRY(nf_read_umap_options(call, model->options, embedding->rows, &settings));
    if (!nf_may_disconnect(&settings)) NF_TRY(nf_check_finite(call, "embedding", embedding));
    if (model->radii) NF_TRY(nf_check_result(call, "radii", model->radii, NF_FLOAT32, embedding->rows, 2));
    NF_TRY(nf_check_graph_options(call, &(nf_graph_options){.recall = settings.recall,
                                                            .n_cells = settings.n_cells,
                                                            .overlap = settings.overlap}));
    self->settings = settings;
    NF_TRY(nf_check_any_metric(call, self->parameters.metric, false));
    NF_TRY(nf_check_target_metric(call, self->parameters.target_metric));
    long long most = model->data && !nf_is_sparse(model->data) ? NF_MAX_WIDTH : NF_MAX_ROWS;
    NF_REQUIRE(call, model->columns >= 1 && model->columns <= most,
               "columns is %lld, but must be from 1 to %lld", (long long)model->columns, most);
    NF_TRY(nf_check_names(call, model->column_names, model->columns));
    return model->data ? check_training_rows(call, self, canonical) : NF_OK;
}

/* ---- Saving ---- */

static nf_status read_arguments(nf_call *call, const nf_umap_model *given, contents *self) {
    nf_umap_model *model = &self->model;
    nf_umap_options *asked = &self->parameters;
    NF_TRY(nf_read_options(call, "model", given, model));
    NF_TRY(nf_read_options(call, "options", model->parameters ? model->parameters : model->options, asked));
    NF_REQUIRE(call, (unsigned)asked->init <= NF_UMAP_AUTO, "init is %d, which is no nf_umap_init",
               (int)asked->init);
    if (!model->columns && model->data) model->columns = model->data->columns;
    NF_TRY(check_model(call, self, &self->entries));
    if (!model->n_components) model->n_components = model->embedding->columns;
    self->init = asked->start ? NF_GIVEN_INIT : (int)asked->init;
    self->used_target = (int)self->settings.target_metric - NF_CATEGORICAL;
    self->asked_target = (int)asked->target_metric - NF_CATEGORICAL;
    self->used_seed.value = self->settings.seed;
    self->asked_seed = (nf_seed){asked->seed, model->fresh_seed != 0};
    self->names = (nf_names){model->column_names, model->columns};
    return NF_OK;
}

static nf_status save(nf_call *call, const void *given, const char *path) {
    contents self = {NF_UMAP_MODEL_INIT, .parameters = NF_UMAP_OPTIONS_INIT};
    nf_named_matrix arrays[9 + NF_MODEL_PARTS], *next = arrays;
    NF_TRY(read_arguments(call, given, &self));
    *next++ = (nf_named_matrix){"embedding", *self.model.embedding};
    NF_TRY(nf_write_record(call, parameters_of(&self), next++));
    NF_TRY(nf_write_record(call, settings_of(&self), next++));
    NF_TRY(nf_write_record(call, results_of(&self), next++));
    if (self.parameters.start) NF_TRY(nf_write_init(call, self.parameters.start, NF_FLOAT32, next++));
    if (self.model.radii) *next++ = (nf_named_matrix){"radii", *self.model.radii};
    for (int64_t i = 0; i < self.arrays.count; i++)
        *next++ = self.parts[i];
    if (nf_is_sparse(self.model.data)) {
        *next++ = (nf_named_matrix){"data.offsets", self.entries.offsets};
        *next++ = (nf_named_matrix){"data.column_ids", self.entries.column_ids};
        *next++ = (nf_named_matrix){"data.values", self.entries.values};
    } else if (self.model.data) {
        *next++ = (nf_named_matrix){"data", *self.model.data};
    }
    return nf_write_file(call, path, KIND, arrays, next - arrays);
}

/* ---- Loading ---- */

static nf_status read_options(nf_call *call, const nf_file *file, contents *self) {
    nf_umap_options *asked = &self->parameters;
    self->settings = *asked = (nf_umap_options)NF_UMAP_OPTIONS_INIT;
    NF_TRY(nf_read_record(call, file, parameters_of(self)));
    NF_TRY(nf_read_record(call, file, settings_of(self)));
    NF_REQUIRE(call, !self->used_seed.absent, "settings has no seed");
    if (self->init == NF_GIVEN_INIT) {
        NF_TRY(nf_read_init(call, file, NF_FLOAT32, &self->start));
        self->settings.start = asked->start = &self->start;
    } else {
        self->settings.init = asked->init = (nf_umap_init)self->init;
    }
    self->settings.target_metric = self->used_target + NF_CATEGORICAL;
    asked->target_metric = self->asked_target + NF_CATEGORICAL;
    self->settings.seed = self->used_seed.value;
    asked->seed = self->asked_seed.value;
    self->model.fresh_seed = self->asked_seed.absent;
    return NF_OK;
}

static nf_status read_contents(nf_call *call, const nf_file *file, void *room) {
    contents *self = room;
    nf_umap_model *model = &self->model;
    *model =
        (nf_umap_model){sizeof *model, &self->settings, &self->embedding, .parameters = &self->parameters};
    NF_TRY(read_options(call, file, self));
    NF_TRY(nf_read_record(call, file, results_of(self)));
    NF_TRY(nf_keep_column_names(call, self, self->names, model->columns, &model->column_names));
    NF_TRY(nf_require_array(call, file, "embedding", &self->embedding));
    self->radii = nf_find_array(file, "radii");
    if (self->radii.data) model->radii = &self->radii;
    self->data = nf_find_array(file, "data");
    self->entries = (nf_csr){nf_find_array(file, "data.offsets"), nf_find_array(file, "data.column_ids"),
                             nf_find_array(file, "data.values")};
    if (self->entries.offsets.data) {
        nf_type type = self->entries.values.type;
        NF_REQUIRE(call, type == NF_FLOAT32 || type == NF_FLOAT64,
                   "data.values is %s, but must be float32 or float64", nf_type_name(type));
        self->data = (nf_matrix){&self->entries, NF_CSR, NF_HOST, self->embedding.rows, model->columns, 0};
    }
    nf_csr canonical;
    if (!self->data.data) return check_model(call, self, &canonical);

    nf_arrays all;
    all.items = nf_file_arrays(file, &all.count);
    model->data = &self->data;
    model->arrays = &all;
    nf_status status = check_model(call, self, &canonical);
    model->arrays = &self->arrays;
    return status;
}

/* ---- The public functions ---- */

static const nf_model_format FORMAT = {KIND, sizeof(contents), save, read_contents};

nf_status nf_umap_save(const nf_context *context, const nf_umap_model *model, const char *path,
                       nf_error *error) {
    return nf_save_model(context, &FORMAT, model, path, error);
}

nf_status nf_umap_load(const nf_context *context, const char *path, nf_umap_model **model, nf_error *error) {
    return nf_load_model(context, &FORMAT, path, NF_IN_MEMORY, (void *)model, error);
}

nf_status nf_umap_mmap(const nf_context *context, const char *path, nf_umap_model **model, nf_error *error) {
    return nf_load_model(context, &FORMAT, path, NF_MAPPED, (void *)model, error);
}

void nf_umap_free(nf_umap_model *model) {
    nf_free_model(model);
}
