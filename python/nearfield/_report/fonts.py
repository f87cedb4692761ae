"""Finds installed fonts that have a text's characters."""

from contextlib import suppress

from matplotlib.font_manager import findSystemFonts, fontManager, get_font

_FIRST = "DejaVu Sans"  # Matplotlib brings it


def fonts_for(text: str) -> tuple[list[str], bool]:
    """The usual font, then those that fill its gaps, and whether they fill them all."""
    fonts, missing = _covering(set(map(ord, text)) - {ord("\n")})
    if missing:  # Matplotlib lists the fonts once, and misses those that are installed later
        for path in set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}:
            with suppress(OSError, RuntimeError, NotImplementedError):
                fontManager.addfont(path)
        fonts, missing = _covering(set(map(ord, text)) - {ord("\n")})
    return fonts, not missing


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
