"""Lets tests and benchmarks force a component. None of this is public interface."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager


class Options(ctypes.Structure):
    """nf_internal_options of src/runtime/options.h, which describes the fields."""

    kept: object  # what the pointers point to

    _fields_ = (
        ("isa", ctypes.c_char_p),
        ("portable", ctypes.c_int64),
        ("tile_variant", ctypes.c_int64),
        ("shared_kb", ctypes.c_int64),
        ("no_memory_pools", ctypes.c_int64),
        ("no_peer_access", ctypes.c_int64),
        ("coarse", ctypes.c_int64),
        ("direct", ctypes.c_int64),
        ("resum", ctypes.c_int64),
        ("graph_rounds", ctypes.c_int64),
        ("ghosts", ctypes.c_int64),
        ("guidance", ctypes.c_int64),
        ("random_guidance", ctypes.c_int64),
        ("no_ring", ctypes.c_int64),
        ("rows_on_host", ctypes.c_int64),
        ("scan_cells", ctypes.c_int64),
        ("scan_codes", ctypes.c_int64),
        ("tile_sharing", ctypes.c_int64),
        ("no_pipeline", ctypes.c_int64),
        ("one_sided", ctypes.c_int64),
        ("reorder", ctypes.c_int64),
        ("unsplit", ctypes.c_int64),
        ("search_tally", ctypes.c_void_p),
        ("row_order", ctypes.c_void_p),
        ("peak_bytes", ctypes.c_void_p),
        ("group_tally", ctypes.c_void_p),
    )


forced: Options | None = None


@contextmanager
def options(*outputs: object, **fields: str | int | None) -> Iterator[None]:
    """Sets these fields for calls from every thread, on top of any enclosing block's. The `outputs` that they
    point to are kept alive for such a call, which may outlast the block."""
    global forced
    names = [field[0] for field in Options._fields_]
    if unknown := fields.keys() - names:
        raise ValueError(f"{sorted(unknown)} are not among the internal options {names}")
    outer = forced
    values = {name: getattr(outer, name) for name in names if outer} | fields
    forced = Options(**{name: v.encode() if isinstance(v, str) else v for name, v in values.items()})
    forced.kept = outputs, outer
    try:
        yield
    finally:
        forced = outer


@contextmanager
def peak_bytes() -> Iterator[ctypes.c_int64]:
    """After each call in the block, `.value` is the most working memory that it held on its device."""
    peak = ctypes.c_int64()
    with options(peak, peak_bytes=ctypes.addressof(peak)):
        yield peak


@contextmanager
def forced_beam_search() -> Iterator["ctypes.Array[ctypes.c_int64]"]:
    """Forces beam search in the block, even where a scan is cheaper. Counts nodes scored, expanded and
    reranked."""
    tally = (ctypes.c_int64 * 3)()
    with options(tally, search_tally=ctypes.addressof(tally)):
        yield tally
