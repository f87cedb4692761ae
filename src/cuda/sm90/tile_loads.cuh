/* Filling shared-memory tiles with cp.async, by 128 threads.
 *
 * A tile holds a slice of 64 codes of each row, in 128 bytes. The 16-byte chunk c of row r sits at
 * position c ^ r % 8, which is the 128-byte swizzle of TMA and wgmma. */
#ifndef NF_CUDA_SM90_TILE_LOADS_CUH
#define NF_CUDA_SM90_TILE_LOADS_CUH

#include "cuda/nearest/shortlist.cuh"

enum { LOADERS = 128, TILE_ROW_BYTES = 128, ROWS_PER_ROUND = LOADERS / 8 };

#define NF_FOUR_TIMES(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
static __device__ const nf_tail padding_tails[256] = {
    NF_FOUR_TIMES(NF_FOUR_TIMES(NF_FOUR_TIMES(NF_FOUR_TIMES({0xfe80 /* PADDING_BIAS */, 0, 0, 0}))))};

NF_DEVICE uint32_t swizzled(int row, int chunk) {
    return row * TILE_ROW_BYTES + (chunk ^ row % 8) * 16;
}

/* Copies `bytes` from `pitch` * `row` bytes past `from`, and fills up to 16 with zeros. The address is worked
 * out in the same statement, or the compiler would hold one for every row in registers. */
NF_DEVICE void copy_16_async(uint32_t to, const void *from, uint32_t row, uint32_t pitch, int bytes) {
    asm volatile("{\n"
                 ".reg .u64 address;\n"
                 "mad.wide.u32 address, %2, %3, %1;\n"
                 "cp.async.cg.shared.global [%0], [address], 16, %4;\n"
                 "}" ::"r"(to),
                 "l"(from), "r"(row), "r"(pitch), "r"(bytes)
                 : "memory");
}

NF_DEVICE void wait_for_copies(void) {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* The row at position `i` of a run of `count` slots, or -1 past its end. */
NF_DEVICE int32_t row_at(const nf_side *side, uint32_t first, int i, int count, int stride) {
    uint32_t slot = (first + i) * stride;
    return i >= count ? -1 : side->by_slot ? (int32_t)slot : row_in(side, local_id_at(side, slot));
}

/* The rows that this thread copies chunks of. Past the end they repeat the last, whose scores are ignored. */
template <int ROUNDS>
NF_DEVICE void find_rows(const nf_side *side, uint32_t first, int count, int stride,
                         int32_t (&rows)[ROUNDS]) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
        rows[round] =
            row_at(side, first, min(round * ROWS_PER_ROUND + (int)threadIdx.x % LOADERS / 8, count - 1),
                   count, stride);
}

template <int ROUNDS>
NF_DEVICE void gather_tile(uint32_t tile, const nf_packed *packed, const int32_t (&rows)[ROUNDS], int slice) {
    int chunk = threadIdx.x % 8, column = slice * SLICE + chunk * 8;
    bool inside = column < packed->pitch;
    const __half *codes = packed->codes + (inside ? column : 0);
    tile += swizzled(threadIdx.x % LOADERS / 8, chunk);
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
        copy_16_async(tile + round * ROWS_PER_ROUND * TILE_ROW_BYTES, codes, rows[round],
                      packed->pitch * sizeof(__half), inside ? 16 : 0);
}

/* Padding gets its tail from a table, so that it scores lowest whatever its codes are. */
NF_DEVICE void gather_tail(uint32_t to, const nf_packed *packed, int32_t row) {
    copy_16_async(to, row < 0 ? padding_tails : packed->tails, max(row, 0), sizeof(nf_tail), sizeof(nf_tail));
}

#endif
