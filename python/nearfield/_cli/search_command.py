"""The search command."""

import re
from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

import nearfield
from nearfield._binding.progress import reporter
from nearfield._cli.id_column import ids_in
from nearfield._cli.job import Job, request_of, side_request
from nearfield._cli.results import SUFFIXES, neighbor_columns, output_file, print_columns, write_neighbors
from nearfield._embed import as_texts
from nearfield._index import texts
from nearfield._index.index import open_index
from nearfield._io.readers import files_of, fits_easily
from nearfield._io.readers.names import listed, place_of
from nearfield._map.columns import RowColumns
from nearfield._report.text import as_text


class _Shown:
    """The columns of --show. Its rows go by the ids in one of them, or else by their numbers."""

    def __init__(self, job: Job, index: nearfield.Index, id_column: str | None) -> None:
        from nearfield._io.readers.shown import read_shown

        self.job, self.name = job, " with ".join(map(str, job.arguments.show))
        id_column = id_column or ("id" if index._ids.kind is str else None)
        count = len(index) if id_column else int(index.ids.max(initial=-1)) + 1
        request = replace(side_request(job.arguments), ids=id_column)
        with job.reporter.stage("reading"), job.plain_warnings():
            self.columns = read_shown(
                job.arguments.show, request, (count, index.shape[1]), index._names or ()
            )
        self.ids, names = None, list(self.columns)
        if not names:
            raise ValueError(f"{self.name} has no columns to show besides its vectors")
        if id_column:
            if (place := place_of(id_column, names)) is None:
                raise ValueError(
                    f"{self.name} has no column {id_column!r} for the index's ids: name it with --id. "
                    f"Its columns are {listed(names)}"
                )
            self.ids = ids_in(id_column, self.columns.pop(names[place]), index._ids.kind is str)
        elif (rows := len(self.columns[names[0]])) < count:
            raise ValueError(
                f"{self.name} has {rows:,} rows, but the index has ids up to {count - 1:,}: give --show for "
                "each file that was indexed or, if the ids are not row numbers, name their column with --id"
            )

    def _rows(self, found: np.ndarray) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.ids is None:
            return pa.array(found)
        own = pa.array(self.ids)
        rows = pc.index_in(pa.array(found).cast(own.type), own)
        if rows.null_count:
            self.job.reporter.write(
                f"warning: {self.name} lacks the ids of {rows.null_count:,} of the results"
            )
        return rows

    def of(self, table: dict[str, Any]) -> RowColumns:
        """For each line of `table`. Bytes, such as images, are left out. A text that would show twice goes
        from `table`."""
        import pyarrow as pa

        rows, taken = self._rows(table["id"]), {}
        for name, column in self.columns.items():
            values = pa.chunked_array([pa.array(column)]) if isinstance(column, np.ndarray) else column
            if values.type == pa.string_view():  # which has no `take`
                values = values.cast(pa.large_string())
            if "binary" not in str(values.type):
                taken[name] = values.take(rows)
        spelt = (list(map(as_text, values.to_pylist())) for values in taken.values())
        if "text" in table and table["text"].tolist() in spelt:
            del table["text"]
        return RowColumns(taken, reserved=list(table))


def _holds_lines(arguments: Namespace) -> bool:
    """Whether the queries are .txt files of a text a line, and not of vectors."""
    from nearfield._io.readers.texts import holds_lines_of_text

    if arguments.column or arguments.delimiter or arguments.header:
        return False
    request = request_of(arguments)
    paths = [file for path in arguments.files for file in files_of(path)]
    return bool(paths) and all(holds_lines_of_text(path, request) for path in paths)


def _follow(arguments: Namespace, made: texts.Provenance) -> None:
    """Takes the ids' column and the model that the index was made with."""
    # A file with no header has a "column0" whether or not it has ids.
    arguments.id = None if re.fullmatch(r"column\d+", made.id_column or "") else made.id_column
    arguments.model = made.text_model
    if not made.text_model:
        if arguments.query or arguments.embed:
            raise ValueError(
                f"{arguments.index} was not made with --embed, so it has no model to encode texts: "
                "give a file of the queries' vectors"
            )
    elif missing := [file for file in arguments.files if not file.exists()]:
        raise FileNotFoundError(f"{missing[0]}: no such file of queries. To search for a text, give --query")
    elif not arguments.embed and _holds_lines(arguments):
        arguments.embed, arguments.header = "query", False


def search_file(arguments: Namespace) -> None:
    path = arguments.output and output_file(arguments, [".parquet"] if arguments.show else SUFFIXES)
    with reporter().stage("loading"):
        index, contents = open_index(arguments.index, mmap=not fits_easily(arguments.index.stat().st_size))
    made, stored = texts.provenance(contents), contents and texts.unpack(contents, texts.TEXT)
    _follow(arguments, made)
    job = Job(arguments, width=index.shape[1])
    shown = arguments.show and _Shown(job, index, arguments.show_id or made.id_column)
    with job.staging(path.parent, path.name) if path else job.printing() as folder:
        if arguments.query:
            job.use(job.encode(as_texts("--query", arguments.query), made.text_model, are_queries=True))
        elif arguments.embed:
            job.use(job.encode_queries(job.dataset, arguments.embed))
        effort = {"recall": arguments.recall, "effort": arguments.effort}
        found = index.search(job.named_rows, arguments.k, **effort, **job.common)
        table = neighbor_columns(found)
        if stored:
            encoded = stored.of(index._numbers(table["id"]))
            table["text"] = np.array([text.decode(errors="replace") for text in encoded], object)
        if shown:
            columns = shown.of(table)
            table |= columns.stored if path else {name: columns[name] for name in columns.stored}
        if path:
            with job.reporter.stage("writing"):
                write_neighbors(folder / path.name, found, table, index.metric)
    if not path:
        print_columns(table)
        return
    print(f"{job.summary('Searched for')}.")
    print(f"The results are {path}")
