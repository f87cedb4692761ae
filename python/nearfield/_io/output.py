"""Writes a command's results into a folder, all or nothing."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):  # a file system without locks
            raise
    return True


@contextmanager
def _locked(result: Path) -> Iterator[None]:
    """The system drops the lock when its process ends, however that happens. It is on a file, and not on the
    folder, because only those hold between the machines of a network file system."""
    path = result.with_name(f".nearfield-{hashlib.sha256(os.fsencode(result.name)).hexdigest()[:16]}.lock")
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as file:
            if not _try_lock(file.fileno()):
                raise BlockingIOError(
                    errno.EWOULDBLOCK,
                    "another nearfield command is writing this: wait for it, or choose another output",
                    str(result),
                )
            if not _is_at(file.fileno(), path):  # its last holder removed it meanwhile
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def staged(folder: Path, *names: str) -> Iterator[Path]:
    """Yields a hidden folder whose files move into `folder` once the block has succeeded. Until then, no
    other command can write the results that `names` lists.

    It is made before the work, so that a folder that cannot be written is reported at once.
    """
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, "is a file, but the output must be a folder", str(folder))
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            for name in sorted(set(names)):  # in one order, so that of two commands one goes on
                held.enter_context(_locked(folder / name))
            staging = held.enter_context(tempfile.TemporaryDirectory(prefix=".nearfield-", dir=folder))
            yield Path(staging)
            _publish(sorted(Path(staging).iterdir()), folder)
    except BaseException:
        for path in made:
            with suppress(OSError):
                path.rmdir()
        raise


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(files: list[Path], folder: Path) -> None:
    for file in files:
        if (folder / file.name).is_dir():
            raise IsADirectoryError(errno.EISDIR, "is a folder, in a result's place", str(folder / file.name))
        _sync(file)
        with suppress(OSError):  # there may be no older file, or no permissions on this file system
            shutil.copymode(folder / file.name, file)
    # The report goes first. After a kill between two moves, a rerun then knows the others for its own.
    for file in sorted(files, key=lambda file: file.name != "report.json"):
        file.replace(folder / file.name)
    with suppress(OSError):  # the results are in place, and this only makes that durable sooner
        _sync(folder)


def save_npz(path: Path, format_version: int, **arrays: Any) -> None:
    with path.open("wb") as file:  # given a name, NumPy would add .npz to .NPZ
        np.savez(file, **arrays, format_version=format_version)


def earlier_report(folder: Path) -> dict[str, Any]:
    """The report of the run whose results are in `folder`, or an empty one."""
    with suppress(OSError, ValueError):
        report = json.loads((folder / "report.json").read_bytes())
        if isinstance(report, dict) and report.get("command") in ("map", "cluster", "topics"):
            return report
    return {}


def stamp(path: Path) -> dict[str, int]:
    """What a report keeps of each result, to tell it later from another file of the same name."""
    status = path.stat()
    return {"bytes": status.st_size, "modified_ns": status.st_mtime_ns}


def write_report(staging: Path, report: dict[str, Any], kept: Iterable[Path] = ()) -> None:
    """It lists the files beside it, and those of an earlier run that are `kept`."""
    files = {path.name: stamp(path) for path in sorted([*staging.iterdir(), *kept])}
    (staging / "report.json").write_text(json.dumps(report | {"files": files}, indent=2) + "\n")


def stale_results(folder: Path, staging: Path, inputs: Iterable[Path]) -> list[Path]:
    """The files of `folder` that are still as an earlier run wrote them, and that this one neither replaces
    nor reads."""
    stamps, inputs = earlier_report(folder).get("files", {}), [path for path in inputs if path.exists()]
    paths = (path for path in sorted(folder.iterdir()) if path.name in stamps and path.is_file())
    paths = (
        path for path in paths if stamp(path) == stamps[path.name] and not (staging / path.name).exists()
    )
    return [path for path in paths if not any(map(path.samefile, inputs))]


def refuse_to_replace(inputs: Iterable[Path], results: Iterable[Path]) -> None:
    existing = [path for path in results if path.exists()]
    for source in inputs:
        if any(source.exists() and source.samefile(path) for path in existing):
            raise ValueError(f"{source} is an input, and a result would replace it: choose another output")


def refuse_to_mix(folder: Path, command: str, names: Iterable[str]) -> None:
    """Each command writes report.json, which another's files would contradict."""
    report = earlier_report(folder)
    if (earlier := report.get("command", command)) != command:
        raise ValueError(
            f"{folder} holds the results of the {earlier} command, and {command} would replace only some of "
            "them: choose another folder"
        )
    written = [*report.get("files", names), "report.json"] if report else []
    if foreign := [name for name in names if name not in written and (folder / name).is_file()]:
        raise ValueError(
            f"{folder} holds {', '.join(foreign)}, which no earlier {command} command wrote and this one "
            "would replace: choose another folder, or move what is in the way"
        )
