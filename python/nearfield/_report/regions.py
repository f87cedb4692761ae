"""Where each topic lies on the map, and its colour."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.spatial import KDTree

from nearfield._report.palette import child_tones, root_tones, tone_colors
from nearfield._report.rows import sample

_NEIGHBORS = 6  # of a topic on the map, from whose colours its own must differ
_PAIRS = 2_000_000  # of rows compared in a layer, to find where its topics are densest


class TopicLayers(Protocol):
    """What is read of `nearfield.topics`' result. Each sequence has an entry for each layer."""

    @property
    def labels(self) -> Any: ...
    @property
    def layer(self) -> int: ...
    @property
    def parents(self) -> Sequence[Any]: ...
    @property
    def sizes(self) -> Sequence[Any]: ...
    @property
    def names(self) -> Sequence[Sequence[str]]: ...
    @property
    def examples(self) -> Sequence[Any]: ...


@dataclass(frozen=True)
class Regions:
    """One layer's topics."""

    ranks: np.ndarray  # each one's place in the tree's order: by parent, and then the largest first
    anchors: np.ndarray  # topics x 2: where its rows are densest
    widths: np.ndarray  # the side of a square with its share of the ground that the rows cover
    colors: np.ndarray  # topics x 3, uint8


def example_rows(examples: Any) -> np.ndarray:
    """A layer's examples as one array."""
    rows = np.concatenate(list(examples)).astype(np.int64)
    return np.asarray(rows[rows >= 0])


def regions_of(layout: np.ndarray, topics: TopicLayers, spacing: float) -> list[Regions]:
    ranks: list[np.ndarray] = []
    for parents, sizes in zip(topics.parents, topics.sizes, strict=True):
        above = ranks[-1][parents] if ranks else np.zeros(len(sizes))
        ranks.append(np.argsort(np.lexsort((-np.asarray(sizes), above))))
    # With the examples, no topic is left without a row.
    rows = np.concatenate([sample(len(layout), 300_000), example_rows(topics.examples[-1])])
    rows = rows[np.argsort(ranks[-1][topics.labels[-1][rows]], kind="stable")]
    points = layout[rows].astype(np.float32)

    regions, tones = [], np.empty(0, int)
    for depth, rank in enumerate(ranks):
        order, sizes = np.argsort(rank), np.asarray(topics.sizes[depth])
        anchors = _densest(points, np.bincount(rank[topics.labels[depth][rows]], minlength=len(rank)))
        widths = spacing * np.sqrt(sizes)
        if depth:
            tones = child_tones(tones[topics.parents[depth][order]], _beside(anchors), depth)[rank]
        else:
            tones = root_tones(_closeness(anchors, widths[order]))[rank]
        regions.append(Regions(rank, anchors[rank], widths, tone_colors(tones)))
    return regions


def _densest(points: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each run of points, the mode of a kernel density: a mean might fall between two islands."""
    n_taken = int(np.clip(np.sqrt(_PAIRS / len(counts)), 12, 300))
    starts = np.cumsum(counts) - counts
    some = points[starts[:, None] + np.arange(n_taken) * counts[:, None] // n_taken]
    x, y = some[..., 0], some[..., 1]
    squares = (x[:, :, None] - x[:, None]) ** 2 + (y[:, :, None] - y[:, None]) ** 2
    spread = np.median(((some - np.median(some, axis=1, keepdims=True)) ** 2).sum(axis=2), axis=1)
    weights = np.maximum(1 - squares / np.maximum(1.5 * spread, 1e-12)[:, None, None], 0)
    best = weights[np.arange(len(counts)), weights.sum(axis=2).argmax(axis=1)]
    return np.asarray((best[..., None] * some).sum(axis=1) / best.sum(axis=1, keepdims=True))


def _closeness(anchors: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """For each pair of topics: 1 if they touch, and falling quickly with the gap between them."""
    reach = 0.6 * (widths[:, None] + widths)
    return np.asarray((reach / np.maximum(np.linalg.norm(anchors[:, None] - anchors, axis=2), reach)) ** 4)


def _beside(anchors: np.ndarray) -> np.ndarray:
    nearest = KDTree(anchors).query(anchors, range(1, min(_NEIGHBORS + 1, len(anchors)) + 1))[1]
    return np.asarray(nearest[:, 1:])
