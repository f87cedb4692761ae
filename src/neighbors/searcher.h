/* Exact search in a space that is not plain. */
#ifndef NF_NEIGHBORS_SEARCHER_H
#define NF_NEIGHBORS_SEARCHER_H

#include "neighbors/exact.h"
#include "neighbors/postings.h"

typedef enum nf_search_route {
    NF_BY_PROXY,     /* whose order is the metric's */
    NF_BY_SHORTLIST, /* from the proxy */
    NF_BY_SCAN,
    NF_BY_POSTINGS,
    NF_BY_LOOKUP
} nf_search_route;

typedef struct nf_searcher {
    nf_call *call;
    nf_space data;
    nf_search_route route;
    nf_corpus corpus; /* of the proxy */
    nf_postings postings;
} nf_searcher;

/* `queries` are NULL where the data is its own. */
nf_search_route nf_route_for(const nf_space *data, const nf_space *queries);

/* Moves the data to the call's device if that leaves room for `further_bytes`, and sparse queries with it.
 * The rank works alone, here and below. */
NF_CHECKED nf_status nf_open_searcher(nf_call *call, const nf_space *data, nf_space *queries,
                                      int64_t further_bytes, nf_searcher *searcher);

/* Writes each query's k nearest rows to `lists`, which are at `home`: the call's device or its host.
 * `queries` are some of those that the searcher was opened for, or of its `data`. */
NF_CHECKED nf_status nf_search_space(const nf_searcher *searcher, const nf_space *queries, int64_t k,
                                     double share, nf_device *home, nf_neighbor *lists);

/* Turns the proxy's distances in `entries` neighbours into the metric's, on the route NF_BY_PROXY. */
NF_CHECKED nf_status nf_convert_proxy_lists(const nf_space *data, const nf_space *queries, nf_device *home,
                                            nf_neighbor *lists, int64_t entries);

/* As nf_differences_job, for any metric but precomputed. The rows, ids and distances are at the data's home.
 */
NF_CHECKED nf_status nf_measure_pairs(const nf_space *rows, const nf_space *data, const int32_t *ids,
                                      int64_t per_row, float *distances);

/* Picks the `*count` of `rows` whose flag is 1. `flags` ([rows + 1]) are at `home`, and `*picks` too. */
NF_CHECKED nf_status nf_pick_flagged(nf_call *call, const nf_space *rows, nf_device *home, int64_t *flags,
                                     int32_t **picks, nf_space *picked);

/* How many rows to work on at a time, at `bytes` each, within a quarter of what `home` has to spare. */
static inline int64_t nf_block_for(const nf_device *home, int64_t bytes, int64_t most) {
    return nf_clamp(nf_spare(home) / 4 / bytes, 1, most);
}

#endif
