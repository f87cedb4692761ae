/* The beam search over a search graph, and the reranking of what it finds. Every pointer is to the device's
 * memory. */
#ifndef NF_OPS_BEAM_SEARCH_H
#define NF_OPS_BEAM_SEARCH_H

#include "ops/codes.h"

enum { NF_MAX_DEGREE = 128, NF_MAX_EFFORT = 4096, NF_PORTALS = 8 };

/* Queries, and the nodes that they score. */
typedef struct nf_scorer {
    nf_scoring scoring;
    nf_codebook book;
    nf_coded_queries queries;
    const uint8_t *records; /* [nodes][nf_record_bytes] aligned to 32 */
    int64_t nodes;
} nf_scorer;

/* PathWeaver's direction-guided selection. Bit j of an edge's word w says whether its far end is above its
 * near end in value 32 w + j, by nf_decoded. Those of the query, seen from the node, are compared with them,
 * and of each 32 edges only the `keep` that differ in the fewest bits are followed, the earlier edge on a
 * tie. The rest stay unseen. */
typedef struct nf_guidance {
    const uint32_t *signs; /* [nodes][dims / 32][degree]; NULL follows every edge */
    int64_t keep;
    int64_t steps;  /* expansions after which the cool-down follows every edge */
    bool at_random; /* for comparison: edge e of node n counts as differing in nf_random(n, e) % 1024 bits */
} nf_guidance;

NF_SCALAR bool nf_query_is_above(const nf_scorer *scorer, int64_t query, int64_t node, int32_t j) {
    return nf_unfused(scorer->queries.fits[query].step,
                      scorer->queries.codes[query * scorer->book.dims + j]) >
           nf_decoded(&scorer->book, scorer->records, node, j);
}

/* For each query, a beam holds the `effort` best nodes so far by (score, node), starting from its entries.
 * The best that is not yet expanded has its edges followed, until none is left. Of the nodes then in the beam
 * that are allowed, the shortlist has the first k, and those after them that are within nf_rerank_limit,
 * as far as it has room. It is padded with NF_NO_NEIGHBOR.
 *
 * Remembering which nodes were scored only saves work, so the result is the same on every back end. The
 * exception is a `small_batch` job, for which a back end may expand several of the best at once, unguided, in
 * a way that repeats. */
typedef struct nf_beam_search_job {
    nf_scorer scorer;
    const int32_t *edges; /* [nodes][degree] distinct within a node; -1 for none */
    int64_t degree;
    nf_guidance guidance;

    /* Query i enters at the nodes of entries[i * entry_stride ...], or else at the portals of its nearest
     * centres, or else at 0 to entry_count - 1; each through `entry_map` unless that is NULL. They may
     * repeat, or be NF_NO_NEIGHBOR. The last `recent_count` are instead every `recent_step`-th node, up to
     * the last node. */
    const nf_neighbor *entries;
    const int32_t *portals; /* [centre_count][NF_PORTALS], of which NF_NEAREST_CENTRES rows are entries */
    int64_t entry_count, entry_stride, recent_count, recent_step;
    const int32_t *entry_map;

    int64_t k, room, effort; /* k <= room <= effort <= NF_MAX_EFFORT */
    float slack;             /* in standard errors */
    const uint32_t *allowed; /* a bit for each node, the lowest first; NULL allows all */
    nf_neighbor *shortlists; /* [queries][room] at their scores */
    /* [queries] may be NULL. 1 if the beam is full and all within the limit, so that the codes' error may
     * have kept a true neighbour out of it. */
    uint8_t *crowded;
    int64_t *tally;   /* may be NULL: [3] gains the nodes scored, expanded and shortlisted */
    bool small_batch; /* the queries are so few that the time of one matters more than the work of all */
} nf_beam_search_job;

/* Entry i of a query, or -1. */
NF_SCALAR int32_t nf_entry_of(const nf_beam_search_job *job, int64_t query, int64_t i) {
    int64_t later = job->entry_count - 1 - i;
    if (later < 0) return -1;
    if (later < job->recent_count) return (int32_t)(job->scorer.nodes - 1 - later * job->recent_step);
    int32_t node = (int32_t)i;
    if (job->entries)
        node = nf_neighbor_id(job->entries[query * job->entry_stride + i]);
    else if (job->portals)
        node = job->portals[job->scorer.queries.fits[query].nearest[i / NF_PORTALS] * NF_PORTALS +
                            i % NF_PORTALS];
    return node >= 0 && job->entry_map ? job->entry_map[node] : node;
}

/* The k-th score is among the least of many, and so too low. Within this many standard errors of the query,
 * it may put its node at no distance at all, and hide most of the deviation. */
#define NF_BLIND_RADIUS 6.0f

/* The greatest score of a node that may be nearer than the k-th. */
NF_SCALAR float nf_rerank_limit(const nf_beam_search_job *job, int64_t query, nf_neighbor kth) {
    const nf_scorer *scorer = &job->scorer;
    float score = nf_neighbor_distance(kth);
    nf_record_terms terms = *nf_terms_at(&scorer->book, scorer->records, nf_neighbor_id(kth));
    nf_query_fit fit = scorer->queries.fits[query];
    float blind = NF_BLIND_RADIUS * nf_standard_error(scorer->scoring, fit, terms);
    float sure = fmaxf(score, (nf_unfused(blind, blind) - fit.squares) / 2);
    return score +
           nf_unfused(job->slack, nf_score_deviation(scorer->scoring, scorer->book.dims, fit, terms, sure));
}

/* The k nearest nodes of each shortlist by (direct distance, node), padded with NF_NO_NEIGHBOR. Neither side
 * need be packed. */
typedef struct nf_rerank_job {
    const nf_points *queries, *nodes;
    const nf_neighbor *shortlists; /* [queries][room] distinct nodes, and then NF_NO_NEIGHBOR */
    int64_t room, k;               /* both at most NF_MAX_EFFORT */
    /* NULL, or the nodes' rows were gathered: that of entry j of query i is row starts[i] + j. Their inverse
     * norms are still by node. */
    const int64_t *starts;
    nf_neighbor *lists; /* [queries][k] */
} nf_rerank_job;

/* The row and inverse norm of entry j of a query's shortlist, as a set of one. */
NF_SCALAR nf_points nf_shortlisted(const nf_rerank_job *job, const nf_points *nodes, int64_t query,
                                   int64_t j) {
    int32_t node = nf_neighbor_id(job->shortlists[query * job->room + j]);
    nf_points one = *nodes;
    one.rows = nf_slice(&nodes->rows, job->starts ? job->starts[query] + j : node, 1);
    if (one.inverse_norms) one.inverse_norms += node;
    return one;
}

#endif
