"""Runs the installed scikit-learn's tests of its KMeans on ours. Further arguments go to pytest.

    python tests/kmeans/scikit_learns_tests.py [-v]

A failure that KNOWN explains is expected. Any other, or a known one that passes, fails the run.
"""

import os
import sys
import tempfile

import pytest
import sklearn.cluster

import nearfield as nf

WORDS = "it expects the words of scikit-learn's message"
PRIVATE = "it uses a private member of scikit-learn's class"
KNOWN = {
    "test_kmeans_verbose": "it expects scikit-learn's lines of progress",
    "test_wrong_params": WORDS,
    "test_kmeans_warns_less_centers_than_unique_points": f"{WORDS}, and its class of warning",
    "test_relocating_with_duplicates": f"{WORDS}, and its class of warning",
    "test_warning_n_init_precomputed_centers": "n_init with given centres draws no warning",
    "test_warning_elkan_1_cluster": "algorithm changes nothing, so it draws no warning",
    "test_kmeans_init_auto_with_initial_centroids": PRIVATE,
    "test_n_init_auto": PRIVATE,
    "test_sample_weight_init": PRIVATE,
    "test_sample_weight_zero": PRIVATE,
}


def uses_kmeans(item):
    """The file also tests MiniBatchKMeans, and functions of scikit-learn's own."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    chosen = parameters.get("Estimator", parameters.get("Klass"))
    return chosen is nf.KMeans if chosen else "KMeans" in item.function.__code__.co_names


class Selection:
    def pytest_collection_modifyitems(self, items):
        items[:] = filter(uses_kmeans, items)
        for item in items:
            if reason := KNOWN.get(item.originalname):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


if __name__ == "__main__":
    os.environ["SKLEARN_RUN_FLOAT32_TESTS"] = "1"  # it skips them by default
    sklearn.cluster.KMeans = nf.KMeans
    with tempfile.NamedTemporaryFile(suffix=".ini") as no_settings:
        options = ["-c", no_settings.name, "-p", "no:cacheprovider", "-q", "-rxf", *sys.argv[1:]]
        sys.exit(pytest.main([*options, "--pyargs", "sklearn.cluster.tests.test_k_means"], [Selection()]))
