"""The neighbour graph against float64 brute force and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import kneighbors_graph

import nearfield as nf
from nearfield._binding import internal
from reference import (
    METRICS,
    assert_distances_belong,
    assert_exact,
    assert_same_bits,
    blobs,
    graph_recall,
    normal,
    parts,
    sheet,
)


def assert_well_formed(x, graph):
    assert_distances_belong(x, x, graph.distances, graph.indices, graph.metric)
    assert (graph.indices != np.arange(len(x))[:, None]).all()


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("width", [1, 3, 17, 4097])
def test_recall_one_is_exact(width, metric, device):
    x = normal(257, width)
    graph = nf.knn_graph(x, 9, metric=metric, recall=1, device=device)
    assert_exact(x, x, graph.distances, graph.indices, metric, skip_self=True)
    assert (graph.recall, graph.n_cells, graph.overlap) == (1, 1, 1)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("coarse", [1, -1])
def test_an_exact_graph_may_take_its_bounds_from_cells(coarse, metric, plain_device):
    x = sheet(8500, 24, dimensions=12)
    with internal.options(graph_rounds=-1, coarse=coarse):
        graph = nf.knn_graph(x, 9, metric=metric, recall=1, device=plain_device)
    assert (graph.recall, graph.n_cells, graph.overlap) == (1, 1, 1)
    assert graph_recall(x, graph.indices, metric) == 1
    assert_same_bits(parts(graph), parts(nf.knn_graph(x, 9, metric=metric, recall=1, device=plain_device)))


@pytest.mark.parametrize(
    ("metric", "recall"), [("euclidean", 0.8), ("euclidean", 0.98), ("cosine", 0.95), ("dot", 0.9)]
)
def test_the_recall_asked_is_reached_and_reported(metric, recall, device, by_cells):
    x = sheet(30_000, 24)
    graph = nf.knn_graph(x, 10, metric=metric, recall=recall, device=device)
    measured = graph_recall(x, graph.indices, metric)
    assert measured >= recall - 0.005  # two standard errors of this test's own sample
    assert graph.recall == pytest.approx(measured, abs=0.02)


@pytest.mark.parametrize("metric", METRICS)
def test_explicit_cells_override_the_recall(metric, device):
    x = normal(2000, 12)
    graphs = [nf.knn_graph(x, 8, metric=metric, n_cells=16, overlap=n, device=device) for n in (1, 3, 16)]
    recalls = [graph_recall(x, graph.indices, metric) for graph in graphs]
    assert recalls[0] < recalls[1] < recalls[2] == 1
    assert [graph.recall for graph in graphs] == pytest.approx(recalls, abs=0.04)
    assert (graphs[1].n_cells, graphs[1].overlap) == (16, 3)
    assert_well_formed(x, graphs[1])


@pytest.mark.parametrize("settings", [{"recall": 1}, {"n_cells": 6, "overlap": 3}], ids=["exact", "cells"])
def test_duplicated_rows(settings, device):
    x = np.tile(normal(300, 8), (4, 1))
    graph = nf.knn_graph(x, 5, device=device, **settings)
    assert_well_formed(x, graph)
    assert (graph.indices[:, :3] % 300 == np.arange(1200)[:, None] % 300).all()

    with_self = nf.knn_graph(x, 3, include_self=True, device=device, **settings)
    np.testing.assert_array_equal(with_self.indices[:, 0], np.arange(1200))
    np.testing.assert_array_equal(with_self.indices[:, 1:], graph.indices[:, :2])
    assert not with_self.distances.any()


def test_only_self(device):
    graph = nf.knn_graph(normal(50, 4), 1, include_self=True, device=device)
    np.testing.assert_array_equal(graph.indices, np.arange(50)[:, None])


def test_five_tight_blobs_in_five_cells(device):
    x = blobs(10_000, 10, 5, apart=1000)[0] / 100
    graph = nf.knn_graph(x, 15, n_cells=5, overlap=2, device=device)
    true = np.linalg.norm(x[graph.indices].astype(np.float64) - x[:, None], axis=2)
    np.testing.assert_allclose(graph.distances, true, rtol=1e-6)
    assert graph_recall(x, graph.indices) > 0.99


@pytest.mark.parametrize("rows", [2, 3, 6])
def test_k_may_be_all_the_other_rows_but_no_more(rows, device):
    x = normal(rows, 4)
    graph = nf.knn_graph(x, rows - 1, device=device)
    assert_exact(x, x, graph.distances, graph.indices, skip_self=True)
    with pytest.raises(ValueError, match=f"k is {rows}, .* {rows} rows"):
        nf.knn_graph(x, rows, device=device)
    with pytest.raises(ValueError, match=f"k is {10**15}, .* {rows} rows"):
        nf.knn_graph(x, 10**15, device=device)


def test_to_scipy_leaves_out_missing_neighbours():
    indices, distances = np.array([[1, -1], [-1, -1]]), np.array([[2, np.inf], [np.inf, np.inf]])
    graph = nf.NeighborGraph(indices, distances, "euclidean", recall=0.5, n_cells=2, overlap=1)
    assert graph.to_scipy().toarray().tolist() == [[0, 2], [0, 0]]


def test_cells_smaller_than_k_still_give_k_neighbours(device):
    x = normal(60, 4)
    assert_well_formed(x, nf.knn_graph(x, 20, n_cells=10, overlap=1, device=device))


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_to_scipy_agrees_with_scikit_learn(mode, include_self):
    x = normal(200, 6)
    ours = nf.knn_graph(x, 7, recall=1, include_self=include_self, device="cpu").to_scipy(mode)
    theirs = kneighbors_graph(x.astype(np.float64), 7, mode=mode, include_self=include_self)
    assert ours.nnz == theirs.nnz
    np.testing.assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-6)


@given(
    rows=st.integers(200, 900),
    width=st.integers(2, 40),
    k=st.integers(1, 40),
    n_cells=st.integers(2, 20),
    overlap=st.integers(1, 4),
    metric=st.sampled_from(METRICS),
)
def test_any_cells(device, rows, width, k, n_cells, overlap, metric):
    x = normal(rows, width, seed=k)
    graph = nf.knn_graph(x, k, metric=metric, n_cells=n_cells, overlap=min(overlap, n_cells), device=device)
    assert_well_formed(x, graph)
