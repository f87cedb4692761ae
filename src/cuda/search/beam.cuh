/* What the two beam searches share: a query's beam in shared memory, and the shortlist that is made of it.
 * A searcher is the warps that serve one query. */
#ifndef NF_CUDA_SEARCH_BEAM_CUH
#define NF_CUDA_SEARCH_BEAM_CUH

#include "cuda/search/codes.cuh"

/* (score, node, expanded), which sort as integers. */
typedef uint64_t beam_key;

static const beam_key NO_KEY = UINT64_MAX;

NF_DEVICE int32_t node_in(beam_key entry) {
    return (int32_t)((uint32_t)entry >> 1);
}

NF_DEVICE beam_key key_of(float score, int32_t node) {
    return nf_pair(nf_float_key(score), (uint32_t)node << 1);
}

typedef struct beam_search {
    nf_beam_search_job job;
    int64_t first, end;   /* the queries of this launch */
    const int32_t *order; /* in which warps take the queries; may be NULL */
    int following_warps;  /* of a small batch's block, those that follow edges in a round */
    int visited_bits, searcher_bytes;
} beam_search;

typedef struct beam {
    beam_key *keys; /* [effort] ascending */
    int length;
} beam;

/* The shared memory that it needs for a query. */
int64_t nf_small_batch_bytes(const nf_beam_search_job *job);
nf_status nf_search_small_batch(nf_device *device, beam_search *w);

enum { DEFAULT_SHARED_BYTES = 48 << 10 };

static inline nf_status reserve_shared_memory(nf_device *device, const beam_search *w,
                                              void (*kernel)(beam_search)) {
    int most = nf_gpu_of(device)->shared_bytes;
    NF_REQUIRE(device->call, w->searcher_bytes <= most,
               "effort is %lld, more than this GPU has room for with rows of this width",
               (long long)w->job.effort);
    if (w->searcher_bytes > DEFAULT_SHARED_BYTES)
        NF_CUDA(device, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    return NF_OK;
}

NF_DEVICE unsigned lanes_before(unsigned lanes) {
    return __popc(lanes & ((1u << lane()) - 1));
}

NF_DEVICE int slot_of(int32_t node, int bits) {
    return (int)((uint32_t)node * 0x9e3779b1u >> (32 - bits));
}

/* How many keys come before a candidate; or `effort` if it is too far, or is in the beam already. */
NF_DEVICE int position_of(const beam *q, int effort, beam_key candidate) {
    if (q->length == 0) return candidate == NO_KEY ? effort : 0;
    const beam_key *low = q->keys;
#pragma unroll 1
    for (uint32_t span = q->length; span > 1; span -= span / 2)
        if (low[span / 2] <= (candidate | 1)) low += span / 2;
    return candidate == NO_KEY || *low / 2 == candidate / 2 ? effort
                                                            : (int)(low - q->keys) + (*low < candidate);
}

/* By one warp. Returns the shortlist's length. */
NF_DEVICE int write_shortlist(const nf_beam_search_job *job, const beam *q, int64_t query) {
    nf_neighbor *list = job->shortlists + query * job->room;
    float limit = INFINITY;
    int count = 0;
    for (int first = 0; first < q->length; first += WARP) {
        beam_key entry = q->keys[min(first + lane(), q->length - 1)];
        int32_t node = node_in(entry);
        nf_neighbor own = nf_neighbor_as(entry, node);
        bool allowed = first + lane() < q->length && (!job->allowed || nf_has_bit(job->allowed, node));
        int rank = count + (int)lanes_before(__ballot_sync(ALL_LANES, allowed));
        unsigned kth = __ballot_sync(ALL_LANES, allowed && rank == job->k - 1);
        if (kth) limit = nf_rerank_limit(job, query, __shfl_sync(ALL_LANES, own, __ffs(kth) - 1));
        bool listed = allowed && rank < job->room && nf_neighbor_distance(own) <= limit;
        if (listed) list[rank] = own;
        count += __popc(__ballot_sync(ALL_LANES, listed));
        if (__any_sync(ALL_LANES, allowed && !listed)) break;
    }
    for (int i = count + lane(); i < job->room; i += WARP)
        list[i] = NF_NO_NEIGHBOR;
    if (job->crowded && lane() == 0)
        job->crowded[query] =
            q->length == job->effort && nf_neighbor_distance(q->keys[q->length - 1]) <= limit;
    return count;
}

NF_DEVICE void add_to_tally(const nf_beam_search_job *job, unsigned scored, unsigned expanded,
                            int shortlisted) {
    if (!job->tally || lane() != 0) return;
    nf_atomic_add(&job->tally[0], scored);
    nf_atomic_add(&job->tally[1], expanded);
    nf_atomic_add(&job->tally[2], shortlisted);
}

#endif
