"""The command line, from a file to its results."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.metrics import adjusted_rand_score

import nearfield as nf
from nearfield._cli import main
from nearfield._report import palette
from reference import assert_same_bits, blobs, graph_recall, normal, search_recall, sheet

COMMAND = [sys.executable, "-m", "nearfield"]


@pytest.fixture(autouse=True)
def small_input(folder):
    np.save("rows.npy", blobs(200, 8, 4)[0])


def run(line):
    try:
        return main(line.split())
    except SystemExit as refusal:
        return refusal.code


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def share_coloured(picture, colour):
    return (np.abs(imread(picture)[..., :3] - to_rgb(colour)).max(axis=2) < 0.06).mean()


def test_map_of_digits(plain_device, folder, capsys):
    x, digits = load_digits(return_X_y=True)
    np.save("digits.npy", x)
    np.save("labels.npy", digits)
    assert run(f"map digits.npy -o a/b --labels labels.npy --clusters 12 --device {plain_device}") == 0
    out, err = capsys.readouterr()
    assert "a/b/map.png" in out
    assert "\x1b" not in err
    written = {"clusters.npy", "map.html", "map.npy", "map.png", "neighbors.npz", "report.json"}
    written |= {"topics.json", "map.parquet"} if find_spec("pyarrow") else {"topics.json"}
    assert set(os.listdir("a/b")) == written

    assert trustworthiness(x, np.load("a/b/map.npy"), n_neighbors=15) > 0.98
    clusters = np.load("a/b/clusters.npy")
    assert set(clusters) == set(range(12))
    assert adjusted_rand_score(digits, clusters) > 0.55
    with np.load("a/b/neighbors.npz") as graph:
        assert graph_recall(x, graph["indices"]) >= 0.98
        assert graph["distances"].shape == (len(x), 15)
        assert (graph["metric"], graph["format_version"]) == ("euclidean", 1)
        report = json.loads((folder / "a/b/report.json").read_text())
        assert report["neighbors"]["recall"] == graph["recall"]
    assert report["device"]["device"].startswith(plain_device)
    assert report["seconds"]["total"] >= max(report["seconds"].values())
    assert all(share_coloured("a/b/map.png", colour) > 2e-4 for colour in palette.PALETTE[:10])


def test_map_is_the_packages_and_repeats(folder):
    common = "--device cpu --metric Cosine --seed 5 --recall 1 --neighbors 9 --min-dist 0.3"
    assert run(f"map rows.npy -o one --threads 1 {common}") == 0
    assert run(f"map rows.npy -o two --threads 2 --memory-limit 50MB {common}") == 0
    for name in ("map.npy", "clusters.npy", "map.png", "topics.json"):
        assert (folder / "one" / name).read_bytes() == (folder / "two" / name).read_bytes()
    expected = nf.UMAP(
        9, min_dist=0.3, metric="cosine", random_state=5, recall=1, device="cpu"
    ).fit_transform(np.load("rows.npy"))
    np.testing.assert_array_equal(np.load("one/map.npy"), expected)


@pytest.mark.parametrize("rows", [2, 3, 16])
def test_map_of_few_rows(rows):
    np.save("few.npy", normal(rows, 3))
    assert run("map few.npy -o out --device cpu") == 0
    assert np.isfinite(np.load("out/map.npy")).all()


def test_warnings_are_shown_and_reported(folder, capsys):
    np.save("same.npy", np.ones((40, 3)))
    assert run("map same.npy -o out --clusters 3 --device cpu") == 0
    warnings = json.loads((folder / "out/report.json").read_text())["warnings"]
    assert any("distinct" in warning for warning in warnings)
    assert f"warning: {warnings[0]}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.npy", "absent.npy: No such file"),
        ("cut.npy", "cut.npy is truncated"),
        ("nan.npy", "row 3"),
        ("flat.npy", "shape (9,)"),
        ("one.npy", "at least two"),
        ("rows.npy --labels flat.npy", "9 labels, but there are 200 rows"),
        ("rows.npy --color genre", "'genre', but must be one of: topic, cluster, outlier"),
        ("rows.npy --neighbors 1", "n_neighbors is 1"),
        ("rows.npy --min-dist 2", "min_dist is 2"),
        ("rows.npy --min-dist nan", "--min-dist"),
        ("rows.npy --model mine", "--model needs --embed"),
        ("rows.npy --text title", "no columns"),
        ("rows.npy --metric Cityblock --index", "--index needs --metric euclidean or cosine, not manhattan"),
        ("rows.npy --metric hellinger", "holds a negative value"),
        ("rows.npy --clusters 201", "201"),
        ("rows.npy --clusters 0", "--clusters"),
        ("rows.npy --recall 98", "--recall"),
        ("rows.npy --memory-limit plenty", "--memory-limit"),
        ("rows.npy --memory-limit 100", "need"),
        ("rows.npy --device tpu", "tpu"),
        ("rows.npy -o rows.npy", "must be a folder"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(arguments, cause, folder, capsys):
    np.save("nan.npy", np.where(np.arange(50)[:, None] == 3, np.nan, normal(50, 4)))
    np.save("one.npy", normal(1, 4))
    np.save("flat.npy", np.arange(9))
    (folder / "cut.npy").write_bytes((folder / "rows.npy").read_bytes()[:-1])
    (folder / "earlier").mkdir()
    (folder / "earlier/map.npy").write_text("an earlier result")
    (folder / "earlier/report.json").write_text('{"command": "map"}')
    before = contents(folder)
    for output in ("earlier", "new/folder"):
        assert run(f"map --device cpu -o {output} {arguments}") in (1, 2)
        assert cause in capsys.readouterr().err.splitlines()[-1]
        assert contents(folder) == before


@pytest.mark.parametrize(
    "command",
    [
        "cluster {} -k 3 -o out",
        "neighbors {} -k 3 -o out.npz",
        "index {} -o out.nf",
        "search rows.nf {} -k 3 -o out.npz",
        "map {} -o out",
        "topics {} -o out",
        "duplicates {} --distance 0.1 -o out.npz",
    ],
    ids=lambda command: command.split()[0],
)
def test_every_command_names_the_common_faults(command, plain_device, folder, capsys):
    x = np.load("rows.npy")
    nf.Index(x, device="cpu").save("rows.nf")
    np.save("empty.npy", x[:0])
    np.save("flat.npy", x[:, 0])
    x[17, 2] = np.inf
    np.save("infinite.npy", x)
    before = contents(folder)
    causes = {
        "infinite.npy": "row 17",
        "empty.npy": "(0, 8)",
        "flat.npy": "(200,)",
        "rows.npy --memory-limit 10": "needs at least",
    }
    for given, cause in causes.items():
        assert run(f"{command.format(given)} --device {plain_device}") in (1, 2)
        assert cause in capsys.readouterr().err.splitlines()[-1]
    assert run(command.format("rows.npy").replace("-o ", "-o rows.npy/")) in (1, 2)
    assert "rows.npy" in capsys.readouterr().err.splitlines()[-1]
    assert contents(folder) == before


@pytest.mark.parametrize("command", ["search rows.nf rows.npy -k 3", "info rows.nf"])
def test_a_command_says_what_is_wrong_with_a_saved_file(command, folder, capsys):
    nf.Index(np.load("rows.npy"), device="cpu").save("rows.nf")
    whole = (folder / "rows.nf").read_bytes()
    spoilt = {
        "truncated": whole[:-1],
        "damaged": whole[:8192] + b"x" * 4096 + whole[12288:],
        "newer": whole[:8] + b"\3" + whole[9:],
    }
    for cause, file in spoilt.items():
        (folder / "rows.nf").write_bytes(file)
        assert run(command) == 1
        assert cause in capsys.readouterr().err


def test_a_failure_while_writing_keeps_earlier_results(folder):
    assert run("map rows.npy -o out --device cpu") == 0
    before = contents(folder)
    limited = ["sh", "-c", 'ulimit -f 8 && exec "$@"', "sh", *COMMAND]
    done = subprocess.run(
        [*limited, "map", "rows.npy", "-o", "out", "--seed", "1", "--device", "cpu"], capture_output=True
    )
    assert done.returncode == 1
    assert b"File too large" in done.stderr
    assert b"Traceback" not in done.stderr
    assert contents(folder) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_gets_a_bar_and_a_stopped_run_leaves_nothing(number, folder):
    np.save("large.npy", normal(100_000, 32))
    before, shown = contents(folder), b""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "map", "large.npy", "-o", "out", "--device", "cpu", "--threads", "1"],
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs inherit it ignored
    ) as process:
        os.close(theirs)
        while b" left" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(number)
        with suppress(OSError):  # the way a terminal ends
            while more := os.read(ours, 4096):
                shown += more
    os.close(ours)
    assert process.returncode == 128 + number
    assert b"Traceback" not in shown
    assert shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l"), "the cursor stays hidden"
    assert contents(folder) == before


def test_cluster(plain_device, folder, capsys):
    x, which = blobs(200, 8, 4)
    assert run(f"cluster rows.npy -k 4 -o out --n-init 2 --device {plain_device}") == 0
    assert "4 clusters of 50 to 50 rows" in capsys.readouterr().out
    assert sorted(os.listdir("out")) == ["centers.npy", "clusters.npy", "model.nf", "report.json"]
    labels, centers = np.load("out/clusters.npy"), np.load("out/centers.npy")
    assert adjusted_rand_score(which, labels) == 1
    np.testing.assert_array_equal(nf.load("out/model.nf").predict(x), labels)
    inertia = json.loads((folder / "out/report.json").read_text())["clusters"]["inertia"]
    assert inertia == pytest.approx(((x - centers[labels]) ** 2).sum(), rel=1e-5)

    assert run("info out/model.nf") == 0
    assert "centers: float32 of shape (4, 8)" in capsys.readouterr().out
    before = contents(folder)
    assert run("cluster rows.npy -k 201 -o out") == 1
    assert contents(folder) == before


def test_info(capsys):
    assert run("info") == 0
    version, cpu, gpu, *_ = capsys.readouterr().out.splitlines()
    assert version == f"nearfield {nf.__version__}"
    assert cpu.startswith("cpu: ")
    assert gpu.startswith(("cuda:0: ", "cuda: not usable: "))
    assert run("--version") == 0
    assert capsys.readouterr().out == f"{version}\n"
    assert run("info rows.npy") == 0
    assert "200 rows of 8 float32" in capsys.readouterr().out
    assert run("neighbors rows.npy -k 5 -o graph.npz --recall 1") == run("info graph.npz") == 0
    assert "5 euclidean neighbours of 200 rows, at recall 1.000" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["map --index", "cluster -k 3", "topics"])
def test_info_says_what_a_folder_of_results_holds(command, capsys):
    assert run(f"{command} rows.npy -o out --device cpu") == 0
    capsys.readouterr()
    assert run("info out") == 0
    first, *rest = capsys.readouterr().out.splitlines()
    assert (
        first == f"out: results of the {command.split()[0]} command, for 200 rows of 8 values from rows.npy"
    )
    files = sorted(os.listdir("out"))
    assert [line.split(":")[0].strip() for line in rest[: len(files)]] == files
    for advice in rest[len(files) :]:
        assert all(run(f"info {path}") == 0 for path in advice.split(": ")[1].split(", "))


def test_info_of_results_from_python(capsys):
    nf.Map(np.load("rows.npy"), device="cpu").save("out")
    assert run("info out") == 0
    assert capsys.readouterr().out.startswith("out: results of the map command, for 200 rows of 8 values\n")


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_neighbors(metric, plain_device, folder):
    assert run(f"neighbors rows.npy -k 7 -o a/Graph.NPZ --metric {metric} --device {plain_device}") == 0
    assert os.listdir("a") == ["Graph.NPZ"]
    expected = nf.knn_graph(np.load("rows.npy"), 7, metric=metric, device=plain_device)
    with np.load("a/Graph.NPZ") as graph:
        np.testing.assert_array_equal(graph["indices"], expected.indices)
        np.testing.assert_array_equal(graph["distances"], expected.distances)
        assert (graph["metric"], graph["recall"], graph["format_version"]) == (metric, expected.recall, 1)


@pytest.mark.parametrize(
    ("line", "cause"), [("-k 200 -o a/graph.npz", "k is 200"), ("-k 5 -o rows.npy", ".npz")]
)
def test_neighbors_that_fail_leave_nothing(line, cause, folder, capsys):
    before = contents(folder)
    assert run(f"neighbors rows.npy {line}") == 1
    assert cause in capsys.readouterr().err
    assert contents(folder) == before


def test_map_within_a_memory_limit_and_from_a_checkpoint(plain_device, folder, capsys):
    np.save("many.npy", blobs(20_000, 64, 50)[0])
    common = f"map many.npy --device {plain_device}"
    assert run(f"{common} -o free") == 0
    assert sum(line.startswith("neighbors:") for line in capsys.readouterr().err.splitlines()) == 1
    for name in ("limited", "resumed"):
        assert run(f"{common} -o {name} --memory-limit 3MB --checkpoint progress") == 0
        assert (folder / "progress").exists()
        assert (folder / name / "map.npy").read_bytes() == (folder / "free/map.npy").read_bytes()


def table_of(found):
    return [
        (query, place + 1, found.indices[query, place], found.distances[query, place])
        for query, place in np.argwhere(found.indices >= 0)
    ]


def test_index_and_search_are_the_packages(plain_device, capsys):
    queries, common = normal(30, 8), f"--device {plain_device}"
    np.save("queries.npy", queries)
    settings = "--metric Dot --degree 8 --shards 2 --seed 3 --tune-queries queries.npy"
    assert run(f"index rows.npy -o a/rows.nf {settings} {common}") == 0
    assert run("info a/rows.nf") == 0
    assert "index," in capsys.readouterr().out
    index = nf.Index(
        np.load("rows.npy"),
        metric="dot",
        degree=8,
        shards=2,
        random_state=3,
        tune_queries=queries,
        device=plain_device,
    )

    assert run(f"search a/rows.nf queries.npy -k 5 --effort 5 -o found.NPZ {common},{plain_device}") == 0
    with np.load("found.NPZ") as found:
        assert_same_bits((found["distances"], found["indices"]), index.search(queries, 5, effort=5))
        assert (found["metric"], found["format_version"]) == ("dot", 1)
    capsys.readouterr()
    assert run(f"search a/rows.nf queries.npy -k 300 --recall 1 {common}") == 0
    header, *lines = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert header == ["query", "rank", "id", "distance"]
    printed = [(*map(int, line[:3]), np.float32(line[3])) for line in lines]
    assert printed == table_of(index.search(queries, 300, recall=1))


def test_search_writes_parquet():
    assert run("index rows.npy -o rows.nf --device cpu") == 0
    assert run("search rows.nf rows.npy -k 3 -o it's.parquet --device cpu") == 0
    table = pd.read_parquet("it's.parquet")
    assert list(table) == ["query", "rank", "id", "distance"]
    assert list(table.itertuples(index=False)) == table_of(
        nf.load("rows.nf").search(np.load("rows.npy"), 3, device="cpu")
    )


def test_map_with_an_index_finds_neighbours_once(plain_device, folder, capsys):
    x, queries = np.split(sheet(1700, 16), [1500])
    np.save("sheet.npy", x)
    assert run(f"map sheet.npy -o out --index --metric cosine --device {plain_device}") == 0
    assert json.loads((folder / "out/report.json").read_text())["index"] == {"degree": 32, "shards": 1}
    common = {"metric": "cosine", "device": plain_device}
    expected = nf.Index(x, graph=nf.knn_graph(x, 15, **common), **common)
    expected.save("expected.nf")
    assert (folder / "out/index.nf").read_bytes() == (folder / "expected.nf").read_bytes()
    assert search_recall(x, queries, expected.search(queries, 10).indices, "cosine") >= 0.94


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("index rows.npy -o rows.npy", "ends in .nf"),
        ("index rows.npy -o rows.nf --degree 500", "degree is 500"),
        ("search rows.nf rows.npy -k 3 -o found.csv", ".npz or .parquet"),
        ("search rows.nf narrow.npy -k 3 -o new/found.npz", "(5, 7)"),
        ("search rows.nf rows.npy -k 2000", "k is 2000"),
        ("search absent.nf rows.npy -k 3", "absent.nf"),
        ("search model.nf rows.npy -k 3", "kmeans"),
    ],
)
def test_a_failed_index_or_search_leaves_nothing(line, message, folder, capsys):
    assert run("index rows.npy -o rows.nf --device cpu") == 0
    np.save("narrow.npy", normal(5, 7))
    nf.KMeans(2, device="cpu").fit(normal(9, 8)).save("model.nf")
    before = contents(folder)
    assert run(f"{line} --device cpu") == 1
    assert message in capsys.readouterr().err
    assert contents(folder) == before


def test_a_table_may_be_cut_short():
    assert run("index rows.npy -o rows.nf --device cpu") == 0
    command = [*COMMAND, "search", "rows.nf", "rows.npy", "-k", "200", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as search:
        assert search.stdout.readline().startswith("query")
        search.stdout.close()
        assert "rror" not in search.stderr.read()
    assert search.returncode == 128 + signal.SIGPIPE
