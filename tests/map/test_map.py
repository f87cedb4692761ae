"""nf.Map, and the folder that it shares with the map command."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import LocalOutlierFactor

import nearfield as nf
from nearfield._cli import main
from reference import assert_same_bits, distances

pytestmark = pytest.mark.usefixtures("folder")

SUBJECTS = np.array(["a tent at the camp", "the sail of a boat", "a tune on the violin"])


def corpus(n=300, seed=0):
    """Three subjects. Row 7 is far from all, and the last five nearly repeat the first five."""
    rng = np.random.default_rng(seed)
    subject = np.arange(n) % 3
    x = (9 * np.eye(3, 12)[subject] + rng.standard_normal((n, 12))).astype(np.float32)
    x[7, 5] += 30
    x[-5:], subject[-5:] = x[:5] + 1e-4, subject[:5]
    return x, subject, [f"{SUBJECTS[s]} {i}" for i, s in enumerate(subject)]


X, SUBJECT, TEXTS = corpus()
NEW, NEW_SUBJECT, _ = (part[10:40] for part in corpus(seed=1))


@pytest.fixture(scope="module")
def mapped():
    return nf.Map(X, text=TEXTS, device="cpu")


def run(line):
    return main([*line.split(), "--device", "cpu"])


def assert_same_map(ours, theirs):
    def arrays(found):
        topics, graph = found.topics, found.graph
        rows = (
            found.layout,
            found.clusters,
            found.duplicate_of,
            found.outliers,
            graph.indices,
            graph.distances,
        )
        return *rows, topics.labels, *topics.sizes, *topics.parents, *topics.examples

    for one, other in zip(arrays(ours), arrays(theirs), strict=True):
        np.testing.assert_array_equal(one, other)
    assert (ours.topics.names, ours.topics.layer) == (theirs.topics.names, theirs.topics.layer)


def test_a_map_finds_what_was_planted(device):
    found = nf.Map(X, text=TEXTS, device=device)
    assert adjusted_rand_score(SUBJECT, found.clusters) == 1
    names = found.topics.names[found.topics.layer]
    for row, word in enumerate(["tent", "boat", "violin"]):
        assert word in names[found.clusters[row]]
    np.testing.assert_array_equal(found.duplicate_of, [-1] * 295 + [0, 1, 2, 3, 4])
    expected = -LocalOutlierFactor(15).fit(X.astype(np.float64)).negative_outlier_factor_
    np.testing.assert_allclose(found.outliers, expected, rtol=1e-2)
    assert repr(found) == "<Map of 300 rows: 3 topics, 5 duplicates, 1 outlier>"

    layout, topics = found.place(NEW)
    np.testing.assert_array_equal(topics, found.clusters[NEW_SUBJECT])
    np.testing.assert_array_equal(SUBJECT[distances(found.layout, layout).argmin(axis=1)], NEW_SUBJECT)
    finest = len(found.topics.sizes) - 1
    assert_same_bits(found.place(X[5:50], layer=finest), (found.layout[5:50], found.topics.labels[-1, 5:50]))


def test_new_rows_land_where_umap_puts_them(mapped):
    umap = nf.UMAP(precomputed_knn=mapped.graph, device="cpu").fit(X)
    assert_same_bits((mapped.layout, mapped.place(NEW).layout), (umap.embedding_, umap.transform(NEW)))


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table, dict])
def test_a_frame_with_a_column_of_lists(convert, mapped):
    found = nf.Map(convert({"id": np.arange(300), "embedding": list(X), "title": TEXTS}), device="cpu")
    assert_same_map(found, mapped)
    assert {name: list(v) for name, v in found.columns.items()} == {"id": list(range(300)), "title": TEXTS}
    assert_same_bits(found.place(convert({"embedding": list(NEW)})), mapped.place(NEW))


def test_numeric_columns_are_matched_by_name(mapped):
    names = [f"x{i}" for i in range(12)]
    frame = pd.DataFrame(X, [f"doc{i}" for i in range(300)], names).rename_axis("doc")
    found = nf.Map(frame.assign(title=TEXTS, mixed=[1, "a", None] * 100), device="cpu")
    assert_same_map(found, mapped)
    assert list(found.columns) == ["doc", "title", "mixed"]
    assert_same_bits(found.place(pd.DataFrame(NEW, columns=names).iloc[:, ::-1]), mapped.place(NEW))
    with pytest.raises(ValueError, match="lacks 'x0'"):
        found.place(pd.DataFrame(NEW, columns=[f"x{i + 1}" for i in range(12)]))


def test_categories_as_polars_exports_them():
    kinds = pa.DictionaryArray.from_arrays(SUBJECT, pa.array(["camp", "sea", "music"], pa.string_view()))
    found = nf.Map(pa.table({"embedding": list(X), "kind": kinds}), device="cpu")
    assert list(found.columns["kind"]) == kinds.to_pylist()


def test_classes_name_the_topics_where_the_only_text_is_ids():
    columns = {"id": [f"doc{i}" for i in range(300)], "kind": np.array(["camp", "sea", "music"])[SUBJECT]}
    found = nf.Map(X, columns=columns, device="cpu")
    assert sorted(found.topics.names[found.topics.layer]) == ["camp", "music", "sea"]


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        (X, {"text": TEXTS[1:]}, "'text' has 299 values, but there are 300 rows"),
        (X, {"columns": ["x", "y"]}, "use `column`"),
        (X, {"color": "genre"}, "color is 'genre', but must be one of: topic"),
        (X, {"metric": "dot"}, "metric is 'dot'"),
        (X, {"model": "mine"}, "embed does not name"),
        (X, {"embed": "text"}, "data frame"),
        (X[:1], {}, "at least two"),
        ("rows.npy", {}, "nearfield.read"),
        ({"a": list(X), "b": list(X)}, {}, "several columns of vectors"),
        ({"a": [*X[:9], None]}, {}, "row 9: column 'a' is empty"),
        ({"a": list(X), "b": TEXTS[1:]}, {}, "'b' has 299 values"),
    ],
)
def test_bad_input_is_named(data, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        nf.Map(data, **arguments, device="cpu")


def test_a_saved_or_pickled_map_is_the_same(mapped):
    mapped.save("out")
    Path("out").rename("moved")
    for again in (nf.load("moved"), nf.load("moved", mmap=True), pickle.loads(pickle.dumps(mapped))):
        again.device = "cpu"
        assert_same_map(again, mapped)
        assert list(again.columns["text"]) == TEXTS
        assert_same_bits(again.place(NEW), mapped.place(NEW))
    assert b"nearfield._" not in pickle.dumps(mapped)

    saved = json.loads(Path("moved/topics.json").read_text())
    saved["layers"][0]["topics"][0]["size"] += 1
    Path("moved/topics.json").write_text(json.dumps(saved))
    with pytest.raises(OSError, match="different topics"):
        nf.load("moved")
    with pytest.raises(OSError, match="holds no report"):
        nf.load(".")


def test_the_commands_folder(mapped, capsys):
    Path("work").mkdir()
    own = {"Topic": SUBJECT, "outlier": SUBJECT > 0, "title": TEXTS}
    pd.DataFrame({"embedding": list(X), **own}).to_parquet("work/rows.parquet")
    assert run("map work/rows.parquet -o work/out --index") == 0
    said, report = capsys.readouterr().out, json.loads(Path("work/out/report.json").read_text())
    assert all(name in said for name in mapped.topics.names[mapped.topics.layer])
    assert f"Duplicates: 5, each within euclidean distance {report['duplicates']['distance']:.3g}" in said
    assert "Outliers: 1, with a score above 2" in said
    assert "work/out/index.nf" in said

    table, topics = pd.read_parquet("work/out/map.parquet"), mapped.topics
    pd.testing.assert_frame_equal(table[list(own)], pd.DataFrame(own))
    assert list(table["topic_found"]) == [topics.names[topics.layer][topic] for topic in table["cluster"]]
    np.testing.assert_array_equal(table.filter(regex=r"^topic_\d").T, topics.labels)
    assert_same_bits(table[["duplicate_of"]].to_numpy().T, [mapped.duplicate_of])
    assert_same_bits(table[["outlier_found"]].to_numpy().T, [mapped.outliers])

    Path("work").rename("moved")  # along with its input
    loaded = nf.load("moved/out")
    loaded.device = "cpu"
    assert_same_map(loaded, mapped)
    assert_same_bits(loaded.place(NEW), mapped.place(NEW))
    before = {path.name: path.read_bytes() for path in Path("moved/out").iterdir()}
    loaded.save("moved/out")
    after = {path.name: path.read_bytes() for path in Path("moved/out").iterdir()}
    assert after.keys() == before.keys()
    assert {name for name in before if before[name] != after[name]} <= {"report.json", "neighbors.npz"}

    pd.DataFrame({"embedding": list(X + 1)}).to_parquet("moved/rows.parquet")
    with pytest.raises(ValueError, match=r"rows\.parquet has changed"):
        nf.load("moved/out").place(NEW)
    Path("moved/rows.parquet").unlink()
    with pytest.raises(FileNotFoundError, match=r"rows\.parquet is gone"):
        nf.load("moved/out").place(NEW)
    np.testing.assert_array_equal(nf.load("moved/out").place(NEW, data=X).topics, mapped.place(NEW).topics)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series])
def test_bare_texts_are_pointed_to_embed(kind):
    with pytest.raises(ValueError, match='embed="text"'):
        nf.Map(kind(TEXTS))


def test_a_folder_of_release_1_opens_whole():
    shutil.copytree(Path(__file__).parent / "release_1", "old")
    table, old = pd.read_parquet("old/map.parquet"), nf.load("old")
    old.save("new")
    for found in (old, nf.load("new")):
        np.testing.assert_array_equal(found.layout, table[["x", "y"]])
        np.testing.assert_array_equal(found.clusters, table["cluster"])
        np.testing.assert_array_equal(found.graph.indices, [row["ids"] for row in table["neighbors"]])
        assert {name: list(v) for name, v in found.columns.items()} == table.iloc[:, 4:].to_dict("list")
        assert (found.topics, found.duplicate_of, found.outliers) == (None, None, None)
        with pytest.raises(ValueError, match=r"release 1\.0\.0"):
            found.place(NEW)
