"""Finds installed fonts that have a text's characters."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from matplotlib.font_manager import findSystemFonts, fontManager, get_font
from matplotlib.style import context

_FIRST = "DejaVu Sans"  # Matplotlib brings it


@contextmanager
def fonts_for(text: str) -> Iterator[bool]:
    """Sets the usual font, and those that fill its gaps. Yields whether they fill them all."""
    fonts, missing = _covering(set(map(ord, text)))
    if missing:  # Matplotlib lists the fonts once, and misses those that are installed later
        for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
            with suppress(OSError, RuntimeError, NotImplementedError):
                fontManager.addfont(path)
        fonts, missing = _covering(set(map(ord, text)))
    log = logging.getLogger("matplotlib.font_manager")
    level = log.level
    log.setLevel(logging.ERROR)  # or a font without a bold face gets a line for each name
    try:
        # Whatever the user's matplotlibrc says, and with $ as a plain character.
        with (
            context(["default", {"text.parse_math": False, "font.family": fonts}]),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing")
            yield not missing
    finally:
        log.setLevel(level)


def _covering(missing: set[int]) -> tuple[list[str], set[int]]:
    usual = [
        font for font in fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name
    ]
    fonts = [_FIRST]
    for font in sorted(
        usual, key=lambda font: (font.name != _FIRST, "Sans" not in font.name, font.name, font.fname)
    ):
        with suppress(OSError, RuntimeError):  # the file may be gone
            if found := missing & get_font(font.fname).get_charmap().keys():
                fonts, missing = list(dict.fromkeys([*fonts, font.name])), missing - found
        if not missing:
            break
    return fonts, missing
