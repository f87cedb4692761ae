"""The index and search commands with a file's own ids, appending, and showing the rows found."""

import csv
import ctypes
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearfield as nf
from nearfield._binding import abi
from nearfield._cli import main
from nearfield._io.container import file_call
from nearfield._io.output import staged
from reference import distances, normal

X = normal(50, 4)
TITLES = ["=1+1\x1b[2J", *(f"title number {row}." for row in range(1, 50))]
IDS = {
    "numbers": [10**12 - 3 * row for row in range(50)],
    "text": ["@me", *(f"{row:03}" for row in range(1, 50))],
}
NEAREST = distances(X, X[:3]).argsort()[:, :4].ravel()
SEARCH = "search it.nf queries.npy -k 4 --recall 1"


@pytest.fixture(autouse=True)
def queries(folder):
    np.save("queries.npy", X[:3])


def write(name, ids, rows=slice(None)):
    """In a CSV file, the ids stand among the vectors' columns, under a name that does not give them away."""
    table = pd.DataFrame({"sku": ids, "title": TITLES, "=rank": [f"r{row}" for row in range(50)]})
    if name.endswith(".csv"):
        table.join(pd.DataFrame(X, columns=list("abcd")))[rows].to_csv(name, index=False)
    else:
        table.assign(vector=list(X))[rows].to_parquet(name, index=False)


def run(line, device="cpu"):
    try:
        return main([*line.split(), *["--device", device] * (not line.startswith("info"))])
    except SystemExit as refusal:
        return refusal.code


def printed(line, capsys):
    capsys.readouterr()
    assert run(line) == 0
    header, *lines = csv.reader(capsys.readouterr().out.splitlines(), delimiter="\t")
    return dict(zip(header, map(list, zip(*lines, strict=True)), strict=True))


def test_a_lone_query_may_be_1d(capsys):
    nf.Index(X, device="cpu").save("it.nf")
    np.save("queries.npy", X[0])
    assert printed(SEARCH, capsys)["id"] == list(map(str, NEAREST[:4]))
    assert run("index queries.npy -o other.nf") == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("kind", IDS)
def test_ids_and_texts_are_kept_through_an_append(kind, suffix, plain_device):
    write(f"first.{suffix}", IDS[kind], slice(0, None, 2))
    write(f"more.{suffix}", IDS[kind], slice(1, None, 2))
    assert run(f"index first.{suffix} --id SKU --text title --bits 2 -o it.nf", plain_device) == 0
    assert run(f"index more.{suffix} --append -o it.nf", plain_device) == 0
    index = nf.load("it.nf")
    assert (index.ids.tolist(), index.bits) == (sorted(IDS[kind]), 2)
    np.testing.assert_allclose(index.get(IDS[kind]), X, 1e-6)

    expected = [IDS[kind][row] for row in NEAREST]
    assert run(f"{SEARCH} -o found.npz") == 0
    assert np.load("found.npz")["indices"].ravel().tolist() == expected
    assert run(f"{SEARCH} -o found.parquet") == 0
    found = pd.read_parquet("found.parquet")
    assert (list(found["id"]), list(found["text"])) == (expected, [TITLES[row] for row in NEAREST])
    assert run(f"{SEARCH} --show more.{suffix} --show first.{suffix} -o found.parquet") == 0
    found = pd.read_parquet("found.parquet")
    assert list(found) == ["query", "rank", "id", "distance", "title", "=rank"]
    assert list(found["=rank"]) == [f"r{row}" for row in NEAREST]


@pytest.mark.parametrize("spelling", ["{}.10", "{}.0", "{}e5", "0{}", "-{}"])
def test_ids_that_look_like_numbers_stay_as_typed(spelling):
    ids = list(map(spelling.format, range(50)))
    write("first.csv", ids, slice(30))
    write("more.csv", ids, slice(30, None))
    assert run("index first.csv --id SKU -o it.nf") == run("index more.csv --append -o it.nf") == 0
    assert sorted(nf.load("it.nf").ids) == sorted(ids)
    assert run(f"{SEARCH} --show first.csv --show more.csv -o found.parquet") == 0
    assert list(pd.read_parquet("found.parquet")["title"]) == [TITLES[row] for row in NEAREST]


@pytest.mark.parametrize("table", ["sku\n1.10\n2.50\n3.0\n", "sku,title\n1.10,a\n2.50,b\n3.0,c\n"])
def test_ids_in_metadata_stay_as_typed(table):
    Path("about.csv").write_text(table)
    assert run("index queries.npy --metadata about.csv --id sku -o it.nf") == 0
    assert nf.load("it.nf").ids.tolist() == ["1.10", "2.50", "3.0"]


def test_the_indexed_file_serves_as_queries(capsys):
    write("all.csv", IDS["numbers"])
    assert run("index all.csv --id sku -o it.nf") == 0
    assert printed("search it.nf all.csv -k 1 --recall 1", capsys)["id"] == list(map(str, IDS["numbers"]))


def test_queries_with_no_header_keep_their_first_column(capsys):
    np.savetxt("all.csv", np.c_[np.arange(50) * 7, X], ["%d", *["%f"] * 4], ",")
    np.savetxt("bare.csv", X[:3], "%f", ",")
    assert run("index all.csv --id column0 -o it.nf") == 0
    assert printed("search it.nf bare.csv -k 1 --recall 1", capsys)["id"] == ["0", "7", "14"]


def test_a_shown_file_with_another_id_column_is_named(capsys):
    write("first.csv", IDS["text"], slice(30))
    write("more.csv", IDS["text"], slice(30, None))
    more = Path("more.csv").read_text()
    Path("more.csv").write_text(more.replace("sku", "key"))
    assert run("index first.csv --id sku -o it.nf") == run("index more.csv --append --id key -o it.nf") == 0
    both = f"{SEARCH} --show first.csv --show more.csv"
    assert run(both) == 1
    assert "more.csv has no column 'sku', which holds the ids in another" in capsys.readouterr().err
    alone = printed(f"{SEARCH} --show more.csv --id key", capsys)
    assert alone["'=rank"] == [f"r{row}" if row >= 30 else "" for row in NEAREST]
    Path("more.csv").write_text(more.replace("sku", "SKU"))
    assert printed(both, capsys)["'=rank"] == [f"r{row}" for row in NEAREST]


def test_printed_ids_rows_and_headings_stay_text(capsys):
    write("all.parquet", IDS["text"])
    write("some.csv", IDS["text"], slice(0, 2))
    assert run("index all.parquet --id sku -o it.nf") == 0
    table = printed(f"{SEARCH} --show some.csv", capsys)
    assert (table["id"][0], table["title"][0], table["'=rank"][0]) == ("'@me", "'=1+1\\x1b[2J", "r0")
    assert table["'=rank"] == [f"r{row}" if row < 2 else "" for row in NEAREST]
    assert run("info it.nf") == 0
    assert "50 string ids: '001', '002'" in capsys.readouterr().out
    assert run("search it.nf queries.npy -k 51 -o found.npz") == 0
    assert np.load("found.npz")["indices"][:, -1].tolist() == [""] * 3


def test_without_ids_rows_are_shown_by_their_numbers(capsys):
    np.save("first.npy", X[:30])
    np.save("more.npy", X[30:])
    assert run("index first.npy -o it.nf") == run("index more.npy --append -o it.nf") == 0
    Path("titles.txt").write_text("".join(f"line {row}, typed\n" for row in range(50)))
    pd.DataFrame({"id": range(100, 150), "price": np.arange(50) + 0.5}).to_csv("prices.csv", index=False)
    assert printed(f"{SEARCH} --show titles.txt", capsys)["titles"] == [
        f"line {row}, typed" for row in NEAREST
    ]
    table = printed(f"{SEARCH} --show prices.csv", capsys)
    assert (table["id_input"], table["price"]) == (
        [str(100 + n) for n in NEAREST],
        [f"{n}.5" for n in NEAREST],
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "index more.csv --append -o it.nf",
            "already has 10 of the ids in 'sku', such as 999999999940 in row 0",
        ),
        ("index text.csv --append -o it.nf", "has the text '@me', but the ids of it.nf are whole numbers"),
        ("index more.csv --append -o it.nf --metric dot", "--metric is dot, but it.nf has euclidean"),
        ("index more.csv --append -o it.nf --degree 8", "--append cannot change"),
        ("index more.csv --append -o it.nf --embed title", "not made with --embed"),
        ("index more.csv --append -o it.nf --tune-queries queries.npy", "cannot go with --append"),
        ("index queries.npy --append -o it.nf", "ids in it.nf is 'sku', but the input has no columns"),
        ("index wide.parquet --append -o it.nf", "as wide as the index"),
        ("index more.csv --append -o absent.nf", "nothing to append to"),
        ("index twice.csv --id sku -o it.nf", "has 0 in rows 0 and 49"),
        ("index gap.csv --id sku -o it.nf", "is empty in row 49"),
        ("index wide.parquet --id name -o it.nf", "--id is 'name', but must be one of: sku"),
        ("index more.csv --bits 3 -o it.nf", "not 1, 2, 4, 8 or auto"),
        (f"{SEARCH} --show more.csv --id name", "has no column 'name'"),
        (f"{SEARCH} --show more.csv -o found.npz", "ends in .parquet"),
        (f"{SEARCH} --show wide.parquet -o wide.parquet", "is an input"),
        (f"{SEARCH} --id sku", "--id needs --show"),
        ("search plain.nf queries.npy --show more.csv", "has 30 rows, but the index has ids up to 49"),
        ("search plain.nf queries.npy --show wide.parquet --show wide.parquet", "with wide.parquet has 2"),
    ],
)
def test_misuse_is_named_and_leaves_the_index(line, cause, capsys):
    write("first.csv", IDS["numbers"], slice(30))
    write("more.csv", IDS["numbers"], slice(20, None))
    for name, ids in (("text", IDS["text"]), ("twice", [*range(49), 0]), ("gap", [*range(49), None])):
        write(f"{name}.csv", ids)
    pd.DataFrame({"sku": [1], "vector": [[0.5] * 5]}).to_parquet("wide.parquet")
    nf.Index(X, device="cpu").save("plain.nf")
    assert run("index first.csv --id sku -o it.nf") == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(line) in (1, 2)
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_append_without_the_kept_text_says_what_to_give(capsys):
    write("first.parquet", IDS["numbers"])
    assert run("index first.parquet --text title -o it.nf") == 0
    assert run("index queries.npy --append -o it.nf") == 1
    assert "'title', which queries.npy lacks: give --metadata" in capsys.readouterr().err


def test_float_ids_in_one_shown_file_do_not_round_anothers(capsys):
    ids = [*range(30), *range(2**60 + 1, 2**60 + 21)]
    write("all.parquet", ids)
    write("first.parquet", np.array(ids, float), slice(30))
    write("more.parquet", ids, slice(30, None))
    assert run("index all.parquet --id sku -o it.nf") == 0
    table = printed(f"{SEARCH} --show first.parquet --show more.parquet", capsys)
    assert table["'=rank"] == [f"r{row}" for row in NEAREST]


def test_an_append_is_refused_while_another_command_writes_the_index(capsys):
    assert run("index queries.npy -o it.nf") == 0
    with staged(Path(), "it.nf"):
        assert run("index queries.npy --append -o it.nf") == 1
    assert "another nearfield command" in capsys.readouterr().err


@pytest.mark.parametrize("load", ["nf_index_load", "nf_index_mmap"])
def test_c_keeps_the_texts_and_string_ids_of_the_rows_that_stay(load, capsys):
    write("all.parquet", [f"key {row};" for row in range(50)])
    assert run("index all.parquet --id sku --text title -o it.nf") == 0
    call, index = file_call(), ctypes.c_void_p()
    gone, back = (call.view("ids", ids, {"int64": "int64"}, (1,), True) for ids in (range(2, 40), [1, 2]))
    replacing = abi.InsertOptions(ctypes.sizeof(abi.InsertOptions), ctypes.pointer(back.matrix), 1)
    call.run(load, b"it.nf", index)
    try:
        call.run("nf_index_remove", index, gone.matrix)
        call.run("nf_index_insert", index, call.view("data", X[1:3]).matrix, replacing)
        call.run("nf_index_save", index, b"it.nf")
    finally:
        abi.library().nf_index_free(index)

    saved, stayed = Path("it.nf").read_bytes(), [0, *range(40, 50)]
    assert [row for row in range(50) if TITLES[row].encode() in saved] == stayed
    assert [row for row in range(50) if f"key {row};".encode() in saved] == sorted([1, *stayed])
    np.save("queries.npy", X[[1, 2, 45]])
    table = printed("search it.nf queries.npy -k 1", capsys)
    assert (table["id"], table["text"]) == (["key 1;", "2", "key 45;"], ["", "", TITLES[45]])
