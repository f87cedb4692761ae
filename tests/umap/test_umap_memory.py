"""UMAP under a memory limit: the stages after the neighbour graph stay within it and give the same bits."""

import functools

import numpy as np
import pytest
from scipy.spatial import cKDTree

import nearfield as nf
from instruments import instrumented
from nearfield._binding import internal
from reference import assert_same_bits

ROWS = 20_001


@functools.cache
def problem(shape):
    """Rows and their neighbours, which are given so that the limit falls on the later stages alone."""
    rng = np.random.default_rng(0)
    x = rng.random((ROWS, 4), dtype=np.float32) * np.float32([3, 2, 1, 1])
    if shape == "islands":
        x[::2] += 100
    if shape == "copies":
        x[1::7] = x[:-1:7]
    distances, indices = cKDTree(x).query(x, 15)
    if shape == "hub":
        indices[(indices != 0).all(axis=1), -1] = 0
    return x, (indices, distances)


def fit(shape, device, limit=None, **options):
    x, neighbors = problem(shape)
    model = nf.UMAP(
        precomputed_knn=neighbors, n_epochs=8, device=device, memory_limit=limit, n_jobs=1, **options
    )
    with internal.peak_bytes() as peak:
        return model.fit_transform(x), peak.value


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("slab", {}),
        ("slab", {"init": "pca", "n_components": 3, "set_op_mix_ratio": 0.4}),
        ("slab", {"init": "spectral"}),
        ("islands", {"init": "spectral"}),
        ("copies", {}),
        ("hub", {}),
        ("hub", {"init": "spectral"}),
    ],
)
def test_limits_change_no_bit(shape, options, plain_device):
    """From edges that are kept whole, through some kept and some streamed, to hardly any kept."""
    expected, unlimited = fit(shape, plain_device, **options)
    for bytes_per_row in (420, 250, 160):
        limit = bytes_per_row * ROWS
        assert limit < unlimited
        with instrumented(force_uploads=True):
            y, peak = fit(shape, plain_device, limit, **options)
        assert_same_bits(y, expected)
        assert 0 < peak <= limit


def test_limits_change_no_bit_of_a_densmap_of_targets(plain_device):
    x, neighbors = problem("copies")
    options = {"densmap": True, "output_dens": True, "target_metric": "euclidean", "target_weight": 0.7}
    model = nf.UMAP(precomputed_knn=neighbors, n_epochs=4, device=plain_device, **options)
    expected = model.fit_transform(x, x[:, 0].round(1))
    with instrumented(force_uploads=True):
        found = model.set_params(memory_limit=400 * ROWS).fit_transform(x, x[:, 0].round(1))
    assert_same_bits(found, expected)


def test_a_cpu_reads_edges_where_they_are():
    limit = 110 * ROWS
    y, peak = fit("slab", "cpu", limit)
    assert_same_bits(y, fit("slab", "cpu")[0])
    assert 0 < peak <= limit


def test_bad_neighbors_are_named_under_a_limit(plain_device):
    x, (indices, distances) = problem("slab")
    indices = indices.copy()
    indices[12_345, 3] = ROWS
    with pytest.raises(ValueError, match="row 12345"):
        nf.UMAP(precomputed_knn=(indices, distances), device=plain_device, memory_limit=160 * ROWS).fit(x)


def test_too_little_for_the_positions(plain_device):
    with pytest.raises(MemoryError, match="memory_limit"):
        fit("slab", plain_device, 20 * ROWS)
