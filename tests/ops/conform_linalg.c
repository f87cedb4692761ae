/* Dense products against float64 sums, and Householder's reduction against the matrix that it came from. */
#include "ops/linalg.h"
#include "ops/samples.h"

#include <stdio.h>

typedef struct product_case {
    int64_t height, width, depth;
    nf_type type, out_type;
    int64_t gap; /* values between rows */
    bool centred, lower, accumulate, subtract;
    bool mixed; /* the right factor is float32, whatever the left is */
    nf_inner inner;
    bool precise;
} product_case;

/* `*meant` gets the factor's values, as [outer][depth]. They lie within [-1, 1]. */
static nf_status draw_factor(trial *t, const product_case *c, int64_t outer, nf_factor *factor,
                             double **meant) {
    bool over_rows = c->inner == NF_OVER_ROWS;
    int64_t count = over_rows ? c->depth : outer, width = over_rows ? outer : c->depth,
            stride = width + c->gap;
    int64_t size = nf_type_size(c->type);
    char *stored;
    double *origin, *scales;
    ON_HOST(t, stored, count * stride * size);
    ON_HOST(t, origin, width);
    ON_HOST(t, scales, width);
    ON_HOST(t, *meant, count * width);
    for (int64_t j = 0; j < width; j++) {
        origin[j] = c->centred ? (double)(j % 5) * 100 : 0;
        scales[j] = c->centred ? ldexp(1, -(int)(j % 3) - 1) : 1;
        for (int64_t i = 0; i < count; i++) {
            double value = origin[j] + draw_uniform(t) * 1.5 - 0.5;
            if (c->type == NF_FLOAT64)
                nf_store(stored, c->type, i * stride + j, value);
            else
                nf_store_float(stored, c->type, i * stride + j, (float)value);
            (*meant)[over_rows ? j * count + i : i * width + j] =
                (nf_value(stored, c->type, i * stride + j) - origin[j]) * scales[j];
        }
    }
    const char *data;
    TO_DEVICE(t, data, stored, count * stride * size);
    *factor = (nf_factor){.rows = {data, c->type, count, width, stride * size, NULL}};
    if (c->centred) TO_DEVICE(t, factor->origin, origin, width);
    if (c->centred) TO_DEVICE(t, factor->scales, scales, width);
    return NF_OK;
}

/* Every value of the result starts as 3. */
static nf_status multiply(trial *t, nf_matmul_job job, int64_t values, int64_t spare, char **found) {
    int64_t bytes = values * nf_type_size(job.out_type);
    char *out;
    ON_HOST(t, *found, bytes);
    for (int64_t i = 0; i < values; i++)
        nf_store(*found, job.out_type, i, 3);
    TO_DEVICE(t, out, *found, bytes);
    job.out = out;
    OPERATE(t, spare, matmul, &job);
    NF_COPY(t->device, *found, out, bytes);
    return NF_OK;
}

static nf_status check_product(trial *t, const void *argument) {
    const product_case *c = argument;
    int64_t pitch = c->width + c->gap, values = c->height * pitch;
    nf_matmul_job job = {
        .inner = c->inner, c->precise, c->lower, c->accumulate, c->subtract, NULL, c->out_type, pitch};
    double *left, *right;
    char *found, *again;
    NF_TRY(draw_factor(t, c, c->height, &job.left, &left));
    job.right = job.left;
    right = left;
    product_case other = *c;
    if (c->mixed) other.type = NF_FLOAT32;
    if (!c->lower) NF_TRY(draw_factor(t, &other, c->width, &job.right, &right));
    NF_TRY(multiply(t, job, values, 0, &found));
    NF_TRY(multiply(t, job, values, ENOUGH_SPARE / 4, &again));
    EXPECT(memcmp(found, again, (size_t)(values * nf_type_size(c->out_type))) == 0,
           "memory changes the bits");
    double tolerance = c->precise && c->out_type == NF_FLOAT64 ? 1e-14 : 1e-6;
    for (int64_t at = 0; at < values; at++) {
        int64_t i = at / pitch, j = at % pitch;
        bool written = j < c->width && !(c->lower && j > i);
        long double sum = written && !c->accumulate ? 0 : 3, size = sum;
        for (int64_t k = 0; written && k < c->depth; k++) {
            double term = left[i * c->depth + k] * right[j * c->depth + k];
            sum += c->subtract ? -term : term;
            size += fabs(term);
        }
        double value = nf_value(found, c->out_type, at);
        EXPECT(fabsl(value - sum) <= tolerance * size + (c->precise ? 0 : 0x1p-36),
               "entry (%lld, %lld) is %.17g, not %.17g", (long long)i, (long long)j, value, (double)sum);
    }
    return NF_OK;
}

/* With the columns of Q as vectors q, A q(i) = above(i - 1) q(i - 1) + diagonal(i) q(i) + above(i) q(i + 1).
 */
static nf_status check_householder(trial *t, const void *argument) {
    int64_t side = ((const int64_t *)argument)[0], rank = ((const int64_t *)argument)[1];
    double *matrix, *q, *diagonal, *above;
    ON_HOST(t, matrix, side * side);
    ON_HOST(t, q, side * side);
    for (int64_t i = 0; i < side; i++) {
        q[i * side + i] = 1;
        for (int64_t j = 0; j <= i; j++)
            matrix[i * side + j] = matrix[j * side + i] = rank == side ? draw_normal(t) : (double)rank;
    }
    nf_tridiagonal_job reduce = {.side = side};
    TO_DEVICE(t, reduce.matrix, matrix, side * side);
    POISONED(t, reduce.diagonal, side);
    POISONED(t, reduce.above, side);
    OPERATE(t, 0, tridiagonalise, &reduce);
    nf_reflect_job reflect = {side, side, .reflectors = reduce.matrix};
    TO_DEVICE(t, reflect.vectors, q, side * side);
    OPERATE(t, 0, reflect, &reflect);
    TO_HOST(t, q, reflect.vectors, side * side);
    TO_HOST(t, diagonal, reduce.diagonal, side);
    TO_HOST(t, above, reduce.above, side);
    EXPECT(above[side - 1] == 0, "the last of `above` is %g", above[side - 1]);
    for (int64_t at = 0; at < side * side; at++) {
        int64_t i = at / side, j = at % side;
        double rest = diagonal[i] * q[at] + (i ? above[i - 1] * q[at - side] : 0) +
                      (i + 1 < side ? above[i] * q[at + side] : 0);
        double overlap = i == j;
        for (int64_t k = 0; k < side; k++) {
            rest -= matrix[j * side + k] * q[i * side + k];
            overlap -= q[j * side + k] * q[i * side + k];
        }
        EXPECT(fabs(rest) < 1e-14 * (double)side && fabs(overlap) < 1e-13,
               "entry (%lld, %lld) is off by %g, and Q by %g", (long long)i, (long long)j, rest, overlap);
    }
    return NF_OK;
}

void conform_linalg(void) {
    static const product_case products[] = {
        {1, 1, 1, NF_FLOAT32, .out_type = NF_FLOAT32},
        {260, 68, 100, NF_FLOAT32, NF_FLOAT32, .centred = true},
        {400, 400, 36, NF_FLOAT32, NF_FLOAT64, .centred = true, .lower = true, .accumulate = true},
        {24, 24, 6200, NF_FLOAT32, NF_FLOAT64, .centred = true, .lower = true},
        {131, 7, 2049, NF_FLOAT32, NF_FLOAT32, 3, .centred = true, .accumulate = true, .subtract = true},
        {132, 132, 72, NF_FLOAT16, NF_FLOAT64, .lower = true},
        {300, 50, 44, NF_FLOAT16, NF_FLOAT32, .centred = true, .mixed = true},
        {5, 70, 33, NF_FLOAT16, NF_FLOAT64, .gap = 1},
        {33, 9, 4100, NF_BFLOAT16, .out_type = NF_FLOAT32},
        {66, 66, 130, NF_FLOAT64, NF_FLOAT64, 2, .centred = true, .lower = true, .subtract = true},
    };
    static const int64_t matrices[][2] = {{1, 1}, {2, 2}, {3, 3}, {37, 37}, {270, 270}, {40, 1}, {9, 0}};
    char name[100];
    for (int64_t i = 0; i < 4 * COUNT(products); i++) {
        product_case c = products[i / 4];
        c.inner = i % 2 ? NF_OVER_COLUMNS : NF_OVER_ROWS;
        c.precise = i / 2 % 2;
        if (c.type == NF_FLOAT64 && !c.precise) c.centred = false; /* a GPU rounds the values first */
        (void)snprintf(name, sizeof name, "matmul %lldx%lldx%lld inner=%d precise=%d", (long long)c.height,
                       (long long)c.width, (long long)c.depth, (int)c.inner, c.precise);
        run_trial(name, check_product, &c);
    }
    for (int64_t i = 0; i < COUNT(matrices); i++) {
        (void)snprintf(name, sizeof name, "householder side=%lld rank=%lld", (long long)matrices[i][0],
                       (long long)matrices[i][1]);
        run_trial(name, check_householder, matrices[i]);
    }
}
