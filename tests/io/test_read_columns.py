"""Other columns arrive unchanged, from the files that other tools save and from --metadata."""

import json
import tracemalloc
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import nearfield as nf
from nearfield._cli import main
from nearfield._io.readers import Request, read_metadata

N = 12
X = (np.random.default_rng(0).integers(-400, 400, (N, 3)) / 8 + 1 / 16).astype(np.float32)
VECTORS = {"v": pa.FixedSizeListArray.from_arrays(X.ravel(), 3)}
TYPED = {
    "id": pa.array(["2301.10000", "2301.1", None] * 4),
    "serial": pa.array([Decimal(1234567890123456789), Decimal(1), None] * 4, pa.decimal128(19)),
    "cost": pa.array([Decimal("1.10"), Decimal("2.25"), None] * 4),
    "big": pa.array([2**64 - 1, 0, None] * 4, pa.uint64()),
    "tags": pa.array([["a", "b"], [], None] * 4),
    "about": pa.array([{"n": 1, "s": "x"}, {"n": None, "s": "y"}, None] * 4),
    "blob": pa.array([b"\xff\0", b"", None] * 4),
    "at": pa.array([datetime(2020, 1, 1, tzinfo=UTC), None] * 6, pa.timestamp("us", "Asia/Tokyo")),
    "day": pa.array([date(2020, 1, 1), None] * 6),
    "kind": pa.array(["p", "q", None] * 4).dictionary_encode(),
    "flag": pa.array([True, False, None] * 4),
}
pytestmark = pytest.mark.usefixtures("folder")


def listed(found):
    return {name: column.tolist() for name, column in found.columns.items()}


def mapped(line):
    assert main([*f"map {line} -o out --device cpu".split()]) == 0
    table = pq.read_table("out/map.parquet")
    return table.select(table.column_names[4 : table.column_names.index("topic")])


def save_stream(table, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=5)


@pytest.mark.parametrize(
    ("name", "write"),
    [("t.parquet", pq.write_table), ("t.feather", feather.write_feather), ("t.arrow", save_stream)],
)
def test_types_and_values_are_kept(name, write):
    write(pa.table(TYPED | VECTORS), name)
    found = nf.read(name)
    np.testing.assert_array_equal(found.vectors, X, strict=True)
    assert listed(found) == pa.table(TYPED).to_pydict()
    table = mapped(f"{name} --color cost --text tags")
    assert (table.schema, table.to_pydict()) == (pa.table(TYPED).schema, listed(found))


def test_jsons_types_are_kept():
    others = {
        "id": "2301.10000",
        "n": 2**63 - 1,
        "huge": 10**30,
        "tags": ["a"],
        "about": {"k": 1},
        "ok": True,
    }
    Path("t.jsonl").write_text("".join(json.dumps(others | {"v": row}) + "\n" for row in X.tolist()))
    assert (
        listed(nf.read("t.jsonl")) == mapped("t.jsonl").to_pydict() == {k: [v] * N for k, v in others.items()}
    )


def test_a_json_key_or_type_that_comes_late_is_kept():
    rows = [{"v": [0.5, 1], "n": 1, "code": 7}] * 25_000 + [
        {"v": [0.5, 1], "n": 0.5, "code": "x", "late": "z"}
    ]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = {name: cells[-2:] for name, cells in listed(nf.read("t.jsonl")).items()}
    assert found == {"n": [1, 0.5], "code": ["7", "x"], "late": [None, "z"]}


def test_text_becomes_numbers_only_where_nothing_is_lost():
    Path("1.csv").write_text(
        'v,id,part,price,n,zip\n"[1, 2]",2301.10000,3.1,1.50,9223372036854775807,10001\n'
    )
    Path("2.csv").write_text('v,id,part,price,n,zip\n"[1, 2]",2301.12345,3.10,2,,02134\n')
    assert listed(nf.read(".")) == {
        "id": ["2301.10000", "2301.12345"],
        "part": ["3.1", "3.10"],
        "price": [1.5, 2],
        "n": [2**63 - 1, None],
        "zip": ["10001", "02134"],
    }


@pytest.mark.parametrize("mark", ",\t")
def test_spaces_in_a_token_are_kept(mark):
    Path("t.csv").write_text("token,x,y\n\n the,0.5,1.5\n \nthe ,2.5,3.5\n ,4.5,5.5\n".replace(",", mark))
    assert listed(nf.read("t.csv")) == {"token": [" the", "the ", " "]}


def test_hive_partitions_are_columns():
    table = pa.table(VECTORS | {"lang": ["a/b"] * 4 + ["en"] * 4 + [None] * 4, "year": [2020, 2021] * 6})
    pq.write_to_dataset(table, "set", partition_cols=["lang", "year"])
    for path in ("set", sorted(Path("set").rglob("*.parquet"))):
        found = nf.read(path)
        order = [X.tolist().index(row) for row in found.vectors.tolist()]
        assert listed(found) == table.drop_columns("v").take(order).to_pydict()


def test_sparks_csv():
    texts = ['say "hi", twice', "C:\\dir", 'ends in \\", or \\', '5"']
    cells = [r'"say \"hi\", twice"', r"C:\dir", r'"ends in \\\", or \\"', r'"5\""']
    Path("_SUCCESS").touch()
    Path("part-0.csv").touch()
    Path("part-1.csv").write_text("text,x,y\n" + "".join(f"{cell},0.5,1.5\n" for cell in cells))
    assert listed(nf.read(".")) == {"text": texts}


def test_hugging_face_folders():
    image = [{"bytes": b"\x89PNG  " * 50 + bytes([i]), "path": None} for i in range(N)]
    table = pa.table(
        VECTORS
        | {"image": image, "raw": [i["bytes"] for i in image], "caption": [f"cat {i}" for i in range(N)]}
    )
    Path("hub/data").mkdir(parents=True)
    pq.write_table(table, "hub/data/train-00000-of-00001.parquet")
    for name in ("data-00000-of-00001.arrow", "cache-0123abcd.arrow"):
        save_stream(table, f"saved/{name}")
    for name in ("hub/dataset_infos.json", "hub/README.md", "saved/state.json", "saved/dataset_info.json"):
        Path(name).write_text("{}")
    for name in ("hub", "saved"):
        np.testing.assert_array_equal(nf.read(name).vectors, X)
        assert mapped(name)["image"].to_pylist() == image
        assert json.loads(Path("out/report.json").read_text())["shown"]["text"] == "caption"


def test_an_arrow_stream_that_is_cut_between_batches():
    save_stream(pa.table(VECTORS), "t.arrow")
    whole = Path("t.arrow").read_bytes()
    Path("t.arrow").write_bytes(whole[: whole.rindex(b"\xff" * 4, 0, -8)])
    with pytest.raises(OSError, match="truncated"):
        nf.read("t.arrow")


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_word2vecs_binary_format(end):
    words = [f"é{i}" for i in range(N)]
    whole = b"12 3\n" + b"".join(
        f"{w} ".encode() + row.tobytes() + end for w, row in zip(words, X, strict=True)
    )
    Path("t.bin").write_bytes(whole)
    found = nf.read("t.bin")
    np.testing.assert_array_equal(found.vectors, X)
    assert listed(found) == {"word": words}
    for spoilt in (whole[:-3], whole + b"more"):
        Path("t.bin").write_bytes(spoilt)
        with pytest.raises(OSError, match="damaged"):
            nf.read("t.bin")


TOKENS = ['"', " the", "the", "a,b", "", '"', "3.1", "3.10", " ", "#", "NA", "=1"]
PAIRS = {"text": ["a b", None, "c"] * 4, "n": [1, None, 3] * 4}


@pytest.mark.parametrize(
    ("name", "contents", "expected"),
    [
        ("metadata.tsv", "\n".join(TOKENS) + "\n", {"metadata": [token or None for token in TOKENS]}),
        ("m.txt", "sentence\n" + "a, b; c\n" * N, None),
        ("m.csv", "title\n" + '"a, b"\n' * N, {"title": ["a, b"] * N}),
        ("m.csv", "text,n\n" + "a b,1\n,\nc,3\n" * 4, PAIRS),
        ("m.parquet", pd.DataFrame(PAIRS).to_parquet(), PAIRS),
    ],
    ids=range(5),
)
def test_metadata_is_joined_by_row(name, contents, expected):
    np.save("x.npy", X)
    Path(name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    assert mapped(f"x.npy --metadata {name}").to_pydict() == (expected or {"sentence": ["a, b; c"] * N})


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("m.csv", '"title"\n"1","a b"\n"2","c, d"\n', ["a b", "c, d"]),
        ("m.csv", '"title"\n"70","a b"\n"2","c"\n', ["a b", "c"]),
        ("m.csv", '"title"\n"1",1999\n"2",2001\n', [1999, 2001]),
        ("m.csv", 'My export\n"title"\n"1","a b"\n"2","c"\n', ["a b", "c"]),
        ("m.tsv", "title\n1\ta b\n2\tc\n", ["a b", "c"]),
    ],
    ids=["texts", "a subset", "numbers", "below a title", "no quotes"],
)
def test_one_column_of_metadata_from_r_keeps_its_name(name, text, values):
    Path(name).write_text(text)
    assert read_metadata(Path(name), 2, Request())["title"].to_pylist() == values


def test_metadata_in_another_order_is_refused(capsys):
    pq.write_table(pa.table(VECTORS | {"id": range(N)}), "t.parquet")
    pd.DataFrame({"id": range(N), "t": "a"})[::-1].to_csv("m.csv", index=False)
    assert main(["map", "t.parquet", "--metadata", "m.csv", "-o", "out"]) == 1
    assert "'id' in another order" in capsys.readouterr().err


def test_a_type_that_parquet_lacks_becomes_text():
    feather.write_feather(pa.table(VECTORS | {"span": [pa.MonthDayNano([1, 2, 3])] * N}), "t.feather")
    assert "months=1" in mapped("t.feather")["span"][0].as_py()


def test_metadata_of_another_length_is_refused(capsys):
    np.save("x.npy", X)
    Path("m.tsv").write_text("a\tb\n" + "c\td\n" * (N - 1))
    assert main(["map", "x.npy", "--metadata", "m.tsv", "-o", "out"]) == 1
    assert "11 rows, but there are 12 vectors. Say whether it has a header" in capsys.readouterr().err
    assert mapped("x.npy --metadata m.tsv --no-header")["column1"].to_pylist() == ["b"] + ["d"] * (N - 1)


@pytest.mark.parametrize("name", ["labels.txt", "labels.csv", "labels.parquet"])
def test_one_long_label_does_not_widen_the_rest(name):
    labels = pd.DataFrame({"label": ["x" * 1000] + ["ab", "cd"] * 10_000})
    labels.to_parquet(name) if "parquet" in name else labels.to_csv(name, index=False, header=False)
    np.save("x.npy", np.arange(len(labels), dtype=np.float32)[:, None])
    assert main(["neighbors", "x.npy", "-k", "1", "-o", "g.npz", "--device", "cpu"]) == 0
    tracemalloc.start()
    try:
        for out in ("out.parquet", "out.npz"):
            assert main(["propagate", "g.npz", name, "-o", out, "--device", "cpu"]) == 0
        assert tracemalloc.get_traced_memory()[1] < 15e6  # at the longest one's width, they take 80 MB
    finally:
        tracemalloc.stop()
    assert (
        pd.read_parquet("out.parquet").label.tolist()
        == np.load("out.npz")["labels"].tolist()
        == labels.label.tolist()
    )


@pytest.mark.parametrize(
    "places",
    [
        ("data/test-00000-of-00001.parquet", "data/train-00000-of-00001.parquet"),
        ("test/data-00000-of-00001.parquet", "train/data-00000-of-00001.parquet"),
        ("default/test/0000.parquet", "default/train/0000.parquet"),
        ("test.parquet", "train.parquet"),
    ],
)
def test_splits_are_named(places):
    for place, rows in zip(places, (slice(4), slice(4, N)), strict=True):
        Path("set", place).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(VECTORS)[rows], Path("set", place))
    assert listed(nf.read("set")) == {"split": ["test"] * 4 + ["train"] * (N - 4)}
    assert mapped("set")["split"].to_pylist() == ["test"] * 4 + ["train"] * (N - 4)
    assert listed(nf.read(Path("set", places[0]))) == {}


def test_splits_of_any_name_and_a_column_of_that_name():
    for split in ("easy", "hard"):
        save_stream(pa.table(VECTORS), f"saved/{split}/data-00000-of-00001.arrow")
        save_stream(pa.table(VECTORS | {"split": ["own"] * N}), f"hub/{split}-00000-of-00001.arrow")
    Path("saved/dataset_dict.json").write_text("{}")
    assert listed(nf.read("saved")) == {"split": ["easy"] * N + ["hard"] * N}
    assert listed(nf.read("hub")) == {"split": ["own"] * 2 * N}


def test_an_index_that_pandas_keeps_in_the_schema():
    table = pd.DataFrame(X, pd.RangeIndex(100, 100 + 2 * N, 2, name="year"), ["x", "y", "z"])
    table.to_parquet("t.parquet", row_group_size=5)
    found = nf.read("t.parquet")
    np.testing.assert_array_equal(found.vectors, X)
    assert listed(found) == {"year": table.index.tolist()}


def test_a_folder_of_metadata_keeps_its_partitions():
    np.save("x.npy", X)
    table = pd.DataFrame({"text": list("abcdefghijkl"), "lang": ["en"] * 5 + ["fr"] * 7})
    table.to_parquet("about", partition_cols=["lang"], index=False)
    assert mapped("x.npy --metadata about").to_pydict() == table.to_dict("list")


def test_vectors_between_other_columns_give_the_results_of_an_array():
    np.save("x.npy", X.astype(np.float64))
    pd.DataFrame(X.astype(np.float64)).add_prefix("e").assign(text="a").to_csv("t.csv")
    assert nf.read("t.csv").vectors.flags.c_contiguous
    for name in ("x.npy", "t.csv"):
        assert main(["map", name, "-o", name[0], "--index", "--device", "cpu"]) == 0
    for result in ("map.npy", "clusters.npy"):
        assert Path("t", result).read_bytes() == Path("x", result).read_bytes()
    np.testing.assert_array_equal(nf.load("t/index.nf").search(X, 3), nf.load("x/index.nf").search(X, 3))
