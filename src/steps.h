/* The registry of steps (ops/step.h): all that a back end sees of the algorithms. */
#ifndef NF_STEPS_H
#define NF_STEPS_H

#include "cluster/steps/boruvka.h"
#include "cluster/steps/communities.h"
#include "cluster/steps/duplicates.h"
#include "cluster/steps/hdbscan.h"
#include "cluster/steps/kd_tree.h"
#include "cluster/steps/leiden.h"
#include "cluster/steps/outliers.h"
#include "cluster/steps/topics.h"
#include "graph/steps/components.h"
#include "graph/steps/fuzzy.h"
#include "graph/steps/precomputed.h"
#include "graph/steps/supervision.h"
#include "graph/steps/symmetrise.h"
#include "graph/steps/union_find.h"
#include "index/steps/change.h"
#include "index/steps/link.h"
#include "index/steps/reach.h"
#include "index/steps/search.h"
#include "index/steps/tune.h"
#include "kmeans/steps/balanced.h"
#include "kmeans/steps/importance.h"
#include "kmeans/steps/lloyd.h"
#include "kmeans/steps/parts.h"
#include "kmeans/steps/seeding.h"
#include "kmeans/steps/sparse.h"
#include "kmeans/steps/sparse_lloyd.h"
#include "neighbors/steps/cells.h"
#include "neighbors/steps/dedup.h"
#include "neighbors/steps/descent.h"
#include "neighbors/steps/lists.h"
#include "neighbors/steps/postings.h"
#include "neighbors/steps/proxy.h"
#include "neighbors/steps/radius.h"
#include "neighbors/steps/refine.h"
#include "neighbors/steps/select.h"
#include "neighbors/steps/space_descent.h"
#include "neighbors/steps/sparse_points.h"
#include "ops/steps/basic.h"
#include "ops/steps/lists.h"
#include "pca/steps/pca.h"
#include "propagate/steps/propagate.h"
#include "sparse/steps/entries.h"
#include "sparse/steps/gather.h"
#include "sparse/steps/operands.h"
#include "sparse/steps/order.h"
#include "sparse/steps/precise.h"
#include "sparse/steps/rows.h"
#include "sparse/steps/tiles.h"
#include "umap/steps/densmap.h"
#include "umap/steps/init.h"
#include "umap/steps/layout.h"
#include "umap/steps/ties.h"
#include "umap/steps/transform.h"

// clang-format off
#define NF_DEVICE_STEPS(X) \
    NF_BASIC_STEPS(X) NF_LIST_STEPS(X) \
    NF_SPARSE_ENTRY_STEPS(X) NF_SPARSE_GATHER_STEPS(X) NF_SPARSE_OPERAND_STEPS(X) \
    NF_SPARSE_ORDER_STEPS(X) NF_SPARSE_TILE_STEPS(X) NF_SPARSE_ROW_STEPS(X) NF_SPARSE_PRECISE_STEPS(X) \
    NF_PCA_STEPS(X) \
    NF_PART_STEPS(X) NF_LLOYD_STEPS(X) NF_IMPORTANCE_STEPS(X) NF_SEEDING_STEPS(X) NF_BALANCED_STEPS(X) \
    NF_SPARSE_KMEANS_STEPS(X) NF_SPARSE_LLOYD_STEPS(X) \
    NF_NEIGHBOR_LIST_STEPS(X) NF_DEDUP_STEPS(X) NF_CELL_STEPS(X) NF_DESCENT_STEPS(X) NF_REFINE_STEPS(X) \
    NF_PROXY_STEPS(X) NF_SPARSE_POINT_STEPS(X) NF_SELECT_STEPS(X) NF_POSTING_STEPS(X) \
    NF_SPACE_DESCENT_STEPS(X) \
    NF_RADIUS_STEPS(X) NF_DUPLICATE_STEPS(X) NF_OUTLIER_STEPS(X) \
    NF_KD_TREE_STEPS(X) NF_BORUVKA_STEPS(X) NF_HDBSCAN_STEPS(X) \
    NF_PRECOMPUTED_STEPS(X) NF_FUZZY_STEPS(X) NF_SUPERVISION_STEPS(X) NF_SYMMETRISE_STEPS(X) \
    NF_COMPONENT_STEPS(X) NF_UNION_FIND_STEPS(X) \
    NF_INIT_STEPS(X) NF_LAYOUT_STEPS(X) NF_DENSMAP_STEPS(X) NF_UMAP_TRANSFORM_STEPS(X) \
    NF_LEIDEN_STEPS(X) NF_COMMUNITY_STEPS(X) NF_TOPIC_STEPS(X) \
    NF_CHANGE_STEPS(X) NF_LINK_STEPS(X) NF_REACH_STEPS(X) \
    NF_SEARCH_STEPS(X) NF_TUNE_STEPS(X) \
    NF_PROPAGATE_STEPS(X)
// clang-format on

/* These only ever run on the host, so a GPU has no kernels for them. */
#define NF_HOST_STEPS(X)                                                                                     \
    NF_NEIGHBOR_LIST_HOST_STEPS(X)                                                                           \
    NF_CELL_HOST_STEPS(X)                                                                                    \
    NF_SPACE_DESCENT_HOST_STEPS(X)                                                                           \
    NF_TIES_HOST_STEPS(X)                                                                                    \
    NF_REFINE_HOST_STEPS(X) NF_SEARCH_HOST_STEPS(X) NF_CHANGE_HOST_STEPS(X) NF_TOPIC_HOST_STEPS(X)

#define NF_STEPS(X) NF_DEVICE_STEPS(X) NF_HOST_STEPS(X)

#define NF_NUMBER_STEP(name, grain) NF_STEP_##name,
enum { NF_STEPS(NF_NUMBER_STEP) NF_STEP_COUNT };

#endif
