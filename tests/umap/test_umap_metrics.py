"""Maps and topics of sparse rows, and under the metrics that are not native."""

import pickle

import numpy as np
import pytest
from scipy.sparse import csr_matrix
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import nearfield as nf
from containers import arrays_of, save_arrays
from reference import OTHER_METRICS, assert_same_bits, blobs, distances, word_counts

ROWS = 400


def inputs(form, metric):
    """Training rows, new ones, and the class of each of both."""
    x, which = word_counts(ROWS + 40, 160, words=40, topics=4)
    if metric == "precomputed":
        x = distances(x[:ROWS], x, "hellinger")
        if form == "sparse":
            x = csr_matrix(x * (x <= np.sort(x)[:, [20]]))
    elif form == "dense":
        x = x.toarray()
    return x[:ROWS], x[ROWS:], which[:ROWS], which[ROWS:]


SPACES = [
    *(("dense", metric) for metric in [*OTHER_METRICS, "precomputed"]),
    *(("sparse", metric) for metric in ["euclidean", "cosine", *OTHER_METRICS, "precomputed"]),
]


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_a_map_is_fitted_saved_and_used(form, metric, plain_device, tmp_path):
    x, new, classes, new_classes = inputs(form, metric)
    model = nf.UMAP(metric=metric, n_epochs=60, device=plain_device).fit(x)
    placed = model.transform(new)
    assert KNeighborsClassifier().fit(model.embedding_, classes).score(placed, new_classes) >= 0.9
    assert_same_bits([model.transform(new[5:6])], [placed[5:6]])
    if (form, metric) != ("sparse", "precomputed"):  # which stores no distance from a row to itself
        assert_same_bits([model.transform(x[:30])], [model.embedding_[:30]])

    fuzzy = nf.knn_graph(x, 14, metric=metric, device=plain_device).to_scipy("fuzzy")
    assert abs(model.graph_ - fuzzy).max() < 1e-4

    model.save(tmp_path / "map.nf")
    for again in (
        nf.load(tmp_path / "map.nf"),
        nf.load(tmp_path / "map.nf", mmap=True),
        pickle.loads(pickle.dumps(model)),
    ):
        assert again.metric == metric
        assert_same_bits([again.set_params(device=plain_device).transform(new)], [placed])
    np.testing.assert_allclose(
        model.set_params(device="cpu").transform(new).mean(0), placed.mean(0), atol=0.5
    )


@pytest.mark.parametrize(
    ("form", "metric"), [("sparse", "cosine"), ("dense", "manhattan"), ("dense", "precomputed")]
)
def test_devices_and_memory_change_no_bit(form, metric, plain_device):
    x, new, _, _ = inputs(form, metric)

    def results(**where):
        model = nf.UMAP(metric=metric, n_epochs=10, **where).fit(x)
        return model.embedding_, model.transform(new), nf.topics(x, metric=metric, **where).labels

    expected = results(device=plain_device)
    assert_same_bits(results(device=[plain_device] * 3), expected)
    assert_same_bits(results(device=plain_device, memory_limit="2MB"), expected)


@pytest.mark.parametrize(("form", "metric"), SPACES)
def test_topics_are_the_classes(form, metric, plain_device):
    x, _, classes, _ = inputs(form, metric)
    found = nf.topics(x, metric=metric, device=plain_device)
    assert max(adjusted_rand_score(classes, labels) for labels in found.labels) >= 0.9


@pytest.mark.parametrize("metric", ["correlation", "hellinger"])
def test_new_rows_find_the_cells_of_the_proxy(metric, plain_device, tmp_path):
    x, which = blobs(3000, 10, 6)
    x = np.abs(x)
    nf.UMAP(metric=metric, n_epochs=20, n_cells=40, overlap=3, device=plain_device).fit(x[5:]).save(
        tmp_path / "map.nf"
    )
    model = nf.load(tmp_path / "map.nf").set_params(device=plain_device)
    assert (
        KNeighborsClassifier().fit(model.embedding_, which[5:]).score(model.transform(x[:5]), which[:5]) == 1
    )


def test_equal_sparse_rows_share_a_place_and_changed_ones_are_refused(plain_device):
    x = inputs("sparse", "cosine")[0][np.r_[0:ROWS, 0:9]]
    x.data[x.indptr[20] : x.indptr[22]] = 0
    model = nf.UMAP(metric="cosine", n_epochs=10, device=plain_device).fit(x)
    assert_same_bits([model.embedding_[np.r_[ROWS : ROWS + 9, 21]]], [model.embedding_[np.r_[0:9, 20]]])
    assert_same_bits([model.transform(x[:30].toarray())], [model.embedding_[:30]])
    x.data[-1] += 1
    with pytest.raises(ValueError, match="the training rows have changed"):
        model.transform(x[:3])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("data.offsets", lambda a: a[:-1], "data.offsets has length"),
        ("data.column_ids", lambda a: a + 1000, "has column"),
        ("data.values", lambda a: a[:-1], "one value for each"),
        ("data.values", lambda a: a.astype(np.float16), "must be float32 or float64"),
    ],
)
def test_a_file_with_inconsistent_sparse_rows_is_refused(name, change, message, tmp_path):
    path = tmp_path / "map.nf"
    nf.UMAP(n_epochs=1, device="cpu").fit(inputs("sparse", "cosine")[0][:40]).save(path)
    arrays = arrays_of(path)
    save_arrays(path, "umap", arrays | {name: change(arrays[name])})
    with pytest.raises(OSError, match=message):
        nf.load(path)


def test_a_new_row_may_have_few_distances_or_none(plain_device):
    x = blobs(200, 5, 2)[0]
    model = nf.UMAP(metric="precomputed", n_epochs=20, device=plain_device)
    model.fit(kneighbors_graph(x, 8, mode="distance"))
    placed = model.transform(csr_matrix(([0.5, 0.0], [7, 9], [0, 1, 2, 2]), (3, 200)))
    assert np.linalg.norm(placed[0] - model.embedding_[7]) < 2
    assert_same_bits([placed[1]], [model.embedding_[9]])
    assert np.isnan(placed[2]).all()


def test_a_sparse_tensor_is_mapped_and_pickled(plain_device):
    torch = pytest.importorskip("torch")
    x = inputs("sparse", "cosine")[0]
    tensor = torch.from_numpy(x.toarray()).to_sparse_coo().to(plain_device)
    model, plain = (
        nf.UMAP(metric="cosine", n_epochs=10, device=plain_device).fit(rows) for rows in (tensor, x)
    )
    assert model.embedding_.device == tensor.device
    assert_same_bits([model.embedding_.cpu()], [plain.embedding_])
    assert_same_bits([pickle.loads(pickle.dumps(model)).transform(x[:9])], [plain.embedding_[:9]])


@pytest.mark.parametrize("metric", ["cityblock", "correlation", "precomputed"])
def test_the_main_job_takes_the_metrics(metric):
    x = inputs("dense", metric)[0]
    made = nf.Map(x, metric=metric, device="cpu")
    assert made.graph.metric == metric.replace("cityblock", "manhattan")
    assert_same_bits(made.place(x[:5]), [made.layout[:5], made.clusters[:5]])
