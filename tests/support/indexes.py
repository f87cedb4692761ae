"""The rows and indexes that several files of tests search."""

import functools
from contextlib import nullcontext

import pytest

import nearfield as nf
from nearfield._binding.internal import forced_beam_search
from reference import sheet

SHORTFALL = 0.01

# Left to itself, a search scans most sets as small as these.
either_way = pytest.mark.parametrize("way", [nullcontext, forced_beam_search])


@functools.cache
def split(rows=4000, width=24, queries=400):
    """Rows, and queries like them that the index has not seen."""
    both = sheet(rows + queries, width, dimensions=10)
    return both[:rows], both[rows:]


@functools.cache
def built(device, shards=1):
    """For tests that change nothing, and that no kernel of the build can affect."""
    return nf.Index(split()[0], shards=shards, device=device)
