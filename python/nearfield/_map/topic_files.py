"""Topics as the map and topics commands write them: topics.json, and the columns of a table."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nearfield._binding.frameworks import to_host
from nearfield._cluster.layers import Topics
from nearfield._map.columns import RowColumns
from nearfield._report.rows import Named

_FORMAT = 1


def topic_columns(topics: Topics, columns: RowColumns) -> dict[str, Any]:
    labels = to_host(topics.labels)
    names = {columns.found("topic"): Named(labels[topics.layer], topics.names[topics.layer])}
    return names | {columns.found(f"topic_{depth}"): layer for depth, layer in enumerate(labels)}


def topics_report(topics: Topics) -> dict[str, Any]:
    return {"counts": [len(sizes) for sizes in topics.sizes], "layer": topics.layer}


def write_topics(path: Path, topics: Topics, columns: RowColumns) -> None:
    """With a line for each topic, to be read by people too."""
    encode, layers = json.JSONEncoder(ensure_ascii=False).encode, []
    for depth, names in enumerate(topics.names):
        fields = (part[depth].tolist() for part in (topics.sizes, topics.parents, topics.examples))
        lines = ",\n".join(
            f'    {{"id": {topic}, "name": {encode(name)}, "size": {size}, "parent": {parent}, '
            f'"examples": {[row for row in examples if row >= 0]}}}'
            for topic, (name, size, parent, examples) in enumerate(zip(names, *fields, strict=True))
        )
        layers.append(f'  {{"column": {encode(columns.found(f"topic_{depth}"))}, "topics": [\n{lines}\n  ]}}')
    head = f'{{"format_version": {_FORMAT}, "layer": {topics.layer}, "layers": [\n'
    path.write_text(head + ",\n".join(layers) + "\n]}\n", "utf-8")


def read_topics(path: Path, column: Callable[[str], np.ndarray]) -> Topics:
    """`column` gives the table's column of a name."""
    saved = json.loads(path.read_bytes())
    if saved["format_version"] > _FORMAT:
        raise ValueError(f"{path.name} has format version {saved['format_version']}: upgrade nearfield")
    layers = [layer["topics"] for layer in saved["layers"]]
    labels = np.stack([column(layer["column"]) for layer in saved["layers"]])
    sizes = [np.array([topic["size"] for topic in layer]) for layer in layers]
    if not all(np.array_equal(np.bincount(own), count) for own, count in zip(labels, sizes, strict=True)):
        raise ValueError(f"{path.name} and the table have different topics")
    return Topics(
        labels=labels,
        layer=saved["layer"],
        parents=[np.array([topic["parent"] for topic in layer]) for layer in layers],
        sizes=sizes,
        names=[[topic["name"] for topic in layer] for layer in layers],
        examples=[np.array([[*topic["examples"], *[-1] * 5][:5] for topic in layer]) for layer in layers],
    )
