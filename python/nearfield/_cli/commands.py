"""The commands that run one computation. run.py reports their failures."""

from argparse import Namespace
from typing import Any

import numpy as np

import nearfield
from nearfield._binding.labels import classes_of
from nearfield._binding.progress import reporter
from nearfield._cli.job import Job, named_rows, request_of
from nearfield._cli.results import (
    SUFFIXES,
    neighbor_columns,
    output_file,
    print_columns,
    print_labels,
    write_labels,
    write_neighbors,
)
from nearfield._embed import as_texts
from nearfield._index.index import open_index
from nearfield._io.output import staged
from nearfield._io.readers import fits_easily, read_labels
from nearfield._map.columns import RowColumns
from nearfield._neighbors.file import load_graph, save_graph

_PERHAPS_UNKNOWN = ("NA", "<NA>", "None", "null", "NULL")  # R's, pandas', Python's, JSON's and SQL's


def cluster_file(arguments: Namespace) -> None:
    job = Job(arguments)
    settings = {name: getattr(arguments, name) for name in ("n_clusters", "n_init", "max_iter", "balanced")}
    with job.output("clusters.npy", "centers.npy", "model.nf") as folder:
        model = nearfield.KMeans(
            metric=arguments.metric, random_state=arguments.seed, comm=job.ranks, **settings, **job.common
        )
        model.fit(job.vectors)
        if not job.continues_as_root():
            return
        with job.reporter.stage("writing"):
            np.save(folder / "clusters.npy", model.labels_)
            np.save(folder / "centers.npy", model.cluster_centers_)
            model.save(folder / "model.nf")
        sizes = np.bincount(model.labels_, minlength=arguments.n_clusters)
        smallest, largest = int(sizes.min()), int(sizes.max())
        results = {
            "inertia": model.inertia_,
            "n_iter": model.n_iter_,
            "smallest": smallest,
            "largest": largest,
        }
        job.report["clusters"] = settings | results
    print(f"{job.summary('Clustered')}: {len(sizes):,} clusters of {smallest:,} to {largest:,} rows.")
    print(f"The labels are {arguments.output / 'clusters.npy'}")


def neighbors_file(arguments: Namespace) -> None:
    path = output_file(arguments, [".npz"])
    job = Job(arguments)
    with job.staging(path.parent, path.name) as folder:
        graph = job.find_neighbors(arguments.k)
        if not job.continues_as_root():
            return
        with job.reporter.stage("writing"):
            save_graph(folder / path.name, graph)
    print(f"{job.summary('Linked')}, with neighbour recall {graph.recall:.3f}.")
    print(f"The graph is {path}")


def index_file(arguments: Namespace) -> None:
    path = output_file(arguments, [".nf"])
    has_texts = bool(arguments.embed or arguments.text or arguments.metadata)
    job = Job(arguments, reads_columns=has_texts)
    columns = job.row_columns() if has_texts else None
    typical = arguments.tune_queries and job.read_other(arguments.tune_queries, arguments.tune_column)
    with job.staging(path.parent, path.name) as folder:
        tuning: Any = typical and named_rows(typical)
        if columns:
            job.embed(columns)
        if typical and arguments.embed:
            name = arguments.tune_column[0] if arguments.tune_column else arguments.embed
            queries = RowColumns(job.columns_of(typical)).texts_to_embed(name)
            tuning = job.encode(queries, arguments.model, are_queries=True)
        job.build_index(
            folder / path.name, columns, degree=arguments.degree, shards=arguments.shards, tune_queries=tuning
        )
    print(f"{job.summary('Indexed')}.")
    print(f"The index is {path}")


def search_file(arguments: Namespace) -> None:
    path = arguments.output and output_file(arguments, SUFFIXES)
    job = Job(arguments)
    with job.reporter.stage("loading"):
        index = open_index(arguments.index, mmap=not fits_easily(arguments.index.stat().st_size))
    texts = index._texts
    if arguments.query and not texts.model:
        raise ValueError(
            f"{arguments.index} was not made with --embed, so it has no model to encode --query: "
            "give a file of the queries' vectors"
        )
    with job.staging(path.parent, path.name) if path else job.printing() as folder:
        if arguments.query:
            job.use(job.encode(as_texts("--query", arguments.query), texts.model, are_queries=True))
        effort = {"recall": arguments.recall, "effort": arguments.effort}
        found = index.search(job.named_rows, arguments.k, **effort, **job.common)
        table = neighbor_columns(found)
        if texts.has_rows:
            table["text"] = texts.of_ids(table["id"])
        if path:
            with job.reporter.stage("writing"):
                write_neighbors(folder / path.name, found, table, index.metric)
    if not path:
        print_columns(table)
        return
    print(f"{job.summary('Searched for')}.")
    print(f"The results are {path}")


def propagate_file(arguments: Namespace) -> None:
    path = arguments.output and output_file(arguments, SUFFIXES)
    graph, progress = load_graph(arguments.graph), reporter()
    rows = len(graph.indices)
    known, names = classes_of(read_labels(arguments.labels, rows, True, request_of(arguments)))
    arguments.detector.check()
    for name in _PERHAPS_UNKNOWN:
        if name in names.tolist():
            progress.write(f"warning: {name} is taken as a label: if it means unknown, write -1 or nothing")

    def spread() -> nearfield.Propagation:
        where = {"device": arguments.device, "memory_limit": arguments.memory_limit}
        classes, confidence = nearfield.propagate(
            graph, known, alpha=arguments.alpha, n_jobs=arguments.threads, verbose=True, **where
        )
        if lost := np.count_nonzero(classes < 0):
            progress.write(f"warning: no label reaches {lost:,} rows: label some, or link with a larger -k")
        return nearfield.Propagation(names[classes], confidence)

    if not path:
        print_labels(spread())
        return
    with staged(path.parent, path.name) as folder:
        write_labels(folder / path.name, spread())
    print(f"Spread {np.count_nonzero(known >= 0):,} labels over {rows:,} rows.")
    print(f"The results are {path}")
