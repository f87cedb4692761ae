"""Finds the files of a set, and the columns that their folders' names hold."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nearfield._io.output import earlier_report
from nearfield._io.readers import archives, binary, tenx, words
from nearfield._io.readers.files import TABLE_FORMATS, suffix_of
from nearfield._io.readers.names import abbreviated

_SUFFIXES = (*binary.SUFFIXES, *archives.OPENERS, *words.SUFFIXES, *TABLE_FORMATS, ".mtx", ".h5ad")
_OFTEN_BESIDE_SHARDS = {".txt", ".json", ".mtx", ".h5ad"}
_RESULTS = ("map", "neighbors", "clusters", "centers")  # of the commands `map` and `cluster`
# Hidden files, and what Hugging Face keeps beside the data
_NOT_DATA = re.compile(
    r"[._].*|(dataset_(infos?|dict)|state)\.json|cache-[0-9a-f]+(_\w+)?\.arrow|(?i:readme|licen[cs]e)\.txt"
)

_SPLIT = re.compile(r"(?<![a-z])(train(ing)?|test(ing)?|val(id|idation)?|dev|eval)(?![a-z])", re.IGNORECASE)
_SHARD_OF_SPLIT = re.compile(r"(.+)-\d{5}-of-\d{5}\b.*")


def _natural(path: Path) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", str(path)))]


def files_in_order(sources: list[Path]) -> tuple[list[Path], list[str]]:
    if not sources:
        raise ValueError("path is an empty list, but must name at least one file")
    if len({tuple(_natural(path)[::2]) for path in sources}) == 1:  # numbered shards, which a shell misorders
        sources = sorted(sources, key=_natural)
    paths = [file for path in sources for file in files_of(path)]
    if len(paths) == 1:
        return paths, []
    root = os.path.commonpath(list(map(os.path.abspath, paths)))
    names = [os.path.relpath(path, root) for path in paths]
    return paths, [f"{len(paths):,} files, in this order: {abbreviated(names)}"]


def files_of(path: Path) -> list[Path]:
    return _shards(path) if path.is_dir() else [path]


def _data_files(folder: Path, entries: Iterable[Path]) -> list[Path]:
    return [
        path
        for path in sorted(entries, key=_natural)
        if suffix_of(path) in _SUFFIXES
        and not any(map(_NOT_DATA.fullmatch, path.relative_to(folder).parts))
        and not path.is_dir()
    ]


def _shards(folder: Path) -> list[Path]:
    """A folder's files of vectors or, if it has none, those of the folders within."""
    if (folder / "_delta_log").is_dir():
        raise ValueError(f"{folder} is a Delta table, whose files include deleted rows: export it as Parquet")
    for entries in (folder.iterdir(), folder.rglob("*")):
        kinds: dict[str, list[Path]] = {}
        files = _data_files(folder, entries)
        if samples := tenx.matrices_among(files):
            _refuse_raw_and_filtered(folder, samples)
            return samples
        for path in files:
            kinds.setdefault(suffix_of(path), []).append(path)
        found = [paths for suffix, paths in kinds.items() if suffix not in _OFTEN_BESIDE_SHARDS]
        found = found or list(kinds.values())
        if len(found) > 1:
            examples = abbreviated([paths[0].name for paths in found])
            raise ValueError(f"{folder} holds files of several formats ({examples}): name those to read")
        if found:
            _refuse_left_out(folder, found[0])
            return found[0]
    raise ValueError(f"{folder} is a folder with no files of vectors in it")


def _refuse_raw_and_filtered(folder: Path, matrices: list[Path]) -> None:
    """Cell Ranger writes the same cells twice: with the empty droplets, and without."""
    places = [str(path.relative_to(folder)) for path in matrices]
    if all(any(word in place.lower() for place in places) for word in ("raw", "filtered")):
        raise ValueError(
            f"{folder} holds both raw and filtered cells ({abbreviated(places)}): name those to read"
        )


def _stem(path: Path) -> str:
    return path.name.partition(".")[0]


def _refuse_left_out(folder: Path, found: list[Path]) -> None:
    """More rows may lie in a folder within, or in a shard of another format. A file that has a shard's own
    stem describes that shard, and the commands' results are no rows."""
    stems = set(map(_stem, found))
    patterns = {re.sub(r"\d+", "0", stem) for stem in stems}
    for path in sorted(set(_data_files(folder, folder.rglob("*"))).difference(found)):
        if suffix_of(path) == suffix_of(found[0]):
            if _stem(path) not in _RESULTS and path.name not in earlier_report(path.parent).get("files", ()):
                raise ValueError(f"{folder} holds files such as {path} in folders too: name those to read")
        elif _stem(path) not in stems and re.sub(r"\d+", "0", _stem(path)) in patterns:
            raise ValueError(
                f"{folder} holds files of several formats ({found[0].name}, {path.name}): name those to read"
            )


def folder_columns(paths: list[Path], sources: list[Path]) -> list[dict[str, str]]:
    """What each file's place says of its rows, below the folder that all of the given paths share."""
    root = os.path.commonpath(list(map(os.path.abspath, sources)))
    places = [Path(os.path.relpath(path, root)) for path in paths]
    columns = list(map(_partitions, places))
    samples = list(map(tenx.sample_of, paths))
    if len(paths) > 1 and None not in samples:
        names = (
            str(place.parent / (sample or "")).rstrip("_-.")
            for place, sample in zip(places, samples, strict=True)
        )
        return [{"sample": name} | others for name, others in zip(names, columns, strict=True)]
    splits = [_split(path, place) for path, place in zip(paths, places, strict=True)]
    if any(columns) or not all(splits) or len(set(splits)) < 2:
        return columns
    return [{"split": split} for split in splits]


def _split(path: Path, place: Path) -> str:
    """By Hugging Face's names for tables: test/data.arrow, test-00000-of-00002.parquet or test.csv."""
    if suffix_of(path) not in TABLE_FORMATS:
        return ""
    if (path.absolute().parent.parent / "dataset_dict.json").exists():
        return path.absolute().parent.name
    shard = _SHARD_OF_SPLIT.fullmatch(path.name)
    if shard and shard[1] not in ("data", "part"):
        return shard[1]
    found = _SPLIT.search(str(place))
    return found[0] if found else ""


def _partitions(place: Path) -> dict[str, str]:
    """Hive's folders, such as lang=en."""
    pairs = (name.partition("=") for name in place.parts[:-1])
    return {
        unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, mark, value in pairs
        if key and mark
    }
