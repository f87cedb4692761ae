/* nf_pca: its arguments, and the model that a decomposition makes. */
#include "pca/pca.h"

#include "ops/arrays.h"

void nf_pca_shapes(nf_type type, int64_t count, int64_t width, nf_named_matrix shapes[NF_PCA_ARRAYS]) {
    const nf_matrix column = {NULL, type, NF_HOST, count, 1, 0};
    shapes[NF_COMPONENTS] = (nf_named_matrix){"components", {NULL, type, NF_HOST, count, width, 0}};
    shapes[NF_MEAN] = (nf_named_matrix){"mean", {NULL, type, NF_HOST, 1, width, 0}};
    shapes[NF_SINGULAR_VALUES] = (nf_named_matrix){"singular_values", column};
    shapes[NF_EXPLAINED_VARIANCE] = (nf_named_matrix){"explained_variance", column};
    shapes[NF_EXPLAINED_RATIO] = (nf_named_matrix){"explained_variance_ratio", column};
    shapes[NF_NOISE_VARIANCE] = (nf_named_matrix){"noise_variance", {NULL, type, NF_HOST, 1, 1, 0}};
    shapes[NF_N_SAMPLES] = (nf_named_matrix){"n_samples", {NULL, NF_INT64, NF_HOST, 1, 1, 0}};
}

nf_status nf_read_pca_options(nf_call *call, const nf_pca_options *given, nf_pca_options *options) {
    *options = (nf_pca_options)NF_PCA_OPTIONS_INIT;
    NF_TRY(nf_read_options(call, "options", given, options));
    NF_REQUIRE(call, options->n_components >= 0, "n_components is %lld, but must not be negative",
               (long long)options->n_components);
    NF_REQUIRE(call, options->variance >= 0 && options->variance < 1,
               "variance is %g, but must be at least 0 and below 1", options->variance);
    return NF_OK;
}

/* ---- The model ---- */

typedef struct fitted {
    const nf_pca_rows *rows;
    nf_decomposition found;
    const double *axes; /* on the host */
} fitted;

/* The sum of the squared deviations of an axis's scores. Without centring, its value also holds their mean's.
 */
static double scatter_along(const fitted *self, int64_t axis) {
    const nf_decomposition *found = &self->found;
    double mean = 0;
    for (int64_t j = 0; !found->center && j < self->rows->width; j++)
        mean += found->mean[j] / found->unit * self->axes[axis * self->rows->width + j];
    return fmax(found->axes.values[axis] - (double)self->rows->count * mean * mean, 0);
}

static int64_t count_for_variance(const fitted *self, double share) {
    double explained = 0;
    int64_t count = 0;
    while (count < self->found.axes.count && (count == 0 || explained <= share * self->found.scatter))
        explained += scatter_along(self, count++);
    return count;
}

/* The first entry of greatest magnitude becomes positive, as in scikit-learn. */
static void store_axis(const double *axis, int64_t row, const nf_matrix *components) {
    int64_t width = components->columns, greatest = 0;
    for (int64_t j = 0; j < width; j++)
        if (fabs(axis[j]) > fabs(axis[greatest])) greatest = j;
    for (int64_t j = 0; j < width; j++)
        nf_store(components->data, components->type, row * width + j,
                 axis[greatest] < 0 ? 0 - axis[j] : axis[j]);
}

static nf_status make_model(nf_call *call, const fitted *self, int64_t count, nf_arrays **model) {
    const nf_decomposition *found = &self->found;
    int64_t rows = self->rows->count, width = self->rows->width, left_out = nf_min(rows, width) - count;
    nf_type type = self->rows->type;
    nf_named_matrix shapes[NF_PCA_ARRAYS];
    nf_pca_shapes(type, count, width, shapes);
    NF_TRY(nf_new_arrays(call, shapes, NF_PCA_ARRAYS, model));
    const nf_named_matrix *arrays = (*model)->items;
    double to_variance = found->unit * found->unit / (double)nf_max(rows - 1, 1), rest = found->scatter;
    for (int64_t axis = 0; axis < count; axis++) {
        double scatter = scatter_along(self, axis);
        store_axis(self->axes + axis * width, axis, &arrays[NF_COMPONENTS].matrix);
        nf_store(arrays[NF_SINGULAR_VALUES].matrix.data, type, axis,
                 sqrt(fmax(found->axes.values[axis], 0)) * found->unit);
        nf_store(arrays[NF_EXPLAINED_VARIANCE].matrix.data, type, axis, scatter * to_variance);
        nf_store(arrays[NF_EXPLAINED_RATIO].matrix.data, type, axis,
                 found->scatter > 0 ? scatter / found->scatter : 0);
        rest -= scatter;
    }
    for (int64_t j = 0; j < width; j++)
        nf_store(arrays[NF_MEAN].matrix.data, type, j, found->center ? found->mean[j] : 0);
    nf_store(arrays[NF_NOISE_VARIANCE].matrix.data, type, 0,
             left_out ? fmax(rest, 0) * to_variance / (double)left_out : 0);
    *(int64_t *)arrays[NF_N_SAMPLES].matrix.data = rows;
    return NF_OK;
}

/* ---- The fit ---- */

static bool exceeds_float32(const nf_decomposition *found, int64_t kept) {
    return found->axes.values[kept - 1] < NF_FLOAT32_RANGE * fmax(found->axes.values[0], found->of_mean);
}

/* Makes no model if the fit was not precise, and proves to need it. */
static nf_status decompose(nf_call *call, const nf_pca_rows *rows, const nf_pca_options *options,
                           bool precise, nf_arrays **model) {
    nf_device *device = call->device;
    int64_t mark = nf_mark(device), host_mark = nf_mark(call->host), count = options->n_components;
    fitted self = {rows, .found = {options->center != 0, precise, .axes = {.count = count, rows->width}}};
    nf_decomposition *found = &self.found;
    NF_NEW(device, found->axes.vectors, count * rows->width);
    NF_NEW(call->host, found->axes.values, count);
    NF_NEW(call->host, found->mean, rows->width);
    NF_TRY((rows->is_sparse ? nf_decompose_sparse : nf_decompose_dense)(call, rows, found));
    NF_BRING(call, device, call->host, found->axes.vectors, count * rows->width, &self.axes);
    int64_t kept = options->variance > 0 ? count_for_variance(&self, options->variance) : count;
    if (found->precise || !exceeds_float32(found, kept)) NF_TRY(make_model(call, &self, kept, model));
    nf_release(call->host, host_mark);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status fit(nf_call *call, const nf_matrix *data, const nf_pca_options *given,
                     const nf_matrix *scores, nf_arrays **model) {
    nf_pca_options options;
    nf_pca_rows rows;
    NF_TRY(nf_read_pca_options(call, given, &options));
    NF_TRY(nf_open_pca_rows(call, "data", data, &rows));
    int64_t side = nf_min(rows.count, rows.width);
    NF_REQUIRE(call, options.n_components <= side,
               "n_components is %lld, but must be at most %lld, since data has shape (%lld, %lld)",
               (long long)options.n_components, (long long)side, (long long)rows.count,
               (long long)rows.width);
    if (!options.n_components) options.n_components = side;
    NF_REQUIRE(call, !scores || options.variance == 0,
               "scores must be NULL where variance chooses their columns");
    NF_REQUIRE(call, (double)options.n_components * (double)rows.width < 0x1p56,
               "%lld components of %lld columns would fit no memory", (long long)options.n_components,
               (long long)rows.width);
    if (scores) NF_TRY(nf_check_result(call, "scores", scores, rows.type, rows.count, options.n_components));

    NF_TRY(nf_stage(call, "components"));
    if (!rows.is_sparse && rows.count * nf_fetched_bytes(call, &rows.dense) <= nf_spare(call->device) / 4)
        NF_TRY(nf_fetch(call, &rows.dense));
    NF_TRY(decompose(call, &rows, &options, rows.type == NF_FLOAT64, model));
    if (!*model) {
        NF_TRY(nf_stage(call, "components in float64"));
        NF_TRY(decompose(call, &rows, &options, true, model));
    }
    return scores ? nf_project(call, &rows, *model, options.whiten, scores) : NF_OK;
}

nf_status nf_pca(const nf_context *context, const nf_matrix *data, const nf_pca_options *options,
                 const nf_matrix *scores, nf_arrays **model, nf_error *error) {
    nf_call call;
    nf_arrays *made = NULL;
    nf_status status = nf_begin(&call, context, data);
    if (status == NF_OK) status = fit(&call, data, options, scores, &made);
    return nf_return_arrays(nf_end(&call, status, error), made, model);
}
