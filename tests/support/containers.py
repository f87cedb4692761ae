"""Any saved file as a dict of arrays, for tests that look inside one or tamper with it."""

import json
import os

import numpy as np

from nearfield._binding.arrays import named_matrices
from nearfield._io.container import file_call, open_file


def arrays_of(path):
    contents = open_file(path)
    return {name: contents.file.view(matrix).copy() for name, matrix in contents.matrices.items()}


def save_arrays(path, kind, arrays):
    call = file_call()
    views = call.view_stored(arrays, may_be_empty=True)
    entries = named_matrices(views)
    call.run("nf_file_save", os.fsencode(path), kind.encode(), entries.items, entries.count)


def record(**fields):
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)[None]
