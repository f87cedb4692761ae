"""The plain data that a map's page and picture are drawn from.

`page.write_page(path, data)` and `picture.write_picture(path, data)` take it, and may run at the same time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearfield._neighbors.graph import NeighborGraph
from nearfield._report.density import Viewport, spacing_of, viewport_of
from nearfield._report.statistics import names_classes

if TYPE_CHECKING:
    from nearfield._report.regions import Regions, TopicLayers


@dataclass(frozen=True)
class Images:
    """An image for each row."""

    cells: Any  # pixels, as rows x height x width (x 3); or a column of files' bytes or paths
    folders: Sequence[Path] = (Path(),)  # in which a relative path is looked for, in turn
    column: str | None = None  # of `MapData.columns`, that holds their paths


@dataclass(frozen=True)
class MapData:
    """Every array has an entry for each row."""

    title: str
    layout: np.ndarray  # rows x 2
    graph: NeighborGraph
    topics: "TopicLayers | None" = None
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # all that may be shown
    text: str | None = None  # the column that stands for a row
    color: str | None = None  # a column; "cluster", for `clusters`; or None, for the topics
    classes: Collection[str] = ()  # more columns whose whole numbers are no quantity
    clusters: np.ndarray | None = None  # of k-means
    duplicate_of: np.ndarray | None = None  # the row that each is a copy of, or -1
    outliers: np.ndarray | None = None  # scores
    outlier_threshold: float = 2.0  # the score above which a row counts as an outlier
    images: Images | None = None

    @cached_property
    def viewport(self) -> Viewport:
        return viewport_of(self.layout)

    @cached_property
    def spacing(self) -> float:
        return spacing_of(self.layout)

    @cached_property
    def regions(self) -> "list[Regions]":
        """For each layer of topics, coarsest first."""
        from nearfield._report.regions import regions_of

        return regions_of(self.layout, self.topics, self.spacing) if self.topics else []

    @property
    def all_columns(self) -> dict[str, np.ndarray]:
        return ({} if self.clusters is None else {"cluster": self.clusters}) | dict(self.columns)

    def holds_classes(self, name: str) -> bool:
        return name in self.classes or name not in self.columns or names_classes(name)
