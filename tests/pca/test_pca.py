"""PCA, against scikit-learn's exact solver in float64."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import decomposition

import nearfield as nf
from containers import arrays_of, save_arrays
from reference import assert_same_bits


def decaying(rows, columns, dtype=np.float64, rank=None, seed=0):
    """The singular values fall by a tenth each, so that the leading components are well apart."""
    rng, rank = np.random.default_rng(seed), rank or min(rows, columns, 60)
    x = (rng.standard_normal((rows, rank)) * 0.9 ** np.arange(rank)) @ rng.standard_normal((rank, columns))
    return (x + rng.standard_normal(columns)).astype(dtype)


def counts(rows, columns, dtype=np.float64):
    """Like words in texts: a few columns are in most rows, and most are in few."""
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(rows), 12), (columns ** rng.random(12 * rows)).astype(int) - 1
    return scipy.sparse.csr_array((rng.integers(1, 4, 12 * rows).astype(dtype), ids), (rows, columns))


def dense(x):
    return np.asarray(x.toarray() if scipy.sparse.issparse(x) else x, np.float64)


def assert_agrees(x, count, tolerance, **common):
    model = nf.PCA(count, **common)
    scores = model.fit_transform(x)
    exact = decomposition.PCA(count, svd_solver="full", whiten=model.whiten)
    expected = exact.fit_transform(dense(x))
    assert scores.dtype == model.components_.dtype == (np.float64 if x.dtype == np.float64 else np.float32)
    assert (model.n_components_, model.n_samples_) == (exact.n_components_, exact.n_samples_)
    for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
        np.testing.assert_allclose(getattr(model, name), getattr(exact, name), rtol=tolerance, err_msg=name)
    np.testing.assert_allclose(model.noise_variance_, exact.noise_variance_, rtol=100 * tolerance)
    np.testing.assert_allclose(model.mean_, exact.mean_, rtol=tolerance / 10, atol=tolerance / 100)
    np.testing.assert_allclose(model.components_, exact.components_, atol=10 * tolerance)
    rounding = np.abs(model.mean_ - exact.mean_).sum()
    np.testing.assert_allclose(scores, expected, atol=10 * tolerance * np.abs(expected).max() + rounding)
    assert_same_bits([model.transform(x)], [scores])
    restored = exact.inverse_transform(expected)
    np.testing.assert_allclose(
        model.inverse_transform(scores), restored, atol=10 * tolerance * np.abs(restored).max()
    )


TOLERANCES = {np.float64: 1e-9, np.float32: 1e-5, np.float16: 1e-5}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("shape", [(300, 20), (20, 300), (12, 12), (40, 2500)])
def test_dense_rows(shape, dtype, device):
    assert_agrees(decaying(*shape, dtype), 8, TOLERANCES[dtype], device=device)


@pytest.mark.parametrize("shape", [(3400, 400), (401, 3400)])
def test_rows_enough_to_be_summed_in_float32(shape, plain_device):
    assert_agrees(decaying(*shape, np.float32) + np.float32(1e4), 10, 1e-5, device=plain_device)


def test_one_direction_that_would_hide_the_rest_from_float32(plain_device):
    x = np.float32(decaying(3400, 400) + np.random.default_rng(1).normal(0, 1e4, (3400, 1)))
    expected = np.linalg.eigvalsh(np.cov(x, rowvar=False, dtype=np.float64))[::-1][:10]
    np.testing.assert_allclose(nf.PCA(10, device=plain_device).fit(x).explained_variance_, expected, 1e-5)


def test_far_from_the_origin(device):
    assert_agrees(np.round(decaying(200, 10) * 1024) + 1e12, 5, 1e-9, device=device)


def test_columns_of_very_different_sizes(device):
    x = np.random.default_rng(0).standard_normal((500, 10)) * 3.0 ** np.arange(10)
    assert_agrees(x, 10, 1e-6, device=device)


@pytest.mark.parametrize("count", [None, 0.9, 1, np.int32(3)])
@pytest.mark.parametrize("whiten", [False, True])
def test_counts_and_whitening(count, whiten, device):
    assert_agrees(decaying(100, 12), count, 1e-9, whiten=whiten, device=device)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(300, 30), (30, 300), (500, 360), (360, 500)])
def test_sparse_rows(shape, dtype, plain_device):
    assert_agrees(counts(*shape, dtype), 6, TOLERANCES[dtype], device=plain_device)


def test_sparse_rows_with_a_far_column_and_a_vast_one(plain_device):
    x = counts(600, 400, np.float32).tolil()
    rng = np.random.default_rng(0)
    x[:, 398], x[:, 399] = rng.normal(1e6, 3, (600, 1)), rng.normal(0, 1e4, (600, 1))
    assert_agrees(x.tocsr(), 6, 1e-5, device=plain_device)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("offset", [1e3, 1e6])
def test_sparse_rows_converge_though_a_mean_dwarfs_the_spread(offset, plain_device):
    rng = np.random.default_rng(0)
    x = (rng.random((450, 900)) < 0.1) * rng.random((450, 900)) * np.linspace(3, 0.2, 900) ** 2
    x[:, 5] += offset
    assert_agrees(scipy.sparse.csr_array(x.astype(np.float32)), 5, 1e-4, device=plain_device)


def test_a_value_that_repeats_more_often_than_a_block_is_wide(device):
    """One-hot rows: 60 categories are twice as common as the other 500."""
    categories = np.r_[np.arange(560), np.arange(60)]
    x = scipy.sparse.csr_array((np.ones(620), (np.arange(620), categories)))
    model = nf.PCA(41, center=False, device=device).fit(x)
    np.testing.assert_allclose(model.singular_values_, np.sqrt(2))
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(41), atol=1e-12)


def test_a_gram_matrix_too_large_for_the_direct_solver(plain_device):
    x = decaying(1600, 1540, np.float32)
    model, centred = nf.PCA(5, device=plain_device).fit(x), x - x.mean(0, dtype=np.float64)
    expected = decomposition.PCA(5, svd_solver="arpack", random_state=0).fit(centred)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-5)


@pytest.mark.parametrize("make", [decaying, counts])
@pytest.mark.parametrize("shape", [(300, 30), (30, 300), (500, 400)])
def test_without_centring(make, shape, plain_device):
    x, exact = make(*shape), decomposition.TruncatedSVD(5, algorithm="arpack", random_state=0)
    model = nf.PCA(5, center=False, device=plain_device)
    np.testing.assert_allclose(model.fit_transform(x), exact.fit_transform(x), atol=1e-7)
    np.testing.assert_allclose(model.singular_values_, exact.singular_values_)
    np.testing.assert_allclose(model.explained_variance_ratio_, exact.explained_variance_ratio_)
    assert not model.mean_.any()


DEFICIENT = {
    "low rank": decaying(80, 40, rank=3),
    "low rank and wide": decaying(40, 80, rank=3),
    "copies": np.tile(decaying(3, 50), (5, 1)),
    "constant": np.full((9, 4), 7.0),
    "constant and wide": np.full((4, 9), 7.0),
    "one row": np.arange(5.0)[None],
    "identity": np.eye(70),
}


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", DEFICIENT)
def test_components_beyond_the_rank_are_orthonormal(name, kind, device):
    x = DEFICIENT[name]
    model = nf.PCA(device=device).fit(kind(x))
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(min(x.shape)), atol=1e-10)
    expected = np.linalg.svd(x - x.mean(0), compute_uv=False)
    np.testing.assert_allclose(model.singular_values_**2, expected**2, atol=1e-12 * expected[0] ** 2 + 1e-24)
    np.testing.assert_allclose(model.inverse_transform(model.transform(kind(x))), x, atol=1e-9)
    assert np.abs(model.set_params(whiten=True).transform(kind(x))).max() < 10


@pytest.mark.parametrize("entries", [0, 3])
def test_sparse_rows_of_lower_rank_than_lanczos_asks(entries, device):
    x = scipy.sparse.coo_array((np.arange(1.0, entries + 1), (range(entries), range(entries))), (500, 450))
    model = nf.PCA(8, center=False, device=device).fit(x)
    np.testing.assert_allclose(model.singular_values_, np.maximum(entries - np.arange(8), 0), atol=1e-6)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(8), atol=1e-10)


@pytest.mark.parametrize("shape", [(70000, 90), (90, 70000)])
def test_memory_and_threads_change_no_bit(shape, plain_device):
    x = np.random.default_rng(0).random(shape, np.float32)
    settings = {}, {"memory_limit": "12MB", "n_jobs": 1}, {"n_jobs": 3}
    models = [nf.PCA(3, device=plain_device, **setting) for setting in settings]
    first, *others = [(m.fit_transform(x), m.components_, m.explained_variance_) for m in models]
    for other in others:
        assert_same_bits(other, first)


def test_results_are_of_the_inputs_kind(plain_device):
    torch = pytest.importorskip("torch")
    x = counts(60, 20, np.float32).toarray()
    expected = nf.PCA(3, device=plain_device).fit_transform(x)
    for tensor in (torch.from_numpy(x).to(plain_device), torch.from_numpy(x).to(plain_device).to_sparse()):
        model = nf.PCA(3, device=plain_device)
        for scores in (model.fit_transform(tensor), model.transform(tensor)):
            assert scores.device == model.components_.device == tensor.device
            np.testing.assert_allclose(scores.cpu(), expected, atol=1e-5)


@pytest.mark.parametrize("count", [None, 0.8, 3])
def test_saving_and_pickling(count, tmp_path):
    frame = pd.DataFrame(decaying(50, 6, np.float32), columns=list("abcdeé"))
    model = nf.PCA(count, whiten=True, device="cpu").fit(frame)
    model.save(tmp_path / "pca.nf")
    for copy in (nf.load(tmp_path / "pca.nf").set_params(device="cpu"), pickle.loads(pickle.dumps(model))):
        assert vars(copy).keys() == vars(model).keys()
        for name, value in vars(model).items():
            np.testing.assert_array_equal(getattr(copy, name), value, strict=True)
        assert_same_bits([copy.transform(frame)], [model.transform(frame)])


def test_a_file_with_a_negative_variance_is_refused(tmp_path):
    nf.PCA(2, whiten=True, device="cpu").fit(decaying(50, 6)).save(path := tmp_path / "pca.nf")
    arrays = arrays_of(path)
    arrays["explained_variance"][1] = -1
    save_arrays(path, "pca", arrays)
    with pytest.raises(OSError, match="explained_variance holds -1"):
        nf.load(path)


def test_attributes_changed_by_hand_count(device):
    x = decaying(50, 6)
    model = nf.PCA(3, device=device)
    scores = model.fit_transform(x)
    model.components_ = -model.components_[:2]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).transform(x), -scores[:, :2])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *[({"n_components": count}, "n_components is") for count in (0, -1, 1.0, 2.5, "mle", 7, np.nan)],
        ({"svd_solver": "quick"}, "svd_solver"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(ValueError, match=words):
        nf.PCA(device="cpu", **settings).fit(decaying(50, 6))


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_bad_values(kind, device):
    x = decaying(50, 6, np.float32)
    model = nf.PCA(2, device=device).fit(x)
    for scale, words in ((1e25, "too much"), (1e-25, "too little")):
        with pytest.raises(ValueError, match=words):
            model.fit(kind(x * np.float32(scale)))
    with pytest.raises(ValueError, match="row 0 is not finite"):
        model.transform(kind(np.sign(model.components_) * np.float32(3e38)))
    x[31, 2] = np.nan
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match="row 31 of data holds NaN"):
            method(kind(x))
    with pytest.raises(ValueError, match="scores has 6 columns, but there are 2 components"):
        model.inverse_transform(x)
