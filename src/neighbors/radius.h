/* Every pair of rows within a radius, exactly, over rows that need not fit the device. */
#ifndef NF_NEIGHBORS_RADIUS_H
#define NF_NEIGHBORS_RADIUS_H

#include "neighbors/steps/radius.h"
#include "ops/points.h"

/* Pairs on the host. Those of one query are together, nearest first, but other runs may hold more of them. */
typedef struct nf_pair_run {
    struct nf_pair_run *next;
    nf_close_pair *pairs;
    int64_t count;
} nf_pair_run;

typedef void (*nf_pair_visitor)(void *argument, const nf_close_pair *pairs, int64_t count);

/* Pairs name rows as they are stored: by their picks, where a source has any. How they are cut into runs, and
 * the order of the runs, depend on the memory. */
typedef struct nf_radius_search {
    nf_call *call;
    nf_scaling scaling;
    float radius;
    bool skips_self;   /* no row is paired with its own number */
    bool nearest_only; /* a query's nearest is reported, and perhaps some others */
    /* Sees each run. If it is NULL, the runs stay in the host's arena and are listed in `kept`. */
    nf_pair_visitor visit;
    void *argument;
    nf_pair_run *kept;
    int64_t count, most; /* of pairs so far; and unless 0, how many end the search early */
} nf_radius_search;

/* `queries` and `candidates` are the same pointer for a self-join. The rank works alone. */
NF_CHECKED nf_status nf_search_radius(nf_radius_search *search, const nf_source *queries,
                                      const nf_source *candidates, double share);

/* The same in a space that is not plain, for pairs that are kept. Of the search, `scaling` is not read. */
struct nf_searcher;
struct nf_space;
NF_CHECKED nf_status nf_search_space_radius(nf_radius_search *search, const struct nf_searcher *searcher,
                                            const struct nf_space *queries, double share);

/* Rows in buckets. One may be in several. */
typedef struct nf_bucketed_rows {
    nf_source source;
    const nf_device *holder; /* of `members`: the call's device or its host */
    const int32_t *members;
    const int64_t *starts; /* [buckets + 1] on the host */
} nf_bucketed_rows;

/* Searches each bucket of `candidates` for the same bucket of `queries`. Each rank of a group takes a share
 * of the buckets, and its visitor sees only their pairs. */
NF_CHECKED nf_status nf_search_radius_in_buckets(nf_radius_search *search, const nf_bucketed_rows *queries,
                                                 const nf_bucketed_rows *candidates, int64_t buckets,
                                                 double share);

/* Checks the values of one or two opened sets, and chooses a scaling for both. All ranks call it together. */
NF_CHECKED nf_status nf_scale_sets(nf_call *call, nf_source *sources, int count, nf_metric metric,
                                   nf_bounding_box *box, nf_scaling *scaling);

/* Opens two sets of rows of one width, checks their values, and chooses a scaling for both. `others` may be
 * NULL, and then stands for `rows`. All ranks call it together. */
NF_CHECKED nf_status nf_open_two_sets(nf_call *call, const char *const names[2], const nf_matrix *rows,
                                      const nf_matrix *others, nf_metric metric, nf_source sources[2],
                                      nf_bounding_box *box, nf_scaling *scaling);

#endif
