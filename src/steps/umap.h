/* UMAP's steps, by stage. */
#ifndef NF_STEPS_UMAP_H
#define NF_STEPS_UMAP_H

#include "steps/umap_graph.h"
#include "steps/umap_start.h"

#define NF_UMAP_STEPS(X) NF_UMAP_GRAPH_STEPS(X) NF_UMAP_START_STEPS(X)

#endif
