"""The PCA that may come before a map's graph."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfield._binding.call import Call
from nearfield._binding.frameworks import Array, to_host

if TYPE_CHECKING:
    from nearfield._pca.estimator import PCA

PCA_FILES = ("pca.nf", "pca.npy")


class Reduction(NamedTuple):
    """The scores are kept, because another kind of device would not find them again to the same bits."""

    model: "PCA"
    scores: Array

    def report(self) -> dict[str, Any]:
        explained = float(to_host(self.model.explained_variance_ratio_).sum())
        return {"n_components": self.model.n_components_, "explained_variance_ratio": explained}

    def project(self, call: Call, rows: Array) -> Array:
        operand = call.view_rows("rows", rows)
        if operand.shape[1] != (width := self.model.n_features_in_):
            raise ValueError(f"rows has shape {operand.shape}, but the map's vectors have {width:,} columns")
        return self.model._map("nf_pca_transform", call, operand, axis=0)

    def write(self, folder: Path) -> None:
        self.model.save(folder / PCA_FILES[0])
        np.save(folder / PCA_FILES[1], to_host(self.scores))


def reduce_rows(call: Call, rows: Array, shape: tuple[int, ...], n_components: int) -> Reduction:
    from nearfield._pca.estimator import PCA

    if n_components > min(shape):
        raise ValueError(
            f"pca is {n_components}, but there are only {shape[0]:,} rows of {shape[1]:,} values"
        )
    model = PCA(n_components)
    return Reduction(model, model._fit(call, rows, model._options(), with_scores=True))


def read_reduction(folder: Path, mmap: bool) -> Reduction:
    from nearfield._pca.estimator import PCA

    return Reduction(
        PCA._load(folder / PCA_FILES[0], mmap), np.load(folder / PCA_FILES[1], "r" if mmap else None)
    )
