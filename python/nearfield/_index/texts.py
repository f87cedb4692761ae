"""Text in an index's file: string ids, and what the commands add. The library checks these arrays as it
loads the file, and saves them again."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearfield._io.container import Arrays, Contents

STRING_IDS, TEXT = "id_text", "text"


class Provenance(NamedTuple):
    """How the commands made an index. Each name that is known is the array of the same name."""

    text_model: str | None = None
    text_column: str | None = None
    id_column: str | None = None

    def arrays(self) -> Arrays:
        encoded = {
            name: text.encode(errors="surrogateescape") for name, text in self._asdict().items() if text
        }
        return {name: np.frombuffer(text, np.uint8)[None] for name, text in encoded.items()}


class Packed(NamedTuple):
    """The UTF-8 of `ids[i]` is `text[starts[i] : starts[i + 1]]`. The ids ascend."""

    ids: np.ndarray
    text: np.ndarray
    starts: np.ndarray

    def of(self, ids: np.ndarray) -> Iterator[bytes]:
        """An id that is not among them has no text."""
        places = (np.searchsorted(self.ids, ids, side) for side in ("left", "right"))
        starts, ends = (self.starts[each].tolist() for each in places)
        text = self.text.data
        return (bytes(text[start:end]) for start, end in zip(starts, ends, strict=True))

    def all(self) -> Iterator[bytes]:
        text = self.text.tobytes()
        return (text[start:end] for start, end in pairwise(self.starts.tolist()))


def flat(contents: Contents, name: str) -> np.ndarray:
    return contents.file.view(contents.matrices[name]).ravel()


def unpack(contents: Contents, name: str) -> Packed | None:
    if name not in contents.matrices:
        return None
    return Packed(flat(contents, "ids"), flat(contents, name), flat(contents, f"{name}_starts"))


def pack(name: str, texts: Iterable[bytes]) -> dict[str, np.ndarray]:
    """The arrays for a file that has as many ids as there are texts."""
    listed = list(texts)
    return {
        name: np.frombuffer(b"".join(listed), np.uint8)[:, None],
        f"{name}_starts": np.cumsum([0, *map(len, listed)])[:, None],
    }


def provenance(contents: Contents | None) -> Provenance:
    if not contents:
        return Provenance()
    names = contents.matrices.keys() & Provenance._fields
    return Provenance(
        **{name: flat(contents, name).tobytes().decode(errors="surrogateescape") for name in names}
    )


def with_texts(contents: Contents, ids: np.ndarray, new: list[str]) -> Arrays:
    """The arrays that give these ids of the file these texts."""
    saved, old = flat(contents, "ids"), unpack(contents, TEXT)
    texts = list(old.all()) if old else [b""] * len(saved)
    for place, text in zip(np.searchsorted(saved, ids).tolist(), new, strict=True):
        texts[place] = text.encode(errors="replace")
    return pack(TEXT, texts)
