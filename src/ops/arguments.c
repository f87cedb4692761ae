/* Checks on the caller's structs and matrices, and the way results get back into them. */
#include "ops/entry.h"

#include "runtime/budget.h"

const char *nf_type_name(nf_type type) {
    static const char *const names[] = {"float32", "float16", "bfloat16", "uint8", "int8",
                                        "float64", "int64",   "int32",    "sparse"};
    return (unsigned)type <= NF_CSR ? names[type] : "of no known type";
}

static size_t size_of(const void *sized) {
    return *(const size_t *)sized;
}

/* Copies the fields after `size` that both structs have. */
static void copy_common_fields(void *to, const void *from) {
    size_t common = size_of(to) < size_of(from) ? size_of(to) : size_of(from);
    if (common > sizeof(size_t)) memcpy((size_t *)to + 1, (const size_t *)from + 1, common - sizeof(size_t));
}

nf_status nf_read_options(nf_call *call, const char *name, const void *given, void *options) {
    if (!given) return NF_OK;
    NF_REQUIRE(call, size_of(given) > sizeof(size_t) && size_of(given) <= size_of(options),
               "%s.size is %zu, but nearfield " NF_VERSION
               " expects %zu: start the struct from its NF_*_INIT macro, "
               "with a header no newer than the library",
               name, size_of(given), size_of(options));
    copy_common_fields(options, given);
    return NF_OK;
}

void nf_write_report(void *given, const void *report) {
    if (given) copy_common_fields(given, report);
}

#define NAME_METRIC(metric, name) [metric] = (name),
const char *const nf_metric_names[] = {NF_METRICS(NAME_METRIC) NULL};

nf_status nf_check_any_metric(nf_call *call, nf_metric metric, bool dot_allowed) {
    NF_REQUIRE(call, nf_is_metric(metric), "metric is %d, which is no nf_metric", (int)metric);
    NF_REQUIRE(call, dot_allowed || !nf_is_product(metric),
               "metric is \"dot\", which is for neighbours only: use \"euclidean\" or \"cosine\"");
    return NF_OK;
}

nf_status nf_check_metric(nf_call *call, nf_metric metric, bool dot_allowed) {
    NF_TRY(nf_check_any_metric(call, metric, dot_allowed));
    NF_REQUIRE(
        call, nf_is_native(metric),
        "metric is \"%s\", which is for neighbours, UMAP and topics only: use \"euclidean\" or \"cosine\"",
        nf_metric_names[metric]);
    return NF_OK;
}

nf_status nf_view(nf_call *call, const char *name, const nf_matrix *matrix, nf_rows *view) {
    NF_REQUIRE(call, matrix, "%s is NULL", name);
    long long rows = matrix->rows, columns = matrix->columns, stride = matrix->stride;
    NF_REQUIRE(call, matrix->type != NF_CSR, "%s is sparse, but must be dense", name);
    NF_REQUIRE(call, (unsigned)matrix->type <= NF_INT32, "%s has type %d, which is no nf_type", name,
               (int)matrix->type);
    NF_REQUIRE(call, rows >= 0 && columns >= 0, "%s has shape (%lld, %lld), which is negative", name, rows,
               columns);
    NF_REQUIRE(call, matrix->data || !rows || !columns, "%s.data is NULL", name);
    NF_REQUIRE(call, (uintptr_t)matrix->data % (uintptr_t)nf_type_size(matrix->type) == 0,
               "%s.data is not aligned for %s", name, nf_type_name(matrix->type));
    NF_REQUIRE(call, stride == 0 || stride >= columns, "%s has stride %lld, less than its %lld columns", name,
               stride, columns);
    /* No address space is as large, and every offset into a smaller matrix fits 64 bits. */
    double pitch = (double)nf_max(stride, columns) * (double)nf_type_size(matrix->type);
    NF_REQUIRE(call, (double)nf_max(rows, 1) * pitch <= 0x1p60,
               "%s has shape (%lld, %lld) and stride %lld, but the limit is 2^60 bytes", name, rows, columns,
               stride);
    NF_REQUIRE(call, matrix->device >= NF_HOST, "%s is on device %d, but must be on NF_HOST or a GPU", name,
               matrix->device);
    /* The caller's stream belongs to one card, and could not order work on another. */
    int32_t computing = (call->lead ? call->lead : call)->device->number;
    NF_REQUIRE(call, matrix->device == NF_HOST || computing == NF_HOST || matrix->device == computing,
               "%s is on cuda:%d, but the call computes on cuda:%d: move it there, or to the host", name,
               matrix->device, computing);
    *view = (nf_rows){matrix->data, matrix->type, rows, columns, nf_pitch_of(matrix), NULL};
    return NF_OK;
}

static bool is_within(const nf_device *device, const nf_matrix *matrix) {
    bool cut_off = device->call->internal.no_peer_access && device->call->rank > 0;
    return matrix->device == device->number && (matrix->device == NF_HOST || !cut_off);
}

static nf_status check_size(nf_call *call, const char *name, const nf_matrix *matrix) {
    NF_REQUIRE(call, matrix, "%s is NULL", name);
    long long rows = matrix->rows, columns = matrix->columns;
    NF_REQUIRE(call, rows >= 1 && columns >= 1,
               "%s has shape (%lld, %lld), but needs at least one row and column", name, rows, columns);
    NF_REQUIRE(call, rows <= NF_MAX_ROWS, "%s has %lld rows, but the limit is %lld", name, rows,
               (long long)NF_MAX_ROWS);
    return NF_OK;
}

nf_status nf_open_source(nf_call *call, const char *name, const nf_matrix *matrix, nf_source *source) {
    NF_TRY(check_size(call, name, matrix));
    NF_REQUIRE(call, matrix->type != NF_INT32, "%s is int32, which is a type for stored ids only", name);
    return nf_open_any_source(call, name, matrix, source);
}

nf_status nf_check_row_type(nf_call *call, const char *name, const nf_matrix *matrix) {
    NF_REQUIRE(call, matrix->type != NF_INT64 && matrix->type != NF_INT32,
               "%s is int%d, which is a type for ids only: convert it to float32 or float64", name,
               matrix->type == NF_INT64 ? 64 : 32);
    return NF_OK;
}

nf_status nf_open_vectors(nf_call *call, const char *name, const nf_matrix *matrix, nf_source *source) {
    NF_TRY(check_size(call, name, matrix));
    NF_TRY(nf_check_row_type(call, name, matrix));
    return nf_open_any_source(call, name, matrix, source);
}

nf_status nf_open_any_source(nf_call *call, const char *name, const nf_matrix *matrix, nf_source *source) {
    nf_rows rows;
    NF_TRY(nf_view(call, name, matrix, &rows));
    NF_REQUIRE(call, matrix->columns <= NF_MAX_WIDTH, "%s has %lld columns, but the limit is %lld", name,
               (long long)matrix->columns, (long long)NF_MAX_WIDTH);
    nf_budget_note_input(call, rows.count * nf_row_bytes(&rows));
    *source = (nf_source){name, rows, is_within(call->device, matrix) ? call->device : call->host};
    if (matrix->device == source->home->number || !rows.count || !rows.width) return NF_OK;

    nf_device *copier;
    char *copy;
    NF_TRY(nf_device_reaching(call, matrix->device, &copier));
    /* A further GPU keeps its own copy if that leaves room to work. */
    if (copier == call->device && rows.count * nf_row_bytes(&rows) <= nf_spare(copier) / 4)
        source->home = copier;
    NF_NEW(source->home, copy, rows.count * nf_row_bytes(&rows));
    NF_DO(copier, copy, copy, nf_row_bytes(&rows), &rows);
    source->rows = nf_dense_rows(copy, rows.type, rows.count, rows.width);
    if (call->device->number == NF_HOST) source->home = call->device;
    return NF_OK;
}

nf_status nf_check_result(nf_call *call, const char *name, const nf_matrix *result, nf_type type,
                          int64_t rows, int64_t columns) {
    NF_TRY(check_size(call, name, result));
    return nf_check_any_result(call, name, result, type, rows, columns);
}

nf_status nf_check_any_result(nf_call *call, const char *name, const nf_matrix *result, nf_type type,
                              int64_t rows, int64_t columns) {
    nf_rows view;
    NF_TRY(nf_view(call, name, result, &view));
    NF_REQUIRE(call, result->type == type, "%s is %s, but must be %s", name, nf_type_name(result->type),
               nf_type_name(type));
    NF_REQUIRE(call, result->rows == rows && result->columns == columns,
               "%s has shape (%lld, %lld), but must have shape (%lld, %lld)", name, (long long)result->rows,
               (long long)result->columns, (long long)rows, (long long)columns);
    return NF_OK;
}

static char *result_row(const nf_matrix *result, int64_t row) {
    return (char *)result->data + row * nf_pitch_of(result);
}

nf_status nf_result_room(nf_device *device, const nf_matrix *result, int64_t first, int64_t count,
                         void **room) {
    int64_t row_bytes = result->columns * nf_type_size(result->type);
    bool in_place = is_within(device, result) && nf_pitch_of(result) == row_bytes;
    *room = in_place ? result_row(result, first) : nf_allocate(device, count * row_bytes);
    return *room ? NF_OK : NF_NO_MEMORY;
}

nf_status nf_deliver(nf_call *call, const nf_matrix *result, int64_t first, int64_t count,
                     const void *values) {
    if (values == result_row(result, first)) return NF_OK;
    nf_device *copier;
    nf_rows rows = nf_dense_rows(values, result->type, count, result->columns);
    NF_TRY(nf_device_reaching(call, result->device, &copier));
    NF_DO(copier, copy, result_row(result, first), nf_pitch_of(result), &rows);
    return copier == call->device ? NF_OK : copier->table->wait(copier);
}
