"""The page's bulk: blocks of bytes in base 85, packed on several threads, that assets/blocks.js unpacks."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

CHUNK_ROWS = 1 << 14  # texts and neighbours come in chunks, so that the page can unpack only what it needs

Block = tuple[str, bytes]  # its type and its bytes


class Blocks:
    """Each block is an element that browsers neither show nor run."""

    def __init__(self, workers: Executor) -> None:
        self.workers = workers
        self._elements: deque[Future[bytes]] = deque()

    def add(self, pack: Callable[..., list[Block]], *arguments: Any) -> int:
        """Returns the number by which the page finds what `pack` makes."""
        number = len(self._elements)
        self._elements.append(self.workers.submit(lambda: _elements(number, pack(*arguments))))
        return number

    def add_numbers(self, *arrays: np.ndarray) -> int:
        return self.add(lambda: list(map(numbers, arrays)))

    def drain(self) -> Iterator[bytes]:
        while self._elements:
            yield self._elements.popleft().result()


def _elements(number: int, blocks: list[Block]) -> bytes:
    element = b'<script type="text/plain" data-block="%d" data-type="%b">%b</script>\n'
    return b"".join(element % (number, kind.encode(), _base85(body)) for kind, body in blocks)


def _base85(body: bytes) -> bytes:
    """A sixteenth shorter than base64. The digits run from "(", and pass over "<".

    After the number of bytes that fill the last word come all the words' lowest digits, then the next.
    """
    padding = -len(body) % 4
    words = np.frombuffer(body + bytes(padding), "<u4")
    digits = np.empty((5, len(words)), np.uint8)
    for place in range(5):
        above = words // 85
        digits[place], words = words - 85 * above, above
    digits += ord("(")
    digits += digits >= ord("<")
    return b"%d" % padding + digits.tobytes()


def numbers(values: np.ndarray) -> Block:
    """Floats, or integers from 0, as planes: every value's lowest byte, then the next, up to the last in use.

    A plane's bytes are alike but seldom repeat in sequences, so deflate need only look for runs.
    """
    values = values.ravel()
    if values.dtype.kind != "f" and (top := int(values.max(initial=0))) < 1 << 32:
        n_planes = max(1, -(-top.bit_length() // 8))
        values = values.astype(f"<u{4 if n_planes == 3 else n_planes}")
    else:
        values = values.astype("<f4" if values.dtype == np.float32 else "<f8")
        n_planes = values.itemsize
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    planes = values.view(np.uint8).reshape(len(values), values.itemsize).T[:n_planes]
    body = b"".join(packer.compress(plane.tobytes()) for plane in planes) + packer.flush()
    return f"{values.dtype.str[1:]} {n_planes}", body


def zigzag(values: np.ndarray) -> np.ndarray:
    """0, -1, 1, -2 become 0, 1, 2, 3."""
    return np.asarray((values << 1) ^ (values >> (8 * values.itemsize - 1)))


def strings(texts: list[str]) -> Block:
    """Joined by NUL, which a text's own give way to."""
    joined = "\0".join(texts)
    if joined.count("\0") >= len(texts):
        joined = "\0".join(text.replace("\0", "\ufffd") for text in texts)
    return "text", zlib.compress(joined.encode(errors="replace"), 2)
