/* The portable kernel's ring of stages in shared memory, which the whole block fills.
 *
 * A stage holds the same few bytes of every row: an item's queries, and then a tile of its candidates. In
 * each round of filling it, a thread copies one chunk of 16 bytes. */
#ifndef NF_CUDA_NEAREST_STAGE_RING_CUH
#define NF_CUDA_NEAREST_STAGE_RING_CUH

#include "cuda/nearest/shortlist.cuh"

enum { GROUP = SELECT_CANDIDATES, THREADS = 2 * GROUP, TILE = 2 * SELECT_CANDIDATES, MOST_STAGES = 4 };

/* Unless it GATHERS, slots are rows, which spares the registers that would hold them. */
template <int BYTES, bool GATHERING>
struct layout {
    static constexpr bool GATHERS = GATHERING;
    static constexpr int ROW_BYTES = BYTES, CHUNKS = BYTES / 16, STAGE_BYTES = (ITEM_QUERIES + TILE) * BYTES;
    static constexpr int ROUND_ROWS = THREADS / CHUNKS, QUERY_ROUNDS = ITEM_QUERIES / ROUND_ROWS,
                         ROUNDS = QUERY_ROUNDS + TILE / ROUND_ROWS;

    /* Swizzled, so that the same chunk of eight rows lies in all 32 banks. */
    NF_DEVICE uint32_t place(uint32_t row, uint32_t chunk) {
        return row * BYTES + (chunk ^ row / (8 / CHUNKS) % CHUNKS) * 16;
    }
};

template <typename L>
struct stage_ring {
    uint32_t own;            /* the address of the thread's chunk in round 0 of stage 0 */
    int stages;              /* 2 to MOST_STAGES */
    int filling;             /* the offset of that stage */
    int byte;                /* of each row, at which that stage begins */
    nf_item rest;            /* of the item, from that stage's tile on */
    bool queries_stay;       /* a lap of the ring is whole tiles, so a stage always holds the same queries */
    int query_bytes;         /* of each row, that are still to be copied: all or none */
    int32_t rows[L::ROUNDS]; /* past a side's end they repeat its last, whose scores are ignored */
};

/* Turing has no asynchronous copies, so a stage waits in registers while another is multiplied. */
template <typename L>
struct held_chunks {
    uint4 chunks[L::ROUNDS];
};

NF_DEVICE int row_bytes(const nf_shortlist *job) {
    return job->queries.packed.pitch * (int)sizeof(__half);
}

template <typename L, int COUNT>
NF_DEVICE void find_rows(int32_t *rows, const nf_side *side, uint32_t first, int count, int stride) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        rows[i] = (first + min(i * L::ROUND_ROWS + (int)threadIdx.x / L::CHUNKS, count - 1)) * stride;
    if (side->by_slot) return;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        rows[i] = row_in(side, local_id_at(side, rows[i]));
}

template <typename L>
NF_DEVICE void find_candidates(stage_ring<L> *r, const nf_shortlist *job) {
    if constexpr (L::GATHERS)
        find_rows<L, L::ROUNDS - L::QUERY_ROUNDS>(r->rows + L::QUERY_ROUNDS, &job->candidates,
                                                  r->rest.first_candidate, r->rest.candidates, job->stride);
}

template <typename L>
NF_DEVICE int own_byte(const stage_ring<L> *r) {
    return r->byte + threadIdx.x % L::CHUNKS * 16;
}

template <typename L>
NF_DEVICE bool has_round(const stage_ring<L> *r, int round) {
    return round >= L::QUERY_ROUNDS || own_byte(r) < r->query_bytes;
}

template <typename L>
NF_DEVICE uint32_t address_of(const stage_ring<L> *r, int round) {
    return r->own + r->filling + round * THREADS * 16;
}

/* Left to the compiler, every row's address would be held in registers. */
NF_DEVICE const char *rows_past(const char *from, uint32_t rows, uint32_t pitch) {
    asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(from) : "r"(rows), "r"(pitch));
    return from;
}

/* Past the end of a row, or of the item, it copies zeros. */
template <typename L>
NF_DEVICE void start_round(const stage_ring<L> *r, const nf_shortlist *job, held_chunks<L> *held, int round) {
    bool queries = round < L::QUERY_ROUNDS;
    const char *from = (const char *)(queries ? job->queries : job->candidates).packed.codes + own_byte(r);
    bool present = own_byte(r) < (r->rest.candidates > 0 ? row_bytes(job) : 0);
    if (L::GATHERS) {
        from = rows_past(from, r->rows[round], row_bytes(job));
    } else {
        int own = threadIdx.x / L::CHUNKS,
            later = (queries ? round : round - L::QUERY_ROUNDS) * L::ROUND_ROWS;
        from += (uint64_t)((queries ? r->rest.first_query : r->rest.first_candidate) + own) * row_bytes(job);
        from = rows_past(from, later, row_bytes(job));
        present &= later < (queries ? r->rest.queries : r->rest.candidates) - own;
    }
    if (NF_TURING)
        held->chunks[round] = has_round(r, round) && present ? __ldcg((const uint4 *)from) : uint4{};
    else if (has_round(r, round))
        start_copy(address_of(r, round), from, present);
}

template <typename L>
NF_DEVICE int following_stage(const stage_ring<L> *r) {
    return r->filling + L::STAGE_BYTES == r->stages * L::STAGE_BYTES ? 0 : r->filling + L::STAGE_BYTES;
}

/* Follows a stage's last round, and turns to the next stage. */
template <typename L>
NF_DEVICE void finish_stage(stage_ring<L> *r, const nf_shortlist *job, const held_chunks<L> *held) {
#pragma unroll
    for (int round = 0; NF_TURING && round < L::ROUNDS; round++)
        if (has_round(r, round))
            *(uint4 *)__cvta_shared_to_generic(address_of(r, round)) = held->chunks[round];
    commit_copies();
    r->filling = following_stage(r);
    r->byte += L::ROW_BYTES;
    if (r->byte < row_bytes(job)) return;
    if (r->filling == 0 && r->queries_stay) r->query_bytes = 0;
    r->byte = 0;
    r->rest.first_candidate += TILE;
    r->rest.candidates -= TILE;
    if (r->rest.candidates > 0) find_candidates(r, job);
}

/* Starts filling all the stages but one. */
template <typename L>
NF_DEVICE void open_ring(stage_ring<L> *r, const nf_shortlist *job, const nf_item *item, uint32_t address,
                         int stages) {
    int slices = (row_bytes(job) - 1) / L::ROW_BYTES + 1;
    address += L::place(threadIdx.x / L::CHUNKS, threadIdx.x % L::CHUNKS);
    *r = {address, stages, 0, 0, *item, stages % slices == 0, slices * L::ROW_BYTES, {}};
    if constexpr (L::GATHERS)
        find_rows<L, L::QUERY_ROUNDS>(r->rows, &job->queries, item->first_query, item->queries, 1);
    find_candidates(r, job);
#pragma unroll 1
    for (int stage = 1; stage < stages; stage++) {
        held_chunks<L> held;
#pragma unroll
        for (int round = 0; round < L::ROUNDS; round++)
            start_round(r, job, &held, round);
        finish_stage(r, job, &held);
    }
}

/* Waits until the oldest stage under way is full, and the whole block has read the one before it. */
template <typename L>
NF_DEVICE void await_stage(const stage_ring<L> *r) {
    await_copies<MOST_STAGES - 2>();
    if (r->stages <= 3) await_copies<1>();
    if (r->stages <= 2) await_copies<0>();
    __syncthreads();
}

#endif
