/* The shortlist kernel for Hopper: a persistent block on each multiprocessor, of three warpgroups.
 *
 * The producer fills a ring of stages, each a slice of 256 candidates, and a ring of query slices: by TMA
 * where rows are consecutive, and by cp.async where they are gathered. Two consumers each multiply 64 queries
 * by the tile with wgmma. They take turns to start a tile, so that one selects while the other multiplies. */
#include "cuda/select.cuh"
#include "cuda/sm90/ptx.cuh"
#include "cuda/tiles.cuh"

enum {
    CONSUMERS = 2,
    CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP,
    THREADS = (1 + CONSUMERS) * WARPGROUP,
    PRODUCER_REGISTERS = 72,
    CONSUMER_REGISTERS = 216,
    TILE = 256,
    QUERY_BYTES = ITEM_QUERIES * TILE_ROW_BYTES,
    STAGE_BYTES = TILE * TILE_ROW_BYTES,
    MOST_SLOTS = 8,
};

typedef struct barriers {
    uint64_t filled[MOST_SLOTS]; /* a stage, with the queries and biases that were sent along */
    uint64_t stage_free[MOST_SLOTS], queries_free[MOST_SLOTS];
} barriers;

/* Shared memory, in order. The tiles come first, as the swizzle needs them aligned to 1,024 bytes. */
typedef struct workspace {
    uint32_t stages, queries, filled, stage_free, queries_free;
    float *biases;
    find_queue *queues;
} workspace;

int nf_hopper_shared_bytes(nf_shortlist_mode mode, nf_hopper_shape shape) {
    return shape.stages * STAGE_BYTES + shape.query_slots * QUERY_BYTES +
           shape.bias_slots * TILE * sizeof(float) + sizeof(barriers) +
           (mode == NF_COLLECT ? CONSUMER_WARPS * sizeof(find_queue) : 0);
}

NF_DEVICE workspace carve(char *memory, nf_hopper_shape shape) {
    char *queries = memory + shape.stages * STAGE_BYTES;
    float *biases = (float *)(queries + shape.query_slots * QUERY_BYTES);
    barriers *all = (barriers *)(biases + shape.bias_slots * TILE);
    return {shared_address(memory),          shared_address(queries),           shared_address(all->filled),
            shared_address(all->stage_free), shared_address(all->queries_free), biases,
            (find_queue *)(all + 1)};
}

/* A place in a ring, and the parity of the lap. */
typedef struct cursor {
    int slot;
    uint32_t lap;
} cursor;

NF_DEVICE void advance(cursor *at, int slots) {
    if (++at->slot == slots) at->slot = 0, at->lap ^= 1;
}

NF_DEVICE uint32_t barrier_at(uint32_t first, int slot) {
    return first + slot * sizeof(uint64_t);
}

typedef struct tensor_maps {
    CUtensorMap queries, candidates;
} tensor_maps;

/* ---- The producer ---- */

NF_DEVICE void produce(const nf_shortlist *job, const tensor_maps *maps, const workspace *shared,
                       nf_hopper_shape shape, int slices) {
    const nf_side *queries = &job->queries, *candidates = &job->candidates;
    bool gather_queries = is_gathered(queries), gather_candidates = is_gathered(candidates);
    cursor stage = {}, query_slot = {}, bias_slot = {};
    int32_t query_rows[ITEM_QUERIES / ROWS_PER_ROUND], candidate_rows[TILE / ROWS_PER_ROUND];
    for (int64_t index = blockIdx.x; index < job->item_count; index += gridDim.x) {
        nf_item item = item_at(job, index);
        if (item.candidates == 0) continue;
        if (gather_queries) find_rows(queries, item.first_query, item.queries, 1, query_rows);
        for (int left = item.candidates; left > 0; left -= TILE, advance(&bias_slot, shape.bias_slots)) {
            uint32_t first = item.first_candidate + (item.candidates - left);
            bool send_queries = !shape.resident || left == item.candidates;
            if (gather_candidates) find_rows(candidates, first, left, job->stride, candidate_rows);
            int32_t bias_rows[2] = {row_at(candidates, first, threadIdx.x, left, job->stride),
                                    row_at(candidates, first, threadIdx.x + LOADERS, left, job->stride)};
            for (int slice = 0; slice < slices; slice++, advance(&stage, shape.stages)) {
                uint32_t filled = barrier_at(shared->filled, stage.slot);
                uint32_t stage_tile = shared->stages + stage.slot * STAGE_BYTES;
                uint32_t query_tile = shared->queries + query_slot.slot * QUERY_BYTES;
                barrier_wait(barrier_at(shared->stage_free, stage.slot), stage.lap ^ 1);
                if (send_queries) {
                    barrier_wait(barrier_at(shared->queries_free, query_slot.slot), query_slot.lap ^ 1);
                    advance(&query_slot, shape.query_slots);
                }
                if (threadIdx.x == 0) {
                    bool box_queries = send_queries && !gather_queries;
                    barrier_arrive_expecting(filled, (gather_candidates ? 0 : STAGE_BYTES) +
                                                         (box_queries ? QUERY_BYTES : 0));
                    if (box_queries)
                        copy_box_async(query_tile, &maps->queries, queries->first_row + item.first_query,
                                       slice * SLICE, filled);
                    if (!gather_candidates)
                        copy_box_async(stage_tile, &maps->candidates, first, slice * SLICE, filled);
                }
                if (send_queries && gather_queries)
                    gather_tile(query_tile, &queries->packed, query_rows, slice);
                if (gather_candidates) gather_tile(stage_tile, &candidates->packed, candidate_rows, slice);
                if (slice == slices - 1) {
                    float *biases = shared->biases + bias_slot.slot * TILE + threadIdx.x;
                    copy_bias(biases, &candidates->packed, bias_rows[0]);
                    copy_bias(biases + LOADERS, &candidates->packed, bias_rows[1]);
                }
                barrier_arrive_after_copies(filled);
            }
        }
    }
    wait_for_copies();
}

/* ---- The consumers ---- */

NF_DEVICE void multiply_slice(float (&scores)[128], uint32_t queries, uint32_t candidates, bool accumulate) {
    uint64_t a = swizzled_operand(queries), b = swizzled_operand(candidates);
    multiplies_begin();
#pragma unroll
    for (int step = 0; step < SLICE / 16; step++) /* 16 codes are two units of a descriptor's address */
        multiply_64x256x16(scores, a + 2 * step, b + 2 * step, accumulate || step > 0);
    multiplies_commit();
}

NF_DEVICE void free_slice(const workspace *shared, int stage, int query_slot, bool free_queries) {
    if (threadIdx.x % WARP != 0) return;
    barrier_arrive(barrier_at(shared->stage_free, stage));
    if (free_queries) barrier_arrive(barrier_at(shared->queries_free, query_slot));
}

template <nf_shortlist_mode MODE>
NF_DEVICE void consume(const nf_shortlist *job, const workspace *shared, nf_hopper_shape shape, int slices,
                       int consumer) {
    int warp = threadIdx.x / WARP - WARPGROUP / WARP, own_turn = 1 + consumer, other_turn = 2 - consumer;
    bool gathered = is_gathered(&job->queries) || is_gathered(&job->candidates);
    cursor stage = {}, query_slot = {}, bias_slot = {};
    selector<MODE> selection;
    float scores[128];
    nf_item unfinished = {}, next = item_at(job, blockIdx.x);
    select_open(&selection, shared->queues + warp);
    if (consumer == 1) give_turn(other_turn);

    for (int64_t index = blockIdx.x; index < job->item_count; index += gridDim.x) {
        nf_item item = next;
        next = item_at(job, index + gridDim.x);
        cursor first_query_slot = query_slot;
        for (int left = item.candidates; left > 0; left -= TILE, advance(&bias_slot, shape.bias_slots)) {
            bool free_queries = !shape.resident || left <= TILE;
            int held_stage = 0, held_queries = 0;
            if (shape.resident) query_slot = first_query_slot;
            wait_for_turn(own_turn);
#pragma unroll 1
            for (int slice = 0; slice < slices; slice++) {
                barrier_wait(barrier_at(shared->filled, stage.slot), stage.lap);
                if (gathered) fence_for_async_proxy();
                multiply_slice(scores,
                               shared->queries + query_slot.slot * QUERY_BYTES +
                                   consumer * (QUERY_BYTES / CONSUMERS),
                               shared->stages + stage.slot * STAGE_BYTES, slice > 0);
                if (slice + 1 == shape.lead) give_turn(other_turn);
                /* Work that waits on global memory goes here, behind the tile's last multiplies. */
                if (slice + 1 == slices) {
                    if (left == item.candidates) {
                        if (unfinished.candidates) select_end(&selection, job, &unfinished, 16 * warp);
                        select_begin(&selection, job, &item, 16 * warp);
                        unfinished = item;
                    }
                    select_idle(&selection, job);
                }
                if (slice > 0) {
                    multiplies_wait<1>();
                    free_slice(shared, held_stage, held_queries, free_queries);
                }
                held_stage = stage.slot, held_queries = query_slot.slot;
                advance(&stage, shape.stages);
                advance(&query_slot, shape.query_slots);
            }
            multiplies_wait<0>();
            pin_sums(scores);
            free_slice(shared, held_stage, held_queries, free_queries);
#pragma unroll
            for (int part = 0; part < TILE / SELECT_CANDIDATES; part++) {
                add_biases(scores + part * SELECT_SCORES,
                           shared->biases + bias_slot.slot * TILE + part * SELECT_CANDIDATES);
                select_scores(&selection, job, &item, scores + part * SELECT_SCORES,
                              item.candidates - left + part * SELECT_CANDIDATES);
            }
        }
    }
    if (unfinished.candidates) select_end(&selection, job, &unfinished, 16 * warp);
    select_close(&selection, job);
    if (consumer == 0) wait_for_turn(own_turn); /* takes up the last turn given */
}

template <nf_shortlist_mode MODE>
static __global__ void __launch_bounds__(THREADS, 1)
    shortlist_hopper(const __grid_constant__ nf_shortlist job, const __grid_constant__ tensor_maps maps,
                     nf_hopper_shape shape) {
    extern __shared__ __align__(1024) char memory[];
    workspace shared = carve(memory, shape);
    if (threadIdx.x < MOST_SLOTS) {
        barrier_init(barrier_at(shared.filled, threadIdx.x), LOADERS + 1);
        barrier_init(barrier_at(shared.stage_free, threadIdx.x), CONSUMER_WARPS);
        barrier_init(barrier_at(shared.queries_free, threadIdx.x), CONSUMER_WARPS);
        fence_for_async_proxy();
    }
    __syncthreads();
    int slices = (job.queries.packed.pitch + SLICE - 1) / SLICE;
    int warpgroup =
        __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0); /* tells the compiler that it is uniform */
    if (warpgroup == 0) {
        shrink_registers<PRODUCER_REGISTERS>();
        produce(&job, &maps, &shared, shape, slices);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        consume<MODE>(&job, &shared, shape, slices, warpgroup - 1);
    }
}

/* Every stride-th row of a side's codes, in boxes of one slice. */
static nf_status map_codes(nf_device *device, const nf_side *side, int stride, unsigned box_rows,
                           CUtensorMap *map) {
    static const auto encode =
        (decltype(&cuTensorMapEncodeTiled))nf_driver_function("cuTensorMapEncodeTiled");
    if (is_gathered(side)) return NF_OK;
    cuuint64_t sizes[2] = {(cuuint64_t)side->packed.pitch, (cuuint64_t)nf_div_up(side->count, stride)};
    cuuint64_t pitch = sizes[0] * stride * sizeof(__half);
    cuuint32_t box[2] = {SLICE, box_rows}, steps[2] = {1, 1};
    CUresult result = encode(map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, side->packed.codes, sizes, &pitch, box,
                             steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return nf_cuda_check(device, (cudaError_t)result, "cuTensorMapEncodeTiled");
}

nf_status nf_launch_hopper(nf_device *device, const nf_shortlist *job, nf_hopper_shape shape) {
    const nf_card *card = nf_card_of(device);
    tensor_maps maps = {};
    NF_TRY(map_codes(device, &job->queries, 1, ITEM_QUERIES, &maps.queries));
    NF_TRY(map_codes(device, &job->candidates, job->stride, TILE, &maps.candidates));
    auto kernel = job->mode == NF_BEST     ? shortlist_hopper<NF_BEST>
                  : job->mode == NF_MAXIMA ? shortlist_hopper<NF_MAXIMA>
                                           : shortlist_hopper<NF_COLLECT>;
    NF_CUDA(device,
            cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, card->shared_bytes));
    NF_LAUNCH(device, kernel, nf_min(job->item_count, card->multiprocessors), THREADS,
              nf_hopper_shared_bytes(job->mode, shape), *job, maps, shape);
    return NF_OK;
}
