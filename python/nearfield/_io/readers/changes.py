"""Turns a change to a file that is in use into an error."""

import ctypes
import mmap
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ZEROS_IN_PLACE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x10  # MAP_FIXED


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class ChangeDetector:
    """As a context manager, it checks the files on exit. A change is raised in place of any other error."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path.absolute(): _stamp(path.stat()) for path in paths}
        self._is_mapped = False

    def _changed(self) -> Iterator[Path]:
        for path, stamp in self._stamps.items():
            with suppress(FileNotFoundError):
                now = _stamp(path.stat())
                # A mapping keeps the old file where a new one takes its name.
                if now != stamp and (now[0] == stamp[0] or not self._is_mapped):
                    yield path

    def check(self) -> None:
        if path := next(self._changed(), None):
            raise OSError(f"{path} was changed while it was in use")

    def __enter__(self) -> "ChangeDetector":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or isinstance(error, Exception):
            self.check()

    def keep_only_mapped(self) -> None:
        """Once the files have been read, a change matters only to those that are still mapped."""
        if sys.platform == "linux":  # elsewhere, any of them may be
            self._stamps = {path: self._stamps[path] for path, _, _ in self._mappings(self._stamps)}
        self._is_mapped = True

    @contextmanager
    def surviving_truncation(self) -> Iterator[None]:
        """Handles SIGBUS, which a library must not do. A truncated mapped file then reads as zeros."""
        if sys.platform != "linux":  # the mappings are found through /proc
            yield
            return
        libc = ctypes.CDLL(None)
        libc.signal.argtypes, libc.signal.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_void_p
        libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
        lock, faults = threading.Lock(), Counter[int]()

        def on_fault(number: int) -> None:
            """Runs on the thread that faulted, which then tries its read again."""
            with lock:
                changed = list(self._changed())
                for _, start, end in self._mappings(changed):
                    libc.mmap(start, end - start, mmap.PROT_READ, _ZEROS_IN_PLACE, -1, 0)
                faults[threading.get_ident()] += 1
                if faults[threading.get_ident()] > len(changed):  # the cause is something else
                    libc.signal(number, outer)

        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(on_fault)
        outer = libc.signal(signal.SIGBUS, handler)
        try:
            yield
        finally:
            libc.signal(signal.SIGBUS, outer)

    def _mappings(self, paths: Iterable[Path]) -> Iterator[tuple[Path, int, int]]:
        """With their starts and ends. An overlay file system may list another inode than `stat` gives."""
        known = {key: p for p in paths for key in (b"%d" % self._stamps[p][0], bytes(p.resolve()))}
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, _, _, _, *keys = line.split(maxsplit=5)
            if path := known.get(keys[-1]) or known.get(keys[0]):
                start, end = span.split(b"-")
                yield path, int(start, 16), int(end, 16)
