"""Names for topics, from their rows' texts or classes."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearfield._binding.labels import numbered
from nearfield._binding.missing import is_missing, with_gaps
from nearfield._cluster.words import words_of

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_WORDS_IN_NAME = 3
_CANDIDATES = 10
_TELLING_TOPICS = 1000  # fewer do not show well which words say nothing, so English's are looked up
_UNSPACED = re.compile("[\u30a0-\u9fff]")
# Names hardly change beyond this much text, so long texts are cut short, and many are sampled.
_CHARACTERS, _LEAST_CHARACTERS = 1 << 26, 256
_ROWS, _ROWS_PER_TOPIC = 150_000, 16


def as_column(name: str, values: Any, rows: int) -> Any:
    """Something with one value for each row: an Arrow array of strings as it is, and else a NumPy array."""
    if values is None:
        return None
    if isinstance(values, str | bytes):
        raise ValueError(f"{name} is one string, but must have a value for each of {rows} rows")
    if isinstance(values, list):
        values = np.fromiter(values, object, len(values))
    elif not str(getattr(values, "type", "")).endswith("string"):
        kind, values = type(values).__name__, with_gaps(values)
        if not values.ndim:
            raise ValueError(f"{name} is of type {kind}, but must be a list or a column of {rows} values")
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if (shape := getattr(values, "shape", None) or (len(values),)) != (rows,):
        raise ValueError(f"{name} has shape {shape}, but must have a value for each of {rows} rows")
    return values


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple | np.ndarray):  # of words or sentences
        return " ".join(map(_as_text, value))
    if isinstance(value, float) and value.is_integer():  # a column of integers becomes floats to hold NaN
        return str(int(value))
    return "" if is_missing(value) else str(value).encode(errors="replace").decode()


def _strings(texts: Any, rows: np.ndarray) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    chosen = texts.take(rows)
    if isinstance(chosen, np.ndarray):
        try:
            chosen = pa.array(chosen, from_pandas=True).cast(pa.large_string())
        except (pa.ArrowException, UnicodeError, OverflowError):  # of mixed types, or not UTF-8
            chosen = pa.array([_as_text(value) for value in chosen], pa.large_string())
    chosen = pc.fill_null(chosen.cast(pa.large_string()), "")
    if chosen.nbytes > _CHARACTERS:
        chosen = pc.utf8_slice_codeunits(chosen, 0, max(_CHARACTERS // len(rows), _LEAST_CHARACTERS))
    return chosen.combine_chunks() if isinstance(chosen, pa.ChunkedArray) else chosen


def _sum_by(labels: np.ndarray, count: int, rows: "csr_matrix") -> "csr_matrix":
    from scipy.sparse import csr_matrix

    entries = np.ones(len(labels), np.float32), (labels, np.arange(len(labels)))
    return csr_matrix(entries, shape=(count, len(labels))) @ rows


class _Counts(NamedTuple):
    """For each topic of a layer, how many rows have each word or class, and how many have any."""

    held: "csr_matrix"
    sizes: np.ndarray


def _count_in_layers(finest: _Counts, parents: list[np.ndarray]) -> list[_Counts]:
    """Those of all the rows as one topic, and then of each layer."""
    layers = [finest]
    for own in reversed(parents):
        above = np.maximum(own, 0)
        layers.insert(
            0, _Counts(_sum_by(above, above.max() + 1, layers[0].held), np.bincount(above, layers[0].sizes))
        )
    return layers


def _best_columns(topics: np.ndarray, columns: np.ndarray, scores: np.ndarray, count: int) -> list[list[int]]:
    """Each topic's columns of greatest score, the best first. `topics` ascend."""
    keys = topics.astype(np.int64) << 32 | ~scores.astype(np.float32).view(np.uint32)
    starts = np.searchsorted(topics, np.arange(count + 1))
    ranked = columns[np.argsort(keys, kind="stable")]
    ends = np.minimum(starts[1:], starts[:-1] + _CANDIDATES)
    return [ranked[start:end].tolist() for start, end in zip(starts.tolist(), ends.tolist(), strict=False)]


# ---- Words ----


def _topicality(finest: "csr_matrix", sizes: np.ndarray) -> np.ndarray:
    """From 0 for a word that is spread over the finest topics as by chance, as "the" is in any language, to 1
    for one that keeps to very few of them."""
    totals = np.bincount(finest.indices, finest.data, finest.shape[1])
    found = np.bincount(finest.indices, minlength=finest.shape[1])
    distinct, which = np.unique(totals, return_inverse=True)
    typical = np.quantile(sizes, np.linspace(0.02, 0.98, 25))
    expected = len(sizes) * (1 - (1 - distinct[:, None] / sizes.sum()) ** typical).mean(axis=1)
    return np.asarray(np.clip(1 - found / np.maximum(expected[which], 1), 0.02, 1))


def _word_weights(finest: "csr_matrix", sizes: np.ndarray, spellings: Any) -> np.ndarray:
    import pyarrow as pa
    import pyarrow.compute as pc

    weights: np.ndarray = _topicality(finest, sizes) ** 2
    weights[np.asarray(pc.match_substring_regex(spellings, r"^\pL\p{Ll}?$"))] *= 0.3
    weights[np.asarray(pc.match_substring_regex(spellings, r"^\pL\p{Ll}{2}$"))] *= 0.8
    if len(sizes) < _TELLING_TOPICS:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        weights[np.asarray(pc.is_in(pc.utf8_lower(spellings), pa.array(ENGLISH_STOP_WORDS)))] *= 0.02
    return weights


def _rank_words(layer: _Counts, above: _Counts, parents: np.ndarray, weights: np.ndarray) -> list[list[int]]:
    """By about p log(p / q), where p is the share of a topic's rows that hold a word, and q is between its
    shares in all rows and in the parent's. A word of one row counts only in a topic that shares few."""
    entries = layer.held.tocoo()
    totals = np.bincount(entries.col, entries.data, layer.held.shape[1])
    shared = entries.data > 1
    shared |= (np.bincount(entries.row, shared, len(parents)) < _WORDS_IN_NAME)[entries.row]
    topics, words = entries.row[shared], entries.col[shared]
    p = entries.data[shared] / layer.sizes[topics]
    above.held.sum_duplicates()  # sorts each row, for the look-up
    in_parents = np.asarray(above.held[parents[topics], words]).ravel() / above.sizes[parents[topics]]
    lift = np.log(p) - 0.7 * np.log(totals[words] / layer.sizes.sum()) - 0.3 * np.log(in_parents)
    scores = p**0.75 * np.maximum(lift - 0.4, 0.001) * weights[words]
    best = np.zeros(len(parents))
    np.maximum.at(best, topics, scores)
    telling = scores > 0.02 * best[topics]
    return _best_columns(topics[telling], words[telling], scores[telling], len(parents))


def _alike(one: str, other: str) -> bool:
    """Whether they are forms of one word, or one is part of the other."""
    if _UNSPACED.match(one):
        return one in other or other in one
    if " " in one or " " in other:
        return not set(one.split()).isdisjoint(other.split())
    stem = max(min(len(one), len(other), 8) - 2, 4)
    return one[:stem] == other[:stem]


def _wordings(words: list[str]) -> Iterator[list[str]]:
    """The best words that are not alike, and then with each lesser word in the last place."""
    chosen: list[str] = []
    for word in words:
        if not any(_alike(word.lower(), other.lower()) for other in chosen):
            if len(chosen) == _WORDS_IN_NAME - 1:
                yield [*chosen, word]
            else:
                chosen.append(word)
    if chosen:
        yield chosen


def _names_by_words(finest: np.ndarray, parents: list[np.ndarray], texts: Any) -> list[list[str]]:
    odds = np.maximum(_ROWS / len(finest), _ROWS_PER_TOPIC / np.bincount(finest))
    rows = np.flatnonzero(np.random.default_rng(0).random(len(finest)) < odds[finest])
    held, spellings = words_of(_strings(texts, rows))
    if not held.nnz:
        return [[""] * len(layer) for layer in parents]
    has_words = np.bincount(finest[rows], np.diff(held.indptr) > 0, len(parents[-1]))
    layers = _count_in_layers(_Counts(_sum_by(finest[rows], len(has_words), held), has_words), parents)
    weights, words = _word_weights(*layers[-1], spellings), spellings.to_pylist()
    names = []
    for layer, above, own_parents in zip(layers[1:], layers, parents, strict=False):
        taken: set[frozenset[str]] = set()
        names.append([""] * len(own_parents))
        for topic, best in enumerate(_rank_words(layer, above, np.maximum(own_parents, 0), weights)):
            for wording in _wordings([words[word] for word in best]):
                names[-1][topic] = ", ".join(wording)
                if frozenset(wording) not in taken:
                    taken.add(frozenset(wording))
                    break
    return names


# ---- Classes ----


def _names_by_class(finest: np.ndarray, parents: list[np.ndarray], classes: Any) -> list[list[str]]:
    """The class that most of a topic's rows have, or else the commonest that add up to most of them."""
    from scipy.sparse import csr_matrix

    values = with_gaps(classes)
    numbers = numbered("classes", values, len(finest))
    examples = np.zeros(numbers.max() + 2, np.int64)
    examples[numbers] = np.arange(len(numbers))
    spellings = [_as_text(value).strip() for value in values[examples[:-1]]] + [""]
    known = np.flatnonzero(np.fromiter(map(bool, spellings), bool)[numbers])
    entries = np.ones(len(known)), (finest[known], numbers[known])
    held = csr_matrix(entries, shape=(len(parents[-1]), len(examples)))
    names = []
    for counts, sizes in _count_in_layers(_Counts(held, np.asarray(held.sum(axis=1)).ravel()), parents)[1:]:
        found, layer = counts.tocoo(), []
        for topic, best in enumerate(_best_columns(found.row, np.arange(found.nnz), found.data, len(sizes))):
            needed = min(np.sum(2 * found.data[best].cumsum() <= sizes[topic]) + 1, _WORDS_IN_NAME)
            layer.append(", ".join(spellings[number] for number in found.col[best[:needed]]))
        names.append(layer)
    return names


def _distinct(names: list[str]) -> list[str]:
    """Numbers the repeats."""
    taken, repeats, distinct = set(names), dict[str, int](), []
    for name in names:
        numbered_name = name
        while name in repeats and numbered_name in taken:
            repeats[name] += 1
            numbered_name = f"{name} ({repeats[name]})"
        repeats.setdefault(name, 1)
        taken.add(numbered_name)
        distinct.append(numbered_name)
    return distinct


def name_topics(finest: np.ndarray, parents: list[np.ndarray], texts: Any, classes: Any) -> list[list[str]]:
    """`finest` is each row's topic in the last layer. Words are best, then classes, and then numbers."""
    names = [[f"Topic {topic}" for topic in range(len(parents[0]))]]
    for layer_parents in parents[1:]:  # after the parent's number, since a map shows several layers at once
        names.append([f"{names[-1][parent]}.{topic}" for topic, parent in enumerate(layer_parents.tolist())])
    for column, namer in ((classes, _names_by_class), (texts, _names_by_words)):
        if column is not None:
            for layer, better in zip(names, namer(finest, parents, column), strict=True):
                layer[:] = [new or old for new, old in zip(better, layer, strict=True)]
    return [_distinct(layer) for layer in names]
