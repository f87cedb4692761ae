"""Writes names on the picture, each near its spot, and none over another."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox, IdentityTransform

_LINE = 16  # characters
_GAP = 9  # pixels around a name
# Where a name is tried, in units of its reach: at its spot, and then along a spiral.
_SPIRAL = np.sqrt(np.linspace(0, 1, 600)) * np.exp(2.39996j * np.arange(600))


@dataclass(frozen=True)
class Name:
    text: str
    spot: np.ndarray  # in pixels, from the bottom left
    color: str
    size: float  # in points
    is_major: bool  # in bold, and given a line to its spot rather than left out
    width: float  # of what it names, in pixels


def write_names(figure: Figure, names: Iterable[Name], frame: Bbox, dots: np.ndarray) -> None:
    """The earlier names choose first. Each keeps off `dots` if it can, and is left out if it has no room."""
    taken = np.empty((0, 4))  # left, bottom, right, top
    for name in names:
        text = figure.text(
            0,
            0,
            textwrap.fill(re.sub(r"(\S{24})(?=\S{3})", r"\1 ", name.text), _LINE, break_long_words=False),
            transform=IdentityTransform(),
            ha="center",
            va="center",
            linespacing=1.05,
            size=name.size,
            weight="bold" if name.is_major else "normal",
            color=name.color,
            path_effects=[withStroke(linewidth=1.2 + 0.22 * name.size, foreground="white", alpha=0.9)],
        )
        half = np.asarray(text.get_window_extent().size) / 2 + _GAP * (1 if name.is_major else 2)
        moves = _SPIRAL * (650 if name.is_major else 0.3 * name.width)
        spot = name.spot + np.array(
            [0, half[1] + name.width / 2 if name.width < 2 * half[1] else 0]
        )  # or it would hide it
        centers = (spot + np.column_stack([moves.real, moves.imag])).clip(frame.min + half, frame.max - half)
        low, high = (centers - half)[:, None], (centers + half)[:, None]
        is_free = ~((low < taken[:, 2:]) & (high > taken[:, :2])).all(axis=2).any(axis=1)
        if not is_free.any():
            text.remove()
            continue
        costs = ((low < dots) & (high > dots)).all(axis=2).sum(axis=1) + np.abs(moves) / (
            0.12 * name.width + 1
        )
        center = centers[np.where(is_free, costs, np.inf).argmin()]
        text.set_position(center)
        taken = np.vstack([taken, [*(center - half), *(center + half)]])
        edge = name.spot.clip(center - half, center + half)
        if np.hypot(*(edge - name.spot)) > max(3 * _GAP, 0.6 * name.width):
            ends = np.transpose([edge, name.spot])
            figure.add_artist(Line2D(*ends, color=name.color, lw=0.6, transform=IdentityTransform()))
