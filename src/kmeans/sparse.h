/* k-means on sparse rows, which are one problem and lie whole on one device. These functions stand behind
 * those of kmeans.h, so seeding, restarts and labelling are the same code as for dense rows. */
#ifndef NF_KMEANS_SPARSE_H
#define NF_KMEANS_SPARSE_H

#include "kmeans/kmeans.h"

/* ---- sparse.c ---- */

/* Sets the data set's rows and its metric. Its `source` has their shape and type, but no values. */
NF_CHECKED nf_status nf_open_sparse_dataset(nf_call *call, const char *name, const nf_matrix *matrix,
                                            nf_metric metric, nf_dataset *set);

/* Makes it all one resident part, out of the rows that its source picks, if any. */
NF_CHECKED nf_status nf_load_sparse_dataset(nf_call *call, nf_dataset *set);

NF_CHECKED nf_status nf_new_sparse_centres(nf_device *device, const nf_dataset *set, int64_t count,
                                           nf_type type, nf_sparse_centres *centres);

/* These move the centres to dense rows on the device, and to sparse ones. The third gives them as dense rows.
 */
NF_CHECKED nf_status nf_import_sparse_centres(nf_device *device, const nf_rows *rows,
                                              const nf_sparse_centres *centres);
NF_CHECKED nf_status nf_pick_sparse_centres(nf_device *device, const nf_dataset *set, const int32_t *picks,
                                            const nf_sparse_centres *centres);
NF_CHECKED nf_status nf_export_sparse_centres(nf_device *device, const nf_sparse_centres *centres,
                                              const nf_matrix *result);

NF_CHECKED nf_status nf_assign_sparse(nf_device *device, const nf_sparse_set *set,
                                      const nf_sparse_centres *centres, int32_t *labels);

/* The k nearest of the centres to each of them, where they are the rows that `picks` names. */
NF_CHECKED nf_status nf_sparse_rivals(nf_device *device, const nf_sparse_set *set, const int32_t *picks,
                                      const nf_sparse_centres *centres, int64_t k, nf_neighbor *lists);

/* nf_distances, from sparse `queries` to the dense rows of `data`, under a metric of k-means. */
bool nf_are_centres_for(const nf_matrix *data, const nf_matrix *queries, nf_metric metric);
NF_CHECKED nf_status nf_distances_to_centres(nf_call *call, const nf_matrix *data, const nf_matrix *queries,
                                             nf_metric metric, const nf_matrix *distances);

/* ---- sparse_lloyd.c ---- */

/* Brings up to date all that follows from the centres' values. */
NF_CHECKED nf_status nf_measure_sparse_centres(nf_device *device, const nf_sparse_centres *centres);

NF_CHECKED nf_status nf_sparse_lloyd(nf_call *call, const nf_dataset *set, const nf_centres *centres,
                                     const nf_lloyd_plan *plan);

#endif
