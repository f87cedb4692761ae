"""k-means as a function, for one problem or a batch."""

from collections.abc import Callable
from ctypes import POINTER, c_double, c_int64, pointer, sizeof
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, RandomState, choice, integer, metric_code, real
from nearfield._binding.arrays import WEIGHTS, Operand
from nearfield._binding.call import Call, collective_call
from nearfield._binding.column_names import align_columns, with_names
from nearfield._binding.frameworks import Array
from nearfield._binding.sparse_rows import is_sparse

_OPTIONS_SIZE = sizeof(abi.KMeansOptions)
_AUTO_CALLS = 10  # of a callable init, as in scikit-learn

Init: TypeAlias = str | Array | Callable[..., Array]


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
    init: Init = "k-means++",
    n_init: int | str = 1,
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
    """Clusters the rows of `x`, which is (N, D) and may be sparse, or (B, N, D) for B separate problems.

    Centres given as `init` are shaped like the result's, such as those of an earlier call. `sample_weight` is
    shaped like the labels. The other arguments are those of `KMeans`.

    Returns `labels` (N,), `centers` (n_clusters, D), `inertia` and `n_iter`.
    """
    with collective_call(device, memory_limit, n_jobs, verbose, comm) as call:
        limits.check_at_most_rows("n_clusters", n_clusters, "x", x)
        data = call.view_rows("x", x, axes=(2, 3))
        options = options_of(metric, n_init, max_iter, tol, balanced)
        return fit(call, x, "x", data, n_clusters, init, options, sample_weight, random_state)[0]


def options_of(
    metric: str, n_init: int | str, max_iter: int, tol: float, balanced: bool
) -> abi.KMeansOptions:
    return abi.KMeansOptions(
        _OPTIONS_SIZE,
        metric_code(metric, abi.DISTANCES),
        n_problems=1,
        n_init=abi.AUTO_N_INIT if isinstance(n_init, str) and n_init == "auto" else integer("n_init", n_init),
        max_iter=integer("max_iter", max_iter),
        tol=real("tol", tol),
        balanced=bool(balanced),
    )


def fit(
    call: Call,
    x: Array,
    name: str,
    data: Operand,
    n_clusters: int,
    init: Init,
    options: abi.KMeansOptions,
    sample_weight: Array | None,
    random_state: RandomState,
    counted: bool = False,
) -> tuple[KMeansResult, np.ndarray | None]:
    """`data` is the view of `x`. If `counted`, the clusters' weights are returned too."""
    if not 1 <= integer("n_clusters", n_clusters) <= data.shape[-2]:
        raise ValueError(
            f"n_clusters is {n_clusters}, but must be from 1 to the rows of the data, of shape {data.shape}"
        )
    options.seed = call.seed(random_state)

    def fit_from(start: str | Array) -> tuple[KMeansResult, np.ndarray | None]:
        start = align_columns("init", start, with_names(x)[1], name)
        counts = np.zeros(int(n_clusters)) if counted else None
        return run(call, data, int(n_clusters), start, options, sample_weight, counts), counts

    if not callable(init):
        return fit_from(init)
    if len(data.shape) > 2:
        raise ValueError("init is a function, but a batch of problems takes a name or an array")
    calls = _AUTO_CALLS if options.n_init == abi.AUTO_N_INIT else max(options.n_init, 1)
    generator = np.random.RandomState(options.seed % 2**32)
    # As in scikit-learn, the function gets rows that it can index: no list, data frame or COO matrix.
    rows = x.tocsr() if hasattr(type(x), "tocsr") else x if is_sparse(x) else data.array
    fits = (fit_from(init(rows, n_clusters, random_state=generator)) for _ in range(calls))
    return min(fits, key=lambda fitted: fitted[0].inertia)


def run(
    call: Call,
    data: Operand,
    n_clusters: int,
    init: str | Array,
    options: abi.KMeansOptions,
    sample_weight: Array | None,
    counts: np.ndarray | None,
) -> KMeansResult:
    """One call of nf_kmeans, which changes `counts`."""
    *batch, _, width = data.shape
    problems, centers_shape = batch[0] if batch else 1, (*batch, n_clusters, width)
    if width > limits.COLUMNS:
        raise ValueError(f"the data has shape {data.shape}, but the limit is {limits.COLUMNS} columns")
    options.n_problems = problems
    if isinstance(init, str):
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
    if counts is not None:
        options.counts = counts.ctypes.data_as(POINTER(c_double))

    centers = data.result(centers_shape, "float64" if data.type == "float64" else "float32", width)
    labels = data.result(data.shape[:-1], "int64", 1)
    inertia, n_iter = (c_double * problems)(), (c_int64 * problems)()
    call.run("nf_kmeans", data.matrix, options, centers.matrix, labels.matrix, inertia, n_iter)
    totals = [data.framework.from_host(data.array, np.array(v)) if batch else v[0] for v in (inertia, n_iter)]
    return KMeansResult(data.finish(labels), data.finish(centers), *totals)


def _view_weights(call: Call, sample_weight: Array, data: Operand) -> Operand:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(data.shape[:-1], float(sample_weight))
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
