"""AnnData's files. `make test-examples` installs anndata."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import nearfield as nf
from nearfield._cli import main

anndata = pytest.importorskip("anndata")

COUNTS = np.random.default_rng(0).poisson(0.6, (60, 12)).astype(np.float32)
SCORES = np.random.default_rng(1).standard_normal((60, 4))
KINDS = ["T cell", "B cell", None] * 20


def write(path, x=COUNTS, genes="abcdefghijkl", **how):
    obs = pd.DataFrame(
        {"kind": pd.Categorical(KINDS), "depth": np.arange(60) / 2}, [f"c{i}" for i in range(60)]
    )
    obs["age"] = pd.array([None, *range(59)], "Int64")
    obsm = {"X_pca": SCORES, "named": pd.DataFrame(SCORES[:, :2], obs.index, ["u", "v"])}
    anndata.AnnData(x, obs, pd.DataFrame(index=list(genes)), obsm=obsm).write_h5ad(path, **how)
    return path


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_x_and_the_columns_of_obs(form, tmp_path):
    found = nf.read(write(tmp_path / "a.h5ad", form(COUNTS), compression="gzip"))
    assert type(found.vectors) is (np.ndarray if form is np.array else sparse.csr_matrix)
    assert found.vectors.dtype == np.float32
    np.testing.assert_array_equal(sparse.csr_matrix(found.vectors).toarray(), COUNTS)
    assert found.feature_names == tuple("abcdefghijkl")
    assert {name: column.tolist() for name, column in found.columns.items()} == {
        "obs_names": [f"c{i}" for i in range(60)],
        "kind": KINDS,
        "depth": list(np.arange(60) / 2),
        "age": [None, *range(59)],
    }
    assert "'X_pca'" in found.notes[0]


def test_entries_of_obsm(tmp_path):
    path = write(tmp_path / "a.h5ad", x=None)
    for name in ("X_pca", "obsm/X_pca", "x_PCA"):
        np.testing.assert_array_equal(nf.read(path, name).vectors, SCORES)
    assert nf.read(path, "named").feature_names == ("u", "v")
    with pytest.raises(ValueError, match=r"several arrays.*'X_pca' \(60, 4\)"):
        nf.read(path)
    with pytest.raises(ValueError, match="no array 'X_umap'"):
        nf.read(path, "X_umap")


def test_a_column_does_not_displace_the_cells_names(tmp_path):
    obs = pd.DataFrame({"obs_names": [7, 8]}, ["a", "b"])
    anndata.AnnData(COUNTS[:2], obs).write_h5ad(tmp_path / "a.h5ad")
    columns = nf.read(tmp_path / "a.h5ad").columns
    assert (columns["_index"].tolist(), columns["obs_names"].tolist()) == (["a", "b"], [7, 8])


def test_a_frame_of_numbers_and_booleans(tmp_path):
    frame = pd.DataFrame({"u": [0.5, 2], "v": [True, False]}, ["0", "1"])
    anndata.AnnData(COUNTS[:2], obsm={"mixed": frame}).write_h5ad(tmp_path / "a.h5ad")
    assert nf.read(tmp_path / "a.h5ad", "mixed").vectors.tolist() == [[0.5, 1], [2, 0]]


def test_a_set_must_have_the_same_genes(tmp_path):
    write(tmp_path / "a.h5ad"), write(tmp_path / "b.h5ad")
    assert nf.read(tmp_path).columns["kind"].tolist() == 2 * KINDS
    write(tmp_path / "b.h5ad", genes="bacdefghijkl")
    with pytest.raises(ValueError, match="other features"):
        nf.read(tmp_path)


def test_damage(tmp_path):
    path = write(tmp_path / "a.h5ad", sparse.csr_matrix(COUNTS))
    whole = path.read_bytes()
    heap = whole.index(b"GCOL")
    for damaged in (whole[: len(whole) // 2], b"text", whole[: heap + 16] + bytes(16) + whole[heap + 32 :]):
        path.write_bytes(damaged)
        with pytest.raises(OSError, match="damaged"):
            nf.read(path)


def test_a_map_is_coloured_by_a_category(tmp_path):
    path = write(tmp_path / "a.h5ad")
    assert main(["map", str(path), "--column", "X_pca", "--color", "kind", "-o", str(tmp_path / "map")]) == 0
    found = nf.load(tmp_path / "map")
    assert found.columns["kind"].tolist() == KINDS
    np.testing.assert_array_equal(found.place(SCORES[:3]).layout, found.layout[:3])
