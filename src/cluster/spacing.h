/* The usual spacing of the rows of a caller's neighbour graph, by which outliers and duplicates are judged.
 */
#ifndef NF_CLUSTER_SPACING_H
#define NF_CLUSTER_SPACING_H

#include "graph/precomputed.h"

/* Checks the caller's neighbours, and makes a graph of them in which every row is a node. */
NF_CHECKED nf_status nf_open_row_graph(nf_call *call, const nf_matrix *distances, const nf_matrix *indices,
                                       nf_graph *graph);

typedef struct nf_spacing {
    double distance;  /* the median, to a row's last neighbour; 0 if all rows are duplicates */
    double neighbors; /* the most that a row has */
    double exponent;  /* the distance grows as this power of their number: 1 / the intrinsic dimension */
} nf_spacing;

/* Of each row's first `most` neighbours. Clumps may hold most of the rows, and so have no say: those rows are
 * left out that are nearer by `ratio` than the sparsest tenth, or by its cube than the sparsest hundredth. */
NF_CHECKED nf_status nf_measure_spacing(nf_call *call, const nf_graph *graph, int64_t rows, int64_t most,
                                        double ratio, nf_spacing *usual);

#endif
