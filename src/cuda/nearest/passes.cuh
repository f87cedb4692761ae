/* The passes of `nearest` that run between and after the tensor cores'. In each, a warp takes a query. */
#ifndef NF_CUDA_NEAREST_PASSES_CUH
#define NF_CUDA_NEAREST_PASSES_CUH

#include "cuda/nearest/shortlist.cuh"
#include "cuda/rows/subwarp.cuh"

/* Queries that must be searched for again, with the tighter limits that their first hits gave. */
typedef struct nf_retries {
    uint32_t *count;
    int32_t *rows;
    float *limits;
} nf_retries;

/* Some of a job's queries, whose local ids are those of the shortlist's query side. */
typedef struct nf_query_batch {
    nf_nearest_job job;
    nf_points queries, candidates;
    nf_shortlist shortlist;
    int64_t count;
    const int32_t *order; /* of the queries, so that near warps read the same candidates; may be NULL */
    const float *radii;   /* by row, from nf_set_radii; may be NULL */
} nf_query_batch;

/* The least score that a candidate can have, if it is as near as one that scores `kth_score`. */
NF_DEVICE float limit_for(const nf_query_batch *s, int32_t row, float kth_score) {
    const nf_packed *queries = &s->shortlist.queries.packed;
    nf_bound bound = bound_of(&s->shortlist.candidates.packed, s->shortlist.metric);
    return nf_score_limit(&bound, queries->squares[row], queries->residuals[row], kth_score);
}

static inline bool both_plain(const nf_query_batch *batch) {
    return is_plain(&batch->queries.rows) && is_plain(&batch->candidates.rows);
}

/* By row, a distance within which each query has k candidates: its reach, or that of the k-th of its maxima.
 */
NF_CHECKED nf_status nf_set_radii(nf_device *device, const nf_query_batch *batch, float *radii);

/* By local id, each query's limit among the shortlist's codes. It comes from the batch's radii, or else from
 * its reach and its maxima, if it has any. */
NF_CHECKED nf_status nf_set_limits(nf_device *device, const nf_query_batch *batch, float *limits);

/* Reranks the hits that may be among the k nearest, and writes the lists. A query whose hits overflowed goes
 * to `retries`. */
NF_CHECKED nf_status nf_rerank(nf_device *device, const nf_query_batch *batch, nf_retries retries);

/* Writes the lists from direct distances to every candidate. */
NF_CHECKED nf_status nf_brute_force(nf_device *device, const nf_query_batch *batch);

#endif
