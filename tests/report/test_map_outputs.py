"""The map's table, the columns that it shows, and the folder that it leaves."""

import json
import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import nearfield as nf
from nearfield._binding.progress import Reporter
from nearfield._cli import main
from reference import blobs, normal


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", blobs(60, 8, 4)[0])


def run(line):
    return main([*line.split(), "--device", "cpu"])


COLUMNS = {
    "id": np.array([f"{i:032x}" for i in range(60)], object),
    "Title": np.array([f"a tale of {i} cities" for i in range(60)], object),
    "genre": np.array(["crime", "verse"] * 30, object),
    "cluster": np.arange(60) % 3,
}


@pytest.mark.parametrize(
    ("color", "text", "labels", "expected"),
    [
        (None, None, None, ("topic", "Title")),
        (None, None, np.arange(60), ("label", "Title")),
        ("cluster", "ID", None, ("cluster_input", "id")),
    ],
)
def test_the_columns_shown(color, text, labels, expected):
    data = nf.Map(np.load("rows.npy"), columns=COLUMNS, color=color, text=text, labels=labels)._results
    assert (data.color, data.columns.text) == expected


def test_a_wrong_column_is_refused_before_the_computing(capsys):
    Path("rows.csv").write_text("name,embedding\n" + "".join(f'n{i},"[{i},1]"\n' for i in range(9)))
    assert run("map rows.csv -o out --text nom") == 1
    said = capsys.readouterr().err
    assert "text is 'nom', but must be one of: name" in said
    assert "neighbors" not in said


def test_the_table_has_every_column_in_order(monkeypatch):
    pytest.importorskip("pyarrow")
    pd = pytest.importorskip("pandas")
    monkeypatch.setattr("nearfield._report.table._GROUP_ROWS", 128)
    n = 300
    others = pd.DataFrame(
        {
            "X": np.arange(n) * 0.5,
            "x_input": pd.array([None, *range(2**60, 2**60 + n - 1)], "Int64"),
            "label": [None] * (n - 1) + ["last"],
            'say "a", b': [f"'; -- {i} кот" for i in range(n)],
            "when": pd.date_range("2020-01-01", periods=n, unit="us"),
            "flag": np.arange(n) % 2 == 0,
        }
    )
    others.assign(embedding=list(normal(n, 8))).to_parquet("rows.parquet")
    np.save("labels.npy", np.array(["a", "b", "c"] * 100))
    assert run("map rows.parquet -o it's --labels labels.npy") == 0

    table, graph = pd.read_parquet("it's/map.parquet"), np.load("it's/neighbors.npz")
    renamed = {"X": "X_input_input", "label": "label_input"}
    assert json.loads(Path("it's/report.json").read_text())["shown"]["renamed"] == renamed
    others = others.rename(columns=renamed)
    layers = [layer["column"] for layer in json.loads(Path("it's/topics.json").read_text())["layers"]]
    found = ["topic", *layers, "duplicate_of", "outlier"]
    assert list(table) == ["x", "y", "cluster", "neighbors", "label", *others, *found]
    np.testing.assert_array_equal(table[["x", "y"]], np.load("it's/map.npy"))
    np.testing.assert_array_equal(table["cluster"], np.load("it's/clusters.npy"))
    np.testing.assert_array_equal(table["label"], np.load("labels.npy"))
    np.testing.assert_array_equal([row["ids"] for row in table["neighbors"]], graph["indices"])
    np.testing.assert_array_equal([row["distances"] for row in table["neighbors"]], graph["distances"])
    exact = pd.read_parquet("it's/map.parquet", dtype_backend="numpy_nullable")[list(others)]
    pd.testing.assert_frame_equal(exact, others.convert_dtypes(), check_dtype=False, check_exact=True)


def test_no_stale_result_stays(monkeypatch, capsys):
    assert run("map rows.npy -o out --index") == 0
    Path("out/notes.txt").write_text("mine")
    capsys.readouterr()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert run("map rows.npy -o out --seed 1") == 0
    kept = {"clusters.npy", "map.html", "map.npy", "map.png", "neighbors.npz", "report.json", "notes.txt"}
    kept.add("topics.json")
    assert set(os.listdir("out")) == kept
    said = capsys.readouterr().err
    assert (
        said.index("pyarrow is not installed") < said.index("neighbors:") < said.index("removed out/index.nf")
    )

    assert run("index rows.npy -o out/index.nf") == 0
    assert run("map rows.npy -o out") == 0
    assert run("cluster rows.npy -k 3 -o out") == 1
    assert "results of the map command" in capsys.readouterr().err
    assert set(os.listdir("out")) == kept | {"index.nf"}


def test_the_users_files_are_neither_replaced_nor_removed(monkeypatch, capsys):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    np.savez("rows.npz", np.load("rows.npy"))
    Path("report.json").write_text("mine")
    Path("mine.nf").write_text("older than the map")
    assert run("map rows.npy -o out --index") == 0
    before = contents()
    for line, message in [
        ("map rows.npy -o .", "holds report.json, which no earlier map"),
        ("map out/map.npy -o out", "is an input"),
        ("map rows.npy --labels out/clusters.npy -o out", "is an input"),
        ("neighbors rows.npz -k 3 -o out/../rows.npz", "is an input"),
        ("neighbors out/neighbors.npz --column distances -k 3 -o out/neighbors.npz", "is an input"),
        ("search out/index.nf rows.npz -k 3 -o rows.npz", "is an input"),
        ("propagate out/neighbors.npz rows.npz -o rows.npz", "is an input"),
    ]:
        assert run(line) == 1
        assert message in capsys.readouterr().err
    assert contents() == before

    Path("mine.nf").replace("out/index.nf")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert run("map rows.npy -o out") == 0
    assert Path("out/index.nf").read_text() == "older than the map"
    assert not Path("out/map.parquet").exists()


def test_a_log_gets_plain_lines_with_the_time_left(monkeypatch, capsys):
    clock = iter([0, 0, 1, 20, 25, 300, 400])
    monkeypatch.setattr("nearfield._binding.progress.time", Namespace(perf_counter=lambda: next(clock)))
    with Reporter().stage("drawing") as progress:
        for fraction in (0.001, 0.05, 0.06, 0.75):
            progress(fraction)
    assert capsys.readouterr().err.splitlines() == [
        "drawing: 5% after 20 s, about 6 min left",
        "drawing: 75% after 300 s, about 100 s left",
        "drawing: 400.00 s",
    ]


def test_a_table_of_numbers_is_written_without_importing_pandas():
    pytest.importorskip("pyarrow")
    np.save("labels.npy", np.arange(60) % 4)
    command = "-X importtime -m nearfield map rows.npy --labels labels.npy -o out --device cpu"
    imports = subprocess.run([sys.executable, *command.split()], capture_output=True, text=True, check=True)
    assert Path("out/map.parquet").exists()
    assert " pandas\n" not in imports.stderr
