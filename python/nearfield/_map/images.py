"""Where a map's images are: in a column of files or of pixels, or in the rows themselves."""

import io
import os
from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from nearfield._binding.frameworks import Array, to_host
from nearfield._io.readers.frames import as_column
from nearfield._map.columns import RowColumns
from nearfield._report.data import Images


class ImageSource(TypedDict):
    """As report.json keeps it. The column, if any, is `RowColumns.images`."""

    shape: list[int] | None  # of an image, where the values are pixels
    folders: list[str]  # in which relative paths are looked for


def split_images(images: Any) -> tuple[Any, list[int] | None]:
    """`Map`'s argument as a column, a column's name or None; and the shape of its pixels or the rows'."""
    if images is None or isinstance(images, str):
        return images, None
    if isinstance(images, tuple) and all(isinstance(length, int | np.integer) for length in images):
        return None, _checked_shape(images)
    if getattr(images, "ndim", 1) > 1:
        import pyarrow as pa

        pixels, shape = to_host(images), _checked_shape(images.shape[1:])
        return pa.chunked_array([pa.FixedSizeListArray.from_arrays(pixels.ravel(), prod(shape))]), shape
    is_objects = isinstance(images, list | tuple) or getattr(images, "dtype", None) == "O"
    return as_column("images", list(map(_storable, images)) if is_objects else images), None


def _checked_shape(shape: tuple[int, ...]) -> list[int]:
    if len(shape) < 2 or min(shape) < 1 or tuple(shape[2:]) not in ((), (1,), (3,), (4,)):
        raise ValueError(
            f"the images have shape {tuple(shape)}, but must be height x width, or that x 1, 3 or 4 channels"
        )
    return list(map(int, shape))


def _storable(image: Any) -> Any:
    if isinstance(image, os.PathLike):
        return os.fspath(image)
    if hasattr(image, "getbands"):  # Pillow's
        png = io.BytesIO()
        image.convert("RGBA").save(png, "png", compress_level=1)
        return png.getvalue()
    return image


def image_source(columns: RowColumns, shape: list[int] | None, width: int) -> ImageSource | None:
    """Refuses what cannot be images, given the `width` of the vectors."""
    if columns.images is None and shape is None:
        return None
    if columns.images is None and shape and prod(shape) != width:
        raise ValueError(f"images is {tuple(shape)}, but the rows have {width:,} values")
    if columns.images is not None and shape is None:
        column = columns.stored[columns.images]
        kind = str(column.dtype if isinstance(column, np.ndarray) else column.type)
        if "list" in kind or not any(word in kind for word in ("string", "binary", "<U", "object")):
            raise ValueError(f"images is {columns.images!r}, which holds {kind}, not images' bytes or paths")
    return {"shape": shape, "folders": [str(Path.cwd())]}


def images_of(source: ImageSource, columns: RowColumns, vectors: Callable[[], Array]) -> Images:
    if columns.images is None:
        cells = to_host(vectors())
    elif source["shape"]:
        cells = np.asarray(columns.stored[columns.images].combine_chunks().flatten())
    else:
        return Images(columns.stored[columns.images], list(map(Path, source["folders"])), columns.images)
    return Images(cells.reshape(-1, *source["shape"] or ()))
