/* A sparse matrix's entries: checking and keeping the caller's, sorting them by rows, and giving them
 * back. */
#include "sparse/steps/entries.h"
#include "ops/points.h"
#include "ops/steps/basic.h"
#include "sparse/given.h"
#include "sparse/matrix.h"

/* ---- Ids ---- */

/* The rows, or the columns. */
typedef struct axis {
    const char *noun, *name;
    int64_t size;
    const nf_matrix *given; /* NULL if the offsets stand for these ids */
    nf_source source;       /* the entries' ids, as given or as expanded */
    int32_t *ids;
    int64_t fault; /* the first entry whose id is out of range, if that is an entry */
} axis;

static nf_status expand_offsets(nf_call *call, const nf_matrix *given, int64_t entries, axis *self) {
    nf_device *device = call->device;
    nf_source source;
    NF_TRY(nf_open_ids(call, "offsets", given, &source));
    int64_t count = source.rows.count;
    NF_REQUIRE(call, count == self->size + 1,
               "offsets has length %lld, but must have one more than the %lld %ss", (long long)count,
               (long long)self->size, self->noun);
    int64_t mark = nf_mark(device), *offsets;
    NF_TRY(nf_fetch(call, &source));
    NF_TRY(nf_check_offsets(device, &source, entries, &offsets));
    NF_EACH(device, expand_offsets, nf_div_up(entries, NF_SEARCH_SPAN), .ids = self->ids, .offsets = offsets,
            .segments = self->size, .entries = entries);
    self->source = (nf_source){self->name, nf_dense_rows(self->ids, NF_INT32, entries, 1), device};
    nf_release(device, mark);
    return NF_OK;
}

static nf_status read_ids(nf_call *call, axis *self) {
    nf_device *device = call->device;
    nf_source source = self->source;
    if (!source.rows.count) return NF_OK;
    int64_t mark = nf_mark(device), *fault;
    NF_TRY(nf_fetch(call, &source));
    NF_NEW_FILLED(device, fault, 1, NF_UNTOUCHED);
    NF_EACH(device, read_ids, source.rows.count, .to = self->ids, .fault = fault, .from = source.rows,
            .limit = self->size);
    NF_COPY(device, &self->fault, fault, 1);
    nf_release(device, mark);
    return NF_OK;
}

static nf_status refuse_id(nf_call *call, const axis *bad, const axis *other) {
    long long id, other_id;
    NF_TRY(nf_peek_id(&bad->source, bad->fault, &id));
    NF_TRY(nf_peek_id(&other->source, bad->fault, &other_id));
    return NF_FAIL(
        call, NF_INVALID, "entry %lld, in %s %lld, has %s %lld, but the matrix has %lld %ss, numbered from 0",
        (long long)bad->fault, other->noun, other_id, bad->noun, id, (long long)bad->size, bad->noun);
}

/* Opens the ids that are given, and counts the entries. */
static nf_status open_axes(nf_call *call, axis axes[2], int64_t *entries) {
    for (axis *self = axes; self < axes + 2; self++) {
        NF_REQUIRE(call, self->size >= 0 && self->size <= NF_MAX_ROWS,
                   "the matrix has %lld %ss, but must have from 0 to %lld", (long long)self->size, self->noun,
                   (long long)NF_MAX_ROWS);
        if (!self->given) continue;
        NF_TRY(nf_open_ids(call, self->name, self->given, &self->source));
        *entries = self->given->rows;
    }
    NF_REQUIRE(call, !axes[0].given || axes[0].given->rows == *entries,
               "row_ids has length %lld, but column_ids has length %lld", (long long)axes[0].given->rows,
               (long long)*entries);
    NF_REQUIRE(call, *entries <= NF_MAX_ENTRIES, "the matrix has %lld entries, but the limit is %lld",
               (long long)*entries, (long long)NF_MAX_ENTRIES);
    return NF_OK;
}

nf_status nf_take_ids(nf_call *call, const nf_entries *entries, nf_sparse_matrix *matrix) {
    int given = !!entries->offsets + !!entries->row_ids + !!entries->column_ids;
    NF_REQUIRE(call, given == 2, "entries has %d of offsets, row_ids and column_ids, but must have two",
               given);
    axis axes[2] = {{"row", "row_ids", entries->rows, entries->row_ids, .fault = INT64_MAX},
                    {"column", "column_ids", entries->columns, entries->column_ids, .fault = INT64_MAX}};
    NF_TRY(open_axes(call, axes, &matrix->entries));
    for (axis *self = axes; self < axes + 2; self++) {
        NF_NEW_SHARED(call->device, &matrix->ids_buffers, self->ids, matrix->entries);
        NF_TRY(self->given ? read_ids(call, self)
                           : expand_offsets(call, entries->offsets, matrix->entries, self));
    }
    int worse = axes[1].fault < axes[0].fault;
    if (axes[worse].fault < matrix->entries) return refuse_id(call, &axes[worse], &axes[!worse]);
    matrix->rows = entries->rows;
    matrix->columns = entries->columns;
    matrix->row_ids = axes[0].ids;
    matrix->column_ids = axes[1].ids;
    return NF_OK;
}

/* ---- Values ---- */

static nf_status refuse_value(nf_call *call, const nf_sparse_matrix *matrix, const nf_source *values,
                              int64_t entry) {
    int32_t row, column;
    union {
        double float64;
        int64_t int64;
        float float32;
        int32_t int32;
        uint16_t half;
    } value = {0};
    NF_COPY(call->device, &row, matrix->row_ids + entry, 1);
    NF_COPY(call->device, &column, matrix->column_ids + entry, 1);
    NF_TRY(nf_copy_bytes(values->home, &value, nf_row(&values->rows, entry), nf_row_bytes(&values->rows)));
    return NF_FAIL(call, NF_INVALID,
                   "entry %lld, in row %d and column %d, has value %g, but values must be finite as float32",
                   (long long)entry, row, column, nf_value(&value, values->rows.type, 0));
}

nf_status nf_take_values(nf_call *call, const nf_matrix *values, nf_sparse_matrix *matrix) {
    if (!values) return NF_OK;
    nf_device *device = call->device;
    nf_source source;
    NF_TRY(nf_open_per_entry(call, "values", values, matrix->entries, &source));
    if (!matrix->entries) return NF_OK;
    enum { FAULT, WEIGHTED, WORDS };
    int64_t mark = nf_mark(device), *words, found[WORDS];
    float *kept;
    NF_NEW_SHARED(device, &matrix->values_buffers, kept, matrix->entries);
    NF_TRY(nf_fetch(call, &source));
    NF_NEW_FILLED(device, words, WORDS, NF_UNTOUCHED);
    NF_EACH(device, read_values, matrix->entries, .to = kept, .fault = words + FAULT,
            .weighted = words + WEIGHTED, .from = source.rows);
    NF_COPY(device, found, words, WORDS);
    if (found[FAULT] < matrix->entries) return refuse_value(call, matrix, &source, found[FAULT]);
    nf_release(device, mark);
    if (found[WEIGHTED] == 0) {
        matrix->values = kept;
    } else {
        nf_release_buffers(call, matrix->values_buffers);
        matrix->values_buffers = NULL;
    }
    return NF_OK;
}

/* ---- By rows ---- */

static nf_status sort_entries(nf_device *device, const nf_sparse_matrix *matrix, int64_t *offsets,
                              nf_pattern *pattern) {
    int64_t mark = nf_mark(device), entries = matrix->entries;
    uint64_t *keys;
    int32_t *columns;
    uint32_t *numbers;
    NF_NEW(device, keys, entries);
    NF_EACH(device, row_keys, entries, .keys = keys, .row_ids = matrix->row_ids);
    NF_DO(device, sort, keys, entries, 32, 32 + nf_bits_for(matrix->rows));
    NF_EACH(device, label_starts, matrix->rows + 1, .starts = offsets, .sorted = keys, .count = entries);
    NF_NEW(device, columns, entries);
    NF_NEW(device, numbers, entries);
    NF_EACH(device, sorted_entries, entries, .sorted_columns = columns, .numbers = numbers, .keys = keys,
            .column_ids = matrix->column_ids);
    nf_release_except(device, mark, (const void *[]){columns, numbers}, 2);
    pattern->column_ids = columns;
    pattern->numbers = numbers;
    return NF_OK;
}

nf_status nf_pattern_of(nf_device *device, const nf_sparse_matrix *matrix, nf_pattern *pattern) {
    int64_t *offsets, *disordered, found;
    NF_NEW(device, offsets, matrix->rows + 1);
    NF_NEW_FILLED(device, disordered, 1, NF_UNTOUCHED);
    *pattern =
        (nf_pattern){matrix->rows, matrix->columns, matrix->entries, offsets, matrix->column_ids, NULL};
    NF_EACH(device, find_disorder, matrix->entries - 1, .disordered = disordered, .ids = matrix->row_ids);
    NF_COPY(device, &found, disordered, 1);
    if (found == 0) return sort_entries(device, matrix, offsets, pattern);
    NF_EACH(device, label_starts, matrix->rows + 1, .starts = offsets, .sorted = matrix->row_ids,
            .bare = true, .count = matrix->entries);
    return NF_OK;
}

/* ---- Back to the caller ---- */

/* `kept` is ids, or values, which are all 1 if it is NULL. */
static nf_status copy_out(nf_device *device, const void *kept, const nf_matrix *result) {
    int64_t step = nf_max(nf_spare(device) / nf_type_size(result->type), NF_BLOCK_ROWS);
    for (int64_t first = 0; first < result->rows; first += step) {
        int64_t mark = nf_mark(device), count = nf_min(step, result->rows - first);
        void *room;
        NF_TRY(nf_result_room(device, result, first, count, &room));
        if (result->type == NF_INT64)
            NF_EACH(device, widen_ids, count, .to = room, .from = (const int32_t *)kept + first,
                    .period = INT32_MAX);
        else if (kept)
            NF_COPY(device, (float *)room, (const float *)kept + first, count);
        else
            NF_EACH(device, unit_values, count, .values = room);
        NF_TRY(nf_deliver(device->call, result, first, count, room));
        nf_release(device, mark);
    }
    return NF_OK;
}

static nf_status give_entries(nf_call *call, const nf_sparse_matrix *matrix, void *argument) {
    static const char *const names[] = {"row_ids", "column_ids", "values"};
    const nf_matrix **results = (const nf_matrix **)argument;
    const void *kept[] = {matrix->row_ids, matrix->column_ids, matrix->values};
    for (int i = 0; i < 3; i++) {
        if (!results[i]) continue;
        NF_TRY(nf_check_any_result(call, names[i], results[i], i < 2 ? NF_INT64 : NF_FLOAT32, matrix->entries,
                                   1));
        NF_TRY(copy_out(call->device, kept[i], results[i]));
    }
    return NF_OK;
}

nf_status nf_sparse_entries(const nf_context *context, const nf_sparse_matrix *matrix,
                            const nf_matrix *row_ids, const nf_matrix *column_ids, const nf_matrix *values,
                            nf_error *error) {
    const nf_matrix *results[] = {row_ids, column_ids, values};
    return nf_call_on(context, matrix, false, give_entries, (void *)results, error);
}
