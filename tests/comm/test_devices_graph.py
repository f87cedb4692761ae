"""The neighbour graph on several logical devices: the same bits as on one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearfield as nf
from containers import arrays_of, save_arrays
from instruments import instrumented
from reference import assert_same_bits, parts, sheet

pytestmark = pytest.mark.usefixtures("by_cells")


def with_copies(x):
    x[::7] = x[3]
    x[-300:] = x[100:400]
    x[5] = 0
    return x


def assert_devices_agree(x, k, device, *, memory_limit=None, **options):
    expected = parts(nf.knn_graph(x, k, device=device, **options))
    for count in (2, 3):
        found = nf.knn_graph(x, k, device=[device] * count, memory_limit=memory_limit, **options)
        assert_same_bits(parts(found), expected)


VARIANTS = {
    "planned": (10_000, {}),
    "exact": (1500, {"recall": 1}),
    "few cells": (3000, {"n_cells": 2, "overlap": 1}),
    "cells too small for k": (1500, {"n_cells": 300, "overlap": 1}),
    "descent": (2500, {"local": "nn_descent", "n_cells": 5, "overlap": 2}),
    "self": (3000, {"n_cells": 40, "overlap": 3, "include_self": True}),
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_devices_change_no_bit(variant, metric, plain_device):
    rows, options = VARIANTS[variant]
    x = sheet(rows, 16)
    assert_devices_agree(x if metric == "dot" else with_copies(x), 8, plain_device, metric=metric, **options)


@pytest.mark.parametrize("options", [{}, {"recall": 1}, {"n_cells": 3, "overlap": 1}], ids=str)
def test_devices_short_of_memory_change_no_bit(options, plain_device):
    x = with_copies(sheet(10_000, 32))
    assert_devices_agree(x, 6, plain_device, memory_limit="2MB", include_self=True, **options)


@given(st.data())
def test_tiny_inputs_leave_devices_idle(plain_device, data):
    rows = data.draw(st.integers(2, 12))
    x = np.random.default_rng(data.draw(st.integers(0, 99))).integers(0, 3, (rows, 2)).astype(np.uint8)
    options = {
        "n_cells": data.draw(st.none() | st.integers(1, rows)),
        "include_self": data.draw(st.booleans()),
    }
    assert_devices_agree(x, data.draw(st.integers(1, rows - 1)), plain_device, **options)


@pytest.mark.parametrize("recall", [0.95, 1])
def test_peer_access_changes_no_bit(recall, plain_device):
    with instrumented(no_peer_access=1):
        assert_devices_agree(with_copies(sheet(10_000, 8)), 6, plain_device, recall=recall, include_self=True)


@pytest.mark.gpu
@pytest.mark.parametrize("no_peer_access", [0, 1])
@pytest.mark.parametrize("recall", [0.95, 1])
def test_tensors_on_the_gpu(recall, no_peer_access):
    torch = pytest.importorskip("torch")
    x = with_copies(sheet(10_000, 16))
    options = {"recall": recall, "metric": "cosine", "include_self": True}
    expected = parts(nf.knn_graph(x, 6, device="cuda", **options))
    with instrumented(no_peer_access=no_peer_access):
        found = nf.knn_graph(torch.from_numpy(x).cuda(), 6, device=["cuda"] * 3, **options)
    assert_same_bits((found.indices.cpu().numpy(), found.distances.cpu().numpy(), found.recall), expected)


def test_a_bad_row_in_the_last_share_is_named(plain_device):
    x = sheet(9000, 8)
    x[8990, 2] = np.nan
    with pytest.raises(ValueError, match="row 8990 of data"):
        nf.knn_graph(x, 5, device=[plain_device] * 3)


@pytest.mark.parametrize("recall", [0.98, 1])
@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 2), (2, 1)])
def test_a_checkpoint_resumes_on_other_devices(recall, before, after, tmp_path, plain_device, capsys):
    x, kept = sheet(9000, 8), tmp_path / "kept"
    expected = parts(nf.knn_graph(x, 6, recall=recall, device=plain_device))
    first = nf.knn_graph(x, 6, recall=recall, checkpoint=kept, device=[plain_device] * before)
    assert_same_bits(parts(first), expected)
    arrays = arrays_of(kept)
    arrays["state"][0, 1] //= 3
    save_arrays(kept, "checkpoint", arrays)
    resumed = nf.knn_graph(x, 6, recall=recall, checkpoint=kept, device=[plain_device] * after, verbose=True)
    assert "resuming from" in capsys.readouterr().err
    assert_same_bits(parts(resumed), expected)
