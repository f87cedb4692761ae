/* The opener of sparse rows, and their transpose, against a dense copy. */
#include <stdio.h>

#include "sparse/rows.h"
#include "sparse/sparse.h"

enum { ROWS = 70, WIDTH = 40, MOST = 30 };

typedef struct rows_case {
    nf_type id_type, given_type, type;
    bool canonical, on_host;
    placement where;
} rows_case;

static void set_id(const array *a, int64_t i, int64_t id) {
    void *place = (void *)nf_row(&a->image, i);
    if (a->image.type == NF_INT32)
        *(int32_t *)place = (int32_t)id;
    else
        *(int64_t *)place = id;
}

/* Entry (i, j) of `dense` is at i * row_step + j * column_step. */
static nf_status expect_rows(trial *t, nf_device *home, const nf_sparse_rows *rows, const double *dense,
                             int64_t row_step, int64_t column_step) {
    nf_sparse_rows copy = *rows;
    int64_t *offsets, entry = 0;
    int32_t *columns;
    char *values;
    ON_HOST(t, offsets, rows->count + 1);
    ON_HOST(t, columns, rows->entries);
    ON_HOST(t, values, rows->entries * nf_type_size(rows->type));
    NF_COPY(home, offsets, rows->offsets, rows->count + 1);
    NF_COPY(home, columns, rows->columns, rows->entries);
    NF_COPY(home, values, rows->values, rows->entries * nf_type_size(rows->type));
    copy.values = values;
    for (int64_t i = 0; i < rows->count; i++) {
        EXPECT(offsets[i] == entry, "offset %lld", (long long)i);
        for (int64_t j = 0; j < rows->width; j++) {
            double value = dense[i * row_step + j * column_step];
            if (value == 0) continue;
            EXPECT(entry < rows->entries && columns[entry] == j && nf_entry_value(&copy, entry) == value,
                   "row %lld, column %lld", (long long)i, (long long)j);
            entry++;
        }
    }
    EXPECT(entry == rows->entries && offsets[rows->count] == entry, "%lld entries", (long long)rows->entries);
    return NF_OK;
}

/* The values are small whole numbers, so repeats often cancel. */
static nf_status opened(trial *t, const void *argument) {
    const rows_case *c = argument;
    array offsets, ids, values;
    double *dense;
    int64_t entries = 0;
    ON_HOST(t, dense, (int64_t)ROWS * WIDTH);
    NF_TRY(new_array(t, c->id_type, ROWS + 1, 1, c->where, &offsets));
    NF_TRY(new_array(t, c->id_type, (int64_t)ROWS * MOST, 1, c->where, &ids));
    NF_TRY(new_array(t, c->given_type, (int64_t)ROWS * MOST, 1, c->where, &values));
    for (int64_t i = 0; i <= ROWS; i++) {
        set_id(&offsets, i, entries);
        for (int64_t n = 0, length = i % 5 ? draw_below(t, MOST) : 0; n < length; n++) {
            int64_t column = c->canonical ? n + i % 7 : draw_below(t, WIDTH);
            double value = (double)(draw_below(t, 5) + (c->canonical ? 1 : -2));
            set_id(&ids, entries, column);
            set_value(&values, entries++, 0, value);
            dense[i * WIDTH + column] += value;
        }
    }
    NF_TRY(send_array(t, &offsets));
    NF_TRY(send_array(t, &ids));
    NF_TRY(send_array(t, &values));
    nf_csr arrays = {offsets.view, ids.view, values.view};
    arrays.column_ids.rows = arrays.values.rows = entries;
    nf_matrix matrix = {&arrays, NF_CSR, values.view.device, ROWS, WIDTH, 0};
    nf_device *home = c->on_host ? t->call.host : t->device;
    nf_sparse_rows rows, transpose;
    NF_TRY(nf_open_sparse_rows(&t->call, home, "data", &matrix, c->type, &rows));
    NF_TRY(expect_rows(t, home, &rows, dense, WIDTH, 1));
    NF_TRY(nf_transpose_sparse_rows(home, &rows, &transpose));
    return expect_rows(t, home, &transpose, dense, 1, WIDTH);
}

/* A good matrix of 3 x 4, for a case to spoil. */
typedef struct given {
    int64_t offsets[4], ids[5];
    double values[5];
    nf_csr arrays;
    nf_matrix matrix;
} given;

static given *reset(given *g) {
    *g = (given){{0, 2, 2, 5},
                 {3, 0, 1, 1, 2},
                 {1, 2, 3e38, 4, 5},
                 {{g->offsets, NF_INT64, NF_HOST, 4, 1, 0},
                  {g->ids, NF_INT64, NF_HOST, 5, 1, 0},
                  {g->values, NF_FLOAT64, NF_HOST, 5, 1, 0}},
                 {&g->arrays, NF_CSR, NF_HOST, 3, 4, 0}};
    return g;
}

static void expect_refusal(const nf_matrix *matrix, const char *words) {
    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_call call;
    nf_sparse_rows rows;
    nf_error error;
    nf_status status = nf_begin(&call, &context, NULL);
    if (status == NF_OK) status = nf_open_sparse_rows(&call, call.device, "data", matrix, NF_FLOAT32, &rows);
    status = nf_end(&call, status, &error);
    EXPECT(status == NF_INVALID && strstr(error.message, words), "\"%s\", wanted \"%s\"", error.message,
           words);
}

#define REFUSED_WITH(change, words) ((void)(reset(&g)->change), expect_refusal(&g.matrix, words))

static void refusals(void) {
    given g;
    REFUSED_WITH(ids[3] = -1, "row 2 of data has column -1, but there are 4");
    REFUSED_WITH(ids[0] = INT64_C(1) << 32, "row 0 of data has column 4294967296");
    REFUSED_WITH(offsets[0] = 1, "data.offsets[0] is 1");
    REFUSED_WITH(offsets[2] = 1, "data.offsets[2] is 1");
    REFUSED_WITH(offsets[3] = 6, "data.offsets ends at 6, but there are 5 entries");
    REFUSED_WITH(values[1] = NAN, "row 0 of data holds NaN or infinity in column 0");
    REFUSED_WITH(values[3] = 3e38, "row 2 of data holds NaN or infinity in column 1");
    REFUSED_WITH(arrays.offsets.rows = 3, "data.offsets has length 3");
    REFUSED_WITH(arrays.values.rows = 4, "data.values has shape (4, 1)");
    REFUSED_WITH(arrays.values.type = NF_CSR, "data.values is sparse");
    REFUSED_WITH(arrays.column_ids.type = NF_FLOAT64, "data.column_ids is float64");
    REFUSED_WITH(matrix.columns = 0, "data has shape (3, 0)");
    REFUSED_WITH(matrix.data = NULL, "data.data is NULL");

    nf_internal_options internal;
    nf_context context = test_context(&internal);
    nf_index *index;
    nf_error error;
    nf_status status = nf_index_build(&context, &reset(&g)->matrix, NULL, &index, &error);
    EXPECT(status == NF_INVALID && strstr(error.message, "data is sparse"), "\"%s\"", error.message);
}

void test_sparse_rows(void) {
    static const rows_case cases[] = {
        {NF_INT32, NF_FLOAT32, NF_FLOAT32, .canonical = true, .where = {.on_device = true}},
        {NF_INT32, NF_FLOAT32, NF_FLOAT32, .where = {.on_device = true}},
        {NF_INT64, NF_FLOAT64, NF_FLOAT32, .canonical = true},
        {NF_INT64, NF_FLOAT64, NF_FLOAT64, .where = {.shift = 1, .gap = 2}},
        {NF_INT32, NF_FLOAT16, NF_FLOAT64, .on_host = true, .where = {.on_device = true, .gap = 1}},
    };
    for (int64_t i = 0; i < COUNT(cases); i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "rows/%lld/", (long long)i);
        run_trial(name, opened, &cases[i]);
    }
    if (begin_case("rows/refusals/")) refusals();
}
