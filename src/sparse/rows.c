/* Opening the caller's sparse rows, and transposing them. */
#include "sparse/rows.h"

#include <stdio.h>

#include "ops/points.h"
#include "ops/steps/basic.h"
#include "sparse/given.h"
#include "sparse/plan.h"
#include "sparse/steps/rows.h"

enum { OFFSETS, IDS, VALUES, ARRAYS };

typedef struct opening {
    nf_call *call;
    nf_device *home;
    const char *name;
    char names[ARRAYS][64];
    nf_source given[ARRAYS];
    nf_sparse_rows rows;
    bool keeps_zeros;
} opening;

nf_type nf_sparse_value_type(const nf_matrix *matrix) {
    const nf_csr *arrays = matrix->data;
    nf_type given = arrays ? arrays->values.type : NF_FLOAT32;
    return given == NF_FLOAT64 || given == NF_INT64 || given == NF_INT32 ? NF_FLOAT64 : NF_FLOAT32;
}

/* ---- The caller's arrays ---- */

static nf_status open_arrays(opening *self, const nf_matrix *matrix) {
    nf_call *call = self->call;
    const nf_csr *arrays = matrix->data;
    long long count = matrix->rows, width = matrix->columns;
    NF_REQUIRE(call, count >= 1 && width >= 1 && nf_max(count, width) <= NF_MAX_ROWS,
               "%s has shape (%lld, %lld), but must have from 1 to %lld rows and columns", self->name, count,
               width, (long long)NF_MAX_ROWS);
    NF_REQUIRE(call, arrays, "%s.data is NULL", self->name);
    static const char *const fields[] = {"offsets", "column_ids", "values"};
    for (int i = 0; i < ARRAYS; i++)
        (void)snprintf(self->names[i], sizeof self->names[i], "%s.%s", self->name, fields[i]);
    NF_TRY(nf_open_ids(call, self->names[OFFSETS], &arrays->offsets, &self->given[OFFSETS]));
    NF_TRY(nf_open_ids(call, self->names[IDS], &arrays->column_ids, &self->given[IDS]));
    NF_TRY(nf_open_any_source(call, self->names[VALUES], &arrays->values, &self->given[VALUES]));
    long long entries = arrays->column_ids.rows;
    NF_REQUIRE(call, entries <= NF_MAX_ENTRIES, "%s has %lld entries, but the limit is %lld", self->name,
               entries, (long long)NF_MAX_ENTRIES);
    NF_REQUIRE(call, arrays->values.rows == entries && arrays->values.columns == 1,
               "%s has shape (%lld, %lld), but must have one value for each of the %lld entries",
               self->names[VALUES], (long long)arrays->values.rows, (long long)arrays->values.columns,
               entries);
    NF_REQUIRE(call, arrays->offsets.rows == count + 1,
               "%s has length %lld, but must have one more than the %lld rows", self->names[OFFSETS],
               (long long)arrays->offsets.rows, count);
    self->rows.count = count;
    self->rows.width = width;
    self->rows.entries = entries;
    for (int i = 0; i < ARRAYS; i++)
        if (self->given[i].rows.count) NF_TRY(nf_fetch_to(self->call, self->home, &self->given[i]));
    return NF_OK;
}

/* ---- Checking the entries ---- */

static nf_status refuse_entry(const opening *self, int64_t entry, bool bad_id) {
    int64_t *offsets;
    long long column;
    NF_NEW(self->call->host, offsets, self->rows.count);
    NF_COPY(self->home, offsets, self->rows.offsets, self->rows.count);
    NF_TRY(nf_peek_id(&self->given[IDS], entry, &column));
    long long row = nf_segment_of(offsets, self->rows.count, entry);
    NF_REQUIRE(self->call, !bad_id, "row %lld of %s has column %lld, but there are %lld, numbered from 0",
               row, self->name, column, (long long)self->rows.width);
    return NF_FAIL(self->call, NF_INVALID, "row %lld of %s holds NaN or infinity in column %lld, as %s", row,
                   self->name, column, nf_type_name(self->rows.type));
}

static bool is_array_of(const nf_rows *column, nf_type type) {
    return column->type == type && column->pitch == nf_type_size(type);
}

/* Leaves the entries in the caller's order. */
static nf_status read_entries(opening *self, bool *canonical) {
    nf_device *home = self->home;
    nf_sparse_rows *rows = &self->rows;
    const nf_rows *ids = &self->given[IDS].rows, *values = &self->given[VALUES].rows;
    int32_t *own_columns = NULL;
    char *own_values = NULL;
    nf_row_faults *faults, found;
    if (!is_array_of(ids, NF_INT32)) NF_NEW(home, own_columns, rows->entries);
    if (!is_array_of(values, rows->type)) NF_NEW(home, own_values, rows->entries * nf_type_size(rows->type));
    NF_NEW_FILLED(home, faults, 1, NF_UNTOUCHED);
    NF_EACH(home, check_row_entries, rows->entries, .faults = faults, .columns = own_columns,
            .values = own_values, .given_ids = *ids, .given_values = *values, .rows = *rows);
    NF_COPY(home, &found, faults, 1);
    if (found.bad_id < rows->entries) return refuse_entry(self, found.bad_id, true);
    if (found.bad_value < rows->entries) return refuse_entry(self, found.bad_value, false);
    rows->columns = own_columns ? own_columns : ids->data;
    rows->values = own_values ? own_values : values->data;
    *canonical = found.not_canonical >= rows->entries;
    return NF_OK;
}

/* ---- Sorting them ---- */

/* Keys of (column, entry), in order. */
static nf_status sort_by_column(nf_device *device, const nf_sparse_rows *rows, uint64_t **keys) {
    NF_NEW(device, *keys, rows->entries);
    NF_EACH(device, row_keys, rows->entries, .keys = *keys, .row_ids = rows->columns);
    return device->table->sort(device, *keys, rows->entries, 32, 32 + nf_bits_for(rows->width));
}

/* `offsets` are the rows' own. */
static nf_status make_canonical(opening *self, int64_t *offsets) {
    nf_device *home = self->home;
    nf_sparse_rows *rows = &self->rows;
    nf_merge_repeats_args merge = {
        .given_values = self->given[VALUES].rows, .rows = *rows, .keeps_zeros = self->keeps_zeros};
    uint64_t *keys;
    int64_t found[2]; /* the entries that are left, and the first whose sum overflows */
    NF_TRY(sort_by_column(home, rows, &keys));
    NF_EACH(home, rekey_by_row, rows->entries, .keys = keys, .rows = *rows);
    NF_DO(home, sort, keys, rows->entries, 32, 32 + nf_bits_for(rows->count));
    NF_NEW_FILLED(home, merge.places, rows->entries + 2, NF_UNTOUCHED);
    merge.keys = keys;
    merge.overflow = merge.places + rows->entries + 1;
    NF_DO(home, each, nf_step_merge_repeats, rows->entries, &merge);
    NF_DO(home, scan, merge.places, rows->entries);
    NF_COPY(home, found, merge.places + rows->entries, 2);
    if (found[1] < rows->entries) return refuse_entry(self, found[1], false);

    char *values;
    NF_NEW(home, merge.columns, found[0]);
    NF_NEW(home, values, found[0] * nf_type_size(rows->type));
    merge.values = values;
    NF_DO(home, each, nf_step_merge_repeats, rows->entries, &merge);
    NF_EACH(home, merged_offsets, rows->count + 1, .offsets = offsets, .places = merge.places);
    rows->entries = found[0];
    rows->columns = merge.columns;
    rows->values = values;
    return NF_OK;
}

static nf_status open_whole(opening self, const nf_matrix *matrix, nf_sparse_rows *rows) {
    nf_device *home = self.home;
    int64_t mark = nf_mark(home), *offsets;
    bool canonical = false;
    NF_TRY(open_arrays(&self, matrix));
    NF_TRY(nf_check_offsets(home, &self.given[OFFSETS], self.rows.entries, &offsets));
    self.rows.offsets = offsets;
    NF_TRY(read_entries(&self, &canonical));
    if (!canonical) NF_TRY(make_canonical(&self, offsets));
    *rows = self.rows;
    nf_release_except(home, mark, (const void *[]){rows->offsets, rows->columns, rows->values}, 3);
    return NF_OK;
}

nf_status nf_open_sparse_rows(nf_call *call, nf_device *home, const char *name, const nf_matrix *matrix,
                              nf_type type, nf_sparse_rows *rows) {
    opening self = {.call = call, .home = home, .name = name, .rows.type = type};
    return open_whole(self, matrix, rows);
}

nf_status nf_open_sparse_distances(nf_call *call, nf_device *home, const char *name, const nf_matrix *matrix,
                                   nf_sparse_rows *rows) {
    opening self = {call, home, name, .rows.type = nf_sparse_value_type(matrix), .keeps_zeros = true};
    return open_whole(self, matrix, rows);
}

nf_status nf_transpose_sparse_rows(nf_device *device, const nf_sparse_rows *rows, nf_sparse_rows *transpose) {
    int64_t *offsets;
    int32_t *columns;
    char *values;
    uint64_t *keys;
    NF_NEW(device, offsets, rows->width + 1);
    NF_NEW(device, columns, rows->entries);
    NF_NEW(device, values, rows->entries * nf_type_size(rows->type));
    int64_t mark = nf_mark(device);
    NF_TRY(sort_by_column(device, rows, &keys));
    NF_EACH(device, label_starts, rows->width + 1, .starts = offsets, .sorted = keys, .count = rows->entries);
    NF_EACH(device, transposed_entries, rows->entries, .columns = columns, .values = values, .keys = keys,
            .rows = *rows);
    nf_release(device, mark);
    *transpose =
        (nf_sparse_rows){rows->width, rows->count, rows->entries, offsets, columns, values, rows->type};
    return NF_OK;
}
