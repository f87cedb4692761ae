/* Shortlists: for each query, the candidates that the bound has not ruled out and that await reranking.
 *
 * A full shortlist is pruned by the limit that its k-th best score gives. If near-ties keep it full, it is
 * reranked early, into the query's list, whose k-th distance gives a limit too. So no candidate is
 * ever dropped for want of room, and the lists do not depend on the order of the offers. */
#ifndef NF_CPU_OPS_SHORTLIST_H
#define NF_CPU_OPS_SHORTLIST_H

#include "cpu/ops/distances.h"
#include "cpu/ops/packed.h"

typedef struct nf_shortlist_head {
    float limit; /* atomic: only rises, so it may be read without the lock */
    int32_t count;
    bool locked;
} nf_shortlist_head;

/* Of the queries [first, first + count) of a job. */
typedef struct nf_shortlists {
    const nf_nearest_job *job;
    const nf_dense_kernels *kernels;
    nf_bound bound;
    int64_t capacity; /* of one shortlist, in whole runs */
    bool may_repeat;  /* a candidate may be offered to a query more than once */
    int64_t first, count;
    nf_shortlist_head *heads;
    void *entries; /* for each query, [capacity] scores and then [capacity] ids */
} nf_shortlists;

/* A thread's scratch for reranking. */
typedef struct nf_reranker {
    nf_distance_computer computer;
    nf_neighbor *fresh; /* [capacity] */
    nf_neighbor *held;  /* [min(k, candidates)] */
} nf_reranker;

/* Sets everything but the range of queries and the arrays. */
nf_shortlists nf_plan_shortlists(const nf_device *device, const nf_nearest_job *job);
int64_t nf_shortlist_bytes(const nf_shortlists *s);
NF_CHECKED nf_status nf_open_shortlists(nf_device *device, nf_shortlists *s, int64_t first, int64_t count);
nf_reranker nf_make_reranker(const nf_shortlists *s, nf_scratch *scratch);

static inline float nf_shortlist_limit(const nf_shortlists *s, int64_t query) {
    float limit;
    __atomic_load(&s->heads[query - s->first].limit, &limit, __ATOMIC_RELAXED);
    return limit;
}

/* What an offer reads, and what nf_close_shortlist does. */
void nf_prefetch_shortlist(const nf_shortlists *s, int64_t query);
void nf_prefetch_for_closing(const nf_shortlists *s, int64_t query);

/* Any thread may call these two at any time. Offers distinct candidates, which may have been offered before;
 * `floor` is a limit that the caller has found for itself. Uses up the arrays, and returns the query's
 * limit. */
float nf_offer_scores(const nf_shortlists *s, nf_reranker *reranker, int64_t query, int32_t *ids,
                      float *scores, int64_t count, float floor);
/* Reranks candidates straight into the query's list. */
void nf_offer_direct(const nf_shortlists *s, nf_reranker *reranker, int64_t query, const int32_t *ids,
                     int64_t count);

/* Completes the query's list, once the offers are over. */
void nf_close_shortlist(const nf_shortlists *s, nf_reranker *reranker, int64_t query);

#endif
