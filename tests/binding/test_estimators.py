"""The estimators among scikit-learn's tools, and the keywords of everything public."""

import inspect

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import nearfield as nf
from reference import blobs, normal

every_estimator = pytest.mark.parametrize(
    "estimator",
    [nf.KMeans(3, device="cpu"), nf.UMAP(n_epochs=10, device="cpu"), nf.PCA(device="cpu")],
    ids=["KMeans", "UMAP", "PCA"],
)

EXEMPT = {
    # scikit-learn exempts its own KMeans too. The test below shows the equivalence from a given init.
    "check_sample_weight_equivalence_on_dense_data": "seeds are drawn by row number, which repeats change",
    "check_sample_weight_equivalence_on_sparse_data": "the same",
}


@pytest.mark.filterwarnings("ignore")
@every_estimator
def test_scikit_learns_checks(estimator):
    results = estimator_checks.check_estimator(estimator, expected_failed_checks=EXEMPT)
    assert sum(result["status"] == "passed" for result in results) >= 40
    assert not any(result["expected_to_fail"] and result["status"] == "passed" for result in results)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_inplace_ensure_writeable",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
@every_estimator
def test_the_checks_that_scikit_learn_keeps_for_its_own(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


def test_weights_count_as_repeats_from_an_explicit_init():
    x, counts = normal(60, 5).astype(np.float64), np.arange(60) % 4
    model = nf.KMeans(3, init=x[1:4], tol=0, device="cpu")
    weighted, repeated = clone(model).fit(x, sample_weight=counts), clone(model).fit(x.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.predict(x), repeated.predict(x))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-6)


@pytest.fixture(scope="module")
def table():
    x, which = blobs(240, 4, 3)
    return pd.DataFrame(x, columns=list("abcd"), index=np.arange(240)[::-1]), which


def test_a_pipeline_of_both_keeps_names_and_index(table):
    frame, which = table
    steps = StandardScaler(), nf.UMAP(n_epochs=50, device="cpu"), nf.KMeans(3, n_init=3, device="cpu")
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    found = pipeline.fit_transform(frame)
    assert (
        found.columns.tolist()
        == pipeline.get_feature_names_out().tolist()
        == [f"kmeans{i}" for i in range(3)]
    )
    assert found.index.equals(frame.index)
    assert pipeline[-1].feature_names_in_.tolist() == ["umap0", "umap1"]
    assert len(set(zip(pipeline.predict(frame), which, strict=True))) == 3
    pd.testing.assert_frame_equal(clone(pipeline).fit_transform(frame), found)


def test_a_column_transformer_of_both(table):
    parts = (nf.UMAP(n_epochs=5, device="cpu"), ["a", "b"]), (nf.KMeans(2, device="cpu"), ["c", "d"])
    found = make_column_transformer(*parts).set_output(transform="pandas").fit_transform(table[0])
    assert found.columns.tolist() == ["umap__umap0", "umap__umap1", "kmeans__kmeans0", "kmeans__kmeans1"]


def test_a_grid_search_over_both(table):
    steps = nf.UMAP(n_epochs=20, device="cpu"), nf.KMeans(device="cpu"), KNeighborsClassifier()
    grid = {"umap__n_neighbors": np.array([5, 10]), "kmeans__n_clusters": np.array([1, 3])}
    search = GridSearchCV(make_pipeline(*steps), grid, cv=2, error_score="raise").fit(*table)
    assert search.best_score_ > 0.95


@every_estimator
def test_a_frame_of_mixed_and_nullable_types(estimator, table):
    frame = (
        (table[0] * 10)
        .round()
        .astype({"a": "Int64", "b": "Float32", "c": "int16"})
        .assign(d=lambda f: f.d > 0)
    )
    plain = frame.to_numpy(np.float64)
    np.testing.assert_array_equal(
        clone(estimator).fit_transform(frame), clone(estimator).fit_transform(plain)
    )
    frame.loc[7, "a"] = pd.NA
    with pytest.raises(ValueError, match="X "):
        clone(estimator).fit(frame)


def public_callables():
    for name in nf.__all__:
        yield name, (public := getattr(nf, name))
        for member, value in vars(public).items():
            if member[0] != "_" and inspect.isfunction(value) and value.__module__.startswith("nearfield"):
                yield f"{name}.{member}", value


PUBLIC = dict(public_callables())


@pytest.mark.parametrize("name", PUBLIC)
def test_a_misspelt_keyword_names_the_public_function(name):
    function = PUBLIC[name]
    parameters = inspect.signature(function).parameters.values()
    required = [None for parameter in parameters if parameter.default is parameter.empty]
    with pytest.raises((TypeError, ValueError), match=rf"\b{name}\b.*devise"):
        function(*required, devise="cpu")
