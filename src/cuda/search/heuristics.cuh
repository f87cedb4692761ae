/* The measured rules that shape a beam search's launches. */
#ifndef NF_CUDA_SEARCH_HEURISTICS_CUH
#define NF_CUDA_SEARCH_HEURISTICS_CUH

#include "cuda/cuda.cuh"
#include "ops/beam_search.h"

/* A large batch's table of visited nodes has 2^bits slots. A larger one saves fewer distances than it costs
 * in warps, and in the L1 cache that shares its memory. */
static inline int choose_visited_bits(int64_t effort) {
    return (int)nf_clamp(nf_bits_for(effort) + 1, 9, 12);
}

/* An expansion reads its edges' records and moves the beam. Launches are cut to about 0.1 s, for cancelling.
 */
static inline int64_t queries_per_launch(const nf_beam_search_job *job) {
    int64_t bytes = job->degree * nf_record_bytes(&job->scorer.book) + 64 * job->effort;
    return nf_max((INT64_C(1) << 37) / (job->effort * bytes), 1024);
}

/* A short beam would waste what more warps find, and wait longer to merge it. */
static inline int choose_following_warps(int64_t effort, int most) {
    return effort < 96 ? most / 2 : most;
}

/* Ordering takes a launch, which is repaid if the queries do not all run at once. */
static inline bool ordering_pays(const nf_device *device, const nf_beam_search_job *job) {
    const nf_gpu *gpu = nf_gpu_of(device);
    int64_t count = job->scorer.queries.count;
    return count > 32 * gpu->multiprocessors && 8 * count < nf_spare(device);
}

/* A few queries measure all their nodes at once. Many keep their subwarps busier in smaller blocks. */
static inline int choose_rerank_threads(const nf_device *device, int64_t queries, int most) {
    return queries <= 2 * nf_gpu_of(device)->multiprocessors ? most : 2 * WARP;
}

#endif
