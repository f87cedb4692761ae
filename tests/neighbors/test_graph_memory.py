"""The neighbour graph beyond the device's memory, and across interruptions."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nearfield as nf
from containers import arrays_of, save_arrays
from nearfield._binding import internal
from reference import assert_distances_belong, assert_same_bits, graph_recall, parts, sheet

pytestmark = pytest.mark.usefixtures("by_cells")


def with_peak(*arguments, **options):
    with internal.peak_bytes() as peak:
        return nf.knn_graph(*arguments, **options), peak.value


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("recall", [0.95, 1])
def test_a_tenth_of_the_memory_changes_no_bit(metric, recall, plain_device):
    x = sheet(20_000, 96)
    x[500:700] = x[:200]
    common = {"metric": metric, "recall": recall, "include_self": True, "device": plain_device}
    expected, wanted = with_peak(x, 15, **common)
    found, peak = with_peak(x, 15, memory_limit=wanted // 10, **common)
    assert peak <= wanted // 10
    assert_same_bits(parts(found), parts(expected))


def test_a_mapped_file_is_read_in_batches(tmp_path, device, capsys):
    np.save(tmp_path / "rows.npy", sheet(16_000, 128).astype(np.float16))
    x = np.load(tmp_path / "rows.npy", mmap_mode="r")
    graph = nf.knn_graph(x, 10, memory_limit=x.nbytes, device=device, verbose=True)
    notes = capsys.readouterr().err
    assert re.search(r"\d+ cells.* MB of working memory, and \d+ MB of the host's", notes)
    assert int(re.search(r"(\d+) batches", notes)[1]) > 2
    assert graph_recall(x, graph.indices) >= 0.975
    assert_distances_belong(x, x[:300], graph.distances[:300], graph.indices[:300])


def test_a_cell_larger_than_the_limit_is_streamed(plain_device):
    x = sheet(9000, 200)
    common = {"n_cells": 3, "overlap": 2, "local": "exact", "device": plain_device}
    found = nf.knn_graph(x, 8, memory_limit=x.nbytes // 3, **common)
    assert_same_bits(parts(found), parts(nf.knn_graph(x, 8, **common)))


def test_descent_names_the_cells_that_would_fit(plain_device):
    x = sheet(9000, 200)
    common = {"overlap": 2, "local": "nn_descent", "device": plain_device}
    with pytest.raises(MemoryError, match="n_cells to about") as refusal:
        nf.knn_graph(x, 8, n_cells=3, memory_limit=x.nbytes, **common)
    cells = int(str(refusal.value).split()[-1])
    found = nf.knn_graph(x, 8, n_cells=cells, memory_limit=x.nbytes, **common)
    assert_same_bits(parts(found), parts(nf.knn_graph(x, 8, n_cells=cells, **common)))


@settings(max_examples=12)
@given(st.integers(300, 3000), st.integers(1, 40), st.integers(1, 20), st.integers(2, 200), st.integers(1, 4))
def test_batches_change_no_bit(plain_device, tmp_path_factory, rows, width, k, cells, overlap):
    x = np.round(sheet(rows, width, seed=rows) * 4)  # ties and copies
    common = {"n_cells": cells, "overlap": min(overlap, cells), "device": plain_device}
    batched = nf.knn_graph(x, k, checkpoint=tmp_path_factory.mktemp("kept") / "graph", **common)
    assert_same_bits(parts(batched), parts(nf.knn_graph(x, k, **common)))


def test_a_refusal_never_rounds_the_need_down_to_the_limit():
    """The first allocation is 4 bytes a row: 12,004."""
    with pytest.raises(MemoryError, match=r"at least 13 kB.* is 12 kB"):
        nf.knn_graph(sheet(3001, 8), 6, memory_limit=12_003, device="cpu")


# ---- Checkpoints ----

BUILD = """
import sys, numpy as np, nearfield as nf
x = np.load(sys.argv[1])
with nf._binding.internal.options(graph_rounds=-1):
    nf.knn_graph(x, 10, recall=float(sys.argv[2]), checkpoint=sys.argv[3], device=sys.argv[4], n_jobs=1)
"""


@pytest.mark.parametrize("recall", [0.98, 1])
def test_a_killed_build_resumes_to_the_same_bits(recall, tmp_path, plain_device, capsys):
    x, kept = sheet(20_000, 256), tmp_path / "kept"
    np.save(tmp_path / "rows.npy", x)
    with subprocess.Popen(
        [sys.executable, "-c", BUILD, tmp_path / "rows.npy", str(recall), kept, plain_device]
    ) as build:
        while not kept.exists() and build.poll() is None:
            pass
        build.kill()
    assert build.returncode in (0, -signal.SIGKILL)
    resumed = nf.knn_graph(x, 10, recall=recall, checkpoint=kept, device=plain_device, verbose=True)
    assert "resuming from" in capsys.readouterr().err
    assert_same_bits(parts(resumed), parts(nf.knn_graph(x, 10, recall=recall, device=plain_device)))


@pytest.mark.parametrize("recall", [0.98, 1])
@pytest.mark.parametrize("share", [0, 0.4, 1])
def test_a_build_resumes_from_any_point_and_under_another_limit(recall, share, tmp_path, plain_device):
    """Merging is idempotent, so lists that are ahead of the recorded progress do no harm."""
    x, kept = sheet(12_000, 24), tmp_path / "kept"
    expected = nf.knn_graph(x, 6, recall=recall, checkpoint=kept, device=plain_device)
    arrays = arrays_of(kept)
    arrays["state"][0, 1] *= share
    save_arrays(kept, "checkpoint", arrays)
    found = nf.knn_graph(x, 6, recall=recall, checkpoint=kept, memory_limit="2MB", device=plain_device)
    assert_same_bits(parts(found), parts(expected))


@pytest.mark.parametrize("devices", [1, 2])
@pytest.mark.parametrize(
    "plan", [{"recall": 1}, {"n_cells": 20, "overlap": 2}, {"n_cells": 3, "local": "nn_descent"}], ids=str
)
def test_a_build_resumes_by_the_plan_in_its_checkpoint(plan, devices, tmp_path, plain_device):
    """As if an earlier release had chosen otherwise, given the same arguments."""
    x, own, other = sheet(9000, 8), tmp_path / "own", tmp_path / "other"
    nf.knn_graph(x, 6, checkpoint=own, device=plain_device)
    expected = nf.knn_graph(x, 6, checkpoint=other, device=plain_device, **plan)
    arrays = arrays_of(other)
    arrays["state"][0, :2] = arrays_of(own)["state"][0, 0], 0
    arrays["lists"][:] = np.uint64(0xFF800000FFFFFFFF).astype(np.int64)  # nothing found yet
    save_arrays(own, "checkpoint", arrays)
    found = nf.knn_graph(x, 6, checkpoint=own, device=[plain_device] * devices)
    assert_same_bits(parts(found), parts(expected))


@pytest.mark.parametrize(
    "change",
    [{"k": 7}, {"metric": "cosine"}, {"recall": 0.9}, {"random_state": 1}, {"overlap": 3}, "value", "order"],
    ids=str,
)
def test_a_checkpoint_of_other_work_is_refused_and_kept(change, tmp_path, plain_device):
    arguments = {"data": sheet(9000, 16), "k": 6, "checkpoint": tmp_path / "kept", "device": plain_device}
    nf.knn_graph(**arguments)
    before = arguments["checkpoint"].read_bytes()
    if change == "value":
        arguments["data"][4321, 7] += 1e-3
    elif change == "order":
        arguments["data"][[3, 8000]] = arguments["data"][[8000, 3]]
    else:
        arguments |= change
    with pytest.raises(ValueError, match="other data or other settings"):
        nf.knn_graph(**arguments)
    assert arguments["checkpoint"].read_bytes() == before


@pytest.mark.parametrize("name", ["state", "lists", "cells", "centers", "margin"])
def test_a_checkpoint_with_wrong_contents_is_refused(name, tmp_path):
    x, kept = sheet(9000, 16), tmp_path / "kept"
    nf.knn_graph(x, 6, checkpoint=kept, device="cpu")
    arrays = arrays_of(kept)
    arrays[name].flat[-1 if name == "margin" else 1] = {"centers": np.inf, "margin": -1}.get(name, 1 << 30)
    save_arrays(kept, "checkpoint", arrays)
    with pytest.raises(OSError, match="damaged"):
        nf.knn_graph(x, 6, checkpoint=kept, device="cpu")


def test_a_checkpoint_never_overwrites_another_file(tmp_path):
    x, notes, model = sheet(500, 4), tmp_path / "notes.txt", tmp_path / "model.nf"
    notes.write_text("keep me")
    nf.KMeans(2, device="cpu").fit(x).save(model)
    with pytest.raises(OSError, match=r"notes\.txt"):
        nf.knn_graph(x, 3, checkpoint=notes, device="cpu")
    with pytest.raises(ValueError, match="not a checkpoint"):
        nf.knn_graph(x, 3, checkpoint=model, device="cpu")
    with pytest.raises(OSError, match="missing"):
        nf.knn_graph(x, 3, checkpoint=tmp_path / "missing" / "kept", device="cpu")
    assert notes.read_text() == "keep me"
    assert nf.load(model).n_clusters == 2


@pytest.mark.parametrize(
    "name", ["missing/kept", "missing/", "kept/below", "n" * 300, "kept"], ids=lambda n: n[:12]
)
def test_a_useless_checkpoint_is_refused_before_any_plan(name, tmp_path, capsys):
    x = sheet(9000, 16)
    nf.knn_graph(x[:50], 6, checkpoint=tmp_path / "kept", device="cpu")
    with pytest.raises(ValueError if name == "kept" else OSError, match="checkpoint"):
        nf.knn_graph(x, 6, checkpoint=f"{tmp_path}/{name}", device="cpu", verbose=True)
    assert "working memory" not in capsys.readouterr().err


def test_a_checkpoint_is_not_loaded_as_a_model(tmp_path):
    nf.knn_graph(sheet(50, 4), 3, checkpoint=tmp_path / "kept", device="cpu")
    with pytest.raises(OSError, match="is a checkpoint, not a model"):
        nf.load(tmp_path / "kept")
