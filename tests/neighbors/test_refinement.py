"""Rounds of NN-descent over the merged graph, against float64 brute force."""

import re

import numpy as np
import pytest

import nearfield as nf
from containers import arrays_of, save_arrays
from nearfield._binding import internal
from reference import METRICS, assert_distances_belong, assert_same_bits, graph_recall, normal, parts, sheet

ROWS = 8500


@pytest.fixture(scope="module")
def spread():
    """In so many dimensions, a row's neighbours lie in many cells."""
    return sheet(ROWS, 40, dimensions=20)


def refined(x, k=8, rounds=2, **options):
    with internal.options(graph_rounds=rounds):
        return nf.knn_graph(x, k, **options)


def searched_exactly(notes):
    return float(re.search(r"exact search for about (\S+)% of the rows", notes)[1]) / 100


@pytest.mark.parametrize("metric", METRICS)
def test_the_rounds_reach_the_recall_by_themselves(spread, metric, device, capsys):
    graph = refined(spread, rounds=3, metric=metric, recall=0.96, device=device, verbose=True)
    assert searched_exactly(capsys.readouterr().err) == 0
    measured = graph_recall(spread, graph.indices, metric)
    assert measured >= 0.96
    assert graph.recall == pytest.approx(measured, abs=0.02)
    assert_distances_belong(spread, spread[:500], graph.distances[:500], graph.indices[:500], metric)
    assert (np.diff(np.sort(graph.indices), axis=1) > 0).all()


def test_long_lists_gain(plain_device, capsys):
    x = sheet(17_000, 24, dimensions=16)
    graph = refined(x, 64, recall=0.96, device=plain_device, verbose=True)
    assert searched_exactly(capsys.readouterr().err) == 0
    assert graph_recall(x, graph.indices) >= 0.96


@pytest.mark.parametrize("recall", [0.95, 0.9999])
def test_exact_search_makes_up_for_what_the_rounds_miss(recall, plain_device, capsys):
    """Noise gives a neighbour's neighbour little chance."""
    x = normal(ROWS, 200)
    graph = refined(x, rounds=1, recall=recall, device=plain_device, verbose=True)
    assert graph_recall(x, graph.indices) >= recall - 0.005
    assert "short of" not in capsys.readouterr().err


def test_rows_too_close_for_the_codes_lose_nothing(spread, plain_device):
    x = spread.astype(np.float64) + 1e6 * (np.arange(ROWS) % 2)[:, None]
    assert graph_recall(x, refined(x, device=plain_device).indices) >= 0.975


@pytest.mark.parametrize("metric", METRICS)
def test_memory_and_devices_change_no_bit(spread, metric, plain_device):
    x = np.round(spread * 8)  # ties
    x[-200:] = x[:200]
    expected = parts(refined(np.vstack([x, spread]), metric=metric, device=plain_device))
    for devices, limit in (1, 3_000_000), (2, None), (3, 3_000_000):
        with internal.peak_bytes() as peak:
            found = refined(
                np.vstack([x, spread]), metric=metric, device=[plain_device] * devices, memory_limit=limit
            )
        assert_same_bits(parts(found), expected)
        assert peak.value <= (limit or np.inf)


@pytest.mark.parametrize(("devices", "limit"), [(1, None), (2, "2MB")])
def test_a_build_resumes_between_rounds(spread, devices, limit, tmp_path, plain_device):
    kept, common = tmp_path / "kept", {"recall": 0.9, "checkpoint": tmp_path / "kept"}
    refined(spread, rounds=1, device=plain_device, **common)
    assert arrays_of(kept)["rounds"].item() == 1
    found = refined(spread, rounds=3, device=[plain_device] * devices, memory_limit=limit, **common)
    assert arrays_of(kept)["rounds"].item() == 3
    assert_same_bits(parts(found), parts(refined(spread, rounds=3, recall=0.9, device=plain_device)))


@pytest.mark.parametrize("fault", ["negative", "before the cells", "short lists"])
def test_a_checkpoint_with_impossible_rounds_is_refused(spread, fault, tmp_path):
    kept = tmp_path / "kept"
    refined(spread, rounds=1, checkpoint=kept, device="cpu")
    arrays = arrays_of(kept)
    if fault == "negative":
        arrays["rounds"][:] = -1
    elif fault == "before the cells":
        arrays["state"][0, 1] = 3
    else:
        arrays["lists"] = arrays["lists"][:, :20].copy()
    save_arrays(kept, "checkpoint", arrays)
    with pytest.raises(OSError, match="damaged"):
        nf.knn_graph(spread, 8, checkpoint=kept, device="cpu")


def test_the_planner_prints_its_costs_and_spares_easy_rows_the_rounds(capsys):
    graph = nf.knn_graph(sheet(30_000, 24), 10, device="cpu", verbose=True)
    notes = capsys.readouterr().err
    assert float(re.search(r"beside exact search: cells (\S+), thin cells", notes)[1]) < 1
    assert graph.n_cells > 1
    assert "rounds of NN-descent" not in notes


def test_a_recall_too_high_to_measure_is_not_refined_towards(capsys):
    x = sheet(30_000, 16, dimensions=10)
    graph = nf.knn_graph(x, 10, recall=0.9998, device="cpu", verbose=True)
    assert "NN-descent ruled out" in capsys.readouterr().err
    assert graph_recall(x, graph.indices) >= 0.999


def test_noise_is_searched_exactly_without_a_partition(plain_device, capsys):
    graph = nf.knn_graph(normal(9000, 200), 10, device=plain_device, verbose=True)
    assert (graph.recall, graph.n_cells) == (1, 1)
    assert "cells" not in capsys.readouterr().err


def test_clumps_are_searched_exactly_where_cells_would_measure_every_pair(spread):
    x = 1e-4 * spread + normal(4, 40)[np.arange(ROWS) % 4]
    graph = nf.knn_graph(x, 8, device="cpu")
    assert (graph.recall, graph.n_cells) == (1, 1)
    assert graph_recall(x, graph.indices) >= 0.999
