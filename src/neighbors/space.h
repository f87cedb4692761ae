/* A space: dense or sparse rows, as a metric sees them.
 *
 * A *plain* space is dense rows under a native metric, which the tuned kernels search as they are. Any other
 * dense space has a *proxy*: dense rows whose native distances are the metric's, or come near them.
 *
 *   metric       proxy                               exact search
 *   correlation  centred rows, under cosine          it is plain
 *   hellinger    roots of the shares, euclidean      it is plain
 *   hamming      the rows, euclidean                 of the proxy for binary rows, and otherwise a scan
 *   jaccard      ones and zeros, under cosine        the proxy's nearest, where a bound shows them enough
 *   manhattan    the rows, euclidean                 a scan
 *
 * Sparse rows are searched through their postings, and precomputed distances are only read. */
#ifndef NF_NEIGHBORS_SPACE_H
#define NF_NEIGHBORS_SPACE_H

#include "neighbors/steps/sparse_points.h"
#include "ops/points.h"

typedef struct nf_space {
    nf_metric metric;
    int64_t width;
    /* The proxy, the precomputed distances, or an nf_sparse_head for each sparse row. Its slices and picks
     * are the space's. */
    nf_source rows;
    const nf_matrix *given; /* the caller's, which preparing reads if it is sparse */
    bool sparse;
    int64_t entries; /* these three are the sparse rows', and at the same home */
    const int32_t *columns;
    const double *values;
    bool of_bits, of_signs; /* under hamming, whether every value is 0 or 1; or -1 or 1 */
} nf_space;

static inline bool nf_is_plain(const nf_space *space) {
    return !space->sparse && nf_is_native(space->metric);
}

static inline bool nf_has_proxy(const nf_space *space) {
    return !space->sparse && space->metric != NF_PRECOMPUTED;
}

static inline nf_space nf_space_slice(const nf_space *space, int64_t first, int64_t count) {
    nf_space slice = *space;
    slice.rows = nf_source_slice(&space->rows, first, count);
    return slice;
}

static inline nf_sparse_points nf_sparse_points_of(const nf_space *space) {
    return (nf_sparse_points){space->metric, space->width, space->rows.rows, space->columns, space->values};
}

/* Checks the shape of the rows to be searched, and reads none. Of `rows`, only the count may be used until
 * the space is prepared. */
NF_CHECKED nf_status nf_open_space(nf_call *call, const char *name, const nf_matrix *matrix, nf_metric metric,
                                   nf_space *space);

/* The same, for queries to a space that is not yet prepared. */
NF_CHECKED nf_status nf_open_queries(nf_call *call, const nf_matrix *matrix, const nf_space *data,
                                     nf_space *queries);

/* Makes the proxy or the sparse points, and refuses values that the metric cannot take. `queries` may be
 * NULL, and become sparse or dense as the data is. The rank works alone. A space that comes out plain has its
 * proxy's metric, and its values may still be unchecked. */
NF_CHECKED nf_status nf_prepare_spaces(nf_call *call, nf_space *data, nf_space *queries);

/* The columns of the proxy of dense rows. */
int64_t nf_proxy_width(nf_metric metric, int64_t width);

/* The call's device if `bytes` leave it room to work, or else its host, which gives the same bits. */
nf_device *nf_home_for(const nf_call *call, int64_t bytes);

/* The bytes that nf_move_space would take on the call's device. */
int64_t nf_moved_bytes(const nf_call *call, const nf_space *space);

/* Makes `home`, the call's device or its host, the home of a space. */
NF_CHECKED nf_status nf_move_space(nf_call *call, nf_device *home, nf_space *space);

/* Dense rows that are equal just where the space's are: its proxy, or else hashes. If `apart`, no two rows of
 * precomputed distances are equal. */
NF_CHECKED nf_status nf_identify_rows(nf_call *call, const nf_space *space, bool apart, nf_source *keys);

/* For a space without a proxy: a few dense columns, in which near rows tend to be near by euclidean. */
NF_CHECKED nf_status nf_sketch_rows(nf_call *call, const nf_space *space, nf_source *sketch);

#endif
