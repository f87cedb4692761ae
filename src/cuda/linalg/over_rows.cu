/* transpose(left) * right on the tensor cores, to the accuracy of float32.
 *
 * Each value is split into two of fp16, high + low, and three of the four products are summed. A tensor core
 * truncates its sums, which over many rows would shrink every variance. So it sums only one slice of rows at
 * a time, and ordinary additions take it from there. */
#include "cuda/linalg/matmul.cuh"
#include "cuda/portable.cuh"

/* Each of 2 x 4 warps has BANDS x STRIPS fragments of 16 x 8. */
enum { THREADS = 256, TILE = 128, DEPTH = 32, BANDS = 4, STRIPS = 4, ROUNDS = DEPTH / (THREADS / WARP) };

/* Values within [-1, 1] are raised by this much, so that their low parts are normal numbers. */
static constexpr float RAISE = 0x1p14f;

enum { HIGH, LOW };

typedef __half slice[2][DEPTH][TILE];

typedef struct workspace {
    slice left[2], right[2];
} workspace;
static_assert(sizeof(workspace) <= LEAST_SHARED_BYTES, "it must fit every card");

/* Where a column lies in a row of a slice. This keeps the eight rows of an ldmatrix in different banks. */
NF_DEVICE int swizzled(int row, int column) {
    return column ^ row % 8 * 8;
}

/* A thread brings four columns of every eighth row. */
NF_DEVICE int row_in_round(int round) {
    return round * (THREADS / WARP) + threadIdx.x / WARP;
}

NF_DEVICE int own_column(void) {
    return threadIdx.x % WARP * 4;
}

/* Row i of the tile's span, or its last. */
NF_DEVICE const char *row_in_span(const nf_rows &rows, const nf_tile &tile, uint32_t i) {
    const char *first = (const char *)rows.data + tile.first * rows.pitch;
    return first + min(i, (uint32_t)(tile.end - tile.first - 1)) * rows.pitch;
}

template <int FOURS>
NF_DEVICE void fetch(const nf_rows &rows, const nf_tile &tile, int first, int column,
                     float4 (&fetched)[ROUNDS]) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
        fetched[round] = load_four<FOURS>(rows, row_in_span(rows, tile, first + row_in_round(round)),
                                          column + own_column());
}

NF_DEVICE void split(float x, float y, uint32_t &high, uint32_t &low) {
    __half2 rounded = __floats2half2_rn(x, y),
            rest = __floats2half2_rn(x - __low2float(rounded), y - __high2float(rounded));
    memcpy(&high, &rounded, sizeof high);
    memcpy(&low, &rest, sizeof low);
}

template <int FOURS>
NF_DEVICE void stage(const float4 (&fetched)[ROUNDS], const nf_centring &centring, int rows, slice &to) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
        float4 values = row_in_round(round) < rows ? centred<FOURS>(fetched[round], centring) : float4{};
        uint2 high, low;
        split(values.x, values.y, high.x, low.x);
        split(values.z, values.w, high.y, low.y);
        int column = swizzled(row_in_round(0), own_column());
        *(uint2 *)&to[HIGH][row_in_round(round)][column] = high;
        *(uint2 *)&to[LOW][row_in_round(round)][column] = low;
    }
}

/* A slice runs down the inner index, so its 8 x 8 matrices are transposed on their way into fragments. */
NF_DEVICE void load_transposed(uint32_t (&matrices)[4], const __half *row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(shared_address(row))
                 : "memory");
}

NF_DEVICE int band_start(int band) {
    return (threadIdx.x / WARP / 4 * BANDS + band) * 16;
}

NF_DEVICE int strip_start(int strip) {
    return (threadIdx.x / WARP % 4 * STRIPS + strip) * 8;
}

/* A product waits for the last one into the same fragment, so this many bands take turns. */
enum { TOGETHER = 2 };

NF_DEVICE void multiply_bands(const slice &left, const uint32_t (&b)[2][STRIPS][4], int first,
                              float (&sums)[BANDS][STRIPS][4]) {
    int lane = threadIdx.x % WARP;
    uint32_t a[TOGETHER][2][2][4]; /* [band][part][16 rows of the slice] */
#pragma unroll
    for (int i = 0; i < TOGETHER * 4; i++) {
        int band = i % TOGETHER, k = i / TOGETHER % 2, part = i / TOGETHER < 2 ? LOW : HIGH;
        load_transposed(a[band][part][k], &left[part][k * 16 + lane / 16 * 8 + lane % 8]
                                               [swizzled(lane, band_start(first + band) + lane / 8 % 2 * 8)]);
    }
    float fresh[TOGETHER][STRIPS][4] = {};
#pragma unroll
    for (int term = 0; term < 3; term++) /* low * high, high * low, and the greatest last */
#pragma unroll
        for (int k = 0; k < 2; k++)
#pragma unroll
            for (int i = 0; i < TOGETHER * STRIPS; i++)
                mma_f16(fresh[i / STRIPS][i % STRIPS], a[i / STRIPS][term == 0][k],
                        b[term == 1][i % STRIPS][2 * k], b[term == 1][i % STRIPS][2 * k + 1]);
#pragma unroll
    for (int i = 0; i < TOGETHER * STRIPS; i++)
#pragma unroll
        for (int v = 0; v < 4; v++)
            sums[first + i / STRIPS][i % STRIPS][v] += fresh[i / STRIPS][i % STRIPS][v];
}

NF_DEVICE void multiply_slices(const slice &left, const slice &right, float (&sums)[BANDS][STRIPS][4]) {
    int lane = threadIdx.x % WARP;
    uint32_t b[2][STRIPS][4]; /* [part][strip][8 rows of the slice] */
#pragma unroll
    for (int part = 0; part < 2; part++)
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
            load_transposed(b[part][strip], &right[part][lane][swizzled(lane, strip_start(strip))]);
#pragma unroll
    for (int first = 0; first < BANDS; first += TOGETHER)
        multiply_bands(left, b, first, sums);
}

/* Unlike __syncthreads, warps may reach it at different places. */
NF_DEVICE void barrier(void) {
    asm volatile("barrier.sync 0;" ::: "memory");
}

/* A slice is fetched into registers while an earlier one is multiplied. Half of the warps stage theirs before
 * the barrier, and the others stage the one after it behind the barrier. So of the two warps that share a
 * tensor core, one converts while the other multiplies. */
template <int FOURS>
static __global__ void __launch_bounds__(THREADS) multiply_over_rows(const __grid_constant__ nf_product p) {
    extern __shared__ __align__(16) char shared[];
    workspace &w = *(workspace *)shared;
    nf_tile tile = tile_of_block(p, TILE, TILE);
    if (p.job.lower && tile.left > tile.top) return;
    nf_centring left_centring = centring_at(p.job.left, tile.top + own_column(), RAISE),
                right_centring = centring_at(p.job.right, tile.left + own_column(), RAISE);
    float sums[BANDS][STRIPS][4] = {};
    int rows = (int)(tile.end - tile.first), slices = (rows + DEPTH - 1) / DEPTH;
    bool behind = threadIdx.x >= THREADS / 2;
    for (int multiplied = -2; multiplied < slices; multiplied++) {
        int staged = multiplied + 1 + behind, first = max(staged, 0) * DEPTH;
        float4 left[ROUNDS], right[ROUNDS];
        fetch<FOURS>(p.job.left.rows, tile, first, (int)tile.top, left);
        fetch<FOURS>(p.job.right.rows, tile, first, (int)tile.left, right);
        if (multiplied >= 0) multiply_slices(w.left[multiplied & 1], w.right[multiplied & 1], sums);
        if (behind) barrier();
        if (staged >= 0 && staged < slices) {
            stage<FOURS>(left, left_centring, rows - first, w.left[staged & 1]);
            stage<FOURS>(right, right_centring, rows - first, w.right[staged & 1]);
        }
        if (!behind) barrier();
    }
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int band = 0; band < BANDS; band++)
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++)
#pragma unroll
            for (int v = 0; v < 4; v++)
                emit(p, tile.span, tile.top + band_start(band) + lane / 4 + v / 2 * 8,
                     tile.left + strip_start(strip) + lane % 4 * 2 + v % 2,
                     sums[band][strip][v] / (RAISE * RAISE));
}

nf_status nf_launch_over_rows(nf_device *device, const nf_product *product) {
    int left = fours_of(&product->job.left.rows), right = fours_of(&product->job.right.rows);
    auto kernel = left != right || left == ANY_FOURS ? multiply_over_rows<ANY_FOURS>
                  : left == FLOAT_FOURS              ? multiply_over_rows<FLOAT_FOURS>
                                                     : multiply_over_rows<HALF_FOURS>;
    NF_CUDA(device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(workspace)));
    NF_LAUNCH(device, kernel, blocks_for(product, TILE, TILE), THREADS, sizeof(workspace), *product);
    return NF_OK;
}
