/* A search for near-duplicates, and the stages that it goes through. */
#ifndef NF_CLUSTER_DUPLICATES_H
#define NF_CLUSTER_DUPLICATES_H

#include "comm/group.h"
#include "neighbors/radius.h"

typedef struct nf_matcher {
    nf_call *call;
    nf_duplicates_options options;
    bool self_join;
    nf_source queries, candidates; /* all of them; the same rows in a self-join */
    nf_bounding_box box;
    nf_radius_search search; /* its visitor is nf_record_matches */
    /* [queries] on the host: what this rank has found. In a self-join they are the parents of a union-find,
     * and otherwise each query's nf_neighbor. */
    int64_t *matches;
    int64_t *first; /* [queries] on the host: the result, when the matches were last pooled */
} nf_matcher;

/* ---- duplicates.c ---- */

void nf_record_matches(void *matcher, const nf_close_pair *pairs, int64_t count);

/* Gives every rank what all have found. */
NF_CHECKED nf_status nf_pool_matches(const nf_matcher *self);

/* ---- clumps.c ---- */

/* Finds the large clumps of candidates, and every match with a row of one. The others that could match are
 * `loose`, and may be none. */
NF_CHECKED nf_status nf_match_clumps(nf_matcher *self, nf_source *loose);

/* ---- close_cells.c ---- */

/* A row joins those of its `overlap` nearest cells that are at most `margin` farther than the nearest. */
typedef struct nf_close_cells {
    nf_source queries, candidates;
    nf_points centres;
    int64_t overlap; /* 0 where exact search is the better */
    double margin;   /* as nf_length_of_distance measures */
} nf_close_cells;

/* Plans the cells for the queries and candidates in `cells`. */
NF_CHECKED nf_status nf_plan_close_cells(const nf_matcher *self, nf_close_cells *cells);

/* Searches them, or sets their overlap to 0 if they hold too many pairs to be worth it. */
NF_CHECKED nf_status nf_match_in_cells(nf_matcher *self, nf_close_cells *cells, double share);

/* Writes to `nearest` the exact nearest candidate of the queries `picks`, other than themselves. Both arrays
 * are on the host, and the same on every rank. */
NF_CHECKED nf_status nf_nearest_others(const nf_matcher *self, const nf_close_cells *cells,
                                       const int32_t *picks, int64_t count, double share,
                                       nf_neighbor *nearest);

#endif
