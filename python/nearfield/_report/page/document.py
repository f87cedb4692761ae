"""Joins the files of assets/ and a map's data in one file that needs no network."""

import base64
import hashlib
import html
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from graphlib import TopologicalSorter
from importlib.resources import files
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from nearfield._binding.abi import usable_cores
from nearfield._report.colors import Coloring, shades
from nearfield._report.data import MapData
from nearfield._report.density import Density
from nearfield._report.page.blocks import CHUNK_ROWS, Block, Blocks, numbers, strings
from nearfield._report.page.columns import packed_columns
from nearfield._report.page.neighbors import packed_neighbors
from nearfield._report.page.thumbnails import packed_thumbnails
from nearfield._report.palette import MISSING, class_colors
from nearfield._report.regions import example_rows
from nearfield._report.rows import sample

MOST_ROWS = 2_000_000  # the room for texts, columns, neighbours and thumbnails is in proportion
MOST_INLINE_ROWS = 200_000  # a notebook saves its outputs
_EXAMPLES = 5
_STYLES = ("page.css", "map.css", "panels.css")
_IMPORT = re.compile(r'^import [^;]* from "\./([\w.]+)";\n', re.MULTILINE)


@dataclass(frozen=True)
class Shown:
    """What a page holds."""

    n_rows: int
    n_images: int = 0
    n_bad_images: int = 0  # of those, missing or damaged


def write_page(path: Path, data: MapData, n_jobs: int | None = None) -> Shown:
    with path.open("wb") as file:
        return _write(file, data, MOST_ROWS, n_jobs)


def inline_page(data: MapData, n_jobs: int | None = None) -> str:
    """For a notebook: a frame that keeps the page and the notebook from each other."""
    page = io.BytesIO()
    _write(page, data, MOST_INLINE_ROWS, n_jobs)
    return (
        f'<iframe title="{html.escape(data.title)}" sandbox="allow-scripts allow-downloads" '
        'style="width: 100%; height: 680px; box-sizing: border-box; border: 1px solid #8884" '
        f'srcdoc="{html.escape(page.getvalue().decode())}"></iframe>'
    )


def _write(file: IO[bytes], data: MapData, most_rows: int, n_jobs: int | None) -> Shown:
    workers = ThreadPoolExecutor(min(usable_cores(), n_jobs if n_jobs and n_jobs > 0 else 8))
    try:
        blocks = Blocks(workers)
        manifest = _manifest(blocks, data, most_rows)
        script = _script()
        parts = {
            "title": html.escape(data.title),
            "style": "".join(map(_asset, _STYLES)),
            "script": script,
            "digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            # Without "<", no text can end its script element, or open a comment in it.
            "manifest": json.dumps(manifest, separators=(",", ":")).replace("<", "\\u003c"),
        }
        for i, piece in enumerate(re.split(r"\$(\w+)", _asset("map.html"))):
            if i % 2 and piece == "blocks":
                file.writelines(blocks.drain())
            else:
                file.write((parts[piece] if i % 2 else piece).encode(errors="replace"))
    finally:
        workers.shutdown(cancel_futures=True)
    images = manifest["images"] or {"count": 0, "bad": 0}
    return Shown(manifest["drawn"], images["count"], images["bad"])


def _asset(name: str) -> str:
    return (files("nearfield._report") / "assets" / name).read_text("utf-8")


def _script() -> str:
    """main.js and all that it imports, as one module: a page on a disk may not import files."""
    sources, wanted = {}, ["main.js"]
    for name in wanted:
        sources[name] = _asset(name)
        wanted += [other for other in _IMPORT.findall(sources[name]) if other not in wanted]
    order = TopologicalSorter({name: _IMPORT.findall(source) for name, source in sources.items()})
    return "\n".join(_IMPORT.sub("", sources[name]) for name in order.static_order())


def _manifest(blocks: Blocks, data: MapData, most_rows: int) -> dict[str, Any]:
    """What assets/blocks.js exports. A "place" is an index into the page's rows."""
    topics, total = data.topics, len(data.layout)
    examples = np.concatenate([np.empty(0, int), *map(example_rows, topics.examples if topics else [])])
    rows = _drawn_rows(data, examples, most_rows)
    places = np.full(total, -1, np.int32)
    places[rows] = np.arange(len(rows))
    examples = places[examples]
    return {
        "total": total,
        "drawn": len(rows),
        "chunkRows": CHUNK_ROWS,
        "viewport": [*data.viewport.low.tolist(), *data.viewport.high.tolist()],
        "spacing": data.spacing,
        "outside": data.viewport.n_outside,
        "points": blocks.add_numbers(rows, *data.layout[rows].astype(np.float32).T),
        "layers": [_layer(blocks, data, depth, rows, places) for depth in range(len(data.regions))],
        "defaultLayer": int(topics.layer) if topics else 0,
        "neighbors": packed_neighbors(blocks, data, rows, places, most_rows),
        **packed_columns(blocks, data, rows, most_rows),
        "text": data.text,
        "color": data.color,
        "palette": {"classes": class_colors(), "shades": shades(), "missing": MISSING},
        "duplicates": None if data.duplicate_of is None else _duplicates(blocks, data.duplicate_of, rows),
        "outliers": None if data.outliers is None else blocks.add_numbers(data.outliers[rows]),
        "outlierThreshold": float(data.outlier_threshold),
        "images": data.images
        and packed_thumbnails(blocks, data.images, rows, examples[examples >= 0], most_rows),
        "backdrop": _backdrop(blocks, data) if len(rows) < total else None,
    }


def _drawn_rows(data: MapData, examples: np.ndarray, most_rows: int) -> np.ndarray:
    """All, or a sample that favours examples, in the tree's order: each topic is then one run of places."""
    total = len(data.layout)
    rows = sample(total, most_rows)
    if total > most_rows:
        finest_first = examples[::-1]  # where two fall in one of the sample's ranges, the later stays
        rows[((finest_first + 1) * most_rows - 1) // total] = finest_first
    if not data.topics:
        return rows
    ranks = data.regions[-1].ranks
    keys = ranks.astype(np.min_scalar_type(len(ranks)))[data.topics.labels[-1][rows]]
    return rows[np.argsort(keys, kind="stable")]


def _layer(blocks: Blocks, data: MapData, depth: int, rows: np.ndarray, places: np.ndarray) -> int:
    """In the tree's order, as assets/topics.js reads it."""
    topics, regions = data.topics, data.regions[depth]
    assert topics

    def pack() -> list[Block]:
        order = np.argsort(regions.ranks)
        above = data.regions[depth - 1].ranks[topics.parents[depth]] if depth else np.zeros_like(order)
        counts = np.bincount(topics.labels[depth][rows], minlength=len(order))
        examples = np.full((len(order), _EXAMPLES), -1)
        for topic, found in enumerate(topics.examples[depth]):
            examples[topic, : len(found)] = found[:_EXAMPLES]
        examples = np.where(examples < 0, -1, places[examples]) + 1
        sizes = np.asarray(topics.sizes[depth])
        fields = (
            above,
            sizes,
            counts,
            regions.anchors,
            regions.widths.astype(np.float32),
            regions.colors,
            examples,
        )
        names = [str(topics.names[depth][topic]) for topic in order.tolist()]
        return [strings(names), *(numbers(field[order]) for field in fields)]

    return blocks.add(pack)


def _duplicates(blocks: Blocks, duplicate_of: np.ndarray, rows: np.ndarray) -> int:
    """For each place, 1 + the first row of its group of copies, or 0."""
    first = duplicate_of.astype(np.int64)
    originals = first[first >= 0]
    first[originals] = originals
    return blocks.add_numbers(first[rows] + 1)


def _backdrop(blocks: Blocks, data: MapData) -> dict[str, Any]:
    """The density of all rows, to lie under a sample."""
    density = Density(data.viewport, 1600, 1600, len(data.layout))

    def pack() -> list[Block]:
        density.add(data.layout, Coloring(np.zeros(len(data.layout), np.uint8), [MISSING]))
        png = io.BytesIO()
        Image.fromarray(density.in_grey()).save(png, "png", compress_level=1)
        return [("image/png", png.getvalue())]

    return {"block": blocks.add(pack), "box": density.bounding_box()}
