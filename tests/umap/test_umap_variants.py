"""densMAP, continuous targets, disconnection, and umap-learn's other arguments."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.optimize import brentq
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.neighbors import kneighbors_graph, radius_neighbors_graph

import nearfield as nf
from reference import assert_same_bits, normal


def fuzzy_set(x, n_neighbors=15, metric="euclidean", too_far=np.inf, united=True):
    """Dense float64 weights, and the lengths of the edges."""
    lengths = cdist(x, x, metric)
    strengths = np.zeros_like(lengths)
    for row, distances in enumerate(lengths):
        near = np.argsort(distances)[1:n_neighbors]
        near = near[distances[near] < too_far]
        excess = distances[near] - distances[near[:1]]
        target = np.log2(n_neighbors)
        sigma = np.inf
        if len(near) > target:
            sigma = brentq(lambda s, e=excess, t=target: np.exp(-e / s).sum() - t, 1e-12, 1e9)
        strengths[row, near] = np.exp(-excess / sigma)
    return strengths + united * (strengths.T - strengths * strengths.T), lengths


def radii(x, lightest=0):
    weights, lengths = fuzzy_set(x)
    weights[weights <= lightest] = 0
    return np.log(1e-8 + (weights * lengths**2).sum(axis=1) / weights.sum(axis=1))


def unevenly_dense(rows=900):
    scale = np.float32([0.3, 1, 3])[np.arange(rows) % 3, None]
    return scale * normal(rows, 6) + 20 * np.eye(3, 6, dtype=np.float32)[np.arange(rows) % 3]


# ---- densMAP ----


@pytest.mark.parametrize("components", [2, 5])
def test_densmap_keeps_the_density(components, device):
    x = unevenly_dense()

    def agreement(**options):
        y = nf.UMAP(n_components=components, n_epochs=200, device=device, **options).fit_transform(x)
        return np.corrcoef(*(np.log(cKDTree(z).query(z, 15)[0].mean(axis=1)) for z in (x, y)))[0, 1]

    assert agreement() < 0.5
    assert 0.8 < agreement(densmap=True) > agreement(densmap=True, dens_lambda=0.05)


@pytest.mark.parametrize("off", [{"dens_lambda": 0}, {"dens_frac": 0}, {"densmap": False}])
def test_without_its_force_densmap_is_umap(off, plain_device):
    x, common = unevenly_dense(300), {"n_epochs": 20, "device": plain_device}
    y, *_ = nf.UMAP(**{"densmap": True, "output_dens": True} | off | common).fit_transform(x)
    assert_same_bits([y], [nf.UMAP(**common).fit_transform(x)])


def test_radii(device):
    x = unevenly_dense(300)
    which = np.r_[np.arange(300), 5, 5, 7]
    model = nf.UMAP(output_dens=True, n_epochs=30, recall=1, device=device)
    y, in_data, in_map = model.fit_transform(x[which])
    np.testing.assert_allclose(in_data, radii(x, 1 / 500)[which], atol=2e-3)
    np.testing.assert_allclose(in_map, radii(y[:300])[which], atol=2e-3)
    assert_same_bits([model.rad_orig_, model.rad_emb_], [in_data, in_map])
    assert not hasattr(model.set_params(output_dens=False).fit(x), "rad_orig_")


@pytest.mark.parametrize(
    "x", [normal(1, 3), normal(2, 3), np.ones((50, 3)), np.eye(30), 1e15 * normal(50, 3)]
)
def test_densmap_of_odd_rows(x, plain_device):
    model = nf.UMAP(densmap=True, dens_var_shift=0, output_dens=True, n_epochs=20, device=plain_device)
    assert np.isfinite(model.fit(x).embedding_).all()


# ---- Continuous targets ----


@pytest.mark.parametrize(
    ("weight", "metric", "width", "count"),
    [(0, "euclidean", 2, -1), (0.2, "euclidean", 2, 6), (0.5, "euclidean", 1, -1), (0.9, "cosine", 3, 20)],
)
def test_targets_intersect_the_graph(weight, metric, width, count, device):
    x = normal(200, 5)
    y = x[:, :width] + 0.3 * normal(200, width, 1)
    left, right = fuzzy_set(x)[0], fuzzy_set(y, 15 if count < 0 else count, metric, united=False)[0]
    p = np.where(left > 0, left, max(left[left > 0].min() / 2, 1e-8))
    q = np.where(right > 0, right, np.clip(right[right > 0].min() / 2, 1e-8, 1e-4))
    both = p * q ** (weight / (1 - weight)) if weight < 0.5 else p ** ((1 - weight) / weight) * q
    both = np.where(left + right > 0, both, 0)
    both /= both.max(axis=1, keepdims=True)
    options = {"target_weight": weight, "target_metric": metric, "target_n_neighbors": count}
    model = nf.UMAP(n_epochs=0, recall=1, device=device, **options).fit(x, y.squeeze())
    np.testing.assert_allclose(model.graph_.toarray(), both + both.T - both * both.T, atol=5e-3)


def test_targets_order_the_map(plain_device):
    x, y = normal(600, 20), normal(600, 1, 1).ravel()
    model = nf.UMAP(target_metric="euclidean", target_weight=0.9, n_epochs=100, device=plain_device)
    placed = model.fit_transform(x, pd.Series(y))
    assert np.corrcoef(y, y[cKDTree(placed).query(placed, 2)[1][:, 1]])[0, 1] > 0.9


def test_common_targets_make_no_hubs(plain_device):
    x, y = normal(1500, 4), np.arange(1500) % 3
    model = nf.UMAP(target_metric="euclidean", target_weight=1, n_epochs=0, device=plain_device).fit(x, y)
    strong = model.graph_ > 0.5
    assert 14 <= strong.sum(axis=1).min() <= strong.sum(axis=1).max() < 60
    assert np.equal(*(y[ends] for ends in strong.nonzero())).all()


def test_copies_have_their_first_target(plain_device):
    x, y = normal(100, 4), normal(150, 1, 1)
    model = nf.UMAP(target_metric="euclidean", n_epochs=10, device=plain_device)
    once = model.fit_transform(x, y[np.r_[:50, 100:150]])
    which = np.r_[:50, :100]
    assert_same_bits([model.fit_transform(x[which], y)], [once[which]])


# ---- Disconnection ----


def test_far_neighbors_are_dropped_and_lone_rows_are_nan(device):
    x = np.vstack([normal(200, 3), 50 * np.eye(3), [[9, 9, 9]] * 2]).astype(np.float32)
    expected = fuzzy_set(x[:-1], too_far=1.5)[0]
    alone = np.r_[expected[:-1].sum(axis=1) == 0, False, False]
    model = nf.UMAP(disconnection_distance=1.5, output_dens=True, n_epochs=50, recall=1, device=device)
    with pytest.warns(UserWarning, match=f"leaves {alone.sum()} of the 205 rows"):
        y, _, in_map = model.fit_transform(x)
    np.testing.assert_allclose(model.graph_.toarray()[:-1, :-1], expected, atol=2e-3)
    assert (np.isnan(y) == alone[:, None]).all()
    assert (np.isnan(in_map) == alone).all()

    new = np.vstack([x + 0.01, [[-40, 0, 0]]])
    assert (np.isnan(model.transform(new)) == np.r_[alone, True][:, None]).all()
    np.testing.assert_array_equal(model.transform(x), y)


def test_a_distance_that_drops_nothing_changes_nothing(plain_device):
    x, new = normal(100, 4), normal(10, 4, 1)
    plain, *others = (
        nf.UMAP(disconnection_distance=d, n_epochs=20, device=plain_device).fit(x) for d in (None, 99, np.inf)
    )
    for model in others:
        assert_same_bits([model.embedding_, model.transform(new)], [plain.embedding_, plain.transform(new)])


@pytest.mark.parametrize("metric", ["jaccard", "hellinger"])
def test_rows_with_nothing_in_common_are_no_neighbors(metric, plain_device):
    x = block_diag(*(np.tril(np.ones((size, size))) for size in (20, 4, 1)))
    with pytest.warns(UserWarning, match="1 of the 25 rows have nothing in common"):
        model = nf.UMAP(metric=metric, n_epochs=10, device=plain_device).fit(x)
    assert np.isfinite(model.embedding_).all()
    assert ((x @ x.T)[model.graph_.nonzero()] > 0).all()


# ---- Sparse graphs as neighbours ----


def test_a_sparse_graph_counts_as_its_lists(plain_device):
    x, common = normal(200, 4), {"n_epochs": 10, "device": plain_device}
    graph = kneighbors_graph(x, 14, mode="distance")
    pair = graph.indices.reshape(200, 14), graph.data.reshape(200, 14)
    expected = nf.UMAP(precomputed_knn=pair, **common).fit(x)
    for form in (graph, graph.tocoo(), kneighbors_graph(x, 30, mode="distance", include_self=True)):
        model = pickle.loads(pickle.dumps(nf.UMAP(precomputed_knn=form, **common).fit(x)))
        assert_same_bits([model.embedding_], [expected.embedding_])
        assert (model.graph_ != expected.graph_).nnz == 0


def test_a_sparse_graph_may_be_ragged_but_not_too_thin(plain_device):
    x = normal(200, 3)
    model = nf.UMAP(precomputed_knn=radius_neighbors_graph(x, 1.5, mode="distance"), device=plain_device)
    np.testing.assert_allclose(model.fit(x).graph_.toarray(), fuzzy_set(x, too_far=1.5)[0], atol=2e-3)
    with pytest.raises(ValueError, match=r"precomputed_knn has shape \(200, 200\), but X has 199"):
        model.fit(x[1:])
    with pytest.raises(ValueError, match=r"at most 5 others a row, but n_neighbors is 15"):
        model.set_params(precomputed_knn=kneighbors_graph(x, 5, mode="distance")).fit(x)


# ---- All of them ----


@pytest.mark.filterwarnings("ignore:disconnection_distance")
def test_saving_and_pickling(tmp_path, plain_device):
    x = np.vstack([normal(150, 4), [[70, 0, 0, 0]]])
    options = {"densmap": True, "dens_lambda": 1.5, "dens_frac": 0.5, "dens_var_shift": 0.2}
    options |= {"output_dens": True, "disconnection_distance": 9.0, "n_epochs": 10}
    options |= {"target_metric": "cosine", "target_n_neighbors": 7}
    model = nf.UMAP(device=plain_device, **options).fit(x, x[:, :3])
    model.save(tmp_path / "map.nf")
    loaded, unpickled = nf.load(tmp_path / "map.nf"), pickle.loads(pickle.dumps(model))
    for copy in (loaded.set_params(device=plain_device), unpickled):
        assert copy.get_params() == model.get_params()
        for name in ("embedding_", "rad_orig_", "rad_emb_"):
            np.testing.assert_array_equal(getattr(copy, name), getattr(model, name))
        np.testing.assert_array_equal(copy.transform(x + 0.1), model.transform(x + 0.1))
    assert (unpickled.graph_ != model.graph_).nnz == 0


def test_choices_between_algorithms_change_nothing():
    x, common = normal(60, 4), {"n_epochs": 5, "device": "cpu"}
    choices = {"low_memory": False, "unique": True, "force_approximation_algorithm": True, "metric_kwds": {}}
    choices |= {"angular_rp_forest": True, "output_metric": "euclidean", "compatibility_layout": False}
    model = clone(nf.UMAP(**choices, **common))
    assert_same_bits([model.fit_transform(x)], [nf.UMAP(**common).fit_transform(x)])


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"output_metric": "haversine"}, None, "output_metric is 'haversine'"),
        ({"transform_mode": "graph"}, None, "transform_mode is 'graph'"),
        ({"metric_kwds": {"p": 3}}, None, "metric_kwds is"),
        ({"dens_lambda": -1}, None, "dens_lambda is -1,"),
        ({"dens_frac": 2}, None, "dens_frac is 2,"),
        ({"dens_var_shift": np.nan}, None, "dens_var_shift is nan,"),
        ({"disconnection_distance": 0}, None, "disconnection_distance is 0,"),
        ({"target_n_neighbors": 1}, None, "target_n_neighbors is 1,"),
        ({"target_metric": "euclidean"}, np.zeros(39), r"y has shape \(39,\)"),
        ({"target_metric": "l2"}, np.ma.masked_less(np.arange(40), 1), "masked values"),
        ({"target_metric": "euclidean"}, ["a"] * 40, "y .*real numbers"),
        ({"target_metric": "euclidean"}, np.where(np.arange(40) == 7, np.nan, 0), "row 7 of the target"),
    ],
)
def test_refusals(options, y, message):
    with pytest.raises(ValueError, match=message):
        nf.UMAP(device="cpu", **options).fit(normal(40, 3), y)
