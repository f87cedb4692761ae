"""What each release saved, in tests/release, opens whole and works on every back end."""

import json
import pickle
import shutil

import numpy as np
import pytest
import scipy.linalg

import nearfield as nf
from containers import arrays_of, record, save_arrays
from nearfield._binding import internal
from nearfield._io import container
from reference import (
    assert_distances_belong,
    assert_exact,
    assert_product,
    assert_same_bits,
    distances,
    search_recall,
    sheet,
    unit,
)
from release_samples import CHECKPOINTS, UMAP_CHECKPOINT, content, like_fitted, words
from release_surface import RELEASES, run


class Saved:
    def __init__(self, release):
        self.folder = release / "saved"
        self.contents = json.loads((self.folder / "contents.json").read_text())
        with np.load(self.folder / "arrays.npz") as arrays:
            self.arrays = dict(arrays)
        self.rows, self.queries = self.arrays["rows"], self.arrays["queries"]

    def open(self, name, device=None):
        path = self.folder / name
        thing = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else nf.load(path)
        if device:
            thing.device = device
        return thing


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name)
def saved(request):
    return Saved(request.param)


since_2 = pytest.mark.parametrize(
    "saved", [path for path in RELEASES if path.name != "1.0.0"], ids=lambda path: path.name, indirect=True
)


def assert_holds(found, recorded, where):
    """A later release may show more."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_holds(found[name], value, f"{where} {name}")
    else:
        assert found == recorded, where


def test_everything_opens_whole_and_can_be_saved_again(saved, tmp_path):
    for name, recorded in saved.contents.items():
        thing = saved.open(name)
        assert_holds(content(thing), recorded, name)
        assert_holds(content(pickle.loads(pickle.dumps(thing))), recorded, name)
        if name.endswith(".nf"):
            thing.save(tmp_path / name)
            assert_holds(content(nf.load(tmp_path / name)), recorded, name)


@pytest.mark.parametrize("name", ["kmeans.nf", "kmeans-float64.nf", "kmeans.pickle"])
def test_kmeans(name, saved, device):
    model = saved.open(name, device)
    rows, queries = like_fitted(model, saved.rows), like_fitted(model, saved.queries)
    true = distances(model.cluster_centers_, saved.queries, model.metric)
    np.testing.assert_array_equal(model.predict(rows), model.labels_)
    np.testing.assert_array_equal(model.predict(queries), true.argmin(axis=1))
    np.testing.assert_allclose(model.transform(queries), true, atol=1e-5)
    assert model.score(rows) == pytest.approx(-model.inertia_, rel=1e-5)


@pytest.mark.parametrize("name", ["umap.nf", "umap-cells.nf", "umap.pickle"])
def test_umap(name, saved, device):
    """A new row's last bits are not promised, and the layout's steps magnify them."""
    model = saved.open(name, device)
    rows = saved.rows.astype(np.float16) if name == "umap-cells.nf" else saved.rows
    np.testing.assert_array_equal(model.transform(like_fitted(model, rows)), model.embedding_)
    positions = model.transform(like_fitted(model, saved.queries))
    moved = np.linalg.norm(positions - saved.arrays[f"{name}.positions"], axis=1)
    assert np.median(moved) < 0.05 * np.ptp(model.embedding_, axis=0).max()
    on_map = distances(model.embedding_, positions).argmin(axis=1)
    in_space = distances(rows, saved.queries, model.metric).argmin(axis=1)
    np.testing.assert_array_equal(saved.arrays["labels"][on_map], saved.arrays["labels"][in_space])


@since_2
@pytest.mark.parametrize("name", ["pca.nf", "pca.pickle"])
def test_pca(name, saved, device):
    model = saved.open(name, device)
    wanted = (saved.queries - model.mean_) @ model.components_.T / np.sqrt(model.explained_variance_)
    np.testing.assert_allclose(model.transform(like_fitted(model, saved.queries)), wanted, atol=1e-4)


@since_2
@pytest.mark.parametrize("name", ["map", "map.pickle"])
def test_a_map_places_rows(name, saved):
    found, placed = saved.open(name), saved.open("placement.pickle")
    np.testing.assert_array_equal(found.place(saved.queries)[1], placed[1])


@since_2
def test_estimators_that_hold_their_rows(saved):
    nearest, clusters = saved.open("nearest.pickle"), saved.open("hdbscan.pickle")
    assert_exact(saved.rows, saved.queries, *nearest.kneighbors(saved.queries))
    closest = distances(saved.rows, saved.queries).argmin(axis=1)
    np.testing.assert_array_equal(clusters.predict(saved.queries), clusters.labels_[closest])


@since_2
def test_an_index_with_string_ids(saved, device):
    index = saved.open("index-strings.nf", device)
    np.testing.assert_array_equal(index.get(words()[4:]), saved.rows[4:])
    assert index.search(saved.rows[4], 1).indices.tolist() == words()[4:5]
    assert words()[3] not in index


def test_umap_without_its_rows(saved):
    model = saved.open("umap-no-data.nf")
    with pytest.raises(ValueError, match="data=False"):
        model.transform(like_fitted(model, saved.queries))


def test_a_pickled_umap_finds_its_graph(saved, plain_device):
    model, graph = saved.open("umap.pickle", plain_device), saved.open("graph.pickle")
    assert abs(model.graph_ - model.graph_.T).max() < 1e-6
    assert (model.graph_[np.arange(len(saved.rows)), graph.indices[:, 0]] > 0).all()


def assert_index_holds(index, rows, ids, queries):
    """`ids` ascend."""
    found = index.search(queries, len(rows), recall=1)
    np.testing.assert_array_equal(np.sort(found.indices), np.tile(ids, (len(queries), 1)))
    assert_exact(rows, queries, found.distances, np.searchsorted(ids, found.indices), index.metric)
    np.testing.assert_array_equal(index.ids, ids)
    np.testing.assert_array_equal(index.get(ids), rows)
    for settings in ({"recall": 0.9}, {"effort": 12}):
        with internal.forced_beam_search():
            found = index.search(queries, 5, **settings)
        places = np.searchsorted(ids, found.indices)
        assert_distances_belong(rows, queries, found.distances, places, index.metric)
        assert search_recall(rows, queries, places, index.metric) >= 0.9


@pytest.mark.parametrize("name", ["index.nf", "index-sharded.nf", "index-dot.nf", "index.pickle"])
def test_index(name, saved, device):
    index, stem = saved.open(name, device), name.partition(".")[0]
    rows, ids, queries = (saved.arrays[f"{stem}.{part}"] for part in ("rows", "ids", "queries"))
    assert_index_holds(index, rows, ids, queries)
    assert_index_holds(pickle.loads(pickle.dumps(index)), rows, ids, queries)

    added = np.concatenate([queries[:4], rows[7:8]])
    first = ids[-1] + (8 if stem == "index-sharded" else 1)  # its greatest id was removed
    index.add(added)
    index.remove(ids[:2])
    rows, ids = np.concatenate([rows[2:], added]), np.concatenate([ids[2:], first + np.arange(5)])
    assert_index_holds(index, rows, ids, queries)


def mix(seed, number):
    z = seed + (np.uint64(number) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


def rotated(values, seed):
    blocks, hadamard = values.shape[1] // 64, scipy.linalg.hadamard(64) / 8
    for turn in range(3):
        flips = mix(np.full(blocks, seed, np.uint64), 3 * np.arange(blocks) + turn)
        values = values * (1 - 2.0 * np.unpackbits(flips.view(np.uint8), bitorder="little"))
        values = hadamard @ values.reshape(-1, 64, blocks) if turn == 1 else values.reshape(-1, 64) @ hadamard
        values = values.reshape(-1, 64 * blocks)
    return values


@pytest.mark.parametrize(("bits", "metric"), [(1, "euclidean"), (2, "cosine"), (4, "dot"), (8, "euclidean")])
def test_an_indexs_records_are_as_specified(bits, metric, device, tmp_path):
    """Reranking would hide codes that were slightly wrong, so they are held to docs/file-format.md."""
    index = nf.Index(sheet(90, 130), bits=bits, metric=metric, random_state=5, device=device)
    index.save(tmp_path / "new.nf")
    arrays = arrays_of(tmp_path / "new.nf")
    rows, records, size = arrays["shard0.rows"], arrays["shard0.records"], 192 * bits // 8
    values = ((unit(rows) if metric == "cosine" else rows) - arrays["origin"]) * arrays["scale"]
    x = rotated(np.pad(values, ((0, 0), (0, 62))), 5)

    assert records.shape[1] == (size + 16 + 31) // 32 * 32
    codes = np.hstack([records[:, :size] >> shift & 2**bits - 1 for shift in range(0, 8, bits)])
    bias, step, weight = records[:, -16:-4].copy().view(np.float32).T
    noise, center = records[:, -4:].copy().view(np.uint16).T
    along = weight[:, None] * (arrays["centers"][center] - 64.0)
    error = along + step[:, None] * (2.0 * codes - (2**bits - 1)) - x
    noise, squares = (noise.astype(np.uint32) << 16).view(np.float32), (x**2).sum(1)
    np.testing.assert_allclose(error.std(axis=1), noise, rtol=0.05)
    assert (np.linalg.norm(error, axis=1) < 2.4 / 1.7**bits * np.linalg.norm(x - along, axis=1)).all()
    wanted = squares / 2 + (metric != "dot") * (x * error).sum(1)
    np.testing.assert_allclose(bias, wanted, atol=1e-4 * squares.max())


def test_the_fingerprint_is_as_specified(saved):
    bits = saved.rows.astype(np.float64).view(np.int64)
    keys = np.where(bits < 0, bits ^ (2**63 - 1), bits).view(np.uint64)
    hashes = mix(keys, np.arange(keys.shape[1])).sum(axis=1)
    stored = arrays_of(saved.folder / "umap.nf")["fingerprint"].view(np.uint64)
    assert mix(hashes, np.arange(len(hashes))).sum() == stored.item()


def test_sparse_matrix(saved):
    matrix, dense = saved.open("sparse.pickle"), saved.rows[:5]
    assert_product(matrix @ dense, matrix.to_scipy(), dense, rounding=1e-2)  # its precision is TF32


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_stopped_build_resumes(name, saved, device, tmp_path, capsys):
    kept = shutil.copy(saved.folder / f"{name}.checkpoint", tmp_path)
    graph = nf.knn_graph(saved.rows, checkpoint=kept, device=device, verbose=True, **CHECKPOINTS[name])
    assert f"with {saved.arrays[f'{name}.done']} " in capsys.readouterr().err
    np.testing.assert_array_equal(graph.indices, saved.arrays[f"{name}.indices"])
    assert_distances_belong(saved.rows, saved.rows, graph.distances, graph.indices, graph.metric)


def test_a_umap_resumes(saved, device, tmp_path, capsys):
    kept = shutil.copy(saved.folder / "umap.checkpoint", tmp_path)
    nf.UMAP(checkpoint=kept, device=device, verbose=True, **UMAP_CHECKPOINT).fit(saved.rows)
    assert "with 4 cells done" in capsys.readouterr().err


def test_a_graph_from_the_command_line(saved, plain_device, tmp_path):
    with np.load(saved.folder / "neighbors.npz") as graph:
        assert_exact(saved.rows, saved.rows, graph["distances"], graph["indices"], skip_self=True)
    np.save(tmp_path / "known.npy", np.where(np.arange(len(saved.rows)) < 12, saved.arrays["labels"], -1))
    files = saved.folder / "neighbors.npz", tmp_path / "known.npy"
    run("propagate", *files, "-o", tmp_path / "spread.npz", "--device", plain_device)
    with np.load(tmp_path / "spread.npz") as spread:
        np.testing.assert_array_equal(spread["labels"], saved.arrays["labels"])


# ---- Files from a later release ----


def save_with_more(source, path, kind=None):
    """A copy with a new array in front, and a new field in each record."""
    arrays = {"more": np.ones((2, 3), np.float32)} | arrays_of(source)
    for name in arrays.keys() & {"parameters", "settings", "results"}:
        if arrays[name].dtype == np.uint8:
            arrays[name] = record(**json.loads(arrays[name].tobytes()), more=[1])
    save_arrays(path, kind or container.open_file(source).kind, arrays)
    return path


@pytest.mark.parametrize("name", ["kmeans.nf", "umap-cells.nf", "index-sharded.nf"])
def test_new_arrays_and_fields_are_ignored(name, saved, tmp_path):
    later = nf.load(save_with_more(saved.folder / name, tmp_path / name))
    assert_holds(content(later), saved.contents[name], name)


def test_a_checkpoints_new_arrays_are_ignored(saved, tmp_path):
    kept = save_with_more(saved.folder / "cells.checkpoint", tmp_path / "kept")
    graph = nf.knn_graph(saved.rows, checkpoint=kept, **CHECKPOINTS["cells"])
    assert_same_bits([graph.indices], [saved.arrays["cells.indices"]])


def test_a_new_kind_is_called_newer(saved, tmp_path):
    with pytest.raises(OSError, match="newer nearfield"):
        nf.load(save_with_more(saved.folder / "kmeans.nf", tmp_path / "later.nf", "kmeans.2"))


def test_a_new_graph_format_is_called_newer(tmp_path, capsys):
    np.savez(tmp_path / "later.npz", format_version=2, something_else=[1])
    with pytest.raises(AssertionError):
        run("propagate", tmp_path / "later.npz", tmp_path / "labels.txt")
    assert "format version 2, which needs a newer nearfield" in capsys.readouterr().err
