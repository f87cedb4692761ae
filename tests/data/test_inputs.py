"""Every entry point, on arrays of every layout and type and on bad ones."""

import itertools
import re

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nearfield as nf
from entries import dense_only, every_call, every_way_in
from nearfield._binding import arguments
from nearfield._binding.arrays import Operands
from reference import METRICS, assert_exact, assert_same_bits, normal


def read_only(x, folder):
    x = x.copy()
    x.flags.writeable = False
    return x


def mapped(x, folder):
    folder.mkdir(exist_ok=True)
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def unaligned(x, folder):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "fortran": lambda x, _: np.asfortranarray(x),
    "every other row": lambda x, _: np.repeat(x, 2, axis=0)[::2],
    "every other column": lambda x, _: np.repeat(x, 2, axis=1)[:, ::2],
    "inner columns": lambda x, _: np.pad(
        x, ((0, 0), (1, 2)), constant_values=np.nan if x.dtype.kind == "f" else -7
    )[:, 1:-2],
    "reversed": lambda x, _: x[::-1].copy()[::-1],
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "data frame": lambda x, _: pd.DataFrame(x),
    "read-only": read_only,
    "mapped": mapped,
    "unaligned": unaligned,
}


@every_call
def test_layouts_give_the_plain_arrays_result(entry, device, tmp_path):
    x = normal(200, 12)
    expected = entry(x, device=device)
    for arrange in LAYOUTS.values():
        arranged = arrange(x, tmp_path)
        assert_same_bits(entry(arranged, device=device), expected)
        np.testing.assert_array_equal(arranged, normal(200, 12))
    assert_same_bits(entry(x.tolist(), device=device), entry(x.astype(np.float64), device=device))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nf.knn(x, x, 3),
        lambda x: nf.Index(x).search(x, 3),
        lambda x: (nf.KMeans(3).fit(x).predict(x),),
        lambda x: (nf.UMAP(n_epochs=5).fit(x).transform(x),),
    ],
)
def test_a_column_of_vectors_is_the_rows(call):
    x = normal(200, 12)
    assert_same_bits(call(pd.Series(list(x))), call(x))
    with pytest.raises(ValueError, match="not a rectangular array"):
        call(pd.Series([*x, x[0, :5]]))


def test_layouts_of_the_other_arguments(plain_device, tmp_path):
    x, weights, known = normal(60, 6), np.abs(normal(60, 1)), np.arange(60)[:, None] % 4 - 1
    graph, common = nf.knn_graph(x, 14, device=plain_device), {"device": plain_device}
    planned = nf.SparseMatrix(scipy.sparse.identity(60), **common)

    def results(arrange):
        def column(values):
            arranged = arrange(values)
            return np.asarray(arranged)[:, 0] if not hasattr(arranged, "iloc") else arranged[0]

        pair = arrange(graph.indices), arrange(graph.distances)
        index = nf.Index(x, ids=column(np.arange(60)[:, None] * 2), **common)
        index.remove(column(np.array([[4], [10]])))
        return (
            *nf.kmeans(x, 3, init=arrange(x[:3]), sample_weight=column(weights), **common),
            nf.UMAP(n_epochs=3, init=arrange(x[:, :2]), precomputed_knn=pair, **common).fit_transform(x),
            *nf.propagate(pair, column(known), **common),
            *index.search(x, 3, allow=column(np.arange(30)[:, None])),
            planned.with_values(column(weights)) @ x,
        )

    expected, folders = results(np.array), (tmp_path / str(number) for number in itertools.count())
    for layout in LAYOUTS.values():
        found = results(lambda values, layout=layout: layout(values, next(folders)))
        assert_same_bits(found, expected)


def test_a_batch_in_any_layout_or_with_a_bad_row(plain_device, tmp_path):
    x = normal(300, 6).reshape(3, 100, 6)
    expected = nf.kmeans(x, 4, device=plain_device)
    for name in LAYOUTS.keys() - {"data frame", "inner columns"}:
        assert_same_bits(nf.kmeans(LAYOUTS[name](x, tmp_path), 4, device=plain_device), expected)
    x[2, 17, 5] = np.nan
    with pytest.raises(ValueError, match=r"row 217\b"):
        nf.kmeans(x, 4, device=plain_device)
    with pytest.raises(ValueError, match=r"shape \(3, 0, 6\)"):
        nf.kmeans(x[:, :0], 4, device=plain_device)


@pytest.mark.parametrize("layout", ["every other row", "inner columns", "read-only", "mapped"])
def test_rows_are_read_in_place(layout, tmp_path):
    x = LAYOUTS[layout](normal(20, 12), tmp_path)
    assert Operands().view("x", x).matrix.data == x.ctypes.data


@given(st.data(), st.booleans())
def test_a_view_of_any_slice_holds_its_values(data, one_column):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=2, max_size=2 if one_column else 3))
    x = np.arange(8 ** len(shape), dtype=np.float32).reshape((8,) * len(shape))
    x = x.transpose(data.draw(st.permutations(range(len(shape)))))
    x = x[tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)]
    x = x[tuple(map(slice, shape))]
    operand = Operands().view("x", x, axes=(2, 3), one_column=one_column)
    matrix = operand.matrix
    assert operand.owner.ctypes.data == matrix.data
    strides = (4 * (matrix.stride or matrix.columns), 4)
    seen = np.lib.stride_tricks.as_strided(operand.owner, (matrix.rows, matrix.columns), strides)
    np.testing.assert_array_equal(seen, x.reshape(-1, 1 if one_column else shape[-1]))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64, np.uint8, np.int8])
def test_row_types(dtype, metric, device):
    x = np.clip(normal(400, 40) * 40 + (128 if dtype == np.uint8 else 0), -128 * (dtype != np.uint8), 127)
    x = x.astype(dtype)
    assert_exact(x, x[:70], *nf.knn(x, x[:70], 6, metric=metric, device=device), metric)
    assert_exact(x, normal(9, 40), *nf.knn(x, normal(9, 40), 6, metric=metric, device=device), metric)


@pytest.mark.parametrize(
    "dtype", [bool, np.int16, np.uint16, np.int32, np.int64, np.uint64, np.longdouble, object]
)
def test_other_numbers_are_widened(dtype, plain_device):
    x = np.random.default_rng(0).integers(0, 2 if dtype is bool else 30_000, (100, 30)).astype(dtype)
    assert_exact(x, x, *nf.knn(x, x, 3, device=plain_device))


@every_way_in
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_refused_by_row(entry, bad, device):
    for dtype in (np.float32, np.float16, np.float64):
        x = normal(300, 9).astype(dtype)
        x[217, 8] = bad
        with pytest.raises(ValueError, match=r"row 217\b"):
            entry(x, device=device)


def test_the_argument_that_is_not_finite_is_named(device):
    good, bad = normal(300, 9), normal(300, 9)
    bad[41, 0] = np.nan
    with pytest.raises(ValueError, match=r"(?=.*queries).*row 41\b"):
        nf.knn(good, bad, 1, device=device)
    with pytest.raises(ValueError, match=r"(?=.*data).*row 41\b"):
        nf.knn(bad, good, 1, device=device)


@every_way_in
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 2, 40, 4)), r"shape \(2, 2, 40, 4\)"),
        (np.zeros((40, 4), np.complex64), "complex64"),
        (np.full((40, 4), "a"), "real numbers"),
        (np.full((40, 4), "a", object), "only numbers"),
        (np.ma.masked_less(normal(40, 4), 0), "masked"),
    ],
)
def test_bad_arrays_are_refused(entry, x, message):
    with pytest.raises(ValueError, match=message):
        entry(x, device="cpu")


@every_way_in
@pytest.mark.parametrize("shape", [(0, 4), (40,)], ids=str)
def test_only_an_index_takes_no_rows_or_one_1_d_row(entry, shape):
    if (entry.__name__, shape) in (("add", (0, 4)), ("add", (40,)), ("search", (40,))):
        assert (entry(np.zeros(shape), device="cpu")[1] >= 0).all()
    else:
        with pytest.raises(ValueError, match=re.escape(f"shape {shape}")):
            entry(np.zeros(shape), device="cpu")


@dense_only
def test_sparse_rows_are_refused_where_they_are_not_taken(entry):
    with pytest.raises(ValueError, match="sparse"):
        entry(scipy.sparse.eye(40, format="csr"), device="cpu")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nf.knn(x, x[:5, :3], 1), r"queries has shape \(5, 3\).*\(40, 4\)"),
        (lambda x: nf.knn(x, x, 0), r"k is 0.*\(40, 4\)"),
        (lambda x: nf.knn(x, x, 2.5), "k is 2.5"),
        (lambda x: nf.knn(x[:, :0], x, 1), r"data has shape \(40, 0\)"),
        (lambda x: nf.knn([[1, 2], [3]], x, 1), "data is not a rectangular array"),
        (lambda x: nf.knn(x, x, 1, metric="canberra"), "metric is 'canberra'"),
        (lambda x: nf.knn(x, x, 1, device="gpu"), 'device is "gpu"'),
        (lambda x: nf.knn(x, x, 1, n_jobs=0), "n_jobs is 0"),
        (lambda x: nf.knn(x, x, 1, memory_limit="lots"), "memory_limit is 'lots'"),
        (lambda x: nf.knn(x, x, 1, memory_limit=0), "memory_limit is 0"),
        (lambda x: nf.knn_graph(x, 0), r"k is 0.*\(40, 4\)"),
        (lambda x: nf.knn_graph(x, 3, recall=1.5), "recall is 1.5"),
        (lambda x: nf.knn_graph(x, 3, recall=np.nan), "recall is nan"),
        (lambda x: nf.knn_graph(x, 3, n_cells=0), "n_cells is 0"),
        (lambda x: nf.knn_graph(x, 3).to_scipy("dense"), "mode is 'dense'"),
        (lambda x: nf.kmeans(x, 0), r"n_clusters is 0.*\(40, 4\)"),
        (lambda x: nf.kmeans(x, 2, metric="dot"), "metric is 'dot'"),
        (lambda x: nf.kmeans(x, 2, init="kmeans"), "init is 'kmeans'"),
        (lambda x: nf.kmeans(x, 2, init=x[:3]), r"init has shape \(3, 4\).*\(2, 4\)"),
        (lambda x: nf.kmeans(x, 2, n_init=0), "n_init is 0"),
        (lambda x: nf.kmeans(x, 2, max_iter=2**64 + 1), "max_iter is 18446744073709551617"),
        (lambda x: nf.kmeans(x, 2, tol=-1), "tol is -1"),
        (lambda x: nf.kmeans(x, 2, random_state=-1), "random_state is -1"),
        (lambda x: nf.kmeans(x, 2, sample_weight=np.ones(39)), r"sample_weight has shape \(39,\)"),
        (lambda x: nf.kmeans(x, 2, sample_weight=-np.ones(40)), "weight"),
        (lambda x: nf.kmeans(x, 2, sample_weight=np.zeros(40)), "weight"),
        (lambda x: nf.KMeans(2).fit(x).predict(x[:, :3]), r"3 features.*4 features"),
        (lambda x: nf.KMeans(2).fit(x).transform(x[:, :3]), r"4 features.*\(40, 3\)"),
        (lambda x: nf.KMeans(2).fit(x).score(x[:, :3]), r"4 features.*\(40, 3\)"),
        (lambda x: nf.KMeans(0, balanced=True).fit(x), r"n_clusters is 0.*\(40, 4\)"),
        (lambda x: nf.UMAP(0).fit(x), "n_neighbors is 0"),
        (lambda x: nf.UMAP(n_epochs=0).fit(x).transform(x[:, :3]), r"4 features.*\(40, 3\)"),
        (lambda x: nf.UMAP(umato=True), "umato"),
        (lambda x: nf.UMAP(target_metric="string").fit(x, np.zeros(40)), "target_metric is 'string'"),
        (lambda x: nf.UMAP(precomputed_knn=nf.knn(x, x, 15)).fit(x), r"\(indices, distances\).*integers"),
        (lambda x: nf.UMAP(precomputed_knn=nf.knn_graph(x, 15, metric="cosine")).fit(x), "metric 'cosine'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(normal(40, 4))


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (4096, 4096),
        (2e9, 2 * 10**9),
        ("8GB", 8 * 10**9),
        (" 1.5 gb", 15 * 10**8),
        ("512MiB", 2**29),
        ("100", 100),
    ],
)
def test_memory_limit_spellings(limit, expected):
    assert arguments.memory_bytes(limit) == expected


def test_random_state_spellings():
    def centers(random_state):
        return nf.kmeans(normal(500, 4), 20, max_iter=1, random_state=random_state, device="cpu").centers

    for make in (int, np.int32, np.random.RandomState, np.random.default_rng):
        assert np.array_equal(centers(make(1)), centers(make(1)))
        assert not np.array_equal(centers(make(1)), centers(make(2)))
    assert not np.array_equal(centers(None), centers(None))
