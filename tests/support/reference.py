"""Inputs, and float64 answers that owe nothing to the library."""

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix, issparse
from scipy.spatial.distance import cdist

METRICS = ["euclidean", "cosine", "dot"]
OTHER_METRICS = ["manhattan", "correlation", "hellinger", "hamming", "jaccard"]


def normal(rows, width, seed=0):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def blobs(rows, width, count, apart=10.0, seed=0):
    """Unit-variance blobs, and the blob of each row."""
    rng = np.random.default_rng(seed)
    which = rng.permutation(rows) % count
    centres = apart * rng.standard_normal((count, width))
    return (centres[which] + rng.standard_normal((rows, width))).astype(np.float32), which


def sheet(rows, width, dimensions=6, seed=0):
    """Rows near a curved sheet of a few dimensions, as embeddings tend to be."""
    rng = np.random.default_rng(seed)
    curved = np.sin(rng.standard_normal((rows, dimensions)) @ rng.standard_normal((dimensions, width)) / 3)
    return (curved + 0.01 * rng.standard_normal((rows, width))).astype(np.float32)


def word_counts(rows, width, words=12, topics=20, seed=0):
    """Sparse counts, half of a row's from words that all use, and half from its topic's; and the topics."""
    rng = np.random.default_rng(seed)
    which = rng.permutation(rows) % topics
    row_ids = np.repeat(np.arange(rows), rng.integers(words // 2, 3 * words // 2, rows))
    common = (width ** rng.random(len(row_ids))).astype(np.int64) - 1
    own = width - 1 - (which[row_ids] + rng.random(len(row_ids)) ** 2) * (width // 2 // topics)
    ids = np.where(rng.random(len(row_ids)) < 0.5, common, own.astype(np.int64))
    return csr_matrix((np.ones(len(ids), np.float32), (row_ids, ids)), (rows, width)), which


def unit(rows):
    rows = np.asarray(rows, np.float64)
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def _dense(rows):
    return np.asarray(rows.toarray() if issparse(rows) else rows, np.float64)


def _with_blanks(every, blank_queries, blank_rows):
    """umap-learn's convention, where SciPy has NaN or no such metric."""
    either, both = blank_queries[:, None] | blank_rows, blank_queries[:, None] & blank_rows
    return np.where(either, 1.0 - both, every)


def distances(data, queries, metric="euclidean"):
    """From each query to every row."""
    data, queries = _dense(data), _dense(queries)
    if metric in ("euclidean", "manhattan", "hamming"):
        return cdist(queries, data, metric.replace("manhattan", "cityblock"))
    if metric == "jaccard":
        return cdist(queries != 0, data != 0, metric)
    if metric == "correlation":
        return _with_blanks(cdist(queries, data, metric), np.ptp(queries, 1) == 0, np.ptp(data, 1) == 0)
    if metric == "hellinger":
        roots = cdist(unit(np.sqrt(queries)), unit(np.sqrt(data))) / np.sqrt(2)
        return _with_blanks(roots, ~queries.any(1), ~data.any(1))
    return 1 - unit(queries) @ unit(data).T if metric == "cosine" else -queries @ data.T


def slack(data, queries, true, metric):
    """How far float32 sums of direct differences or products may be from the `true` distances."""
    rounding = 2.0**-23 * (4 + np.sqrt(np.shape(data)[1]) / 2)
    if metric in OTHER_METRICS or issparse(data):  # these are summed in float64
        return 2.0**-23 * np.abs(true) + 1e-14
    if metric == "euclidean":
        return rounding * np.abs(true)
    if metric == "cosine":
        return rounding * np.ones_like(true)
    data, queries = (np.linalg.norm(np.asarray(rows, np.float64), axis=1) for rows in (data, queries))
    return rounding * data.max() * queries[:, None] * np.ones_like(true)


def assert_distances_belong(data, queries, found_distances, found, metric="euclidean"):
    """The ids are distinct, in order, and at the distances given. Returns all distances, and the ids'."""
    assert (found_distances.dtype, found.dtype) == (np.float32, np.int64)
    assert ((found >= 0) & (found < np.shape(data)[0])).all()
    assert (np.diff(np.sort(found), axis=1) > 0).all(), "an id is listed twice"
    assert (np.diff(found_distances, axis=1) >= 0).all(), "not nearest first"
    every = distances(data, queries, metric)
    true = np.take_along_axis(every, found, 1)
    np.testing.assert_array_less(np.abs(found_distances - true), slack(data, queries, true, metric) + 1e-44)
    return every, true


def assert_exact(data, queries, found_distances, found, metric="euclidean", skip_self=False):
    """The ids are the nearest, as far as float32 can tell. With `skip_self`, query i is row i."""
    every, true = assert_distances_belong(data, queries, found_distances, found, metric)
    if skip_self:
        assert (found != np.arange(len(found))[:, None]).all(), "a row lists itself"
        np.fill_diagonal(every, np.inf)
    best = np.sort(every)[:, : found.shape[1]]
    np.testing.assert_array_less(true - best, 2 * slack(data, queries, best, metric) + 1e-44)


def graph_recall(data, indices, metric="euclidean", rows=None):
    """The share of the neighbours of some `rows` that are distinct and as near as the true k-th."""
    rows = np.arange(0, len(indices), max(1, len(indices) // 1000)) if rows is None else rows
    every = distances(data, data[rows], metric)
    every[np.arange(len(rows)), rows] = np.inf
    return _recall(every, indices[rows])


def search_recall(data, queries, indices, metric="euclidean"):
    return _recall(distances(data, queries, metric), indices)


def _recall(every, indices):
    k = indices.shape[1]
    limit = np.partition(every, k - 1)[:, k - 1 : k]
    found = np.sort(indices)
    near = np.take_along_axis(every, found, 1) <= limit + 1e-6 * np.abs(limit)
    return (near & (np.diff(found, axis=1, prepend=-1) > 0)).mean()


def parts(graph):
    """What must repeat of a neighbour graph."""
    return graph.indices, graph.distances, graph.recall


def assert_same_bits(first, second):
    """For two sequences of arrays or numbers."""
    for a, b in zip(first, second, strict=True):
        a, b = np.asarray(a), np.asarray(b)
        np.testing.assert_array_equal(a, b, strict=True)
        assert a.tobytes() == b.tobytes()


def sparse(rows, columns, per_row=6, seed=0):
    """COO in no order, with repeated entries and empty rows, and most entries near the diagonal."""
    rng, count = np.random.default_rng(seed), int(rows * per_row)
    row_ids = (rows * rng.random(count) ** 2).astype(np.int64)
    near = (row_ids // 32 * 32 + rng.integers(0, 24, count)) % columns
    column_ids = np.where(rng.random(count) < 0.8, near, rng.integers(0, columns, count))
    return coo_matrix((rng.standard_normal(count, np.float32), (row_ids, column_ids)), (rows, columns))


def assert_product(found, a, dense, rounding=2e-6):
    """Each value is within `rounding` of the sum of its terms' sizes."""
    a, dense = a.tocoo(), np.asarray(dense, np.float64)
    values, ids = a.data.astype(np.float64), (a.row, a.col)
    exact, sizes = coo_matrix((values, ids), a.shape), coo_matrix((np.abs(values), ids), a.shape)
    assert (found.dtype, found.shape) == (np.float32, (a.shape[0], *dense.shape[1:]))
    errors = np.abs(found - exact @ dense)
    assert (errors <= rounding * (sizes @ np.abs(dense))).all(), errors.max()
