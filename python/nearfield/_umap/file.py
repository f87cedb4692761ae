"""A fitted UMAP as nf_umap_model, which the library saves and loads."""

from collections.abc import Mapping, Sequence
from ctypes import POINTER, pointer, sizeof
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from nearfield._binding import abi, column_names
from nearfield._binding.arguments import FilePath, choice, file_path, integer, metric_code, real, saved_seed
from nearfield._binding.arrays import REALS, named_matrices
from nearfield._binding.frameworks import Array, to_host
from nearfield._binding.owned import Owner
from nearfield._io.container import file_call
from nearfield._umap.functional import REAL_SETTINGS, SETTINGS, TARGET_METRICS, Settings

# As nf_umap_options has them.
_FOR_NONE = {"n_epochs": -1, "n_cells": 0, "overlap": 0, "a": 0, "b": 0, "disconnection_distance": 0}
_REALS = ("a", "b", "disconnection_distance", *REAL_SETTINGS)
_CHOICES = {"metric": abi.GRAPH_DISTANCES, "target_metric": TARGET_METRICS}


class Saved(NamedTuple):
    embedding: Array
    settings: Settings
    rows: Array  # None leaves them out, and `model` with them
    model: Mapping[str, np.ndarray]
    recall: float | None
    width: int
    names: Sequence[str] | None
    radii: Array = None


def _options_of(values: Mapping[str, Any]) -> abi.UmapOptions:
    """Only types are checked. Parameters that were set after the fit are for the next one to judge."""
    options = abi.UmapOptions(sizeof(abi.UmapOptions))
    for name in SETTINGS:
        value = _FOR_NONE.get(name) if values[name] is None else values[name]
        if name in _CHOICES:
            value = metric_code(value, _CHOICES[name], name)
        elif name == "densmap":
            value = bool(value)
        setattr(options, name, real(name, value) if name in _REALS else integer(name, value))
    return options


def _values_of(options: abi.UmapOptions) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in SETTINGS}
    values |= {name: None for name, none in _FOR_NONE.items() if values[name] == none}
    values |= {name: abi.name_of(values[name], choices) for name, choices in _CHOICES.items()}
    return values | {"densmap": bool(options.densmap)}


def save(path: FilePath, saved: Saved, parameters: Mapping[str, Any] | None) -> None:
    """`parameters` are the estimator's. Without them, the file has the settings in their place."""
    call, used = file_call(), _options_of(asdict(saved.settings))
    used.seed = saved.settings.seed
    embedding = call.view("embedding_", to_host(saved.embedding), REALS)
    model = abi.UmapModel(
        sizeof(abi.UmapModel),
        pointer(used),
        pointer(embedding.matrix),
        columns=saved.width,
        recall=saved.recall or 0,
        column_names=column_names.to_c(saved.names, saved.width),
    )
    if saved.rows is not None:
        rows, arrays = call.view_rows("the training rows", saved.rows), call.view_stored(saved.model)
        model.data, model.arrays = pointer(rows.matrix), pointer(named_matrices(arrays))
    if saved.radii is not None:
        radii = call.view("the radii", to_host(saved.radii), REALS)
        model.radii = pointer(radii.matrix)
    if parameters:
        requested = _options_of(parameters)
        requested.seed, model.fresh_seed = saved_seed(parameters["random_state"])
        if isinstance(init := parameters["init"], str):
            requested.init = choice("init", init, abi.UMAP_INITS)
        else:
            initial = call.view("init", to_host(init), REALS)
            requested.start = pointer(initial.matrix)
        model.parameters = pointer(requested)
        model.output_dens = bool(parameters["output_dens"])
        model.n_components = integer("n_components", parameters["n_components"])
    call.run("nf_umap_save", model, file_path("path", path))


def _training_rows(owner: Owner, matrix: abi.Matrix) -> Array:
    """NumPy has no bfloat16, so that is widened."""
    if matrix.type == abi.CSR:
        from scipy.sparse import csr_matrix

        entries = abi.Csr.from_address(matrix.data)
        values, ids, offsets = (
            owner.read_only(part)[:, 0] for part in (entries.values, entries.column_ids, entries.offsets)
        )
        return csr_matrix((values, ids, offsets), shape=(matrix.rows, matrix.columns))
    if matrix.type != abi.TYPES["bfloat16"]:
        return owner.read_only(matrix)
    bits: np.ndarray = np.left_shift(owner.view(matrix, "uint16"), 16, dtype=np.uint32)
    return bits.view(np.float32)


def load(path: FilePath, mmap: bool) -> tuple[Saved, dict[str, Any]]:
    """What `save` was given."""
    owner = Owner(POINTER(abi.UmapModel)(), abi.library().nf_umap_free)
    file_call().run("nf_umap_mmap" if mmap else "nf_umap_load", file_path("path", path), owner.handle)
    model = owner.handle.contents
    used, requested = model.options.contents, model.parameters.contents
    arrays = model.arrays.contents.items[: model.arrays.contents.count] if model.data else []
    saved = Saved(
        owner.view(model.embedding.contents).copy(),
        Settings(seed=used.seed, **_values_of(used)),
        _training_rows(owner, model.data.contents) if model.data else None,
        {array.name.decode(): owner.read_only(array.matrix) for array in arrays},
        model.recall or None,
        model.columns,
        column_names.from_c(model.column_names, model.columns),
        owner.view(model.radii.contents).copy() if model.radii else None,
    )
    initial = owner.view(requested.start.contents).copy() if requested.start else None
    return saved, _values_of(requested) | {
        "n_components": model.n_components,
        "output_dens": bool(model.output_dens),
        "init": abi.name_of(requested.init, abi.UMAP_INITS) if initial is None else initial,
        "random_state": None if model.fresh_seed else requested.seed,
    }
