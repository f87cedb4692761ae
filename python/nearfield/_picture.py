"""Draws a map as a PNG, coloured by a value for each row."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

_PALETTE = (
    "#3b6fd4", "#f28e1c", "#2aa14a", "#dc3b3b", "#8e5bd0", "#8a5a3c", "#ec6fc0",
    "#12b3c4", "#b5b81e", "#27365e", "#93b8f2", "#f7c56b", "#86d48f", "#f59a93",
    "#c5aaec", "#c9a088", "#9c1f68", "#0b7470", "#66701a", "#6f7785",
)  # fmt: skip
_OTHERS, _INK, _FAINT_INK = "#c9ccd2", "#1d2330", "#6b7280"
_INCHES, _DOTS_PER_INCH = (10, 8), 200
_MOST_POINTS = 1_000_000  # more would add seconds, and nothing that the eye can see
_LONGEST_NAME = 22


def draw_map(path: Path, layout: np.ndarray, values: np.ndarray, title: str, legend: str) -> None:
    """Fractional `values` get a colour bar. Any others are classes, and get a legend."""
    # In random order, so that no class is painted over the others.
    shown = np.random.default_rng(0).choice(len(layout), min(len(layout), _MOST_POINTS), replace=False)
    caption = f"{len(layout):,} rows" + (
        f", {len(shown):,} of them drawn" if len(shown) < len(layout) else ""
    )
    points = layout[shown]
    style = {
        "s": np.clip(2500 / len(points) ** 0.7, 0.15, 40),
        "alpha": np.clip(2.2 / len(points) ** 0.11, 0.3, 0.9),
        "linewidths": 0,
    }

    figure = Figure(_INCHES, _DOTS_PER_INCH, facecolor="white")
    figure.text(0.03, 0.955, title, size=15, weight="bold", color=_INK, parse_math=False)
    figure.text(0.03, 0.928, caption, size=10, color=_FAINT_INK)
    axes = figure.add_axes((0.02, 0.02, 0.76, 0.89))
    axes.set_axis_off()
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.03)
    if _is_quantity(values):
        dots = axes.scatter(points[:, 0], points[:, 1], c=values[shown], plotnonfinite=True, **style)
        dots.set_cmap(dots.get_cmap().with_extremes(bad=_OTHERS))
        bar = figure.colorbar(dots, figure.add_axes((0.84, 0.3, 0.02, 0.4)), alpha=1)
        bar.set_label(legend, parse_math=False)
    else:
        _draw_classes(figure, axes, points, values, shown, legend, style)
    figure.savefig(path, format="png")


def _is_quantity(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values[np.isfinite(values)] % 1).any())


def _name(value: Any) -> str:
    text = f"{value:.15g}" if isinstance(value, np.floating) else str(value)
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def _natural_order(name: str) -> list[Any]:
    """Puts "2" before "10"."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", name))]


def _draw_classes(
    figure: Figure,
    axes: Axes,
    points: np.ndarray,
    values: np.ndarray,
    shown: np.ndarray,
    legend: str,
    style: dict[str, Any],
) -> None:
    """The largest classes get a colour, a line in the legend, and their name where they lie."""
    classes, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[: len(_PALETTE)]
    listed = sorted(largest, key=lambda code: _natural_order(_name(classes[code])))
    colours = np.repeat(to_rgba_array(_OTHERS), len(classes), axis=0)
    colours[listed] = to_rgba_array(_PALETTE[: len(listed)])
    codes = codes[shown]
    axes.scatter(points[:, 0], points[:, 1], c=colours[codes], **style)

    halo = [withStroke(linewidth=3, foreground="white")]
    for code in listed:
        if len(members := points[codes == code]):
            # On a member, because the middle of a class in two pieces may be empty.
            x, y = members[np.linalg.norm(members - np.median(members, axis=0), axis=1).argmin()]
            name = axes.text(x, y, _name(classes[code]), ha="center", va="center", path_effects=halo)
            name.set(size=10, weight="bold", color=_INK, parse_math=False)

    entries = [(colours[code], f"{_name(classes[code])}  ({counts[code]:,})") for code in listed]
    if unlisted := len(classes) - len(listed):
        entries.append((_OTHERS, f"{unlisted:,} others  ({counts.sum() - counts[listed].sum():,})"))
    key = figure.legend(
        [Line2D([], [], color=colour, marker="o", markersize=7, linestyle="") for colour, _ in entries],
        [text for _, text in entries],
        title=legend,
        title_fontproperties={"weight": "bold", "size": 10},
        loc="center right",
        alignment="left",
        fontsize=9,
        labelcolor=_INK,
        labelspacing=0.7,
        handletextpad=0.2,
        borderaxespad=2,
        frameon=False,
    )
    for text in (*key.get_texts(), key.get_title()):
        text.set_parse_math(False)
