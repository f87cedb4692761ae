"""Which words each text holds. Arrow does the splitting and the counting."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_ADDRESS = r"^(\w+://|www\.).*|</?\w+/?>|&#?\w+;"
# Besides punctuation, Japanese's hiragana and Chinese's commonest particles come between words.
_BETWEEN_WORDS = r"\pL+n['\x{2019}]t\b|['\x{2019}]\pL{1,2}\b|[^\pL\pM\pN]+|\p{Hiragana}+|[的了是和与與]"
_OWN_SCRIPT = r"(\p{Han}+|[\p{Katakana}ー]+)"
_WORD = r"^(\p{Han}|\pN*\pL[\pL\pM\pN]{1,29})$"
_LONGEST_HAN_WORD = 4


class Words(NamedTuple):
    """`held` is texts x words, with a 1 for each word that a text holds."""

    held: "csr_matrix"
    spellings: Any  # Arrow strings


def _split(strings: Any) -> Words:
    """Each string's entries stay in its order."""
    import pyarrow.compute as pc
    from scipy.sparse import csr_matrix

    lists = pc.utf8_split_whitespace(strings)
    encoded = lists.values.dictionary_encode()
    entries = np.ones(len(encoded), np.float32), encoded.indices.to_numpy(), lists.offsets.to_numpy()
    return Words(csr_matrix(entries, shape=(len(strings), len(encoded.dictionary))), encoded.dictionary)


def _codes(values: np.ndarray) -> np.ndarray:
    """Numbers the distinct values."""
    import pyarrow as pa

    return np.asarray(pa.array(values).dictionary_encode().indices, np.int64)


def _space_han(strings: Any) -> Any:
    """Puts spaces between the words of Chinese and Japanese, which have none.

    Neighbouring pieces are joined where they go together more than either does with its other neighbour
    (Sproat and Shih, 1990). A piece of several characters grows only by what usually comes with it.
    """
    import pyarrow as pa

    characters = np.frombuffer("\n".join(strings.to_pylist()).encode("utf-32-le"), np.uint32)
    pieces, starts = characters.astype(np.int64), np.arange(len(characters))
    is_han = (characters >= 0x3400) & (characters <= 0x9FFF) | (characters == ord("々"))
    for _ in range(_LONGEST_HAN_WORD - 1):
        lengths, counts = np.diff(starts, append=len(characters)), np.bincount(pieces)[pieces]
        pairs = _codes(pieces[:-1] << 32 | pieces[1:])
        together, needed = np.bincount(pairs)[pairs], 0.6 * counts * (lengths > 1)
        possible = (
            is_han[starts[:-1]] & is_han[starts[1:]] & (lengths[:-1] + lengths[1:] <= _LONGEST_HAN_WORD)
        )
        possible &= together >= np.maximum(needed[:-1], needed[1:])
        bonds = np.pad(possible * together**2 / (counts[:-1] * counts[1:]), 1)
        joined = np.flatnonzero((bonds[1:-1] > bonds[:-2]) & (bonds[1:-1] >= bonds[2:]))
        pieces[joined] = pieces.max() + 1 + _codes(pairs[joined])
        pieces, starts = np.delete(pieces, joined + 1), np.delete(starts, joined + 1)
    spaced = np.insert(characters, starts[is_han[starts]], ord(" "))
    return pa.array(spaced.tobytes().decode("utf-32-le").split("\n"), strings.type)


def _split_words(chunks: Any) -> Words:
    """Of strings without spaces."""
    import pyarrow.compute as pc

    mixed = pc.invert(pc.ascii_is_alpha(chunks))
    cleaned = pc.utf8_normalize(chunks.filter(mixed), "NFKC")
    cleaned = pc.replace_substring_regex(cleaned, f"{_ADDRESS}|{_BETWEEN_WORDS}", " ")
    has_han = pc.match_substring_regex(cleaned, _OWN_SCRIPT)
    if has_han.true_count:
        spaced = _space_han(pc.replace_substring_regex(cleaned.filter(has_han), _OWN_SCRIPT, r" \1 "))
        cleaned = pc.replace_with_mask(cleaned, has_han, spaced)
    held, tokens = _split(pc.replace_with_mask(chunks, mixed, cleaned))
    words = np.flatnonzero(pc.match_substring_regex(tokens, _WORD))
    return Words(held[:, words], tokens.take(words))


def _fold(spellings: Any, counts: np.ndarray) -> Words:
    """Joins letter cases, and English plurals with their singulars, under the commonest spelling."""
    import pyarrow.compute as pc
    from scipy.sparse import csr_matrix

    keys = known = pc.utf8_lower(spellings)
    for ending, singular in (("ies", "y"), ("s", ""), ("es", "")):
        stem = "[a-z]{2}(?:[sxzo]|[cs]h)" if ending == "es" else "[a-z]{2}[a-rt-z]"
        plurals = pc.ends_with(keys, ending)
        stems = pc.replace_substring_regex(keys.filter(plurals), f"({stem}){ending}$", rf"\1{singular}")
        keys = pc.replace_with_mask(
            keys, plurals, pc.if_else(pc.is_in(stems, known), stems, keys.filter(plurals))
        )
    encoded = keys.dictionary_encode()
    ids, by_count = encoded.indices.to_numpy(), np.argsort(-counts, kind="stable")
    entries = np.ones(len(ids), np.float32), ids, np.arange(len(ids) + 1)
    folded = csr_matrix(entries, shape=(len(ids), len(encoded.dictionary)))
    commonest = by_count[np.unique(ids[by_count], return_index=True)[1]]
    return Words(folded, spellings.take(commonest))


def _complete_names(in_texts: "csr_matrix", chunks: Any, spellings: Any) -> Any:
    """Spells out a capitalised word that nearly always comes with another, as in "United States"."""
    import pyarrow.compute as pc

    ids = in_texts.indices
    capitalised = np.asarray(pc.and_(pc.utf8_is_title(chunks), pc.utf8_is_alpha(chunks)))
    capitalised = capitalised & (pc.utf8_length(chunks).to_numpy() > 2) & ~np.asarray(pc.equal(chunks, "The"))
    places = np.flatnonzero(capitalised[ids])
    totals = np.bincount(ids[places], minlength=len(chunks))
    places = places[~np.isin(places + 1, in_texts.indptr)]
    places = places[capitalised[ids[places + 1]]]
    pairs, counts = np.unique(ids[places].astype(np.int64) << 32 | ids[places + 1], return_counts=True)
    pairs, counts = pairs[counts >= 5], counts[counts >= 5]
    halves = pairs >> 32, pairs & 0xFFFFFFFF
    names = pc.binary_join_element_wise(*map(chunks.take, halves), pc.cast(" ", chunks.type))
    for half in halves:
        usual = counts > 0.7 * totals[half]
        spellings = pc.coalesce(
            names.filter(usual).take(pc.index_in(spellings, chunks.take(half[usual]))), spellings
        )
    return spellings


def words_of(texts: Any) -> Words:
    """`texts` is an Arrow array of large strings, without nulls. Patterns are slow, so they are matched only
    against the distinct stretches between spaces."""

    in_texts, chunks = _split(texts)
    counts = np.bincount(in_texts.indices, minlength=len(chunks))
    in_chunks, spellings = _split_words(chunks)
    folded, spellings = _fold(spellings, in_chunks.T @ counts)
    held = in_texts @ (in_chunks @ folded)
    held.data[:] = 1
    return Words(held, _complete_names(in_texts, chunks, spellings))
