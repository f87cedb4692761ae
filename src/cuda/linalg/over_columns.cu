/* left * transpose(right) on the tensor cores, to the accuracy of float32.
 *
 * Each value is split into two of TF32, whose range is float32's, so nothing need be known of the rows. Any
 * order of the columns gives a dot product, so a lane takes its fragment of `left` straight from memory, as
 * four columns in a row. Truncated sums are kept short, as in over_rows.cu.
 *
 * sm_75 has no TF32. There the values stay whole, and take ordinary multiplications. */
#include "cuda/linalg/matmul.cuh"
#include "cuda/portable.cuh"

/* Each of 8 warps has BANDS x STRIPS fragments of 16 x 8, and a slice is HALVES of 16 columns. */
enum { THREADS = 256, BANDS = 2, STRIPS = 8, HALVES = 2, DEPTH = 16 * HALVES };
enum { HEIGHT = THREADS / WARP * BANDS * 16, WIDTH = STRIPS * 8 };

typedef struct split_four {
    uint4 high, low;
} split_four;

/* A lane's row of `left`, counted in eights. */
NF_DEVICE int row_in_tile(int eighth) {
    return (threadIdx.x / WARP * 2 * BANDS + eighth) * 8 + threadIdx.x % WARP / 4;
}

NF_DEVICE int column_in_slice(int half) {
    return half * 16 + threadIdx.x % 4 * 4;
}

/* Warp w fetches strip w of `right`, which then lies here just as each lane wants it. */
typedef struct workspace {
    uint4 highs[2][HALVES][THREADS], lows[2][HALVES][THREADS];
    nf_centring left[NF_MATMUL_SPAN / 4], right[NF_MATMUL_SPAN / 4];
} workspace;
static_assert(sizeof(workspace) <= LEAST_SHARED_BYTES, "it must fit every card");

typedef struct fetched_slice {
    float4 left[HALVES][2 * BANDS], right[HALVES];
} fetched_slice;

NF_DEVICE const char *row_or_last(const nf_rows &rows, int64_t row) {
    return (const char *)rows.data + nf_min(row, rows.count - 1) * rows.pitch;
}

template <int LEFT, int RIGHT>
NF_DEVICE void fetch(const nf_matmul_job &job, const nf_tile &tile, int first, fetched_slice &to) {
    static_assert(WIDTH == THREADS / 4, "four threads to a row of `right`");
#pragma unroll
    for (int half = 0; half < HALVES; half++) {
        int column = first + column_in_slice(half);
#pragma unroll
        for (int eighth = 0; eighth < 2 * BANDS; eighth++)
            to.left[half][eighth] = load_four<LEFT>(
                job.left.rows, row_or_last(job.left.rows, tile.top + row_in_tile(eighth)), column);
        to.right[half] = load_four<RIGHT>(job.right.rows,
                                          row_or_last(job.right.rows, tile.left + threadIdx.x / 4), column);
    }
}

#if NF_TURING

NF_DEVICE split_four split(float4 values) {
    split_four made = {};
    memcpy(&made.high, &values, sizeof values);
    return made;
}

NF_DEVICE uint4 from_lane_apart(uint4 own, int apart) {
    return {__shfl_xor_sync(ALL_LANES, own.x, apart), __shfl_xor_sync(ALL_LANES, own.y, apart),
            __shfl_xor_sync(ALL_LANES, own.z, apart), __shfl_xor_sync(ALL_LANES, own.w, apart)};
}

NF_DEVICE float dot(uint4 a, uint4 b) {
    float sum = __fmul_rn(__uint_as_float(a.x), __uint_as_float(b.x));
    sum = fmaf(__uint_as_float(a.y), __uint_as_float(b.y), sum);
    sum = fmaf(__uint_as_float(a.z), __uint_as_float(b.z), sum);
    return fmaf(__uint_as_float(a.w), __uint_as_float(b.w), sum);
}

/* Lane 4 g + t takes the fours of 16 columns in the order t ^ 0, ..., t ^ 3, which is free of bank conflicts.
 * Added in pairs, they give the same bits for every t. */
NF_DEVICE void multiply_slice(float (&sums)[BANDS][STRIPS][4], const split_four (&left)[HALVES][2 * BANDS],
                              const workspace &w, int turn) {
    int t = threadIdx.x % 4;
#pragma unroll
    for (int half = 0; half < HALVES; half++) {
        uint4 rows[2 * BANDS][4];
#pragma unroll
        for (int i = 0; i < 2 * BANDS * 4; i++)
            rows[i / 4][i % 4] = from_lane_apart(left[half][i / 4].high, i % 4);
#pragma unroll
        for (int j = 0; j < 2 * STRIPS; j++) {
            const uint4 *other = &w.highs[turn][half][(j / 2 * 8 + 2 * t + j % 2) * 4];
            uint4 right[4] = {other[t], other[t ^ 1], other[t ^ 2], other[t ^ 3]};
#pragma unroll
            for (int eighth = 0; eighth < 2 * BANDS; eighth++) {
                const uint4 *row = rows[eighth];
                sums[eighth / 2][j / 2][eighth % 2 * 2 + j % 2] +=
                    (dot(row[0], right[0]) + dot(row[1], right[1])) +
                    (dot(row[2], right[2]) + dot(row[3], right[3]));
            }
        }
    }
}

#else

/* The high part is rounded to the nearest, and the tensor cores truncate the low. */
NF_DEVICE void split(float value, uint32_t &high, uint32_t &low) {
    high = (__float_as_uint(value) + 0x1000u) & 0xffffe000u;
    low = __float_as_uint(value - __uint_as_float(high));
}

NF_DEVICE split_four split(float4 values) {
    split_four made;
    split(values.x, made.high.x, made.low.x);
    split(values.y, made.high.y, made.low.y);
    split(values.z, made.high.z, made.low.z);
    split(values.w, made.high.w, made.low.w);
    return made;
}

NF_DEVICE void multiply_16x8(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

/* Over 16 columns. `upper` and `lower` are a lane's two rows of the band, 8 apart. */
NF_DEVICE void multiply_fours(float (&sums)[4], uint4 upper, uint4 lower, uint4 right) {
    multiply_16x8(sums, {upper.x, lower.x, upper.y, lower.y}, right.x, right.y);
    multiply_16x8(sums, {upper.z, lower.z, upper.w, lower.w}, right.z, right.w);
}

NF_DEVICE void multiply_slice(float (&sums)[BANDS][STRIPS][4], const split_four (&left)[HALVES][2 * BANDS],
                              const workspace &w, int turn) {
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        float fresh[HALVES][BANDS][4] = {};
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            uint4 high = w.highs[turn][half][strip * WARP + lane],
                  low = w.lows[turn][half][strip * WARP + lane];
#pragma unroll
            for (int band = 0; band < BANDS; band++) {
                const split_four &upper = left[half][2 * band], &lower = left[half][2 * band + 1];
                multiply_fours(fresh[half][band], upper.low, lower.low, high);
                multiply_fours(fresh[half][band], upper.high, lower.high, low);
                multiply_fours(fresh[half][band], upper.high, lower.high, high);
#pragma unroll
                for (int v = 0; v < 4; v++)
                    sums[band][strip][v] += fresh[half][band][v];
            }
        }
    }
}

#endif

template <int LEFT, int RIGHT>
static __global__ void __launch_bounds__(THREADS)
    multiply_over_columns(const __grid_constant__ nf_product p) {
    extern __shared__ __align__(16) char shared[];
    workspace &w = *(workspace *)shared;
    nf_tile tile = tile_of_block(p, HEIGHT, WIDTH);
    if (p.job.lower && tile.left >= tile.top + HEIGHT) return;
    int lane = threadIdx.x % WARP, first = (int)tile.first,
        columns = (int)nf_round_up(tile.end - first, DEPTH);
    float sums[BANDS][STRIPS][4] = {};
    fetched_slice fetched;
    fetch<LEFT, RIGHT>(p.job, tile, first, fetched);
    for (int four = threadIdx.x; four < columns / 4; four += THREADS) {
        w.left[four] = centring_at(p.job.left, tile.first + 4 * four, 1);
        w.right[four] = centring_at(p.job.right, tile.first + 4 * four, 1);
    }
    __syncthreads();
    for (int done = 0, turn = 0; done < columns; done += DEPTH, turn ^= 1) {
        split_four left[HALVES][2 * BANDS];
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            int four = (done + column_in_slice(half)) / 4;
            split_four right = split(centred<RIGHT>(fetched.right[half], w.right[four]));
            nf_centring centring = w.left[four];
            w.highs[turn][half][threadIdx.x] = right.high;
            if (!NF_TURING) w.lows[turn][half][threadIdx.x] = right.low;
#pragma unroll
            for (int eighth = 0; eighth < 2 * BANDS; eighth++)
                left[half][eighth] = split(centred<LEFT>(fetched.left[half][eighth], centring));
        }
        if (done + DEPTH < columns) fetch<LEFT, RIGHT>(p.job, tile, first + done + DEPTH, fetched);
        __syncthreads();
        multiply_slice(sums, left, w, turn);
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++)
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
            for (int v = 0; v < 4; v++)
                emit(p, tile.span, tile.top + row_in_tile(2 * band + v / 2),
                     tile.left + strip * 8 + lane % 4 * 2 + v % 2, sums[band][strip][v]);
}

nf_status nf_launch_over_columns(nf_device *device, const nf_product *product) {
    int left = fours_of(&product->job.left.rows), right = fours_of(&product->job.right.rows);
    auto kernel = left == ANY_FOURS || right != FLOAT_FOURS ? multiply_over_columns<ANY_FOURS, ANY_FOURS>
                  : left == FLOAT_FOURS                     ? multiply_over_columns<FLOAT_FOURS, FLOAT_FOURS>
                                                            : multiply_over_columns<HALF_FOURS, FLOAT_FOURS>;
    NF_CUDA(device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(workspace)));
    NF_LAUNCH(device, kernel, blocks_for(product, HEIGHT, WIDTH), THREADS, sizeof(workspace), *product);
    return NF_OK;
}
