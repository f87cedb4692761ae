"""Layers of topics, against planted ones."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import nearfield as nf
from reference import assert_same_bits, blobs, normal, sheet, unit


def parts(found):
    return found.labels, found.layer, *found.parents, *found.sizes, *found.examples


def checked(x, **options):
    """Topics whose every part agrees with their labels."""
    found = nf.topics(x, **options)
    assert (found.labels.dtype, found.labels.shape[1]) == (np.int64, len(x))
    assert 0 <= found.layer < len(found.labels)
    above = np.full(len(x), -1)
    for labels, parents, sizes, names, examples in zip(
        found.labels, found.parents, found.sizes, found.names, found.examples, strict=True
    ):
        np.testing.assert_array_equal(np.bincount(labels), sizes)
        np.testing.assert_array_equal(parents[labels], above)
        assert len(sizes) > above.max() + 1
        assert sizes[-1] > 0
        assert (np.diff(sizes) <= 0).all()
        assert len(set(names)) == len(sizes)
        assert (examples[:, 0] >= 0).all()
        np.testing.assert_array_equal(labels[examples[examples >= 0]], np.nonzero(examples >= 0)[0])
        assert len(np.unique(examples[examples >= 0])) == (examples >= 0).sum()
        above = labels
    return found


def counts(found):
    return [len(sizes) for sizes in found.sizes]


def test_layers_run_from_about_ten_topics_to_tens_of_rows(plain_device):
    found = checked(sheet(12_000, 10, 3), device=plain_device)
    assert 7 <= counts(found)[0] <= 16
    assert all(3.5 <= growth <= 9 for growth in np.divide(counts(found)[1:], counts(found)[:-1]))
    assert 20 <= np.median(found.sizes[-1]) <= 100
    assert found.sizes[-1][-1] >= 5


def test_digits_are_found(plain_device):
    x, digits = load_digits(return_X_y=True)
    found = checked(x, device=plain_device)
    assert adjusted_mutual_info_score(digits, found.labels[found.layer]) > 0.8
    assert np.median(found.sizes[-1]) < 100


@pytest.mark.parametrize(
    ("rows", "count"), [(10, 2), (100, 3), (2000, 2), (2000, 10), (1000, 50), (4000, 200)]
)
def test_separate_clusters_are_the_default_layer(rows, count, plain_device):
    x, which = blobs(rows, 16, count)
    found = checked(x, device=plain_device)
    assert adjusted_rand_score(which, found.labels[found.layer]) > 0.99
    assert counts(found)[0] <= 20


@pytest.mark.parametrize("count", [4, 10, 20])
def test_clusters_that_touch_are_found(count, plain_device):
    x, which = blobs(3000, 32, count, apart=0.8)
    found = checked(x, device=plain_device)
    assert adjusted_rand_score(which, found.labels[found.layer]) > 0.85


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_clusters_of_clusters_are_layers(metric, plain_device):
    centres, family = blobs(48, 32, 6, apart=4)
    which = np.arange(2400) % 48
    found = checked(2 * centres[which] + normal(2400, 32), metric=metric, device=plain_device)
    assert adjusted_rand_score(family[which], found.labels[0]) == 1
    assert adjusted_rand_score(which, found.labels[1]) == 1


def test_an_island_joins_the_nearest_topic_in_coarse_layers(plain_device):
    x, which = blobs(4500, 16, 3)
    island = x[which == 1].mean(axis=0) + 3 + 0.01 * normal(20, 16)
    found = checked(np.concatenate([x, island]), device=plain_device)
    assert adjusted_rand_score(np.append(which, [1] * 20), found.labels[0]) == 1
    assert found.sizes[-1][found.labels[-1, -1]] == 20


def test_small_clusters_stand_beside_a_large_one(plain_device):
    x, which = blobs(300, 16, 6)
    found = checked(np.concatenate([x, normal(4000, 16)]), device=plain_device)
    assert adjusted_rand_score(np.append(which, [6] * 4000), found.labels[found.layer]) == 1


@pytest.mark.parametrize("count", [2, 3, 40])
def test_rows_with_many_copies_are_topics(count, plain_device):
    found = checked(np.repeat(normal(count, 8), 30, axis=0), device=plain_device)
    assert counts(found)[-1] == count


UNCLUSTERED = {
    "gaussian": lambda: normal(2000, 32),
    "flat gaussian": lambda: normal(2000, 2),
    "correlated": lambda: normal(2000, 6) @ normal(6, 20, seed=1),
    "sphere": lambda: unit(normal(2000, 16)),
    "cube": lambda: np.random.default_rng(0).random((2000, 3)),
    "bytes": lambda: np.random.default_rng(0).integers(0, 256, (2000, 20), np.uint8),
}


@pytest.mark.parametrize("name", UNCLUSTERED)
def test_unclustered_rows_are_one_topic(name, plain_device):
    assert counts(checked(UNCLUSTERED[name](), device=plain_device)) == [1]


@pytest.mark.parametrize("x", [normal(1, 3), normal(2, 3), np.ones((2000, 3)), np.zeros((3, 1))], ids=len)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_few_distinct_rows_are_one_topic(x, metric, plain_device):
    assert checked(x, metric=metric, device=plain_device).names == [["Topic 0"]]


def test_identical_rows_share_a_topic_and_are_one_example(plain_device):
    x = blobs(1500, 8, 5)[0]
    x[1000:] = x[7]
    for graph in (None, nf.knn_graph(x, 15, device=plain_device)):
        found = checked(x, graph=graph, device=plain_device)
        assert (found.labels[:, 1000:] == found.labels[:, 7:8]).all()
        assert max(examples.max() for examples in found.examples) < 1000


def test_examples_have_the_most_weight_within_their_topics(plain_device):
    x = sheet(1500, 10, 3)
    graph = nf.knn_graph(x, 15, device=plain_device)
    found, weights = checked(x, graph=graph, device=plain_device), graph.to_scipy("fuzzy").tocoo()
    for labels, examples in zip(found.labels, found.examples, strict=True):
        within = np.bincount(weights.row, weights.data * (labels[weights.row] == labels[weights.col]))
        best = [np.sort(within[labels == topic])[:-6:-1] for topic in range(len(examples))]
        np.testing.assert_allclose(within[examples], best, rtol=1e-5)


def test_a_graph_without_edges_leaves_the_centres(plain_device):
    x, which = blobs(60, 8, 3)
    found = checked(x, graph=(np.full((60, 2), -1), np.full((60, 2), np.inf)), device=plain_device)
    assert all(len(set(which[found.labels[0] == topic])) == 1 for topic in range(counts(found)[0]))
    assert counts(found)[0] <= 20


def test_only_the_seed_changes_a_bit(plain_device):
    x = np.concatenate([sheet(4000, 128, 3), normal(20, 128) / 100 + 3])
    x[::9] = x[1]
    expected = nf.topics(x, device=plain_device)
    for options in ({"n_jobs": 1}, {"memory_limit": x.nbytes * 3 // 4}, {"device": [plain_device] * 3}):
        assert_same_bits(parts(nf.topics(x, **{"device": plain_device} | options)), parts(expected))
    assert_same_bits(parts(pickle.loads(pickle.dumps(expected))), parts(expected))
    assert (nf.topics(x, random_state=1, device=plain_device).labels[-1] != expected.labels[-1]).any()


def test_a_graph_gives_the_metric_and_the_same_topics(plain_device):
    x = sheet(1000, 10, 3) * np.exp(normal(1000, 1))
    graph = nf.knn_graph(x, 15, metric="cosine", device=plain_device)
    expected = nf.topics(x, metric="cosine", device=plain_device)
    assert_same_bits(parts(nf.topics(x, graph=graph, device=plain_device)), parts(expected))
    with pytest.raises(ValueError, match="the graph was found by 'cosine'"):
        nf.topics(x, graph=graph, metric="euclidean", device=plain_device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "dot"}, "metric is 'dot'"),
        ({"graph": ([[1], [0]], [[1.0], [1.0]])}, "the graph has 2 rows, but data has 20"),
        ({"texts": ["a"] * 19}, r"texts has shape \(19,\)"),
        ({"texts": "a" * 20}, "texts is one string"),
        ({"classes": np.zeros((20, 2))}, r"classes has shape \(20, 2\)"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        nf.topics(normal(20, 3), device="cpu", **options)
