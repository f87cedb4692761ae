/* The walk. A crew of one warp takes each query of a large batch; in a hurried job, a crew of eight expands
 * that many nodes at once. The queue lives in shared memory, and each round's finds are merged into it by
 * rank. */
#include "core/walk.h"
#include "cuda/teams.cuh"

enum { WIDE_CREW = 8, NARROW_CREWS_PER_BLOCK = 2 };

/* (code distance, node, expanded), which sort as integers. Dot's distances are offset to be positive. */
typedef uint64_t place;

static const place NO_PLACE = UINT64_MAX;
static const uint32_t DOT_OFFSET = 0x80000000u;

NF_DEVICE int32_t node_in(place entry) {
    return (int32_t)((uint32_t)entry >> 1);
}

typedef struct walk {
    nf_walk_job job;
    nf_points queries, nodes;
    int64_t first; /* query of this launch */
    int seen_bits, crew_bytes;
} walk;

/* A crew's shared memory, and what all its threads know alike. */
typedef struct crew {
    uint4 *query;
    place *queue, *spare; /* [effort] */
    place *finds;         /* [warps][32] */
    int32_t *seen;        /* direct-mapped: a node that drops out is scored again, and the merge drops it */
    int32_t *batch;       /* [32] this warp's nodes to score */
    uint32_t *heading;    /* [code_bytes / 32] this warp's */
    int *find_count;
    int length;
    unsigned scored, expanded; /* by this warp */
} crew;

static int64_t crew_bytes(const nf_walk_job *job, int warps, int seen_bits) {
    int64_t words = (1 << seen_bits) + warps * (WARP + job->code_bytes / 32) + 1;
    return nf_round_up(job->code_bytes + (2 * job->effort + warps * WARP) * sizeof(place) + words * 4, 16);
}

template <int WARPS>
NF_DEVICE crew carve(const walk *w, char *memory) {
    int warp = threadIdx.x / WARP, effort = (int)w->job.effort, words = (int)w->job.code_bytes / 32;
    place *queue = (place *)(memory + w->job.code_bytes), *finds = queue + 2 * effort;
    int32_t *seen = (int32_t *)(finds + WARPS * WARP), *batches = seen + (1 << w->seen_bits);
    uint32_t *headings = (uint32_t *)(batches + WARPS * WARP);
    return {(uint4 *)memory,
            queue,
            queue + effort,
            finds,
            seen,
            batches + warp * WARP,
            headings + warp * words,
            (int *)(headings + WARPS * words),
            0,
            0,
            0};
}

template <int WARPS>
NF_DEVICE void crew_sync(void) {
    if (WARPS == 1)
        __syncwarp();
    else
        __syncthreads();
}

NF_DEVICE unsigned lanes_before(unsigned lanes) {
    return __popc(lanes & ((1u << lane()) - 1));
}

/* ---- Scoring ---- */

template <bool DOT>
NF_DEVICE uint32_t add_four(uint32_t query, uint32_t code, uint32_t sum) {
    if (DOT) return (uint32_t)__dp4a((int)(query ^ 0x80808080u), (int)(code ^ 0x80808080u), (int)sum);
    uint32_t gaps = __vabsdiffu4(query, code);
    return __dp4a(gaps, gaps, sum);
}

/* Team t scores the batch's node 4 r + t in round r, with every round's load in flight at once. Member r
 * returns it. */
template <bool DOT>
NF_DEVICE place score_batch(const walk *w, const crew *c, int count) {
    int team = lane() / TEAM, chunks = (int)w->job.code_bytes / 16;
    uint32_t sums[TEAM] = {};
    for (int chunk = member(); chunk < chunks; chunk += TEAM) {
        uint4 codes[TEAM], query = c->query[chunk];
#pragma unroll
        for (int r = 0; r < TEAM; r++)
            if (4 * r < count)
                codes[r] = __ldg((const uint4 *)w->job.codes +
                                 (int64_t)c->batch[min(4 * r + team, count - 1)] * chunks + chunk);
#pragma unroll
        for (int r = 0; r < TEAM; r++) {
            if (4 * r >= count) break;
            sums[r] = add_four<DOT>(query.x, codes[r].x, add_four<DOT>(query.y, codes[r].y, sums[r]));
            sums[r] = add_four<DOT>(query.z, codes[r].z, add_four<DOT>(query.w, codes[r].w, sums[r]));
        }
    }
    /* Each exchange halves the rounds that a lane still holds. */
#pragma unroll
    for (int half = TEAM / 2; half > 0; half /= 2) {
#pragma unroll
        for (int r = 0; r < half; r++) {
            bool upper = member() & half;
            uint32_t kept = upper ? sums[r + half] : sums[r], given = upper ? sums[r] : sums[r + half];
            sums[r] = kept + __shfl_xor_sync(ALL_LANES, given, half);
        }
    }
    int own = 4 * member() + team;
    return own < count ? nf_pair(DOT ? DOT_OFFSET - sums[0] : sums[0], (uint32_t)c->batch[own] << 1)
                       : NO_PLACE;
}

/* The first position in the queue that is not before `find`. */
NF_DEVICE int position_of(const crew *c, place find) {
    int low = 0;
    for (int step = c->length ? 1 << (31 - __clz(c->length)) : 0; step; step /= 2)
        if (low + step <= c->length && c->queue[low + step - 1] < find) low += step;
    return low;
}

/* ---- Merging ---- */

/* Two of a wide crew's nodes may lead to the same one. */
NF_DEVICE int drop_repeats(const crew *c, int count) {
    place own = (int)threadIdx.x < count ? c->finds[threadIdx.x] : NO_PLACE;
    bool repeated = false;
    for (int i = 0; own != NO_PLACE && i < (int)threadIdx.x; i++)
        repeated |= c->finds[i] == own;
    int repeats = __syncthreads_count(repeated);
    if (repeated) c->finds[threadIdx.x] = NO_PLACE;
    __syncthreads();
    return repeats;
}

NF_DEVICE int finds_before(const crew *c, int count, place entry) {
    int before = 0;
#pragma unroll 4
    for (int i = 0; i < count; i++)
        before += c->finds[i] < entry;
    return before;
}

/* Takes a find, or NO_PLACE, from every thread of the crew. */
template <int WARPS>
NF_DEVICE void merge_finds(const walk *w, crew *c, place find) {
    int effort = (int)w->job.effort, position = effort;
    if (find < (c->length == effort ? c->queue[effort - 1] : NO_PLACE)) position = position_of(c, find);
    bool enters = position < effort && (position == c->length || c->queue[position] / 2 != find / 2);
    unsigned entering = __ballot_sync(ALL_LANES, enters);
    int count = __popc(entering), slot = lanes_before(entering), repeats = 0;
    if (WARPS > 1) slot += __shfl_sync(ALL_LANES, lane() == 0 ? atomicAdd(c->find_count, count) : 0, 0);
    if (enters) c->finds[slot] = find;
    /* A find near the front is soon expanded. */
    if (enters && position < 2 * WARPS) prefetch(w->job.edges + (int64_t)node_in(find) * w->job.degree);
    crew_sync<WARPS>();
    if (WARPS > 1) {
        count = *c->find_count;
        repeats = drop_repeats(c, count);
        if (threadIdx.x == 0) *c->find_count = 0;
        enters = enters && c->finds[slot] != NO_PLACE;
    } else if (count == 0) {
        return;
    }

    if (enters && (position += finds_before(c, count, find)) < effort) c->spare[position] = find;
    for (int i = threadIdx.x; i < c->length; i += WARPS * WARP) {
        int moved = i + finds_before(c, count, c->queue[i]);
        if (moved < effort) c->spare[moved] = c->queue[i];
    }
    place *merged = c->spare;
    c->spare = c->queue;
    c->queue = merged;
    c->length = min(c->length + count - repeats, effort);
    crew_sync<WARPS>();
}

/* Scores and queues the lanes' nodes that are not -1 and not seen. They are distinct within a warp. */
template <int WARPS, bool DOT>
NF_DEVICE void visit(const walk *w, crew *c, int32_t node) {
    bool unseen =
        node >= 0 && atomicExch(&c->seen[(uint32_t)node * 0x9e3779b1u >> (32 - w->seen_bits)], node) != node;
    unsigned fresh = __ballot_sync(ALL_LANES, unseen);
    if (unseen) c->batch[lanes_before(fresh)] = node;
    /* Scoring takes a row 128 bytes at a time, and a wide crew has nothing else to hide those waits behind.
     */
    for (int byte = 128; WARPS > 1 && unseen && byte < w->job.code_bytes; byte += 128)
        prefetch(w->job.codes + node * w->job.code_bytes + byte);
    __syncwarp();
    c->scored += __popc(fresh);
    merge_finds<WARPS>(w, c, fresh ? score_batch<DOT>(w, c, __popc(fresh)) : NO_PLACE);
}

/* ---- Direction-guided selection ---- */

NF_DEVICE uint32_t bits_above(uint4 query, uint4 codes) {
    uint32_t masks[4] = {__vcmpgtu4(query.x, codes.x), __vcmpgtu4(query.y, codes.y),
                         __vcmpgtu4(query.z, codes.z), __vcmpgtu4(query.w, codes.w)};
    uint32_t bits = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) /* the product adds a bit from each byte into the top one */
        bits |= (masks[i] & 0x08040201u) * 0x01010101u >> 24 << 4 * i;
    return bits;
}

NF_DEVICE void find_heading(const walk *w, const crew *c, int32_t node) {
    const uint4 *codes = (const uint4 *)(w->job.codes + node * w->job.code_bytes);
    for (int word = lane(); word < w->job.code_bytes / 32; word += WARP)
        c->heading[word] = bits_above(c->query[2 * word], __ldg(codes + 2 * word)) |
                           bits_above(c->query[2 * word + 1], __ldg(codes + 2 * word + 1)) << 16;
    __syncwarp();
}

/* Whether this lane's edge is among the warp's that agree best with the heading. */
NF_DEVICE bool is_promising(const walk *w, const crew *c, int32_t node, int edge, bool present) {
    const nf_guidance *guidance = &w->job.guidance;
    int degree = (int)w->job.degree, words = (int)w->job.code_bytes / 32;
    const uint32_t *signs = guidance->signs + (int64_t)node * words * degree + min(edge, degree - 1);
    uint32_t differing = 0;
    if (guidance->at_random) {
        differing = nf_random((uint64_t)node, (uint64_t)edge) % 1024;
    } else {
#pragma unroll 12
        for (int word = 0; word < words; word++)
            differing += __popc(__ldcs(signs + word * degree) ^ c->heading[word]);
    }
    uint32_t rank = present ? differing * WARP + lane() : UINT32_MAX;
    for (int kept = 0; kept < nf_min(guidance->keep, WARP); kept++)
        if (rank == __reduce_min_sync(ALL_LANES, rank)) rank = UINT32_MAX;
    return present && rank == UINT32_MAX;
}

/* ---- Walking ---- */

template <int WARPS, bool DOT>
NF_DEVICE void enter(const walk *w, crew *c, int64_t query) {
    const nf_walk_job *job = &w->job;
    for (int64_t first = 0; first < job->entry_count; first += WARPS * WARP) {
        int64_t i = first + threadIdx.x;
        int32_t node = -1;
        if (i < job->entry_count)
            node = job->entries ? nf_neighbor_id(job->entries[query * job->entry_stride + i]) : (int32_t)i;
        if (node >= 0 && job->entry_map) node = job->entry_map[node];
        visit<WARPS, DOT>(w, c, lanes_before(__match_any_sync(ALL_LANES, node)) ? -1 : node);
    }
}

/* Warp n takes the n-th node that is not yet expanded, or -1. Returns whether there was any. */
template <int WARPS>
NF_DEVICE bool take_next(const crew *c, int32_t *node) {
    int passed = 0, wanted = threadIdx.x / WARP, own = -1;
    for (int first = 0; first < c->length && passed <= wanted; first += WARP) {
        int i = first + lane();
        unsigned waiting = __ballot_sync(ALL_LANES, i < c->length && !(c->queue[i] & 1));
        if (passed + __popc(waiting) > wanted)
            own = first + (WARPS == 1 ? __ffs(waiting) - 1 : __fns(waiting, 0, wanted - passed + 1));
        passed += __popc(waiting);
    }
    *node = own < 0 ? -1 : node_in(c->queue[own]);
    crew_sync<WARPS>();
    if (own >= 0 && lane() == 0) c->queue[own] |= 1;
    crew_sync<WARPS>();
    return passed > 0;
}

template <int WARPS, bool DOT>
NF_DEVICE void expand_all(const walk *w, crew *c) {
    const nf_walk_job *job = &w->job;
    int32_t node;
    for (int64_t step = 0; take_next<WARPS>(c, &node); step++) {
        /* A wide crew waits on latency rather than on bytes, so guidance would only lose it recall. */
        bool guided = WARPS == 1 && job->guidance.signs && step < job->guidance.steps;
        c->expanded += node >= 0;
        for (int edge = lane(); edge - lane() < job->degree; edge += WARP) {
            int32_t next =
                node >= 0 && edge < job->degree ? __ldg(job->edges + node * job->degree + edge) : -1;
            if (guided && edge < WARP && !job->guidance.at_random) find_heading(w, c, node);
            if (guided && !is_promising(w, c, node, edge, next >= 0)) next = -1;
            visit<WARPS, DOT>(w, c, next);
        }
    }
}

/* Moves the first `most` allowed nodes to the spare queue, as neighbours at their code distances. Every warp
 * counts. */
template <bool DOT>
NF_DEVICE int keep_allowed(const walk *w, const crew *c, int most) {
    int count = 0;
    for (int first = 0; first < c->length && count < most; first += WARP) {
        place entry = c->queue[min(first + lane(), c->length - 1)];
        int32_t node = node_in(entry);
        bool allowed =
            first + lane() < c->length && (!w->job.allowed || w->job.allowed[node / 32] >> node % 32 & 1);
        unsigned lanes = __ballot_sync(ALL_LANES, allowed);
        uint32_t distance = (uint32_t)(entry >> 32);
        if (allowed && threadIdx.x < WARP)
            c->spare[count + lanes_before(lanes)] =
                nf_neighbor_at(DOT ? (float)(int32_t)(distance - DOT_OFFSET) : (float)distance, node);
        count += __popc(lanes);
    }
    return min(count, most);
}

template <int WARPS, bool DOT, typename T>
NF_DEVICE void write_list(const walk *w, const crew *c, int64_t query) {
    int k = (int)w->job.k, rescored = (int)nf_min(w->job.rescored, w->job.effort);
    int count = keep_allowed<DOT>(w, c, rescored ? rescored : k);
    nf_neighbor *list = w->job.lists + query * k;
    crew_sync<WARPS>();
    for (int i = threadIdx.x / TEAM; rescored && i < count; i += WARPS * TEAMS_PER_WARP) {
        int32_t node = nf_neighbor_id(c->spare[i]);
        float distance = (float)direct_distance<T>(&w->queries, query, &w->nodes, node);
        if (member() == 0) c->queue[i] = nf_neighbor_at(distance, node);
    }
    crew_sync<WARPS>();
    const nf_neighbor *found = rescored ? c->queue : c->spare;
    for (int i = threadIdx.x; i < max(count, k); i += WARPS * WARP) {
        int rank = rescored && i < count ? 0 : i;
        for (int other = 0; rescored && i < count && other < count; other++)
            rank += found[other] < found[i];
        if (rank < k) list[rank] = i < count ? found[i] : NF_NO_NEIGHBOR;
    }
}

/* threadIdx.y picks the crew. */
template <int WARPS, bool DOT, typename T>
static __global__ void __launch_bounds__(WARPS == 1 ? NARROW_CREWS_PER_BLOCK * WARP : WARPS * WARP,
                                         WARPS == 1 ? 12 : 1) walk_graph(const __grid_constant__ walk w) {
    extern __shared__ __align__(16) char memory[];
    int64_t query = w.first + (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
    if (query >= w.job.count) return;
    crew c = carve<WARPS>(&w, memory + threadIdx.y * w.crew_bytes);
    for (int i = threadIdx.x; i < w.job.code_bytes / 16; i += WARPS * WARP)
        c.query[i] = ((const uint4 *)(w.job.query_codes + query * w.job.code_bytes))[i];
    for (int i = threadIdx.x; i < 1 << w.seen_bits; i += WARPS * WARP)
        c.seen[i] = -1;
    if (threadIdx.x == 0) *c.find_count = 0;
    crew_sync<WARPS>();

    enter<WARPS, DOT>(&w, &c, query);
    expand_all<WARPS, DOT>(&w, &c);
    write_list<WARPS, DOT, T>(&w, &c, query);
    if (w.job.tally && lane() == 0) {
        nf_atomic_add(&w.job.tally[0], c.scored);
        nf_atomic_add(&w.job.tally[1], c.expanded);
    }
}

template <int WARPS>
static nf_status launch(nf_device *device, const walk *w, int64_t first, int64_t count) {
    bool plain = !w->job.rescored || (is_plain(&w->queries.rows) && is_plain(&w->nodes.rows));
    auto kernel = w->job.metric == NF_DOT
                      ? (plain ? walk_graph<WARPS, true, float> : walk_graph<WARPS, true, double>)
                      : (plain ? walk_graph<WARPS, false, float> : walk_graph<WARPS, false, double>);
    int most = nf_card_of(device)->shared_bytes, unasked = 48 << 10;
    int crews = WARPS == 1 && NARROW_CREWS_PER_BLOCK * w->crew_bytes <= unasked ? NARROW_CREWS_PER_BLOCK : 1;
    NF_REQUIRE(device->call, w->crew_bytes <= most,
               "effort is %lld, more than this GPU has room for with rows of this width",
               (long long)w->job.effort);
    if (w->crew_bytes > unasked)
        NF_CUDA(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    walk part = *w;
    part.first = first;
    part.job.count = first + count;
    NF_LAUNCH(device, kernel, nf_div_up(count, crews), dim3(WARPS * WARP, crews), crews * w->crew_bytes,
              part);
    return NF_OK;
}

nf_status nf_cuda_walk(nf_device *device, const nf_walk_job *job) {
    /* A larger table of seen nodes saves fewer distances than the warps that it displaces would have
     * computed. */
    walk w = {*job, {}, {}, 0, job->effort <= 64 ? 10 : job->effort <= 512 ? 11 : 12, 0};
    if (job->rescored) w.queries = *job->queries, w.nodes = *job->nodes;
    if (job->hurried) {
        w.seen_bits = 12;
        w.crew_bytes = (int)crew_bytes(job, WIDE_CREW, w.seen_bits);
        return launch<WIDE_CREW>(device, &w, 0, job->count);
    }
    w.crew_bytes = (int)crew_bytes(job, 1, w.seen_bits);
    /* An expansion reads its edges' codes and moves the queue. Launches are cut to about 0.1 s, for
     * cancelling. */
    int64_t step =
        nf_max((INT64_C(1) << 37) / (job->effort * (job->degree * job->code_bytes + 64 * job->effort)), 1024);
    for (int64_t first = 0; first < job->count; first += step) {
        if (first) NF_TRY(nf_cuda_wait(device));
        NF_TRY(nf_poll(device->call));
        NF_TRY(launch<1>(device, &w, first, nf_min(step, job->count - first)));
    }
    return NF_OK;
}
