/* Rounding rows to fp16 codes for the tensor cores. A subwarp takes a row. */
#include "cuda/rows/packed.cuh"
#include "cuda/rows/subwarp.cuh"

enum { THREADS = 256 };

/* Rounds one row, and returns its norm and residual, rounded up, and the lane's largest code. */
template <typename T>
NF_DEVICE nf_extremes pack_row(const nf_points *points, const nf_packed *packed, int64_t i, double inverse) {
    const void *row = nf_row(&points->rows, i);
    int width = (int)points->rows.width;
    double scale = points->scaling.scale * CODE_SCALE, squares = 0;
    float errors = 0, largest = 0;
    for (int span = 0; span < width; span += SPAN) {
        T values[SPAN_VALUES];
        load_span(row, points->rows.type, span, width, values);
#pragma unroll
        for (int four = 0; four < SPAN_VALUES; four += 4) {
            int column = span_column(span, four);
            __half codes[4];
            float four_squares = 0;
#pragma unroll
            for (int v = 0; v < 4; v++) {
                float exact = scaled_value(points, values[four + v], inverse, column + v);
                codes[v] = __float2half_rn(exact);
                float rounded = __half2float(codes[v]);
                largest = fmaxf(largest, fabsf(rounded));
                four_squares = fmaf(rounded, rounded, four_squares);
                errors = fmaf(exact - rounded, exact - rounded, errors);
            }
            squares += four_squares;
            uint2 word;
            memcpy(&word, codes, sizeof word);
            if (column < packed->pitch) *(uint2 *)(packed->codes + i * packed->pitch + column) = word;
        }
    }
    float square = (float)(subwarp_sum(squares) + (inverse == 0 ? scale * scale : 0)),
          norm = sqrtf(square) * (1 + 0x1p-20f);
    float residual = residual_of(subwarp_sum(errors), norm, width);
    if (subwarp_lane() == 0) {
        packed->tails[i] = tail_of(nf_is_product(points->scaling.metric) ? 0 : -square / 2);
        packed->squares[i] = square;
        packed->residuals[i] = residual;
    }
    return {norm, residual, largest};
}

template <typename T>
static __global__ void __launch_bounds__(THREADS)
    pack_rows(const __grid_constant__ nf_points points, const __grid_constant__ nf_packed packed) {
    nf_extremes worst = {};
    for (int64_t i = global_thread() / SUBWARP; i < points.rows.count; i += grid_threads() / SUBWARP) {
        double inverse = 1;
        if (nf_normalises(points.scaling.metric))
            inverse = inverse_norm<T>(&points.rows, nf_row(&points.rows, i));
        if (points.inverse_norms && subwarp_lane() == 0) points.inverse_norms[i] = inverse;
        if (!points.packed) continue;
        worst = worse_of(worst, pack_row<T>(&points, &packed, i, inverse));
    }
    if (points.packed) raise_extremes(packed.extremes, worst);
}

int64_t nf_cuda_packed_bytes(int64_t count, int64_t width) {
    return codes_offset(count) + count * code_pitch(width) * (int64_t)sizeof(__half);
}

nf_status nf_pack_first(nf_device *device, const nf_points *points, int64_t count) {
    nf_packed packed = points->packed ? packed_of(points) : nf_packed{};
    nf_points some = *points;
    some.rows.count = count;
    NF_LAUNCH_FOR(is_plain(&some.rows), device, pack_rows, striding_blocks(device, count * SUBWARP, THREADS),
                  THREADS, 0, some, packed);
    return NF_OK;
}

nf_status nf_cuda_pack(nf_device *device, const nf_points *points) {
    if (points->packed) NF_DO(device, fill, packed_of(points).extremes, 0, sizeof(nf_extremes));
    return nf_pack_first(device, points, points->rows.count);
}
