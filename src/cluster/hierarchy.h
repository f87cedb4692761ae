/* HDBSCAN's work on the host: from a spanning tree to the single-linkage hierarchy, and from that to
 * clusters. */
#ifndef NF_CLUSTER_HIERARCHY_H
#define NF_CLUSTER_HIERARCHY_H

#include "cluster/spanning_tree.h"

/* A row of SciPy's linkage matrix. Nodes below the number of rows are rows, and merge m makes node rows + m.
 */
typedef struct nf_merge_row {
    double left, right, distance, size;
} nf_merge_row;

/* ---- linkage.c ---- */

NF_CHECKED nf_status nf_single_linkage(const nf_spanning_tree *tree, nf_merge_row *merges);

/* ---- condense.c ---- */

/* The arrays are on the host. */
typedef struct nf_flat_clusters {
    int64_t count;
    int64_t *labels;       /* [rows] */
    double *probabilities; /* [rows] */
    double *limits;        /* [count] a row belongs if an edge lighter than this joins it to a member */
} nf_flat_clusters;

NF_CHECKED nf_status nf_select_clusters(nf_call *call, const nf_merge_row *merges, int64_t rows,
                                        const nf_hdbscan_options *options, nf_flat_clusters *clusters);

/* ---- centres.c ---- */

/* Writes the clusters' centroids and medoids, weighted by the probabilities. Each is [clusters][width] on the
 * host, or NULL. */
NF_CHECKED nf_status nf_find_centres(nf_call *call, const nf_source *source, const nf_scaling *scaling,
                                     const nf_flat_clusters *clusters, double *centroids, double *medoids);

#endif
