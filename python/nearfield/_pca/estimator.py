"""PCA as a scikit-learn estimator."""

from ctypes import POINTER, pointer, sizeof
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from nearfield._binding import abi, limits
from nearfield._binding.arguments import Devices, FilePath, RandomState, choice, file_path, integer
from nearfield._binding.arrays import Operand, Result, named_matrices
from nearfield._binding.call import Call
from nearfield._binding.column_names import from_c, to_c
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.owned import OwnedArrays, Owner
from nearfield._estimator import SavedTransformer, view_rows
from nearfield._io.container import file_call, saved_bytes

# A model's arrays. Each is the attribute of its name and an underscore.
_VECTORS = ("mean", "singular_values", "explained_variance", "explained_variance_ratio")
_ARRAYS = ("components", *_VECTORS, "noise_variance", "n_samples")
_SOLVERS = dict.fromkeys(("auto", "full", "covariance_eigh", "arpack", "randomized"), 0)


class PCA(SavedTransformer):
    """Exact principal components, of dense or sparse rows.

    Parameters
    ----------
    n_components : int, float or None
        A share below 1 keeps the fewest that explain more than that of the variance. None keeps all.
    center : bool
        False leaves the mean in, as scikit-learn's TruncatedSVD does. Sparse rows stay sparse either way.
    whiten : bool
        Scales each column of scores to a variance of 1.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted from scikit-learn. The input is never changed, and the result is always the exact one.
    device, memory_limit, n_jobs, verbose
        As for every computation in nearfield.

    Attributes
    ----------
    components_, mean_, singular_values_, explained_variance_, explained_variance_ratio_
        Arrays of the kind that was fitted, on its device.
    noise_variance_ : float
        The mean variance along the components left out.
    n_components_, n_samples_ : int
    """

    __module__ = "nearfield"  # pickles name the public class

    _FITTED = (*(f"{name}_" for name in _ARRAYS), "n_components_", "n_features_in_", "feature_names_in_")

    components_: Array

    def __init__(
        self,
        n_components: float | None = None,
        *,
        center: bool = True,
        whiten: bool = False,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: RandomState = 0,
        device: Devices = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.whiten = whiten
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Array, y: Any = None) -> Self:
        self._fit(self._call(), X, self._options(), with_scores=False)
        return self

    def fit_transform(self, X: Array, y: Any = None) -> Array:
        options = self._options()
        if options.variance:  # the scores' shape is not known beforehand
            return self.fit(X).transform(X)
        return self._fit(self._call(), X, options, with_scores=True)

    def transform(self, X: Array) -> Array:
        """Each row's coordinates along the components."""
        check_is_fitted(self)
        call = self._call()
        return self._map("nf_pca_transform", call, self._view_like_fitted(call, X, sparse=True), axis=0)

    def inverse_transform(self, X: Array) -> Array:
        """The dense rows that have these coordinates, and nothing along the components left out."""
        check_is_fitted(self)
        call = self._call()
        return self._map("nf_pca_inverse_transform", call, view_rows(call, X), axis=1)

    def save(self, path: FilePath) -> None:
        """Writes a file for `nearfield.load`. An older one is replaced in one step, and only on success."""
        check_is_fitted(self)
        self._write(path, self._options())

    def _options(self) -> abi.PcaOptions:
        choice("svd_solver", self.svd_solver, _SOLVERS)
        options = abi.PcaOptions(sizeof(abi.PcaOptions), center=bool(self.center), whiten=bool(self.whiten))
        asked: Any = self.n_components
        if isinstance(asked, Integral) and integer("n_components", asked) >= 1:
            options.n_components = asked
        elif isinstance(asked, Real) and 0 < float(asked) < 1:
            options.variance = asked
        elif asked is not None:
            raise ValueError(
                f"n_components is {asked!r}, but must be a positive integer, a share between 0 and 1, or None"
            )
        return options

    def _fit(self, call: Call, X: Array, options: abi.PcaOptions, with_scores: bool) -> Array:
        model = OwnedArrays()
        shape = limits.shape_of(X)
        if len(shape) == 2 and options.n_components > min(shape) > 0:
            raise ValueError(
                f"n_components is {options.n_components}, but must be at most the lesser of "
                f"n_samples={shape[0]} and n_features={shape[1]}"
            )
        rows = view_rows(call, X, sparse=True)
        scores = _result(rows, options.n_components or min(rows.shape)) if with_scores else None
        call.run("nf_pca", rows.matrix, options, scores and scores.matrix, model.handle)
        self._remember_columns(X, rows.shape[1])
        self._take(model.arrays(), rows)
        return rows.finish(scores) if scores else None

    def _take(self, arrays: dict[str, np.ndarray], like: Operand | None) -> None:
        for name in ("components", *_VECTORS):
            values = arrays[name].flatten() if name in _VECTORS else arrays[name].copy()
            setattr(self, f"{name}_", like.framework.from_host(like.array, values) if like else values)
        self.noise_variance_ = arrays["noise_variance"].item()
        self.n_components_, self.n_samples_ = len(arrays["components"]), arrays["n_samples"].item()

    def _map(self, function: str, call: Call, rows: Operand, axis: int) -> Array:
        """The result is as wide as that axis of the components."""
        components = call.view("components_", self.components_, most=limits.SPARSE)
        model = {"components": components}
        for name in ("mean", "explained_variance") if self.whiten else ("mean",):
            model[name] = call.view(f"{name}_", getattr(self, f"{name}_"), axes=(1,), most=limits.SPARSE)
        options = abi.PcaOptions(sizeof(abi.PcaOptions), whiten=bool(self.whiten))
        result = _result(rows, components.shape[axis])
        call.run(function, rows.matrix, options, named_matrices(model), result.matrix)
        return rows.finish(result)

    def _write(self, path: FilePath, options: abi.PcaOptions | None = None) -> None:
        call, components = file_call(), to_host(self.components_)
        arrays = {"components": components, "n_samples": np.array([[self.n_samples_]], np.int64)}
        for name in (*_VECTORS, "noise_variance"):
            values = to_host(getattr(self, f"{name}_")).astype(components.dtype, casting="same_kind")
            arrays[name] = values.reshape((1, -1) if name == "mean" else (-1, 1))
        stored = call.view_stored(arrays)
        model = abi.PcaModel(
            sizeof(abi.PcaModel),
            pointer(options) if options else None,
            pointer(named_matrices(stored)),
            to_c(getattr(self, "feature_names_in_", None), components.shape[1]),
        )
        call.run("nf_pca_save", model, file_path("path", path))

    def _read(self, path: FilePath, mmap: bool = False) -> dict[str, Any]:
        """It is small, so it is never mapped."""
        owner = Owner(POINTER(abi.PcaModel)(), abi.library().nf_pca_free)
        file_call().run("nf_pca_load", file_path("path", path), owner.handle)
        model = owner.handle.contents
        options, arrays = model.options.contents, model.arrays.contents
        self._take(
            {item.name.decode(): owner.view(item.matrix) for item in arrays.items[: arrays.count]}, None
        )
        width = self.components_.shape[1]
        self._restore_columns(width, from_c(model.column_names, width))
        return {
            "n_components": options.variance or options.n_components or None,
            "center": bool(options.center),
            "whiten": bool(options.whiten),
        }

    def _pickled_fit(self) -> dict[str, Any]:
        """Attributes that were changed by hand may make no file, and are then pickled as they are."""
        try:
            check_is_fitted(self)
            return {"_file": saved_bytes(self._write)}
        except (AttributeError, ValueError):
            return {}

    @property
    def _n_features_out(self) -> int:
        return int(self.components_.shape[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _result(rows: Operand, width: int) -> Result:
    return rows.result((rows.shape[0], width), "float64" if rows.type == "float64" else "float32", width)
