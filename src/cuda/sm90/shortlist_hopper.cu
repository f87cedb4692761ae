/* The shortlist kernel for Hopper: a persistent block on each multiprocessor, of three warpgroups.
 *
 * The producer fills a ring of stages, each a slice of 256 candidates, and a ring of query slices: by TMA
 * where rows are consecutive, and by cp.async where they are gathered. Two consumers each multiply 64 queries
 * by the tile with wgmma. They take turns to start a tile, so that one selects while the other multiplies.
 *
 * wgmma takes half of the register file's bandwidth, so every other instruction costs about three cycles.
 * Adding the biases in one more multiply is cheaper than that, and so is compiling in the number of
 * slices. */
#include "cuda/nearest/epilogue.cuh"
#include "cuda/sm90/ptx.cuh"
#include "cuda/sm90/tile_loads.cuh"

enum {
    CONSUMERS = 2,
    CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP,
    THREADS = (1 + CONSUMERS) * WARPGROUP,
    PRODUCER_REGISTERS = 72,
    CONSUMER_REGISTERS = 216,
    TILE = 256,
    QUERY_BYTES = ITEM_QUERIES * TILE_ROW_BYTES,
    STAGE_BYTES = TILE * TILE_ROW_BYTES,
};

/* The tiles come first, as the swizzle needs them aligned to 1,024 bytes. */
template <int STAGES, int QUERY_SLICES>
struct workspace {
    char stages[STAGES][STAGE_BYTES], queries[QUERY_SLICES][QUERY_BYTES];
    nf_tail tails[STAGES][TILE]; /* with a tile's last stage */
    uint64_t filled[STAGES];     /* a stage, and the queries and tails that were sent along */
    uint64_t stage_free[STAGES], queries_free[QUERY_SLICES];
    hit_queue queues[CONSUMER_WARPS];
};

typedef workspace<4, 4> even_rings;
typedef workspace<3, 6> long_query_ring;

typedef struct launch {
    CUtensorMap query_map, candidate_map;
    nf_shortlist job;
    bool resident;
    bool gathering; /* something comes by cp.async, so the whole producer works, not just one thread */
} launch;

/* The rings of workspace W are indexed by a count: turn n uses slot n % slots, whose barriers are then in
 * phase n / slots. */
#define SLOTS(W, ring) (uint32_t) std::extent_v<decltype(W::ring)>
#define SLOT_ADDRESS(base, ring, n)                                                                          \
    ((base) + (uint32_t)offsetof(W, ring) + (n) % SLOTS(W, ring) * (uint32_t)sizeof((W *)0)->ring[0])
#define PARITY(ring, n) ((n) / SLOTS(W, ring) % 2)

/* ---- The producer ---- */

/* What one stage brings. */
typedef struct stage_load {
    uint32_t stage, query_turn;
    uint32_t first_query, first_candidate; /* slots */
    int candidates, slice;
    bool queries, tails;
} stage_load;

template <typename W>
NF_DEVICE void wait_for_room(uint32_t shared, const stage_load *d) {
    barrier_wait(SLOT_ADDRESS(shared, stage_free, d->stage), PARITY(stages, d->stage) ^ 1);
    if (d->queries)
        barrier_wait(SLOT_ADDRESS(shared, queries_free, d->query_turn), PARITY(queries, d->query_turn) ^ 1);
}

/* One thread sends whatever is consecutive in memory. */
template <typename W>
NF_DEVICE void send_by_tma(const launch *l, uint32_t shared, const stage_load *d) {
    const nf_shortlist *job = &l->job;
    bool queries = d->queries && !is_gathered(&job->queries), candidates = !is_gathered(&job->candidates);
    bool tails = d->tails && !l->gathering;
    uint32_t filled = SLOT_ADDRESS(shared, filled, d->stage);
    barrier_arrive_expecting(filled, queries * QUERY_BYTES + candidates * STAGE_BYTES +
                                         tails * TILE * sizeof(nf_tail));
    if (queries)
        copy_box_async(SLOT_ADDRESS(shared, queries, d->query_turn), &l->query_map,
                       job->queries.first_row + d->first_query, d->slice * SLICE, filled);
    if (candidates)
        copy_box_async(SLOT_ADDRESS(shared, stages, d->stage), &l->candidate_map, d->first_candidate,
                       d->slice * SLICE, filled);
    if (!tails) return;
    uint32_t to = SLOT_ADDRESS(shared, tails, d->stage), real = min(d->candidates, TILE) * sizeof(nf_tail);
    copy_bytes_async(to, job->candidates.packed.tails + d->first_candidate, real, filled);
    if (d->candidates < TILE)
        copy_bytes_async(to + real, padding_tails, TILE * sizeof(nf_tail) - real, filled);
}

template <typename W, bool GATHERING>
NF_DEVICE void produce(const launch *l, uint32_t shared, int slices) {
    const nf_shortlist *job = &l->job;
    const nf_side *queries = &job->queries, *candidates = &job->candidates;
    bool gather_queries = GATHERING && is_gathered(queries),
         gather_candidates = GATHERING && is_gathered(candidates);
    int32_t query_rows[ITEM_QUERIES / ROWS_PER_ROUND], candidate_rows[TILE / ROWS_PER_ROUND],
        tail_rows[TILE / LOADERS];
    stage_load d = {};
    for (int64_t index = blockIdx.x; index < job->item_count; index += gridDim.x) {
        nf_item item = item_at(job, index);
        if (item.candidates == 0) continue;
        if (gather_queries) find_rows(queries, item.first_query, item.queries, 1, query_rows);
        d.first_query = item.first_query;
        d.first_candidate = item.first_candidate;
        for (d.candidates = item.candidates; d.candidates > 0;
             d.candidates -= TILE, d.first_candidate += TILE) {
            d.queries = !l->resident || d.candidates == item.candidates;
            if (gather_candidates)
                find_rows(candidates, d.first_candidate, d.candidates, job->stride, candidate_rows);
#pragma unroll
            for (int i = 0; GATHERING && i < TILE / LOADERS; i++)
                tail_rows[i] = row_at(candidates, d.first_candidate, threadIdx.x + i * LOADERS, d.candidates,
                                      job->stride);
#pragma unroll 1
            for (d.slice = 0; d.slice < slices; d.slice++, d.stage++, d.query_turn += d.queries) {
                d.tails = d.slice == slices - 1 && candidates->packed.tails;
                wait_for_room<W>(shared, &d);
                if (threadIdx.x == 0) send_by_tma<W>(l, shared, &d);
                if (!GATHERING) continue;
                if (d.queries && gather_queries)
                    gather_tile(SLOT_ADDRESS(shared, queries, d.query_turn), &queries->packed, query_rows,
                                d.slice);
                if (gather_candidates)
                    gather_tile(SLOT_ADDRESS(shared, stages, d.stage), &candidates->packed, candidate_rows,
                                d.slice);
#pragma unroll
                for (int i = 0; d.tails && i < TILE / LOADERS; i++)
                    gather_tail(SLOT_ADDRESS(shared, tails, d.stage) +
                                    (threadIdx.x + i * LOADERS) * sizeof(nf_tail),
                                &candidates->packed, tail_rows[i]);
                barrier_arrive_after_copies(SLOT_ADDRESS(shared, filled, d.stage));
            }
        }
    }
    if (GATHERING) wait_for_copies();
}

/* ---- The consumers ---- */

typedef struct consumer {
    uint32_t shared;
    int number; /* its turn is named barrier 1 + number */
    bool gathering;
    uint32_t stage, query_turn;
} consumer;

template <typename W>
NF_DEVICE void free_slice(const consumer *c, int slice, bool free_queries) {
    if (threadIdx.x % WARP != 0) return;
    barrier_arrive(SLOT_ADDRESS(c->shared, stage_free, c->stage + slice));
    if (free_queries) barrier_arrive(SLOT_ADDRESS(c->shared, queries_free, c->query_turn + slice));
}

/* Multiplies the consumer's queries by the next tile. SLICES is 0 where it is not compiled in. */
template <typename W, int SLICES, typename T>
NF_DEVICE void multiply_tile(consumer *c, T (&scores)[128], const query_state *state, int slices,
                             bool free_queries) {
    constexpr bool TAILS = std::is_floating_point_v<T>;
    uint32_t operand[4] = {state->tail_operand[0], state->tail_operand[1], 0, 0};
    uint64_t tails = narrow_operand(SLOT_ADDRESS(c->shared, tails, c->stage + slices - 1));
    if (TAILS) pin_operand(operand);
    __builtin_assume(slices > 0);
#pragma unroll(SLICES ? SLICES : 1)
    for (int slice = 0; slice < slices; slice++) {
        uint32_t stage = c->stage + slice;
        uint64_t a = swizzled_operand(SLOT_ADDRESS(c->shared, queries, c->query_turn + slice) +
                                      c->number * (QUERY_BYTES / CONSUMERS));
        uint64_t b = swizzled_operand(SLOT_ADDRESS(c->shared, stages, stage));
        barrier_wait(SLOT_ADDRESS(c->shared, filled, stage), PARITY(stages, stage));
        if (c->gathering) fence_for_async_proxy();
        if (slice == 0) wait_for_turn(1 + c->number);
        multiplies_begin();
#pragma unroll
        for (int step = 0; step < SLICE / 16; step++) /* 16 codes are two units of a descriptor's address */
            multiply_64x256(scores, a + 2 * step, b + 2 * step, slice > 0 || step > 0);
        if constexpr (TAILS)
            if (slice == SLICES - 1) multiply_64x256x16_bf16(scores, operand, tails);
        multiplies_commit();
        if (slice == 0) {
            give_turn(2 - c->number);
            continue;
        }
        multiplies_wait<1>();
        free_slice<W>(c, slice - 1, free_queries);
    }
    if constexpr (TAILS && !SLICES) {
        multiplies_begin();
        multiply_64x256x16_bf16(scores, operand, tails);
        multiplies_commit();
    }
    multiplies_wait<0>();
    pin_sums(scores);
    if (TAILS) pin_operand(operand);
    free_slice<W>(c, slices - 1, free_queries);
    c->stage += slices;
    if (free_queries) c->query_turn += slices;
}

template <nf_shortlist_mode MODE, int SLICES, typename W>
NF_DEVICE void consume(const launch *l, consumer c, hit_queue *queues, int slices) {
    const nf_shortlist *job = &l->job;
    int warp = threadIdx.x / WARP - WARPGROUP / WARP;
    selector<MODE> selection;
    score_type<MODE> scores[128];
    select_open(&selection, job, queues + warp);
    if (c.number == 1) give_turn(1);

    nf_item next = item_at(job, blockIdx.x);
    query_state next_state = select_fetch<MODE>(job, &next, 16 * warp);
    for (int64_t index = blockIdx.x; index < job->item_count; index += gridDim.x) {
        nf_item item = next;
        select_begin(&selection, next_state);
        next = item_at(job, index + gridDim.x);
        next_state = select_fetch<MODE>(job, &next, 16 * warp);
        if (item.candidates == 0) continue;
        for (int left = item.candidates; left > 0; left -= TILE) {
            if (MODE == NF_COLLECT_COARSE) prefetch_biases(job, &item, item.candidates - left);
            multiply_tile<W, SLICES>(&c, scores, &selection.state, slices,
                                     !(SLICES || l->resident) || left <= TILE);
#pragma unroll
            for (int part = 0; part < TILE / SELECT_CANDIDATES; part++)
                select_scores(&selection, job, &item, scores + part * SELECT_SCORES,
                              item.candidates - left + part * SELECT_CANDIDATES);
        }
        select_end(&selection, job, &item);
    }
    select_close(&selection, job);
    if (c.number == 0) wait_for_turn(1); /* takes up the last turn given */
}

template <nf_shortlist_mode MODE, int SLICES, typename W>
static __global__ void __launch_bounds__(THREADS, 1) shortlist_hopper(const __grid_constant__ launch l) {
    extern __shared__ __align__(1024) char memory[];
    uint32_t shared = shared_address(memory);
    asm volatile("" : "+r"(shared)); /* or it is read from a special register at every use */
    bool gathering = MODE != NF_BEST && l.gathering;
    if (threadIdx.x < SLOTS(W, stages)) {
        barrier_init(SLOT_ADDRESS(shared, filled, threadIdx.x), gathering ? LOADERS + 1 : 1);
        barrier_init(SLOT_ADDRESS(shared, stage_free, threadIdx.x), CONSUMER_WARPS);
    }
    if (threadIdx.x < SLOTS(W, queries)) {
        barrier_init(SLOT_ADDRESS(shared, queries_free, threadIdx.x), CONSUMER_WARPS);
        fence_for_async_proxy();
    }
    __syncthreads();
    int slices = SLICES ? SLICES : (l.job.queries.packed.pitch + SLICE - 1) / SLICE;
    int warpgroup =
        __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0); /* tells the compiler that it is uniform */
    if (warpgroup == 0) {
        shrink_registers<PRODUCER_REGISTERS>();
        if (gathering)
            produce<W, true>(&l, shared, slices);
        else if (threadIdx.x == 0)
            produce<W, false>(&l, shared, slices);
    } else {
        grow_registers<CONSUMER_REGISTERS>();
        consume<MODE, SLICES, W>(&l, {shared, warpgroup - 1, gathering, 0, 0}, ((W *)memory)->queues, slices);
    }
}

/* ---- Launching ---- */

bool nf_hopper_can_run(const nf_gpu *gpu, nf_variant variant, int slices) {
    int most = variant == NF_UNROLLED        ? 2
               : variant == NF_RESIDENT      ? 4
               : variant == NF_WIDE_RESIDENT ? 6
                                             : INT32_MAX;
    return gpu->hopper && gpu->shared_bytes >= (int)sizeof(even_rings) && slices <= most;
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

template <int SLICES, typename W = even_rings>
static nf_status launch_with(nf_device *device, const launch *l) {
    void (*const kernels[])(launch) = {
        shortlist_hopper<NF_BEST, SLICES, W>, shortlist_hopper<NF_MAXIMA, SLICES, W>,
        shortlist_hopper<NF_COLLECT, SLICES, W>, shortlist_hopper<NF_COLLECT_COARSE, 0, W>};
    auto kernel = kernels[kernel_mode(&l->job)];
    NF_CUDA(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(W)));
    NF_LAUNCH(device, kernel, nf_min(l->job.item_count, nf_gpu_of(device)->multiprocessors), THREADS,
              sizeof(W), *l);
    return NF_OK;
}

nf_status nf_launch_hopper(nf_device *device, const nf_shortlist *job, nf_variant variant) {
    launch l = {{},
                {},
                *job,
                variant != NF_STREAMED,
                is_gathered(&job->queries) || is_gathered(&job->candidates) || job->stride > 1};
    NF_TRY(map_codes(device, &job->queries, 1, ITEM_QUERIES, &l.query_map));
    NF_TRY(map_codes(device, &job->candidates, job->stride, TILE, &l.candidate_map));
    if (variant == NF_WIDE_RESIDENT) return launch_with<0, long_query_ring>(device, &l);
    if (variant != NF_UNROLLED) return launch_with<0>(device, &l);
    return job->queries.packed.pitch <= SLICE ? launch_with<1>(device, &l) : launch_with<2>(device, &l);
}
