"""The command line's arguments."""

from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import nearfield
from nearfield._binding.abi import DISTANCES, GRAPH_DISTANCES, METRICS, NEIGHBOR_METRICS
from nearfield._binding.arguments import memory_bytes, metric_name
from nearfield._cli import info, map_command
from nearfield._cli.commands import cluster_file, neighbors_file, propagate_file
from nearfield._cli.duplicates_command import duplicates_file
from nearfield._cli.index_command import index_file
from nearfield._cli.search_command import search_file
from nearfield._cli.topics_command import topics_file
from nearfield._io.readers import delimiter_named
from nearfield._map.compute import MIN_DIST, NEIGHBORS
from nearfield._propagate.spreading import ALPHA


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _whole(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number of at least 0")
    return int(text)


def _bits(text: str) -> int | str:
    if text.lower() not in ("1", "2", "4", "8", "auto"):
        raise ArgumentTypeError(f"{text!r} is not 1, 2, 4, 8 or auto")
    return int(text) if text.isdecimal() else "auto"


def _recall(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a share above 0 and at most 1, such as 0.98")


def _distance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of at least 0, such as 0.05")


class _Named(Action):
    """Notes that the option was given, since --embed and --append have other defaults."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: Any = None) -> None:
        vars(namespace).update({self.dest: value, f"names_{self.dest}": True})


def _memory(text: str) -> int:
    try:
        return memory_bytes(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a size such as 8GB or 512MiB") from None


def _add_input_arguments(parser: ArgumentParser, metavar: str = "FILE", nargs: str = "+") -> None:
    add = parser.add_argument
    formats = (
        "Parquet, Arrow, CSV, JSON, .npy, .npz, safetensors, HDF5, .h5ad, .mtx, 10x, .fvecs and the like"
    )
    add(
        "files", type=Path, nargs=nargs, metavar=metavar, help=f"{formats}; several, or a folder, are one set"
    )
    add(
        "--column",
        action="append",
        metavar="NAME",
        help="the vectors' column or array, or numeric columns as x,y,z or first:last (the only candidate)",
    )
    _add_text_arguments(parser)


def _add_text_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to read text").add_argument
    add(
        "--delimiter",
        type=delimiter_named,
        metavar="MARK",
        help="such as ';' or tab (as found)",
    )
    add("--header", action=BooleanOptionalAction, help="whether the first row names the columns (as found)")
    add("--skip", type=_whole, metavar="N", help="lines above the first row (as found)")
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (utf-8)")


def _add_job_arguments(
    parser: ArgumentParser,
    output: tuple[str, str] = ("DIR", "the folder for the results"),
    metrics: tuple[str, ...] = tuple(DISTANCES),
    needs_output: bool = True,
) -> None:
    _add_input_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=needs_output, metavar=output[0], help=output[1])
    add = parser.add_argument_group("how to compute").add_argument
    add(
        "--metric",
        action=_Named,
        type=lambda name: metric_name(name.lower()),
        choices=metrics,
        default="euclidean",
        help="(euclidean)",
    )
    add("--seed", type=_whole, default=0, metavar="N", help="the same seed gives the same results (0)")
    _add_device_arguments(parser)


def _add_device_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("where to compute").add_argument
    add(
        "--device",
        type=str.lower,
        default="auto",
        help="cpu, cuda, cuda:1, a list like cuda:0,cuda:1, all (every GPU), or auto: a GPU if any (auto)",
    )
    add("--memory-limit", type=_memory, metavar="SIZE", help="working memory, such as 8GB (what is free)")
    add("--threads", type=_count, metavar="N", help="(every core that the process was given)")


def _add_column_arguments(parser: ArgumentParser, use_of_text: str) -> None:
    add = parser.add_argument_group("texts and other columns").add_argument
    add(
        "--embed", metavar="COLUMN", help="make the vectors from this text, with cosine as the default metric"
    )
    add(
        "--model",
        metavar="NAME",
        help="the sentence-transformers model or folder for that (all-MiniLM-L6-v2)",
    )
    add("--text", metavar="COLUMN", help=use_of_text)
    add("--metadata", type=Path, metavar="FILE", help="a table of other columns, with a row for each vector")


def _add_graph_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how to find neighbours").add_argument
    add(
        "--recall", type=_recall, default=0.98, help="the share of true neighbours to find; 1 is exact (0.98)"
    )
    add("--checkpoint", type=Path, metavar="FILE", help="keep progress here, and resume from it")


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="nearfield",
        description="Show what is in a large set of vectors or texts, and search it. Start with map.",
    )
    parser.add_argument("--version", action="version", version=f"nearfield {nearfield.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, job: str) -> ArgumentParser:
        made = commands.add_parser(
            name, help=job, description=f"{job[0].upper()}{job[1:]}.", allow_abbrev=False
        )
        made.set_defaults(refuse=made.error)
        return made

    mapper = command(
        "map", "turn vectors or texts into a 2-D map, with named topics, duplicates and outliers"
    )
    mapper.set_defaults(run=map_command.map_file)
    _add_job_arguments(mapper, metrics=tuple(GRAPH_DISTANCES))
    add = mapper.add_argument
    add(
        "--labels",
        type=Path,
        metavar="FILE",
        help="colour by these: an array, a table, or .txt with one a line",
    )
    add(
        "--color",
        metavar="COLUMN",
        help="colour by this column, topic, cluster or outlier (the labels, or topic)",
    )
    add(
        "--images",
        nargs="?",
        const=True,
        metavar="COLUMN",
        help="show thumbnails of this column's image bytes or paths, or else of an IDX file's rows",
    )
    add("--neighbors", type=_count, default=NEIGHBORS, metavar="K", help=f"neighbours a row ({NEIGHBORS})")
    add(
        "--min-dist",
        type=_distance,
        default=MIN_DIST,
        metavar="D",
        help=f"how close dots may lie, from 0 to 1 ({MIN_DIST})",
    )
    add("--pca", type=_count, metavar="N", help="map the rows' first N principal components")
    add("--clusters", type=_count, metavar="K", help="also make this many k-means clusters")
    add("--index", action="store_true", help="also write index.nf, for the search command")
    _add_column_arguments(mapper, "name topics by this, and show it on the page (the wordiest column)")
    _add_graph_arguments(mapper)

    namer = command("topics", "find nested layers of named topics, without a map")
    namer.set_defaults(run=topics_file)
    _add_job_arguments(namer, metrics=tuple(GRAPH_DISTANCES))
    namer.add_argument(
        "--labels", type=Path, metavar="FILE", help="name topics by these, where there is no text"
    )
    _add_column_arguments(namer, "name topics by this (the wordiest column)")
    _add_graph_arguments(namer)

    matcher = command("duplicates", "find the rows that nearly repeat another, or one of a second set")
    matcher.set_defaults(run=duplicates_file)
    _add_job_arguments(matcher, ("FILE", ".npz or .parquet (a table on standard output)"), needs_output=False)
    add = matcher.add_argument
    add("--distance", type=_distance, required=True, metavar="D", help="the most that duplicates are apart")
    add("--against", type=Path, metavar="FILE", help="look for them in this set, such as the training rows")
    add("--recall", type=_recall, default=0.99, help="the share of duplicates to find; 1 is exact (0.99)")
    _add_column_arguments(matcher, "list this beside each pair (the wordiest column)")

    clusterer = command("cluster", "group vectors by k-means")
    clusterer.set_defaults(run=cluster_file)
    _add_job_arguments(clusterer)
    add = clusterer.add_argument
    add("-k", dest="n_clusters", type=_count, required=True, metavar="K", help="the number of clusters")
    add("--n-init", type=_count, default=1, metavar="N", help="keep the best of this many seedings (1)")
    add("--max-iter", type=_count, default=300, metavar="N", help="stop after this many iterations (300)")
    add("--balanced", action="store_true", help="make clusters of similar size")

    linker = command("neighbors", "find each vector's nearest neighbours")
    linker.set_defaults(run=neighbors_file)
    _add_job_arguments(linker, ("GRAPH.npz", "the file for the graph"), tuple(NEIGHBOR_METRICS))
    linker.add_argument(
        "-k", type=_count, required=True, metavar="K", help="neighbours a row, besides itself"
    )
    _add_graph_arguments(linker)

    indexer = command("index", "build an index for the search command")
    indexer.set_defaults(run=index_file)
    _add_job_arguments(indexer, ("NAME.nf", "the file for the index"), tuple(METRICS))
    add = indexer.add_argument
    add("--id", metavar="COLUMN", help="the rows' own ids: whole numbers or text (their numbers, from 0)")
    add("--append", action="store_true", help="add the rows to the index that NAME.nf already holds")
    add(
        "--bits",
        action=_Named,
        type=_bits,
        default="auto",
        metavar="N",
        help="of each value's code: 1, 2, 4, 8 or auto (auto)",
    )
    add(
        "--degree",
        action=_Named,
        type=_count,
        default=32,
        metavar="N",
        help="edges a row, from 2 to 128 (32)",
    )
    add(
        "--shards",
        action=_Named,
        type=_count,
        default=1,
        metavar="N",
        help="parts, which several GPUs can share out (1)",
    )
    add("--tune-queries", type=Path, metavar="FILE", help="typical queries, if they are unlike the rows")
    add(
        "--tune-column",
        action="append",
        metavar="NAME",
        help="their column or array (as --column or --embed)",
    )
    _add_column_arguments(indexer, "keep this in the index, for search to list (that of --embed)")

    searcher = command("search", "find each query's nearest rows in an index")
    searcher.set_defaults(run=search_file)
    add = searcher.add_argument
    add("index", type=Path, metavar="NAME.nf", help="from the index command, or map --index")
    _add_input_arguments(searcher, "QUERIES", "*")
    add(
        "--query",
        action="append",
        metavar="TEXT",
        help="in place of QUERIES, if the index was made with --embed",
    )
    add("--embed", metavar="COLUMN", help="the text of QUERIES, for such an index (a .txt file's lines)")
    add("-k", type=_count, default=10, metavar="K", help="neighbours a query, up to 1024 (10)")
    add("-o", "--output", type=Path, metavar="FILE", help=".npz or .parquet (a table on standard output)")
    add(
        "--recall", type=_recall, default=0.95, help="the share of true neighbours to find; 1 is exact (0.95)"
    )
    add("--effort", type=_count, metavar="N", help="the search's beam width; overrides --recall")
    add("--show", type=Path, action="append", metavar="FILE", help="list each result's row of this table too")
    add("--id", dest="show_id", metavar="COLUMN", help="its column of ids (as for the index command)")
    _add_device_arguments(searcher)

    spreader = command("propagate", "spread a few known labels over a neighbour graph")
    spreader.set_defaults(run=propagate_file)
    add = spreader.add_argument
    add("graph", type=Path, metavar="GRAPH.npz", help="from the neighbors or map command")
    add(
        "labels",
        type=Path,
        metavar="LABELS",
        help="an array, a table, or .txt with one a line; -1 or blank if unknown",
    )
    add("--column", action="append", metavar="NAME", help="the labels' column or array (the only one)")
    add("-o", "--output", type=Path, metavar="FILE", help=".npz or .parquet (a table on standard output)")
    add("--alpha", type=float, default=ALPHA, help=f"how much of a score survives each hop ({ALPHA})")
    _add_text_arguments(spreader)
    _add_device_arguments(spreader)

    describer = command("info", "describe this machine's devices, vectors, a model, an index or results")
    describer.set_defaults(run=info.info)
    _add_input_arguments(describer, nargs="*")
    return parser


def parse_arguments(argv: Sequence[str] | None, namespace: Namespace) -> Namespace:
    """With the rules that involve several options."""
    parser = build_parser()
    arguments, rest = parser.parse_known_args(argv, namespace)
    given = vars(arguments).get
    if arguments.command == "search" and not arguments.files and not any(word[:1] == "-" for word in rest):
        arguments.files, rest = list(map(Path, rest)), []  # argparse overlooks those that follow an option
    if rest:
        arguments.refuse(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.command == "search" and bool(arguments.files) == bool(arguments.query):
        arguments.refuse("give either QUERIES or --query")
    if given("query") and given("embed"):
        arguments.refuse("--embed names a column of QUERIES, so it cannot go with --query")
    if given("show_id") and not given("show"):
        arguments.refuse("--id needs --show, to name the file that has that column")
    if given("append") and given("tune_queries"):
        arguments.refuse("--tune-queries serves a new index, so it cannot go with --append")
    if given("id") == "":
        arguments.refuse("--id needs a column's name")
    if given("embed") == "":
        arguments.refuse("--embed needs a column's name")
    if given("model") and not given("embed"):
        arguments.refuse("--model needs --embed, to name the column that it encodes")
    if given("embed") and given("column"):
        arguments.refuse("--embed makes the vectors, so --column cannot choose them")
    if given("embed") and not given("names_metric"):
        arguments.metric = "cosine"
    if arguments.command == "map" and given("index") and arguments.metric not in METRICS:
        arguments.refuse(f"--index needs --metric {' or '.join(DISTANCES)}, not {arguments.metric}")
    return arguments
