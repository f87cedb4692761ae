"""Saved files with wrong contents under valid checksums: each is refused, or can be used in every way."""

import functools
import json
import pickle
import re
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import note
from scipy.sparse import csr_matrix

import nearfield as nf
from containers import arrays_of
from format_1 import TYPES, build
from fuzzing import fuzzed
from nearfield._binding import internal
from nearfield._index import texts
from reference import normal
from release_surface import RELEASES

X = normal(200, 5)
X[-10:] = X[:10]  # so that nodes are not rows
QUERIES = normal(9, 5, 1)
WHOLE = [
    -(2**63),
    -(2**31),
    -2,
    -1,
    0,
    1,
    2,
    3,
    31,
    32,
    33,
    128,
    129,
    1024,
    4097,
    2**31 - 1,
    2**31,
    2**63 - 1,
]
REAL = [
    np.nan,
    -np.nan,
    np.inf,
    -np.inf,
    0.0,
    -1.0,
    0.5,
    1.0,
    1e-310,
    1e-40,
    1e-20,
    1e20,
    3e38,
    -1e300,
    1e300,
]
JSON = [*WHOLE, *REAL, 2**64, 10**400, None, True, "", "dot", "cosine", "\ud800", [], {}, [0] * 5, [[]] * 5]
TEXTS = [b"[]", b"7", b"{", b"\xff", b"[" * 100_000, b"9" * 5000]


def saved(write):
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "sound.nf"))
        return arrays_of(path)


# ---- Mutations ----


def new_value(rng, array):
    if rng.random() < 0.5:  # the likeliest to pass for right
        return array.flat[rng.randrange(array.size)].item()
    if array.dtype.kind == "f":
        return rng.choice(REAL)
    limits = np.iinfo(array.dtype)
    value = rng.choice([*WHOLE, len(array), int(array.max()) + 1, int(array.max()) ^ 1 << rng.randrange(63)])
    return min(max(value, limits.min), limits.max)


def with_values(rng, array):
    array = array.copy()
    if array.size:
        row, column = map(rng.randrange, array.shape)
        every = slice(None)
        place = rng.choice([(row, column)] * 4 + [row, (every, column), (row, slice(column, None)), every])
        array[place] = new_value(rng, array)
    return array


def with_shape(rng, array):
    axis = rng.randrange(2)
    length = array.shape[axis]
    if not array.size or rng.random() < 0.2:
        return rng.choice([array.T, array.reshape(1, -1), np.empty((2**40, 0), array.dtype)])
    wanted = rng.choice([0, 1, length - 1, length + 1, 2 * length, 300])
    return array.take(np.arange(wanted), axis, mode="wrap")


def with_type(rng, array):
    return array.astype(rng.choice([name for name in TYPES if name != "bfloat16"]))


def with_order(rng, array):
    return np.flip(array, rng.randrange(2)) if rng.random() < 0.5 else np.roll(array, 1, rng.randrange(2))


def with_field(rng, array):
    fields = json.loads(array.tobytes())
    name = rng.choice(list(fields))
    fields[name] = rng.choice(JSON)
    if rng.random() < 0.1:
        del fields[name]
    return np.frombuffer(rng.choice(TEXTS) if rng.random() < 0.1 else json.dumps(fields).encode(), "u1")[None]


def mutated(rng, kind, sound, among=None):
    """A file in which an array or two are changed, missing, or under another's name."""
    arrays = dict(sound)
    for name in rng.sample(among or list(sound), min(rng.choice([1, 1, 1, 2]), len(sound))):
        changes = [with_values] * 6 + [with_shape, with_type, with_order, None]
        change = rng.choice(changes + [with_field] * 30 * (sound[name].tobytes()[:2] == b'{"'))
        note(f"{name}: {change.__name__ if change else 'removed, or another array'}")
        if change:
            with np.errstate(all="ignore"):
                arrays[name] = change(rng, sound[name])
        elif rng.random() < 0.5:
            arrays[name] = rng.choice(list(sound.values()))
        else:
            del arrays[name]
    if rng.random() < 0.2:
        arrays = dict(rng.sample([*arrays.items(), ("unknown", X)], len(arrays) + 1))
    lies = {}
    if rng.random() < 0.05:
        lies = {rng.choice(["rows", "columns", "offset"]): rng.choice(WHOLE)}
    return build(kind, arrays, **lies)


@contextmanager
def perhaps_refused(path):
    try:
        yield
    except OSError as error:
        assert re.search(f"{re.escape(str(path))} is damaged: .", str(error))  # noqa: PT017


def opened(path, contents):
    path.unlink(missing_ok=True)  # an earlier model may still map it
    path.write_bytes(contents)
    with perhaps_refused(path):
        return nf.load(path)


@contextmanager
def perhaps_declined(reasons):
    """For what depends on the arguments as well as on the file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except ValueError as error:
            if not re.search(reasons, str(error)):
                raise


# ---- Indexes ----


RELEASED = RELEASES[0] / "saved"
CONVERTED = r"settings|tune_queries|column_names|shard\d+\.(rows|inverse_norms|ids|id_starts)"
INDEXES = ["texts", "ghosts", "ids", "cosine", "tiny", "empty", "tuned"]
INDEXES += ["index.nf", "index-dot.nf", "index-sharded.nf"]


@functools.cache
def index_arrays(variant):
    if variant.endswith(".nf"):  # in format 1, of which the conversion reads only some arrays
        arrays = arrays_of(RELEASED / variant)
        return {name: array for name, array in arrays.items() if re.fullmatch(CONVERTED, name)}
    if variant == "texts":
        return index_arrays("plain") | texts.pack("text", [b"a text"] * (len(X) - 1))

    def write(path):
        rows, how, forced = {
            "plain": (X, {}, {}),
            "ghosts": (X.astype(np.float64), {"metric": "dot"}, {"ghosts": 50}),
            "ids": (X, {"shards": 2, "ids": 7 * np.arange(len(X))[::-1], "bits": 2}, {}),
            "strings": (X[:30], {"ids": [f"row {row}" for row in range(30)]}, {}),
            "cosine": (X.astype(np.float16), {"metric": "cosine", "shards": 3, "tune_queries": QUERIES}, {}),
            "tiny": (X[:2], {"shards": 3}, {}),
            "empty": (X[:1], {}, {}),
            "tuned": (normal(1100, 5), {"tune_queries": QUERIES}, {}),
        }[variant]
        with internal.options(**forced):
            index = nf.Index(rows, degree=6, device="cpu", **how)
            index.remove(index.ids[:1])
        index.save(path)

    return saved(write)


def use_index(rng, index, ids, rows):
    k, width = rng.choice([1, 10, 40]), rows.shape[1]
    queries = normal(9, width, 1)
    for how in ({}, {"recall": 1}, {"effort": 12}, {"effort": 64, "allow": ids[::2]}):
        distances, found = index.search(queries, k, **how)
        assert (np.count_nonzero(found >= 0, axis=1) == min(k, len(how.get("allow", ids)))).all()
        assert np.isin(found[found >= 0], ids).all()
        assert all(len(set(row[row >= 0])) == np.count_nonzero(row >= 0) for row in found)
        assert not np.isnan(distances).any()
    added, removed = rng.choice([2, 2, 2, 60]), min(rng.choice([1, 1, 1, 60]), len(ids))
    index.add(np.vstack([rows[:1], normal(added - len(rows[:1]), width, 2).astype(rows.dtype)]))
    index.remove(ids[:removed])
    assert len(index) == len(ids) + added - removed
    index.search(queries, k, effort=12)


@pytest.mark.parametrize("variant", INDEXES)
@fuzzed(25)
def test_an_index(variant, plain_device, tmp_path, rng):
    path = tmp_path / "index.nf"
    if (index := opened(path, mutated(rng, "index", index_arrays(variant)))) is None:
        return
    arrays, index.device, index.n_jobs = arrays_of(path), plain_device, 1
    with perhaps_declined("rescale them|give ids"):
        use_index(rng, index, index.ids, arrays["shard0.rows"])
    assert len(pickle.loads(pickle.dumps(index))) == len(index)


@fuzzed(30)
def test_string_ids(tmp_path, rng):
    sound = index_arrays("strings")
    spoilt = mutated(rng, "index", sound, among=["ids", "id_text", "id_text_starts"])
    if (index := opened(tmp_path / "index.nf", spoilt)) is not None:
        ids = index.ids.tolist()
        assert sorted(set(index.search(QUERIES[0], len(index), device="cpu").indices)) == ids
        assert pickle.loads(pickle.dumps(index)).ids.tolist() == ids


def changed(name, place, value):
    def change(arrays):
        arrays[name] = arrays[name].copy()
        arrays[name][place] = value(arrays) if callable(value) else value

    return change


@pytest.mark.parametrize(
    ("variant", "change", "fault"),
    [
        ("plain", changed("ids", 50, lambda arrays: arrays["ids"][51]), "two of its rows"),
        ("plain", changed("ids", 50, 0), "ids is out of order"),
        ("plain", changed("places", 50, 0), "leaves a node without an id"),
        ("ids", changed("places", 50, 2), "names a node that does not exist"),
        ("plain", changed("shard0.records", (3, -1), 9), "records holds a value"),
        ("plain", changed("centers", (0, 0), 128), "centers holds a value"),
        ("plain", changed("shard0.edges", 3, 9), "twice in a row"),
        ("plain", changed("shard0.edges", slice(None), -1), "edges leaves nodes"),
        ("ghosts", changed("shard0.ghost_edges", slice(32), -1), "ghost_edges leaves nodes"),
        ("cosine", changed("tune_queries", 0, np.nan), "tune_queries holds NaN"),
        ("tuned", changed("witnesses", (-1, 1), len(QUERIES)), "witnesses holds a value"),
        ("cosine", changed("shard1.inverse_norms", 5, 7.0), "does not agree with the rows"),
        ("plain", changed("shard0.rows", 1, np.inf), "row 1 of data holds NaN or infinity"),
        ("index.nf", changed("shard0.ids", 50, lambda arrays: arrays["shard0.ids"][51]), "two of its rows"),
        ("index.nf", changed("shard0.id_starts", 5, 9), "id_starts holds a value"),
        (
            "index-sharded.nf",
            changed("shard0.ids", -1, lambda arrays: arrays["shard1.ids"].max()),
            "two of its rows",
        ),
        ("plain", changed("scale", 0, 0.0), "scale holds a value"),
        ("plain", changed("origin", 0, np.inf), "origin holds a value"),
    ],
)
def test_an_index_that_would_answer_wrongly_is_refused(variant, change, fault, tmp_path):
    change(arrays := dict(index_arrays(variant)))
    (tmp_path / "index.nf").write_bytes(contents := build("index", arrays))
    with pytest.raises(OSError, match=fault):
        nf.load(tmp_path / "index.nf")
    with pytest.raises(OSError, match=fault):
        nf.Index.__new__(nf.Index).__setstate__({"_file": contents})


# ---- Estimators ----


@functools.cache
def estimator_arrays(variant):
    table = pd.DataFrame(X.astype(np.float64), columns=list("abcde"))
    umap = functools.partial(nf.UMAP, 5, n_epochs=7, init="random", device="cpu")
    return saved(
        {
            "kmeans": lambda path: nf.KMeans(4, device="cpu").fit(X).save(path),
            "kmeans-named": lambda path: nf.KMeans(4, init=X[:4], metric="cosine").fit(table).save(path),
            "umap": lambda path: umap(metric="cosine").fit(X).save(path),
            "umap-cells": lambda path: umap(n_cells=6, overlap=3).fit(X).save(path),
            "umap-alone": lambda path: umap(init=X[:, :2]).fit(table).save(path, data=False),
            "umap-sparse": lambda path: umap(metric="cosine").fit(csr_matrix(X * (X > 0))).save(path),
            "umap-metric": lambda path: umap(metric="correlation").fit(X).save(path),
            "umap-dense": lambda path: umap(metric="manhattan", output_dens=True).fit(X).save(path),
            "pca": lambda path: nf.PCA(3, device="cpu").fit(X).save(path),
            "pca-whitened": lambda path: nf.PCA(0.9, whiten=True, device="cpu").fit(table).save(path),
        }[variant]
    )


UMAPS = ["umap", *(f"umap-{name}" for name in ("cells", "alone", "sparse", "metric", "dense"))]


@pytest.mark.parametrize("variant", ["kmeans", "kmeans-named", *UMAPS, "pca", "pca-whitened"])
@fuzzed(40)
def test_an_estimator(variant, plain_device, tmp_path, rng):
    kind, path = variant.partition("-")[0], tmp_path / "model.nf"
    if (model := opened(path, mutated(rng, kind, estimator_arrays(variant)))) is None:
        return
    model = pickle.loads(pickle.dumps(model)).set_params(device=plain_device, n_jobs=1)
    model.save(tmp_path / "again.nf")
    assert nf.load(tmp_path / "again.nf").n_features_in_ == model.n_features_in_
    # The training rows are read only by a transform, so that is where any fault in them is found.
    with perhaps_declined(
        "rescale them|the outliers|data=False|training rows|of data holds NaN|^cells has shape"
    ):
        if kind == "kmeans":
            queries = normal(9, model.n_features_in_)
            assert np.isin(model.predict(queries), range(len(model.cluster_centers_))).all()
            assert not np.isnan(model.transform(queries)).any()
            with perhaps_declined("^(tol|max_iter|n_init|balanced) is "):  # only a fit judges these
                assert np.isfinite(model.partial_fit(queries).cluster_centers_).all()
        elif kind == "pca":
            with perhaps_declined("its values are too great"):
                scores = model.transform(queries := normal(9, model.n_features_in_))
                assert model.inverse_transform(scores).shape == queries.shape
        else:
            queries = QUERIES
            if variant == "umap-sparse":  # any greater width suits its entries too
                (queries := csr_matrix(QUERIES)).resize(len(QUERIES), model.n_features_in_)
            assert model.transform(queries).shape == (len(QUERIES), model.embedding_.shape[1])


# ---- Checkpoints ----

SEARCHES = {
    "exact": {"recall": 1},
    "cells": {"n_cells": 6, "overlap": 3},
    "descent": {"n_cells": 3, "overlap": 2, "local": "nn_descent", "metric": "cosine"},
}


@functools.cache
def checkpoint_arrays(variant, device):
    return saved(lambda path: nf.knn_graph(X, 4, checkpoint=path, device=device, **SEARCHES[variant]))


@pytest.mark.parametrize("variant", SEARCHES)
@fuzzed(40)
def test_a_checkpoint(variant, plain_device, tmp_path, rng):
    arrays, path = dict(checkpoint_arrays(variant, plain_device)), tmp_path / "kept"
    changed("state", (0, 1), rng.randint(0, arrays["state"][0, 1]))(arrays)  # so that work is left
    path.write_bytes(mutated(rng, "checkpoint", arrays))
    with perhaps_refused(path), perhaps_declined("is from other data|is from rank"):
        graph = nf.knn_graph(X, 4, checkpoint=path, device=plain_device, n_jobs=1, **SEARCHES[variant])
        assert np.isin(graph.indices, range(len(X))).all()
        assert (graph.distances >= 0).all()


# ---- And no sound file is refused ----


def awkward_rows(rng, count, width, dtype):
    draw = np.random.default_rng(rng.getrandbits(32))
    rows = draw.normal(size=(count, width)) + 30 * draw.normal(size=(9, width))[draw.integers(9, size=count)]
    rows[draw.random(count) < rng.choice([0, 0.1, 0.9])] = rng.choice([0, 3])
    rows[:, 0] *= rng.randrange(2)
    if dtype in ("float32", "float64"):
        rows = (rows + rng.choice([0, 1e5])) * rng.choice([1, 1, 1e-9, 1e9])
    return np.abs(rows).astype(dtype)


@fuzzed(12)
def test_what_is_saved_opens(plain_device, tmp_path, rng):
    path, width = tmp_path / "sound.nf", rng.choice([1, 2, 40])
    dtype = rng.choice(["float16", "float32", "float64", "uint8"])
    rows = awkward_rows(rng, rng.choice([8, 60, 400]), width, dtype)
    how = {"metric": rng.choice(["euclidean", "cosine", "dot"]), "device": plain_device, "n_jobs": 1}
    with perhaps_declined("rescale them"):
        index = nf.Index(rows, degree=rng.choice([2, 3, 8]), shards=rng.choice([1, 3]), **how)
        for change in (
            lambda: None,
            lambda: index.remove(range(rng.choice([1, len(rows) // 2, len(rows)]))),
            lambda: index.add(awkward_rows(rng, rng.choice([1, 5, 80]), width, dtype)),
        ):
            change()
            index.save(path)
            assert len(nf.load(path)) == len(index)

        path.unlink()
        how |= rng.choice(list(SEARCHES.values()))
        first, again = (nf.knn_graph(rows, 4, checkpoint=path, **how) for _ in range(2))
        np.testing.assert_array_equal(first.indices, again.indices)
