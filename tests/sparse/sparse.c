/* Sparse times dense through the public interface, against sums in float64. */
#include "sparse/sparse.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static const recipe RECIPES[] = {
    {"blocks", 700, 500, 40, 32, 2, SHUFFLED, true}, {"graph", 500, 500, 30, 24, 0, CSR, false},
    {"skewed", 333, 1001, 4, 1001, 5, CSR, true},    {"by-columns", 257, 90, 12, 90, 1, CSC, true},
    {"repeats", 40, 3, 20, 2, 1, SORTED, false},     {"mostly-empty", 3000, 9, 2, 9, 0, SORTED, true},
    {"identity", 17, 17, 1, 0, 0, CSR, false},       {"one-row", 1, 4096, 1, 4096, 1, CSC, false},
    {"no-entries", 19, 5, 0, 0, 0, CSR, true},       {"no-rows", 0, 5, 0, 0, 0, CSR, false},
    {"no-columns", 6, 0, 0, 0, 0, SHUFFLED, false},
};

typedef struct variant {
    const char *name;
    nf_internal_options options;
} variant;

static const variant VARIANTS[] = {
    {"default", {0}},
    {"hybrid", {.tile_sharing = 2, .reorder = 1}},
    {"tiles", {.tile_sharing = 1, .reorder = -1, .one_sided = 1}},
    {"gather", {.tile_sharing = -1, .reorder = 1}},
    {"unsplit", {.tile_sharing = -1, .reorder = -1, .unsplit = 1}},
};

typedef struct operands {
    int64_t width;
    nf_type type, product_type;
    placement from, to;
} operands;

static const operands OPERANDS[] = {
    {96, NF_FLOAT32, NF_FLOAT32, {true, 0, 0}, {true, 0, 0}},
    {67, NF_FLOAT32, NF_FLOAT32, {true, 1, 2}, {true, 3, 1}},
    {7, NF_FLOAT32, NF_FLOAT32, {false, 0, 0}, {false, 0, 2}},
    {1, NF_FLOAT32, NF_FLOAT32, {true, 0, 0}, {true, 0, 0}},
    {72, NF_FLOAT16, NF_FLOAT16, {true, 0, 8}, {true, 0, 0}},
    {12, NF_FLOAT16, NF_FLOAT16, {true, 0, 4}, {true, 1, 1}},
    {35, NF_BFLOAT16, NF_BFLOAT16, {false, 1, 0}, {false, 0, 0}},
    {40, NF_BFLOAT16, NF_FLOAT32, {true, 0, 0}, {false, 0, 1}},
    {70, NF_FLOAT64, NF_FLOAT32, {false, 0, 3}, {true, 0, 0}},
    {5, NF_INT8, NF_FLOAT32, {true, 1, 0}, {true, 0, 0}},
    {0, NF_FLOAT32, NF_FLOAT32, {false, 0, 0}, {false, 0, 0}},
};

/* A planned sample. A case that derives matrices leaves them here, to be freed. */
typedef struct fixture {
    trial *t;
    nf_internal_options internal;
    nf_context context;
    sample s;
    nf_sparse_matrix *matrix, *derived[2];
} fixture;

/* ---- Calls ---- */

static nf_status check_entries(fixture *f, const sample *s, const nf_sparse_matrix *matrix, placement where) {
    nf_sparse_info info = NF_SPARSE_INFO_INIT;
    nf_sparse_describe(matrix, &info);
    EXPECT(info.rows == s->rows && info.columns == s->columns && info.entries == s->entries &&
               info.device == f->t->device->number && info.precision == NF_FP32,
           "the description is wrong");
    array out[3];
    for (int i = 0; i < 3; i++)
        NF_TRY(new_array(f->t, i < 2 ? NF_INT64 : NF_FLOAT32, s->entries, 1, where, &out[i]));
    PUBLIC(f->t, nf_sparse_entries(&f->context, matrix, &out[0].view, &out[1].view, &out[2].view, &error));
    for (int i = 0; i < 3; i++)
        NF_TRY(fetch_array(f->t, &out[i]));
    for (int64_t e = 0; e < s->entries; e++)
        EXPECT(value_of(&out[0], e, 0) == (double)s->row_ids[e] &&
                   value_of(&out[1], e, 0) == (double)s->column_ids[e] &&
                   value_of(&out[2], e, 0) == s->values[e],
               "entry %lld came back changed", (long long)e);
    return NF_OK;
}

static nf_status multiply(fixture *f, const nf_sparse_matrix *matrix, const array *values, const array *dense,
                          const operands *o, array *product) {
    nf_sparse_info info = NF_SPARSE_INFO_INIT;
    nf_sparse_describe(matrix, &info);
    NF_TRY(new_array(f->t, o->product_type, info.rows, o->width, o->to, product));
    PUBLIC(f->t, nf_sparse_multiply(&f->context, matrix, values ? &values->view : NULL, &dense->view,
                                    &product->view, &error));
    return NF_OK;
}

static nf_status run_sddmm(fixture *f, const array *left, const array *right, placement where, array *dots) {
    NF_TRY(new_array(f->t, NF_FLOAT32, f->s.entries, 1, where, dots));
    PUBLIC(f->t, nf_sparse_dots(&f->context, f->matrix, &left->view, &right->view, &dots->view, &error));
    return NF_OK;
}

/* ---- Cases ---- */

static nf_status products(fixture *f) {
    for (const operands *o = OPERANDS; o < OPERANDS + COUNT(OPERANDS); o++) {
        array dense, product;
        NF_TRY(random_array(f->t, o->type, f->s.columns, o->width, o->from, &dense));
        NF_TRY(multiply(f, f->matrix, NULL, &dense, o, &product));
        NF_TRY(check_product(f->t, &f->s, &dense, &product));
    }
    return NF_OK;
}

/* The transpose outlives the matrix that it came from. */
static nf_status transposes(fixture *f) {
    const sample *s = &f->s;
    sample transposed = {s->recipe, s->columns, s->rows, s->entries, s->column_ids, s->row_ids, s->values};
    NF_TRY(check_entries(f, s, f->matrix, (placement){0}));
    PUBLIC(f->t, nf_sparse_transpose(&f->context, f->matrix, &f->derived[0], &error));
    nf_sparse_free(f->matrix);
    f->matrix = NULL;
    array dense, product;
    NF_TRY(random_array(f->t, NF_FLOAT32, s->rows, OPERANDS->width, OPERANDS->from, &dense));
    NF_TRY(multiply(f, f->derived[0], NULL, &dense, OPERANDS, &product));
    NF_TRY(check_product(f->t, &transposed, &dense, &product));
    return check_entries(f, &transposed, f->derived[0], (placement){true, 1, 1});
}

/* Values for one product give the bits of a matrix that has them, and infinities stay in their rows. */
static nf_status other_values(fixture *f) {
    sample *s = &f->s;
    for (int i = 0; i < 2; i++) {
        const operands *o = &OPERANDS[i];
        array values, dense, kept, given;
        NF_TRY(
            random_array(f->t, i ? NF_FLOAT16 : NF_FLOAT32, s->entries, 1, (placement){!i, i, i}, &values));
        for (int64_t e = 0; e < s->entries; e++)
            s->values[e] = (float)value_of(&values, e, 0);
        NF_TRY(random_array(f->t, o->type, s->columns, o->width, o->from, &dense));
        PUBLIC(f->t, nf_sparse_with_values(&f->context, f->matrix, &values.view, &f->derived[i], &error));
        NF_TRY(multiply(f, f->matrix, &values, &dense, o, &given));
        nf_sparse_free(f->matrix);
        f->matrix = f->derived[i];
        f->derived[i] = NULL;
        NF_TRY(multiply(f, f->matrix, NULL, &dense, o, &kept));
        NF_TRY(check_product(f->t, s, &dense, &kept));
        NF_TRY(expect_same_bits(f->t, &given, &kept, "with values for one product"));
        if (!s->entries) continue;

        set_value(&dense, s->column_ids[0], 3, INFINITY);
        set_value(&values, s->entries / 2, 0, s->values[s->entries / 2] = NAN);
        NF_TRY(send_array(f->t, &dense));
        NF_TRY(send_array(f->t, &values));
        NF_TRY(multiply(f, f->matrix, &values, &dense, o, &given));
        NF_TRY(check_product(f->t, s, &dense, &given));
    }
    return NF_OK;
}

static nf_status sddmm(fixture *f) {
    for (const operands *o = OPERANDS; o < OPERANDS + COUNT(OPERANDS); o++) {
        array left, right, found;
        NF_TRY(random_array(f->t, o->product_type, f->s.rows, o->width, o->to, &left));
        NF_TRY(random_array(f->t, o->type, f->s.columns, o->width, o->from, &right));
        NF_TRY(run_sddmm(f, &left, &right, o->to, &found));
        NF_TRY(check_sddmm(f->t, &f->s, &left, &right, &found));
    }
    return NF_OK;
}

/* Each limit is below what the last call took, down to one that is refused. */
static nf_status limit_operands(fixture *f, const operands *o, bool for_sddmm, int64_t *cuts) {
    array left, right, first, again;
    NF_TRY(random_array(f->t, o->type, f->s.rows, o->width, o->from, &left));
    NF_TRY(random_array(f->t, o->type, f->s.columns, o->width, o->from, &right));
    int64_t peak;
    f->internal.peak_bytes = &peak;
    f->context.memory_limit = 0;
    NF_TRY(for_sddmm ? run_sddmm(f, &left, &right, o->to, &first)
                     : multiply(f, f->matrix, NULL, &right, o, &first));
    for (int64_t limit = peak * 3 / 4; limit > 20000; limit /= 2) {
        nf_error error;
        f->context.memory_limit = limit;
        NF_TRY(new_array(f->t, first.view.type, first.view.rows, first.view.columns, o->to, &again));
        nf_status status =
            for_sddmm ? nf_sparse_dots(&f->context, f->matrix, &left.view, &right.view, &again.view, &error)
                      : nf_sparse_multiply(&f->context, f->matrix, NULL, &right.view, &again.view, &error);
        EXPECT(peak <= limit, "%lld bytes were used, of %lld", (long long)peak, (long long)limit);
        EXPECT(status == NF_OK || strstr(error.message, "memory_limit"), "%s", error.message);
        if (status != NF_OK) break;
        NF_TRY(expect_same_bits(f->t, &again, &first, "under a memory limit"));
        ++*cuts;
    }
    return NF_OK;
}

static nf_status limits(fixture *f) {
    for (int for_sddmm = 0; for_sddmm < 2; for_sddmm++) {
        int64_t cuts = 0;
        for (const operands *o = OPERANDS; o < OPERANDS + COUNT(OPERANDS); o++)
            NF_TRY(limit_operands(f, o, for_sddmm, &cuts));
        EXPECT(cuts >= 2, "only %lld limits were met", (long long)cuts);
    }
    return NF_OK;
}

/* The same entries, planned and multiplied on other threads and from arrays of other types. */
static nf_status threads(fixture *f) {
    array dense, first, again;
    NF_TRY(random_array(f->t, NF_FLOAT32, f->s.columns, OPERANDS->width, OPERANDS->from, &dense));
    NF_TRY(multiply(f, f->matrix, NULL, &dense, OPERANDS, &first));
    for (int i = 0; i < 2; i++) {
        f->context.threads = i ? 7 : 1;
        NF_TRY(plan_sample(f->t, &f->context, &f->s, NF_INT64, (placement){i, 1, i}, &f->derived[i]));
        NF_TRY(multiply(f, f->derived[i], NULL, &dense, OPERANDS, &again));
        NF_TRY(expect_same_bits(f->t, &again, &first, "on other threads"));
    }
    return NF_OK;
}

typedef struct worker {
    const fixture *f;
    array dense, product;
} worker;

static void *share_matrix(void *argument) {
    const worker *self = argument;
    const fixture *f = self->f;
    for (int round = 0; round < 5; round++) {
        nf_error error;
        nf_sparse_matrix *ones = NULL;
        EXPECT(nf_sparse_with_values(&f->context, f->matrix, NULL, &ones, &error) == NF_OK &&
                   nf_sparse_multiply(&f->context, ones, NULL, &self->dense.view, &self->product.view,
                                      &error) == NF_OK,
               "%s", error.message);
        nf_sparse_free(ones);
    }
    return NULL;
}

/* Threads share one plan, at more widths than it keeps partitions for. */
static nf_status sharing(fixture *f) {
    enum { WORKERS = 6 };
    worker workers[WORKERS];
    pthread_t ids[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i].f = f;
        NF_TRY(random_array(f->t, NF_FLOAT32, f->s.columns, 20 + 24 * i, OPERANDS->from, &workers[i].dense));
        NF_TRY(new_array(f->t, NF_FLOAT32, f->s.rows, 20 + 24 * i, OPERANDS->to, &workers[i].product));
    }
    int started = 0;
    while (started < WORKERS && pthread_create(&ids[started], NULL, share_matrix, &workers[started]) == 0)
        started++;
    for (int i = 0; i < started; i++)
        pthread_join(ids[i], NULL);
    for (int64_t e = 0; e < f->s.entries; e++)
        f->s.values[e] = 1;
    for (int i = 0; i < WORKERS; i++)
        NF_TRY(check_product(f->t, &f->s, &workers[i].dense, &workers[i].product));
    return NF_OK;
}

/* Every function in turn. Each counts its own allocations, and the sanitizers see what a failure leaks. */
static nf_status use_once(const fixture *f, int function, const array *a, nf_error *error) {
    enum { ROWS, COLUMNS, VALUES, DENSE, PRODUCT, SDDMM };
    nf_entries entries = {sizeof entries, f->s.rows,        f->s.columns,   NULL,
                          &a[ROWS].view,  &a[COLUMNS].view, &a[VALUES].view};
    const nf_context *context = &f->context;
    nf_sparse_matrix *made = NULL;
    nf_status status;
    switch (function) {
    case 0:
        return nf_sparse_entries(context, f->matrix, entries.row_ids, entries.column_ids, entries.values,
                                 error);
    case 1:
        return nf_sparse_multiply(context, f->matrix, entries.values, &a[DENSE].view, &a[PRODUCT].view,
                                  error);
    case 2:
        return nf_sparse_dots(context, f->matrix, &a[PRODUCT].view, &a[DENSE].view, &a[SDDMM].view, error);
    case 3: status = nf_sparse_plan(context, &entries, NULL, &made, error); break;
    case 4: status = nf_sparse_transpose(context, f->matrix, &made, error); break;
    default: status = nf_sparse_with_values(context, f->matrix, entries.values, &made, error);
    }
    EXPECT((status == NF_OK) == (made != NULL), "a matrix must come of success alone");
    nf_sparse_free(made);
    return status;
}

static nf_status allocations(fixture *f) {
    const sample *s = &f->s;
    const placement spaced = {false, 0, 1};
    array a[6];
    for (int i = 0; i < 3; i++)
        NF_TRY(new_array(f->t, i < 2 ? NF_INT64 : NF_FLOAT32, s->entries, 1, spaced, &a[i]));
    NF_TRY(random_array(f->t, NF_FLOAT64, s->columns, 40, spaced, &a[3]));
    NF_TRY(new_array(f->t, NF_FLOAT32, s->rows, 40, spaced, &a[4]));
    NF_TRY(new_array(f->t, NF_FLOAT32, s->entries, 1, spaced, &a[5]));
    for (int function = 0; function < 6; function++) {
        nf_error error;
        nf_status status;
        int64_t at = 1;
        for (;; at++) {
            fail_allocation(&f->internal, at);
            status = use_once(f, function, a, &error);
            if (status != NF_NO_MEMORY || at == 10000) break;
            EXPECT(strstr(error.message, "out of memory"), "%s", error.message);
        }
        EXPECT(status == NF_OK && at > 1, "function %d: status %d at allocation %lld", function, status,
               (long long)at);
    }
    NF_TRY(check_product(f->t, s, &a[3], &a[4]));
    return check_sddmm(f->t, s, &a[4], &a[3], &a[5]);
}

static int cancel(void *user, nf_event_kind kind, const char *text, double fraction) {
    (void)kind, (void)text;
    return fraction == *(const double *)user;
}

static nf_status cancelling(fixture *f) {
    for (int end = 0; end < 2; end++) {
        f->context.callback = cancel;
        f->context.user = &(double){end};
        EXPECT(nf_sparse_transpose(&f->context, f->matrix, &f->derived[end], NULL) == NF_CANCELLED &&
                   !f->derived[end],
               "a plan was not cancelled");
    }
    return NF_OK;
}

/* A child can free any matrix, and use one that is on the CPU. */
static nf_status forking(fixture *f) {
    array dense, product;
    NF_TRY(random_array(f->t, NF_FLOAT32, f->s.columns, 40, (placement){0}, &dense));
    NF_TRY(new_array(f->t, NF_FLOAT32, f->s.rows, 40, (placement){0}, &product));
    pid_t child = fork();
    if (child == 0) {
        nf_status status = nf_sparse_multiply(&f->context, f->matrix, NULL, &dense.view, &product.view, NULL);
        nf_sparse_free(f->matrix);
        _exit(status != (f->t->device->number == NF_HOST ? NF_OK : NF_DEVICE_ERROR));
    }
    int outcome = -1;
    EXPECT(child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0, "the child ended with %d",
           outcome);
    return NF_OK;
}

/* ---- Running them ---- */

/* A case runs on the first few recipes and variants. */
typedef struct test_case {
    const char *name;
    nf_status (*run)(fixture *f);
    int64_t recipes, variants;
} test_case;

static const test_case CASES[] = {
    {"products", products, COUNT(RECIPES), COUNT(VARIANTS)},
    {"transposes", transposes, COUNT(RECIPES), 2},
    {"values", other_values, COUNT(RECIPES), COUNT(VARIANTS)},
    {"sddmm", sddmm, COUNT(RECIPES), 1},
    {"limits", limits, 3, 4},
    {"threads", threads, 6, 2},
    {"sharing", sharing, 1, 2},
    {"allocations", allocations, 1, 2},
    {"cancel", cancelling, 1, 1},
    {"fork", forking, 1, 2},
};

typedef struct choice {
    const test_case *test_case;
    const recipe *recipe;
    const nf_internal_options *forced;
} choice;

static nf_status run_case(trial *t, const void *argument) {
    const choice *self = argument;
    fixture f = {.t = t};
    f.context = test_context(&f.internal);
    f.internal.tile_sharing = self->forced->tile_sharing;
    f.internal.reorder = self->forced->reorder;
    f.internal.one_sided = self->forced->one_sided;
    f.internal.unsplit = self->forced->unsplit;
    NF_TRY(draw_sample(t, self->recipe, &f.s));
    NF_TRY(plan_sample(t, &f.context, &f.s, NF_INT32, (placement){.on_device = t->seed % 2}, &f.matrix));
    nf_status status = self->test_case->run(&f);
    nf_sparse_free(f.matrix);
    nf_sparse_free(f.derived[0]);
    nf_sparse_free(f.derived[1]);
    return status;
}

int main(int argc, char **argv) {
    start_tests(argc, argv);
    for (const test_case *o = CASES; o < CASES + COUNT(CASES); o++)
        for (const recipe *r = RECIPES; r < RECIPES + o->recipes; r++)
            for (const variant *v = VARIANTS; v < VARIANTS + o->variants; v++) {
                char name[64];
                (void)snprintf(name, sizeof name, "%s/%s/%s/", o->name, r->name, v->name);
                run_trial(name, run_case, &(choice){o, r, &v->options});
            }
    test_layouts(RECIPES, COUNT(RECIPES));
    test_mistakes();
    test_sparse_rows();
    return finish_tests();
}
