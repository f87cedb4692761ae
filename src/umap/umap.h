/* The stages of UMAP's fit. Arrays are on the call's device unless a comment says otherwise. In a group, all
 * ranks run the init and the layout together, and each ends with all the positions. */
#ifndef NF_UMAP_UMAP_H
#define NF_UMAP_UMAP_H

#include "graph/fuzzy.h"

/* Each use of the caller's seed has a stream of its own. */
enum {
    NF_SEED_SPECTRAL = 0x554d00,
    NF_SEED_PCA,
    NF_SEED_COMPONENTS,
    NF_SEED_INIT,
    NF_SEED_NOISE,
    NF_SEED_LAYOUT,
    NF_SEED_TIES
};

/* Fits 1 / (1 + a x^2b) to 1 below min_dist and exp(-(x - min_dist) / spread) above. */
void nf_find_ab(double min_dist, double spread, double *a, double *b);

typedef struct nf_init_report {
    nf_umap_init method; /* the one that was used */
    double ramp;         /* the share of the epochs over which the repulsion is to reach its full strength */
} nf_init_report;

/* Fills `positions` ([nodes][components]) from `given`, a row per row of data, or else as the options say. */
NF_CHECKED nf_status nf_init_layout(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                    const nf_source *given, const nf_umap_options *options,
                                    int64_t components, nf_init_report *report, float *positions);

/* Optimises `*positions`, and points it at the result. The options' a, b and n_epochs are already chosen. */
NF_CHECKED nf_status nf_optimize_layout(nf_device *device, const nf_fuzzy_graph *fuzzy,
                                        const nf_umap_options *options, double ramp, int64_t components,
                                        float **positions);

#endif
