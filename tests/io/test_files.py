"""Saved files: their format, damage to them, and saves that fail."""

import os
import pickle
import resource
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError
from xxhash import xxh64_intdigest

import nearfield as nf
from containers import arrays_of, record, save_arrays
from format_1 import build
from reference import assert_same_bits, blobs, normal

SETTINGS = {"n_clusters": 2, "init": "random", "n_init": 3, "max_iter": 9, "tol": 0, "metric": "cosine"}
MODEL = {
    "centers": np.array([[1, 0], [0, 1]], np.float32),
    "labels": np.array([[0], [1], [1]]),
    "parameters": record(**SETTINGS, balanced=False, random_state=7),
    "results": record(inertia=0.25, n_iter=4, feature_names=None),
}


def load_bytes(folder, contents):
    (folder / "built.nf").write_bytes(contents)
    return nf.load(folder / "built.nf")


@pytest.fixture
def saved(tmp_path):
    nf.KMeans(50, max_iter=2, device="cpu").fit(normal(3000, 64)).save(tmp_path / "model.nf")
    return tmp_path / "model.nf"


class Checkpoint:
    """Saved and opened by the build that it belongs to."""

    def save(self, path):
        nf.knn_graph(normal(2000, 8), 6, n_cells=4, overlap=2, checkpoint=path, device="cpu")


@pytest.fixture(scope="module", params=["KMeans", "UMAP", "Index", "checkpoint"])
def each_kind(request, tmp_path_factory):
    """A function that saves to a path, the bytes that it writes, and a function that opens such bytes."""
    folder, x = tmp_path_factory.mktemp("kind"), normal(600, 32)
    model = {
        "KMeans": lambda: nf.KMeans(200, max_iter=2, device="cpu").fit(x),
        "UMAP": lambda: nf.UMAP(n_epochs=2, device="cpu").fit(x),
        "Index": lambda: nf.Index(x, degree=8, device="cpu"),
        "checkpoint": Checkpoint,
    }[request.param]()

    def load(contents):
        (folder / "built.nf").write_bytes(contents)
        return (model.save if request.param == "checkpoint" else nf.load)(folder / "built.nf")

    model.save(folder / "whole.nf")
    return model.save, (folder / "whole.nf").read_bytes(), load


def test_a_version_1_model_opens(tmp_path):
    model = load_bytes(tmp_path, build("kmeans", MODEL | {"from_a_later_release": normal(2, 2)}))
    assert model.get_params().items() >= SETTINGS.items()
    assert (model.inertia_, model.n_iter_, model.labels_.tolist()) == (0.25, 4, [0, 1, 1])
    assert model.predict([[5, 1], [1, 2]]).tolist() == [0, 1]


@given(
    shapes=st.lists(st.sampled_from([(1, 1), (3, 21), (1024, 128), (70_001, 5), (2, 300_001)]), max_size=3),
    dtype=st.sampled_from([np.float32, np.float16, np.uint8, np.float64, np.int64]),
    gap=st.integers(0, 3),
)
def test_saving_follows_the_specification(tmp_path, shapes, dtype, gap):
    arrays = {
        f"array.{i}": np.abs(20 * normal(rows, columns + gap, i)).astype(dtype)[:, :columns]
        for i, (rows, columns) in enumerate(shapes)
    }
    save_arrays(tmp_path / "any.nf", "anything", arrays)
    assert xxh64_intdigest((tmp_path / "any.nf").read_bytes()) == xxh64_intdigest(
        build("anything", arrays, version=2)
    )
    assert_same_bits(arrays_of(tmp_path / "any.nf").values(), arrays.values())


@pytest.mark.gpu
def test_saving_from_a_gpu(tmp_path):
    x = normal(70_001, 9)
    save_arrays(tmp_path / "any.nf", "rows", {"x": pytest.importorskip("torch").tensor(x).cuda()[:, 2:]})
    assert xxh64_intdigest((tmp_path / "any.nf").read_bytes()) == xxh64_intdigest(
        build("rows", {"x": x[:, 2:]}, version=2)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_save_load_and_pickle(metric, dtype, plain_device, tmp_path):
    x = pd.DataFrame(blobs(400, 3, 5)[0].astype(dtype), columns=["a", "é", '"c"'])
    model = nf.KMeans(np.int64(5), metric=metric, tol=0, random_state=3, device=plain_device).fit(x)
    model.save(str(tmp_path / "modèle.nf"))
    loaded = nf.load(tmp_path / "modèle.nf")
    assert loaded.device == "auto"
    assert b"_kmeans_estimator" not in pickle.dumps(model)
    for copy in (loaded.set_params(device=plain_device), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        assert copy.feature_names_in_.tolist() == list(x)
        names = ["cluster_centers_", "labels_", "inertia_", "n_iter_", "n_features_in_"]
        assert_same_bits(*([getattr(m, name) for name in names] for m in (copy, model)))
        assert_same_bits(*((m.predict(x), m.transform(x)) for m in (copy, model)))


def test_only_a_fitted_model_is_saved(tmp_path):
    with pytest.raises(NotFittedError):
        nf.KMeans().save(tmp_path / "model.nf")


def answers(model, x):
    return model.search(x, 5, effort=8) if isinstance(model, nf.Index) else [model.transform(x)]


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    "make",
    [nf.Index, nf.KMeans(9).fit, nf.UMAP(n_epochs=3, n_cells=4, overlap=2).fit],
    ids=["Index", "KMeans", "UMAP"],
)
def test_a_loaded_model_outlasts_its_file(make, tmp_path):
    path, other, queries = tmp_path / "model.nf", tmp_path / "other.nf", normal(20, 32, 2)
    make(normal(600, 32, 1)).save(other)
    make(normal(600, 32)).save(path)
    loaded = nf.load(path)
    before = answers(loaded, queries)
    assert not is_mapped(path)
    shutil.copyfile(other, path)
    assert_same_bits(answers(loaded, queries), before)
    os.truncate(path, 0)
    assert_same_bits(answers(loaded, queries), before)


@pytest.mark.parametrize("make", [nf.Index, nf.UMAP(n_epochs=3).fit], ids=["Index", "UMAP"])
def test_mapping_is_a_choice(make, tmp_path):
    path, queries = tmp_path / "model.nf", normal(20, 32, 2)
    make(normal(600, 32)).save(path)
    mapped = nf.load(path, mmap=True)
    assert is_mapped(path)
    assert_same_bits(answers(mapped, queries), answers(nf.load(path), queries))
    del mapped
    assert not is_mapped(path)


def test_a_truncated_file(each_kind):
    _, whole, load = each_kind
    for length in (0, 3, 40, 64, 200, len(whole) // 2, len(whole) - 1):
        with pytest.raises(OSError, match=r"built\.nf is truncated"):
            load(whole[:length])


@pytest.mark.parametrize(
    "filler", [bytes(4096), np.random.default_rng(0).bytes(4096)], ids=["zeros", "noise"]
)
def test_4_kib_overwritten(filler, each_kind):
    _, whole, load = each_kind
    for at in [*range(0, len(whole) - 4096, 4096), 32, len(whole) - 4096, len(whole)]:
        if whole[at : at + 4096] != filler:
            with pytest.raises(OSError, match="is damaged"):
                load(whole[:at] + filler + whole[at + 4096 :])


def test_a_newer_format_of_each_kind(each_kind):
    _, whole, load = each_kind
    with pytest.raises(OSError, match=r"newer.*upgrade"):
        load(whole[:8] + struct.pack("<I", 3) + whole[12:])


@pytest.mark.parametrize(
    "contents",
    [build("kmeans", MODEL, version=3), build("kmeans", MODEL, type=99), build("hologram", MODEL)],
    ids=["version", "type", "kind"],
)
def test_a_file_from_a_newer_release(contents, tmp_path):
    with pytest.raises(OSError, match=r"newer.*upgrade"):
        load_bytes(tmp_path, contents)


@pytest.mark.parametrize(
    "lie",
    [
        {"rows": 1000},
        {"rows": 0},
        {"rows": -2, "columns": -2},
        {"rows": 2**62 + 1, "columns": 4},
        {"rows": 1, "columns": 4},
        {"offset": 0},
        {"offset": 2**62},
        {"type": 3},
        {"name": b"labels"},
        {"name": b"x" * 28},
        {"name": b"other"},
    ],
    ids=str,
)
def test_sizes_that_disagree_under_valid_checksums(lie, tmp_path):
    with pytest.raises(OSError, match="is damaged"):
        load_bytes(tmp_path, build("kmeans", MODEL, **lie))


@pytest.mark.parametrize(
    "arrays",
    [
        {"labels": np.array([[0], [2]])},
        {"labels": np.array([[0, 1]])},
        {"centers": np.zeros((0, 2), np.float32)},
        {"parameters": record(n_clusters=2)},
        {"results": np.full((1, 4), 255, np.uint8)},
        {"results": record(inertia="none", n_iter=4, feature_names=None)},
        {"results": record(inertia=0, n_iter=4, feature_names=["a"])},
    ],
)
def test_arrays_that_make_no_model(arrays, tmp_path):
    with pytest.raises(OSError, match="is damaged"):
        load_bytes(tmp_path, build("kmeans", MODEL | arrays))


def test_other_files(tmp_path):
    with pytest.raises(OSError, match="not a nearfield file"):
        load_bytes(tmp_path, pickle.dumps(MODEL))
    with pytest.raises(OSError, match=r"absent\.nf: No such file"):
        nf.load(tmp_path / "absent.nf")
    with pytest.raises(OSError, match="not a regular file"):
        nf.load("/dev/null")
    with pytest.raises(OSError, match="is a folder, but holds no report"):
        nf.load(tmp_path)


def test_a_failed_save_keeps_the_older_file(each_kind, tmp_path):
    """A finished checkpoint is not written again, so that one fails on a new name."""
    (save, older, _), saved = each_kind, tmp_path / "model.nf"
    saved.write_bytes(older)
    with pytest.raises(OSError, match=r"absent/model\.nf: No such file"):
        save(tmp_path / "absent" / "model.nf")
    with pytest.raises(OSError, match="not a regular file"):
        save(tmp_path)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (len(older) // 2, limits[1])
    )  # fails a write as a full disk does
    try:
        with pytest.raises(OSError, match="File too large"):
            save(tmp_path / "new.nf" if isinstance(save.__self__, Checkpoint) else saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == older
    assert os.listdir(tmp_path) == ["model.nf"]


def test_saves_at_once_leave_one_whole_file_with_its_permissions(saved, tmp_path):
    model = nf.load(saved)
    saved.chmod(0o600)
    with ThreadPoolExecutor(8) as pool:
        for copy in pool.map(lambda _: model.save(saved) or nf.load(saved), range(16)):
            assert_same_bits([copy.labels_], [model.labels_])
    assert os.listdir(tmp_path) == ["model.nf"]
    assert saved.stat().st_mode & 0o777 == 0o600
