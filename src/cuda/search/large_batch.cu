/* The beam search of a large batch: a block of one warp takes each query, and expands one node at a time. */
#include "cuda/search/beam.cuh"
#include "cuda/search/heuristics.cuh"

enum { ORDERING_THREADS = 1024 };

/* A warp's shared memory, and what all its lanes know alike. */
typedef struct searcher {
    int64_t number; /* of its query */
    shared_query query;
    beam nodes;
    int open;             /* every key before this one is expanded */
    beam_key *candidates; /* [32] */
    int32_t *visited;     /* direct-mapped: a node that drops out is scored again, and the merge drops it */
    unsigned scored, expanded;
} searcher;

static int64_t searcher_bytes(const nf_beam_search_job *job, int visited_bits) {
    return shared_query_bytes(&job->scorer.book) + (nf_round_up(job->effort, 2) + WARP) * sizeof(beam_key) +
           (1 << visited_bits) * sizeof(int32_t);
}

NF_DEVICE searcher open_searcher(const beam_search *w, int64_t query, char *memory) {
    int effort = (int)w->job.effort;
    beam_key *keys = (beam_key *)(memory + shared_query_bytes(&w->job.scorer.book));
    beam_key *candidates = keys + (effort + 1) / 2 * 2;
    int32_t *visited = (int32_t *)(candidates + WARP);
    shared_query shared = share_query(&w->job.scorer, query, memory);
    for (int i = lane(); i < 1 << w->visited_bits >> 2; i += WARP)
        ((int4 *)visited)[i] = {-1, -1, -1, -1};
    __syncwarp();
    return {query, shared, {keys, 0}, 0, candidates, visited, 0, 0};
}

/* ---- Visiting ---- */

/* Takes a candidate, or NO_KEY, from every lane. The beam is rewritten in place, 32 keys at a time from the
 * last, as far as the first candidate. A place that no candidate takes gets the key that lies as many places
 * before it as candidates do. */
NF_DEVICE void merge_candidates(const beam_search *w, searcher *s, beam_key candidate) {
    beam *q = &s->nodes;
    int effort = (int)w->job.effort, place = position_of(q, effort, candidate);
    bool enters = place < effort;
    unsigned entering = __ballot_sync(ALL_LANES, enters);
    int count = __popc(entering), first = warp_min(place);
    if (count == 0) return;
    if (enters) s->candidates[lanes_before(entering)] = candidate;
    /* A candidate near the front is soon expanded. */
    if (enters && place < s->open + 2) prefetch(w->job.edges + (int64_t)node_in(candidate) * w->job.degree);
    __syncwarp();
#pragma unroll 2
    for (int i = 0; i < count; i++)
        place += s->candidates[i] < candidate;

    q->length = min(q->length + count, effort);
    s->open = min(s->open, first);
#pragma unroll 1
    for (int base = (q->length - 1) & -WARP; base + WARP > first; base -= WARP) {
        unsigned taken = warp_or(enters && (place & -WARP) == base ? 1u << (place - base) : 0);
        int to = base + lane(),
            from = to - __popc(__ballot_sync(ALL_LANES, enters && place < base)) - (int)lanes_before(taken);
        bool moves = from < to && to < q->length && !(taken >> lane() & 1);
        beam_key moved = moves ? q->keys[from] : 0;
        __syncwarp();
        if (moves) q->keys[to] = moved;
    }
    if (place < effort) q->keys[place] = candidate;
    __syncwarp();
}

/* Scores and adds to the beam the lanes' nodes that are not -1 and not visited. They are distinct. */
NF_DEVICE void visit(const beam_search *w, searcher *s, int32_t node) {
    bool unvisited = node >= 0 && atomicExch(&s->visited[slot_of(node, w->visited_bits)], node) != node;
    int fresh = __popc(__ballot_sync(ALL_LANES, unvisited));
    if (!fresh) return;
    s->scored += fresh;
    float score = score_nodes(&w->job.scorer, &s->query, unvisited ? node : 0);
    merge_candidates(w, s, unvisited ? key_of(score, node) : NO_KEY);
}

/* ---- Direction-guided selection ---- */

/* Whether this lane's edge is among the warp's that agree best with the query's direction. */
NF_DEVICE bool is_promising(const beam_search *w, const searcher *s, int32_t node, int edge, bool present) {
    const nf_guidance *guidance = &w->job.guidance;
    int degree = (int)w->job.degree, words = (int)w->job.scorer.book.dims / 32;
    const uint32_t *signs = guidance->signs + (int64_t)node * words * degree + min(edge, degree - 1);
    uint32_t differing = 0;
    if (guidance->at_random) {
        differing = nf_random((uint64_t)node, (uint64_t)edge) % 1024;
    } else {
        for (int word = 0; word < words; word++) {
            bool above = nf_query_is_above(&w->job.scorer, s->number, node, 32 * word + lane());
            differing += __popc(__ldcs(signs + word * degree) ^ __ballot_sync(ALL_LANES, above));
        }
    }
    uint32_t rank = present ? differing * WARP + lane() : UINT32_MAX;
    for (int kept = 0; kept < nf_min(guidance->keep, WARP); kept++)
        if (rank == warp_min(rank)) rank = UINT32_MAX;
    return present && rank == UINT32_MAX;
}

/* ---- The search ---- */

NF_DEVICE void enter(const beam_search *w, searcher *s) {
    for (int64_t first = 0; first < w->job.entry_count; first += WARP) {
        int32_t node = nf_entry_of(&w->job, s->number, first + lane());
        visit(w, s, lanes_before(__match_any_sync(ALL_LANES, node)) ? -1 : node);
    }
}

/* The best node that is not yet expanded, which it now is; or -1. */
NF_DEVICE int32_t take_next(searcher *s) {
    for (const beam *q = &s->nodes; s->open < q->length; s->open += WARP) {
        int i = s->open + lane();
        beam_key own = i < q->length ? q->keys[i] : NO_KEY;
        int next = __ffs(__ballot_sync(ALL_LANES, !(own & 1))) - 1;
        if (next < 0) continue;
        if (lane() == next) q->keys[i] = own | 1;
        __syncwarp();
        s->open += next + 1;
        return warp_max(lane() == next ? node_in(own) : 0);
    }
    return -1;
}

template <bool GUIDED>
NF_DEVICE void expand_all(const beam_search *w, searcher *s) {
    const nf_beam_search_job *job = &w->job;
    uint32_t degree = (uint32_t)job->degree;
    for (int32_t node; (node = take_next(s)) >= 0; s->expanded++) {
        bool guided = GUIDED && s->expanded < job->guidance.steps;
        const int32_t *edges = job->edges + (uint64_t)(uint32_t)node * degree;
#pragma unroll 1
        for (uint32_t first = 0, edge = lane(); first < degree; first += WARP, edge += WARP) {
            int32_t next = edge < degree ? __ldg(edges + edge) : -1;
            if (guided && !is_promising(w, s, node, edge, next >= 0)) next = -1;
            visit(w, s, next);
        }
    }
}

/* Registers are shared out for so many warps. The bounds count them in pairs, since some cards hold only 16
 * blocks. */
template <bool GUIDED, int WARPS>
static __global__ void __launch_bounds__(2 * WARP, WARPS / 2)
    search_large_batch(const __grid_constant__ beam_search w) {
    extern __shared__ __align__(16) char memory[];
    __builtin_assume(threadIdx.x < WARP);
    int64_t query = w.order ? w.order[w.first + blockIdx.x] : w.first + blockIdx.x;
    searcher s = open_searcher(&w, query, memory);
    enter(&w, &s);
    expand_all<GUIDED>(&w, &s);
    add_to_tally(&w.job, s.scored, s.expanded, write_shortlist(&w.job, &s.nodes, query));
}

/* Like queries run at the same time, so that each finds in L2 the nodes that the others have read. One block
 * sorts them by their nearest centres, and any order within a centre will do. */
static __global__ void __launch_bounds__(ORDERING_THREADS)
    order_queries(int32_t *order, const nf_query_fit *fits, int count) {
    __shared__ int counts[NF_MAX_CENTRES], starts[NF_MAX_CENTRES];
    if (threadIdx.x < NF_MAX_CENTRES) counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += ORDERING_THREADS)
        atomicAdd(&counts[__ldg(fits[i].nearest)], 1);
    __syncthreads();
    if (threadIdx.x < NF_MAX_CENTRES) {
        int start = 0;
        for (int centre = 0; centre < threadIdx.x; centre++)
            start += counts[centre];
        starts[threadIdx.x] = start;
    }
    __syncthreads();
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += ORDERING_THREADS)
        order[atomicAdd(&starts[__ldg(fits[i].nearest)], 1)] = i;
}

nf_status nf_cuda_beam_search(nf_device *device, const nf_beam_search_job *job) {
    int64_t count = job->scorer.queries.count;
    beam_search w = {*job, 0, count, NULL, 0, 0, 0};
    if (job->small_batch && nf_small_batch_bytes(job) <= nf_gpu_of(device)->shared_bytes)
        return nf_search_small_batch(device, &w);

    w.visited_bits = choose_visited_bits(job->effort);
    w.searcher_bytes = (int)searcher_bytes(job, w.visited_bits);
    auto kernel = job->guidance.signs ? search_large_batch<true, 20> : search_large_batch<false, 28>;
    NF_TRY(reserve_shared_memory(device, &w, kernel));
    int64_t step = queries_per_launch(job), mark = nf_mark(device);
    if (ordering_pays(device, job)) {
        int32_t *order;
        NF_NEW(device, order, count);
        NF_LAUNCH(device, order_queries, 1, ORDERING_THREADS, 0, order, job->scorer.queries.fits, (int)count);
        w.order = order;
    }
    for (; w.first < count; w.first += step) {
        if (w.first) NF_TRY(nf_cuda_wait(device));
        NF_TRY(nf_poll(device->call));
        w.end = nf_min(w.first + step, count);
        NF_LAUNCH(device, kernel, w.end - w.first, WARP, w.searcher_bytes, w);
    }
    nf_release(device, mark);
    return NF_OK;
}
