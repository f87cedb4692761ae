/* The inverted index of a sparse space. All of it is at the space's home. */
#ifndef NF_NEIGHBORS_POSTINGS_H
#define NF_NEIGHBORS_POSTINGS_H

#include "neighbors/space.h"
#include "neighbors/steps/postings.h"

/* What an index takes, at the most, while it is built. */
int64_t nf_postings_bytes(const nf_space *space);

/* Exact search reads postings that ascend, and approximate search reads them `by_impact`. */
NF_CHECKED nf_status nf_build_postings(const nf_space *space, bool by_impact, nf_postings *postings);

/* The postings that an exact search for one of the indexed rows visits, on average. */
NF_CHECKED nf_status nf_mean_visits(nf_device *home, const nf_postings *postings, double *visits);

/* How many heaps a query should have in nf_search_postings. */
int64_t nf_posting_parts(const nf_device *home, const nf_postings *postings, int64_t queries, int64_t k);

/* Offers the queries' heaps every row that could enter them. */
NF_CHECKED nf_status nf_search_postings(nf_device *home, const nf_postings *postings, const nf_space *queries,
                                        nf_heaps heaps, double share);

/* For lists of k, among rows that have so many entries on average. */
nf_probe_shape nf_probe_shape_for(int64_t budget, int64_t k, int64_t row_entries);

/* Runs a job from its `first` to its `end`, and gives it its stride and its scratch. */
NF_CHECKED nf_status nf_run_probes(nf_device *home, nf_probe_postings_args job, double share);

#endif
