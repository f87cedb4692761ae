"""nearfield.h in ctypes. tests/binding/test_abi.py checks every layout and constant with the compiler."""

import ctypes
import functools
import os
import sys
from ctypes import POINTER, c_char, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

OK, INVALID, NO_MEMORY, IO_ERROR, DEVICE_ERROR, CANCELLED = range(6)
PROGRESS, NOTE, WARNING = range(3)
HOST = -1
TYPES = {
    "float32": 0,
    "float16": 1,
    "bfloat16": 2,
    "uint8": 3,
    "int8": 4,
    "float64": 5,
    "int64": 6,
    "int32": 7,
}
CSR = 8  # the type of sparse rows
AUTO_N_INIT = -(2**31)
DISTANCES = {"euclidean": 0, "cosine": 1}  # what every function takes
METRICS = {**DISTANCES, "dot": 2}  # what the index takes
GRAPH_DISTANCES = {  # what UMAP and topics take
    **DISTANCES,
    "manhattan": 3,
    "correlation": 4,
    "hellinger": 5,
    "hamming": 6,
    "jaccard": 7,
    "precomputed": 8,
}
NEIGHBOR_METRICS = {**GRAPH_DISTANCES, "dot": 2}
METRIC_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "taxicab": "manhattan"}
KMEANS_INITS = {"k-means++": 0, "random": 1}
LOCALS = {"auto": 0, "exact": 1, "nn_descent": 2}
UMAP_INITS = {"spectral": 0, "pca": 1, "random": 2, "auto": 3}
SELECTIONS = {"eom": 0, "leaf": 1}
PRECISIONS = {"fp32": 0, "tf32": 1}

EXCEPTIONS = {INVALID: ValueError, NO_MEMORY: MemoryError, IO_ERROR: OSError}

Callback = ctypes.CFUNCTYPE(c_int, ctypes.py_object, c_int, c_char_p, c_double)


def name_of(code: int, names: dict[str, int]) -> str:
    return next(name for name, other in names.items() if other == code)


class Error(ctypes.Structure):
    _fields_ = (("message", c_char * 512),)

    def exception(self, status: int) -> Exception:
        return EXCEPTIONS.get(status, RuntimeError)(self.message.decode(errors="replace"))


class Matrix(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("device", c_int32),
        ("rows", c_int64),
        ("columns", c_int64),
        ("stride", c_int64),
    )


class Csr(ctypes.Structure):
    _fields_ = (("offsets", Matrix), ("column_ids", Matrix), ("values", Matrix))


class NamedMatrix(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("matrix", Matrix))


class Arrays(ctypes.Structure):
    _fields_ = (("items", POINTER(NamedMatrix)), ("count", c_int64))


class Message(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64))


Exchange = ctypes.CFUNCTYPE(c_int, ctypes.py_object, POINTER(Message), POINTER(Message))


class Communicator(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rank", c_int64),
        ("ranks", c_int64),
        ("local_rank", c_int64),
        ("exchange", Exchange),
        ("user", ctypes.py_object),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("memory_limit", c_int64),
        ("threads", c_int64),
        ("stream", c_void_p),
        ("callback", Callback),
        ("user", ctypes.py_object),
        ("reserved", c_void_p),
        ("communicator", c_void_p),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char * 16),
        ("model", c_char * 256),
        ("memory", c_int64),
        ("processors", c_int64),
        ("free_memory", c_int64),
    )


class PcaOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("n_components", c_int64),
        ("variance", c_double),
        ("center", c_int64),
        ("whiten", c_int64),
    )


class PcaModel(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("options", POINTER(PcaOptions)),
        ("arrays", POINTER(Arrays)),
        ("column_names", POINTER(c_char_p)),
    )


class KMeansOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("init", c_int),
        ("start", POINTER(Matrix)),
        ("weights", POINTER(Matrix)),
        ("n_problems", c_int64),
        ("n_init", c_int64),
        ("max_iter", c_int64),
        ("tol", c_double),
        ("seed", c_uint64),
        ("balanced", c_int64),
        ("counts", POINTER(c_double)),
        ("partial", c_int64),
    )


class KMeansModel(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("options", POINTER(KMeansOptions)),
        ("centers", POINTER(Matrix)),
        ("labels", POINTER(Matrix)),
        ("inertia", c_double),
        ("n_iter", c_int64),
        ("column_names", POINTER(c_char_p)),
        ("n_clusters", c_int64),
        ("fresh_seed", c_int64),
    )


class GraphOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("include_self", c_int32),
        ("recall", c_double),
        ("n_cells", c_int64),
        ("overlap", c_int64),
        ("seed", c_uint64),
        ("checkpoint", c_char_p),
        ("local", c_int),
    )


class GraphReport(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("recall", c_double), ("n_cells", c_int64), ("overlap", c_int64))


class UmapOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("init", c_int),
        ("start", POINTER(Matrix)),
        ("n_neighbors", c_int64),
        ("n_epochs", c_int64),
        ("negative_sample_rate", c_int64),
        ("min_dist", c_double),
        ("spread", c_double),
        ("a", c_double),
        ("b", c_double),
        ("learning_rate", c_double),
        ("repulsion_strength", c_double),
        ("set_op_mix_ratio", c_double),
        ("local_connectivity", c_double),
        ("seed", c_uint64),
        ("recall", c_double),
        ("n_cells", c_int64),
        ("overlap", c_int64),
        ("knn_distances", POINTER(Matrix)),
        ("knn_indices", POINTER(Matrix)),
        ("checkpoint", c_char_p),
        ("labels", POINTER(Matrix)),
        ("target_weight", c_double),
        ("model", POINTER(POINTER(Arrays))),
        ("target_metric", c_int64),
        ("target_n_neighbors", c_int64),
        ("disconnection_distance", c_double),
        ("densmap", c_int64),
        ("dens_lambda", c_double),
        ("dens_frac", c_double),
        ("dens_var_shift", c_double),
        ("radii", POINTER(Matrix)),
    )


class UmapReport(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("recall", c_double),
        ("n_cells", c_int64),
        ("overlap", c_int64),
        ("n_epochs", c_int64),
        ("a", c_double),
        ("b", c_double),
        ("init", c_int),
    )


class UmapModel(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("options", POINTER(UmapOptions)),
        ("embedding", POINTER(Matrix)),
        ("data", POINTER(Matrix)),
        ("arrays", POINTER(Arrays)),
        ("columns", c_int64),
        ("recall", c_double),
        ("column_names", POINTER(c_char_p)),
        ("parameters", POINTER(UmapOptions)),
        ("n_components", c_int64),
        ("fresh_seed", c_int64),
        ("output_dens", c_int64),
        ("radii", POINTER(Matrix)),
    )


class HdbscanOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("selection", c_int),
        ("min_cluster_size", c_int64),
        ("min_samples", c_int64),
        ("max_cluster_size", c_int64),
        ("cluster_selection_epsilon", c_double),
        ("alpha", c_double),
        ("allow_single_cluster", c_int32),
        ("brute_force", c_int32),
        ("centroids", c_int32),
        ("medoids", c_int32),
    )


class DuplicatesOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("against", POINTER(Matrix)),
        ("recall", c_double),
        ("seed", c_uint64),
    )


class LeidenOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("resolution", c_double),
        ("seed", c_uint64),
        ("knn_indices", POINTER(Matrix)),
        ("knn_distances", POINTER(Matrix)),
    )


class TopicsOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("metric", c_int),
        ("seed", c_uint64),
        ("knn_indices", POINTER(Matrix)),
        ("knn_distances", POINTER(Matrix)),
    )


class IndexOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("degree", c_int64),
        ("shards", c_int64),
        ("ids", POINTER(Matrix)),
        ("graph", POINTER(Matrix)),
        ("tune_queries", POINTER(Matrix)),
        ("seed", c_uint64),
        ("metric", c_int),
        ("column_names", POINTER(c_char_p)),
        ("bits", c_int64),
    )


class InsertOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("ids", POINTER(Matrix)),
        ("replace", c_int64),
        ("added", POINTER(Matrix)),
    )


class SearchOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("recall", c_double),
        ("effort", c_int64),
        ("allow", POINTER(Matrix)),
        ("measured_recall", POINTER(c_double)),
        ("filters", POINTER(c_void_p)),
        ("filter_count", c_int64),
    )


class IndexInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rows", c_int64),
        ("columns", c_int64),
        ("degree", c_int64),
        ("shards", c_int64),
        ("metric", c_int),
        ("type", c_int),
        ("column_names", POINTER(c_char_p)),
        ("bits", c_int64),
        ("greatest_id", c_int64),
    )


class Entries(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rows", c_int64),
        ("columns", c_int64),
        ("offsets", POINTER(Matrix)),
        ("row_ids", POINTER(Matrix)),
        ("column_ids", POINTER(Matrix)),
        ("values", POINTER(Matrix)),
    )


class SparseOptions(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("precision", c_int))


class SparseInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("rows", c_int64),
        ("columns", c_int64),
        ("entries", c_int64),
        ("device", c_int32),
        ("precision", c_int),
    )


class PropagateOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("alpha", c_double),
        ("tol", c_double),
        ("max_iter", c_int64),
        ("knn_indices", POINTER(Matrix)),
        ("knn_distances", POINTER(Matrix)),
    )


_CONTEXT, _MATRIX = POINTER(Context), POINTER(Matrix)
_KMEANS = (_CONTEXT, _MATRIX, POINTER(KMeansOptions), _MATRIX, _MATRIX, POINTER(c_double))
_PCA = (_CONTEXT, _MATRIX, POINTER(PcaOptions))

# Each of these takes an nf_error last, and returns an nf_status.
ARGUMENTS = {
    "nf_describe_device": (c_char_p, POINTER(DeviceInfo)),
    "nf_pca": (*_PCA, _MATRIX, POINTER(POINTER(Arrays))),
    "nf_pca_transform": (*_PCA, POINTER(Arrays), _MATRIX),
    "nf_pca_inverse_transform": (*_PCA, POINTER(Arrays), _MATRIX),
    "nf_pca_save": (_CONTEXT, POINTER(PcaModel), c_char_p),
    "nf_pca_load": (_CONTEXT, c_char_p, POINTER(POINTER(PcaModel))),
    "nf_kmeans": (*_KMEANS, POINTER(c_int64)),
    "nf_kmeans_predict": _KMEANS,
    "nf_kmeans_save": (_CONTEXT, POINTER(KMeansModel), c_char_p),
    "nf_kmeans_load": (_CONTEXT, c_char_p, POINTER(POINTER(KMeansModel))),
    "nf_knn": (_CONTEXT, _MATRIX, _MATRIX, c_int, _MATRIX, _MATRIX),
    "nf_distances": (_CONTEXT, _MATRIX, _MATRIX, c_int, _MATRIX),
    "nf_within": (_CONTEXT, _MATRIX, _MATRIX, c_double, c_int, POINTER(POINTER(Arrays))),
    "nf_knn_graph": (_CONTEXT, _MATRIX, POINTER(GraphOptions), _MATRIX, _MATRIX, POINTER(GraphReport)),
    "nf_umap": (_CONTEXT, _MATRIX, POINTER(UmapOptions), _MATRIX, POINTER(UmapReport)),
    "nf_umap_transform": (
        _CONTEXT,
        _MATRIX,
        POINTER(UmapOptions),
        _MATRIX,
        POINTER(Arrays),
        _MATRIX,
        _MATRIX,
    ),
    "nf_umap_graph": (_CONTEXT, _MATRIX, POINTER(UmapOptions), POINTER(POINTER(Arrays))),
    "nf_umap_save": (_CONTEXT, POINTER(UmapModel), c_char_p),
    "nf_umap_load": (_CONTEXT, c_char_p, POINTER(POINTER(UmapModel))),
    "nf_umap_mmap": (_CONTEXT, c_char_p, POINTER(POINTER(UmapModel))),
    "nf_hdbscan": (_CONTEXT, _MATRIX, POINTER(HdbscanOptions), _MATRIX, _MATRIX, POINTER(POINTER(Arrays))),
    "nf_hdbscan_predict": (_CONTEXT, _MATRIX, POINTER(HdbscanOptions), POINTER(Arrays), _MATRIX, _MATRIX),
    "nf_hdbscan_cut": (_CONTEXT, _MATRIX, c_double, c_int64, _MATRIX),
    "nf_duplicates": (_CONTEXT, _MATRIX, c_double, POINTER(DuplicatesOptions), _MATRIX, POINTER(c_double)),
    "nf_graph_distances": (_CONTEXT, _MATRIX, _MATRIX, c_int, _MATRIX),
    "nf_graph_duplicates": (_CONTEXT, _MATRIX, _MATRIX, c_int, POINTER(c_double), _MATRIX),
    "nf_outliers": (_CONTEXT, _MATRIX, _MATRIX, _MATRIX),
    "nf_leiden": (_CONTEXT, c_void_p, POINTER(LeidenOptions), _MATRIX, POINTER(c_double)),
    "nf_topics": (_CONTEXT, _MATRIX, POINTER(TopicsOptions), POINTER(POINTER(Arrays))),
    "nf_index_build": (_CONTEXT, _MATRIX, POINTER(IndexOptions), POINTER(c_void_p)),
    "nf_index_search": (_CONTEXT, c_void_p, _MATRIX, POINTER(SearchOptions), _MATRIX, _MATRIX),
    "nf_index_add": (_CONTEXT, c_void_p, _MATRIX, _MATRIX),
    "nf_index_insert": (_CONTEXT, c_void_p, _MATRIX, POINTER(InsertOptions)),
    "nf_index_ids": (_CONTEXT, c_void_p, POINTER(POINTER(Arrays))),
    "nf_index_contains": (_CONTEXT, c_void_p, _MATRIX, _MATRIX),
    "nf_index_get": (_CONTEXT, c_void_p, _MATRIX, _MATRIX),
    "nf_index_filter": (_CONTEXT, c_void_p, _MATRIX, _MATRIX, POINTER(c_void_p)),
    "nf_index_remove": (_CONTEXT, c_void_p, _MATRIX),
    "nf_index_save": (_CONTEXT, c_void_p, c_char_p),
    "nf_index_load": (_CONTEXT, c_char_p, POINTER(c_void_p)),
    "nf_index_mmap": (_CONTEXT, c_char_p, POINTER(c_void_p)),
    "nf_sparse_plan": (_CONTEXT, POINTER(Entries), POINTER(SparseOptions), POINTER(c_void_p)),
    "nf_sparse_transpose": (_CONTEXT, c_void_p, POINTER(c_void_p)),
    "nf_sparse_with_values": (_CONTEXT, c_void_p, _MATRIX, POINTER(c_void_p)),
    "nf_sparse_multiply": (_CONTEXT, c_void_p, _MATRIX, _MATRIX, _MATRIX),
    "nf_sparse_dots": (_CONTEXT, c_void_p, _MATRIX, _MATRIX, _MATRIX),
    "nf_sparse_entries": (_CONTEXT, c_void_p, _MATRIX, _MATRIX, _MATRIX),
    "nf_propagate": (_CONTEXT, c_void_p, _MATRIX, POINTER(PropagateOptions), _MATRIX, _MATRIX),
    "nf_file_save": (_CONTEXT, c_char_p, c_char_p, POINTER(NamedMatrix), c_int64),
    "nf_file_open": (_CONTEXT, c_char_p, POINTER(c_void_p)),
    "nf_file_mmap": (_CONTEXT, c_char_p, POINTER(c_void_p)),
}


@functools.cache
def library() -> ctypes.CDLL:
    name = "libnearfield.dylib" if sys.platform == "darwin" else "libnearfield.so"
    path = Path(os.environ.get("NEARFIELD_LIBRARY") or Path(__file__).parents[1] / name)
    try:
        loaded = ctypes.CDLL(str(path.absolute()))
    except OSError as error:
        raise OSError(
            f"nearfield's C library did not load ({error}): install the package with pip, "
            f"or set NEARFIELD_LIBRARY to a build of {name}"
        ) from None
    loaded.nf_version.restype = c_char_p
    loaded.nf_file_kind.restype, loaded.nf_file_kind.argtypes = c_char_p, (c_void_p,)
    loaded.nf_file_arrays.restype = POINTER(NamedMatrix)
    loaded.nf_file_arrays.argtypes = (c_void_p, POINTER(c_int64))
    loaded.nf_file_close.restype, loaded.nf_file_close.argtypes = None, (c_void_p,)
    loaded.nf_arrays_free.restype, loaded.nf_arrays_free.argtypes = None, (POINTER(Arrays),)
    loaded.nf_pca_free.restype, loaded.nf_pca_free.argtypes = None, (POINTER(PcaModel),)
    loaded.nf_kmeans_free.restype, loaded.nf_kmeans_free.argtypes = None, (POINTER(KMeansModel),)
    loaded.nf_umap_free.restype, loaded.nf_umap_free.argtypes = None, (POINTER(UmapModel),)
    loaded.nf_index_describe.restype = None
    loaded.nf_index_describe.argtypes = (c_void_p, POINTER(IndexInfo))
    loaded.nf_filter_free.restype, loaded.nf_filter_free.argtypes = None, (c_void_p,)
    loaded.nf_index_free.restype, loaded.nf_index_free.argtypes = None, (c_void_p,)
    loaded.nf_sparse_describe.restype = None
    loaded.nf_sparse_describe.argtypes = (c_void_p, POINTER(SparseInfo))
    loaded.nf_sparse_free.restype, loaded.nf_sparse_free.argtypes = None, (c_void_p,)
    return loaded


@functools.cache
def function(name: str) -> "ctypes._NamedFuncPointer":
    found = library()[name]
    found.argtypes = (*ARGUMENTS[name], POINTER(Error))
    return found


def check(name: str, *arguments: object) -> None:
    """Calls a function that takes no context, and raises its failure."""
    error = Error()
    if status := function(name)(*arguments, error):
        raise error.exception(status)


def usable_cores() -> int:
    """Passes a struct that ends before `free_memory`, which is slow to find out."""
    info = DeviceInfo(DeviceInfo.free_memory.offset)
    check("nf_describe_device", b"cpu", info)
    return int(info.processors)
