"""The commands that run one computation. run.py reports their failures."""

from argparse import Namespace

import numpy as np

import nearfield
from nearfield._binding.labels import classes_of
from nearfield._binding.progress import reporter
from nearfield._cli.job import Job, request_of
from nearfield._cli.results import (
    SUFFIXES,
    output_file,
    print_labels,
    write_labels,
)
from nearfield._io.output import staged
from nearfield._io.readers import read_labels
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
