"""Opening a saved model of any kind."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nearfield._binding.arguments import FilePath, file_path
from nearfield._index.index import Index, open_index
from nearfield._io.container import claimed_kind, open_file

if TYPE_CHECKING:
    from nearfield._kmeans.estimator import KMeans
    from nearfield._map.map import Map
    from nearfield._pca.estimator import PCA
    from nearfield._umap.estimator import UMAP


def load(path: FilePath, *, mmap: bool = False) -> "KMeans | PCA | UMAP | Index | Map":
    """What a `save` or the map command wrote, with NumPy arrays. Raises OSError if it is damaged or too new.

    With `mmap`, an index, a UMAP's training rows or a map's vectors are mapped instead of read, so they may
    exceed memory and processes share them. Nothing may then write into the file, though `save` or a rename
    may replace it.
    """
    if os.path.isdir(name := file_path("path", path)):
        from nearfield._map.map import load_map

        return load_map(Path(os.fsdecode(name)), mmap)
    match claimed_kind(path):
        case b"index":
            return open_index(path, mmap=mmap)[0]
        case b"kmeans":
            from nearfield._kmeans.estimator import KMeans

            return KMeans._load(path, mmap)
        case b"pca":
            from nearfield._pca.estimator import PCA

            return PCA._load(path, mmap)
        case b"umap":
            from nearfield._umap.estimator import UMAP

            return UMAP._load(path, mmap)
    kind = open_file(path).kind
    if kind == "checkpoint":
        raise OSError(
            f"{path} is a checkpoint, not a model: pass it as `checkpoint` to the call that made it"
        )
    raise OSError(f"{path} is of kind {kind!r}, which may need a newer nearfield: upgrade it")
