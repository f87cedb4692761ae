/* Rounding rows to 16-bit codes, each row with a step of its own, so that an outlier harms only itself. */
#include "cpu/heuristics.h"
#include "cpu/ops/packed.h"
#include "cpu/workers.h"

/* A shorter row is rounded to zero, so that no product of two steps is subnormal, which would be slow. */
static const double LEAST_NORM = 0x1p-40;

/* Just under sqrt(2^31) and 2^15, with room for the rounding of the step. */
static const double MAX_CODE_NORM = 46339, MAX_CODE = 32766;

/* The integer product is exact. Six float32 roundings follow it, in the score and in the comparison. */
static const float GAMMA = 0x1p-21f;

int64_t nf_cpu_packed_bytes(int64_t count, int64_t width) {
    return (int64_t)sizeof(nf_packed) + count * nf_coded_bytes(width);
}

static float rounded_up(double value) {
    return (float)(value * (1 + 0x1p-20));
}

nf_bound nf_packed_bound(const nf_points *candidates) {
    const nf_packed *packed = candidates->packed;
    return (nf_bound){.metric = candidates->scaling.metric,
                      .gamma = GAMMA,
                      .norm = rounded_up(nf_key_double(packed->norm)),
                      .residual = rounded_up(nf_key_double(packed->residual)),
                      .relative = rounded_up(nf_key_double(packed->relative)),
                      .absolute = rounded_up(nf_key_double(packed->absolute))};
}

typedef struct packing {
    const nf_points *points;
    const nf_dense_kernels *kernels;
    int64_t task_rows;
} packing;

/* A row whose square is out of range is measured again, rescaled. */
double nf_inverse_norm(const nf_dense_kernels *kernels, const nf_rows *rows, int64_t i, double *values,
                       const void *next) {
    double square = kernels->square(nf_row(rows, i), rows->type, rows->width, next), factor = 1;
    if (!nf_is_ordinary_square(square)) {
        factor = square < 1 ? 0x1p600 : 0x1p-600;
        kernels->widen(nf_row(rows, i), rows->type, rows->width, factor, values, next);
        square = kernels->square(values, NF_FLOAT64, rows->width, values);
    }
    double inverse = factor / sqrt(square);
    return isfinite(inverse) ? inverse : 0;
}

/* `values` is the row, normalised under cosine, and padded with zeros. */
static void encode_row(const nf_dense_kernels *kernels, const nf_points *points, double *values, bool zero,
                       double error, nf_coded *coded) {
    int64_t width = points->rows.width;
    double scale = nf_packed_scale(&points->scaling), peak, code_square;
    double norm = sqrt(kernels->shift(values, points->scaling.origin, scale, width, &peak));
    /* Rounding adds at most sqrt(width) / 2 to the norm of the codes. */
    double step = fmax(norm / (MAX_CODE_NORM - sqrt((double)width) / 2), peak / MAX_CODE);
    step = norm < LEAST_NORM ? 0 : (float)step;
    double error_square = kernels->encode(values, step > 0 ? 1 / step : 0, nf_round_up(width, NF_RUN),
                                          coded->codes, &code_square);

    coded->step = (float)step;
    coded->square = (float)(step * step * code_square + (zero ? scale * scale : 0));
    coded->half = nf_is_product(points->scaling.metric) ? 0 : coded->square / 2;
    /* The share of the norm covers float64's own rounding of the values. */
    coded->residual =
        rounded_up(step > 0 ? step * sqrt(error_square) + norm * (error + 0x1p-40) : LEAST_NORM);
}

void nf_pack_values(const nf_dense_kernels *kernels, const nf_points *points, int64_t i, double *values,
                    double error) {
    encode_row(kernels, points, values, false, error, nf_coded_row(points, i));
}

void nf_summarise(const nf_dense_kernels *kernels, const nf_points *points, int64_t first, int64_t end) {
    bool coarse = nf_has_coarse_codes(kernels, points->rows.width);
    float square = 0, residual = 0, relative = 0, absolute = 0;
    for (int64_t i = first; i < end; i++) {
        nf_coded *coded = nf_coded_row(points, i);
        if (coarse) coded->coarsening = kernels->coarse->plan(coded, points->rows.width);
        square = nf_larger(square, coded->square);
        residual = nf_larger(residual, coded->residual);
        if (coded->step > 0)
            relative = nf_larger(relative, coded->residual / sqrtf(coded->square));
        else
            absolute = coded->residual;
    }
    nf_packed *packed = points->packed;
    nf_atomic_max(&packed->norm, nf_double_key(sqrtf(square)));
    nf_atomic_max(&packed->residual, nf_double_key(residual));
    nf_atomic_max(&packed->relative, nf_double_key(relative));
    nf_atomic_max(&packed->absolute, nf_double_key(absolute));
}

static void pack_task(void *argument, int64_t task, nf_scratch scratch) {
    const packing *p = argument;
    const nf_points *points = p->points;
    const nf_rows *rows = &points->rows;
    int64_t first = task * p->task_rows, end = nf_min(first + p->task_rows, rows->count);
    double *values = nf_carve(&scratch, 0);
    for (int64_t j = rows->width; j % NF_RUN; j++)
        values[j] = 0;
    for (int64_t i = first; i < end; i++) {
        const void *next = nf_row(rows, nf_min(i + 1, end - 1));
        double factor =
            nf_normalises(points->scaling.metric) ? nf_inverse_norm(p->kernels, rows, i, values, next) : 1;
        if (points->inverse_norms) points->inverse_norms[i] = factor;
        if (!points->packed) continue;
        p->kernels->widen(nf_row(rows, i), rows->type, rows->width, factor, values, next);
        encode_row(p->kernels, points, values, factor == 0, 0, nf_coded_row(points, i));
    }
    if (points->packed) nf_summarise(p->kernels, points, first, end);
}

nf_status nf_cpu_pack(nf_device *device, const nf_points *points) {
    if (!points->packed && !points->inverse_norms) return NF_OK;
    if (points->packed) memset(points->packed, 0, sizeof(nf_packed));
    int64_t mark = nf_mark(device), width = points->rows.width;
    packing p = {points, nf_cpu_isa(device)->dense, nf_rows_per_task(width)};
    nf_workers workers;
    NF_TRY(nf_make_workers(device, nf_round_up(width, NF_RUN) * (int64_t)sizeof(double), &workers));
    NF_TRY(nf_run_workers(&workers, nf_div_up(points->rows.count, p.task_rows), pack_task, &p));
    nf_release(device, mark);
    return NF_OK;
}
