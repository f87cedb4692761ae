"""Values as text for a legend, a page or a terminal."""

import re
from typing import Any

import numpy as np

_NOT_PRINTED = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return _spelled(value)
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return "" if value is None else str(value)


def _spelled(number: float) -> str:
    """With every digit that it holds, since ids with gaps among them come as floats."""
    if number != number:
        return ""
    if abs(number) >= 2.0**64:
        return str(number)
    if number.is_integer():
        return str(int(number))
    single = np.float32(number)
    return str(single if float(single) == number else number)


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def one_line(text: str, longest: int) -> str:
    return shortened(_NOT_PRINTED.sub(" ", text).strip(), longest)
