"""The topics command."""

from argparse import Namespace

import numpy as np

import nearfield
from nearfield._cli.job import Job
from nearfield._map.compute import NEIGHBORS, graph_report
from nearfield._map.topic_files import topic_columns, topics_report, write_topics
from nearfield._report.text import one_line

_LISTED = 10


def largest_topics(topics: nearfield.Topics) -> str:
    sizes, names = topics.sizes[topics.layer].tolist(), topics.names[topics.layer]
    finer = [f"{len(layer):,}" for layer in topics.sizes[topics.layer + 1 :]]
    heading = f"Topics: {len(sizes):,}" + f", which divide into {', then '.join(finer)}" * bool(finer)
    heading += f". The {_LISTED} largest, with their rows:" if len(sizes) > _LISTED else ". With their rows:"
    width = len(f"{sizes[0]:,}")
    lines = (
        f"  {size:{width},}  {one_line(name, 80)}" for size, name in zip(sizes[:_LISTED], names, strict=False)
    )
    return "\n".join([heading, *lines])


def topics_file(arguments: Namespace) -> None:
    from nearfield._report.table import TableWriter

    job = Job(arguments, reads_columns=True)
    columns = job.row_columns(job.read_labels())
    with job.output("topics.json", "topics.parquet", *["vectors.npy"] * bool(arguments.embed)) as folder:
        job.embed(columns)
        if (n_rows := job.vectors.shape[0]) == 1:
            raise ValueError(f"{arguments.file} holds one row, but topics need at least two")
        graph = job.find_neighbors(min(NEIGHBORS, n_rows - 1))
        texts, classes = columns.for_naming()
        topics = nearfield.topics(
            job.vectors,
            graph=graph,
            texts=texts,
            classes=classes,
            random_state=arguments.seed,
            comm=job.ranks,
            **job.common,
        )
        if not job.continues_as_root():
            return
        table = topic_columns(topics, columns) | columns.stored
        with (
            job.reporter.stage("writing") as progress,
            TableWriter(folder / "topics.parquet", table, n_rows) as writer,
        ):
            write_topics(folder / "topics.json", topics, columns)
            if arguments.embed:
                np.save(folder / "vectors.npy", job.vectors)
            writer.finish(progress)
        job.report |= {"neighbors": graph_report(graph, arguments.recall), "topics": topics_report(topics)}
    print(f"{job.summary('Found the topics of')}.")
    print(largest_topics(topics))
    print(f"Every topic is in {arguments.output / 'topics.json'}, and each row's in topics.parquet beside it")
