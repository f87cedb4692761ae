/* The shortlist kernel for every card from sm_75 on: ldmatrix and mma.sync, over a ring of stages.
 *
 * A block takes one item. It has two groups of four warps, and each group takes 128 candidates of a
 * tile. A warp multiplies them by 32 queries. Tiles of 64 by 64 would read a fifth less of shared memory, but
 * the epilogue's state for twice the queries does not fit the registers.
 *
 * Copies run whole stages ahead of the products, and fragments a few products ahead, across barriers too. */
#include "cuda/nearest/epilogue.cuh"
#include "cuda/nearest/heuristics.cuh"
#include "cuda/nearest/stage_ring.cuh"

enum { BANDS = 2, PAIRS = SELECT_CANDIDATES / 16 };

/* The ring of stages follows it. */
template <nf_shortlist_mode MODE>
struct __align__(128) workspace {
    float biases[2][TILE]; /* of even and odd tiles, by bias_place */
    hit_queue queues[MODE >= NF_COLLECT ? THREADS / WARP : 1];
};

NF_DEVICE int first_query_of(int band) {
    return (threadIdx.x % GROUP / WARP * BANDS + band) * 16;
}

/* Of the tile. */
NF_DEVICE int first_candidate_of_group(void) {
    return threadIdx.x / GROUP * SELECT_CANDIDATES;
}

/* ---- Products ----
 *
 * A step is 32 bytes of each row. A turn multiplies one step of the warp's queries by 16 candidates. */

enum { TURNS_AHEAD = NF_TURING ? 1 : 3 };

/* Copies are started this many at a time, since one that follows an ldmatrix costs three more instructions.
 */
enum { BURST = NF_TURING ? 16 : 4 };

typedef struct fragments {
    uint32_t queries[2][BANDS][4], candidates[TURNS_AHEAD + 1][4];
    uint32_t query_address, candidate_address; /* of the lane's rows in step 0 of the stage being read */
} fragments;

NF_DEVICE void load_matrices(uint32_t (&matrices)[4], uint32_t address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
                 : "r"(address)
                 : "memory");
}

template <typename L>
NF_DEVICE void load_turn(fragments *f, int turn) {
    int step = turn / PAIRS, pair = turn % PAIRS;
#pragma unroll
    for (int band = 0; pair == 0 && band < BANDS; band++)
        load_matrices(f->queries[step % 2][band], (f->query_address ^ step * 32) + band * 16 * L::ROW_BYTES);
    load_matrices(f->candidates[turn % (TURNS_AHEAD + 1)],
                  (f->candidate_address ^ step * 32) + pair * 16 * L::ROW_BYTES);
}

template <typename L>
NF_DEVICE void open_fragments(fragments *f, uint32_t ring) {
    int lane = threadIdx.x % WARP;
    f->query_address = ring + L::place(first_query_of(0) + lane % 16, lane / 16);
    f->candidate_address =
        ring + L::place(ITEM_QUERIES + first_candidate_of_group() + lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int turn = 0; turn < TURNS_AHEAD; turn++)
        load_turn<L>(f, turn);
}

NF_DEVICE void multiply(float *sums, const uint32_t (&a)[4], const uint32_t *b) {
    mma_f16(sums, a, b[0], b[1]);
}

NF_DEVICE void multiply(int32_t *sums, const uint32_t (&a)[4], const uint32_t *b) {
    mma_s8(sums, a, b[0], b[1]);
}

template <typename T>
NF_DEVICE void multiply_turn(T (&scores)[BANDS][SELECT_SCORES], const fragments *f, int turn) {
#pragma unroll
    for (int i = 0; i < 2 * BANDS; i++) {
        int band = i / 2, eight = band ? 1 - i % 2 : i % 2; /* neighbours share an operand */
        multiply(&scores[band][turn % PAIRS * 8 + 4 * eight], f->queries[turn / PAIRS % 2][band],
                 &f->candidates[turn % (TURNS_AHEAD + 1)][2 * eight]);
    }
}

/* Multiplies one stage while it fills another. `before_barrier` may write what the block reads after. */
template <typename L, typename T, typename Write>
NF_DEVICE void multiply_stage(T (&scores)[BANDS][SELECT_SCORES], fragments *f, stage_ring<L> *ring,
                              const nf_shortlist *job, Write before_barrier) {
    constexpr int TURNS = L::ROW_BYTES / 32 * PAIRS;
    static_assert(L::ROUNDS + TURNS_AHEAD <= TURNS && TURNS % (TURNS_AHEAD + 1) == 0, "turns must line up");
    held_chunks<L> held;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
        if (turn + TURNS_AHEAD == TURNS) {
            before_barrier();
            finish_stage(ring, job, &held);
            await_stage(ring);
            /* The stage just read is the next to be filled. */
            int apart = following_stage(ring) - ring->filling;
            f->query_address += apart;
            f->candidate_address += apart;
        }
        load_turn<L>(f, (turn + TURNS_AHEAD) % TURNS);
#pragma unroll
        for (int round = turn; turn % BURST == 0 && round < min(turn + BURST, L::ROUNDS); round++)
            start_round(ring, job, &held, round);
        if (NF_TURING && turn == 0) __syncwarp(); /* or the loads are put off until they are needed */
        multiply_turn(scores, f, turn);
    }
}

/* ---- Selecting ---- */

/* Of the candidate at the thread's place in the tile that begins at `first`. */
NF_DEVICE float own_bias(const nf_shortlist *job, const nf_item *item, int first) {
    if ((int)threadIdx.x >= item->candidates - first) return PADDING_BIAS;
    uint32_t slot = (item->first_candidate + first + threadIdx.x) * job->stride;
    return bias_of(job, row_in(&job->candidates, local_id_at(&job->candidates, slot)));
}

/* What Hopper's product of tails adds. Turing has no bfloat16, and on later cards this is no slower. */
template <nf_shortlist_mode MODE>
NF_DEVICE void add_biases(float (&scores)[SELECT_SCORES], const query_state *state, const float *biases) {
    float squares[2];
#pragma unroll
    for (int half = 0; MODE == NF_BEST && half < 2; half++)
        squares[half] = __shfl_sync(ALL_LANES, state->square, half, 2);
#pragma unroll
    for (int first = 0; first < 32; first += 4) {
        float4 four = ((const float4 *)biases)[first + quad_lane()];
        const float own[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float *score = &scores[2 * first + i];
            *score += own[i / 4 * 2 + i % 2];
            if (MODE == NF_BEST) *score = fmaf(squares[i / 2 % 2], -0.5f, *score);
        }
    }
}

/* The second group hands what it has kept to the first, through `room`. */
template <nf_shortlist_mode MODE>
NF_DEVICE void merge_groups(selector<MODE> *s, char *room) {
    selector<MODE> *other = (selector<MODE> *)room + threadIdx.x % GROUP;
    __syncthreads();
    s->state = {};
    if (threadIdx.x >= GROUP) *other = *s;
    __syncthreads();
    if (threadIdx.x < GROUP) select_merge(s, other);
}

template <typename L, nf_shortlist_mode MODE>
static __global__ void __launch_bounds__(THREADS, 1)
    shortlist_portable(const __grid_constant__ nf_shortlist job, int stages) {
    extern __shared__ __align__(128) char memory[];
    workspace<MODE> *shared = (workspace<MODE> *)memory;
    nf_item item = item_at(&job, blockIdx.x);
    if (item.candidates == 0) return;
    stage_ring<L> ring;
    open_ring(&ring, &job, &item, shared_address(shared + 1), stages);
    selector<MODE> selectors[BANDS] = {};
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
        if (MODE >= NF_COLLECT) select_open(&selectors[band], &job, &shared->queues[threadIdx.x / WARP]);
        select_begin(&selectors[band], select_fetch<MODE>(&job, &item, first_query_of(band)));
    }
    fragments f;
    await_stage(&ring);
    open_fragments<L>(&f, shared_address(shared + 1));

    for (uint32_t first = 0; first < (uint32_t)item.candidates; first += TILE) {
        score_type<MODE> scores[BANDS][SELECT_SCORES] = {};
        float *biases = shared->biases[first / TILE % 2];
        float bias = MODE == NF_COLLECT_COARSE ? 0 : own_bias(&job, &item, first);
        if (MODE == NF_COLLECT_COARSE) prefetch_biases(&job, &item, first);
#pragma unroll 1
        for (int byte = 0; byte < row_bytes(&job); byte += L::ROW_BYTES)
            multiply_stage(scores, &f, &ring, &job, [=] {
                if (MODE != NF_COLLECT_COARSE) biases[bias_place(threadIdx.x)] = bias;
            });
#pragma unroll
        for (int band = 0; band < BANDS; band++) {
            selector<MODE> *s = &selectors[band];
            if constexpr (MODE != NF_COLLECT_COARSE)
                add_biases<MODE>(scores[band], &s->state, biases + first_candidate_of_group());
            select_scores(s, &job, &item, scores[band], first + first_candidate_of_group());
            if constexpr (MODE >= NF_COLLECT) selectors[1 - band].queued = s->queued; /* they share a queue */
        }
    }
    await_copies<0>();
#pragma unroll
    for (int band = 0; MODE < NF_COLLECT && band < BANDS; band++) {
        if constexpr (MODE < NF_COLLECT) merge_groups(&selectors[band], (char *)(shared + 1));
        if (threadIdx.x >= GROUP) continue;
        /* Reading these again leaves their registers to the products. */
        select_open(&selectors[band], &job, NULL);
        selectors[band].state = select_fetch<MODE>(&job, &item, first_query_of(band));
        select_end(&selectors[band], &job, &item);
    }
    select_close(&selectors[0], &job);
}

/* ---- Launching ---- */

template <typename L, nf_shortlist_mode MODE>
static int stages_that_fit(const nf_gpu *gpu) {
    return (int)nf_min((gpu->shared_bytes - (int)sizeof(workspace<MODE>)) / L::STAGE_BYTES, MOST_STAGES);
}

template <typename L, nf_shortlist_mode MODE>
static nf_status launch(nf_device *device, const nf_shortlist *job) {
    auto kernel = shortlist_portable<L, MODE>;
    int stages = stages_that_fit<L, MODE>(nf_gpu_of(device));
    int bytes = (int)sizeof(workspace<MODE>) + stages * L::STAGE_BYTES;
    NF_CUDA(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         nf_gpu_of(device)->shared_bytes));
    NF_LAUNCH(device, kernel, job->item_count, THREADS, bytes, *job, stages);
    return NF_OK;
}

/* Wide stages need half the barriers, and are taken where three fit. Two narrow ones fit on any card. */
template <nf_shortlist_mode MODE>
static nf_status launch_mode(nf_device *device, const nf_shortlist *job) {
    typedef layout<128, MODE != NF_BEST> wide;
    typedef layout<64, MODE != NF_BEST> narrow;
    static_assert(sizeof(workspace<MODE>) + 2 * narrow::STAGE_BYTES <= LEAST_SHARED_BYTES, "");
    return stages_that_fit<wide, MODE>(nf_gpu_of(device)) >= 3 ? launch<wide, MODE>(device, job)
                                                               : launch<narrow, MODE>(device, job);
}

nf_status nf_launch_portable(nf_device *device, const nf_shortlist *job) {
    switch (kernel_mode(job)) {
    case NF_BEST: return launch_mode<NF_BEST>(device, job);
    case NF_MAXIMA: return launch_mode<NF_MAXIMA>(device, job);
    case NF_COLLECT: return launch_mode<NF_COLLECT>(device, job);
    default: return launch_mode<NF_COLLECT_COARSE>(device, job);
    }
}
