"""The docs' examples run, and their links lead somewhere. docs/testing.md says which kind runs how."""

import gzip
import os
import re
import shlex
import struct
import subprocess
from pathlib import Path
from string import Template

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.neighbors import KNeighborsTransformer, LocalOutlierFactor, NearestNeighbors, kneighbors_graph
from sklearn.semi_supervised import LabelSpreading

import nearfield as nf
from nearfield._binding import abi
from nearfield._cli import main
from pages import BLOCK, PAGES, ROOT, examples, text
from reference import blobs

COMMAND = re.compile(r"^(?:mpirun .*? )?nearfield (.*)", re.MULTILINE)
PLACEHOLDERS = {"FILE": "embeddings.npy", "DIR": "results"}


def commands(page):
    """The arguments of each `nearfield` command, synopses among them."""
    lines = COMMAND.findall("".join(examples(page, "sh")).replace("\\\n", ""))
    return [shlex.split(line, comments=True) for line in lines]


def is_synopsis(words):
    return any(word.startswith("[") for word in words)


def write_idx(name, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    Path(name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Works in a folder that holds small files with the names that the docs use."""
    monkeypatch.chdir(tmp_path)
    x, labels = blobs(120, 16, 4)
    np.save("embeddings.npy", x)
    np.save("queries.npy", x[:5])
    np.save("labels.npy", labels)
    np.save("few_labels.npy", np.where(np.arange(120) % 3, -1, labels))
    write_idx("train-images-idx3-ubyte.gz", (x - x.min()).reshape(-1, 4, 4) * 255 / np.ptp(x))
    write_idx("train-labels-idx1-ubyte.gz", labels)
    columns = {"embedding": list(x), "category": labels, "title": [f"row {i}" for i in range(len(x))]}
    parquet.write_table(pa.table(columns), "embeddings.parquet")


def run_python(page):
    names = {}
    for example in examples(page, "python"):
        exec(compile(example, page, "exec"), names)
    return names


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_python(page, files):
    names = run_python(page)
    if "layout" in names:
        assert names["layout"].shape == (len(names["x"]), 2)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page != "docs/text.md"])
def test_commands(page, files):
    """tests/text runs those that need a model."""
    for words in commands(page):
        if not is_synopsis(words) and "--embed" not in words:
            arguments = [Template(PLACEHOLDERS.get(word, word)).substitute(data=".") for word in words]
            assert main(arguments) == 0, words


@pytest.mark.parametrize(
    "words", [*filter(is_synopsis, commands("docs/command-line.md"))], ids=lambda w: w[0]
)
def test_options_are_documented(words, capsys):
    def options(passage):
        return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", passage))

    with pytest.raises(SystemExit):
        main([words[0], "--help"])
    usage = options(capsys.readouterr().out.split("\n\n")[0])
    assert options(" ".join(words)) <= usage
    assert usage - {"-h"} <= options(text("docs/command-line.md"))


def test_c(tmp_path):
    """Each block is a whole program, which prints what its comments say."""
    programs, library = examples("docs/c.md", "c"), Path(abi.library()._name).resolve()
    assert programs
    command = [os.environ.get("CC", "cc"), "-std=c17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    command += ["example.c", library, f"-Wl,-rpath,{library.parent}"]
    for program in programs:
        (tmp_path / "example.c").write_text(program)
        subprocess.run(command, cwd=tmp_path, check=True)
        printed = subprocess.check_output(tmp_path / "a.out", cwd=tmp_path, text=True)
        assert printed.splitlines() == re.findall(r"/\* prints (.*) \*/", program)


def calls(library):
    """The rows of a library's table in moving.md, as pairs: its first piece of code, and nearfield's."""
    section = text("docs/moving.md").split(f"\n## {library}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\|[^`|]*(?:`(.*?)`)?[^|]*\| `(.*?)`.*\|$", section, re.MULTILINE)
    assert len(rows) == section.count("\n| ") - 1
    return rows


@pytest.mark.parametrize(
    "library", ["scikit-learn", "umap-learn", "hdbscan", "FAISS", "cuML", "flash-kmeans"]
)
def test_moving(library, files):
    names = run_python("docs/moving.md")
    for _, ours in calls(library):
        exec(ours, names)


def test_scikit_learn_agrees_as_moving_says():
    peers = (HDBSCAN, KMeans, LabelSpreading, LocalOutlierFactor, NearestNeighbors, kneighbors_graph)
    peers += (KNeighborsTransformer, PCA, TruncatedSVD)
    names = run_python("docs/moving.md") | {peer.__name__: peer for peer in peers}
    for pair in calls("scikit-learn"):
        theirs, ours = (eval(code, names) for code in pair)
        if "LocalOutlierFactor" in pair[0]:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4)
        elif "PCA" in pair[1]:
            np.testing.assert_allclose(ours, theirs, atol=0.05)
        elif "neighbors_graph" in pair[0] or "Transformer" in pair[0]:
            np.testing.assert_allclose(
                ours.toarray(), theirs.toarray(), rtol=1e-4, atol=2e-3 * ("Transformer" in pair[0])
            )
        elif "kneighbors" in pair[0]:
            np.testing.assert_allclose(ours.distances, theirs[0], rtol=1e-4)
            np.testing.assert_array_equal(ours.indices, theirs[1])


def test_faiss_agrees_as_moving_says(files):
    faiss = pytest.importorskip("faiss")
    names = run_python("docs/moving.md") | {"faiss": faiss}
    for theirs, _ in calls("FAISS"):
        if "(" in theirs:
            exec(theirs, names)
    x, queries, dot = names["x"], names["queries"], faiss.METRIC_INNER_PRODUCT
    np.testing.assert_allclose(names["squared"], faiss.knn(queries, x, 10)[0], rtol=1e-4)
    np.testing.assert_allclose(names["products"], faiss.knn(queries, x, 10, dot)[0], rtol=1e-4)
    faiss.normalize_L2(x)
    faiss.normalize_L2(queries)
    np.testing.assert_allclose(names["cosines"], faiss.knn(queries, x, 10, dot)[0], rtol=1e-4)


ROWS = np.arange(8, dtype=np.float32).reshape(4, 2)
BEYOND = {
    "Columns, of data or of a product's dense operand": lambda n: nf.knn(
        np.zeros((1, n), np.uint8), np.zeros((1, n), np.uint8), 1
    ),
    "Columns of an index": lambda n: nf.Index(np.zeros((4, n), np.uint8)),
    "`k` of `Index.search`": lambda n: nf.Index(ROWS).search(ROWS, n),
    "`effort`": lambda n: nf.Index(ROWS).search(ROWS, 1, effort=n),
    "`degree`": lambda n: nf.Index(ROWS, degree=n),
    "`shards`": lambda n: nf.Index(ROWS, shards=n),
    "Devices in a list": lambda n: nf.knn(ROWS, ROWS, 1, device=["cpu"] * n),
}


@pytest.mark.parametrize("what", BEYOND)
def test_limits_are_the_librarys(what):
    cell = text("docs/limits.md").split(f"\n| {what} |")[1].split("|")[0]
    limit = int(re.findall(r"\d+", cell.replace(",", ""))[-1])
    with pytest.raises(ValueError, match=rf"\b{limit}\b"):
        BEYOND[what](limit + 1)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", text(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    found = re.findall(r'\]\(([^)]+)\)|src="([^"]+)"', BLOCK.sub("", text(page)))
    return [target or source for target, source in found if "://" not in target]


@pytest.mark.parametrize(
    "page", [*PAGES, "CHANGELOG.md", "CONTRIBUTING.md", "bench/README.md", "bench/results.md"]
)
def test_links(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        path = (ROOT / page).parent / name if name else ROOT / page
        assert path.exists(), link
        assert not anchor or anchor in anchors(path), link


def test_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {link.partition("#")[0] for link in links("README.md")}
