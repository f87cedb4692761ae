"""Maps of sparse rows and of principal components, and the commands on sparse rows."""

import json
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

import nearfield as nf
from nearfield._binding.call import Call
from nearfield._cli import main
from nearfield._neighbors.graph import measured_on
from reference import assert_same_bits, blobs, normal


def counts(rows=240):
    rng = np.random.default_rng(0)
    kinds = np.arange(rows) % 3
    values = rng.poisson(np.repeat(0.05 + 1.5 * np.eye(3), 30, axis=1)[kinds]).astype(np.float32)
    values[7] = values[4]
    return sparse.csr_matrix(values), kinds


def assert_found(kinds, clusters):
    assert len(set(zip(kinds, clusters, strict=True))) == len(set(clusters)) > 2


def test_the_graph_is_of_the_components_and_duplicates_are_of_the_rows(plain_device):
    x = np.hstack([10 * blobs(300, 3, 4)[0], normal(300, 30)])
    x[1] = x[0] + 0.01
    reference = PCA(3, svd_solver="full")
    for _ in range(3):  # until rows 2 and 3 differ only outside the components
        axes = reference.fit(x).components_
        step = normal(1, 33, 5)[0]
        x[3] = x[2] + 3 * (step - step @ axes.T @ axes)
    found = nf.Map(x, pca=3, device=plain_device)
    scores = reference.fit_transform(x.astype(np.float64))
    expected = nf.knn_graph(scores, 15, recall=1, device="cpu")
    np.testing.assert_allclose(found.graph.distances, expected.distances, atol=1e-2)
    assert found.graph.indices[2, 0] == 3
    assert np.flatnonzero(found.duplicate_of >= 0).tolist() == [1]
    assert_same_bits([found.layout], [nf.Map(found.pca.transform(x), device=plain_device).layout])


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "correlation"])
def test_edges_are_measured_on_the_rows(metric, form, plain_device):
    x, indices = counts()[0].toarray(), np.random.default_rng(0).integers(-1, 240, (240, 1200))
    graph = nf.NeighborGraph(indices, np.zeros(indices.shape, np.float32), metric, 1, 1, 1)
    call = Call(plain_device, None, None, False)
    lengths = np.c_[cdist(x, x, metric.replace("manhattan", "cityblock")), np.full(240, np.inf)]
    found = measured_on(call, form(x), graph).distances
    np.testing.assert_allclose(found, np.take_along_axis(lengths, indices, 1), rtol=1e-5, atol=1e-6)
    indices[239, 5] = 240
    with pytest.raises(ValueError, match="indices has 240 in row 239"):
        measured_on(call, form(x), graph)


@pytest.mark.parametrize("pca", [None, 5])
def test_sparse_rows_are_mapped_saved_and_placed(pca, tmp_path, plain_device):
    x, kinds = counts(270)
    found = nf.Map(x[:240], pca=pca, metric="cosine", device=plain_device)
    assert_found(kinds[:240], found.clusters)
    assert found.duplicate_of[7] == 4
    placed = found.place(x)
    assert_same_bits([placed.layout[:240]], [found.layout])
    assert_found(kinds, placed.topics)
    found.save(tmp_path)
    for copy in (nf.load(tmp_path, mmap=True), pickle.loads(pickle.dumps(found))):
        copy.device = plain_device
        assert_same_bits(copy.place(x), placed)
    with pytest.raises(ValueError, match="89"):
        found.place(x[:, 1:])


def test_the_command_with_pca_indexes_the_rows_and_needs_them_no_more(folder):
    x = counts()[0].toarray()
    np.save("x.npy", x)
    assert main(["map", "x.npy", "--pca", "4", "--index", "-o", "out"]) == 0
    (folder / "x.npy").unlink()
    report = json.loads((folder / "out/report.json").read_text())
    assert report["input"]["columns"] == 90
    explained = PCA(4, svd_solver="full").fit(x).explained_variance_ratio_.sum()
    assert report["pca"] == pytest.approx({"n_components": 4, "explained_variance_ratio": explained}, 1e-4)
    assert_same_bits(nf.load("out/index.nf").search(x[:9], 5, recall=1), nf.knn(x, x[:9], 5))
    found = nf.load("out")
    assert_same_bits([found.place(x[:9]).layout], [found.layout[:9]])


def test_the_commands_that_take_sparse_rows(folder, capsys):
    x, kinds = counts()
    sparse.save_npz("x.npz", x)
    for words in (
        "info",
        "topics -o t",
        "cluster -k 3 --n-init 3 -o c",
        "neighbors -k 4 -o n.npz",
        "map -o m",
    ):
        assert main([*words.split(), "x.npz"]) == 0
    assert f"240 rows of 90 float32 values, sparse, with {x.nnz:,} stored" in capsys.readouterr().out
    assert_found(kinds, np.load("c/clusters.npy"))
    np.testing.assert_array_equal(np.load("n.npz")["indices"], nf.knn_graph(x.toarray(), 4, recall=1).indices)
    found = nf.load("m")
    assert_same_bits([found.place(x[:9]).layout], [found.layout[:9]])


@pytest.mark.parametrize(
    "words",
    [
        "index x.npz -o i.nf",
        "search dense.nf x.npz",
        "duplicates x.npz --distance 1",
        "map x.npz --index -o m",
    ],
)
def test_the_others_say_why_not(words, folder, capsys):
    sparse.save_npz("x.npz", x := counts(30)[0])
    nf.Index(x.toarray()).save("dense.nf")
    assert main(words.split()) == 1
    assert "x.npz holds sparse rows, but they must be dense, since" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pca": 0}, "pca is 0"),
        ({"pca": 0.9}, "pca is 0.9"),
        ({"pca": 31}, "pca is 31, but there are only 30 rows of 90 values"),
        ({"pca": 2, "metric": "jaccard"}, "metric is 'jaccard', but with pca"),
        ({"n_clusters": 2, "metric": "jaccard"}, "metric is 'jaccard', but with k-means clusters"),
        ({"images": (9, 10)}, "sparse rows cannot be shown"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        nf.Map(counts(30)[0], **options)
