/* Reading rows as stored, by subwarps of eight lanes, and the direct distance between two of them.
 *
 * A subwarp reads a span of 128 columns at a time. Lane m holds 16 of them: value v is column 32 (v / 4) + 4
 * m + v % 4. Kernels come in two forms that give the same bits. The float form takes plain rows with 4 wide
 * loads in flight; the double form takes any. */
#ifndef NF_CUDA_ROWS_SUBWARP_CUH
#define NF_CUDA_ROWS_SUBWARP_CUH

#include <cuda_fp16.h>

#include "cuda/cuda.cuh"

enum { SUBWARP = 8, SUBWARPS_PER_WARP = WARP / SUBWARP, SPAN = 128, SPAN_VALUES = SPAN / SUBWARP };

/* Plain rows hold values that fit a float, in aligned fours. */
static inline bool is_plain(const nf_rows *rows) {
    int64_t four = 4 * nf_type_size(rows->type);
    return four <= 16 && rows->width % 4 == 0 && rows->pitch % four == 0 && (uintptr_t)rows->data % four == 0;
}

/* NF_LAUNCH for the form of `kernel` that the rows allow. */
#define NF_LAUNCH_FOR(plain, device, kernel, ...)                                                            \
    do {                                                                                                     \
        if (plain)                                                                                           \
            NF_LAUNCH(device, kernel<float>, __VA_ARGS__);                                                   \
        else                                                                                                 \
            NF_LAUNCH(device, kernel<double>, __VA_ARGS__);                                                  \
    } while (0)

/* Blocks enough for `threads` in all, but no more than the GPU runs at once: the kernel strides over its
 * work. */
static inline int64_t striding_blocks(const nf_device *device, int64_t threads, int block_threads) {
    return nf_min(nf_div_up(threads, block_threads),
                  nf_gpu_of(device)->multiprocessors * (2048 / block_threads));
}

NF_DEVICE int64_t grid_threads(void) {
    return (int64_t)gridDim.x * blockDim.x;
}

NF_DEVICE int lane(void) {
    return threadIdx.x % WARP;
}

NF_DEVICE int subwarp_lane(void) {
    return threadIdx.x % SUBWARP;
}

NF_DEVICE int span_column(int span, int value) {
    return span + value / 4 * 32 + subwarp_lane() * 4 + value % 4;
}

/* Every lane of the subwarp gets the same sum. */
template <typename T>
NF_DEVICE T subwarp_sum(T value) {
    unsigned subwarp = 0xffu << (lane() & ~(SUBWARP - 1));
#pragma unroll
    for (int step = 1; step < SUBWARP; step *= 2)
        value += __shfl_xor_sync(subwarp, value, step);
    return value;
}

/* Four positions in rows, each the first of four columns. Columns past the width read as zero. */
typedef struct positions {
    const void *rows[4];
    int columns[4];
} positions;

template <typename Four>
NF_DEVICE void load_raw(const positions *at, int width, Four (&fours)[4]) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        fours[i] = at->columns[i] < width ? __ldg((const Four *)at->rows[i] + at->columns[i] / 4) : Four{};
}

NF_DEVICE void load_fours(const positions *at, nf_type type, int width, float (&values)[SPAN_VALUES]) {
    if (type == NF_FLOAT32) {
        float4 fours[4];
        load_raw(at, width, fours);
        memcpy(values, fours, sizeof fours);
    } else if (type == NF_FLOAT16 || type == NF_BFLOAT16) {
        uint2 fours[4];
        load_raw(at, width, fours);
#pragma unroll
        for (int v = 0; v < SPAN_VALUES; v++) {
            uint16_t bits = (uint16_t)((v % 4 < 2 ? fours[v / 4].x : fours[v / 4].y) >> v % 2 * 16);
            values[v] = type == NF_FLOAT16 ? __half2float(__ushort_as_half(bits))
                                           : __uint_as_float((uint32_t)bits << 16);
        }
    } else {
        /* A byte in the low bits of 2^23 is read without a conversion; a signed one is offset by 128
         * first. */
        uint32_t fours[4], flip = type == NF_INT8 ? 0x80808080u : 0;
        load_raw(at, width, fours);
#pragma unroll
        for (int v = 0; v < SPAN_VALUES; v++)
            values[v] = __uint_as_float(__byte_perm(fours[v / 4] ^ flip, 0x4b000000u, 0x7440 + v % 4)) -
                        (flip ? 0x1p23f + 128 : 0x1p23f);
    }
}

NF_DEVICE void load_fours(const positions *at, nf_type type, int width, double (&values)[SPAN_VALUES]) {
#pragma unroll
    for (int v = 0; v < SPAN_VALUES; v++) {
        int column = at->columns[v / 4] + v % 4;
        values[v] = column >= width      ? 0
                    : type == NF_FLOAT32 ? ((const float *)at->rows[v / 4])[column]
                                         : nf_value(at->rows[v / 4], type, column);
    }
}

template <typename T>
NF_DEVICE void load_span(const void *row, nf_type type, int span, int width, T (&values)[SPAN_VALUES]) {
    int first = span_column(span, 0);
    positions at = {{row, row, row, row}, {first, first + 32, first + 64, first + 96}};
    load_fours(&at, type, width, values);
}

/* By a subwarp. */
NF_DEVICE void prefetch_row(const nf_rows *rows, int64_t i) {
    for (int byte = 128 * subwarp_lane(); byte < nf_row_bytes(rows); byte += 128 * SUBWARP)
        prefetch((const char *)nf_row(rows, i) + byte);
}

NF_DEVICE void prefetch_span(const char *row, nf_type type, int span, int width) {
    int64_t size = nf_type_size(type);
    for (int64_t byte = span * size; byte < min(span + SPAN, width) * size; byte += 64)
        prefetch(row + byte);
}

/* 1 / |row|, or 0 for a zero row, for every lane of the subwarp. */
template <typename T>
NF_DEVICE double inverse_norm(const nf_rows *rows, const void *row) {
    double squares = 0;
    for (int span = 0; span < rows->width; span += SPAN) {
        T values[SPAN_VALUES];
        load_span(row, rows->type, span, (int)rows->width, values);
#pragma unroll
        for (int v = 0; v < SPAN_VALUES; v++)
            squares = fma((double)values[v], (double)values[v], squares);
    }
    squares = subwarp_sum(squares);
    return squares > 0 ? 1 / sqrt(squares) : 0;
}

template <nf_metric METRIC, typename T>
NF_DEVICE void add_terms(const T (&x)[SPAN_VALUES], double x_scale, const T (&y)[SPAN_VALUES], double y_scale,
                         double (&sums)[2]) {
#pragma unroll
    for (int v = 0; v < SPAN_VALUES; v++) {
        double left = x[v], right = y[v];
        /* Both products are rounded, so that the distance is the same both ways round. */
        if (nf_normalises(METRIC)) left = __dmul_rn(left, x_scale), right = __dmul_rn(right, y_scale);
        if (!nf_is_product(METRIC)) left = right = left - right;
        sums[v % 2] = fma(left, right, sums[v % 2]);
    }
}

template <typename T>
NF_DEVICE void add_span(nf_metric metric, const T (&x)[SPAN_VALUES], double x_scale,
                        const T (&y)[SPAN_VALUES], double y_scale, double (&sums)[2]) {
    switch (metric) {
        NF_ONLY_NATIVE;
    case NF_EUCLIDEAN: return add_terms<NF_EUCLIDEAN>(x, x_scale, y, y_scale, sums);
    case NF_COSINE: return add_terms<NF_COSINE>(x, x_scale, y, y_scale, sums);
    case NF_DOT: return add_terms<NF_DOT>(x, x_scale, y, y_scale, sums);
    }
    __builtin_unreachable();
}

/* The direct distance of ops/jobs.h between row i of `a` and row j of `b`, for every lane of the subwarp. */
template <typename T>
NF_DEVICE double direct_distance(const nf_points *a, int64_t i, const nf_points *b, int64_t j) {
    nf_metric metric = a->scaling.metric;
    const void *row = nf_row(&a->rows, i), *other = nf_row(&b->rows, j);
    double scale = nf_normalises(metric) ? a->inverse_norms[i] : 1,
           other_scale = nf_normalises(metric) ? b->inverse_norms[j] : 1;
    double sums[2] = {0, 0};
    int width = (int)a->rows.width;
#pragma unroll 1
    for (int span = 0; span < width; span += SPAN) {
        T x[SPAN_VALUES], y[SPAN_VALUES];
        load_span(row, a->rows.type, span, width, x);
        load_span(other, b->rows.type, span, width, y);
        add_span(metric, x, scale, y, other_scale, sums);
    }
    double sum = subwarp_sum(sums[0] + sums[1]);
    if (nf_normalises(metric) && (scale == 0 || other_scale == 0)) return 1;
    return nf_distance_of_sum(metric, sum);
}

/* The same for each lane that `wants` its own pair's. The warp's subwarps take the pairs in turn. */
template <typename T>
NF_DEVICE double direct_distance_by_lane(bool wants, const nf_points *a, int32_t i, const nf_points *b,
                                         int32_t j) {
    unsigned pending = __ballot_sync(ALL_LANES, wants);
    double own = 0;
    for (int turn = __popc(pending & ((1u << lane()) - 1)); pending; turn -= SUBWARPS_PER_WARP) {
        int from = __ffs(pending) - 1;
#pragma unroll
        for (int subwarp = 0; subwarp < SUBWARPS_PER_WARP; subwarp++, pending &= pending - 1)
            if (pending && subwarp == lane() / SUBWARP) from = __ffs(pending) - 1;
        double distance =
            direct_distance<T>(a, __shfl_sync(ALL_LANES, i, from), b, __shfl_sync(ALL_LANES, j, from));
        distance = __shfl_sync(ALL_LANES, distance, turn * SUBWARP);
        if (turn >= 0) own = distance;
    }
    return own;
}

#endif
