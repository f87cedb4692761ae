/* The shortlist kernels' epilogue: what they keep of their scores, in each mode.
 *
 * mma.sync and wgmma lay out a warp's 16 queries alike. The four lanes of a quad share queries lane / 4 and
 * lane / 4 + 8, called its halves. Of each 8 candidates a lane holds two, so score 4 j + 2 half + e is
 * candidate 8 j + 2 (lane % 4) + e. Between select_open and select_close, a warp does this for each item:
 *
 *   select_fetch   starts reading what it needs to know of its queries; this may be done an item ahead
 *   select_begin   takes that up
 *   select_scores  sees 128 candidates, for as long as there are any
 *   select_merge   takes in what another warp has kept of the same queries, if it saw some of their
 * candidates select_end     writes what it has kept
 *
 * The scores include the product of the candidate's tail and the query's `tail_operand`. Coarse ones are bare
 * products. */
#ifndef NF_CUDA_NEAREST_EPILOGUE_CUH
#define NF_CUDA_NEAREST_EPILOGUE_CUH

#include <type_traits>

#include "cuda/nearest/shortlist.cuh"

enum { SELECT_SCORES = 64, QUEUE_LENGTH = 128 };

/* A warp's hits, held back in shared memory so that many go out at a time. */
typedef struct hit_queue {
    int32_t local_ids[QUEUE_LENGTH];
    uint32_t slots[QUEUE_LENGTH];
    float scores[QUEUE_LENGTH];
} hit_queue;

template <nf_shortlist_mode MODE>
struct selector;

template <nf_shortlist_mode MODE>
using score_type = std::conditional_t<MODE == NF_COLLECT_COARSE, int32_t, float>;

NF_DEVICE int quad_lane(void) {
    return threadIdx.x % 4;
}

/* Value v of a half's 32 is score 4 (v / 2) + 2 half + v % 2. */
template <typename T>
NF_DEVICE T value_of(const T *scores, int half, int v) {
    return scores[v / 2 * 4 + 2 * half + v % 2];
}

NF_DEVICE int candidate_of(int v) {
    return v / 2 * 8 + 2 * quad_lane() + v % 2;
}

/* What a selector knows of the lane's queries. */
typedef struct query_state {
    uint32_t
        tail_operand[2];  /* by half: bfloat16 2 (lane % 4) and the next, of the eight that multiply a tail */
    int32_t local_ids[2]; /* by half; -1 past the item's last query */
    float limits[2];      /* NF_COLLECT */
    int first_query;      /* half 0's place in the item */
    float square, residual; /* NF_BEST: of half lane % 2 */
} query_state;

/* `first` is the warp's first query. */
template <nf_shortlist_mode MODE>
NF_DEVICE query_state select_fetch(const nf_shortlist *job, const nf_item *item, int first) {
    const nf_packed *packed = &job->queries.packed;
    query_state state = {};
    state.first_query = first + threadIdx.x % WARP / 4;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int query = state.first_query + 8 * half;
        uint32_t slot = item->first_query + query;
        bool real = item->candidates && query < item->queries;
        int32_t local_id = state.local_ids[half] = !real             ? -1
                                                   : MODE == NF_BEST ? (int32_t)slot
                                                                     : local_id_at(&job->queries, slot);
        if (MODE >= NF_COLLECT) state.limits[half] = real ? job->limits[local_id] : INFINITY;
        /* With its own tail's halves swapped, a query adds its own bias too. */
        state.tail_operand[half] = quad_lane() == 0 ? BF16_ONES : quad_lane() == 1 ? BF16_ONE : 0;
        if (MODE == NF_BEST && real)
            state.tail_operand[half] = __ldg((const uint32_t *)&packed->tails[local_id] + (quad_lane() ^ 2));
    }
    int32_t row = quad_lane() % 2 ? state.local_ids[1] : state.local_ids[0];
    if (MODE == NF_BEST && row >= 0)
        state.square = __ldg(packed->squares + row), state.residual = __ldg(packed->residuals + row);
    return state;
}

/* ---- NF_BEST ----
 *
 * Tracking the best two scores and an index costs four comparisons a score. Instead, see a lane's candidates
 * as a grid of 8 classes by 4 runs by any number of blocks, and keep the best of each class, of each run,
 * and the best three blocks. Every contender lies where a contending class, run and block cross; usually
 * there is one of each.
 *
 * With the query's own bias added, a score is -|x' - c'|^2 / 2, and the best has the least bits as an
 * unsigned integer: Hopper compares three of those in one instruction. One that rounds above zero is
 * misordered only among its like, which are all contenders. */

template <>
struct selector<NF_BEST> {
    query_state state;
    nf_bound bound;
    uint32_t classes[2][8], runs[2][4], best[2][3];
    int32_t blocks[2][2];
};

NF_DEVICE uint32_t least_of(uint32_t a, uint32_t b, uint32_t c) {
    return __vimin3_u32(a, b, c);
}

NF_DEVICE void select_begin(selector<NF_BEST> *s, query_state state) {
    s->state = state;
#pragma unroll
    for (int half = 0; half < 2; half++) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            s->classes[half][i] = s->runs[half][i % 4] = s->best[half][i % 3] = UINT32_MAX;
            s->blocks[half][i % 2] = 0;
        }
    }
}

NF_DEVICE void note_block(selector<NF_BEST> *s, int half, uint32_t gap, int32_t block) {
    uint32_t *best = s->best[half];
    int32_t *blocks = s->blocks[half];
    blocks[1] = gap < best[0] ? blocks[0] : gap < best[1] ? block : blocks[1];
    blocks[0] = gap < best[0] ? block : blocks[0];
    best[2] = min(best[2], max(best[1], gap));
    best[1] = min(best[1], max(best[0], gap));
    best[0] = min(best[0], gap);
}

NF_DEVICE void select_scores(selector<NF_BEST> *s, const nf_shortlist *, const nf_item *, const float *scores,
                             int first_candidate) {
    int32_t block = first_candidate / SELECT_CANDIDATES;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t gaps[4][8], runs[4];
#pragma unroll
        for (int run = 0; run < 4; run++) {
            uint32_t *g = gaps[run];
#pragma unroll
            for (int c = 0; c < 8; c++) {
                g[c] = __float_as_uint(value_of(scores, half, 8 * run + c));
                if (run % 2) s->classes[half][c] = least_of(s->classes[half][c], gaps[run - 1][c], g[c]);
            }
            runs[run] = least_of(least_of(g[0], g[1], g[2]), least_of(g[3], g[4], g[5]), min(g[6], g[7]));
            s->runs[half][run] = min(s->runs[half][run], runs[run]);
        }
        note_block(s, half, min(least_of(runs[0], runs[1], runs[2]), runs[3]), block);
    }
}

/* The other's third block cannot come among the best two, and so needs no number. */
NF_DEVICE void select_merge(selector<NF_BEST> *s, const selector<NF_BEST> *other) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            s->classes[half][i] = min(s->classes[half][i], other->classes[half][i]);
            if (i < 4) s->runs[half][i] = min(s->runs[half][i], other->runs[half][i]);
            if (i < 3) note_block(s, half, other->best[half][i], other->blocks[half][i % 2]);
        }
    }
}

template <int COUNT>
NF_DEVICE uint32_t bits_within(const uint32_t (&gaps)[COUNT], uint32_t limit) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (gaps[i] <= limit) bits |= 1u << i;
    return bits;
}

NF_DEVICE void select_end(selector<NF_BEST> *s, const nf_shortlist *job, const nf_item *item) {
    /* Even lanes work out the limit of half 0, and odd lanes that of half 1. */
    int odd = quad_lane() % 2, quad = threadIdx.x % WARP & ~3;
    uint32_t best = min(odd ? s->best[1][0] : s->best[0][0],
                        __shfl_xor_sync(ALL_LANES, odd ? s->best[0][0] : s->best[1][0], 1));
    best = min(best, __shfl_xor_sync(ALL_LANES, best, 2));
    /* The query's bias is taken out and put back with some room, for the rounding that adding it caused. */
    float square = s->state.square, score = __uint_as_float(best) + square * (0.5f - NF_BOUND_SLACK);
    float limits =
        nf_score_limit(&s->bound, square, s->state.residual, score) - square * (0.5f + NF_BOUND_SLACK);
    if (job->rerank_all) limits = PADDING_BIAS / 2;

    /* Both halves' contenders go through the quad together: where each has one, its lane knows the label. */
    uint32_t marks[2], counts = 0;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t limit = __float_as_uint(__shfl_sync(ALL_LANES, limits, quad + half));
        marks[half] = bits_within(s->classes[half], limit) | bits_within(s->runs[half], limit) << 8 |
                      bits_within(s->best[half], limit) << 12;
        counts |= __popc(marks[half]) << 8 * half;
    }
    counts += __shfl_xor_sync(ALL_LANES, counts, 1);
    counts += __shfl_xor_sync(ALL_LANES, counts, 2);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int32_t row = s->state.local_ids[half];
        bool real = row >= 0, certain = (counts >> 8 * half & 0xff) == 3;
        int32_t label =
            item->first_candidate + candidate_at(s->blocks[half][0], 23 - __clz(marks[half] & 0xf00),
                                                 31 - __clz(marks[half] & 0xff), quad_lane());
        if (real && marks[half]) job->labels[row] = certain ? label : NEAR_TIE;
        if (real && !certain)
            job->near_ties[row - (int32_t)job->bucketing.first_query].lanes[quad_lane()] = {
                (uint32_t)s->blocks[half][0] << 8 | (marks[half] & 0xff),
                (uint32_t)s->blocks[half][1] << 8 | marks[half] >> 8};
    }
}

/* ---- NF_MAXIMA ---- */

template <>
struct selector<NF_MAXIMA> {
    query_state state;
    float classes[2][16];
};

NF_DEVICE void select_begin(selector<NF_MAXIMA> *s, query_state state) {
    s->state = state;
#pragma unroll
    for (int c = 0; c < 16; c++)
        s->classes[0][c] = s->classes[1][c] = -INFINITY;
}

NF_DEVICE void select_scores(selector<NF_MAXIMA> *s, const nf_shortlist *, const nf_item *,
                             const float *scores, int) {
#pragma unroll
    for (int v = 0; v < 32; v++) {
        s->classes[0][v % 16] = fmaxf(s->classes[0][v % 16], value_of(scores, 0, v));
        s->classes[1][v % 16] = fmaxf(s->classes[1][v % 16], value_of(scores, 1, v));
    }
}

NF_DEVICE void select_merge(selector<NF_MAXIMA> *s, const selector<NF_MAXIMA> *other) {
#pragma unroll
    for (int c = 0; c < 32; c++)
        s->classes[c / 16][c % 16] = fmaxf(s->classes[c / 16][c % 16], other->classes[c / 16][c % 16]);
}

NF_DEVICE void select_end(selector<NF_MAXIMA> *s, const nf_shortlist *job, const nf_item *item) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (s->state.local_ids[half] < 0) continue;
        uint4 *fours = (uint4 *)(job->maxima +
                                 ((int64_t)s->state.local_ids[half] * job->bucketing.pieces + item->piece) *
                                     MAXIMA_CLASSES);
        const float *own = s->classes[half];
#pragma unroll
        for (int i = 0; i < 4; i++)
            fours[4 * i + quad_lane()] =
                make_uint4(nf_float_key(own[4 * i]), nf_float_key(own[4 * i + 1]),
                           nf_float_key(own[4 * i + 2]), nf_float_key(own[4 * i + 3]));
    }
}

/* ---- NF_COLLECT ---- */

typedef struct collector {
    query_state state;
    hit_queue *queue;
    int queued;
} collector;

template <>
struct selector<NF_COLLECT> : collector {};

enum { FLUSH_ROUNDS = QUEUE_LENGTH / WARP };

/* A local id of -1 is skipped. A lane has all its atomics in flight before it waits for one. */
NF_DEVICE void append_hits(const nf_shortlist *job, const int32_t (&local_ids)[FLUSH_ROUNDS],
                           const int32_t (&rows)[FLUSH_ROUNDS], const float (&scores)[FLUSH_ROUNDS]) {
    uint32_t places[FLUSH_ROUNDS];
#pragma unroll
    for (int r = 0; r < FLUSH_ROUNDS; r++)
        places[r] = local_ids[r] < 0 ? UINT32_MAX : atomicAdd(&job->counts[local_ids[r]], 1);
#pragma unroll
    for (int r = 0; r < FLUSH_ROUNDS; r++)
        if (places[r] < (uint32_t)job->capacity)
            job->found[(int64_t)local_ids[r] * job->capacity + places[r]] =
                nf_neighbor_at(-scores[r], rows[r]);
}

template <typename T>
NF_DEVICE void flush_hits(collector *s, const nf_shortlist *job) {
    int32_t local_ids[FLUSH_ROUNDS], rows[FLUSH_ROUNDS];
    float scores[FLUSH_ROUNDS];
    __syncwarp();
#pragma unroll
    for (int r = 0, i = threadIdx.x % WARP; r < FLUSH_ROUNDS; r++, i += WARP) {
        local_ids[r] = i < s->queued ? s->queue->local_ids[i] : -1;
        rows[r] = i < s->queued ? local_id_at(&job->candidates, s->queue->slots[i]) : 0;
        scores[r] = i < s->queued ? s->queue->scores[i] : 0;
        if constexpr (std::is_integral_v<T>) {
            float step = job->candidates.packed.step;
            scores[r] = fmaf(scores[r], step * step, bias_of(job, rows[r]));
        }
    }
    __syncwarp();
    s->queued = 0;
    append_hits(job, local_ids, rows, scores);
    if (!job->bucketing.triangular) return;
        /* The pair also serves the candidate, whose local id is its row. */
#pragma unroll
    for (int r = 0; r < FLUSH_ROUNDS; r++) {
        scores[r] = scores[r] - bias_of(job, rows[r]) + bias_of(job, max(local_ids[r], 0));
        if ((scores[r] < job->limits[rows[r]]) | (local_ids[r] < 0) | (local_ids[r] == rows[r])) rows[r] = -1;
    }
    append_hits(job, rows, local_ids, scores);
}

NF_DEVICE void select_begin(collector *s, query_state state) {
    s->state = state;
}

/* Value v by a tree of selects: indexing registers at run time would move them all to local memory. */
template <int COUNT, typename T>
NF_DEVICE T pick_value(const T *scores, int half, int v, int first) {
    if constexpr (COUNT == 1) {
        return value_of(scores, half, first);
    } else {
        T low = pick_value<COUNT / 2>(scores, half, v, first);
        T high = pick_value<COUNT / 2>(scores, half, v, first + COUNT / 2);
        return v & COUNT / 2 ? high : low;
    }
}

/* Bit 31 - v for each of the lane's values whose candidate is not before `query`. */
NF_DEVICE uint32_t from_diagonal(int query) {
    int before = query / 8 * 2 + min(max(query % 8 - 2 * quad_lane(), 0), 2);
    return __funnelshift_rc(UINT32_MAX, 0, before);
}

/* Queues the lane's values that are not `below`, which has bit 31 - v for value v. */
template <typename T>
NF_DEVICE void queue_hits(collector *s, const nf_shortlist *job, const nf_item *item, const T *scores,
                          int first_candidate, const uint32_t (&below)[2]) {
    if (!__any_sync(ALL_LANES, ~(below[0] & below[1]))) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t hits = ~below[half];
        if (job->bucketing.triangular && first_candidate == 0 && item->first_candidate == item->first_query)
            hits &= from_diagonal(s->state.first_query + 8 * half);
        for (unsigned lanes; (lanes = __ballot_sync(ALL_LANES, hits));) {
            if (s->queued > QUEUE_LENGTH - WARP) flush_hits<T>(s, job);
            int v = __clz(hits), place = s->queued + __popc(lanes & ((1u << threadIdx.x % WARP) - 1));
            float score = (float)pick_value<32>(scores, half, v, 0);
            if (hits) {
                s->queue->local_ids[place] = s->state.local_ids[half];
                s->queue->slots[place] = item->first_candidate + first_candidate + candidate_of(v);
                s->queue->scores[place] = score;
                hits ^= 0x80000000u >> v;
            }
            s->queued += __popc(lanes);
        }
    }
}

/* Shifting in the sign of score - limit takes one integer operation a score. */
NF_DEVICE void select_scores(selector<NF_COLLECT> *s, const nf_shortlist *job, const nf_item *item,
                             const float *scores, int first_candidate) {
    uint32_t below[2] = {0, 0};
#pragma unroll
    for (int v = 0; v < 32; v++) {
        below[0] = __funnelshift_l(__float_as_uint(value_of(scores, 0, v) - s->state.limits[0]), below[0], 1);
        below[1] = __funnelshift_l(__float_as_uint(value_of(scores, 1, v) - s->state.limits[1]), below[1], 1);
    }
    queue_hits(s, job, item, scores, first_candidate, below);
}

NF_DEVICE void select_end(collector *, const nf_shortlist *, const nf_item *) {
}

/* ---- NF_COLLECT_COARSE. One addition takes off both the bias and the limit. ---- */

template <>
struct selector<NF_COLLECT_COARSE> : collector {
    float step;
    int32_t limits[2];
};

NF_DEVICE void select_begin(selector<NF_COLLECT_COARSE> *s, query_state state) {
    s->state = state;
    s->limits[0] = in_squared_steps(state.limits[0], s->step, GREATEST_COARSE_LIMIT);
    s->limits[1] = in_squared_steps(state.limits[1], s->step, GREATEST_COARSE_LIMIT);
}

/* Brings the biases of a tile into L1, while it is being multiplied. */
NF_DEVICE void prefetch_biases(const nf_shortlist *job, const nf_item *item, int first_candidate) {
    int candidate = first_candidate + threadIdx.x % WARP * 8;
    if (candidate < item->candidates)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(job->biases + item->first_candidate + candidate));
}

NF_DEVICE void select_scores(selector<NF_COLLECT_COARSE> *s, const nf_shortlist *job, const nf_item *item,
                             const int32_t *products, int first_candidate) {
    if (first_candidate >= item->candidates) return;
    const int4 *fours = (const int4 *)(job->biases + item->first_candidate + first_candidate) + quad_lane();
    uint32_t below[2] = {0, 0};
#pragma unroll
    for (int first = 0; first < 32; first += 4) {
        int4 four = __ldg(fours + first);
        const int32_t biases[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int v = first; v < first + 4; v++) {
            below[0] = __funnelshift_l(value_of(products, 0, v) - biases[v % 4] - s->limits[0], below[0], 1);
            below[1] = __funnelshift_l(value_of(products, 1, v) - biases[v % 4] - s->limits[1], below[1], 1);
        }
    }
    queue_hits(s, job, item, products, first_candidate, below);
}

template <nf_shortlist_mode MODE>
NF_DEVICE void select_open(selector<MODE> *s, const nf_shortlist *job, hit_queue *queue) {
    if constexpr (MODE == NF_BEST) s->bound = bound_of(&job->candidates.packed, NF_EUCLIDEAN);
    if constexpr (MODE >= NF_COLLECT) s->queue = queue, s->queued = 0;
    if constexpr (MODE == NF_COLLECT_COARSE) s->step = job->candidates.packed.step;
}

template <nf_shortlist_mode MODE>
NF_DEVICE void select_close(selector<MODE> *s, const nf_shortlist *job) {
    if constexpr (MODE >= NF_COLLECT) flush_hits<score_type<MODE>>(s, job);
}

#endif
