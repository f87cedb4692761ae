/* A PCA model as a container of kind "pca", which docs/file-format.md specifies. */
#include "io/model_file.h"
#include "pca/pca.h"

static const char KIND[] = "pca";

/* A model, with all that it points to but its names. After its arrays is room for the two records. */
typedef struct contents {
    nf_pca_model model;
    nf_pca_options options;
    nf_arrays arrays;
    nf_named_matrix items[NF_PCA_ARRAYS + 2];
    nf_names names;
} contents;

static nf_record parameters_of(contents *self) {
    nf_pca_options *options = &self->options;
    return (nf_record){"parameters",
                       {{"n_components", NF_INTEGER_FIELD, &options->n_components, .nullable = true},
                        {"variance", NF_REAL_FIELD, &options->variance, .nullable = true},
                        {"center", NF_FLAG_FIELD, .value = &options->center},
                        {"whiten", NF_FLAG_FIELD, .value = &options->whiten}}};
}

static nf_record results_of(contents *self) {
    return (nf_record){"results", {{"feature_names", NF_NAMES_FIELD, .value = &self->names}}};
}

/* Components may have more columns than dense rows do, so each array is checked in slabs. */
static nf_status check_finite(nf_call *call, const nf_named_matrix *array) {
    const nf_matrix *whole = &array->matrix;
    for (int64_t first = 0; first < whole->columns; first += NF_MAX_WIDTH) {
        nf_matrix slab = *whole;
        slab.data = (char *)whole->data + first * nf_type_size(whole->type);
        slab.stride = whole->stride ? whole->stride : whole->columns;
        slab.columns = nf_min(NF_MAX_WIDTH, whole->columns - first);
        NF_TRY(nf_check_finite(call, array->name, &slab));
    }
    return NF_OK;
}

/* Whitening takes their roots. */
static nf_status check_variances(nf_call *call, const nf_named_matrix *array) {
    nf_source source;
    nf_bounding_box box;
    NF_TRY(nf_open_source(call, array->name, &array->matrix, &source));
    NF_TRY(nf_gather_statistics(call, &source, NULL, &box));
    NF_REQUIRE(call, box.low[0] >= 0, "%s holds %g, but must not be negative", array->name, box.low[0]);
    return NF_OK;
}

/* Saving and loading check the same, so that what is saved opens. */
static nf_status take_arrays(nf_call *call, const nf_arrays *given, contents *self) {
    const nf_matrix *array;
    NF_TRY(nf_find_pca_array(call, given, "components", &array));
    NF_REQUIRE(call, array->type == NF_FLOAT32 || array->type == NF_FLOAT64,
               "components is %s, but must be float32 or float64", nf_type_name(array->type));
    nf_pca_shapes(array->type, array->rows, array->columns, self->items);
    for (nf_named_matrix *item = self->items; item < self->items + NF_PCA_ARRAYS; item++) {
        NF_TRY(nf_find_pca_array(call, given, item->name, &array));
        NF_TRY(nf_check_result(call, item->name, array, item->matrix.type, item->matrix.rows,
                               item->matrix.columns));
        item->matrix = *array;
        NF_TRY(check_finite(call, item));
    }
    self->arrays = (nf_arrays){self->items, NF_PCA_ARRAYS};
    return check_variances(call, &self->items[NF_EXPLAINED_VARIANCE]);
}

static nf_status save(nf_call *call, const void *given, const char *path) {
    contents self = {.model = NF_PCA_MODEL_INIT};
    NF_TRY(nf_read_options(call, "model", given, &self.model));
    NF_TRY(nf_read_pca_options(call, self.model.options, &self.options));
    NF_TRY(take_arrays(call, self.model.arrays, &self));
    self.names = (nf_names){self.model.column_names, self.items[NF_COMPONENTS].matrix.columns};
    NF_TRY(nf_check_names(call, self.names.items, self.names.count));
    NF_TRY(nf_write_record(call, parameters_of(&self), &self.items[NF_PCA_ARRAYS]));
    NF_TRY(nf_write_record(call, results_of(&self), &self.items[NF_PCA_ARRAYS + 1]));
    return nf_write_file(call, path, KIND, self.items, NF_PCA_ARRAYS + 2);
}

static nf_status read_contents(nf_call *call, const nf_file *file, void *room) {
    contents *self = room;
    nf_pca_model *model = &self->model;
    nf_arrays stored;
    *model = (nf_pca_model){sizeof *model, &self->options, .arrays = &self->arrays};
    self->options = (nf_pca_options)NF_PCA_OPTIONS_INIT;
    NF_TRY(nf_read_record(call, file, parameters_of(self)));
    NF_TRY(nf_read_record(call, file, results_of(self)));
    NF_TRY(nf_read_pca_options(call, &self->options, &(nf_pca_options){0}));
    stored.items = nf_file_arrays(file, &stored.count);
    NF_TRY(take_arrays(call, &stored, self));
    int64_t width = self->items[NF_COMPONENTS].matrix.columns;
    NF_TRY(nf_keep_column_names(call, self, self->names, width, &model->column_names));
    return nf_check_names(call, model->column_names, width);
}

static const nf_model_format FORMAT = {KIND, sizeof(contents), save, read_contents};

nf_status nf_pca_save(const nf_context *context, const nf_pca_model *model, const char *path,
                      nf_error *error) {
    return nf_save_model(context, &FORMAT, model, path, error);
}

nf_status nf_pca_load(const nf_context *context, const char *path, nf_pca_model **model, nf_error *error) {
    return nf_load_model(context, &FORMAT, path, NF_IN_MEMORY, (void *)model, error);
}

void nf_pca_free(nf_pca_model *model) {
    nf_free_model(model);
}
