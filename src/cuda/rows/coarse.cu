/* Rounding rows to int8 codes. A subwarp takes a row. */
#include "cuda/rows/coarse.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = 256 };

/* Returns the row's norm and residual, rounded up. */
template <typename T>
NF_DEVICE nf_extremes coarsen_row(const nf_points *points, const nf_packed *coarse, int64_t i, int64_t slot) {
    const void *row = nf_row(&points->rows, i);
    double inverse = nf_normalises(points->scaling.metric) ? points->inverse_norms[i] : 1;
    int width = (int)points->rows.width, columns = 2 * coarse->pitch, squares = 0;
    float errors = 0, steps = 1 / coarse->step;
    for (int span = 0; span < width; span += SPAN) {
        T values[SPAN_VALUES];
        load_span(row, points->rows.type, span, width, values);
#pragma unroll
        for (int four = 0; four < SPAN_VALUES; four += 4) {
            int column = span_column(span, four);
            int8_t codes[4];
#pragma unroll
            for (int v = 0; v < 4; v++) {
                float exact = scaled_value(points, values[four + v], inverse, column + v);
                float nearest = fmaxf(fminf(exact * steps, GREATEST_COARSE_CODE), -GREATEST_COARSE_CODE);
                /* Adding this rounds, and leaves the integer in the low bits, with no slow conversion. */
                float shifted = __fadd_rn(nearest, 0x1.8p23f);
                float error = fmaf(shifted - 0x1.8p23f, coarse->step, -exact);
                codes[v] = (int8_t)__float_as_int(shifted);
                errors = fmaf(error, error, errors);
            }
            int word;
            memcpy(&word, codes, sizeof word);
            squares = __dp4a(word, word, squares);
            if (column < columns) *(int *)((int8_t *)coarse->codes + slot * columns + column) = word;
        }
    }
    float own_axis = inverse == 0 ? (float)(points->scaling.scale * CODE_SCALE) : 0;
    float square = fmaf((float)subwarp_sum(squares), coarse->step * coarse->step, own_axis * own_axis);
    float norm = sqrtf(square) * (1 + 0x1p-20f), residual = residual_of(subwarp_sum(errors), norm, width);
    if (subwarp_lane() == 0) coarse->squares[i] = square, coarse->residuals[i] = residual;
    return {norm, residual, 0};
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    coarsen_rows(const __grid_constant__ nf_points points, const int32_t *order, int64_t count,
                 const __grid_constant__ nf_packed coarse) {
    nf_extremes worst = {};
    for (int64_t slot = global_thread() / SUBWARP; slot < count; slot += grid_threads() / SUBWARP)
        worst = worse_of(worst, coarsen_row<T>(&points, &coarse, order ? order[slot] : slot, slot));
    raise_extremes(coarse.extremes, worst);
}

nf_status nf_coarsen(nf_device *device, const nf_points *points, const int32_t *order, int64_t count,
                     const nf_packed *coarse) {
    NF_DO(device, fill, coarse->extremes, 0, sizeof *coarse->extremes);
    NF_LAUNCH_FOR(is_plain(&points->rows), device, coarsen_rows,
                  striding_blocks(device, count * SUBWARP, THREADS), THREADS, 0, *points, order, count,
                  *coarse);
    return NF_OK;
}
