"""Packs the rows' images as sheets of thumbnails, for assets/thumbnails.js."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from nearfield._report.data import Images
from nearfield._report.page.blocks import Blocks
from nearfield._report.rows import row_blocks, sample

_SHEET = 256  # pixels on each side: few, since the page decodes a whole sheet to show one thumbnail
_SIDE, _SMALL_SIDE = 64, 32
_SAMPLED_PIXELS = 1 << 22
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF")  # none runs another program


def packed_thumbnails(
    blocks: Blocks, images: Images, rows: np.ndarray, examples: np.ndarray, most_rows: int
) -> dict[str, Any]:
    """`examples` are places among `rows`. They come first, so that the first view needs few sheets."""
    are_pixels = getattr(images.cells, "ndim", 1) > 2
    side = min(_SIDE, max(images.cells.shape[1:3])) if are_pixels else _SIDE
    most = most_rows // (20 if side <= _SMALL_SIDE else 100)
    if len(rows) <= most // 4 and not are_pixels:
        side *= 2
    places = np.concatenate([examples, np.arange(len(rows) if len(rows) <= most else 0)])
    places = places[np.sort(np.unique(places, return_index=True)[1])][:most]
    pitch = -(-side // 8) * 8  # JPEG's blocks, so that no thumbnail bleeds into the next
    across = _SHEET // pitch
    read = _pixel_reader(images.cells) if are_pixels else lambda row: _opened(images, row, side)

    parts = [rows[places[part]] for part in row_blocks(len(places), across**2)]
    sheets = list(blocks.workers.map(lambda part: _sheet(read, part, side, pitch), parts))
    is_bad = np.array([flag for _, flags in sheets for flag in flags], bool)
    slots = np.zeros(len(rows), int)  # 0 for none, 1 for a placeholder, and the sheets' cells from 2
    slots[places] = np.where(is_bad, 1, 2 + np.arange(len(places)))
    return {
        "side": side,
        "pitch": pitch,
        "across": across,
        "count": len(places),
        "bad": int(is_bad.sum()),
        "slots": blocks.add_numbers(slots),
        "sheets": [blocks.add(lambda jpeg: [("image/jpeg", jpeg)], jpeg) for jpeg, _ in sheets],
    }


def _sheet(
    read: Callable[[int], Image.Image | None], rows: np.ndarray, side: int, pitch: int
) -> tuple[bytes, list[bool]]:
    sheet, across, is_bad = Image.new("RGB", (_SHEET, _SHEET), "white"), _SHEET // pitch, []
    for cell, row in enumerate(rows.tolist()):
        image = read(row)
        is_bad.append(image is None)
        if image is not None:
            corner = cell % across * pitch, cell // across * pitch
            fits = image.size == (side, side) and image.mode != "RGBA"
            sheet.paste(image if fits else _squared(image, side), corner)
    jpeg = io.BytesIO()
    sheet.save(jpeg, "jpeg", quality=75, subsampling=2 if pitch % 16 == 0 else 0)
    return jpeg.getvalue(), is_bad


def _squared(image: Image.Image, side: int) -> Image.Image:
    size = [max(1, round(length * side / max(image.size))) for length in image.size]
    small = image.convert("RGBA").resize((size[0], size[1]), reducing_gap=2)
    square = Image.new("RGB", (side, side), "white")
    square.paste(small, ((side - size[0]) // 2, (side - size[1]) // 2), small)
    return square


def _range_of(pixels: np.ndarray) -> tuple[float, float]:
    finite = pixels[np.isfinite(pixels)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 1)


def _as_bytes(pixels: np.ndarray, ends: tuple[float, float] | None = None) -> np.ndarray:
    """Any other type is stretched between `ends`, or else its least value and its greatest."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = ends or _range_of(pixels)
    shares = (pixels.astype(np.float64).clip(low, high) - low) / (high - low or 1)
    return np.asarray(np.rint(255 * np.nan_to_num(shares)), np.uint8)


def _pixel_reader(cells: np.ndarray) -> Callable[[int], Image.Image]:
    """One range serves all the images, so that a dark one stays dark."""
    ends = _range_of(cells[sample(len(cells), max(1, _SAMPLED_PIXELS // cells[0].size))])
    planes = cells[..., 0] if cells.shape[3:] == (1,) else cells
    return lambda row: Image.fromarray(_as_bytes(planes[row], ends))


def _opened(images: Images, row: int, side: int) -> Image.Image | None:
    """None if it is missing or damaged. An address on the web is not fetched, so it is missing too."""
    cell = images.cells[row]
    cell = cell.as_py() if hasattr(cell, "as_py") else cell
    if isinstance(cell, dict):  # as Hugging Face's datasets hold images
        cell = cell.get("bytes") or cell.get("path")
    try:
        if isinstance(cell, bytes):
            source: Any = io.BytesIO(cell)
        else:
            source = next(
                filter(Path.is_file, (folder / Path(cell).expanduser() for folder in images.folders))
            )
        with Image.open(source, formats=[name for name in _FORMATS if name in _known_formats()]) as image:
            image.draft("RGB", (side, side))
            upright = ImageOps.exif_transpose(image)
            is_deep = upright.mode.startswith(("I", "F"))
            return _squared(Image.fromarray(_as_bytes(np.asarray(upright))) if is_deep else upright, side)
    except Exception:  # no such file, or any of the many that Pillow's decoders raise
        return None


def _known_formats() -> Any:
    Image.init()
    return Image.OPEN
