"""Writes map.png: the shaded rows, the topics' names, a title, and a key to the colours of a column."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image, ImageChops
from scipy.ndimage import gaussian_filter

from nearfield._report.colors import Coloring, color_by
from nearfield._report.data import MapData
from nearfield._report.density import Density
from nearfield._report.fonts import fonts_for
from nearfield._report.lettering import Name, write_names
from nearfield._report.palette import as_hex
from nearfield._report.text import one_line

_INK, _FAINT_INK = "#1d2330", "#6b7280"
_SIDE, _DOTS_PER_INCH = 2000, 200  # of the picture without a key, in pixels
_KEY_WIDTH = 500
_FRAME = Bbox.from_extents(40, 40, _SIDE - 40, _SIDE - 170)  # of the map, from the bottom left
_LONGEST_CLASS, _LONGEST_TOPIC, _LONGEST_TITLE = 24, 44, 60
_GLOW = 75  # at its deepest, of 255
_MOST_NAMES = 70
_FEW_ROWS = 400  # up to which names keep off the dots
_ROWS_A_NAME = 12  # at least, below the first layer, so that names do not bury a small map


def write_picture(path: Path, data: MapData, progress: Callable[[float], None] | None = None) -> None:
    density = Density(data.viewport, int(_FRAME.width), int(_FRAME.height), len(data.layout))
    corner = (_FRAME.min + (np.array(_FRAME.size) - [density.width, density.height]) // 2).astype(int)
    coloring = _coloring(data)
    density.add(data.layout, coloring, progress)
    names = _names(data, density, corner)
    dots = np.column_stack(density.pixels(data.layout if len(data.layout) <= _FEW_ROWS else data.layout[:0]))
    shaded = _shaded(density, corner, data.spacing)
    del density  # its sums take 110 MB

    written = [one_line(data.title, _LONGEST_TITLE), *(name.text for name in names)]
    written += [one_line(name, _LONGEST_CLASS) for name in (data.color or "", *coloring.classes)]
    with fonts_for("".join(written)) as is_whole:
        figure = _figure(data, coloring)
        write_names(figure, names, _FRAME, dots + corner)
        image = _rendered(figure, shaded)
    image.save(path, "png", compress_level=1, dpi=(_DOTS_PER_INCH, _DOTS_PER_INCH))
    if not is_whole:
        warnings.warn(f"no font here has all of {path.name}'s characters, which map.html shows", stacklevel=1)


def _coloring(data: MapData) -> Coloring:
    if data.color is not None:
        return color_by(data.all_columns[data.color], data.holds_classes(data.color))
    assert data.topics
    depth = min(1, len(data.regions) - 1)
    return Coloring(data.topics.labels[depth], as_hex(data.regions[depth].colors))


def _names(data: MapData, density: Density, corner: np.ndarray) -> list[Name]:
    """The first layer's, and then the largest of the second's that say something new."""
    if not data.topics:
        return []
    names: list[Name] = []
    stems = set()
    for depth, regions in enumerate(data.regions[:2]):
        sizes = np.asarray(data.topics.sizes[depth])
        spots = np.column_stack(density.pixels(regions.anchors)) + corner
        room = min(_MOST_NAMES, len(data.layout) // _ROWS_A_NAME) if depth else _MOST_NAMES
        for topic in np.argsort(-sizes, kind="stable")[: max(0, room - len(names))]:
            text = one_line(data.topics.names[depth][topic], _LONGEST_TOPIC)
            color = _INK if data.color else to_hex(regions.colors[topic] / 255 * 0.45)
            size = 7 if depth else 8.5 + 4 * np.sqrt(sizes[topic] / sizes.max())
            width = regions.widths[topic] * density.scale
            stem = re.sub(r" \(\d+\)$", "", text)  # "Boot (4)" says no more than "Boot"
            if not depth or stem not in stems:
                names.append(Name(text, spots[topic], color, size, not depth, width))
            stems.add(stem)
    return names


def _figure(data: MapData, coloring: Coloring) -> Figure:
    width = _SIDE + _KEY_WIDTH * (data.color is not None)
    figure = Figure((width / _DOTS_PER_INCH, _SIDE / _DOTS_PER_INCH), _DOTS_PER_INCH, frameon=False)
    FigureCanvasAgg(figure)
    caption = f"{len(data.layout):,} rows"
    if data.viewport.n_outside:
        caption += f", with {data.viewport.n_outside:,} far away drawn at the edge"
    _write(figure, 70, _SIDE - 95, one_line(data.title, _LONGEST_TITLE), 17, weight="bold", room=width - 140)
    _write(figure, 70, _SIDE - 145, caption, 10, _FAINT_INK)
    if data.color is not None and coloring.span:
        _add_bar(figure, data.color, coloring, data.all_columns[data.color].dtype.kind == "M")
    elif data.color is not None:
        _add_legend(figure, data.color, coloring)
    return figure


def _rendered(figure: Figure, shaded: Image.Image) -> Image.Image:
    """The map goes straight into the canvas, because as an artist it would be resampled."""
    renderer = figure.canvas.get_renderer()  # type: ignore[attr-defined]
    paper = np.asarray(renderer.buffer_rgba())
    paper.fill(255)
    paper[:, :_SIDE, :3] = shaded
    figure.draw(renderer)
    return Image.fromarray(paper).convert("RGB")


def _shaded(density: Density, corner: np.ndarray, spacing: float) -> Image.Image:
    """The dots over a pale blur of themselves, which ties a region together. They are `spacing` apart."""
    image = Image.new("RGB", (_SIDE, _SIDE), "white")
    image.paste(Image.fromarray(density.in_color()), (corner[0], _SIDE - corner[1] - density.height))
    ink = 255 - np.asarray(image.reduce(8), np.float32)
    sigma = max(2.2, 0.5 * spacing * density.scale / 8)
    blur = gaussian_filter(ink, (sigma, sigma, 0), mode="constant")
    glow = Image.fromarray(np.uint8(255.5 - blur * (_GLOW / max(blur.max(), 1))))
    return ImageChops.darker(image, glow.resize(image.size, Image.Resampling.BILINEAR))


def _write(
    figure: Figure,
    x: float,
    y: float,
    words: str,
    size: float,
    color: str = _INK,
    *,
    room: float | None = None,
    weight: str = "normal",
    ha: str = "left",
) -> None:
    """At a pixel, and smaller if it would be wider than `room`."""
    text = figure.text(x / figure.bbox.width, y / _SIDE, words, size=size, color=color, weight=weight, ha=ha)
    if room and (width := text.get_window_extent().width) > room:
        text.set_fontsize(size * room / width)


def _add_bar(figure: Figure, name: str, coloring: Coloring, is_time: bool) -> None:
    assert coloring.span
    left, width = _SIDE + 40, figure.bbox.width
    shades = ScalarMappable(Normalize(*coloring.span), ListedColormap(coloring.colors[:-1]))
    bar = figure.colorbar(shades, figure.add_axes((left / width, 0.3, 36 / width, 0.4)), extend="both")
    bar.ax.spines[:].set_visible(False)
    bar.ax.tick_params(labelsize=9, colors=_INK)
    if is_time:
        ticks = np.linspace(*coloring.span, 5)
        unit = "M8[D]" if ticks[1] - ticks[0] > 2 * 86_400_000 else "M8[s]"
        bar.set_ticks(ticks.tolist(), labels=ticks.astype("M8[ms]").astype(unit).astype(str).tolist())
    _write(
        figure, left, 0.73 * _SIDE, one_line(name, _LONGEST_CLASS), 10, weight="bold", room=_KEY_WIDTH - 80
    )
    if missing := coloring.counts()[-1]:
        _write(figure, left, 0.26 * _SIDE, "●", 11, coloring.colors[-1])
        _write(figure, left + 40, 0.26 * _SIDE, f"no value  ({missing:,})", 9)


def _add_legend(figure: Figure, name: str, coloring: Coloring) -> None:
    counts = coloring.counts()
    lines = list(zip(coloring.colors, coloring.classes, counts, strict=False))
    lines += [("white", "smaller classes", counts[len(lines) : -1].sum())]
    lines += [(coloring.colors[-1], "no value", counts[-1])]
    lines = [line for line in lines if line[2]]
    pitch = min(50, (_FRAME.height - 60) / len(lines))
    size, left, right = min(9, pitch / 4), _SIDE + 10, _SIDE + _KEY_WIDTH - 50
    top = _FRAME.y0 + (_FRAME.height + pitch * len(lines)) / 2
    _write(figure, left, top, one_line(name, _LONGEST_CLASS), 10, weight="bold", room=right - left)
    room = right - left - 50 - 1.8 * size * len(f"{counts.max():,}")
    for line, (color, label, count) in enumerate(lines, 1):
        y = top - 10 - line * pitch
        _write(figure, left, y, "●", size + 2, color)
        _write(figure, left + 38, y + 2, one_line(label, _LONGEST_CLASS), size, room=room)
        _write(figure, right, y + 2, f"{count:,}", size, _FAINT_INK, ha="right")
