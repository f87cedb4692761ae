"""Tables and word vectors, as other programs write them and as people save them."""

import gzip
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearfield as nf
from nearfield._io.readers import csv

X = np.random.default_rng(0).integers(-400, 400, (6, 4)) / 8 + 1 / 16  # exact in float32 and in text
TEXT = ["# one", 'a "quote", a comma', "two\nlines", "кот", "x; y", "007"]
CLEAN = "name,x,y,z\na,0.5,1.25,-2.5\nb,3.5,4.5,5.5\nc,6.5,-7.5,8.5\n"
CLEAN_ROWS = [[0.5, 1.25, -2.5], [3.5, 4.5, 5.5], [6.5, -7.5, 8.5]]
WRITERS = {
    "parquet": lambda table, path: table.to_parquet(path),
    "csv": lambda table, path: table.to_csv(path),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "TSV": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "json": lambda table, path: table.to_json(path, orient="records"),
}


pytestmark = pytest.mark.usefixtures("folder")


def read(name, text, **how):
    with open(name, "wb") as file:
        file.write(text if isinstance(text, bytes) else text.encode())
    return nf.read(name, **how)


@pytest.mark.parametrize("layout", ["lists", "lists of scalars", "arrays", "columns"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_what_pandas_writes(suffix, layout):
    vectors = {
        "lists": {"v": X.tolist()},
        "lists of scalars": {"v": [list(row) for row in X]},
        "arrays": {"v": list(X)},
        "columns": dict(zip("abcd", X.T, strict=True)),
    }
    others = {"id": [9, 4, 7, 1, 0, 3], "text": TEXT, "label": [0.5, None, 1, 2, 3, 4]}
    WRITERS[suffix](pd.DataFrame(others | vectors[layout]), f"t.{suffix}")
    found = nf.read(f"t.{suffix}")
    np.testing.assert_array_equal(found.vectors, X)
    assert {name: found.columns[name].tolist() for name in others} == others
    assert ("'a,b,c,d'" if layout == "columns" else "'v'") in found.notes[0]
    assert os.listdir() == [f"t.{suffix}"]


@pytest.mark.parametrize("how", [{}, {"index": False}, {"header": False}, {"header": False, "index": False}])
def test_pandas_numbers_for_rows_and_columns_stay_out(how):
    pd.DataFrame(X).to_csv("t.csv", **how)
    np.testing.assert_array_equal(nf.read("t.csv").vectors, X)


@pytest.mark.parametrize("how", [{}, {"header": "a b c d"}, {"delimiter": ","}, {"delimiter": ", "}])
@pytest.mark.parametrize("name", ["t.csv", "t.txt"])
def test_what_numpy_writes(name, how):
    np.savetxt(name, X, **how)
    np.testing.assert_array_equal(nf.read(name).vectors, X)


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": SEMICOLONS,
    "decimal commas and no header": "".join(line[2:] + "\n" for line in SEMICOLONS.splitlines()[1:]),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "doubled CR": CLEAN.replace("\n", "\r\r\n"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + " \n",
    "empty rows": CLEAN.replace("\nb", "\n,,,\nb") + ",,,\n",
    "title": "My export\n\n" + CLEAN,
    "padded title": "My export, 2024,,\n" + CLEAN,
    "joined files": CLEAN.replace("name", '"name"').replace("\nb", '\n\ufeff"name",x,y,z\nb'),
    "falling numbers as names": CLEAN.replace("x,y,z", "420,410,400"),
    "spaces": CLEAN.replace(",", ", "),
    "R's row names": CLEAN.removeprefix("name,"),
    "last delimiter": CLEAN.replace("\n", ",\n"),
    "numbers as names": CLEAN.replace("x,y,z", "400,410,420"),
    "no last line end": CLEAN.strip(),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_result(form):
    found = read("t.csv", SAVED[form])
    assert found.vectors.tolist() == CLEAN_ROWS
    assert [c.tolist() for c in found.columns.values()] == ([] if "no header" in form else [["a", "b", "c"]])


def test_a_title_above_two_columns_of_numbers_is_no_header():
    found = read("t.csv", "My export\n7,2\n3,5\n9,1\n")
    assert found.vectors.tolist() == [[7, 2], [3, 5], [9, 1]]
    assert "line 1 is taken as a title" in str(found.notes)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", CLEAN.replace(",1.25", ""), "line 2: 3 cells, but the table has 4"),
        ("t.csv", CLEAN.replace("4.5", "4.5,1"), "line 3: 5 cells, but the table has 4"),
        ("t.csv", "1.5,2.5\n1.5,2.5,3.5\n1.5,2.5,3.5\n", "line 1: 2 cells"),
        ("t.csv", "Title\n\n" + CLEAN.replace("4.5", ""), "line 5: column 'y' is empty"),
        ("t.csv", CLEAN.replace("4.5", "four"), "line 3: column 'y' holds 'four'"),
        ("t.csv", CLEAN.replace("4.5", "nan"), "line 3: column 'y' holds 'nan'"),
        ("t.csv", CLEAN.replace("4.5", '"4,500"'), "line 3: .* '4,500', which is ambiguous"),
        ("t.csv", SEMICOLONS.replace("4,5", "4.500"), "line 3: .* '4.500', which is ambiguous"),
        ("t.csv", CLEAN.replace("b", '"b'), "line 3: a quote"),
        ("t.csv", CLEAN.replace("b", "é").encode("latin-1"), "not UTF-8"),
        ("t.csv", "x,y\n", "no rows"),
        ("t.csv", CLEAN + "Total,10.5,-1.75,11.5\n", "line 5: this row is the total"),
        ("t.csv", "id,text\n1,a\n", "no numeric ones but ids or labels: 'id', 'text'"),
        ("t.csv", 'v\n"[1, 2]"\n"[1]"\n"[3, 4]"\n', "line 3: column 'v' has 1 values, but .* 2"),
        ("t.csv", "t,v\na,[0.1 0.2 ... 0.9]\n", "line 2: .* NumPy shortens"),
        ("t.jsonl", '{"v": [1, 2]}\n{"v": [1, null]}\n', "row 2: column 'v' .* value 2"),
        ("t.jsonl", '{"v": [1, 2]}\n{"w": 1}\n', "row 2: column 'v' is empty"),
        ("t.jsonl", '{"v": [1, 2], "w": [3]}\n', r"several .* 'v' \(2 values\), 'w' \(1 values\).*--column"),
        ("t.csv", "x,y,digit\n0.5,1.5,7\n1.5,2.5,3\n", "ids or labels, in 'digit'.*: 'x,y' or 'x,y,digit'"),
        ("t.csv", "a1,a2,a3,b1,b2,b3\n.1,.2,.3,.4,.5,.6\n", "'a1,a2,a3' or 'b1,b2,b3'"),
        ("t.txt", "a 1 2\nb 3\nc 5 6\nd 7 8\n", "line 2: 1 values, but .* 2"),
        ("t.txt", "a 1 2\nb 3 4 5\nc 5 6\nd 7 8\n", "line 2: 3 values, but .* 2"),
        ("t.csv", "a,,\nb,1.5,2.5\nc,2.5,3.5\n", "line 1: column 'column1' is empty"),
        ("t.csv", "a,NA,NA\nb,1.5,2.5\nc,2.5,3.5\n", "line 1: column 'column1' holds 'NA'"),
        ("t.csv", ",x,y\na,NA,NA\nb,1.5,2.5\n", "line 2: column 'x' holds 'NA'"),
        ("t.jsonl", '{"n": 5, "data": {"v": [1, 2]}}\n', "only one of numbers, 'n'"),
        ("t.txt", "a 0,1 0,3\nb 0,4 0,2\n", "line 2: '0,2' may have a decimal comma"),
        ("t.txt", "x y label\n0.1 0.3 1\n0.4 0.2 2\n", "ids or labels among its numbers, in 'label'"),
        ("t.vec", "3 2\na 1 2\nb 3 4\n", "2 rows, but its first line promises 3"),
    ],
    ids=lambda value: "",
)
def test_faults_are_named(name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read(name, text)


@pytest.mark.parametrize(("row", "message"), [("1.5,", "column 'y' is empty"), ("1.5", "1 cell, but")])
def test_a_fault_far_down_is_named_by_its_line(row, message, monkeypatch):
    monkeypatch.setattr(csv, "BATCH_VALUES", 1000)
    with pytest.raises(ValueError, match=f"line 5002: {message}"):
        read("t.csv", "x,y\n" + "1.5,2.5\n" * 5000 + row + "\n1.5,2.5\n")


def test_blocks_keep_their_order_and_late_fractions():
    rows = [[i, i + (i > 25_000) / 2] for i in range(30_000)]
    found = read("t.jsonl", "".join(f'{{"n": {a}, "v": [{a}, {b:g}]}}\n' for a, b in rows))
    assert found.vectors.tolist() == rows
    assert found.columns["n"].tolist() == list(range(30_000))


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv.gz"])
def test_truncated_tables(suffix, folder):
    WRITERS[suffix](pd.DataFrame({"v": X.tolist()}), f"t.{suffix}")
    with pytest.raises(OSError, match=f"t.{suffix}"):
        read(f"t.{suffix}", (folder / f"t.{suffix}").read_bytes()[:-9])


@pytest.mark.parametrize(
    ("column", "places"), [("X,z", [0, 2]), (["z", "x"], [2, 0]), ("y:z", [1, 2]), ("y", [1])], ids=str
)
def test_columns_are_picked(column, places):
    found = read("t.csv", CLEAN, column=column)
    np.testing.assert_array_equal(found.vectors, np.array(CLEAN_ROWS)[:, places])
    assert len(found.columns) == 4 - len(places)


def test_an_absent_column_gets_the_choices():
    with pytest.raises(ValueError, match=r"no column 'w'\. Its columns are 'name', 'x', 'y', 'z'"):
        read("t.csv", CLEAN, column="x,w")


def test_a_column_with_no_values_is_left_out_aloud():
    found = read("t.csv", "x,y,remark\n1.5,2.5,\n3.5,4.5,\n")
    assert found.vectors.shape == (2, 2)
    assert "not in the vectors: 'remark'" in found.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        "0,5;a;1\n0,25;b;2,5\n",
        "0,5\ta\t1\n0,25\tb\t2,5\n",
        'tags,x,y\n"1,2",0.5,1\na,0.25,2.5\n',
        'n,v\n5,"{0.5,1}"\n7,"{0.25,2.5}"\n',
    ],
    ids=["semicolons", "tabs", "text", "PostgreSQL"],
)
def test_commas_are_told_apart(text):
    assert read("t.csv", text).vectors.tolist() == [[0.5, 1], [0.25, 2.5]]


def test_numbers_in_a_list_may_be_quoted():
    assert read("t.jsonl", '{"v": ["0.5", "-1"]}\n').vectors.tolist() == [[0.5, -1]]


def test_json_may_have_last_commas():
    found = read("t.jsonl", '{"v": [0.5, -1,], "t": "a,]",}\n')
    assert (found.vectors.tolist(), found.columns["t"].tolist()) == ([[0.5, -1]], ["a,]"])


def test_a_space_after_each_delimiter_is_no_part_of_a_cell():
    assert read("t.csv", 'n, t, v\n1, a, "[1,2]"\n2, b,"[3,4]"\n').columns["t"].tolist() == ["a", "b"]
    assert read("t.csv", 'n,t,v\n1, a,"[1,2]"\n2, b,"[3,4]"\n').columns["t"].tolist() == [" a", " b"]


def test_json_may_begin_with_any_amount_of_space():
    assert read("t.json", "[" + " " * 100 + '{"v": [0.5, -1]}]').vectors.tolist() == [[0.5, -1]]


def test_a_numbered_series_leaves_other_numbers_out():
    found = read("t.csv", "price,e0,e1,e2,year\n9.5,.5,1,2,1999\n7.5,3,4,5,2001\n")
    assert found.vectors.tolist() == [[0.5, 1, 2], [3, 4, 5]]
    assert "not in the vectors: 'price', 'year'" in found.notes[1]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_names_stay_text(suffix, folder):
    vectors, other = 'v"); DROP TABLE t; --', "it's *, a:b"
    for name, rows in [("t1", X + 1), ("t[1]*'?", X)]:
        WRITERS[suffix](pd.DataFrame({other: TEXT, vectors: rows.tolist()}), f"plain.{suffix}")
        os.renames(f"plain.{suffix}", f"s3:/year=1/{name}.{suffix}")
    found = nf.read(f"s3://year=1/t[1]*'?.{suffix}", column=vectors)
    np.testing.assert_array_equal(found.vectors, X)
    assert found.columns[other].tolist() == TEXT
    assert "year" not in found.columns


def test_columns_load_from_any_folder_and_pickle(monkeypatch):
    found = read("t.csv", CLEAN)
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(found)).columns["name"].tolist() == ["a", "b", "c"]


@settings(max_examples=15)
@given(
    text=st.lists(
        st.text(st.sampled_from("ab,;\t\"\n #é'1."), max_size=6).map("x{}x".format), min_size=6, max_size=6
    ),
    sep=st.sampled_from(",;\t"),
    end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_text_comes_along(text, sep, end):
    table = pd.DataFrame({"text": text} | dict(zip("abcd", X.T, strict=True)))
    table.to_csv("t.csv", sep=sep, lineterminator=end, decimal="," if sep == ";" else ".", index=False)
    found = nf.read("t.csv")
    np.testing.assert_array_equal(found.vectors, X)
    assert found.columns["text"].tolist() == text


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.txt", 'the 0.5 1\n" 2 3\n1990 4 5\n', ["the", '"', "1990"]),
        ("t.txt", "\ufeff, 0.5 1\r\n\r\n. . . 2 3\r\n\xa0 4 5\r\n", [",", ". . .", "\xa0"]),
        ("t.vec", "3 2\n# 0.5 1 \nnan 2 3 \nc 4 5 \n", ["#", "nan", "c"]),
        ("t.txt.gz", gzip.compress(b"My words\na 0.5 1\nb 2 3\nc 4 5\n"), ["a", "b", "c"]),
        ("t.txt", "7 0.5 1\n2 2 3\n5 4 5\n", ["7", "2", "5"]),
        ("t.txt", "# x y\n5.0e-01 1.0\n2.0 3.0\n4.0 5.0\n", []),
        ("t.txt", "0.5\t1.0\n2.0\t3.0\n4.0\t5.0\n", []),
    ],
    ids=range(7),
)
def test_word_vectors(name, text, words):
    found = read(name, text)
    assert found.vectors.tolist() == [[0.5, 1], [2, 3], [4, 5]]
    assert list(found.columns.get("word", [])) == words


@pytest.mark.parametrize("header", ["# e0,e1,e2,e3", "e,e.1,e.2,e.3", "e,e,e,e"])
def test_a_series_whose_first_name_differs(header):
    np.savetxt("t.csv", X, delimiter=",", header=header, comments="")
    np.testing.assert_array_equal(nf.read("t.csv").vectors, X)


@pytest.mark.parametrize("index", [False, True])
def test_two_levels_of_names(index):
    pd.DataFrame(X, columns=pd.MultiIndex.from_product([["e"], range(4)])).to_csv("t.csv", index=index)
    with pytest.raises(ValueError, match=r"line 2: .*second level.*--skip 1"):
        nf.read("t.csv")
    np.testing.assert_array_equal(nf.read("t.csv", header=True, skip=1).vectors, X)


@pytest.mark.parametrize("delimiter", [",", "\t", "¦"])
def test_quotes_anywhere_in_long_lines(delimiter):
    long = f"ÿ{delimiter}" * 150
    texts = [long, f"{long}\n{long}\r\n{long}", f'"{long}', f'{long}"\n{long}.', "plain" * 50, "a"]
    table = pd.DataFrame(X).add_prefix("e").assign(after=texts[::-1])
    table.insert(0, "before", texts)
    table.to_csv("t.csv", sep=delimiter, index=False)
    found = nf.read("t.csv", delimiter=delimiter)
    np.testing.assert_array_equal(found.vectors, X)
    assert (found.columns["before"].tolist(), found.columns["after"].tolist()) == (texts, texts[::-1])


@pytest.mark.parametrize(
    ("name", "quote", "rows"),
    [
        ("t.txt", '"', ["Mazda RX4", "Valiant", "a, b", "Merc 240D", "7", "Fiat 128"]),
        ("t.csv", '"', "123456"),
        ("t.csv", '"', "uvwxyz"),
        ("t.csv", "", "uvwxyz"),
        ("t.csv", "", "123456"),
    ],
)
def test_spaces_separate_a_table_from_r(name, quote, rows):
    lines = [[f"{quote}V{j}{quote}" for j in range(1, 5)]]
    lines += [[f"{quote}{row}{quote}", *map(str, values)] for row, values in zip(rows, X, strict=True)]
    with open(name, "w") as file:
        file.writelines(" ".join(cells) + "\n" for cells in lines)
    found = nf.read(name)
    np.testing.assert_array_equal(found.vectors, X)
    assert [list(map(str, column)) for column in found.columns.values()] == [list(rows)]


def test_spaces_separate_ids_from_the_vectors_of_a_csv_file():
    pd.DataFrame(X).add_prefix("e").rename_axis("id").to_csv("t.csv", sep=" ")
    np.testing.assert_array_equal(nf.read("t.csv").vectors, X)


@pytest.mark.parametrize("form", ["%.4f", "%-10.4f"])
@pytest.mark.parametrize(
    ("name", "header"),
    [("t.csv", "w x y z"), ("t.txt", '"w" "x" "y" "z"'), ("t.csv", "Some document label embeddings")],
)
def test_a_heading_costs_spaced_numbers_no_column(header, form, name):
    np.savetxt(name, X, form, header=header, comments="")
    np.testing.assert_array_equal(nf.read(name).vectors, X)
