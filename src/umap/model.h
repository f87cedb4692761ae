/* What UMAP's public functions share: their arguments, and the arrays that outlive a call. */
#ifndef NF_UMAP_MODEL_H
#define NF_UMAP_MODEL_H

#include "ops/arrays.h"
#include "umap/umap.h"

/* Checks the caller's options, and chooses a, b and n_epochs for a fit of `rows` rows. */
NF_CHECKED nf_status nf_read_umap_options(nf_call *call, const nf_umap_options *given, int64_t rows,
                                          nf_umap_options *options);

NF_CHECKED nf_status nf_check_target_metric(nf_call *call, int64_t metric);

/* Whether a map may hold NaN. */
static inline bool nf_may_disconnect(const nf_umap_options *options) {
    return options->disconnection_distance > 0 && isfinite(options->disconnection_distance);
}

/* Refuses ranks that differ in options that have been read. */
NF_CHECKED nf_status nf_agree_on_umap_options(nf_call *call, const nf_umap_options *options);

/* What a transform needs of a fit, besides its rows and its map. docs/file-format.md lists the arrays. */
NF_CHECKED nf_status nf_export_model(nf_call *call, const nf_dedup *dedup, const nf_cells *cells,
                                     nf_arrays **model);

/* Refuses a model that is inconsistent, or from other rows. The cells point into it. */
NF_CHECKED nf_status nf_import_model(nf_call *call, const nf_arrays *model, const nf_dedup *dedup,
                                     nf_cells *cells);

/* What a model says of its cells, before any training row is read. The probes are unchecked. The arrays are
 * the model's. */
typedef struct nf_kept_cells {
    nf_cells cells;
    int64_t nodes;
    const uint64_t *fingerprints; /* [cells] NULL if the model has none, and the rest is then void */
    const int32_t *firsts;        /* [nodes] each one's first row; NULL where rows are nodes */
} nf_kept_cells;

NF_CHECKED nf_status nf_open_kept_cells(nf_call *call, const nf_arrays *model, const nf_rows *data,
                                        nf_kept_cells *kept);

enum { NF_MODEL_PARTS = 6 };

/* Picks a model's own arrays out of any others, and checks them as far as the shape of `data` allows. */
NF_CHECKED nf_status nf_list_model(nf_call *call, const nf_arrays *model, const nf_matrix *data,
                                   nf_named_matrix *parts, int64_t *count);

/* A label for each node, on the call's device. Identical rows whose labels disagree are unknown. */
NF_CHECKED nf_status nf_label_nodes(nf_call *call, const nf_dedup *dedup, const nf_source *given,
                                    const int32_t **labels);

/* The neighbours of each node among continuous targets, for rank 0. A node has its first row's target. All
 * ranks call it together. */
NF_CHECKED nf_status nf_link_targets(nf_call *call, const nf_dedup *dedup, const nf_source *given,
                                     const nf_umap_options *options, nf_graph *graph);

/* Fills the options' `radii`. All ranks call it together. */
NF_CHECKED nf_status nf_deliver_radii(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                      const float *positions, int64_t components,
                                      const nf_umap_options *options);

/* Warns of rows that have neither an edge nor a copy, and sets their positions to NaN if the map may hold it.
 */
NF_CHECKED nf_status nf_report_disconnected(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                            const nf_umap_options *options, int64_t components,
                                            float *positions);

/* The arrays that nf_umap_graph promises. */
NF_CHECKED nf_status nf_export_fuzzy_graph(nf_call *call, const nf_dedup *dedup, const nf_fuzzy_graph *fuzzy,
                                           nf_arrays **graph);

#endif
