"""KMeans and UMAP pass between Python and C, and their pickles hold the same saved form."""

import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearfield as nf
from containers import arrays_of, save_arrays
from nearfield._binding import abi
from reference import assert_same_bits, blobs
from release_samples import content
from release_surface import RELEASES, ROOT

NAMES = ['a "b"\\\n', "é", "🙂"]
X, QUERIES = (pd.DataFrame(part, columns=NAMES) for part in np.split(blobs(320, 3, 4)[0], [300]))


@pytest.fixture(scope="module")
def fitted():
    """As saved_models.c fits them."""
    return {
        "kmeans": nf.KMeans(4, init=np.float64(X[:4]), tol=1 / 3, device="cpu").fit(X),
        "umap": nf.UMAP(min_dist=0.25, n_cells=4, overlap=2, random_state=5, device="cpu").fit(X),
    }


def assert_same_model(path, model):
    assert content(nf.load(path).set_params(device="cpu")) == content(model)


# ---- Between the languages ----


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    library, built = Path(abi.library()._name).resolve(), tmp_path_factory.mktemp("c") / "models"
    command = [os.environ.get("CC", "cc"), "-std=c17", "-Wall", "-Werror", f"-I{ROOT}/include", "-o", built]
    command += [Path(__file__).with_name("saved_models.c"), library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run(command, check=True)
    return built


@pytest.fixture(params=["a decimal point", "a decimal comma"])
def run_c(request, program, folder):
    environment = dict(os.environ)
    if "comma" in request.param:
        if not shutil.which("localedef"):
            pytest.skip("localedef is not installed")
        Path("source").write_text(
            'LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
        )
        subprocess.run(["localedef", "-c", "-i", "source", "./comma"], capture_output=True)
        if not Path("comma/LC_NUMERIC").exists():
            pytest.skip("localedef has no character maps")
        environment |= {"LOCPATH": str(folder), "LC_ALL": "", "LANG": "C", "LC_NUMERIC": "comma"}
    save_arrays("given.nf", "test", {"rows": X.to_numpy(), "queries": QUERIES.to_numpy()})
    return lambda job: subprocess.run([program, job], env=environment, check=True)


def test_models_saved_from_c_open_in_python(run_c, fitted):
    run_c("fit")
    for kind, model in fitted.items():
        assert_same_model(f"{kind}.nf", model)
        loaded = nf.load(f"{kind}.nf").set_params(device="cpu")
        assert_same_bits([loaded.transform(QUERIES)], [model.transform(QUERIES)])


def test_models_saved_from_python_open_in_c(run_c, fitted):
    for kind, model in fitted.items():
        model.save(f"{kind}.nf")
    run_c("use")
    found = arrays_of("found.nf")
    assert_same_bits(
        [found["labels"].ravel(), found["positions"]],
        [fitted["kmeans"].predict(QUERIES), fitted["umap"].transform(QUERIES)],
    )
    for kind, model in fitted.items():  # as C saved them again
        assert_same_model(f"{kind}.nf", model)


# ---- The format ----


@pytest.mark.parametrize("name", ["kmeans", "kmeans-float64", "umap", "umap-cells", "umap-no-data"])
def test_the_library_writes_what_the_first_release_did(name, tmp_path):
    released = RELEASES[0] / "saved" / f"{name}.nf"
    (model := nf.load(released)).save(tmp_path / "again.nf")
    defaults = type(model)().get_params()
    old, new = arrays_of(released), arrays_of(tmp_path / "again.nf")
    assert new.keys() == old.keys()
    for part in old:
        if part in ("parameters", "settings", "results"):
            fields = [json.loads(arrays[part].tobytes()) for arrays in (old, new)]
            if part != "results":  # those added since then have their defaults
                fields[0] |= {key: defaults[key] for key in fields[1].keys() - fields[0].keys()}
            assert repr(sorted(fields[1].items())) == repr(sorted(fields[0].items()))  # 1 is not 1.0
        else:
            assert_same_bits([new[part]], [old[part]])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(
    names=st.lists(
        st.text() | st.sampled_from(["\0", "\ud800", "\udc00x", "/\b\f\r\t"]), min_size=3, max_size=3
    ),
    inertia=st.floats(min_value=0),
    later=VALUES,
    how=st.fixed_dictionaries({"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 1])}),
)
def test_records_are_pythons_json(names, inertia, later, how, fitted, tmp_path):
    fitted["kmeans"].save(path := tmp_path / "model.nf")
    results = {"inertia": inertia, "n_iter": 2**63 - 1, "feature_names": names}
    text = json.dumps({"later": later} | results, **how).encode(errors="surrogatepass")
    save_arrays(path, "kmeans", arrays_of(path) | {"results": np.frombuffer(text, np.uint8)[None]})
    model = nf.load(path)
    assert [model.inertia_, model.n_iter_, model.feature_names_in_.tolist()] == list(results.values())
    model.save(path)
    assert json.loads(arrays_of(path)["results"].tobytes()) == results


def test_a_record_that_is_cut_short_is_refused(fitted, tmp_path):
    fitted["kmeans"].save(path := tmp_path / "model.nf")
    arrays = arrays_of(path)
    text = json.dumps({"later": [{"a": None}]} | json.loads(arrays["results"].tobytes())).encode()
    for cut in [*(text[:length] for length in range(1, len(text))), text + b"}", text + b"\0"]:
        save_arrays(path, "kmeans", arrays | {"results": np.frombuffer(cut, np.uint8)[None]})
        with pytest.raises(OSError, match="is damaged: results"):
            nf.load(path)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("kmeans", {"n_clusters": 9, "balanced": True, "n_init": -1, "random_state": None}),
        ("umap", {"n_components": 5, "min_dist": 7.0, "metric": "cosine", "a": 2.0, "random_state": None}),
    ],
)
def test_parameters_set_after_the_fit_are_saved_beside_it(kind, changes, fitted, tmp_path):
    model = pickle.loads(pickle.dumps(fitted[kind])).set_params(**changes)
    model.save(tmp_path / "model.nf")
    assert_same_model(tmp_path / "model.nf", model)
    loaded = nf.load(tmp_path / "model.nf").set_params(device="cpu")
    assert_same_bits([loaded.transform(QUERIES)], [fitted[kind].transform(QUERIES)])


def test_what_would_not_open_is_not_saved(fitted, tmp_path):
    model = pickle.loads(pickle.dumps(fitted["kmeans"]))
    model.labels_[7] = 4
    with pytest.raises(ValueError, match="labels has 4 in row 7"):
        model.save(tmp_path / "model.nf")
    assert not list(tmp_path.iterdir())


# ---- Pickles ----


@pytest.mark.parametrize("kind", ["kmeans", "umap"])
def test_a_pickle_holds_the_parameters_and_a_saved_file(kind, fitted, tmp_path):
    model = fitted[kind]
    state = model.__getstate__()
    assert state.keys() - model.get_params().keys() <= {"_file", "_fuzzy_graph"}
    (tmp_path / "model.nf").write_bytes(state["_file"])
    loaded = nf.load(tmp_path / "model.nf").set_params(device="cpu")
    assert_same_bits([loaded.transform(QUERIES)], [model.transform(QUERIES)])


@pytest.mark.parametrize("kind", ["kmeans", "umap"])
def test_a_pickle_keeps_what_a_file_cannot(kind, fitted):
    model = pickle.loads(pickle.dumps(fitted[kind])).set_output(transform="pandas")
    model.set_params(init="no such start", random_state=np.random.default_rng(3), n_jobs=1).note = "mine"
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.init, twin.n_jobs, twin.note) == ("no such start", 1, "mine")
    assert twin.random_state.random() == model.random_state.random()
    pd.testing.assert_frame_equal(twin.transform(QUERIES), model.transform(QUERIES))


def test_centres_set_by_hand_pickle(fitted):
    without_labels, fewer = (pickle.loads(pickle.dumps(fitted["kmeans"])) for _ in range(2))
    del without_labels.labels_
    fewer.cluster_centers_ = fewer.cluster_centers_[:2]
    for model in (without_labels, fewer):
        assert content(pickle.loads(pickle.dumps(model))) == content(model)


def test_a_pickle_of_the_first_release_migrates():
    old = pickle.loads((RELEASES[0] / "saved" / "umap.pickle").read_bytes()).set_params(device="cpu")
    with np.load(RELEASES[0] / "saved" / "arrays.npz") as arrays:
        rows, known = arrays["rows"], np.where(np.arange(120) < 12, arrays["labels"], -1)
    fresh = nf.UMAP(**old.get_params(deep=False)).fit(rows, known)
    assert vars(old).keys() == vars(fresh).keys()
    assert old.__getstate__().keys() == fresh.__getstate__().keys()
    for model in (old, pickle.loads(pickle.dumps(old))):
        assert (model.graph_ != fresh.graph_).nnz == 0
        np.testing.assert_array_equal(model.transform(rows), old.embedding_)
