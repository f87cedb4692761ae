"""Files of sparse rows: Matrix Market, SciPy's .npz, and the folders of 10x Genomics."""

import gzip
import io

import numpy as np
import pytest
from scipy import sparse
from scipy.io import mmwrite

import nearfield as nf

COUNTS = np.random.default_rng(0).poisson(0.4, (30, 12))
GENES = [f"G{i}" for i in range(12)]
BARCODES = [f"AC{i}-1" for i in range(30)]


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    contents = contents.encode() if isinstance(contents, str) else contents
    path.write_bytes(gzip.compress(contents) if path.suffix == ".gz" else contents)
    return path


def market(values):
    mmwrite(text := io.BytesIO(), sparse.coo_matrix(values))
    return text.getvalue()


def tenx(folder, counts=COUNTS, version=3, packed=".gz", sample="", genes=GENES, end="\n"):
    kind = "\tGene Expression" * (version == 3)
    features = "".join(f"ENSG{gene}\t{gene}{kind}{end}" for gene in genes)
    write(folder / f"{sample}{'features' if version == 3 else 'genes'}.tsv{packed}", features)
    write(folder / f"{sample}barcodes.tsv{packed}", end.join(BARCODES[: len(counts)]) + 2 * end)
    return write(folder / f"{sample}matrix.mtx{packed}", market(counts.T))


def assert_rows(dataset, expected, dtype=np.float32):
    assert isinstance(dataset.vectors, sparse.csr_matrix)
    assert dataset.vectors.dtype == dtype
    np.testing.assert_array_equal(dataset.vectors.toarray(), expected)


@pytest.mark.parametrize("name", ["a.mtx", "a.MTX.gz", "matrix.mtx"])
@pytest.mark.parametrize(("scale", "dtype"), [(1, np.float32), (0.1, np.float64), (2**24 + 1, np.int64)])
def test_matrix_market_keeps_every_value(name, scale, dtype, tmp_path):
    assert_rows(nf.read(write(tmp_path / name, market(COUNTS * scale))), COUNTS * scale, dtype)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipys_files(layout, tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.coo_array(COUNTS.astype(np.uint8)).asformat(layout))
    assert_rows(nf.read(tmp_path / "a.npz"), COUNTS, np.uint8)


def test_an_archive_with_some_of_scipys_names_is_still_dense(tmp_path):
    np.savez(tmp_path / "a.npz", data=COUNTS, shape=COUNTS.shape, format="counts")
    np.testing.assert_array_equal(nf.read(tmp_path / "a.npz").vectors, COUNTS)


def test_shards_are_stacked(tmp_path):
    for number, part in zip((2, 10), np.split(COUNTS, [7]), strict=True):
        sparse.save_npz(tmp_path / f"part-{number}.npz", sparse.csr_matrix(part))
    assert_rows(nf.read(tmp_path), COUNTS, np.int64)
    sparse.save_npz(tmp_path / "part-11.npz", sparse.csr_matrix(COUNTS[:, 1:]))
    with pytest.raises(ValueError, match=r"part-11\.npz has rows of 11 values"):
        nf.read(tmp_path)
    for number in (11, 1):
        np.savez(tmp_path / f"part-{number}.npz", COUNTS)
        with pytest.raises(ValueError, match="sparse rows"):
            nf.read(tmp_path)


@pytest.mark.parametrize(
    "how",
    [{}, {"packed": ""}, {"version": 2, "packed": "", "end": "\r\n"}, {"version": 2, "sample": "GSM1_"}],
)
def test_the_rows_of_10x_are_its_cells(how, tmp_path):
    matrix = tenx(tmp_path / "filtered" / "hg19", **how)
    for path in (matrix, matrix.parent, tmp_path):
        found = nf.read(path)
        assert_rows(found, COUNTS)
        assert {name: column.tolist() for name, column in found.columns.items()} == {"barcode": BARCODES}
        assert found.feature_names == tuple(GENES)


def test_10x_with_as_many_cells_as_genes_or_saved_transposed(tmp_path):
    assert_rows(nf.read(tenx(tmp_path, COUNTS[:12])), COUNTS[:12])
    assert_rows(nf.read(write(tenx(tmp_path), market(COUNTS))), COUNTS)


def test_10x_both_packed_and_unpacked_counts_once(tmp_path):
    tenx(tmp_path), tenx(tmp_path, packed="")
    assert_rows(nf.read(tmp_path), COUNTS)


@pytest.mark.parametrize("are_folders", [False, True])
def test_several_samples(are_folders, tmp_path):
    def add(name, **how):
        tenx(tmp_path / name, **how) if are_folders else tenx(tmp_path, sample=f"{name}_", **how)

    add("day1"), add("day2", counts=COUNTS[:5])
    found = nf.read(tmp_path)
    assert_rows(found, np.vstack([COUNTS, COUNTS[:5]]))
    assert found.columns["sample"].tolist() == ["day1"] * 30 + ["day2"] * 5
    assert found.columns["barcode"].tolist() == BARCODES + BARCODES[:5]
    add("day3", genes=GENES[::-1])
    with pytest.raises(ValueError, match=r"day3.* has other features"):
        nf.read(tmp_path)


def test_faults_of_10x(tmp_path):
    tenx(tmp_path / "raw_feature_bc_matrix")
    folder = tenx(tmp_path / "filtered_feature_bc_matrix", genes=GENES[1:]).parent
    with pytest.raises(ValueError, match="both raw and filtered"):
        nf.read(tmp_path)
    with pytest.raises(ValueError, match=r"shape \(12, 30\).* 11 features and 30 barcodes"):
        nf.read(folder)
    with pytest.raises(ValueError, match="'barcode' cannot be chosen"):
        nf.read(folder, "barcode")
    (folder / "barcodes.tsv.gz").unlink()
    with pytest.raises(FileNotFoundError, match=r"no barcodes\.tsv"):
        nf.read(folder)
