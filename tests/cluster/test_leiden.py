"""Leiden, against igraph."""

import random

import igraph
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import nearfield as nf
from reference import assert_same_bits, blobs, sheet


def check(weights, found, resolution=1.0):
    """Communities are connected, in order of size, and of the modularity given. Returns igraph's graph."""
    both = sp.coo_matrix(weights, dtype=np.float64)
    both = (both + both.T).tocoo()
    both.eliminate_zeros()
    labels, inside = found.labels, found.labels[both.row] == found.labels[both.col]
    within = sp.coo_matrix((both.data[inside], (both.row[inside], both.col[inside])), both.shape)
    assert labels.dtype == np.int64
    assert connected_components(within)[0] == labels.max() + 1 == len(np.unique(labels))
    assert (np.diff(np.bincount(labels)) <= 0).all()
    upper = sp.triu(both).tocoo()
    graph = igraph.Graph(both.shape[0], np.column_stack([upper.row, upper.col]))
    graph.es["weight"] = (upper.data / (1 + (upper.row == upper.col))).tolist()  # igraph counts a loop twice
    assert found.modularity == pytest.approx(
        graph.modularity(labels.tolist(), "weight", resolution), abs=1e-6
    )
    return graph


def igraphs_modularity(graph, resolution=1.0):
    igraph.set_random_number_generator(random.Random(0))
    found = graph.community_leiden("modularity", "weight", resolution)
    return graph.modularity(found, "weight", resolution)


@pytest.mark.parametrize("resolution", [0.2, 1, 10])
def test_a_neighbour_graph_is_divided_as_well_as_by_igraph(resolution, plain_device):
    graph = nf.knn_graph(sheet(3000, 10, 3), 10, device=plain_device)
    found = nf.leiden(graph, resolution=resolution, device=plain_device)
    theirs = check(graph.to_scipy("fuzzy"), found, resolution)
    assert found.modularity >= igraphs_modularity(theirs, resolution) - 0.002
    pair = graph.indices, graph.distances
    assert_same_bits(nf.leiden(pair, resolution=resolution, device=plain_device), found)


@pytest.mark.parametrize(
    "name",
    [
        "graphs/github.npz",
        "graphs/tolokers.npz",
        "edgelist/as20graph.txt",
        "citation/cora.npz",
        "graphs/DD.npz",
    ],
)
def test_real_graphs_are_divided_as_well_as_by_igraph(name, shared_data, plain_device):
    if "cora" in name:
        arrays = np.load(shared_data(name))
        weights = sp.csr_matrix((np.ones(len(arrays["indices"])), arrays["indices"], arrays["indptr"]))
    else:
        weights = nf.read_sparse(shared_data(name)).tocsr()[:40_000, :40_000]
    found = nf.leiden(weights, device=plain_device)
    assert found.modularity >= igraphs_modularity(check(weights, found)) - 0.002


def test_small_graphs_reach_the_optimum(plain_device):
    karate = igraph.Graph.Famous("Zachary").get_adjacency_sparse()
    assert nf.leiden(karate, device=plain_device).modularity == pytest.approx(0.4198, abs=1e-4)
    cliques = sp.block_diag([np.ones((5, 5)) - np.eye(5)] * 12, "lil")
    cliques[np.arange(0, 60, 5), np.arange(6, 66, 5) % 60] = 1
    labels = nf.leiden(cliques, device=plain_device).labels.reshape(12, 5)
    assert (labels == labels[:, :1]).all()
    assert labels.max() == 11


@pytest.mark.parametrize("seed", range(12))
def test_any_weights_give_connected_communities(seed, plain_device):
    """Directed, with loops, repeats, stored zeros and lone nodes, at any scale."""
    rng = np.random.default_rng(seed)
    nodes = rng.integers(2, 300)
    ids = rng.integers(0, nodes, (2, rng.integers(nodes, 4 * nodes)))
    values = rng.integers(0, 4, ids.shape[1]) * np.float32(2.0 ** rng.integers(-120, 120))
    weights, resolution = sp.coo_matrix((values, tuple(ids)), (nodes, nodes)), [0.5, 1, 4][seed % 3]
    found = nf.leiden(weights, resolution=resolution, random_state=seed, device=plain_device)
    assert found.modularity >= igraphs_modularity(check(weights, found, resolution), resolution) - 0.02


def test_the_extremes_of_resolution(plain_device):
    weights = sp.random(400, 400, 0.002, random_state=0)
    count = connected_components(weights, connection="weak")[0]
    assert nf.leiden(weights, resolution=0, device=plain_device).labels.max() + 1 == count
    assert nf.leiden(weights, resolution=1e300, device=plain_device).labels.max() + 1 == 400


@pytest.mark.parametrize("scales", [(1e-60, 1e-60), (1e200, 1e200), (1, 1e-20), (1e300, 1e-300)])
def test_no_weight_is_too_light_or_too_heavy(scales, plain_device):
    """As a Gaussian kernel's may be."""
    triangles = sp.block_diag([scale * (1 - np.eye(3)) for scale in (*scales, scales[0])])
    for resolution in (0, 1):
        labels = nf.leiden(triangles, resolution=resolution, device=plain_device).labels
        assert (len(set(labels)), len(set(labels[::3]))) == (3, 3)


def test_a_star_and_a_graph_without_edges(plain_device):
    star = sp.coo_matrix((np.ones(19_999), (np.zeros(19_999, int), np.arange(1, 20_000))), (20_000, 20_000))
    assert nf.leiden(star, resolution=0.5, device=plain_device).labels.max() == 0
    for nodes in (1, 5):
        labels, modularity = nf.leiden(sp.csr_matrix((nodes, nodes)), device=plain_device)
        assert (sorted(labels), modularity) == (list(range(nodes)), 0)


def test_only_the_seed_changes_a_bit(plain_device):
    """Under the limit the host takes over, so on a GPU this also holds the two back ends to each other."""
    graph = nf.knn_graph(blobs(6000, 8, 3)[0], 8, device=plain_device)
    expected = nf.leiden(graph, device=plain_device)
    for options in ({"n_jobs": 1}, {"n_jobs": 5}, {"memory_limit": "1MB"}):
        assert_same_bits(nf.leiden(graph, device=plain_device, **options), expected)
    assert (nf.leiden(graph, random_state=1, device=plain_device).labels != expected.labels).any()

    weights = graph.to_scipy("fuzzy")
    planned, expected = nf.SparseMatrix(weights, device=plain_device), nf.leiden(weights, device="cpu")
    assert_same_bits(nf.leiden(planned), expected)
    assert_same_bits(nf.leiden(planned, memory_limit="100kB"), expected)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (sp.identity(3), {"resolution": -1}, "resolution is -1"),
        (sp.identity(3), {"resolution": np.nan}, "resolution is nan"),
        (sp.csr_matrix([[0, 1], [-2, 0]]), {}, "-2 in row 1, column 0"),
        (sp.csr_matrix([[0, np.inf], [1, 0]]), {}, "inf"),
        (sp.csr_matrix((2, 3)), {}, "must be square"),
        (np.eye(3), {}, "must be a sparse matrix"),
        (([[1], [2]], [[1.0], [1.0]]), {}, "has 2 in row 1"),
    ],
)
def test_mistakes_are_named(graph, options, message, plain_device):
    with pytest.raises(ValueError, match=message):
        nf.leiden(graph, device=plain_device, **options)
