"""The topics and duplicates commands, the texts that an index keeps, and reading texts to embed."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearfield as nf
from nearfield._cli import main
from nearfield._index.texts import Provenance
from nearfield._io.readers import Request, read_metadata
from nearfield._io.readers.texts import read_texts
from reference import blobs, distances

X, BLOB = blobs(200, 8, 4)
X[-3:], BLOB[-3:] = X[:3] + 1e-3, BLOB[:3]
WORDS = np.array(["tent", "boat", "violin", "soup"])
TEXTS = ["=1+1\x1b[2J", *(f"a {word} {row}" for row, word in enumerate(WORDS[BLOB][1:], 1))]


@pytest.fixture(autouse=True)
def files(folder):
    np.save("rows.npy", X)
    pd.DataFrame({"topic": BLOB, "title": TEXTS}).to_csv("about.csv", index=False)


def run(line, device="cpu"):
    try:
        return main([*line.split(), "--device", device])
    except SystemExit as refusal:
        return refusal.code


def printed(capsys):
    return list(csv.reader(capsys.readouterr().out.splitlines(), delimiter="\t"))


def test_topics(plain_device, capsys):
    assert run("topics rows.npy --metadata about.csv -o out", plain_device) == 0
    table, saved = pd.read_parquet("out/topics.parquet"), json.loads(Path("out/topics.json").read_text())
    assert list(table["topic_found"]) == list(WORDS[BLOB])
    assert table[["topic", "title"]].equals(pd.read_csv("about.csv"))
    assert "  51  violin\n" in capsys.readouterr().out
    above = np.full(200, -1)
    for layer in saved["layers"]:
        labels = table[layer["column"]].to_numpy()
        assert [topic["size"] for topic in layer["topics"]] == list(np.bincount(labels))
        for topic in layer["topics"]:
            assert set(labels[topic["examples"]]) == {topic["id"]}
            assert set(above[labels == topic["id"]]) == {topic["parent"]}
        above = labels
    assert run("map rows.npy -o out") == 1
    assert "results of the topics command" in capsys.readouterr().err


def test_results_within_the_inputs_folder_are_no_input():
    Path("set").mkdir()
    pd.DataFrame({"embedding": list(X)}).to_parquet("set/part-0.parquet")
    assert run("topics set -o set/out") == 0
    np.testing.assert_array_equal(nf.read("set").vectors, X)


def test_duplicates(plain_device, capsys):
    line = "duplicates rows.npy --distance 0.01 --metadata about.csv"
    assert run(line, plain_device) == 0
    header, *pairs = printed(capsys)
    assert header == ["row", "duplicate_of", "text", "duplicate_of_text"]
    assert pairs[0] == ["197", "0", TEXTS[197], "'=1+1\\x1b[2J"]
    assert run(f"{line} -o pairs.parquet", plain_device) == run(f"{line} -o pairs.npz", plain_device) == 0
    assert "Duplicates: 3, each within euclidean distance 0.01" in capsys.readouterr().out
    expected = [[197 + i, i, TEXTS[197 + i], TEXTS[i]] for i in range(3)]
    assert pd.read_parquet("pairs.parquet").to_numpy().tolist() == expected
    assert np.load("pairs.npz")["duplicate_of"].tolist() == [-1] * 197 + [0, 1, 2]

    assert run(f"{line} --distance 0 -o none.parquet", plain_device) == 0
    assert pd.read_parquet("none.parquet").shape == (0, 4)


def test_duplicates_against_another_set(capsys):
    np.save("test.npy", others := X[50:90] + np.linspace(0, 0.4, 40, dtype=np.float32)[:, None])
    assert run("duplicates test.npy --against rows.npy --distance 0.5") == 0
    apart = distances(X, others)
    expected = [[str(row), str(apart[row].argmin())] for row in np.flatnonzero(apart.min(axis=1) <= 0.5)]
    assert 0 < len(expected) < 40
    assert printed(capsys)[1:] == expected


def test_an_index_keeps_its_texts_until_their_rows_are_removed(capsys):
    assert run("index rows.npy --metadata about.csv -o rows.nf") == 0
    index = pickle.loads(pickle.dumps(nf.load("rows.nf", mmap=True)))
    index.remove([0, 7], device="cpu")
    index.add(X[7:8], device="cpu")
    index.save("rows.nf")
    assert TEXTS[0].encode() not in Path("rows.nf").read_bytes()
    np.save("queries.npy", X[6:9])
    capsys.readouterr()
    assert run("search rows.nf -k 1 queries.npy --recall 1") == 0
    assert [line[2::2] for line in printed(capsys)[1:]] == [["6", TEXTS[6]], ["200", ""], ["8", TEXTS[8]]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("search rows.nf --query boat", "not made with --embed"),
        ("search rows.nf about.csv --embed title", "not made with --embed"),
        ("search texts.nf --query boat --embed title", "cannot go with --query"),
        ("search texts.nf about.csv --column title --embed title", "--column cannot"),
        ("search rows.nf", "either QUERIES or --query"),
        ("search rows.nf rows.npy --query boat", "either QUERIES or --query"),
        ("search . rows.npy", "is a folder, but the index must be a file"),
        ("propagate . about.csv", "is a folder, but the graph must be a file"),
        ("search texts.nf boat", "give --query"),
        ("map about.csv -o out", "with --embed"),
        ("map prose.txt -o out", "with --embed"),
        ("map about.csv -o out --embed title --column topic", "--column cannot"),
        ("topics about.csv -o out --embed title", "pip install 'nearfield[text]'"),
        ("duplicates rows.npy --distance -1", "at least 0"),
        ("duplicates rows.npy --distance 1 -o pairs.csv", ".npz or .parquet"),
    ],
)
def test_misuse_is_named(line, cause, monkeypatch, capsys):
    monkeypatch.setattr("nearfield._embed.find_spec", lambda name: None)
    nf.Index(X, device="cpu").save("rows.nf")
    nf.Index(X, device="cpu")._save_for_commands(
        Path("texts.nf"), None, None, Provenance("model", None, None)
    )
    Path("prose.txt").write_text("Rain, again\nSnow, too\nSun at last\n")
    assert run(line) in (1, 2)
    assert cause in capsys.readouterr().err.splitlines()[-1]


SENTENCES = ["First, a comma; then more", 'She said "no", twice', "12 angry men"]
QUOTED = ['"First, a comma; then more"', '"She said ""no"", twice"', "12 angry men"]
FROM_R = ['"' + text.replace('"', r"\"") + '"' for text in SENTENCES]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("saved.csv", ["text", *QUOTED]),
        ("typed.csv", ["\ufeffText ", "", *SENTENCES, ""]),
        ("titled.csv", ["My sentences", "text", *QUOTED]),
        ("two.csv", ["id,TEXT", *(f"{i},{text}" for i, text in enumerate(QUOTED))]),
        ("excel.csv", ["Survey;", "kind;text", *(f"a;{text}" for text in QUOTED), ";"]),
        ("r.csv", ['"text"', *(f'"{i + 1}",{text}' for i, text in enumerate(QUOTED))]),
        ("tabs.tsv", ["text\tkind", *(f"{text}\ta" for text in SENTENCES)]),
        ("tabs.txt", ["text\tkind", *(f"{text}\ta" for text in SENTENCES)]),
        ("titled.txt", ["Survey", "", "text\tkind", *(f"{text}\ta" for text in SENTENCES)]),
        ("comma_in_title.csv", ["Survey, 2024", "kind,text", *(f"a,{text}" for text in QUOTED)]),
        ("named_like_title.csv", ["Text", "kind,text", *(f"a,{text}" for text in QUOTED)]),
        ("padded_title.csv", ["Text,", "kind,text", *(f"a,{text}" for text in QUOTED)]),
        ("name_in_cells.csv", ["kind,text", *(f"text,{text}" for text in QUOTED)]),
        ("years.csv", ["text,2023,2024", *(f"{text},1,2" for text in QUOTED)]),
        ("trailing.csv", ["text,", *(f"{text}," for text in QUOTED)]),
        ("titled_table.txt", ["Survey", "kind,text", *(f"a,{text}" for text in QUOTED)]),
        ("spaces_from_r.txt", ['"id" "text"', *(f'"{i}" 7 {text}' for i, text in enumerate(FROM_R, 1))]),
        ("lone_from_r.csv", ['"text"', *(f'"{i}";{text}' for i, text in enumerate(FROM_R, 1))]),
        ("header_again.csv", ["text", QUOTED[0], "text", *QUOTED[1:]]),
        ("lines.txt", SENTENCES),
        ("headed.txt", ["text", *SENTENCES]),
        ("records.jsonl", [json.dumps({"text": text}) for text in SENTENCES]),
    ],
)
def test_texts_are_read_as_people_save_them(name, lines):
    Path(name).write_text("\r\n".join(lines), newline="")
    columns, _ = read_texts([Path(name)], "text", Request())
    assert [v.to_pylist() for key, v in columns.items() if key.lower() == "text"] == [SENTENCES]


def read_both_ways(lines):
    """As texts to embed, and as metadata."""
    Path("one.csv").write_text("\n".join(lines))
    yield read_texts([Path("one.csv")], "text", Request())[0]["text"].to_pylist()
    yield [*read_metadata(Path("one.csv"), len(lines) - 1, Request()).values()][-1].to_pylist()


@pytest.mark.parametrize(
    "texts",
    [
        ["1984, a novel", "2001, a film", "3, at last"],
        ["1,000 people came", "2,500 left", "1,200 stayed"],
        ["007,licensed", "1,a", "2,b"],
        ["Rain, again", "Snow, too"],
    ],
)
def test_texts_that_all_have_one_comma_are_read_whole(texts):
    assert list(read_both_ways(["text", *texts])) == [texts] * 2


@pytest.mark.parametrize("row", ['"{}","{}"', '{},"{}"', '"{}",{}'])
def test_quotes_set_row_numbers_apart_from_texts(row):
    texts = ["000 people came", "500 left"]
    assert list(read_both_ways(["text", *map(row.format, (7, 2), texts)])) == [texts] * 2


def test_digits_that_may_number_the_rows_or_begin_the_texts_are_refused():
    texts = ["1,000 people came", "2,500 left"]
    with pytest.raises(ValueError, match="begins with digits and ',', as in '1,000 people came'"):
        next(read_both_ways(["text", *texts]))
    with pytest.raises(ValueError, match=r"double quotes.*begin the header with 'row,'"):
        read_metadata(Path("one.csv"), 2, Request())
    assert list(read_both_ways(["text", *(f'"{text}"' for text in texts)])) == [texts] * 2
    assert list(read_both_ways(["row,text", *texts])) == [["000 people came", "500 left"]] * 2


def test_a_list_of_words_may_hold_its_header():
    assert list(read_both_ways(["text", "book", "text", "page"])) == [["book", "text", "page"]] * 2


def test_metadata_keeps_an_empty_row_and_loses_the_last_ones():
    Path("t.csv").write_text("kind,n\na,1\n,\nb,3\n,\n,\n")
    assert read_metadata(Path("t.csv"), 3, Request())["n"].to_pylist() == [1, None, 3]


@pytest.mark.parametrize(
    "other",
    [
        pd.date_range("2024-01-01", periods=len(X), freq="61min"),
        [f"1/2/2024 {row // 60}:{row % 60:02} PM" for row in range(len(X))],
        [[f"tag {row}", "more"] for row in range(len(X))],
        X.tolist(),
    ],
    ids=["times", "typed times", "tags", "vectors"],
)
@pytest.mark.parametrize("wordy", [False, True])
def test_times_and_lists_in_a_csv_file_do_not_name_topics(other, wordy):
    texts = [f"{word} {chr(97 + row % 26) * (2 + row // 26)}" for row, word in enumerate(WORDS[BLOB])]
    table = pd.DataFrame({"title": texts} if wordy else {"category": WORDS[BLOB]})
    names = []
    for given in (table, table.assign(other=other)):
        given.to_csv("t.csv", index=False)
        assert run("topics rows.npy --metadata t.csv -o out") == 0
        names.append(pd.read_parquet("out/topics.parquet")["topic"].tolist())
    assert names[0] == names[1]


def test_a_file_of_texts_serves_as_metadata_too(capsys):
    texts = [f"a {word}" + ", too" * (row % 3 == 0) for row, word in enumerate(WORDS[BLOB])]
    Path("typed.csv").write_text("\n".join(["text", *texts]))
    assert run("topics rows.npy --metadata typed.csv -o out") == 0
    assert pd.read_parquet("out/topics.parquet")["text"].tolist() == texts
    nf.Index(X, device="cpu").save("rows.nf")
    assert run("search rows.nf rows.npy -k 1 --recall 1 --show typed.csv -o found.parquet") == 0
    assert pd.read_parquet("found.parquet")["text"].tolist() == texts

    Path("titled.csv").write_text("\n".join(["Survey", "text", *WORDS[BLOB]]))
    assert run("topics rows.npy --metadata titled.csv -o out") == 1
    assert "give --skip" in capsys.readouterr().err
    assert run("topics rows.npy --metadata titled.csv --skip 1 -o out") == 0
