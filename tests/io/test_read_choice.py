"""The vectors are chosen from all of a table, and no other columns stand in for them."""

import json
from base64 import b64encode
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nearfield as nf
from nearfield._cli import main

N = 700  # more than one batch of JSON
X = np.random.default_rng(0).integers(-400, 400, (N, 8)) / 8 + 1 / 16
SERIES = pd.DataFrame(X, columns=[f"e{i}" for i in range(8)])
DECOYS = {"price": X[:, 0] + 100, "rating": X[:, 1] + 100}
WRITERS = {
    "parquet": lambda table, path: table.to_parquet(path),
    "feather": lambda table, path: table.to_feather(path),
    "csv": lambda table, path: table.to_csv(path, index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}
every_format = pytest.mark.parametrize("suffix", WRITERS)
pytestmark = pytest.mark.usefixtures("folder")


def read(suffix, columns, **how):
    WRITERS[suffix](pd.DataFrame(columns), f"t.{suffix}")
    return nf.read(f"t.{suffix}", **how)


def read_lines(name, line, header="", **how):
    """`line` has {i} for the row's number, and {0}, {1} and so on for its values."""
    Path(name).write_text(header + "".join(line.format(*row, i=i) + "\n" for i, row in enumerate(X)))
    return nf.read(name, **how)


def values(mark):
    return mark.join(f"{{{place}}}" for place in range(8))


@pytest.mark.parametrize("name", ["t.tsv", "t.csv", "t.txt"])
@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("outer", "cell"),
    [
        ("\t", f"[{values(', ')}]"),
        (";", f"[{values(',')}]"),
        ("|", f"({values(', ')})"),
        (";", values("|")),
        ("\t", values(",")),
        ("\t", values(" ")),
        (",", values(" ")),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("prefix", ["doc", ""])
def test_a_list_within_a_cell_loses_nothing(name, has_header, outer, cell, prefix):
    found = read_lines(name, f"{prefix}{{i}}{outer}{cell}", f"id{outer}embedding\n" * has_header)
    np.testing.assert_array_equal(found.vectors, X)
    assert [list(map(str, c)) for c in found.columns.values()] == [[f"{prefix}{i}" for i in range(N)]]


@pytest.mark.parametrize(
    "line", ["doc{i} " + values(","), "{i}:" + values(","), "{i}," + values(";"), f"d{{i}},[{values(',')}]"]
)
def test_a_value_that_is_joined_to_other_text_is_not_left_out(line):
    with pytest.raises(ValueError, match="joined to other text"):
        read_lines("t.csv", line)


@every_format
@pytest.mark.parametrize(("name", "gap"), [("embedding", 200), ("e", 600), ("embedding", N)])
def test_vectors_with_gaps_are_refused(suffix, name, gap):
    with pytest.raises(ValueError, match=rf"(row 1|line 2): column '{name}' is empty|is empty from row 1"):
        read(suffix, DECOYS | {name: [None] * gap + X[gap:].tolist()})


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_vectors_that_are_mostly_error_messages_are_refused(suffix):
    with pytest.raises(ValueError, match="'e' seems meant for the vectors"):
        read(suffix, DECOYS | {"e": ["timed out"] * 600 + X[600:].tolist()})


@pytest.mark.parametrize(
    "column",
    [
        {"embedding": [row.tobytes() for row in X]},
        {"emb_blob": [row.tobytes() for row in X]},
        {"reply": [{"v": row} for row in X.tolist()]},
    ],
    ids=range(3),
)
def test_vectors_in_an_unknown_form_are_refused(column):
    with pytest.raises(ValueError, match="seems meant for the vectors"):
        read("parquet", DECOYS | column)
    assert read("parquet", DECOYS | column, column="price,rating").vectors.shape == (N, 2)


@every_format
@pytest.mark.parametrize(("width", "scale"), [(24, 1), (100, 50), (384, 0.05)])
def test_base64_is_taken_for_vectors_only_if_it_holds_floats(suffix, width, scale):
    rng = np.random.default_rng(0)
    rows = (scale * rng.standard_normal((N, width))).astype(np.float32)
    with pytest.raises(ValueError, match="'e' seems meant for the vectors"):
        read(suffix, DECOYS | {"e": [b64encode(row.tobytes()).decode() for row in rows]})
    others = {
        "signature": [b64encode(rng.bytes(4 * width)).decode() for _ in rows],
        "digest": [rng.bytes(64).hex().upper() for _ in rows],
    }
    assert read(suffix, DECOYS | others).feature_names == read(suffix, DECOYS).feature_names


def test_vectors_that_only_a_later_file_has_are_refused():
    WRITERS["jsonl"](pd.DataFrame(DECOYS), "1.jsonl")
    WRITERS["jsonl"](pd.DataFrame(DECOYS | {"v": X.tolist()}), "2.jsonl")
    with pytest.raises(ValueError, match=r"2.jsonl .* 'v'"):
        nf.read(".")


@every_format
@pytest.mark.parametrize("gap", [200, N])
def test_a_column_of_a_series_with_gaps_is_refused(suffix, gap):
    with pytest.raises(ValueError, match=r"(row 1|line 2): column 'e3' is empty"):
        read(suffix, SERIES.assign(e3=SERIES.e3.where(SERIES.index >= gap)))


@every_format
def test_fractions_far_down_count(suffix):
    table = SERIES.set_axis(list("abcdefgh"), axis=1)
    table["a"] = pd.Series([*range(600), *X[600:, 0]], dtype=object if suffix == "csv" else float)
    np.testing.assert_array_equal(read(suffix, table).vectors, table.to_numpy(float))


@every_format
def test_fractions_are_not_taken_for_ids_by_their_name(suffix):
    names = ["NO", "heat_index", "ozone", "key", "wind_class", "row", "rain", "sun"]
    found = read(suffix, SERIES.set_axis(names, axis=1).assign(index=range(N), target=X[:, 0]))
    np.testing.assert_array_equal(found.vectors, X)
    assert found.feature_names == tuple(names)


@every_format
def test_a_batch_of_one_is_a_vector_and_token_ids_are_not(suffix):
    tokens = {"input_ids": [[1, 2, 3]] * N, "attention_mask": [[1, 1, 0]] * N}
    found = read(suffix, tokens | {"e": X[:, None].tolist()})
    np.testing.assert_array_equal(found.vectors, X)
    assert (list(found.columns), found.feature_names) == (list(tokens), None)
    with pytest.raises(ValueError, match="column 'e'"):
        read(suffix, tokens | {"e": X.reshape(N, 2, 4).tolist()})
    with pytest.raises(ValueError, match="only of ids"):
        read(suffix, tokens | DECOYS)


@every_format
def test_two_plausible_readings_are_listed(suffix):
    with pytest.raises(ValueError, match=r"'box' \(4 values\), 'e0:e7'"):
        read(suffix, SERIES.assign(box=X[:, :4].tolist()))
    with pytest.raises(ValueError, match=r"'place' \(2 values\), 'a:h'"):
        read(suffix, SERIES.set_axis(list("abcdefgh"), axis=1).assign(place="(40.7, -74.1)"))
    ragged = [row[: 5 + i % 4] for i, row in enumerate(X.tolist())]
    with pytest.raises(ValueError, match=r"'box' \(4 values\), 'e' \(5 values\)"):
        read(suffix, {"box": X[:, :4].tolist(), "e": ragged})
    found = read(suffix, {"tags": [[7] * (1 + i % 3) for i in range(N)], "e": X.tolist()})
    np.testing.assert_array_equal(found.vectors, X)


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_sparks_vectors(suffix):
    def read_cells():
        pq.write_table(pa.table(DECOYS | {"features": cells}), "t.parquet")
        rows = ({"price": 0.5, "features": {k: v for k, v in c.items() if v is not None}} for c in cells)
        Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return nf.read(f"t.{suffix}")

    expected = X.copy()
    expected[::3, [0, 2, 3, 4, 6, 7]] = 0
    cells = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    cells[::3] = [{"type": 0, "size": 8, "indices": [1, 5], "values": row} for row in X[::3, [1, 5]].tolist()]
    np.testing.assert_array_equal(read_cells().vectors, expected)
    cells[3]["indices"] = [1, 8]
    with pytest.raises(ValueError, match="row 4: column 'features'"):
        read_cells()


@pytest.mark.parametrize("orient", [None, "split", "index", "table", "records"])
@pytest.mark.parametrize("layout", ["lists", "series"])
@pytest.mark.parametrize("index", [None, [f"doc{i}" for i in range(N)]], ids=["counted", "named"])
def test_pandas_json(orient, layout, index):
    table = pd.DataFrame({"v": X.tolist()}) if layout == "lists" else SERIES.copy()
    table.index = index or table.index
    for frame in (table, table.assign(text="a")):
        frame.to_json("t.json", orient=orient, indent=len(frame.columns) % 2)
        found = nf.read("t.json")
        np.testing.assert_array_equal(found.vectors, X)
        assert not index or orient == "records" or index in [c.tolist() for c in found.columns.values()]


@pytest.mark.parametrize("orient", [None, "split", "values"])
def test_pandas_json_of_a_bare_matrix(orient):
    pd.DataFrame(X).to_json("t.json", orient=orient)
    np.testing.assert_array_equal(nf.read("t.json").vectors, X)


def test_json_that_may_be_transposed_is_refused():
    pd.DataFrame(X).to_json("t.json", orient="index")
    with pytest.raises(ValueError, match="or the reverse"):
        nf.read("t.json")


@pytest.mark.parametrize("index", [True, False])
def test_a_repeated_header_is_skipped(index):
    for half in (SERIES[:300], SERIES[300:]):
        half.to_csv("t.csv", mode="a", index=index)
        half.set_axis(range(8), axis=1).to_csv("numbered.csv", mode="a", index=index)
    found = nf.read("t.csv")
    np.testing.assert_array_equal(found.vectors, X)
    assert "line 302 and any like it repeat the header" in found.notes[0]
    np.testing.assert_array_equal(nf.read("numbered.csv").vectors, X)


def test_a_label_among_bare_pixels_is_not_taken_for_one():
    pixels = np.random.default_rng(0).integers(0, 256, (N, 16))
    pixels[:, 0] = np.arange(N) == 5
    np.savetxt("t.csv", pixels, "%d", ",")
    np.testing.assert_array_equal(nf.read("t.csv").vectors, pixels)
    np.savetxt("t.csv", np.c_[np.arange(N) % 10, pixels], "%d", ",")
    with pytest.raises(ValueError, match=r"ids or labels, in 'column0'.* 'column1:column16'"):
        nf.read("t.csv")


@pytest.mark.parametrize("text", ["7\t1,2,3\n9\t3,4,5\n", "7 1,2,3\n9 3,4,5\n", "7\tAAAA\n9\tAACA\n"])
def test_ids_do_not_stand_in_for_a_short_list(text):
    Path("t.txt").write_text(text)
    with pytest.raises(ValueError, match="--column"):
        nf.read("t.txt")


def test_decimal_ids_are_not_measurements():
    with pytest.raises(ValueError, match="ids or labels, in 'serial'"):
        read("parquet", DECOYS | {"serial": [Decimal(10**18 + i) for i in range(N)]})


def test_a_json_document_of_lists():
    Path("t.json").write_text(json.dumps({"ids": list(range(N)), "embeddings": X.tolist(), "model": "m"}))
    np.testing.assert_array_equal(nf.read("t.json").vectors, X)


def test_rising_numbers_above_the_rows_need_a_word():
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_lines("t.csv", values(","), "400,410,425,430,470,500,510,600\n")
    np.testing.assert_array_equal(nf.read("t.csv", header=True).vectors, X)
    assert nf.read("t.csv", header=False).vectors[0, 0] == 400


def test_the_options_are_passed_on():
    above = "a:b\nmade in 2024:1:2\n" + "é:" + ":".join("abcdefgh") + "\n"
    read_lines("t.csv", "ü{i}:" + values(":"), above, delimiter=":", skip=2)
    Path("t.dat").write_bytes(Path("t.csv").read_text().encode("cp1252"))
    found = nf.read("t.dat", delimiter=":", skip=2, header=True, encoding="cp1252")
    np.testing.assert_array_equal(found.vectors, X)
    assert found.columns["é"][1] == "ü1"
    for name, value in {"delimiter": "::", "skip": -1, "header": 0, "encoding": "morse"}.items():
        with pytest.raises(ValueError, match=f"{name} is"):
            nf.read("t.csv", **{name: value})


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 1)])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "word,x,y\na,0.5,1\né,2,3.5\n"),
        ("t.vec", "2 2\na 0.5 1\né 2 3.5\n"),
        ("t.jsonl", '{"word": "a", "v": [0.5, 1]}\n\n{"word": "é", "v": [2, 3.5]}\n'),
    ],
    ids=["csv", "vec", "jsonl"],
)
def test_other_encodings(name, text, encoding, line):
    Path(name).write_text(text, encoding)
    with pytest.raises(ValueError, match=f"{name}, line {line}: .*--encoding"):
        nf.read(name)
    found = nf.read(name, encoding=encoding)
    assert (found.vectors.tolist(), found.columns["word"].tolist()) == ([[0.5, 1], [2, 3.5]], ["a", "é"])


@pytest.mark.parametrize("command", ["index t.csv -o out/index.nf", "map t.csv --index -o out"])
def test_queries_are_matched_to_the_index_by_name(command, capsys):
    def run(line):
        return main([*line.split(), "--device", "cpu"])

    SERIES.to_csv("t.csv")
    SERIES[SERIES.columns[::-1]].to_parquet("reversed.parquet")
    SERIES.to_csv("bare.csv", header=False, index=False)
    SERIES.rename(columns={"e7": "e8"}).to_csv("other.csv")
    assert run(command) == 0
    for name in ("reversed.parquet", "bare.csv"):
        assert run(f"search out/index.nf {name} -k 1 --recall 1 -o found.npz") == 0
        assert np.load("found.npz")["indices"].ravel().tolist() == list(range(N))
    assert run("search out/index.nf other.csv -k 1") == 1
    assert "it lacks 'e7'" in capsys.readouterr().err
