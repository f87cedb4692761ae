/* What the shortlist kernels keep of their scores, in each mode.
 *
 * mma.sync and wgmma lay out a warp's 16 queries alike. The four lanes of a quad share queries lane / 4 and
 * lane / 4 + 8, called its halves. Of each 8 candidates a lane holds two, so score 4 j + 2 half + e is candidate
 * 8 j + 2 (lane % 4) + e. A selector sees 128 candidates at a time:
 *
 *   select_begin   before an item's first scores     select_scores  for each 128 candidates
 *   select_idle    while the tensor cores are busy   select_end     after the item's last scores
 *   select_close   before the kernel ends
 */
#ifndef NF_CUDA_SELECT_CUH
#define NF_CUDA_SELECT_CUH

#include <float.h>

#include "cuda/shortlist.cuh"

enum { SELECT_CANDIDATES = 128, SELECT_SCORES = 64, QUEUE_LENGTH = 128 };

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
 * Tracking the best two scores and an index costs four operations a score. Instead a lane keeps the maximum of each of
 * its 8 classes and the best two maxima of its runs, at two and a half. The best score lies where the best class
 * crosses the best run, and any rival raises another class or another run. */

template <>
struct selector<NF_BEST> {
    float classes[2][8];
    float best[2], second[2];
    int32_t run[2];
    float square, residual; /* of half lane % 2 */
};

NF_DEVICE void select_begin(selector<NF_BEST> *s, const nf_shortlist *job, const nf_item *item, int first) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
        s->best[half] = s->second[half] = -INFINITY;
        s->run[half] = 0;
#pragma unroll
        for (int c = 0; c < 8; c++)
            s->classes[half][c] = -INFINITY;
    }
    int32_t row = max(seat_of_half(job, item, first, quad_lane() % 2), 0);
    s->square = job->queries.packed.squares[row];
    s->residual = job->queries.packed.residuals[row];
}

NF_DEVICE void select_scores(selector<NF_BEST> *s, const nf_shortlist *, const nf_item *, const float *scores, int first_candidate) {
#pragma unroll
    for (int run = 0; run < 4; run++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float v[8];
#pragma unroll
            for (int c = 0; c < 8; c++) {
                v[c] = value_of(scores, half, 8 * run + c);
                s->classes[half][c] = fmaxf(s->classes[half][c], v[c]);
            }
            float top = fmaxf(fmaxf(fmaxf(v[0], v[1]), fmaxf(v[2], v[3])), fmaxf(fmaxf(v[4], v[5]), fmaxf(v[6], v[7])));
            s->second[half] = fmaxf(s->second[half], fminf(s->best[half], top));
            if (top > s->best[half]) s->run[half] = first_candidate / DOUBT_CLASSES + run;
            s->best[half] = fmaxf(s->best[half], top);
        }
    }
}

NF_DEVICE void select_end(selector<NF_BEST> *s, const nf_shortlist *job, const nf_item *item, int first) {
    /* Even lanes work out the limit of half 0, and odd lanes that of half 1. */
    int odd = quad_lane() % 2, quad = threadIdx.x % WARP & ~3;
    float best = fmaxf(odd ? s->best[1] : s->best[0], __shfl_xor_sync(ALL_LANES, odd ? s->best[0] : s->best[1], 1));
    best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, 2));
    nf_bound bound = bound_of(&job->candidates.packed, NF_EUCLIDEAN);
    float limits = job->doubt_all ? -FLT_MAX : nf_score_limit(&bound, s->square, s->residual, best);
#pragma unroll
    for (int half = 0; half < 2; half++) {
        float limit = __shfl_sync(ALL_LANES, limits, quad + half);
        uint32_t own = 0;
#pragma unroll
        for (int c = 0; c < 8; c++)
            if (s->classes[half][c] >= limit) own |= 1u << (c / 2 * 8 + c % 2);
        own <<= 2 * quad_lane();
        uint32_t classes = own | __shfl_xor_sync(ALL_LANES, own, 1);
        classes |= __shfl_xor_sync(ALL_LANES, classes, 2);
        int32_t run = s->second[half] >= limit ? -1 : s->run[half], row = seat_of_half(job, item, first, half);
        bool scattered = __ballot_sync(ALL_LANES, run < 0) >> quad & 15;
        bool doubtful = row >= 0 && (scattered || (classes & (classes - 1)));
        if (row >= 0 && !doubtful && own) job->labels[row] = item->first_candidate + run * DOUBT_CLASSES + __ffs(own) - 1;
        if (!__any_sync(ALL_LANES, doubtful)) continue;

        uint32_t place = doubtful && quad_lane() == 0 ? atomicAdd(job->doubt_count, 1) : 0;
        nf_doubt *doubt = job->doubts + __shfl_sync(ALL_LANES, place, quad);
        if (doubtful) doubt->runs[quad_lane()] = run;
        if (doubtful && quad_lane() == 0) *(uint4 *)doubt = make_uint4(row, item->first_candidate, item->candidates, classes);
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

NF_DEVICE void select_scores(selector<NF_MAXIMA> *s, const nf_shortlist *, const nf_item *, const float *scores, int) {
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
        uint4 *fours = (uint4 *)(job->maxima + ((int64_t)s->seats[half] * job->pieces + item->piece) * MAXIMA_CLASSES);
        const float *own = s->classes[half];
#pragma unroll
        for (int i = 0; i < 4; i++)
            fours[4 * i + quad_lane()] = make_uint4(nf_float_key(own[4 * i]), nf_float_key(own[4 * i + 1]),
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
        if (place < (uint32_t)job->capacity) job->found[seat * job->capacity + place] = nf_neighbor_at(-s->queue->scores[i], row);
    }
    __syncwarp();
    s->queued = 0;
}

NF_DEVICE void select_begin(selector<NF_COLLECT> *s, const nf_shortlist *job, const nf_item *item, int first) {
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

NF_DEVICE void select_scores(selector<NF_COLLECT> *s, const nf_shortlist *job, const nf_item *item, const float *scores,
                             int first_candidate) {
    /* Shifting in the sign of score - limit takes one integer operation a score. Value v ends at bit 31 - v. */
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
