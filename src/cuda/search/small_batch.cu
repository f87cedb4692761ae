/* The beam search of a small batch. A block takes a query, and follows up to 512 edges of its best nodes in
 * each round. What counts is a round's latency, so it has two reads of global memory and two barriers. */
#include "cuda/search/beam.cuh"
#include "cuda/search/heuristics.cuh"

enum { WARPS = 16, THREADS = WARPS * WARP, RANKERS = 4, VISITED_BITS = 13, SLOTS = 1 << VISITED_BITS };

/* Shared memory; the beam's keys and the query follow. */
typedef struct __align__(16) workspace {
    beam_key candidates[THREADS];
    int positions[THREADS]; /* of the candidates in the beam */
    int32_t visited[SLOTS];
    int counts[2]; /* of the candidates: rounds take turns, so that each can clear the next one's */
}
workspace;

/* What all of the block's threads know alike. */
typedef struct searcher {
    workspace *shared;
    shared_query query;
    beam nodes;
    beam_key *spare; /* a round's candidates are merged with the beam into this, and the two change roles */
    int turn, visited_count;
    unsigned scored; /* by this warp */
} searcher;

NF_DEVICE void clear_visited(searcher *s) {
    for (int i = threadIdx.x; i < SLOTS / 4; i += THREADS)
        ((int4 *)s->shared->visited)[i] = {-1, -1, -1, -1};
    s->visited_count = 0;
    __syncthreads();
}

/* Of the lanes that meet a node at once, one gets to score it: nothing is displaced from the table, which is
 * emptied before it fills. */
NF_DEVICE bool claim(const searcher *s, int32_t node) {
    for (int slot = slot_of(node, VISITED_BITS);; slot = (slot + 1) % SLOTS) {
        int32_t held = atomicCAS(&s->shared->visited[slot], -1, node);
        if (held < 0 || held == node) return held < 0;
    }
}

/* RANKERS lanes count the candidates that come before each key or candidate. The first `taken` keys are now
 * expanded. */
NF_DEVICE void merge_candidates(searcher *s, int effort, int count, int taken) {
    const workspace *shared = s->shared;
    int length = s->nodes.length, ranker = threadIdx.x % RANKERS;
    for (int first = threadIdx.x / WARP * (WARP / RANKERS); first < length + count;
         first += THREADS / RANKERS) {
        int i = min(first + lane() / RANKERS, length + count - 1);
        beam_key entry = i < length ? s->nodes.keys[i] | (i < taken) : shared->candidates[i - length];
        int rank = ranker ? 0 : i < length ? i : shared->positions[i - length];
#pragma unroll 4
        for (int other = ranker; other < count; other += RANKERS)
            rank += shared->candidates[other] < entry;
        for (int step = 1; step < RANKERS; step *= 2)
            rank += __shfl_xor_sync(ALL_LANES, rank, step);
        if (lane() == (i - first) * RANKERS && rank < effort) s->spare[rank] = entry;
    }
    beam_key *merged = s->spare;
    s->spare = s->nodes.keys;
    s->nodes = {merged, min(length + count, effort)};
    __syncthreads();
}

/* Scores and adds to the beam the lanes' nodes that are not -1 and not visited. */
NF_DEVICE void visit(const nf_beam_search_job *job, searcher *s, int32_t node, int taken) {
    workspace *shared = s->shared;
    if (s->visited_count + THREADS > SLOTS * 3 / 4) clear_visited(s);
    bool fresh = node >= 0 && claim(s, node);
    if (fresh) prefetch(job->edges + node * job->degree);
    unsigned scored = __popc(__ballot_sync(ALL_LANES, fresh));
    float score = scored ? score_nodes(&job->scorer, &s->query, fresh ? node : 0) : 0;
    beam_key candidate = fresh ? key_of(score, node) : NO_KEY;
    int effort = (int)job->effort, position = position_of(&s->nodes, effort, candidate);
    if (position < effort) {
        int slot = atomicAdd(&shared->counts[s->turn], 1);
        shared->candidates[slot] = candidate;
        shared->positions[slot] = position;
    }
    s->scored += scored;
    s->visited_count += __syncthreads_count(fresh);
    int count = shared->counts[s->turn];
    s->turn ^= 1;
    if (threadIdx.x == 0) shared->counts[s->turn] = 0;
    merge_candidates(s, effort, count, taken);
}

/* Of the first `wanted` nodes that are not yet expanded, finds number `own`, or -1. Returns how many keys
 * there are up to the last of them. */
NF_DEVICE int take_next(const beam *q, int wanted, int own, int32_t *node) {
    int passed = 0, taken = 0;
    *node = -1;
    for (int first = 0; first < q->length && passed < wanted; first += WARP) {
        beam_key entry = first + lane() < q->length ? q->keys[first + lane()] : NO_KEY;
        unsigned waiting = __ballot_sync(ALL_LANES, !(entry & 1));
        int number = entry & 1 ? wanted : passed + (int)lanes_before(waiting);
        unsigned chosen = __ballot_sync(ALL_LANES, number < wanted);
        *node = max(*node, warp_max(number == own && own < wanted ? node_in(entry) : -1));
        if (chosen) taken = first + WARP - __clz(chosen);
        passed += __popc(waiting);
    }
    return taken;
}

static __global__ void __launch_bounds__(THREADS, 1)
    search_small_batch(const __grid_constant__ beam_search w) {
    extern __shared__ __align__(16) char memory[];
    const nf_beam_search_job *job = &w.job;
    int64_t query = blockIdx.x;
    beam_key *keys = (beam_key *)(memory + sizeof(workspace));
    searcher s = {(workspace *)memory,
                  share_query(&job->scorer, query, (char *)(keys + 2 * job->effort)),
                  {keys, 0},
                  keys + job->effort,
                  0,
                  0,
                  0};
    if (threadIdx.x == 0) s.shared->counts[0] = 0;
    clear_visited(&s);

    /* Each node of a round gets the warps that its edges need. */
    int warp = threadIdx.x / WARP, degree = (int)job->degree, warps = (degree + WARP - 1) / WARP;
    int wanted = w.following_warps / warps, own = warp / warps, edge = warp % warps * WARP + lane();
    unsigned expanded = 0;
    for (int64_t entered = 0;; entered += THREADS) {
        int32_t parent, node = -1;
        int taken = 0;
        if (entered < job->entry_count) {
            node = nf_entry_of(job, query, entered + threadIdx.x);
        } else {
            if (!(taken = take_next(&s.nodes, wanted, own, &parent))) break;
            if (parent >= 0 && edge < degree) node = __ldg(job->edges + (int64_t)parent * degree + edge);
            expanded += parent >= 0 && warp % warps == 0;
        }
        visit(job, &s, node, taken);
    }
    add_to_tally(job, s.scored, expanded, warp == 0 ? write_shortlist(job, &s.nodes, query) : 0);
}

int64_t nf_small_batch_bytes(const nf_beam_search_job *job) {
    return sizeof(workspace) + 2 * job->effort * sizeof(beam_key) + shared_query_bytes(&job->scorer.book);
}

nf_status nf_search_small_batch(nf_device *device, beam_search *w) {
    w->searcher_bytes = (int)nf_small_batch_bytes(&w->job);
    w->following_warps = choose_following_warps(w->job.effort, WARPS);
    NF_TRY(reserve_shared_memory(device, w, search_small_batch));
    NF_LAUNCH(device, search_small_batch, w->end, THREADS, w->searcher_bytes, *w);
    return NF_OK;
}
