#ifndef NF_STEPS_UMAP_H
#define NF_STEPS_UMAP_H

#define NF_UMAP_STEPS(X)

#endif
