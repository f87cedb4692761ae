"""Runs a command, and turns its failure into a message and an exit status."""

import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from nearfield._binding.ranks import Ranks, cause
from nearfield._cli.info import report_to_describe
from nearfield._cli.job import inputs
from nearfield._cli.launcher import Launch
from nearfield._cli.parser import parse_arguments
from nearfield._io.readers import ChangeDetector

_ON_RANKS = ("map", "cluster", "neighbors", "topics", "duplicates")
_IN_RESULTS = {"index": "index.nf", "graph": "neighbors.npz"}


def _run(argv: Sequence[str] | None, ranks: Ranks | None) -> None:
    arguments = parse_arguments(argv, Namespace(ranks=ranks))
    arguments.file = next(iter(vars(arguments).get("files", ())), None)  # it names the set
    if ranks and arguments.command not in _ON_RANKS:
        raise ValueError(
            f"{arguments.command} was started on {ranks.size} ranks, but runs in one process: "
            f"only {', '.join(_ON_RANKS)} divide their work between ranks"
        )
    for name, example in _IN_RESULTS.items():
        if isinstance(path := getattr(arguments, name, None), Path) and path.is_dir():
            raise ValueError(f"{path} is a folder, but the {name} must be a file, such as {path / example}")
    read = () if report_to_describe(arguments) else inputs(arguments)  # results are no set of vectors
    arguments.detector = ChangeDetector(path for path in read if path.exists())
    with arguments.detector.surviving_truncation():
        try:
            arguments.run(arguments)
        except Exception:
            arguments.detector.check()  # a changed input would be the cause
            raise
    sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    launch = Launch()
    # Being told to stop unwinds like Ctrl-C, so that no half-written results stay behind.
    outer_handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with launch.ranks() as ranks:
            _run(argv, ranks)
        return 0
    except BrokenPipeError:  # the reader, such as head, has had enough; Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        message, status = f"error: {cause(error)}", 1
    except KeyboardInterrupt:
        message, status = "interrupted", 128 + signal.SIGINT
    except SystemExit as leaving:
        if leaving.code != 128 + signal.SIGTERM:
            raise
        message, status = "terminated", 128 + signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, outer_handler)
    if launch.prints:
        print(f"nearfield: {message}", file=sys.stderr)
    return status


def program() -> int:
    """For a process of its own. The collector would scan the libraries' objects again and again as they are
    imported, and once more at exit."""
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status
