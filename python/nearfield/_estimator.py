"""What the scikit-learn estimators share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from nearfield._binding.arguments import Devices, FilePath, RandomState
from nearfield._binding.arrays import Operand
from nearfield._binding.call import Call, collective_call
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.sparse_rows import is_sparse
from nearfield._io.container import load_bytes


def _scikit_learns_advice(X: Array) -> str | None:
    shape = tuple(getattr(X, "shape", ()))
    if len(shape) == 1:
        return (
            "Reshape your data with X.reshape(-1, 1) if it is one feature, or X.reshape(1, -1) if one sample."
        )
    if len(shape) == 2 and shape[1] == 0:
        return f"Found 0 feature(s) (shape={shape}) while a minimum of 1 is required."
    return "Complex data not supported." if "complex" in str(getattr(X, "dtype", "")) else None


def view_rows(call: Call, X: Array, sparse: bool = False) -> Operand:
    """A refusal ends in the words that scikit-learn's users know, and that its checks look for."""
    try:
        return call.view_rows("X", X) if sparse else call.view("X", X)
    except ValueError as error:
        if advice := _scikit_learns_advice(X):
            raise ValueError(f"{error}. {advice}") from None
        raise


class Estimator(BaseEstimator):
    device: Devices
    comm: Any
    memory_limit: int | str | None
    n_jobs: int | None
    verbose: bool
    n_features_in_: int
    feature_names_in_: Array

    def _call(self) -> Call:
        return Call(self.device, self.memory_limit, self.n_jobs, self.verbose)

    def _collective_call(self) -> AbstractContextManager[Call]:
        return collective_call(self.device, self.memory_limit, self.n_jobs, self.verbose, self.comm)

    def _remember_columns(self, X: Array, width: int) -> None:
        """Called after the work, so that a fit that fails leaves the estimator as it was."""
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = width

    def _restore_columns(self, width: int, names: Sequence[str] | None) -> None:
        self.n_features_in_ = width
        if names is not None:
            self.feature_names_in_ = np.array(names, object)

    def _view_like_fitted(self, call: Call, X: Array, sparse: bool = False) -> Operand:
        rows = view_rows(call, X, sparse)
        validate_data(self, X, skip_check_array=True, reset=False, ensure_2d=False)
        if rows.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input (X has shape {rows.shape})"
            )
        return rows

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds NumPy's arrays, and no communicator."""
        state = super().__getstate__()
        if "comm" in state:
            state = state | {"comm": None}
        return {
            name: to_host(value) if hasattr(value, "__dlpack__") and not is_sparse(value) else value
            for name, value in state.items()
        }

    def __sklearn_clone__(self) -> Any:
        """A clone shares the communicator, which cannot be copied."""
        if not hasattr(self, "comm"):
            return super().__sklearn_clone__()
        alone = object.__new__(type(self))
        alone.__dict__ = self.__dict__ | {"comm": None}
        clone = BaseEstimator.__sklearn_clone__(alone)
        clone.comm = self.comm
        return clone


class SavedTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """An estimator that has `transform`, and a file of its own."""

    _FITTED: ClassVar[tuple[str, ...]]  # the attributes that a fit sets

    init: str | Array
    random_state: RandomState

    def _read(self, path: FilePath, mmap: bool = False) -> dict[str, Any]:
        """Takes the fit from a file, and returns the parameters that it holds."""
        raise NotImplementedError

    @classmethod
    def _load(cls, path: FilePath, mmap: bool) -> Self:
        model = cls()
        model.set_params(**model._read(path, mmap))
        return model

    def _pickled_fit(self) -> dict[str, Any]:
        """What a pickle holds in place of `_FITTED`. Nothing, where there is no fit to save."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the fit as a saved file."""
        state, fit = super().__getstate__(), self._pickled_fit()
        return fit | {name: value for name, value in state.items() if not (fit and name in self._FITTED)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != "_file"})
        if "_file" in state:
            load_bytes(state["_file"], self._read)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
