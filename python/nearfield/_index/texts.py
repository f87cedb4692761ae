"""What the commands add to an index's file: the model that made its vectors, and its rows' texts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from nearfield._binding.arguments import FilePath
from nearfield._io.container import claimed_names, open_file


@dataclass(frozen=True)
class IndexTexts:
    """The UTF-8 of id i is `text[starts[i] : starts[i + 1]]`. Greater ids have none."""

    model: str | None = None
    text: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))
    starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    @classmethod
    def of(cls, model: str | None, texts: Iterable[str]) -> "IndexTexts":
        encoded = [text.encode(errors="replace") for text in texts]
        return cls(model, np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    @classmethod
    def read(cls, path: FilePath, mmap: bool) -> "IndexTexts":
        if not {b"text", b"text_model"} & claimed_names(path):
            return cls()
        contents = open_file(path)
        names = contents.matrices.keys() & {"text", "text_starts", "text_model"}
        arrays = {
            name: np.array(contents.file.view(contents.matrices[name]).ravel(), copy=not mmap)
            for name in names
        }
        model = (
            arrays["text_model"].tobytes().decode(errors="surrogateescape") if "text_model" in names else None
        )
        if "text" not in names:
            return cls(model)
        text, starts = arrays["text"], arrays.get("text_starts", np.empty(0))
        is_typed = text.dtype == np.uint8 and starts.dtype == np.int64 and len(starts)
        if not is_typed or starts[0] != 0 or starts[-1] != len(text) or (np.diff(starts) < 0).any():
            raise OSError(f"{path} is damaged: its text and text_starts do not agree")
        return cls(model, text, starts)

    @property
    def has_rows(self) -> bool:
        return bool(len(self.text))

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"text": self.text[None], "text_starts": self.starts[:, None]} if self.has_rows else {}
        if self.model:
            arrays["text_model"] = np.frombuffer(self.model.encode(errors="surrogateescape"), np.uint8)[None]
        return arrays

    def of_ids(self, ids: np.ndarray) -> np.ndarray:
        last = len(self.starts) - 1
        starts, ends = (self.starts[np.minimum(ids.clip(max=last) + i, last)].tolist() for i in (0, 1))
        texts = (self.text[start:end].tobytes() for start, end in zip(starts, ends, strict=True))
        return np.fromiter((text.decode(errors="replace") for text in texts), object, len(ids))

    def without(self, ids: np.ndarray) -> "IndexTexts":
        lengths = np.diff(self.starts)
        is_kept = ~np.isin(np.arange(len(lengths)), ids)
        starts = np.concatenate([[0], np.cumsum(lengths * is_kept)])
        return replace(self, text=self.text[np.repeat(is_kept, lengths)], starts=starts)
