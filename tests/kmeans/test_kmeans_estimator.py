"""What KMeans shares with scikit-learn's: batches, automatic and callable seeding, and either precision."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from scipy.spatial.distance import cdist

import nearfield as nf
from reference import assert_same_bits, blobs, normal

each_kind = pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@each_kind
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weighted", [False, True])
def test_partial_fit_keeps_running_means(weighted, metric, kind, device):
    x = normal(200, 6).astype(np.float64) + 1
    weights, scaled = (
        np.arange(200) % 5 * 250.0 if weighted else np.ones(200),
        unit if metric == "cosine" else np.copy,
    )
    model = nf.KMeans(7, metric=metric, device=device)
    model.partial_fit(kind(x[:100]), sample_weight=weights[:100] if weighted else None)
    centers, counts = model.cluster_centers_, np.bincount(model.labels_, weights[:100])
    for batch in (slice(100, 160), slice(161, 163), slice(163, 200)):  # one has fewer rows than clusters
        shares = np.eye(7)[cdist(x[batch], centers, metric).argmin(1)].T * weights[batch]
        sums, counts = centers * counts[:, None] + shares @ scaled(x[batch]), counts + shares.sum(1)
        centers = scaled(sums / counts[:, None])
        model.partial_fit(kind(x[batch]), sample_weight=weights[batch] if weighted else None)
        np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
        np.testing.assert_array_equal(model.labels_, cdist(x[batch], centers, metric).argmin(1))


def test_batches_go_on_after_saving_pickling_or_a_failure(tmp_path, plain_device):
    x = normal(900, 5)
    model = nf.KMeans(4, device=plain_device).partial_fit(x[:100]).partial_fit(x[100:200])
    model.save(tmp_path / "model.nf")
    copies = nf.load(tmp_path / "model.nf"), pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(x * np.nan)
    expected = model.partial_fit(x[200:]).cluster_centers_
    for copy, devices in zip(copies, (plain_device, [plain_device] * 2), strict=True):
        assert_same_bits([copy.set_params(device=devices).partial_fit(x[200:]).cluster_centers_], [expected])


@pytest.mark.parametrize(("init", "runs"), [("random", 10), ("k-means++", 1)])
def test_n_init_auto(init, runs, tmp_path):
    x = normal(200, 3)
    auto, counted = (nf.KMeans(9, init=init, n_init=n, device="cpu").fit(x) for n in ("auto", runs))
    assert auto.inertia_ == counted.inertia_
    auto.save(tmp_path / "model.nf")
    assert nf.load(tmp_path / "model.nf").n_init == "auto"


@pytest.mark.parametrize(("n_init", "runs"), [("auto", 10), (3, 3)])
def test_a_callable_init_runs_n_init_times_and_the_best_is_kept(n_init, runs, tmp_path):
    x, starts = normal(200, 3), []

    def init(rows, count, random_state):
        starts.append(rows[random_state.choice(len(rows), count, replace=False)])
        return starts[-1]

    model = nf.KMeans(9, init=init, n_init=n_init, device="cpu").fit(x)
    inertias = [nf.kmeans(x, 9, init=start, device="cpu").inertia for start in starts]
    assert (len(set(inertias)), model.inertia_) == (runs, min(inertias))
    model.save(tmp_path / "model.nf")
    np.testing.assert_array_equal(nf.load(tmp_path / "model.nf").predict(x), model.labels_)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, scipy.sparse.coo_matrix])
def test_a_callable_init_can_index_its_rows(form):
    def init(rows, count, random_state):
        chosen = rows[np.arange(count)]
        return chosen.toarray() if scipy.sparse.issparse(chosen) else chosen

    x = normal(50, 3)
    called, given = (nf.KMeans(4, init=start, device="cpu").fit(form(x)) for start in (init, x[:4]))
    np.testing.assert_array_equal(called.labels_, given.labels_)


def test_one_weight_serves_every_row():
    x = normal(50, 3)
    one, each = (nf.KMeans(4, device="cpu").fit(x, sample_weight=w) for w in (2, np.full(50, 2)))
    assert one.inertia_ == each.inertia_
    assert one.score(x, sample_weight=2.0) == pytest.approx(2 * one.score(x))


@each_kind
@pytest.mark.parametrize("seed", range(3))
def test_float32_and_float64_give_the_same_clusters(seed, kind, plain_device):
    x = blobs(1000, 5, 12)[0] * np.float64(1.1)  # most values change as they are rounded
    narrow, wide = (
        nf.kmeans(kind(r), 20, random_state=seed, device=plain_device) for r in (np.float32(x), x)
    )
    np.testing.assert_array_equal(narrow.labels, wide.labels)


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "full"},
        {"n_init": "many"},
        {"n_init": 0, "init": lambda x, k, random_state: x[:k]},
        {"balanced": True},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        nf.KMeans(3, device="cpu", **settings).partial_fit(normal(20, 2))


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9."), reason="the known failures are those of 1.9")
def test_scikit_learns_own_tests():
    runner = Path(__file__).with_name("scikit_learns_tests.py")
    done = subprocess.run([sys.executable, runner], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
