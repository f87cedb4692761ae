"""scanpy's PCA, neighbours, Leiden and UMAP, each replaced by nearfield's and compared with it.

    pip install scanpy igraph
    python examples/single_cells.py [EPOCHS]

The 700 blood cells come with scanpy. They are from 10x Genomics' 68k PBMC set (Zheng et al., 2017), whose
authors gave them their types.
"""

import sys

import igraph
import numpy as np
import scanpy as sc
from anndata import AnnData
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_mutual_info_score

import nearfield as nf


def with_scanpy(cells: AnnData, epochs: int | None) -> AnnData:
    sc.pp.pca(cells, n_comps=50)
    sc.pp.neighbors(cells, n_neighbors=15)
    sc.tl.leiden(cells, flavor="igraph", n_iterations=2)
    sc.tl.umap(cells, maxiter=epochs)
    return cells


def with_nearfield(cells: AnnData, epochs: int | None) -> AnnData:
    cells.obsm["X_pca"] = nf.PCA(50).fit_transform(cells.X)
    sc.pp.neighbors(cells, transformer=nf.KNeighborsTransformer(n_neighbors=15, recall=0.98))
    cells.obs["leiden"] = nf.leiden(cells.obsp["connectivities"]).labels.astype(str)
    umap = nf.UMAP(
        min_dist=0.5, n_epochs=epochs, precomputed_knn=cells.obsp["distances"]
    )  # scanpy's min_dist
    cells.obsm["X_umap"] = umap.fit_transform(cells.obsm["X_pca"])
    return cells


def quality(cells: AnnData) -> dict[str, float]:
    graph = igraph.Graph.Weighted_Adjacency(cells.obsp["connectivities"], mode="upper")
    communities = cells.obs["leiden"].astype(int).tolist()
    return {
        "Leiden's modularity": graph.modularity(communities, weights="weight"),
        "Leiden's agreement with the types": adjusted_mutual_info_score(
            cells.obs["bulk_labels"], communities
        ),
        "UMAP's trustworthiness": trustworthiness(cells.obsm["X_pca"], cells.obsm["X_umap"], n_neighbors=15),
    }


def agreement(theirs: AnnData, ours: AnnData) -> dict[str, float]:
    components = zip(theirs.obsm["X_pca"].T, ours.obsm["X_pca"].T, strict=True)
    weights = theirs.obsp["connectivities"], ours.obsp["connectivities"]
    return {
        "PCA, as the least correlation": min(abs(np.corrcoef(pair)[0, 1]) for pair in components),
        "neighbours, by weight": weights[0].minimum(weights[1]).sum() / weights[0].maximum(weights[1]).sum(),
        "Leiden, as mutual information": adjusted_mutual_info_score(theirs.obs["leiden"], ours.obs["leiden"]),
    }


if __name__ == "__main__":
    bundled = sc.datasets.pbmc68k_reduced()
    cells = AnnData(bundled.X, bundled.obs[["bulk_labels"]])  # without the results that come with it
    epochs = int(sys.argv[1]) if sys.argv[1:] else None
    theirs, ours = with_scanpy(cells.copy(), epochs), with_nearfield(cells.copy(), epochs)
    for name, share in agreement(theirs, ours).items():
        print(f"The agreement of {name}: {share:.4f}")
    for (name, their_score), our_score in zip(quality(theirs).items(), quality(ours).values(), strict=True):
        print(f"{name}: {their_score:.4f} with scanpy, {our_score:.4f} with nearfield")
