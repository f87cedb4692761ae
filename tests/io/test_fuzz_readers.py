"""Every reader on files as people save them, and then damaged: a result, or an error that names the file."""

import csv
import gzip
import io
import re
import struct
import warnings
from contextlib import contextmanager

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, note, settings
from hypothesis import strategies as st
from safetensors.numpy import save as safetensors_bytes

import nearfield as nf
from fuzzing import fuzzed
from nearfield import _cli
from nearfield._io.readers import read_labels

ROWS = 12
X = (np.random.default_rng(0).integers(-400, 400, (ROWS, 3)) / 8 + 1 / 16).astype(np.float32)
BYTES = np.arange(ROWS * 3, dtype=np.uint8).reshape(ROWS, 3)
WORDS = ["cat", "dog", "кот", "a b"] * 3
COLUMNS = pd.DataFrame({"name": WORDS} | dict(zip("xyz", X.T.astype(float), strict=True)))
LISTS = pd.DataFrame({"name": WORDS, "v": X.tolist()})
LABELS = pd.DataFrame({"label": WORDS})
SPARSE = scipy.sparse.csr_matrix(np.where(X[:3] > 0, X[:3], 0) + np.eye(3))
PIECES = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;#%-+.e019()[]{}:\\\x7f\x80\xff"),
    *(
        b"nan",
        b"1e999",
        b"1e39",
        b"null",
        b"9" * 10,
        b"9" * 20,
        b"9" * 5000,
        b"[" * 2000,
        "²٣\ufeff".encode(),
    ),
    *(struct.pack("<q", value) for value in (-1, 0, 2**31 - 1, 2**40, 2**63 - 1)),
]


def written(write, *arguments, **how):
    write(file := io.BytesIO(), *arguments, **how)
    return file.getvalue()


def hdf5(file, userblock=None, **how):
    with h5py.File(
        file, "w", libver="earliest" if userblock else "latest", userblock_size=userblock
    ) as opened:
        opened.create_dataset("group/x", data=X, **how)
        opened["number"] = np.arange(ROWS)


def vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in rows)


def lines(rows):
    return "".join(" ".join(map(str, row)) + "\n" for row in rows).encode()


GLOVE = lines([word[0], *row] for word, row in zip(WORDS, X.tolist(), strict=True))
EDGES = list(zip(*SPARSE.nonzero(), SPARSE.data, strict=True))
VECTORS = {
    "x.npy": written(np.save, X),
    "fortran.npy": written(np.lib.format.write_array, np.asfortranarray(X, ">f8"), (3, 0)),
    "x.npz": written(np.savez, x=X, name=WORDS),
    "packed.npz": written(np.savez_compressed, x=X, name=WORDS),
    "x.safetensors": safetensors_bytes({"x": X, "number": np.arange(ROWS)}),
    "x.h5": written(hdf5, 512),
    "chunks.h5": written(hdf5, chunks=(5, 2), compression="gzip"),
    "x.fvecs": vecs(X),
    "bytes.bvecs": vecs(BYTES),
    "bytes.ivecs": vecs(BYTES.astype("<i4")),
    "x.fbin": struct.pack("<II", *X.shape) + X.tobytes(),
    "bytes-idx3-ubyte": struct.pack(">IIII", 0x803, ROWS, 3, 1) + BYTES.tobytes(),
    "glove.txt": GLOVE,
    "word2vec.vec": lines([X.shape]) + GLOVE,
    "columns.csv": COLUMNS.to_csv().encode(),
    "commas.csv": COLUMNS.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n").encode(),
    "lists.csv": LISTS.to_csv(index=False).encode(),
    "columns.tsv": COLUMNS.to_csv(sep="\t", index=False).encode(),
    "lists.jsonl": LISTS.to_json(orient="records", lines=True).encode(),
    "columns.json": COLUMNS.to_json(orient="records").encode(),
    "lists.parquet": LISTS.to_parquet(),
    "lists.feather": written(LISTS.to_feather),
    "split.json": COLUMNS.to_json(orient="split").encode(),
    "by-column.json": LISTS.to_json().encode(),
    "word2vec.bin": lines([X.shape]) + b"".join(b"w " + row.tobytes() + b"\n" for row in X),
}
VECTORS |= {
    f"{name}.gz": gzip.compress(VECTORS[name], mtime=0)
    for name in ("x.fvecs", "glove.txt", "columns.csv", "lists.jsonl")
}
LABEL_FILES = {
    "labels.npy": written(np.save, WORDS),
    "labels.npz": written(np.savez_compressed, np.char.encode(WORDS)),
    "labels.txt": "\n".join(WORDS).encode(),
    "labels.csv": LABELS.to_csv(index=False).encode(),
    "indexed.tsv": LABELS.to_csv(sep="\t").encode(),
    "labels.jsonl": LABELS.to_json(orient="records", lines=True).encode(),
    "labels.parquet": LABELS.to_parquet(),
}
MATRICES = {
    "a.mtx": written(scipy.io.mmwrite, SPARSE),
    "dense.mtx": written(scipy.io.mmwrite, SPARSE.toarray()),
    "a.npz": written(scipy.sparse.save_npz, SPARSE, compressed=False),
    "snap.txt": b"# FromNodeId\tToNodeId\n" + lines(EDGES),
    "edges.csv": pd.DataFrame(EDGES, columns=["source", "target", "weight"]).to_csv().encode(),
}
# These say how long they are, so none may be read when it is cut short.
SIZED = re.compile(r"\.(np[yz]|safetensors|h5|fbin|parquet|feather|json|gz)$|ubyte")
CHECKSUMMED = re.compile(r"\.(npz|gz)$")
BY_LINE = re.compile(r"\.(txt|vec|[ct]sv|jsonl)$")


def damaged(rng, contents):
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(contents), rng.choice([16, 128, 10**6, 10**6])) + 1)
        piece = rng.choice(PIECES) if rng.random() < 0.7 else rng.randbytes(1)
        piece, gone = rng.choice([(piece, len(piece))] * 3 + [(piece, 0), (b"", 1), (b"", 9), (b"", 10**6)])
        note(f"at {at}, {piece[:20]} in place of {gone} bytes")
        contents = contents[:at] + piece + contents[at + gone :]
    return contents


def put(folder, name, contents):
    (folder / name).unlink(missing_ok=True)  # an earlier result may still map it
    (folder / name).write_bytes(contents)
    return folder / name


@contextmanager
def perhaps_refused(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except (ValueError, OSError, MemoryError) as error:
            if path.name not in str(error):
                raise


def cases(name):
    """A table takes several times as long to open as an array."""
    return 10 if re.search(r"\.([ct]sv|json|parquet)", name) else 25


def each(files):
    """One fuzz test for each file."""

    def decorate(check):
        @pytest.mark.parametrize("name", files)
        def test(name, tmp_path):
            fuzzed(cases(name))(lambda rng: check(name, tmp_path, rng))()

        return test

    return decorate


# ---- As saved ----


@pytest.mark.parametrize("name", VECTORS)
def test_sound_vectors(name, tmp_path):
    found = nf.read(put(tmp_path, name, VECTORS[name])).vectors
    np.testing.assert_array_equal(found, BYTES if name.startswith("bytes") else X)


def test_sound_labels_and_matrices(tmp_path):
    for name, contents in LABEL_FILES.items():
        assert read_labels(put(tmp_path, name, contents), ROWS).tolist() == WORDS
    for name, contents in MATRICES.items():
        np.testing.assert_array_equal(
            nf.read_sparse(put(tmp_path, name, contents)).toarray(), SPARSE.toarray()
        )


@pytest.mark.parametrize("style", ["unquoted", "minimal", "quoted"])
@fuzzed(6)
def test_any_text_beside_the_vectors(style, tmp_path, rng):
    marks = ['"', '"', "a", " b", ",", ";", "'", "#", "\\"] + ["\t", "\n", "\r\n"] * (style != "unquoted")
    texts = ["".join(rng.choices(marks, k=rng.randrange(3))) + "w" + rng.choice(marks) for _ in X]
    table = COLUMNS.assign(name=texts)[rng.choice([["name", *"xyz"], [*"xyz", "name"]])]
    name, delimiter = rng.choice([("t.tsv", "\t")] + [("t.csv", ","), ("t.csv", ";")] * (style != "unquoted"))
    if style == "unquoted":
        text = "".join("\t".join(map(str, row)) + "\n" for row in [table.columns, *table.to_numpy()])
    else:
        quoting = csv.QUOTE_MINIMAL if style == "minimal" else csv.QUOTE_NONNUMERIC
        text = table.to_csv(sep=delimiter, index=False, quoting=quoting)
    note(text)
    found = nf.read(put(tmp_path, name, text.encode()))
    np.testing.assert_array_equal(found.vectors, X)
    plain = [re.sub(r'["\s]', "", text) for text in texts]  # "w" is read as w, wherever it came from
    assert [re.sub(r'["\s]', "", text) for text in found.columns["name"]] == plain


def test_a_stray_pair_of_quotes_merges_no_rows(tmp_path):
    texts = ["plain"] * 300 + ['"opens', "between", 'closes"', '"Quoted", it said']
    text = "text\tx\ty\n" + "".join(f"{text}\t{row}.5\t0.5\n" for row, text in enumerate(texts))
    found = nf.read(put(tmp_path, "t.tsv", text.encode()))
    assert found.vectors[:, 0].tolist() == [row + 0.5 for row in range(len(texts))]
    assert found.columns["text"].tolist() == texts


@pytest.mark.parametrize("suffix", ["csv", "tsv", "npy"])
def test_shards_with_no_rows_add_nothing(suffix, tmp_path):
    for number, rows in enumerate([slice(0), slice(5), slice(0), slice(5, None)]):
        text = COLUMNS[rows].to_csv(sep="\t" if suffix == "tsv" else ",").encode()
        put(tmp_path, f"{number}.{suffix}", written(np.save, X[rows]) if suffix == "npy" else text)
    found = nf.read(tmp_path)
    np.testing.assert_array_equal(found.vectors, X)
    assert f"left out, as they have no rows: 0.{suffix}, 2.{suffix}" in found.notes
    with pytest.raises(ValueError, match=f"2.{suffix}"):
        nf.read([tmp_path / f"0.{suffix}", tmp_path / f"2.{suffix}"])


# ---- Damaged ----


@pytest.mark.parametrize("name", ["columns.csv.gz", "lists.jsonl.gz", "x.npz"])
def test_a_changed_value_far_into_a_file_fails_its_crc(name, tmp_path):
    if name == "x.npz":
        contents = bytearray(written(np.savez, np.tile(X, (1000, 1))))
        contents[len(contents) // 2] ^= 1
    else:
        sound = VECTORS[name.removesuffix(".gz")]
        contents = bytearray(gzip.compress(sound + sound.partition(b"\n")[2] * 1000, 0))
        contents[contents.index(b"625", len(contents) // 2)] ^= 1
    with pytest.raises(OSError, match=f"{name}.*CRC"):
        nf.read(put(tmp_path, name, contents))


@pytest.mark.parametrize(
    ("kind", "rest", "expected"),
    [
        ("Coordinate REAL General", "1 2 1\r\n\r\n1 2 +1.5D2\r\n% the end", [[0, 150]]),
        ("coordinate real general", "1 2 0", [[0, 0]]),
        ("array integer skew-symmetric", "3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array real symmetric", "2 2\n1\n2\n3", [[1, 2], [2, 3]]),
        ("coordinate real general", "1 2 1\n1 2 1,5", None),
        ("coordinate real general", "1 2 1\n1 2 1\0", None),
        ("coordinate real general", "1 2 1\n1 2.5 3", None),
        ("coordinate real general", "1 2 1\n0 1 3", None),
        ("coordinate integer general", "1 2 1\n1 2 1.5", None),
        ("array real symmetric", "2 2\n1\n2", None),
        ("array real symmetric", "2 3\n1\n2\n3\n4\n5", None),
    ],
)
def test_matrix_market_is_read_exactly_or_refused(kind, rest, expected, tmp_path):
    path = put(tmp_path, "a.mtx", f"%%MatrixMarket matrix {kind}\n{rest}".encode())
    if expected:
        assert nf.read_sparse(path).toarray().tolist() == expected
    else:
        with pytest.raises(OSError, match=r"a\.mtx"):
            nf.read_sparse(path)


@pytest.mark.parametrize("chunks", [None, (4, 3)])
def test_an_hdf5_array_that_was_never_filled(chunks, tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        array = file.create_dataset("x", (2**24, 3), "f4", chunks=chunks)
        if chunks:
            array[:ROWS] = X
    with pytest.raises(OSError, match="not all of /x has been written"):
        nf.read(tmp_path / "x.h5")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%%MatrixMarket matrix coordinate real general\n9 9 99999999999\n1 1 1\n", "promises"),
        ("%%MatrixMarket matrix array real general\n999999 999999\n1\n", "promises"),
        ("%%MatrixMarket matrix coordinate real general\n99999999999 9 1\n1 1 1\n", "only 1 entries"),
        ("0 1\n2000000000 1\n", "only 2 entries"),
    ],
)
def test_a_few_bytes_do_not_claim_gigabytes(text, message, tmp_path):
    with pytest.raises((ValueError, OSError), match=message):
        nf.read_sparse(put(tmp_path, "a.txt", text.encode()))


@each(VECTORS)
def test_damaged_vectors(name, folder, rng):
    path = put(folder, name, damaged(rng, VECTORS[name]))
    with perhaps_refused(path):
        found = nf.read(path)
        assert found.vectors.ndim == 2
        assert all(len(column) == len(found.vectors) > 0 for column in found.columns.values())
        if CHECKSUMMED.search(name):
            assert np.array_equal(found.vectors, X)


@each([name for name in VECTORS if SIZED.search(name)])
def test_a_file_that_is_cut_short(name, folder, rng):
    path = put(folder, name, VECTORS[name][: rng.randrange(len(VECTORS[name]))])
    with pytest.raises((ValueError, OSError), match=name):
        nf.read(path)


@each([name for name in VECTORS if BY_LINE.search(name)])
def test_damage_within_a_line_loses_no_row(name, folder, rng):
    rows = VECTORS[name].split(b"\n")
    row = rng.randrange(2, ROWS)
    at, piece = rng.randrange(len(rows[row])), rng.choice(PIECES).translate(None, b"\r\n")
    rows[row] = rows[row][:at] + piece + rows[row][at + rng.randrange(3) :]
    note(rows[row][:100])
    path = put(folder, name, b"\n".join(rows))
    with perhaps_refused(path):
        assert len(nf.read(path).vectors) == ROWS


@each(LABEL_FILES)
def test_damaged_labels(name, folder, rng):
    path = put(folder, name, damaged(rng, LABEL_FILES[name]))
    with perhaps_refused(path):
        assert read_labels(path, ROWS, blanks=rng.random() < 0.5).shape == (ROWS,)


@each(MATRICES)
def test_damaged_matrices(name, folder, rng):
    path = put(folder, name, damaged(rng, MATRICES[name]))
    with perhaps_refused(path):
        nf.read_sparse(path).check_format()


def with_wrong_array(rng, arrays):
    """An archive whose checksums are right."""
    name = rng.choice(list(arrays))
    array = np.array(arrays[name])
    wrong = [array.ravel()[1:], array.T, array[None], array.astype("S9"), np.array(None), np.array("dot")]
    if array.dtype.kind in "if":
        wrong += [np.full_like(array, value) for value in (-2, 0, 99, 2**31 - 1)]
        wrong += [array * np.nan, array + 0.5, array * 1j, array[:0] if array.ndim else -array]
    note(f"{name} is {(chosen := rng.choice(wrong))!r}")
    return written(np.savez, **arrays | {name: chosen})


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@fuzzed(20)
def test_a_sparse_archive_whose_arrays_disagree(layout, tmp_path, rng):
    arrays = dict(np.load(io.BytesIO(written(scipy.sparse.save_npz, SPARSE.asformat(layout)))))
    path = put(tmp_path, "a.npz", with_wrong_array(rng, arrays))
    with perhaps_refused(path):
        nf.read_sparse(path).check_format()


@fuzzed(60)
def test_a_damaged_graph(tmp_path, capsys, rng):
    graph = nf.knn_graph(X, 3, device="cpu")
    arrays = {"indices": graph.indices, "distances": graph.distances}
    arrays |= {"metric": "euclidean", "recall": 1.0, "format_version": 1}
    contents = (
        with_wrong_array(rng, arrays) if rng.random() < 0.6 else damaged(rng, written(np.savez, **arrays))
    )
    paths = put(tmp_path, "graph.npz", contents), put(tmp_path, "labels.txt", LABEL_FILES["labels.txt"])
    status, said = _cli.main(["propagate", *map(str, paths), "--device", "cpu"]), capsys.readouterr()
    assert (
        re.search(r"graph\.npz|metric 'dot'", said.err) if status else len(said.out.splitlines()) == 1 + ROWS
    )


# ---- Strings ----


def spellings(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=1), max_size=5).map("".join)


@settings(max_examples=150)
@given(spellings("0", "1", "64", "9" * 400, ".", "-", "e", " ", "G", "MB", "iB", "٣", "\0"))
def test_any_memory_limit(limit):
    try:
        assert nf.knn(X, X, 1, device="cpu", memory_limit=limit).indices.ravel().tolist() == list(range(ROWS))
    except (ValueError, MemoryError) as error:
        assert "memory_limit" in str(error)  # noqa: PT017


@settings(max_examples=150)
@given(
    spellings("cpu", "cpu,", "cuda:", "auto", "all", ":", ",", "-1", "9" * 30, " ", "%s%n", "\0", "é" * 300)
)
def test_any_device(device):
    try:
        nf.knn(X, X, 1, device=device)
    except (ValueError, RuntimeError) as error:
        assert re.search("device|cuda|GPU", str(error))  # noqa: PT017
    else:
        assert re.fullmatch(r"auto|all|((cpu|cuda(:\d+)?),?)*", device)
