"""The map command."""

from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import nearfield
from nearfield._binding.cuda_driver import may_use_gpu
from nearfield._cli.job import Job
from nearfield._cli.topics_command import largest_topics
from nearfield._io.readers.binary import idx_image_shape
from nearfield._io.readers.files import TABLE_FORMATS, suffix_of
from nearfield._io.readers.folders import files_in_order, files_of
from nearfield._map.results import Results, file_names, warn_of_missing_files
from nearfield._map.source import Source
from nearfield._report.outputs import import_writers
from nearfield._report.text import one_line


def map_file(arguments: Namespace) -> None:
    if not find_spec("matplotlib"):
        raise RuntimeError("the map command needs matplotlib, which is not installed")
    with ThreadPoolExecutor(1) as importer:
        # While a table is parsed or CUDA starts. The encoder imports the same packages, which two threads
        # must not do at once.
        has_idle_core = (
            may_use_gpu(arguments.device) or suffix_of(files_of(arguments.file)[0]) in TABLE_FORMATS
        )
        if has_idle_core and not arguments.embed and not (arguments.ranks and arguments.ranks.rank):
            importer.submit(import_writers)
        _map_file(arguments)


def _map_file(arguments: Namespace) -> None:
    job = Job(arguments, reads_columns=True)
    labels = job.read_labels()
    names = file_names(vectors="vectors.npy" if arguments.embed else None, has_pca=bool(arguments.pca))
    with job.output(*names, *["index.nf"] * arguments.index) as folder:
        warn_of_missing_files()
        results = _map(job, labels)._results
        if not job.continues_as_root():
            return
        assert results.vectors is not None
        job.use(results.vectors)
        if arguments.index:
            texts = results.columns if arguments.embed else None
            index = job.build_index(
                folder / "index.nf", texts, graph=None if arguments.pca else results.graph
            )
            job.report["index"] = {"degree": index.degree, "shards": index.shards}
        if not arguments.embed:
            options = ("column", "delimiter", "header", "skip", "encoding")
            files = [file.resolve() for file in arguments.files]
            results.source = Source(files, {name: getattr(arguments, name) for name in options})
            results.vectors = results.vectors if arguments.images is True else None
        if results.images:
            beside = [path.absolute() for path in (arguments.file, arguments.metadata) if path]
            results.images["folders"][:0] = [str(path if path.is_dir() else path.parent) for path in beside]
        del job.vectors, job.dataset  # drawing needs their memory
        report = results.write(folder, arguments.output, job.reporter, arguments.threads)
        job.report |= report | {name: report[name] | job.report[name] for name in ("input", "settings")}
    print(f"{job.summary('Mapped')}, with neighbour recall {results.graph.recall:.3f}.")
    print(_findings(results))
    print(_files(results, arguments.output, report["shown"], arguments.index))


def _map(job: Job, labels: object) -> "nearfield.Map":
    arguments = job.arguments
    options = {
        name: getattr(arguments, name) for name in ("metric", "min_dist", "pca", "recall", "checkpoint")
    }
    if job.is_root or arguments.embed:
        options |= {name: getattr(arguments, name) for name in ("text", "color", "embed", "model")}
        options["images"] = _image_shape(arguments) if arguments.images is True else arguments.images
    return nearfield.Map(
        job.dataset,
        labels=labels,
        title=arguments.file.name,
        n_neighbors=arguments.neighbors,
        n_clusters=arguments.clusters,
        random_state=arguments.seed,
        comm=job.ranks,
        **options,
        **job.common,
    )


def _image_shape(arguments: Namespace) -> tuple[int, ...]:
    path = files_in_order(arguments.files)[0][0]
    if not (shape := idx_image_shape(path)):
        raise ValueError(f"--images needs a column's name, since {path} is not an IDX file of images")
    return shape


def _findings(results: Results) -> str:
    assert results.topics
    duplicates, outliers = results.report["duplicates"], results.report["outliers"]
    reach = f"within {results.graph.metric} distance {duplicates['distance']:.3g}"
    found = (
        f"{duplicates['count']:,}, each {reach} of another row" if duplicates["count"] else f"none {reach}"
    )
    odd = f"{outliers['count']:,}, with" if outliers["count"] else "none with"
    return (
        f"{largest_topics(results.topics)}\n"
        f"Duplicates: {found}.\n"
        f"Outliers: {odd} a score above {outliers['threshold']:g}."
    )


def _files(results: Results, folder: Path, shown: dict[str, Any], has_index: bool) -> str:
    page_rows, images = shown["page_rows"], shown["images"]
    sampled = f"a sample of {page_rows:,} rows" if page_rows < len(results.layout) else "every row"
    text, found = results.columns.text, results.columns.found
    renamed = [
        f"; the input's {one_line(name, 40)} is {one_line(new, 60)}"
        for name, new in results.columns.renamed.items()
    ]
    renamed += [f"; our {n} is {found(n)}" for n in ("topic", "duplicate_of", "outlier") if found(n) != n]
    about = {
        "map.png": f"the picture, coloured by {one_line(results.color, 40)}",
        "map.html": f"{sampled} to explore"
        + (f", with text from {one_line(text, 40)}" if text else "")
        + (f", and {images['count']:,} thumbnails" if images else ""),
        "map.parquet": "each row's position, topics, neighbours and other results" + "".join(renamed),
        "topics.json": "every topic's name, size, parent and example rows",
        "vectors.npy": "the texts' vectors",
        "pca.npy": "the rows' principal components, which the map is of",
        "index.nf": "the index, for the search command",
    }
    written = [*results.files, *["index.nf"] * has_index]
    lines = (f"  {folder / name}{' ' * (13 - len(name))}{about[name]}" for name in about if name in written)
    return "\n".join(["Results:", *lines])
