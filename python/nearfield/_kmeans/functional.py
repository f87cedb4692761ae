"""k-means as a function, for one problem or a batch."""

from ctypes import c_double, c_int64, pointer, sizeof
from typing import Any, NamedTuple

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, RandomState, choice, integer, metric_code, real
from nearfield._binding.arrays import WEIGHTS, Operand
from nearfield._binding.call import Call, collective_call
from nearfield._binding.column_names import align_columns, with_names
from nearfield._binding.frameworks import Array

_OPTIONS_SIZE = sizeof(abi.KMeansOptions)


class KMeansResult(NamedTuple):
    """For a batch, each field has the problems as its first axis."""

    labels: Array
    centers: Array
    inertia: Any
    n_iter: Any


def kmeans(
    x: Array,
    n_clusters: int,
    *,
    init: str | Array = "k-means++",
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    metric: str = "euclidean",
    balanced: bool = False,
    sample_weight: Array | None = None,
    random_state: RandomState = 0,
    device: Devices = "auto",
    comm: Any = None,
    memory_limit: int | str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> KMeansResult:
    """Clusters the rows of `x`, which is (N, D), or (B, N, D) for B separate problems.

    `init` is "k-means++", "random", or centres shaped like the result's, such as those of an earlier call.
    `sample_weight` is shaped like the labels. The other arguments are those of `KMeans`.

    Returns `labels` (N,), `centers` (n_clusters, D), `inertia` and `n_iter`.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        limits.check_at_most_rows("n_clusters", n_clusters, "x", x)
        data = call.view("x", x, axes=(2, 3))
        init = align_columns("init", init, with_names(x)[1], "x")
        return fit(
            call, data, n_clusters, init, n_init, max_iter, tol, metric, balanced, sample_weight, random_state
        )


def options_of(metric: str, n_init: int, max_iter: int, tol: float, balanced: bool) -> abi.KMeansOptions:
    return abi.KMeansOptions(
        _OPTIONS_SIZE,
        metric_code(metric, abi.DISTANCES),
        n_problems=1,
        n_init=integer("n_init", n_init),
        max_iter=integer("max_iter", max_iter),
        tol=real("tol", tol),
        balanced=bool(balanced),
    )


def fit(
    call: Call,
    data: Operand,
    n_clusters: int,
    init: str | Array,
    n_init: int,
    max_iter: int,
    tol: float,
    metric: str,
    balanced: bool,
    sample_weight: Array | None,
    random_state: RandomState,
) -> KMeansResult:
    *batch, rows, width = data.shape
    if not 1 <= integer("n_clusters", n_clusters) <= rows:
        raise ValueError(
            f"n_clusters is {n_clusters}, but must be from 1 to the rows of the data, of shape {data.shape}"
        )
    problems, centers_shape = batch[0] if batch else 1, (*batch, int(n_clusters), width)

    options = options_of(metric, n_init, max_iter, tol, balanced)
    options.n_problems, options.seed = problems, call.seed(random_state)
    if isinstance(init, str) or callable(init):
        options.init = choice("init", init, abi.KMEANS_INITS)
    else:
        initial = call.view("init", init, axes=(2, 3))
        if initial.shape != centers_shape:
            raise ValueError(
                f"init has shape {initial.shape}, but must have the centres' shape {centers_shape}"
            )
        options.start = pointer(initial.matrix)
    if sample_weight is not None:
        weights = _view_weights(call, sample_weight, data)
        options.weights = pointer(weights.matrix)

    centers = data.result(centers_shape, "float64" if data.type == "float64" else "float32", width)
    labels = data.result(data.shape[:-1], "int64", 1)
    inertia, n_iter = (c_double * problems)(), (c_int64 * problems)()
    call.run("nf_kmeans", data.matrix, options, centers.matrix, labels.matrix, inertia, n_iter)
    totals = [data.framework.from_host(data.array, np.array(v)) if batch else v[0] for v in (inertia, n_iter)]
    return KMeansResult(data.finish(labels), data.finish(centers), *totals)


def _view_weights(call: Call, sample_weight: Array, data: Operand) -> Operand:
    weights = call.view("sample_weight", sample_weight, WEIGHTS, axes=(1, 2), one_column=True)
    if weights.shape != data.shape[:-1]:
        raise ValueError(f"sample_weight has shape {weights.shape}, but the data has shape {data.shape}")
    return weights


def predict(
    call: Call, data: Operand, centers: Array, metric: str, sample_weight: Array | None = None
) -> tuple[Array, float]:
    """Each row's nearest centre, and the inertia."""
    options = abi.KMeansOptions(
        _OPTIONS_SIZE, metric_code(metric, abi.DISTANCES), n_problems=1, n_init=1, max_iter=1
    )
    if sample_weight is not None:
        weights = _view_weights(call, sample_weight, data)
        options.weights = pointer(weights.matrix)
    fitted = call.view("cluster_centers_", centers)
    labels, inertia = data.result(data.shape[:1], "int64", 1), c_double()
    call.run("nf_kmeans_predict", data.matrix, options, fitted.matrix, labels.matrix, inertia)
    return data.finish(labels), inertia.value
