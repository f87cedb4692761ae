/* The shortlist kernel for sm_80 and later: cp.async, ldmatrix and mma.sync.
 *
 * A block takes one item. Each of its four warps multiplies 32 queries by a tile of 128 candidates, a slice
 * at a time, while the next slice is copied. Two blocks share a multiprocessor, so one selects while the
 * other multiplies. */
#include "cuda/nearest/epilogue.cuh"
#include "cuda/nearest/tile_loads.cuh"

enum {
    THREADS = LOADERS,
    WARPS = THREADS / WARP,
    BANDS = 2,
    TILE = SELECT_CANDIDATES,
    ROUNDS = TILE / ROWS_PER_ROUND
};

typedef struct workspace {
    char queries[2][ITEM_QUERIES * TILE_ROW_BYTES], candidates[2][TILE * TILE_ROW_BYTES];
    nf_tail tails[2][TILE];
    hit_queue queues[WARPS][BANDS];
} workspace;

NF_DEVICE void load_matrices(uint32_t (&matrices)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
}

/* Over 32 bytes of each row: 16 codes of fp16, or 32 of int8. */
NF_DEVICE void multiply_16x8(float *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

NF_DEVICE void multiply_16x8(int32_t *sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

NF_DEVICE void multiply_tails(float (&scores)[SELECT_SCORES], const uint32_t (&operand)[2],
                              const nf_tail *tails) {
#pragma unroll
    for (int j = 0; j < TILE / 8; j++)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, "
            "%2, %3};"
            : "+f"(scores[4 * j]), "+f"(scores[4 * j + 1]), "+f"(scores[4 * j + 2]), "+f"(scores[4 * j + 3])
            : "r"(operand[0]), "r"(operand[1]), "r"(((const uint32_t *)(tails + 8 * j))[threadIdx.x % WARP]));
}

NF_DEVICE int first_query_of(int band) {
    return (threadIdx.x / WARP * BANDS + band) * 16;
}

template <typename T>
NF_DEVICE void multiply_slice(T (&scores)[BANDS][SELECT_SCORES], uint32_t queries, uint32_t candidates) {
    int lane = threadIdx.x % WARP;
#pragma unroll
    for (int step = 0; step < SLICE / 16; step++) {
        uint32_t a[BANDS][4], b[4];
#pragma unroll
        for (int band = 0; band < BANDS; band++)
            load_matrices(a[band],
                          queries + swizzled(first_query_of(band) + lane % 16, 2 * step + lane / 16));
#pragma unroll
        for (int pair = 0; pair < TILE / 16; pair++) {
            load_matrices(b, candidates +
                                 swizzled(16 * pair + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
#pragma unroll
            for (int band = 0; band < BANDS; band++) {
                multiply_16x8(&scores[band][8 * pair], a[band], b[0], b[1]);
                multiply_16x8(&scores[band][8 * pair + 4], a[band], b[2], b[3]);
            }
        }
    }
}

/* Starts copying one slice of the tile that begins at candidate `first`. */
NF_DEVICE void fetch(workspace *shared, const nf_shortlist *job, const nf_item *item, int first, int slice,
                     int buffer) {
    const nf_side *candidates = &job->candidates;
    int32_t rows[ROUNDS];
    /* With one or two slices, each buffer holds the same queries for every tile. */
    if (job->queries.packed.pitch > 2 * SLICE || first < 2 * TILE) {
        find_rows(&job->queries, item->first_query, item->queries, 1, rows);
        gather_tile(shared_address(shared->queries[buffer]), &job->queries.packed, rows, slice);
    }
    uint32_t slot = item->first_candidate + first;
    find_rows(candidates, slot, item->candidates - first, job->stride, rows);
    gather_tile(shared_address(shared->candidates[buffer]), &candidates->packed, rows, slice);
    if (slice == 0 && candidates->packed.tails)
        gather_tail(shared_address(&shared->tails[first / TILE % 2][threadIdx.x]), &candidates->packed,
                    row_at(candidates, slot, threadIdx.x, item->candidates - first, job->stride));
}

template <nf_shortlist_mode MODE>
static __global__ void __launch_bounds__(THREADS, 2)
    shortlist_portable(const __grid_constant__ nf_shortlist job) {
    extern __shared__ __align__(128) char memory[];
    workspace *shared = (workspace *)memory;
    nf_item item = item_at(&job, blockIdx.x);
    if (item.candidates == 0) return;
    fetch(shared, &job, &item, 0, 0, 0);
    selector<MODE> selectors[BANDS];
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        select_open(&selectors[band], &job, &shared->queues[threadIdx.x / WARP][band]);
        select_begin(&selectors[band], select_fetch<MODE>(&job, &item, first_query_of(band)));
    }

    int slices = (job.queries.packed.pitch + SLICE - 1) / SLICE, buffer = 0;
    for (int64_t first = 0; first < item.candidates; first += TILE) {
        score_type<MODE> scores[BANDS][SELECT_SCORES] = {};
        for (int slice = 0; slice < slices; slice++, buffer ^= 1) {
            wait_for_copies();
            __syncthreads();
            bool last = slice + 1 == slices;
            if (!last || first + TILE < item.candidates)
                fetch(shared, &job, &item, (int)first + (last ? TILE : 0), last ? 0 : slice + 1, buffer ^ 1);
            multiply_slice(scores, shared_address(shared->queries[buffer]),
                           shared_address(shared->candidates[buffer]));
        }
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            if constexpr (MODE != NF_COLLECT_COARSE)
                multiply_tails(scores[band], selectors[band].state.tail_operand,
                               shared->tails[first / TILE % 2]);
            select_scores(&selectors[band], &job, &item, scores[band], (int)first);
        }
    }
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        select_end(&selectors[band], &job, &item);
        select_close(&selectors[band], &job);
    }
}

nf_status nf_launch_portable(nf_device *device, const nf_shortlist *job) {
    void (*const kernels[])(nf_shortlist) = {shortlist_portable<NF_BEST>, shortlist_portable<NF_MAXIMA>,
                                             shortlist_portable<NF_COLLECT>,
                                             shortlist_portable<NF_COLLECT_COARSE>};
    auto kernel = kernels[kernel_mode(job)];
    NF_CUDA(device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(workspace)));
    NF_LAUNCH(device, kernel, job->item_count, THREADS, sizeof(workspace), *job);
    return NF_OK;
}
