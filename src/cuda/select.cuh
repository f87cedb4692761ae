/* What the shortlist kernels keep of their scores, in each mode.
 *
 * mma.sync and wgmma lay out a warp's 16 queries alike. The four lanes of a quad share queries lane / 4 and
 * lane / 4 + 8, called its halves. Of each 8 candidates a lane holds two, so score 4 j + 2 half + e is
 * candidate 8 j + 2 (lane % 4) + e. A selector sees 128 candidates at a time:
 *
 *   select_begin   before an item's first scores     select_scores  for each 128 candidates
 *   select_idle    while the tensor cores are busy   select_end     after the item's last scores
 *   select_close   before the kernel ends
 */
#ifndef NF_CUDA_SELECT_CUH
#define NF_CUDA_SELECT_CUH

#include <float.h>

#include "cuda/shortlist.cuh"

enum { SELECT_SCORES = 64, QUEUE_LENGTH = 128 };

/* A warp's finds, held back in shared memory so that they go out 32 at a time. */
typedef struct find_queue {
    int32_t seats[QUEUE_LENGTH];
    uint32_t slots[QUEUE_LENGTH];
    float scores[QUEUE_LENGTH];
} find_queue;

template <nf_shortlist_mode MODE>
struct selector;

NF_DEVICE int quad_lane(void) {
    return threadIdx.x % 4;
}

/* The seat of one of the lane's queries, or -1 past the item's last. `first` is the warp's first query. */
NF_DEVICE int32_t seat_of_half(const nf_shortlist *job, const nf_item *item, int first, int half) {
    int query = first + threadIdx.x % WARP / 4 + 8 * half;
    return query < item->queries ? seat_at(&job->queries, item->first_query + query) : -1;
}

/* Value v of a half's 32 is score 4 (v / 2) + 2 half + v % 2. */
NF_DEVICE float value_of(const float *scores, int half, int v) {
    return scores[v / 2 * 4 + 2 * half + v % 2];
}

NF_DEVICE int candidate_of(int v) {
    return v / 2 * 8 + 2 * quad_lane() + v % 2;
}

NF_DEVICE void add_biases(float *scores, const float *biases) {
#pragma unroll
    for (int j = 0; j < SELECT_SCORES / 4; j++) {
        float2 pair = *(const float2 *)(biases + candidate_of(2 * j));
        scores[4 * j] += pair.x, scores[4 * j + 1] += pair.y;
        scores[4 * j + 2] += pair.x, scores[4 * j + 3] += pair.y;
    }
}

/* ---- NF_BEST ----
 *
 * Tracking the best two scores and an index costs four comparisons a score. Instead, see a lane's candidates
 * as a solid of 8 classes by 4 runs by any number of blocks, and keep the best of each class, of each run,
 * and the best three blocks. Every contender lies where a contending class, run and block cross; usually
 * there is one of each.
 *
 * Scores are turned into gaps, |x'|^2 / 2 - score, whose bits order as integers: Hopper compares three of
 * those in one instruction. A gap that rounds below zero is misordered only among its like, which are all
 * contenders. */

template <>
struct selector<NF_BEST> {
    int32_t classes[2][8], runs[2][4];
    int32_t best[2][3], blocks[2][2];
    float half_squares[2], residual; /* the residual of half lane % 2 */
    nf_extremes extremes;
};

enum { NO_GAP = 0x7f800000 };

NF_DEVICE int32_t least_of(int32_t a, int32_t b, int32_t c) {
    return __vimin3_s32(a, b, c);
}

NF_DEVICE void select_begin(selector<NF_BEST> *s, const nf_shortlist *job, const nf_item *item, int first) {
    s->extremes = *job->candidates.packed.extremes;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int32_t row = max(seat_of_half(job, item, first, half), 0);
        s->half_squares[half] = -job->queries.packed.biases[row];
        if (half == quad_lane() % 2) s->residual = job->queries.packed.residuals[row];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            s->classes[half][i] = s->runs[half][i % 4] = s->best[half][i % 3] = NO_GAP;
            s->blocks[half][i % 2] = 0;
        }
    }
}

NF_DEVICE void select_scores(selector<NF_BEST> *s, const nf_shortlist *, const nf_item *, const float *scores,
                             int first_candidate) {
    int32_t block = first_candidate / SELECT_CANDIDATES;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int32_t gaps[4][8], runs[4], *best = s->best[half], *blocks = s->blocks[half];
#pragma unroll
        for (int run = 0; run < 4; run++) {
            int32_t *g = gaps[run];
#pragma unroll
            for (int c = 0; c < 8; c++) {
                g[c] = __float_as_int(s->half_squares[half] - value_of(scores, half, 8 * run + c));
                if (run % 2) s->classes[half][c] = least_of(s->classes[half][c], gaps[run - 1][c], g[c]);
            }
            runs[run] = least_of(least_of(g[0], g[1], g[2]), least_of(g[3], g[4], g[5]), min(g[6], g[7]));
            s->runs[half][run] = min(s->runs[half][run], runs[run]);
        }
        int32_t gap = min(least_of(runs[0], runs[1], runs[2]), runs[3]);
        blocks[1] = gap < best[0] ? blocks[0] : gap < best[1] ? block : blocks[1];
        blocks[0] = gap < best[0] ? block : blocks[0];
        best[2] = min(best[2], max(best[1], gap));
        best[1] = min(best[1], max(best[0], gap));
        best[0] = min(best[0], gap);
    }
}

template <int COUNT>
NF_DEVICE uint32_t bits_within(const int32_t (&gaps)[COUNT], int32_t limit) {
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (gaps[i] <= limit) bits |= 1u << i;
    return bits;
}

NF_DEVICE void select_end(selector<NF_BEST> *s, const nf_shortlist *job, const nf_item *item, int first) {
    /* Even lanes work out the limit of half 0, and odd lanes that of half 1. */
    int odd = quad_lane() % 2, quad = threadIdx.x % WARP & ~3;
    int32_t best = min(odd ? s->best[1][0] : s->best[0][0],
                       __shfl_xor_sync(ALL_LANES, odd ? s->best[0][0] : s->best[1][0], 1));
    best = min(best, __shfl_xor_sync(ALL_LANES, best, 2));
    nf_bound bound = bound_of(s->extremes, job->candidates.packed.pitch, NF_EUCLIDEAN);
    float half_square = odd ? s->half_squares[1] : s->half_squares[0];
    float limits = half_square -
                   nf_score_limit(&bound, 2 * half_square, s->residual, half_square - __int_as_float(best));
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int32_t limit =
            __float_as_int(job->doubt_all ? FLT_MAX : __shfl_sync(ALL_LANES, limits, quad + half));
        uint32_t classes = bits_within(s->classes[half], limit), runs = bits_within(s->runs[half], limit);
        uint32_t blocks = bits_within(s->best[half], limit);
        uint32_t contending = __ballot_sync(ALL_LANES, blocks) >> quad & 15;
        uint32_t crowded =
            __ballot_sync(ALL_LANES, __popc(classes | runs << 8 | blocks << 12) > 3) >> quad & 15;
        int32_t row = seat_of_half(job, item, first, half);
        if (row < 0) continue;
        if (crowded || (contending & (contending - 1))) {
            job->doubts[row - job->grouping.first_query].lanes[quad_lane()] = {
                (uint32_t)s->blocks[half][0] << 8 | classes,
                (uint32_t)s->blocks[half][1] << 8 | blocks << 4 | runs};
            if (quad_lane() == 0) job->labels[row] = IN_DOUBT;
        } else if (blocks) {
            job->labels[row] = item->first_candidate + candidate_at(s->blocks[half][0], __ffs(runs) - 1,
                                                                    __ffs(classes) - 1, quad_lane());
        }
    }
}

/* ---- NF_MAXIMA ---- */

template <>
struct selector<NF_MAXIMA> {
    float classes[2][16];
    int32_t seats[2];
};

NF_DEVICE void select_begin(selector<NF_MAXIMA> *s, const nf_shortlist *job, const nf_item *item, int first) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        s->seats[half] = seat_of_half(job, item, first, half);
#pragma unroll
        for (int c = 0; c < 16; c++)
            s->classes[half][c] = -INFINITY;
    }
}

NF_DEVICE void select_scores(selector<NF_MAXIMA> *s, const nf_shortlist *, const nf_item *,
                             const float *scores, int) {
#pragma unroll
    for (int v = 0; v < 32; v++) {
        s->classes[0][v % 16] = fmaxf(s->classes[0][v % 16], value_of(scores, 0, v));
        s->classes[1][v % 16] = fmaxf(s->classes[1][v % 16], value_of(scores, 1, v));
    }
}

NF_DEVICE void select_end(selector<NF_MAXIMA> *s, const nf_shortlist *job, const nf_item *item, int) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        if (s->seats[half] < 0) continue;
        uint4 *fours =
            (uint4 *)(job->maxima +
                      ((int64_t)s->seats[half] * job->grouping.pieces + item->piece) * MAXIMA_CLASSES);
        const float *own = s->classes[half];
#pragma unroll
        for (int i = 0; i < 4; i++)
            fours[4 * i + quad_lane()] =
                make_uint4(nf_float_key(own[4 * i]), nf_float_key(own[4 * i + 1]),
                           nf_float_key(own[4 * i + 2]), nf_float_key(own[4 * i + 3]));
    }
}

/* ---- NF_COLLECT ---- */

template <>
struct selector<NF_COLLECT> {
    find_queue *queue;
    int queued;
    int32_t seats[2];
    float limits[2];
};

NF_DEVICE void flush_finds(selector<NF_COLLECT> *s, const nf_shortlist *job) {
    __syncwarp();
#pragma unroll 1
    for (int i = threadIdx.x % WARP; i < s->queued; i += WARP) {
        int64_t seat = s->queue->seats[i];
        int32_t row = seat_at(&job->candidates, s->queue->slots[i]);
        uint32_t place = atomicAdd(&job->counts[seat], 1);
        if (place < (uint32_t)job->capacity)
            job->found[seat * job->capacity + place] = nf_neighbor_at(-s->queue->scores[i], row);
    }
    __syncwarp();
    s->queued = 0;
}

NF_DEVICE void select_begin(selector<NF_COLLECT> *s, const nf_shortlist *job, const nf_item *item,
                            int first) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        s->seats[half] = seat_of_half(job, item, first, half);
        s->limits[half] = s->seats[half] < 0 ? INFINITY : job->limits[s->seats[half]];
    }
}

/* Value v by a tree of selects: indexing registers at run time would move them all to local memory. */
template <int COUNT>
NF_DEVICE float pick_value(const float *scores, int half, int v, int first) {
    if constexpr (COUNT == 1) {
        return value_of(scores, half, first);
    } else {
        float low = pick_value<COUNT / 2>(scores, half, v, first);
        float high = pick_value<COUNT / 2>(scores, half, v, first + COUNT / 2);
        return v & COUNT / 2 ? high : low;
    }
}

NF_DEVICE void select_scores(selector<NF_COLLECT> *s, const nf_shortlist *job, const nf_item *item,
                             const float *scores, int first_candidate) {
    /* Shifting in the sign of score - limit takes one integer operation a score. Value v ends at bit 31 - v.
     */
    uint32_t below[2] = {0, 0};
#pragma unroll
    for (int v = 0; v < 32; v++) {
        below[0] = __funnelshift_l(__float_as_uint(value_of(scores, 0, v) - s->limits[0]), below[0], 1);
        below[1] = __funnelshift_l(__float_as_uint(value_of(scores, 1, v) - s->limits[1]), below[1], 1);
    }
    if (!__any_sync(ALL_LANES, ~(below[0] & below[1]))) return;
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t hits = ~below[half];
        for (unsigned lanes; (lanes = __ballot_sync(ALL_LANES, hits));) {
            if (s->queued > QUEUE_LENGTH - WARP) flush_finds(s, job);
            int v = __clz(hits), place = s->queued + __popc(lanes & ((1u << threadIdx.x % WARP) - 1));
            float score = pick_value<32>(scores, half, v, 0);
            if (hits) {
                s->queue->seats[place] = s->seats[half];
                s->queue->slots[place] = item->first_candidate + first_candidate + candidate_of(v);
                s->queue->scores[place] = score;
                hits ^= 0x80000000u >> v;
            }
            s->queued += __popc(lanes);
        }
    }
}

NF_DEVICE void select_end(selector<NF_COLLECT> *, const nf_shortlist *, const nf_item *, int) {
}

template <nf_shortlist_mode MODE>
NF_DEVICE void select_open(selector<MODE> *s, find_queue *queue) {
    if constexpr (MODE == NF_COLLECT) s->queue = queue, s->queued = 0;
}

template <nf_shortlist_mode MODE>
NF_DEVICE void select_idle(selector<MODE> *s, const nf_shortlist *job) {
    if constexpr (MODE == NF_COLLECT)
        if (s->queued >= WARP * 3 / 4) flush_finds(s, job);
}

template <nf_shortlist_mode MODE>
NF_DEVICE void select_close(selector<MODE> *s, const nf_shortlist *job) {
    if constexpr (MODE == NF_COLLECT) flush_finds(s, job);
}

#endif
