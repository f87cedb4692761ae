/* Rounding fp16 codes to int8. A subwarp takes a row. */
#include "cuda/rows/coarse.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = 256, CODES_PER_LOAD = sizeof(uint4) / sizeof(__half) };

/* Returns the row's norm and residual, rounded up. `own_square` is that of a zero row's own axis. */
NF_DEVICE nf_extremes coarsen_row(const nf_packed *fine, const nf_packed *coarse, int64_t i,
                                  float own_square) {
    int squares = 0, columns = 2 * coarse->pitch;
    float errors = 0, inverse = 1 / coarse->step;
    for (int column = subwarp_lane() * CODES_PER_LOAD; column < columns; column += SUBWARP * CODES_PER_LOAD) {
        uint4 loaded =
            column < fine->pitch ? __ldg((const uint4 *)(fine->codes + i * fine->pitch + column)) : uint4{};
        __half values[CODES_PER_LOAD];
        int8_t codes[CODES_PER_LOAD];
        memcpy(values, &loaded, sizeof loaded);
#pragma unroll
        for (int v = 0; v < CODES_PER_LOAD; v++) {
            float value = __half2float(values[v]);
            int code = max(min(__float2int_rn(value * inverse), GREATEST_COARSE_CODE), -GREATEST_COARSE_CODE);
            float error = fmaf((float)code, coarse->step, -value);
            codes[v] = (int8_t)code;
            squares += code * code;
            errors = fmaf(error, error, errors);
        }
        uint2 word;
        memcpy(&word, codes, sizeof word);
        *(uint2 *)((int8_t *)coarse->codes + i * columns + column) = word;
    }
    float square = fmaf((float)subwarp_sum(squares), coarse->step * coarse->step, own_square);
    float residual =
        (fine->residuals[i] + sqrtf(subwarp_sum(errors))) * (1 + (float)(columns + 32) * 0x1p-24f);
    if (subwarp_lane() == 0) coarse->squares[i] = square, coarse->residuals[i] = residual;
    return {sqrtf(square) * (1 + 0x1p-20f), residual, 0};
}

static __global__ void __launch_bounds__(THREADS)
    coarsen_rows(const __grid_constant__ nf_points points, const __grid_constant__ nf_packed fine,
                 const __grid_constant__ nf_packed coarse) {
    nf_extremes worst = {};
    float unit = (float)(points.scaling.scale * CODE_SCALE);
    for (int64_t i = global_thread() / SUBWARP; i < points.rows.count; i += grid_threads() / SUBWARP) {
        bool zero = nf_normalises(points.scaling.metric) && points.inverse_norms[i] == 0;
        worst = worse_of(worst, coarsen_row(&fine, &coarse, i, zero ? unit * unit : 0));
    }
    raise_extremes(coarse.extremes, worst);
}

nf_status nf_coarsen(nf_device *device, const nf_points *points, const nf_packed *coarse) {
    NF_DO(device, fill, coarse->extremes, 0, sizeof *coarse->extremes);
    NF_LAUNCH(device, coarsen_rows, striding_blocks(device, points->rows.count * SUBWARP, THREADS), THREADS,
              0, *points, packed_of(points), *coarse);
    return NF_OK;
}
