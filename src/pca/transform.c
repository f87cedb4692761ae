/* From rows to their scores on a model's components, and back. */
#include <float.h>

#include "io/container.h"
#include "ops/steps/basic.h"
#include "pca/pca.h"
#include "pca/steps/pca.h"
#include "sparse/given.h"
#include "sparse/precise.h"

typedef struct mapping {
    nf_call *call;
    const nf_matrix *result;
    nf_rows components;
    double *mean;      /* [components.width] */
    double *factors;   /* [components.count] for each component, or NULL without whitening */
    nf_matmul_job job; /* lacks the chunk, and its place in the result */
    double *offsets;   /* [components.count] the mean's scores, for sparse rows */
    int64_t *overflow; /* the first row of the result that is not finite */
} mapping;

/* ---- The model ---- */

nf_status nf_find_pca_array(nf_call *call, const nf_arrays *model, const char *name,
                            const nf_matrix **array) {
    NF_REQUIRE(call, model && (model->items || !model->count), "model is NULL");
    *array = nf_array_named(model, name);
    NF_REQUIRE(call, *array, "the model has no array \"%s\"", name);
    return NF_OK;
}

/* On the device. Components may have more columns than dense rows do. */
static nf_status fetch_array(nf_call *call, const nf_arrays *model, const char *name, nf_rows *rows) {
    const nf_matrix *array;
    nf_device *copier;
    char *copy;
    NF_TRY(nf_find_pca_array(call, model, name, &array));
    NF_TRY(nf_view(call, name, array, rows));
    NF_REQUIRE(call, rows->count && rows->width, "%s is empty", name);
    NF_TRY(nf_device_reaching(call, array->device, &copier));
    NF_NEW(call->device, copy, rows->count * nf_row_bytes(rows));
    NF_DO(copier, copy, copy, nf_row_bytes(rows), rows);
    *rows = nf_dense_rows(copy, rows->type, rows->count, rows->width);
    return NF_OK;
}

static nf_status fetch_vector(nf_call *call, const nf_arrays *model, const char *name, int64_t length,
                              double **values) {
    nf_rows rows;
    NF_TRY(fetch_array(call, model, name, &rows));
    NF_REQUIRE(call, rows.count * rows.width == length, "%s has %lld values, but the components need %lld",
               name, (long long)(rows.count * rows.width), (long long)length);
    NF_NEW(call->device, *values, length);
    NF_EACH(call->device, convert, length, .to = *values, .type = NF_FLOAT64, .from = rows);
    return NF_OK;
}

/* A component along which the rows do not vary is scaled as if they varied by a rounding error of the first.
 */
static nf_status find_factors(mapping *self, const nf_arrays *model, bool inverse) {
    nf_call *call = self->call;
    int64_t count = self->components.count;
    double *factors, greatest = 0;
    NF_TRY(fetch_vector(call, model, "explained_variance", count, &self->factors));
    NF_NEW(call->host, factors, count);
    NF_COPY(call->device, factors, self->factors, count);
    for (int64_t i = 0; i < count; i++) {
        NF_REQUIRE(call, factors[i] >= 0 && isfinite(factors[i]), "explained_variance holds %g", factors[i]);
        greatest = fmax(greatest, factors[i]);
    }
    double least = greatest > 0 ? sqrt(greatest) *
                                      (self->components.type == NF_FLOAT64 ? sqrt(DBL_EPSILON) : FLT_EPSILON)
                                : 1;
    for (int64_t i = 0; i < count; i++)
        factors[i] = pow(fmax(sqrt(factors[i]), least), inverse ? 1 : -1);
    NF_COPY(call->device, self->factors, factors, count);
    return NF_OK;
}

static nf_status open_model(mapping *self, const nf_arrays *model, bool whiten, bool inverse) {
    nf_call *call = self->call;
    NF_TRY(fetch_array(call, model, "components", &self->components));
    NF_TRY(fetch_vector(call, model, "mean", self->components.width, &self->mean));
    NF_NEW_FILLED(call->device, self->overflow, 1, NF_UNTOUCHED);
    return whiten ? find_factors(self, model, inverse) : NF_OK;
}

/* Makes the components, times their factors, the right factor of the job. */
static nf_status arrange(mapping *self, bool precise, bool transposed) {
    nf_device *device = self->call->device;
    const nf_rows *from = &self->components;
    nf_type type = precise || from->type == NF_FLOAT64 ? NF_FLOAT64 : NF_FLOAT32;
    char *values;
    NF_NEW(device, values, from->count * from->width * nf_type_size(type));
    NF_EACH(device, arrange_rows, from->count * from->width, .to = values, .type = type, .from = *from,
            .factors = self->factors, .transposed = transposed);
    self->job = (nf_matmul_job){.inner = NF_OVER_COLUMNS,
                                .precise = type == NF_FLOAT64,
                                .out_type = self->result->type,
                                .out_pitch = self->result->columns};
    self->job.right.rows = nf_dense_rows(values, type, transposed ? from->width : from->count,
                                         transposed ? from->count : from->width);
    return NF_OK;
}

/* ---- Chunks of the result ---- */

static nf_status deliver(const mapping *self, int64_t first, int64_t count, const void *room) {
    const nf_matrix *result = self->result;
    NF_EACH(self->call->device, find_overflow, count * result->columns, .row = self->overflow, .values = room,
            .type = result->type, .first_row = first, .width = result->columns);
    nf_advance(self->call, (double)count / (double)result->rows);
    return nf_deliver(self->call, result, first, count, room);
}

static nf_status map_chunk(void *argument, const nf_rows *chunk, int64_t first) {
    const mapping *self = argument;
    nf_device *device = self->call->device;
    nf_matmul_job job = self->job;
    job.left.rows = *chunk;
    NF_TRY(nf_result_room(device, self->result, first, chunk->count, &job.out));
    if (job.accumulate) /* on top of the mean, in every row */
        NF_EACH(device, convert, chunk->count * job.out_pitch, .to = job.out, .type = job.out_type,
                .from = {self->mean, NF_FLOAT64, chunk->count, job.out_pitch, 0, NULL});
    NF_DO(device, matmul, &job);
    return deliver(self, first, chunk->count, job.out);
}

static nf_status centre_chunk(void *argument, double *chunk, int64_t first, int64_t count) {
    const mapping *self = argument;
    nf_device *device = self->call->device;
    int64_t width = self->result->columns;
    void *room;
    NF_TRY(nf_result_room(device, self->result, first, count, &room));
    NF_EACH(device, subtract_outer, nf_div_up(count * width, NF_STRETCH), .to = room, .from = chunk,
            .to_type = self->result->type, .from_type = NF_FLOAT64, .rows = count, .width = width,
            .right = self->offsets, .scale = 1);
    return deliver(self, first, count, room);
}

/* A value that is not finite reaches all of its row's results, so only a failure takes a second pass. */
static nf_status check_results(const mapping *self, const nf_pca_rows *rows) {
    nf_call *call = self->call;
    int64_t row;
    nf_bounding_box box;
    NF_COPY(call->device, &row, self->overflow, 1);
    if (row >= rows->count) return NF_OK;
    if (!rows->is_sparse) NF_TRY(nf_gather_statistics(call, &rows->dense, NULL, &box));
    return NF_FAIL(
        call, NF_INVALID,
        "the result for row %lld is not finite as %s: its values are too great, or the model holds NaN",
        (long long)row, nf_type_name(self->result->type));
}

static nf_status map_dense(mapping *self, const nf_pca_rows *rows) {
    int64_t bytes = self->result->columns * nf_type_size(self->result->type);
    NF_TRY(nf_stream_in_multiples(self->call, &rows->dense, 1, bytes, map_chunk, self));
    return check_results(self, rows);
}

/* ---- The two directions ---- */

nf_status nf_project(nf_call *call, const nf_pca_rows *rows, const nf_arrays *model, bool whiten,
                     const nf_matrix *scores) {
    nf_device *device = call->device;
    mapping self = {call, .result = scores};
    NF_TRY(open_model(&self, model, whiten, false));
    int64_t count = self.components.count;
    NF_REQUIRE(call, rows->width == self.components.width,
               "data has %lld columns, but the components have %lld", (long long)rows->width,
               (long long)self.components.width);
    NF_TRY(nf_check_result(call, "scores", scores, rows->type, rows->count, count));
    NF_TRY(nf_stage(call, "scores"));
    NF_TRY(arrange(&self, rows->is_sparse || rows->type == NF_FLOAT64, rows->is_sparse));
    self.job.left.origin = self.mean;
    if (!rows->is_sparse) return map_dense(&self, rows);

    NF_NEW(device, self.offsets, count);
    NF_TRY(nf_multiply(device, self.job.right, NF_OVER_ROWS, nf_doubles(self.mean, rows->width, 1),
                       self.offsets));
    NF_TRY(nf_stream_product(device, &rows->sparse, self.job.right.rows.data, count, centre_chunk, &self));
    return check_results(&self, rows);
}

static nf_status reconstruct(nf_call *call, const nf_pca_rows *scores, const nf_arrays *model, bool whiten,
                             const nf_matrix *data) {
    mapping self = {call, .result = data};
    NF_REQUIRE(call, !scores->is_sparse, "scores is sparse, but must be dense");
    NF_TRY(open_model(&self, model, whiten, true));
    NF_REQUIRE(call, scores->width == self.components.count,
               "scores has %lld columns, but there are %lld components", (long long)scores->width,
               (long long)self.components.count);
    NF_TRY(nf_check_result(call, "data", data, scores->type, scores->count, self.components.width));
    NF_TRY(nf_stage(call, "rows"));
    NF_TRY(arrange(&self, scores->type == NF_FLOAT64, true));
    self.job.accumulate = true;
    return map_dense(&self, scores);
}

static nf_status map_rows(const nf_context *context, bool inverse, const nf_matrix *given,
                          const nf_pca_options *asked, const nf_arrays *model, const nf_matrix *result,
                          nf_error *error) {
    nf_call call;
    nf_pca_options options;
    nf_pca_rows rows;
    nf_status status = nf_begin(&call, context, given);
    if (status == NF_OK) status = nf_read_pca_options(&call, asked, &options);
    if (status == NF_OK) status = nf_open_pca_rows(&call, inverse ? "scores" : "data", given, &rows);
    if (status == NF_OK)
        status = (inverse ? reconstruct : nf_project)(&call, &rows, model, options.whiten, result);
    return nf_end(&call, status, error);
}

nf_status nf_pca_transform(const nf_context *context, const nf_matrix *data, const nf_pca_options *options,
                           const nf_arrays *model, const nf_matrix *scores, nf_error *error) {
    return map_rows(context, false, data, options, model, scores, error);
}

nf_status nf_pca_inverse_transform(const nf_context *context, const nf_matrix *scores,
                                   const nf_pca_options *options, const nf_arrays *model,
                                   const nf_matrix *data, nf_error *error) {
    return map_rows(context, true, scores, options, model, data, error);
}
