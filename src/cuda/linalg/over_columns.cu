/* left * transpose(right) on the tensor cores, to the accuracy of float32.
 *
 * Each value is split into two of TF32, whose range is float32's, so nothing need be known of the rows. Any
 * order of the columns gives a dot product, so a lane takes its fragment of `left` straight from memory, as
 * four columns in a row. Truncated sums are kept short, as in over_rows.cu. */
#include "cuda/linalg/matmul.cuh"

/* Each of 8 warps has BANDS x STRIPS fragments of 16 x 8, and a slice is HALVES of 16 columns. */
enum { THREADS = 256, BANDS = 2, STRIPS = 8, HALVES = 2, DEPTH = 16 * HALVES };
enum { HEIGHT = THREADS / WARP * BANDS * 16, WIDTH = STRIPS * 8 };

typedef struct split_four {
    uint4 high, low;
} split_four;

NF_DEVICE void split(float value, uint32_t &high, uint32_t &low) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high) : "f"(value));
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(low) : "f"(value - __uint_as_float(high)));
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

/* A lane's row of `left`, counted in eights. */
NF_DEVICE int row_in_tile(int eighth) {
    return (threadIdx.x / WARP * 2 * BANDS + eighth) * 8 + threadIdx.x % WARP / 4;
}

NF_DEVICE int column_in_slice(int half) {
    return half * 16 + threadIdx.x % 4 * 4;
}

/* Warp w fetches strip w of `right`, which then lies in shared memory just as each lane wants it. */
typedef struct fetched_slice {
    float4 left[HALVES][2 * BANDS], right[HALVES];
} fetched_slice;

template <bool IN_FOURS>
NF_DEVICE void fetch(const nf_matmul_job &job, const nf_tile &tile, int64_t first, fetched_slice &to) {
    static_assert(WIDTH == THREADS / 4, "four threads to a row of `right`");
#pragma unroll
    for (int half = 0; half < HALVES; half++) {
        int64_t column = first + column_in_slice(half);
#pragma unroll
        for (int eighth = 0; eighth < 2 * BANDS; eighth++)
            to.left[half][eighth] =
                load_four<IN_FOURS>(job.left.rows, tile.top + row_in_tile(eighth), column);
        to.right[half] = load_four<IN_FOURS>(job.right.rows, tile.left + threadIdx.x / 4, column);
    }
}

template <bool IN_FOURS>
static __global__ void __launch_bounds__(THREADS)
    multiply_over_columns(const __grid_constant__ nf_product p) {
    __shared__ uint4 highs[2][HALVES][THREADS], lows[2][HALVES][THREADS];
    nf_tile tile = tile_of_block(p, HEIGHT, WIDTH);
    if (p.job.lower && tile.left >= tile.top + HEIGHT) return;
    int lane = threadIdx.x % WARP, turn = 0;
    float sums[BANDS][STRIPS][4] = {};
    fetched_slice fetched;
    fetch<IN_FOURS>(p.job, tile, tile.first, fetched);
    for (int64_t first = tile.first; first < tile.end; first += DEPTH, turn ^= 1) {
        split_four left[HALVES][2 * BANDS];
#pragma unroll
        for (int half = 0; half < HALVES; half++) {
            int64_t column = first + column_in_slice(half);
            split_four right = split(centred(fetched.right[half], centring_at(p.job.right, column, 1)));
            highs[turn][half][threadIdx.x] = right.high;
            lows[turn][half][threadIdx.x] = right.low;
            nf_centring centring = centring_at(p.job.left, column, 1);
#pragma unroll
            for (int eighth = 0; eighth < 2 * BANDS; eighth++)
                left[half][eighth] = split(centred(fetched.left[half][eighth], centring));
        }
        if (first + DEPTH < tile.end) fetch<IN_FOURS>(p.job, tile, first + DEPTH, fetched);
        __syncthreads();
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            float fresh[HALVES][BANDS][4] = {};
#pragma unroll
            for (int half = 0; half < HALVES; half++) {
                uint4 high = highs[turn][half][strip * WARP + lane],
                      low = lows[turn][half][strip * WARP + lane];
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
    bool in_fours = is_in_fours(&product->job.left.rows) && is_in_fours(&product->job.right.rows);
    auto kernel = in_fours ? multiply_over_columns<true> : multiply_over_columns<false>;
    NF_LAUNCH(device, kernel, blocks_for(product, HEIGHT, WIDTH), THREADS, 0, *product);
    return NF_OK;
}
