"""Files of vectors and labels, sound and damaged."""

import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearfield as nf
from nearfield._io.readers import Request, read_labels, read_set

ROWS = np.arange(7 * 12).reshape(7, 12)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def vecs(rows, code):
    return b"".join(struct.pack(f"<i{len(row)}{code}", len(row), *row) for row in rows)


def idx(array, type_code, code):
    layout = f">2xBB{array.ndim}I{array.size}{code}"
    return struct.pack(layout, type_code, array.ndim, *array.shape, *array.ravel())


FILES = {
    "rows.npy": npy(ROWS.astype(np.float16)),
    "FORTRAN.NPY": npy(np.asfortranarray(ROWS, ">f8")),
    "rows.fvecs": vecs(ROWS, "f"),
    "rows.ivecs": vecs(ROWS, "i"),
    "rows.bvecs": vecs(ROWS, "B"),
    "rows.fbin": struct.pack("<2I84f", 7, 12, *ROWS.ravel()),
    "rows.u8bin": struct.pack("<2I84B", 7, 12, *ROWS.ravel()),
    "rows.i8bin": struct.pack("<2I84b", 7, 12, *ROWS.ravel()),
    "images-idx3-ubyte": idx(ROWS.reshape(7, 3, 4), 0x08, "B"),
    "rows.idx": idx(ROWS, 0x0D, "f"),
}


def write(folder, name, contents):
    (folder / name).write_bytes(contents)
    return folder / name


@pytest.mark.parametrize("name", FILES)
def test_formats(name, tmp_path):
    plain = nf.read(write(tmp_path, name, FILES[name]))
    packed = nf.read(str(write(tmp_path, name + ".gz", gzip.compress(FILES[name]))))
    mapped = read_set([tmp_path / name], Request()).vectors
    assert isinstance(mapped, np.memmap)
    assert type(plain.vectors) is type(packed.vectors) is np.ndarray
    assert plain.columns == {}
    for vectors in (plain.vectors, packed.vectors, mapped):
        np.testing.assert_array_equal(vectors, ROWS)
        assert nf.knn(vectors, ROWS, 1, device="cpu").indices.ravel().tolist() == list(range(7))


@pytest.mark.parametrize("name", FILES)
def test_truncated_files(name, tmp_path):
    for length in (0, 5, len(FILES[name]) - 1):
        with pytest.raises(OSError, match=f"{name} is (empty|truncated|damaged)"):
            nf.read(write(tmp_path, name, FILES[name][:length]))
    with pytest.raises(OSError, match="truncated"):
        nf.read(write(tmp_path, name + ".gz", gzip.compress(FILES[name])[:-20]))


@pytest.mark.parametrize(
    ("name", "contents", "error", "message"),
    [
        ("ragged.fvecs", vecs([[1, 2, 3], [1, 2, 3], [1], [1]], "f"), OSError, "row 2 has width 1"),
        ("text.npy", b"1,2,3\n4,5,6\n", OSError, "not a .npy file"),
        ("flat.npy", npy(ROWS[0]), ValueError, r"shape \(12,\)"),
        ("none.npy", npy(ROWS[:0]), ValueError, r"shape \(0, 12\)"),
        ("cube.npy", npy(ROWS.reshape(7, 3, 4)), ValueError, r"shape \(7, 3, 4\)"),
        ("words.npy", npy(ROWS.astype(str)), ValueError, "real numbers"),
        ("objects.npy", npy(ROWS.astype(object)), ValueError, "pickled"),
        ("table.xlsx", b"PK\x03\x04", ValueError, r"not a \.npy"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value else "",
)
def test_refusals(name, contents, error, message, tmp_path):
    with pytest.raises(error, match=f"{name}.*{message}"):
        nf.read(write(tmp_path, name, contents))


def test_a_missing_file_or_a_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        nf.read(tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="folder with no files of vectors"):
        nf.read(tmp_path)


@given(name=st.sampled_from(list(FILES)), place=st.integers(0, 80), noise=st.binary(min_size=1, max_size=4))
def test_any_damage_is_read_or_refused_by_name(tmp_path, name, place, noise):
    path = write(tmp_path, name, FILES[name][:place] + noise + FILES[name][place + len(noise) :])
    try:
        outcome = nf.read(path).vectors.size == ROWS.size
    except (OSError, ValueError) as refusal:
        outcome = name in str(refusal)
    assert outcome


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("labels.npy", npy(np.array([[3], [1], [3]])), [3, 1, 3]),
        ("labels.npy", npy(np.array([b"a", b"b", b"a"])), ["a", "b", "a"]),
        ("labels-idx1-ubyte", idx(np.array([3, 1, 3]), 0x08, "B"), [3, 1, 3]),
        ("labels.txt", b"tea cup\nb\nc", ["tea cup", "b", "c"]),
        ("LABELS.TXT", "\ufeffthé \r\n\r\nb\r\nc\r\n\r\n".encode(), ["thé", "b", "c"]),
        ("labels.csv", b'a\n"b, c"\n\nd\n', ["a", "b, c", "d"]),
        ("labels.csv", b"Label\r\na\r\nb\r\nc\r\n", ["a", "b", "c"]),
        ("labels.csv", b"animal\ncat\ncat\ncat\n", ["cat", "cat", "cat"]),
        ("labels.csv", b"digit\n3\n1\n3\n", [3, 1, 3]),
        ("labels.csv", b",digit\n0,3\n1,\n2,3\n", [3, -1, 3]),
        ("labels.csv", b",0\n0,a\n1,b\n2,a\n", ["a", "b", "a"]),
        ("labels.csv", b"id\tkind\n1\ta\n2\tb\n3\ta\n", ["a", "b", "a"]),
        ("labels.csv", b"kind,id,\na,0,\nb,1,\na ,2,\n", ["a", "b", "a"]),
        ("labels.csv", b"label,\na,\nb,\na,\n", ["a", "b", "a"]),
        ("labels.csv", b'label\n""\na; b\nc\n', ["", "a; b", "c"]),
        ("labels.csv", b"id;kind\n1;\n2;b\n3;\n", ["", "b", ""]),
        ("labels.tsv", b"007\n1\n3\n", ["007", "1", "3"]),
        ("labels.csv", b"label\n3.1\n3.10\n3.2\n", ["3.1", "3.10", "3.2"]),
        ("labels.csv", b"n,part\n0,3.10\n1,3.20\n2,4.1\n", ["3.10", "3.20", "4.1"]),
        ("labels.csv", b"label\n1.0\n2.5\n1.0\n", [1, 2.5, 1]),
        ("labels.jsonl", b'{"y": "3.1"}\n{"y": "3.10"}\n{"y": "4"}\n', ["3.1", "3.10", "4"]),
        ("labels.tsv", b'"\n the\nthe\n', ['"', " the", "the"]),
        ("labels.tsv", b'"\na, b\n"\n', ['"', "a, b", '"']),
        ("labels.csv", b'label\n"two\nlines"\nb\nc\n', ["two\nlines", "b", "c"]),
        ("labels.jsonl", b'{"y": "a"}\n{"y": null}\n{"y": "b"}\n', ["a", "", "b"]),
    ],
    ids=range(25),
)
def test_labels(name, contents, expected, tmp_path):
    assert read_labels(write(tmp_path, name, contents), 3).tolist() == expected


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("labels.txt", b"class\na\nb\nc\n", "4 labels, but there are 3 rows: remove any header"),
        ("labels.txt", b"label\n1\n2\n", "a header and 2 labels"),
        ("labels.csv", b"My labels\nlabel\na\nb\na\n", "remove any header or title"),
        ("labels.txt", "é\nb\nc".encode("latin-1"), "not UTF-8"),
        ("labels.npy", npy(ROWS[:3]), "one column"),
        ("labels.csv", b"a\nb\nc\nd\n", "labels.csv holds 4 labels, but there are 3 rows"),
        ("labels.csv", b"label\na\nb\n", "labels.csv holds 2 labels, but there are 3 rows"),
        ("labels.csv", b"0\n1\n0\n1\n", "pandas' name"),
        ("labels.csv", b"id,y\n3,a\n1,b\n2,c\n", "'id', 'y', but labels must be one column"),
    ],
    ids=range(9),
)
def test_bad_labels(name, contents, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read_labels(write(tmp_path, name, contents), 3)


def test_mistakes_with_read_are_named(tmp_path):
    path = tmp_path / "rows.dat"
    np.savetxt(path, ROWS + 0.5, delimiter="\t")
    with pytest.raises(ValueError, match="give --delimiter"):
        nf.read(path)
    data = nf.read(path, delimiter="tab", header=False)
    np.testing.assert_array_equal(data.vectors, ROWS + 0.5)
    with pytest.raises(ValueError, match=r"pass its \.vectors"):
        nf.knn_graph(data, 2)
    with pytest.raises(ValueError, match="column is 3, but must be a name"):
        nf.read(path, 3)
    with path.open() as file, pytest.raises(ValueError, match="must be a file's name"):
        nf.read(file)
