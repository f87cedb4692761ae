"""The local outlier factor against scikit-learn's."""

import numpy as np
import pytest
from sklearn.neighbors import LocalOutlierFactor

import nearfield as nf
from reference import assert_same_bits, normal


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("include_self", [False, True])
def test_scores_are_scikit_learns(metric, include_self, plain_device):
    rows = np.concatenate([normal(400, 6), 3 + 0.3 * normal(200, 6, seed=1), 9 * normal(10, 6, seed=2)])
    graph = nf.knn_graph(
        rows, 20 + include_self, metric=metric, include_self=include_self, device=plain_device
    )
    scores = nf.outliers(graph, device=plain_device)
    true = -LocalOutlierFactor(20, metric=metric).fit(np.float64(rows)).negative_outlier_factor_
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, true, rtol=1e-5)


@pytest.mark.parametrize("noise", [0, 1e-5])
@pytest.mark.parametrize("copies", [50, 2000])
def test_a_clump_makes_no_outliers_and_hides_none(noise, copies, plain_device):
    """The last row's neighbours are all in the clump at 10."""
    clumps = noise * normal(2 * copies, 4, seed=1) + np.repeat([0, 10], copies)[:, None]
    rows = np.concatenate([normal(600, 4), clumps, [[15] * 4]])
    scores = nf.outliers(nf.knn_graph(rows, 15, device=plain_device), device=plain_device)
    assert (scores[600:-1] == 1).all()
    assert scores[:-1].max() < 3 < scores[-1] < 30


def test_identical_rows_all_score_1(plain_device):
    assert (nf.outliers(nf.knn_graph(np.ones((40, 3)), 5), device=plain_device) == 1).all()


def test_scale_order_padding_memory_and_devices_change_no_bit(plain_device):
    graph = nf.knn_graph(normal(3000, 4), 8, device=plain_device)
    scores = nf.outliers(graph, device=plain_device)
    padded = (
        np.pad(graph.indices, ((0, 0), (2, 0)), constant_values=-1),
        np.pad(graph.distances, ((0, 0), (2, 0))),
    )
    for pair in (padded, (graph.indices[:, ::-1], graph.distances[:, ::-1] * 2.0**-60)):
        assert_same_bits([nf.outliers(pair, device=plain_device)], [scores])
    assert_same_bits([nf.outliers(graph, device=[plain_device] * 2, memory_limit=100_000)], [scores])


def test_bad_graphs():
    ids, distances = np.array([[1], [0]]), np.ones((2, 1))
    for graph, message in [
        (nf.knn_graph(normal(9, 2), 2, metric="dot"), "found by metric 'dot'"),
        ((ids + 1, distances), "has 2 in row 0"),
        ((ids, -distances), "must not be negative"),
        (normal(9, 2), "must be a graph from knn_graph"),
    ]:
        with pytest.raises(ValueError, match=message):
            nf.outliers(graph)
