/* The products among a set of up to 64 scattered rows, by one warp on the tensor cores.
 *
 * Codes go from global memory straight into fragments. Of every 32 columns, lane 4 g + t loads the eight from
 * 8 t on, for members g, g + 8, ...; those registers serve as both operands. That permutes the columns, but
 * alike on both sides, so a product is the same wherever its pair sits and both ways round. */
#ifndef NF_CUDA_NEAREST_SET_PRODUCTS_CUH
#define NF_CUDA_NEAREST_SET_PRODUCTS_CUH

#include "cuda/portable.cuh"
#include "cuda/rows/packed.cuh"
#include "cuda/rows/subwarp.cuh"

enum { SET_SIZE = 64, COLUMN_TILES = SET_SIZE / 8 };

/* Value v of the lane's tile (m, n) is the product of these two members. */
NF_DEVICE int product_row(int m, int v) {
    return 16 * m + lane() / 4 + v / 2 * 8;
}

NF_DEVICE int product_column(int n, int v) {
    return 8 * n + lane() % 4 * 2 + v % 2;
}

/* Appends the lanes' values that are not -1 to the `count` there, and returns the new count. */
NF_DEVICE int append_members(int32_t *members, int count, int32_t value) {
    unsigned present = __ballot_sync(ALL_LANES, value >= 0);
    if (value >= 0) members[count + __popc(present & ((1u << lane()) - 1))] = value;
    return count + __popc(present);
}

/* A warp asks for 64 bytes of a row at a time, so L2 is told to fetch what follows too. */
NF_DEVICE uint4 load_codes(const __half *codes) {
#if NF_TURING
    return __ldg((const uint4 *)codes);
#else
    uint4 eight;
    asm volatile("ld.global.nc.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(eight.x), "=r"(eight.y), "=r"(eight.z), "=r"(eight.w)
                 : "l"(codes));
    return eight;
#endif
}

/* Adds the products of the first `leading` of `count` rows with all of them to the tiles that have n >= 2 m.
 */
template <int ROW_TILES>
NF_DEVICE void multiply_set(float (&sums)[ROW_TILES][COLUMN_TILES][4], const nf_packed *packed,
                            const int32_t *set, int leading, int count) {
    int32_t rows[COLUMN_TILES];
#pragma unroll
    for (int n = 0; n < COLUMN_TILES; n++)
        rows[n] = 8 * n + lane() / 4 < count ? set[8 * n + lane() / 4] : -1;

    for (int first = 0; first < packed->pitch; first += 32) {
        int column = first + lane() % 4 * 8;
        uint4 codes[COLUMN_TILES];
#pragma unroll
        for (int n = 0; n < COLUMN_TILES; n++)
            codes[n] = rows[n] >= 0 && column < packed->pitch
                           ? load_codes(packed->codes + (int64_t)rows[n] * packed->pitch + column)
                           : uint4{};
        __syncwarp();
#pragma unroll
        for (int m = 0; m < ROW_TILES; m++) {
            /* nvcc 12.0 overlooks their use within braces. */
            [[maybe_unused]] uint4 top = codes[2 * m], bottom = codes[2 * m + 1];
#pragma unroll
            for (int n = 2 * m; n < COLUMN_TILES; n++) {
                if (16 * m >= leading || 8 * n >= count) continue; /* the whole warp agrees */
                mma_f16(sums[m][n], {top.x, bottom.x, top.y, bottom.y}, codes[n].x, codes[n].y);
                mma_f16(sums[m][n], {top.z, bottom.z, top.w, bottom.w}, codes[n].z, codes[n].w);
            }
        }
    }
}

#endif
