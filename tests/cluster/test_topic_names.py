"""Topics' names, from texts whose subjects are known."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nearfield as nf
from nearfield._cluster import names
from nearfield._cluster.names import name_topics
from reference import blobs

X, WHICH = blobs(600, 8, 3)
GRAPH = nf.knn_graph(X, 15, device="cpu")

# The words of any text, each subject's own, and what comes between words.
LANGUAGES = {
    "english": (
        "the of which and with been",
        "violin piano melody|kidney liver artery|sail mast rudder",
        " ",
    ),
    "german": ("der die und nicht einer wird", "Geige Flöte Töne|Niere Leber Gefäß|Segel Anker Küste", " "),
    "russian": (
        "и что это который для был",
        "скрипка рояль мелодия|почка печень вена|парус мачта якорь",
        " ",
    ),
    "hindi": ("और है के लिए यह था", "संगीत गाना सितार|हृदय शरीर रक्त|जहाज़ समुद्र नाविक", " "),
    "chinese": ("我们 这个 一些 非常 的 可以", "小提琴 钢琴 旋律|肾脏 动脉 医生|帆船 港口 人工智能", ""),
    "japanese": ("の を について です が 今日", "ピアノ 旋律 楽器|腎臓 動脈 ワクチン|ヨット 港湾 航海", ""),
}


def texts_in(language):
    common, subjects, space = LANGUAGES[language]
    subjects, rng = [subject.split() for subject in subjects.split("|")], np.random.default_rng(0)
    words = ([*rng.choice(common.split(), 6), *rng.choice(subjects[which], 2)] for which in WHICH)
    return [space.join(rng.permutation(row)) + "." for row in words], subjects


def names_by_blob(**options):
    found = nf.topics(X, graph=GRAPH, device="cpu", **options)
    assert all(len(set(layer)) == len(layer) and all(layer) for layer in found.names)
    return [
        found.names[found.layer][found.labels[found.layer, np.argmax(blob == WHICH)]] for blob in range(3)
    ]


def each_blobs(*values):
    return [values[which] for which in WHICH]


@pytest.mark.parametrize("language", LANGUAGES)
def test_topics_are_named_by_their_own_words(language):
    texts, subjects = texts_in(language)
    assert [set(name.split(", ")) for name in names_by_blob(texts=texts)] == list(map(set, subjects))


def test_forms_of_a_word_count_as_one():
    forms = ["Berries, jam!", "(berry) jam", "berries' jam", "boxes", "box", "boxes", "DNA", "DNA's", "dna"]
    texts = [forms[3 * which + row % 7 % 3] for row, which in enumerate(WHICH)]
    berries, boxes, dna = names_by_blob(texts=texts)
    assert (sorted(berries.lower().split(", ")), boxes, dna) == (["berries", "jam"], "boxes", "DNA")


def test_addresses_and_numbers_are_no_words_and_proper_names_stay_whole():
    texts = each_blobs(
        "tent https://example.org/camp 2024", "<p>anchor&nbsp;17.5</p>", "isn't in New Zealand"
    )
    assert names_by_blob(texts=texts) == ["tent", "anchor", "New Zealand"]


@pytest.mark.parametrize(
    "kind",
    [tuple, np.array, pd.Series, lambda t: pd.Series(t, dtype="string", index=np.arange(600)[::-1]), pa.array,
     lambda t: pa.chunked_array([t[:9], t[9:]]), lambda t: pa.array(t).dictionary_encode(),
     lambda t: [text and text.encode() for text in t]],
)  # fmt: skip
def test_texts_come_in_any_kind_of_column(kind):
    texts = each_blobs("tent", "anchor", "crème")
    texts[::4] = [None] * 150
    assert names_by_blob(texts=kind(texts)) == ["tent", "anchor", "crème"]


@pytest.mark.parametrize("nothing", ["", " ", None, np.nan, pd.NA, "?! 12", 7, "\ud800"], ids=ascii)
def test_a_topic_without_words_is_named_by_class_or_number(nothing):
    texts = each_blobs("tent", nothing, nothing)
    tent, boat, number = names_by_blob(texts=texts, classes=each_blobs("gear", "boat", None))
    assert (tent, boat, number[:-1]) == ("tent", "boat", "Topic ")
    assert sorted(names_by_blob(texts=[nothing] * 600)) == ["Topic 0", "Topic 1", "Topic 2"]


def test_the_same_text_everywhere_gives_distinct_names():
    assert sorted(names_by_blob(texts=["tent"] * 600)) == ["tent", "tent (2)", "tent (3)"]


def test_classes_name_what_most_rows_are():
    classes = np.array(each_blobs("coat", "shirt", "bag"), object)
    mixed = np.flatnonzero(WHICH == 1)
    classes[mixed[:70]], classes[mixed[70:110]], classes[np.flatnonzero(WHICH == 2)[:80]] = (
        "dress",
        "top",
        "hat",
    )
    assert names_by_blob(classes=classes) == ["coat", "shirt, dress", "bag"]
    assert names_by_blob(classes=WHICH + 7) == ["7", "8", "9"]


def test_blank_classes_are_unknown_and_whole_numbers_stay_whole():
    classes = np.array(each_blobs("coat", "shirt", "bag"), object)
    classes[::3], classes[1::3] = "", " "
    assert names_by_blob(classes=classes) == ["coat", "shirt", "bag"]
    assert names_by_blob(classes=np.where(np.arange(600) % 2, WHICH + 7, np.nan)) == ["7", "8", "9"]


@pytest.mark.parametrize("kind", [list, pa.array, lambda texts: pd.Series(map(np.array, texts))])
def test_a_text_may_be_a_list_of_words(kind):
    texts = kind(each_blobs(["the", "tent"], ["the\nanchor"], ["the", "violin"]))
    assert names_by_blob(texts=texts) == ["tent", "anchor", "violin"]


@pytest.mark.parametrize("values", [iter(["tent"] * 600), set(range(600)), 3])
@pytest.mark.parametrize("name", ["texts", "classes"])
def test_what_is_no_column_is_refused(name, values):
    with pytest.raises(ValueError, match=f"{name} is of type {type(values).__name__}, but must be a list"):
        names_by_blob(**{name: values})


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_a_few_rows_are_named(rows):
    assert (
        nf.topics(np.ones((rows, 2)), texts=["the tent"] * rows, device="cpu").names[0][0].startswith("tent")
    )


def test_a_sample_of_many_long_texts_names_even_the_smallest_topics(monkeypatch):
    monkeypatch.setattr(names, "_ROWS", 10)
    monkeypatch.setattr(names, "_CHARACTERS", 1000)
    finest = np.repeat([0, 1, 2], [1000, 100, 1])
    texts = np.array([word + " " * 300 + "unread" + word for word in ("tent", "anchor", "violin")])[finest]
    assert names.name_topics(finest, [np.full(3, -1)], texts, None) == [["tent", "anchor", "violin"]]


def test_numbered_topics_differ_between_layers():
    parents = [np.array([-1, -1]), np.array([1, 0, 1])]
    assert name_topics(np.arange(3), parents, None, None) == [
        ["Topic 0", "Topic 1"],
        ["Topic 1.0", "Topic 0.1", "Topic 1.2"],
    ]
