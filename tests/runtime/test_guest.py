"""Repeatable bits, and good behaviour in someone else's process."""

import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from scipy.sparse import coo_matrix, csr_matrix

import nearfield as nf
from entries import EVERY_CALL, each_of, every_call, every_entry, outliers
from instruments import instrumented
from nearfield._binding.call import describe_device
from nearfield._binding.progress import Reporter
from reference import assert_same_bits, normal, sheet, sparse


@every_entry
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_threads_change_no_bit(entry, metric, device):
    x = sheet(2500, 20)
    expected = entry(x, metric=metric, n_jobs=1, device=device)
    for n_jobs in (2, 5):
        assert_same_bits(entry(x, metric=metric, n_jobs=n_jobs, device=device), expected)


@every_entry
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_memory_limit_changes_no_bit(entry, metric, device):
    """Halves the limit until it is refused, which must not be before the rows alone would fill it."""
    x = sheet(3000, 400)
    expected = entry(x, metric=metric, device=device)
    assert_same_bits(entry(x, metric=metric, memory_limit=x.nbytes, device=device), expected)
    for share in (2, 4, 8):
        try:
            found = entry(x, metric=metric, memory_limit=x.nbytes // share, device=device)
        except MemoryError:
            break
        assert_same_bits(found, expected)


@each_of(*(entry for entry in EVERY_CALL if entry is not outliers))  # which the host can do alone
def test_too_small_a_limit_names_what_is_needed(entry, plain_device):
    """Each figure is above the limit that was refused, and retries with twice the figure soon end."""
    x, limit = normal(500, 16), 10
    expected = entry(x, device=plain_device)
    for refusals in range(20):  # noqa: B007
        try:
            found = entry(x, memory_limit=limit, device=plain_device)
            break
        except MemoryError as refusal:
            number, unit = re.search(r"needs at least ([\d.]+) (\w+) .*memory_limit", str(refusal)).groups()
        needed = float(number) * {"bytes": 1, "kB": 1e3, "MB": 1e6}[unit]
        assert needed > limit
        limit = 2 * needed
    assert refusals > 0
    assert_same_bits(found, expected)


@pytest.mark.parametrize(
    ("limit", "spelt"), [(1, "1 byte"), (999, "999 bytes"), (64_999, "64 kB"), ("1.05MB", "1.050 MB")]
)
def test_a_limit_is_named_in_units_that_suit_it(limit, spelt):
    with pytest.raises(MemoryError, match=f"memory_limit is {spelt} "):
        nf.knn_graph(normal(50_000, 4), 15, memory_limit=limit, device="cpu")


@every_entry
def test_any_allocation_may_fail(entry, plain_device):
    x = normal(200, 8)
    expected = entry(x, device=plain_device)
    for number in itertools.count(1):
        try:
            with instrumented(fail_allocation=number + number**3 // 2000):
                found = entry(x, device=plain_device)
        except MemoryError:
            continue
        assert number > 1
        assert_same_bits(found, expected)
        break


@pytest.mark.gpu
@pytest.mark.alone
def test_a_full_gpu():
    torch = pytest.importorskip("torch")
    x, ballast = normal(100, 64), []
    expected = {entry: entry(x, device="cuda") for entry in EVERY_CALL}
    for size in (1 << 30, 1 << 25, 1 << 20):
        try:
            while True:
                ballast.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        except torch.OutOfMemoryError:
            pass
    try:
        with pytest.raises(MemoryError, match=r"need.*\d"):
            nf.UMAP(device="cuda").fit(normal(8_000_000, 2))
        for entry in EVERY_CALL:  # these are small, and may fit in what is left
            try:
                found = entry(x, device="cuda")
            except MemoryError:
                continue
            assert_same_bits(found, expected[entry])
    finally:
        ballast.clear()
        torch.cuda.empty_cache()
    for entry in EVERY_CALL:
        assert_same_bits(entry(x, device="cuda"), expected[entry])


@every_call
def test_eight_threads_at_once(entry, device):
    inputs = [normal(400, 10, seed) for seed in range(8)]
    expected = [entry(x, device=device) for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        for found, alone in zip(pool.map(lambda x: entry(x, device=device), inputs), expected, strict=True):
            assert_same_bits(found, alone)


@every_call
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child(entry):
    x = normal(2000, 10)
    expected = entry(x, device="cpu", n_jobs=2)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_same_bits(child.apply_async(entry, [x], {"device": "cpu", "n_jobs": 2}).get(60), expected)


@contextmanager
def signal_soon(number, handler, seconds=0.3):
    """Yields a list that gets the time at which the signal was sent."""
    sent = []

    def send():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), number)

    outer, timer = signal.signal(number, handler), threading.Timer(seconds, send)
    timer.start()
    try:
        yield sent
    finally:
        timer.cancel()
        signal.signal(number, outer)


LONG_CALLS = {
    "kmeans": lambda x, **common: nf.kmeans(x, 2000, n_init=1000, **common),
    "knn": lambda x, **common: nf.knn(x, x, 10, **common),
    "knn_graph": lambda x, **common: nf.knn_graph(x, 10, recall=0.999, **common),
    "index": lambda x, **common: nf.Index(x, degree=128, **common),
    "umap": lambda x, **common: nf.UMAP(n_epochs=10**6, **common).fit(x[:3000]),
    "balanced": lambda x, **common: nf.kmeans(x, 2000, n_init=1000, balanced=True, **common),
    "batched": lambda x, **common: nf.kmeans(x.reshape(100, -1, 64), 200, n_init=1000, **common),
    "exact graph": lambda x, **common: nf.knn_graph(x, 10, recall=1, **common),
    "predict": lambda x, **common: with_centers(x[: len(x) // 4], **common).predict(x),
    "transform": lambda x, **common: with_centers(x[:2000], **common).transform(x[:400_000]),
    "umap transform": lambda x, **common: nf.UMAP(n_epochs=3000, **common).fit(x[:30]).transform(x),
    "search": lambda x, **common: nf.Index(x[:2000], **common).search(x, 10, effort=2000),
    "add": lambda x, **common: nf.Index(x[:10], degree=128, **common).add(x),
    "propagate": lambda x, **common: nf.propagate(
        nf.knn_graph(x[:500], 5, **common), np.sign(np.arange(500)) * -1, alpha=1 - 1e-9, **common
    ),
    "within": lambda x, **common: nf.within(x, x, 1, **common),
    "duplicates": lambda x, **common: nf.duplicates(x, 1, recall=1, **common),
    "hdbscan": lambda x, **common: nf.HDBSCAN(**common).fit(x),
    "hdbscan, tree": lambda x, **common: nf.HDBSCAN(2000, **common).fit(x[:, :5]),
    "topics": lambda x, **common: nf.topics(x, **common),
    "pca": lambda x, **common: nf.PCA(**common).fit(x.reshape(-1, 6400)),
    "manhattan": lambda x, **common: nf.knn(x, x, 10, metric="manhattan", **common),
    "sparse graph": lambda x, **common: nf.knn_graph(some_entries(x), 10, recall=1, **common),
    "sparse kmeans": lambda x, **common: nf.kmeans(some_entries(x), 2000, n_init=1000, **common),
    "densmap": lambda x, **common: nf.UMAP(n_epochs=10**6, densmap=True, **common).fit(x[:3000]),
}


def some_entries(x):
    rows = len(x) // 4
    return csr_matrix((x[:rows, :4].ravel(), np.tile(np.arange(4), rows), 4 * np.arange(rows + 1)))


def with_centers(centers, **common):
    model = nf.KMeans(1, **common).fit(centers[:2])
    model.cluster_centers_ = centers.astype(np.float32)
    return model


@contextmanager
def stopped_by_ctrl_c(after=0.3):
    with (
        signal_soon(signal.SIGINT, signal.default_int_handler, after) as sent,
        pytest.raises(KeyboardInterrupt),
    ):
        yield
    assert time.perf_counter() - sent[0] < 0.5


@pytest.mark.alone
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c(name, plain_device):
    x = np.random.default_rng(0).integers(
        0, 256, (400_000 if plain_device == "cpu" else 4_000_000, 64), np.uint8
    )
    expected, hook = nf.UMAP(n_epochs=5, device=plain_device).fit_transform(x[:100]), sys.unraisablehook
    with stopped_by_ctrl_c():
        LONG_CALLS[name](x, device=plain_device)
    assert sys.unraisablehook is hook
    assert_same_bits([nf.UMAP(n_epochs=5, device=plain_device).fit_transform(x[:100])], [expected])


@pytest.mark.alone
def test_ctrl_c_in_a_sparse_product():
    """On the CPU, as a GPU's products are only queued."""
    planned, dense = nf.SparseMatrix(sparse(1000, 64, 4000), device="cpu", n_jobs=1), normal(64, 32_768)
    expected = planned @ dense[:, 0]
    with stopped_by_ctrl_c():
        planned @ dense
    assert_same_bits([planned @ dense[:, 0]], [expected])


@pytest.mark.alone
def test_ctrl_c_in_a_sparse_plan():
    ids = np.random.default_rng(0).integers(0, 2**22, (2, 20_000_000), np.int32)
    a = coo_matrix((np.ones(ids.shape[1], np.float32), tuple(ids)))
    with stopped_by_ctrl_c(after=0.05):
        nf.SparseMatrix(a, device="cpu", n_jobs=1)


@pytest.mark.alone
def test_ctrl_c_in_a_removal_removes_nothing():
    """So many go that the rest are linked afresh."""
    x = normal(6000, 32)
    index = nf.Index(x, degree=128, device="cpu")
    expected = index.search(x[:50], 5, effort=16)
    with stopped_by_ctrl_c(after=0.02):
        index.remove(range(700), n_jobs=1)
    assert len(index) == len(x)
    assert_same_bits(index.search(x[:50], 5, effort=16), expected)


@pytest.mark.alone
def test_ctrl_c_in_a_save_keeps_the_older_file(tmp_path):
    model, path = nf.KMeans(2, device="cpu").fit(normal(9, 1024)), tmp_path / "model.nf"
    model.save(path)
    older = path.read_bytes()
    model.cluster_centers_ = np.zeros((2**19, 1024), np.float32)  # 2 GB that take no memory
    with stopped_by_ctrl_c(after=0.02):
        model.save(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], older)


def test_any_signal_handlers_exception_gets_through():
    with signal_soon(signal.SIGUSR1, lambda *_: sys.exit(7)), pytest.raises(SystemExit, match="7"):
        LONG_CALLS["kmeans"](normal(50_000, 16), device="cpu")


@every_entry
def test_silent_unless_verbose(entry, plain_device, capfd):
    x = normal(300, 8)
    expected = entry(x, device=plain_device)
    assert capfd.readouterr() == ("", "")
    assert_same_bits(entry(x, device=plain_device, verbose=True), expected)
    out, err = capfd.readouterr()
    assert not out
    assert " s\n" in err
    assert "\x1b" not in err


def test_a_failure_while_reporting_stops_the_call():
    class Broken(Reporter):
        def progress(self, stage, fraction):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        LONG_CALLS["kmeans"](normal(50_000, 16), device="cpu", verbose=Broken())


def test_an_absent_gpu_is_an_error_unless_auto(capsys):
    x = normal(10, 2)
    with pytest.raises(RuntimeError, match=r"GPU|CUDA"):
        nf.knn(x, x, 1, device="cuda:999")
    nf.knn(x, x, 1, device="auto", verbose=True)
    assert ("using the CPU" in capsys.readouterr().err) == (describe_device("auto")["device"] == "cpu")
