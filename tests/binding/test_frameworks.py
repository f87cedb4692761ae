"""Arrays from torch, CuPy and JAX, where installed: results of the same kind, no copies, and streams."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import nearfield as nf
from array_kinds import (
    RESIDENT,
    Bare,
    address_of,
    assert_same_values,
    every_job,
    from_torch,
    gpu,
    jobs,
    stall,
)
from entries import every_entry
from nearfield._binding import abi, frameworks
from nearfield._binding.arrays import Operands
from nearfield._binding.frameworks import framework_of, to_host
from nearfield._binding.internal import forced_beam_search
from reference import assert_exact, assert_same_bits, blobs, normal, search_recall, sheet, sparse

every_framework = pytest.mark.parametrize(
    ("convert", "where"),
    [
        *RESIDENT,
        pytest.param(from_torch("pinned"), "cuda", id="torch-pinned", marks=gpu),
        pytest.param(from_torch("cuda"), "cpu", id="torch-cuda-computed-on-cpu", marks=gpu),
    ],
)


@every_entry
@every_framework
def test_results_are_the_callers_kind(entry, convert, where):
    x = normal(300, 12)
    theirs = convert(x)
    assert_same_values(entry(theirs, device=where), entry(x, device=where), theirs)
    np.testing.assert_array_equal(to_host(theirs), x)


@every_framework
def test_slices_transposes_and_types(convert, where):
    x = (normal(90, 64) * 20).astype(np.int32)
    for dtype in (np.float32, np.float16, np.int8, np.int32):
        theirs, plain = convert(x.astype(dtype)), x.astype(dtype)
        for cut in (lambda a: a.T, lambda a: a[::2, 3:20], lambda a: a[:, ::2]):
            found = nf.knn(cut(theirs), cut(theirs), 4, device=where)
            assert_same_values(found, nf.knn(cut(plain), cut(plain), 4, device=where), theirs)


@every_framework
def test_batches_warm_starts_and_weights(convert, where):
    x, weights = normal(600, 8).reshape(3, 200, 8), np.abs(normal(3, 200))
    theirs = convert(x)
    found = nf.kmeans(theirs, 4, init=theirs[:, :4], sample_weight=convert(weights), device=where)
    assert_same_values(found, nf.kmeans(x, 4, init=x[:, :4], sample_weight=weights, device=where), theirs)


@every_framework
def test_kinds_mix(convert, where):
    x = blobs(300, 8, 4)[0]
    theirs = convert(x)
    assert_exact(x, x[:20], *nf.knn(theirs, x[:20], 3, device=where))
    model = nf.KMeans(4, device=where).fit(theirs)
    np.testing.assert_array_equal(model.predict(x), to_host(model.labels_))

    graph, plain = nf.knn_graph(theirs, 15, device=where), nf.knn_graph(x, 15, device=where)
    assert (graph.to_scipy() != plain.to_scipy()).nnz == 0
    maps = [nf.UMAP(n_epochs=5, precomputed_knn=g, device=where).fit_transform(x) for g in (graph, plain)]
    np.testing.assert_array_equal(*maps)


@every_framework
def test_sparse_products_are_of_the_callers_kind(convert, where):
    a, x = sparse(90, 70), normal(70, 33)
    planned, theirs = nf.SparseMatrix(a, device=where), convert(x)
    found = planned @ theirs, planned.with_values(convert(a.data)) @ theirs[:, 1], theirs.T @ planned.T
    assert_same_values(found, (planned @ x, planned @ x[:, 1], x.T @ planned.T), theirs)


@gpu
def test_a_sparse_product_of_cupys_on_a_side_stream():
    """The operand, which has to be copied for its layout, is NaN until a copy behind a long kernel."""
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    planned, x = nf.SparseMatrix(sparse(90, 70), device="cuda"), normal(64, 70)
    ready, rows = cupy.asarray(x), cupy.asarray(x * np.nan)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(200_000_000)
        rows.data.copy_from_device_async(ready.data, ready.nbytes, stream)
        product = planned @ rows.T
        cupy.full_like(rows, np.nan)  # in the memory of that copy
        assert_same_values([product], [planned @ x.T], rows)


@gpu
def test_many_threads_wait_for_small_results_at_once():
    """Behind a stalled stream, they outnumber the trays that such results come back in."""
    x = normal(2000, 16)
    index = nf.Index(x, device="cuda")
    expected = [index.search(query, 5) for query in x[:48]]
    with ThreadPoolExecutor(48) as pool:
        for _ in range(3):
            stall(0)
            for found, alone in zip(
                pool.map(lambda query: index.search(query, 5), x[:48]), expected, strict=True
            ):
                assert_same_bits(found, alone)


@every_framework
def test_saved_models_hold_numpy_arrays(convert, where, tmp_path):
    theirs = convert(blobs(300, 8, 4)[0])
    model = nf.KMeans(4, init=theirs[:4], device=where).fit(theirs)
    model.save(tmp_path / "model.nf")
    for copy in (nf.load(tmp_path / "model.nf"), pickle.loads(pickle.dumps(model))):
        for name in ("cluster_centers_", "labels_", "init"):
            assert type(getattr(copy, name)) is np.ndarray
            np.testing.assert_array_equal(getattr(copy, name), to_host(getattr(model, name)))


def test_a_negated_torch_view_keeps_its_sign():
    torch = pytest.importorskip("torch")
    x = torch.tensor(normal(50, 1))
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert torch.equal(nf.knn(x, negated, 3).distances, nf.knn(x, -x, 3).distances)


def test_rows_over_2_gib_apart(plain_device, tmp_path):
    """The file is sparse."""
    x = np.memmap(tmp_path / "rows", np.float32, "w+", shape=(3, 2**29 + 4))[:, :4]
    x[:] = normal(3, 4)
    found, expected = (nf.knn(rows, rows, 2, device=plain_device) for rows in (x, np.array(x)))
    np.testing.assert_array_equal(found.distances, expected.distances)


def test_torch_tensors_are_read_in_place(plain_device):
    torch = pytest.importorskip("torch")
    x = normal(200, 24).astype(ml_dtypes.bfloat16)
    tensor = torch.nn.Parameter(torch.tensor(x.astype(np.float32), dtype=torch.bfloat16, device=plain_device))
    assert Operands().view("x", tensor[5:, 3:]).matrix.data == tensor[5:, 3:].data_ptr()
    expected = nf.knn(x, x, 5, device=plain_device)
    assert_same_values(nf.knn(tensor, tensor, 5, device=plain_device), expected, tensor.detach())
    assert_same_bits(nf.knn(Bare(tensor.detach()), x, 5, device=plain_device), expected)
    with pytest.raises(ValueError, match="sparse"):
        nf.duplicates(tensor.detach().float().to_sparse(), 0.1)


@every_job
@pytest.mark.parametrize(("convert", "where"), [case for case in RESIDENT if "jax" not in case.id])
def test_the_library_reads_and_writes_the_callers_memory(job, convert, where, seen):
    x, compute = jobs(where)[job]
    expected = compute(x)
    theirs = convert(x)
    seen.clear()
    found = compute(theirs)
    for array in (theirs, *found):
        assert (address_of(array), abi.HOST if where == "cpu" else 0) in seen
    assert_same_values(found, expected, theirs)


@pytest.mark.parametrize(("convert", "where"), [case for case in RESIDENT if case.id != "jax"])
def test_a_graph_stays_on_its_device(convert, where, monkeypatch):
    """Even JAX's, whose ids are narrowed on the way out and widened on the way in."""
    monkeypatch.setattr(frameworks, "_LEAST_JAX_GPU_BYTES", 0)
    x, known = normal(300, 12), jobs(where)["propagate"][0]

    def compute(rows, labels):
        graph = nf.knn_graph(rows, 5, device=where)
        layout = nf.UMAP(5, n_epochs=5, precomputed_knn=graph, device=where).fit_transform(rows)
        found = nf.Index(rows, degree=8, graph=graph, device=where).search(rows, 5)
        product = nf.SparseMatrix(graph, device=where) @ rows
        return layout, *found, product, *nf.propagate(graph, labels, device=where)

    theirs = convert(x)
    with monkeypatch.context() as patch:
        for method in ("to_host", "from_host"):
            patch.setattr(
                framework_of(theirs), method, lambda *_: pytest.fail("an array went by way of the host")
            )
        found = compute(theirs, convert(known))
    assert_same_values(found, compute(x, known), theirs)


@gpu
@every_job
def test_torch_on_a_side_stream(job):
    """The input is zero but between two copies, of which the first waits behind a long kernel."""
    torch = pytest.importorskip("torch")
    x, compute = jobs("cuda")[job]
    expected, ready, stream = compute(x), torch.tensor(x, device="cuda"), torch.cuda.Stream()
    theirs = torch.zeros_like(ready)
    with torch.cuda.stream(stream):
        stream.wait_stream(torch.cuda.default_stream())
        [result + 1 for result in compute(ready)]  # loading a kernel or growing a pool may wait for the GPU
        stall(stream.cuda_stream)
        theirs.copy_(ready)
        assert not stream.query()
        used = [result + 1 for result in compute(theirs)]
        theirs.zero_()
        assert_same_values(used, [result + 1 for result in expected], theirs)


@gpu
@every_job
def test_cupy_on_a_side_stream(job):
    cupy = pytest.importorskip("cupy")
    x, compute = jobs("cuda")[job]
    expected, ready, theirs = compute(x), cupy.asarray(x), cupy.asarray(x * 0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        [result.copy() for result in compute(ready)]
        stall(stream.ptr)
        theirs.data.copy_from_device_async(ready.data, ready.nbytes, stream)
        assert not stream.done
        used = [result.copy() for result in compute(theirs)]
        theirs.data.memset_async(0, theirs.nbytes, stream)
        assert_same_values(used, expected, theirs)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_index_of_tensors_takes_one_row_and_gives_rows_back(dtype, plain_device):
    torch = pytest.importorskip("torch")
    x = torch.tensor(sheet(50, 8), device=plain_device).to(getattr(torch, dtype))
    index, named = nf.Index(x[:0], device=plain_device), nf.Index(x, ids=[f"r{row}" for row in range(50)])
    assert (index.add(x[1:]).tolist(), index.add(x[0], torch.tensor(70)).tolist()) == ([*range(49)], [70])
    found = index.search(x[0], 1).indices
    assert torch.equal(index.get(found), x[:1])
    assert found[0] in index
    np.testing.assert_array_equal(index.get([70]), to_host(x[:1]))
    distances, ids = named.search(x[3], 1)
    assert (distances.device, ids.tolist()) == (x.device, ["r3"])


@gpu
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
def test_a_few_queries_in_a_gpu_tensor(metric):
    """These take a short cut in Python, and the index is large enough for an entry scan of its ghosts."""
    torch = pytest.importorskip("torch")
    x = sheet(20_100, 200)
    index = nf.Index(x[100:], metric=metric, device="cuda")
    with forced_beam_search():
        for queries in (x[:1], x[:7].astype(np.float16), x[:100]):
            found = index.search(torch.tensor(queries).cuda(), 10)
            assert found.distances.is_cuda
            assert_same_bits([to_host(part) for part in found], index.search(queries, 10))
        assert search_recall(x[100:], x[:100], to_host(found.indices), metric) >= 0.92
        even = index.filter(np.arange(0, len(index), 2))
        for queries, allow in ((x[0], None), (x[0], even), (x[:7], even), (x[:2], [None, even])):
            found = index.search(torch.tensor(queries).cuda(), 10, allow=allow)
            assert_same_bits([to_host(part) for part in found], index.search(queries, 10, allow=allow))
    x[2, 150] = np.nan
    with pytest.raises(ValueError, match="row 2 of queries"):
        index.search(torch.tensor(x[:3]).cuda(), 10)
