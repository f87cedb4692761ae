/* The CPU's coarse panels: every estimate is a ceiling on the product of the 16-bit codes, and a close one.
 * The rows are those that strain narrow sums: parallel or opposed, and level, in pairs, or all in one place.
 */
#include "cpu/heuristics.h"
#include "cpu/ops/panels.h"
#include "ops/points.h"
#include "ops/samples.h"

enum { SHAPES = 8, ROWS = 8 * SHAPES };

static float value_of(trial *t, int64_t row, int64_t j, int64_t width) {
    float sign = row / SHAPES % 2 ? -1 : 1;
    switch (row % SHAPES) {
    case 0: return sign;
    case 1: return j % 4 < 2 ? sign : 0;
    case 2: return j < 2 ? sign : 0;
    case 3: return j >= width - 7 ? sign : 0;
    case 4: return j ? sign * (float)(row + 30) / 12700 : 1; /* every error leans the same way */
    case 5: return sign * (float)draw_uniform(t);
    case 6: return (float)draw_normal(t) / 8;
    default: return 0;
    }
}

static void check_strip(const nf_panels *panels, const nf_points *points, int64_t first) {
    for (int64_t r = 0; r < nf_min(panels->kernels->strip_rows, ROWS - first); r++)
        for (int64_t c = 0; c < ROWS; c++) {
            const nf_coded *x = nf_coded_row(points, first + r), *y = nf_coded_row(points, c);
            double product = 0, ceiling = panels->products[r * panels->capacity + c];
            for (int64_t j = 0; j < panels->width; j++)
                product += (double)x->codes[j] * y->codes[j] * x->step * y->step;
            double lengths = sqrt((double)x->square * y->square), excess = ceiling - product;
            EXPECT(excess >= 0x1p-22 * lengths && excess <= fmin(nf_excess(panels, x), lengths / 2),
                   "rows %lld and %lld have the product %g, but the ceiling %g", (long long)(first + r),
                   (long long)c, product, ceiling);
        }
}

static nf_status check_ceilings(trial *t, const void *argument) {
    int64_t width = ((const spec *)argument)->width;
    if (t->device->table != t->call.host->table) return NF_OK;
    const nf_dense_kernels *kernels = nf_cpu_isa(t->device)->dense;
    if (!nf_has_coarse_codes(kernels, width)) return NF_OK;
    float *values;
    double *origin;
    ON_HOST(t, values, ROWS * width);
    ON_HOST(t, origin, width);
    for (int64_t i = 0; i < ROWS * width; i++)
        values[i] = value_of(t, i / width, i % width, width);
    nf_rows rows = nf_dense_rows(values, NF_FLOAT32, ROWS, width);
    nf_points points;
    NF_TRY(nf_pack(&t->call, &rows, &(nf_scaling){NF_EUCLIDEAN, origin, 1}, &points));

    nf_scratch scratch = {0};
    ON_HOST(t, scratch.base, 4 * ROWS * (width + 64));
    nf_panels panels = nf_make_panels(kernels, width, ROWS, &scratch);
    nf_make_coarse(&panels, &scratch);
    nf_span all = {NULL, 0, ROWS, NULL};
    nf_load_panels(&panels, &points, all);
    for (int64_t first = 0; first < ROWS; first += kernels->strip_rows) {
        nf_multiply_strip(&panels, &points, all, first, first, 0);
        check_strip(&panels, &points, first);
    }
    return NF_OK;
}

void conform_coarse(void) {
    static const int64_t widths[] = {96, 97, 127, 128, 129, 130, 255, 384, 785};
    for (int64_t i = 0; i < COUNT(widths); i++)
        run_spec("coarse", check_ceilings, (spec){.rows = ROWS, .width = widths[i]});
}
