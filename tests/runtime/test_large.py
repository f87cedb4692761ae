"""Each algorithm on more than 2^31 values, against float64 at the rows where a 32-bit offset would wrap.

It runs only where NEARFIELD_LARGE gives that power of two, and on the GPU if NEARFIELD_REQUIRE_GPU is 1.
`make test-large` sets both. With NEARFIELD_LARGE=20, a CPU tries the tests themselves in seconds.
"""

import functools
import gc
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor

import pytest

import nearfield as nf
from nearfield._binding import internal
from nearfield._sparse.entries import SparseArrays

if "NEARFIELD_LARGE" not in os.environ:
    pytest.skip("only on request: see `make test-large`", allow_module_level=True)

import torch

POWER = int(os.environ["NEARFIELD_LARGE"])
DEVICE = "cuda" if os.environ.get("NEARFIELD_REQUIRE_GPU") == "1" else "cpu"
WIDTH = 2 ** min(10, POWER - 14)
EDGE = 2**POWER // WIDTH  # the row with value 2^31; half and a quarter of it have byte 2^31 or 2^32
ROWS = EDGE + EDGE // 32 + 77
CHUNKS = [slice(first, min(first + EDGE // 16, ROWS)) for first in range(0, ROWS, EDGE // 16)]
STRETCH, CLUSTERS, LATENT, K = 64, 32, 8, 10


# ---- Inputs and references ----


@functools.cache
def probes():
    """Stretches of rows at the start, across each boundary, and at the very end."""
    firsts = [0, *(EDGE // part - STRETCH // 2 for part in (4, 2, 1)), ROWS - STRETCH]
    return torch.cat([torch.arange(first, first + STRETCH) for first in firsts])


def make_rows(seed):
    """float16 rows in separate clusters, which every seed shares, and each row's cluster."""
    torch.manual_seed(0)
    centres, basis = 8 * torch.randn(CLUSTERS, LATENT), torch.randn(LATENT, WIDTH) / 8
    torch.manual_seed(seed)
    x, which = torch.empty(ROWS, WIDTH, dtype=torch.float16), torch.randint(CLUSTERS, (ROWS,))
    for chunk in CHUNKS:
        latent = centres[which[chunk]]
        x[chunk] = (latent + torch.randn_like(latent)) @ basis
    return x, which


@functools.cache
def rows():
    return make_rows(1)


def nearest(data, queries, k):
    step, queries = EDGE // 16, queries.double()
    parts = [torch.cdist(queries, part.double()) for part in data.split(step)]
    return torch.cat(parts, 1).topk(k, largest=False)


def assert_in_each_stretch(hits, least):
    shares = hits.double().reshape(len(probes()) // STRETCH, -1).mean(1).tolist()
    assert min(shares) >= least, shares


def assert_neighbors(data, queries, distances, ids, recall=1.0, skipped=0):
    """For the probes' queries. A stretch is a small sample, so it may fall 0.05 short of an approximation."""
    assert ((ids >= 0) & (ids < len(data))).all()
    assert (ids.sort().values.diff() > 0).all(), "an id is listed twice"
    true = (data[ids].double() - queries.double()[:, None]).norm(dim=2)
    torch.testing.assert_close(distances.double(), true, rtol=1e-5, atol=1e-5)
    limit = nearest(data, queries, ids.shape[1] + skipped).values[:, -1:]
    assert_in_each_stretch(true <= limit * (1 + 1e-5) + 1e-5, 1 if recall == 1 else recall - 0.05)


def assert_assigned(x, labels, centers, inertia):
    total = 0.0
    for part, found in zip(x.split(EDGE // 16), labels.split(EDGE // 16), strict=True):
        every = torch.cdist(part.double(), centers.double())
        own = every.gather(1, found[:, None])[:, 0]
        assert (own <= every.min(1).values * (1 + 1e-5) + 1e-5).all()
        total += own.square().sum().item()
    assert float(inertia) == pytest.approx(total, rel=1e-5)


def assert_product(product, targets, sources, values, dense):
    """At the probes, given at least their entries."""
    kept = torch.isin(targets, probes())
    terms = values[kept, None].double() * dense[sources[kept]].double()
    places = torch.searchsorted(probes(), targets[kept])
    zeros = terms.new_zeros(len(probes()), dense.shape[1])
    exact, sizes = zeros.index_add(0, places, terms), zeros.index_add(0, places, terms.abs())
    assert ((product[probes()] - exact).abs() <= 1e-5 * sizes).all()


# ---- The checks ----


def kmeans():
    x = rows()[0]
    assert_assigned(x, *nf.kmeans(x, 100, max_iter=3, device=DEVICE)[:3])
    start = x[-CLUSTERS:].float()
    sums, counts = 0, 0
    for chunk in CHUNKS:
        part = x[chunk].double()
        members = torch.nn.functional.one_hot(torch.cdist(part, start.double()).argmin(1), CLUSTERS).double()
        sums, counts = sums + members.T @ part, counts + members.sum(0)
    centers = nf.kmeans(x, CLUSTERS, init=start, max_iter=1, device=DEVICE).centers
    torch.testing.assert_close(centers.double(), sums / counts[:, None], rtol=0, atol=1e-3)


def kmeans_streamed():
    x = rows()[0]
    run = functools.partial(nf.kmeans, n_clusters=100, max_iter=2, device=DEVICE)
    streamed, resident = run(x.cpu(), memory_limit=x.nbytes // 2), run(x)
    assert_assigned(x, streamed.labels.to(DEVICE), streamed.centers.to(DEVICE), streamed.inertia)
    assert torch.equal(streamed.centers, resident.centers.cpu())


def kmeans_batched():
    each = EDGE // 256 - 1
    x = rows()[0][: ROWS // each * each].view(-1, each, WIDTH)
    assert x.numel() > 2**POWER
    found = nf.kmeans(x, 8, max_iter=3, device=DEVICE)
    for problem in (probes() // each).clamp(max=len(x) - 1).unique().tolist():
        assert_assigned(x[problem], *(field[problem] for field in found[:3]))


def kmeans_transform():
    """The result is the large array."""
    x = rows()[0][:, :8]
    model = nf.KMeans(WIDTH, max_iter=1, device=DEVICE).fit(x[: 4 * WIDTH])
    true = torch.cdist(x[probes()].double(), model.cluster_centers_.double())
    torch.testing.assert_close(model.transform(x)[probes()].double(), true, rtol=1e-5, atol=1e-5)


def knn_of_many_rows():
    x = rows()[0]
    assert_neighbors(x, x[probes()], *nf.knn(x, x[probes()], K, device=DEVICE))


def knn_of_many_queries():
    x = rows()[0]
    distances, ids = nf.knn(x[-3000:], x, K, device=DEVICE)
    assert_neighbors(x[-3000:], x[probes()], distances[probes()], ids[probes()])


def knn_graph_and_propagate():
    x, which = rows()
    graph = nf.knn_graph(x, K, device=DEVICE)
    assert (graph.indices != torch.arange(ROWS)[:, None]).all()
    assert_neighbors(x, x[probes()], graph.distances[probes()], graph.indices[probes()], 0.98, skipped=1)
    known = torch.where(torch.arange(ROWS) % 50 == 7, which, -1)
    right = nf.propagate(graph, known, device=DEVICE).labels == which
    assert right.double().mean() > 0.99
    assert_in_each_stretch(right[probes()], 0.95)


def umap():
    (x, which), (new, new_which) = rows(), make_rows(2)
    model = nf.UMAP(n_epochs=200, device=DEVICE).fit(x)
    for positions, clusters in ((model.embedding_, which), (model.transform(new), new_which)):
        assert positions.isfinite().all()
        around = nearest(model.embedding_, positions[probes()], K).indices
        assert_in_each_stretch(which[around] == clusters[probes(), None], 0.9)


def pca():
    x = rows()[0]
    model = nf.PCA(LATENT, device=DEVICE)
    scores = model.fit_transform(x)
    mean = sum(x[chunk].double().sum(0) for chunk in CHUNKS) / ROWS
    scatter = sum((part := x[chunk].double() - mean).T @ part for chunk in CHUNKS)
    variances = torch.linalg.eigvalsh(scatter / (ROWS - 1)).flip(0)[:LATENT]
    torch.testing.assert_close(model.explained_variance_.double(), variances, rtol=1e-4, atol=0)
    true = (x[probes()].double() - mean) @ model.components_.double().T
    torch.testing.assert_close(scores[probes()].double(), true, rtol=0, atol=1e-4 * true.abs().max().item())


def manhattan():
    x = rows()[0]
    queries = x[probes()[:: STRETCH // 2]]
    true = torch.cat([torch.cdist(queries.float(), x[chunk].float(), p=1) for chunk in CHUNKS], 1)
    found = nf.knn(x, queries, K, metric="manhattan", device=DEVICE)
    torch.testing.assert_close(found.distances, true.topk(K, largest=False).values, rtol=1e-4, atol=0)


def within_and_duplicates():
    """Each row of the later stretches of probes is made a copy of one in the first."""
    x, firsts = make_rows(1)[0], probes()[:STRETCH]
    x[probes()] = x[firsts].repeat(len(probes()) // STRETCH, 1)
    found = nf.within(x, x[firsts], 1e-3, device=DEVICE)
    assert [sorted(row.indices) for row in found] == probes().view(-1, STRETCH).T.tolist()
    expected = torch.arange(ROWS)
    expected[probes()] = firsts.repeat(len(probes()) // STRETCH)
    assert torch.equal(nf.duplicates(x, 1e-3, device=DEVICE).first, expected)


def assert_pure(labels, which):
    """Nearly every row is of the commonest cluster in its group."""
    table = torch.bincount(labels * CLUSTERS + which, minlength=(int(labels.max()) + 1) * CLUSTERS)
    right = table.view(-1, CLUSTERS).argmax(1)[labels] == which
    assert right.double().mean() > 0.99
    assert_in_each_stretch(right[probes()], 0.95)


def topics():
    x, which = rows()
    assert_pure(nf.topics(x, metric="euclidean", device=DEVICE).labels[-1], which)


def hdbscan():
    x, which = rows()
    assert_pure(nf.HDBSCAN(ROWS // 100, 5, device=DEVICE).fit_predict(x) + 1, which)


def index():
    x = rows()[0]
    built, queries = nf.Index(x, device=DEVICE), x[probes()]
    for how, recall in (({}, 0.95), ({"effort": 128}, 0.95), ({"recall": 1}, 1)):
        assert_neighbors(x, queries, *built.search(queries, K, **how), recall)
    distances, ids = built.search(x, K, effort=48)
    assert_neighbors(x, queries, distances[probes()], ids[probes()], 0.9)


def product_of_a_large_operand():
    x, targets = rows()[0], torch.arange(ROWS).repeat_interleave(4)
    sources, values = torch.randint(ROWS, (4 * ROWS,)), torch.randn(4 * ROWS)
    sources[::4] = torch.arange(ROWS)
    for forced in ({}, {"tile_sharing": 1}):
        with internal.options(**forced):
            a = nf.SparseMatrix(SparseArrays((ROWS, ROWS), None, targets, sources, values), device=DEVICE)
            assert_product(a @ x, targets, sources, values, x)
            assert_product(a.T @ x, sources, targets, values, x)


def product_of_many_entries():
    """It takes about 65 GB, so the ids are freed before the values are made."""
    rows.cache_clear()
    free_memory()
    columns = torch.empty(ROWS, WIDTH, dtype=torch.int32)
    for chunk in CHUNKS:
        columns[chunk].random_(ROWS)
    a = nf.SparseMatrix(
        SparseArrays((ROWS, ROWS), torch.arange(ROWS + 1) * WIDTH, None, columns.view(-1)), device=DEVICE
    )
    assert a.nnz > 2**POWER
    targets, sources = probes().repeat_interleave(WIDTH), columns[probes()].view(-1).long()
    del columns
    free_memory()
    dense = torch.randn(ROWS, 32)
    assert_product(a @ dense, targets, sources, torch.ones(len(sources)), dense)
    values = torch.empty(ROWS, WIDTH)
    for chunk in CHUNKS:
        values[chunk].normal_()
    weighted = a.with_values(values.view(-1))
    for operand in (dense, dense[:, :1].contiguous()):
        assert_product(weighted @ operand, targets, sources, values[probes()].view(-1), operand)


# ---- Running them ----


def free_memory():
    gc.collect()
    torch.cuda.empty_cache()


def run(check):
    warnings.simplefilter("default")
    torch.set_default_device(DEVICE)
    check()
    free_memory()


@pytest.fixture(scope="module")
def workers():
    """At most one process. A fault on a GPU spoils the rest of its process, so a failure gets a fresh one."""
    alive = []
    yield alive
    for worker in alive:
        worker.shutdown()


@pytest.mark.parametrize(
    "check",
    [
        kmeans,
        kmeans_streamed,
        kmeans_batched,
        kmeans_transform,
        knn_of_many_rows,
        knn_of_many_queries,
        knn_graph_and_propagate,
        umap,
        pca,
        manhattan,
        within_and_duplicates,
        topics,
        hdbscan,
        index,
        product_of_a_large_operand,
        product_of_many_entries,
    ],
    ids=lambda check: check.__name__,
)
def test_large(check, workers):
    if not workers:
        workers.append(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
    if failure := workers[0].submit(run, check).exception():
        workers.pop().shutdown()
        raise failure
