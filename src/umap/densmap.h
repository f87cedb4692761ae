/* densMAP: a further force in the layout's last epochs, which makes dense parts of the data dense in the
 * map. umap/steps/densmap.h has the arithmetic. */
#ifndef NF_UMAP_DENSMAP_H
#define NF_UMAP_DENSMAP_H

#include "graph/edges.h"
#include "umap/steps/densmap.h"

typedef struct nf_densmap {
    const nf_umap_options *options;
    float *densities;       /* [nodes][NF_DENSITY_COLUMNS] */
    double *gram;           /* of the densities */
    nf_density_term *terms; /* [nodes] */
    float *forces;          /* [the rank's rows][components] */
    int64_t scratch_bytes;  /* that each epoch needs to be spare */
} nf_densmap;

/* `fuzzy` has radii. */
NF_CHECKED nf_status nf_open_densmap(nf_device *device, const nf_fuzzy_graph *fuzzy,
                                     const nf_umap_options *options, int64_t components, nf_densmap *densmap);

/* Measures the map that `epoch` starts from. All ranks call it together. The edges' values are tags. */
NF_CHECKED nf_status nf_measure_densities(const nf_densmap *densmap, const nf_edges *edges,
                                          const nf_layout_job *epoch);

/* Then gives the job of one piece of the edges its further forces. */
NF_CHECKED nf_status nf_add_density_forces(const nf_densmap *densmap, const nf_edges *edges,
                                           const nf_sparse *piece, nf_layout_job *job);

#endif
