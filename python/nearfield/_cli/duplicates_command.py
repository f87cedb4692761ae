"""The duplicates command."""

from argparse import Namespace
from typing import Any

import numpy as np

import nearfield
from nearfield._cli.job import Job, named_rows
from nearfield._cli.results import SUFFIXES, output_file, print_columns, write_duplicates
from nearfield._io.readers.names import place_of
from nearfield._map.columns import RowColumns


def _other_set(job: Job) -> tuple[nearfield.Dataset, RowColumns]:
    dataset = job.read_other(job.arguments.against, reads_columns=job.is_root)
    columns, text = job.columns_of(dataset), job.arguments.text or job.arguments.embed
    has_text = text and place_of(text, list(columns)) is not None
    return dataset, RowColumns(columns, text=text if has_text else None)


def _pairs(first: np.ndarray, rows: np.ndarray, own: RowColumns, others: RowColumns) -> dict[str, Any]:
    table = {"row": rows, "duplicate_of": first[rows]}
    if own.text is not None:
        table["text"] = own[own.text][rows]
    if others.text is not None:
        table["duplicate_of_text"] = others[others.text][first[rows]]
    return table


def duplicates_file(arguments: Namespace) -> None:
    path = arguments.output and output_file(arguments, SUFFIXES)
    job = Job(arguments, reads_columns=True)
    columns = job.row_columns()
    others, other_columns = _other_set(job) if arguments.against else (None, columns)
    with job.staging(path.parent, path.name) if path else job.printing() as folder:
        against: Any = others and named_rows(others)
        if arguments.embed:
            against = job.embed(columns, other_columns if others else None)
        first, recall = nearfield.duplicates(
            job.named_rows if others else job.vectors,
            arguments.distance,
            against=against,
            metric=arguments.metric,
            recall=arguments.recall,
            random_state=arguments.seed,
            comm=job.ranks,
            **job.common,
        )
        if not job.continues_as_root():
            return
        rows = np.flatnonzero(first >= 0 if others else first != np.arange(len(first)))
        table = _pairs(first, rows, columns, other_columns)
        if path:
            vectors = job.vectors if arguments.embed else None
            write_duplicates(folder / path.name, table, len(first), recall, arguments.metric, vectors)
    where = f"a row of {arguments.against}" if others else "another row"
    reach = f"{arguments.metric} distance {arguments.distance:g}"
    lines = [
        f"{job.summary('Compared')}, with recall {recall:.3f}.",
        f"Duplicates: {len(rows):,}, each within {reach} of {where}.",
    ]
    if path:
        print(*lines, f"The results are {path}", sep="\n")
    else:
        job.reporter.write("\n".join(lines))
        print_columns(table)
