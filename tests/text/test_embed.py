"""--embed and --query, with the real all-MiniLM-L6-v2."""

import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from pyarrow import parquet

import nearfield as nf
from nearfield import _embed
from nearfield._cli import main
from pages import examples

sentence_transformers = pytest.importorskip("sentence_transformers")

SUBJECTS = {
    "weather": [
        f"{what} is forecast for {when}."
        for what in ("Heavy rain", "A violent thunderstorm", "Thick fog", "Light snow")
        for when in ("the coast tonight", "the hills on Monday", "much of the week")
    ],
    "cooking": [
        f"{how} the {what}, then season with salt."
        for how in ("Roast", "Gently fry", "Boil", "Grill")
        for what in ("carrots and leeks", "chicken thighs", "new potatoes")
    ],
    "football": [
        f"The {who} scored a goal {when}."
        for who in ("young striker", "visiting team", "captain", "substitute")
        for when in ("in extra time", "from a penalty", "in the cup final")
    ],
}
TEXTS = [text for texts in SUBJECTS.values() for text in texts]
TEXTS += [TEXTS[0], '=SUM(1), "she said"\tand left']


@pytest.fixture(scope="module")
def encoder():
    return sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")


@pytest.fixture(autouse=True)
def sentences(folder):
    with open("sentences.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "Text"), *enumerate(TEXTS)])


def run(line):
    return main([*shlex.split(line), "--device", "cpu"])


def printed(capsys):
    return list(csv.DictReader(capsys.readouterr().out.splitlines(), delimiter="\t"))


def test_sentences_become_a_named_map_that_answers_questions(encoder, capsys):
    assert run("map sentences.csv --embed text --index -o out") == 0
    vectors = encoder.encode(TEXTS)
    np.testing.assert_allclose(np.load("out/vectors.npy"), vectors, atol=1e-5)
    table = parquet.read_table("out/map.parquet").to_pydict()
    assert table["Text"] == TEXTS
    assert table["duplicate_of"] == [-1] * 36 + [0, -1]
    for first, words in ((0, {"forecast"}), (12, {"season", "salt"}), (24, {"scored", "goal"})):
        (name,) = set(table["topic"][first : first + 12])
        assert words & set(name.split(", "))
    assert json.loads(Path("out/report.json").read_text())["settings"]["metric"] == "cosine"

    Path("sentences.csv").unlink()
    capsys.readouterr()
    queries = ["lightning and gales", "a spreadsheet formula"]
    assert run(f"search out/index.nf -k 2 --query '{queries[0]}' --query '{queries[1]}'") == 0
    found, expected = printed(capsys), 1 - encoder.encode(queries) @ vectors.T
    assert [int(line["id"]) for line in found] == expected.argsort()[:, :2].ravel().tolist()
    assert float(found[0]["distance"]) == pytest.approx(expected[0].min(), abs=1e-5)
    assert "thunderstorm" in found[0]["text"]
    assert found[2]["text"] == "'" + TEXTS[-1].replace("\t", "\\t")

    placed = nf.load("out").place(["Bake the bread until golden.", "He was sent off at half time."])
    assert placed.topics.tolist() == [table["cluster"][12], table["cluster"][24]]


def test_appended_texts_are_encoded_by_the_indexs_model(capsys):
    Path("more.csv").write_text("id,text\nq1,The violinist tuned her strings\n")
    Path("first.csv").write_text("id,text\na1,Roast the chicken\na2,Rain is forecast\n")
    assert run("index first.csv --embed text --id id -o it.nf") == 0
    assert run("index more.csv --embed text --model another --append -o it.nf") == 1
    assert "was made with sentence-transformers/all-MiniLM-L6-v2" in capsys.readouterr().err
    assert run("index more.csv --embed text --append -o it.nf") == 0
    capsys.readouterr()
    assert run("search it.nf -k 1 --query music --query poultry") == 0
    found = [(line["id"], line["text"]) for line in printed(capsys)]
    assert found == [("q1", "The violinist tuned her strings"), ("a1", "Roast the chicken")]


def test_a_file_of_queries_is_answered_as_if_each_were_typed(encoder, capsys):
    queries = ["query, with 2 commas, about gales", "how to cook poultry", "1,000 fans saw the match"]
    Path("lines.txt").write_text("\n\n".join(queries))
    with open("table.csv", "w", newline="") as file:
        csv.writer(file).writerows([("n", "Question"), *enumerate(queries)])
    np.savetxt("vectors.txt", encoder.encode(queries))
    assert run("index sentences.csv --embed text --id id -o it.nf") == 0
    found = []
    typed = shlex.join(f"--query={query}" for query in queries)
    for given in (typed, "lines.txt", "table.csv --embed question", "vectors.txt"):
        capsys.readouterr()
        assert run(f"search it.nf {given} -k 2 --show sentences.csv") == 0
        found.append([(line["query"], line["id"], line["Text"]) for line in printed(capsys)])
    assert len(found[0]) == 6
    assert found[1:] == found[:1] * 3
    assert run("search it.nf table.csv") == 1
    assert "with --embed" in capsys.readouterr().err.splitlines()[-1]


def test_the_vectors_do_not_depend_on_the_threads(monkeypatch):
    monkeypatch.setitem(_embed._BATCH_TEXTS, "cpu", 8)
    for threads in (1, 3):
        assert (
            run(f"duplicates sentences.csv --embed text --distance 0 --threads {threads} -o {threads}.npz")
            == 0
        )
    np.testing.assert_array_equal(np.load("1.npz")["vectors"], np.load("3.npz")["vectors"])


def test_leaks_between_two_sets_of_texts(capsys):
    Path("test.txt").write_text(f"Shares fell, then rose\n\nThe captain scored from a penalty\n{TEXTS[3]}\n")
    line = "duplicates test.txt --against sentences.csv --embed text --distance"
    assert run(f"{line} 0.1") == 0
    pairs = [(pair["row"], pair["duplicate_of_text"]) for pair in printed(capsys)]
    assert pairs == [("1", "The captain scored a goal from a penalty."), ("2", TEXTS[3])]
    assert run(f"{line} 0 --metric euclidean") == 0
    assert [pair["duplicate_of"] for pair in printed(capsys)] == ["3"]


def test_a_model_in_a_folder_is_found_from_anywhere(encoder, monkeypatch, capsys):
    encoder.save("model", create_model_card=False)
    assert run("index sentences.csv --embed text --model model --tune-queries sentences.csv -o a/it.nf") == 0
    monkeypatch.chdir("a")
    capsys.readouterr()
    assert run("search it.nf --query 'how to cook poultry'") == 0
    assert "chicken" in printed(capsys)[0]["text"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--embed title", "has no column 'title'. Its columns are 'id', 'Text'"),
        ("--embed id", "'id' must hold text"),
        ("--embed text --color genre", "color is 'genre'"),
        ("--embed text --model ./no/such/folder", "could not be loaded"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(options, cause, capsys):
    assert run(f"map sentences.csv -o out {options}") == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not Path("out").exists()


def test_missing_texts_keep_their_rows():
    with pytest.warns(UserWarning, match="2 of 6 rows have no text"):
        found = nf.Map({"text": [None, *TEXTS[:32:8], ""]}, embed="text", device="cpu")
    assert found.duplicate_of.tolist() == [-1] * 5 + [0]


def test_the_docs_examples():
    for line in "".join(examples("docs/text.md", "sh")).splitlines():
        assert run(line.removeprefix("nearfield ")) == 0
    names = {}
    exec(*examples("docs/text.md", "py"), names)
    assert names["positions"].shape == (1, 2)
    topics, mapped = (
        parquet.read_table(name)["topic"] for name in ("topics/topics.parquet", "results/map.parquet")
    )
    assert topics == mapped
