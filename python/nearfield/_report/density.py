"""Shades every row of a map into an image, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearfield._report.colors import Coloring
from nearfield._report.palette import as_rgb
from nearfield._report.rows import row_blocks, sample


@dataclass(frozen=True)
class Viewport:
    """The corners of the part of a map that is drawn, and the number of rows beyond them."""

    low: np.ndarray
    high: np.ndarray
    n_outside: int


def viewport_of(layout: np.ndarray) -> Viewport:
    """Holds every row that is within half the bulk's size of the bulk: the middle 98% on each axis."""
    some = np.sort(layout[sample(len(layout), 100_000)], axis=0).astype(np.float64)
    trimmed = max(len(some) // 100, int(len(some) >= 50))
    low, high = some[trimmed], some[-1 - trimmed]
    reach = 0.5 * ((high - low).max() or 1)
    fence, n_outside = (low - reach, high + reach), 0
    for rows in row_blocks(len(layout)):
        x, y = layout[rows].T
        near = (x >= fence[0][0]) & (x <= fence[1][0]) & (y >= fence[0][1]) & (y <= fence[1][1])
        x, y = x[near], y[near]
        n_outside += len(near) - len(x)
        low = np.array([x.min(initial=low[0]), y.min(initial=low[1])], np.float64)
        high = np.array([x.max(initial=high[0]), y.max(initial=high[1])], np.float64)
    margin = float(np.clip(0.9 / np.sqrt(len(layout)), 0.025, 0.2)) * ((high - low).max() or 1)
    return Viewport(low - margin, high + margin, n_outside)


def spacing_of(layout: np.ndarray) -> float:
    """How far apart the rows would be, if spread evenly over the cells of a grid that hold any."""
    some = layout[sample(len(layout), 20_000)].astype(np.float64)
    low, high = np.quantile(some, [0.01, 0.99], axis=0)
    side = ((high - low).max() or 1) / min(40, np.sqrt(len(some)))
    return float(side * np.sqrt(len(np.unique(np.floor(some / side) @ [1, 1j])) / len(layout)))


class Density:
    """Each pixel's number of rows and the sum of their colours. Rows beyond the viewport lie on its edge."""

    def __init__(self, viewport: Viewport, width: int, height: int, n_rows: int) -> None:
        self.viewport = viewport
        # A dot's radius in pixels: 12 for a hundred rows, 1.9 for 60,000, and one pixel from a million.
        radius = min(12, 190 / n_rows**0.42)
        self._border = int(radius + 0.45)
        size = viewport.high - viewport.low
        self.scale = ((np.array([width, height]) - 2 * self._border - 1) / size).min()
        self.width, self.height = (np.ceil(size * self.scale) + 2 * self._border).astype(int).tolist()
        down, across = np.mgrid[-self._border : self._border + 1, -self._border : self._border + 1]
        cover = (max(radius, 0.5) + 0.5 - np.hypot(down, across)).clip(0, 1)
        self._dot = (down * self.width + across)[cover > 0], cover[cover > 0].astype(np.float32)
        # As (red + i green, blue + i rows), since a scattered addition costs the same for two numbers as
        # for one. Doubles, because floats stop counting at 2^24.
        self._sums = np.zeros((2, self.height * self.width), np.complex128)
        self._faintest = float(np.clip(1.75 - 0.23 * np.log10(n_rows), 0.22, 0.85))

    def pixels(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Columns from the left, and rows from the bottom."""
        x, y = (
            ((points[:, axis] - np.float32(self.viewport.low[axis])) * np.float32(self.scale))
            .clip(0, size - 2 * self._border - 1)
            .astype(np.intp)
            + self._border
            for axis, size in enumerate((self.width, self.height))
        )
        return x, y

    def bounding_box(self) -> list[float]:
        """The image's left, bottom, width and height, in the map's units."""
        corner = self.viewport.low - self._border / self.scale
        return [*corner.tolist(), float(self.width / self.scale), float(self.height / self.scale)]

    def add(
        self, layout: np.ndarray, coloring: Coloring, progress: Callable[[float], None] | None = None
    ) -> None:
        rgb = as_rgb(coloring.colors).astype(np.float64)
        paints = rgb[:, 0] + 1j * rgb[:, 1], rgb[:, 2] + 1j
        offsets, cover = self._dot
        for rows in row_blocks(len(layout), (1 << 20) // len(offsets)):
            x, y = self.pixels(layout[rows])
            places = ((y * self.width + x)[:, None] + offsets).ravel()
            for sums, paint in zip(self._sums, paints, strict=True):
                np.add.at(sums, places, (paint[:, None] * cover)[coloring.codes[rows]].ravel())
            if progress:
                progress(rows.stop / len(layout))

    def _ink(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pixels that hold rows, their density from 0 to 1 on a logarithmic scale, and their opacity."""
        inked = np.flatnonzero(self._sums[1].imag > 0)
        counts = self._sums[1].imag[inked].astype(np.float32)
        crowded = max(float(np.quantile(counts[sample(len(counts), 50_000)], 0.995)), 4)
        density = (np.log(counts) / np.float32(np.log(crowded))).clip(0, 1)
        opacity = (self._faintest + 1.2 * (1 - self._faintest) * density).clip(0, 1) * counts.clip(0, 1)
        return inked, density, opacity

    def in_color(self) -> np.ndarray:
        """RGB on white, from the top. A pixel has its rows' mean colour, and is darker where it is dense."""
        inked, density, opacity = self._ink()
        first, second = (sums[inked].astype(np.complex64) for sums in self._sums)
        weight, paper = opacity * (1 - 0.3 * density**3) / second.imag, 255 * (1 - opacity) + 0.5
        image = np.full((self.height * self.width, 3), 255, np.uint8)
        for channel, sums in enumerate((first.real, first.imag, second.real)):
            image[inked, channel] = sums * weight + paper
        return image.reshape(self.height, self.width, 3)[::-1]

    def in_grey(self) -> np.ndarray:
        """Grey and opacity, from the top: pale, to lie under dots, and in few shades, to compress well."""
        inked, _, opacity = self._ink()
        image = np.full((self.height * self.width, 2), (128, 0), np.uint8)
        image[inked, 1] = 8 * np.rint(16 * opacity)
        return image.reshape(self.height, self.width, 2)[::-1]
