"""Killed saves and exhausted memory, as Python meets them. The faults*.c files go through every case in C."""

import itertools
import os
import resource
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import nearfield as nf
from nearfield._cli import main
from reference import blobs, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

MODELS = {
    "kmeans": lambda x: nf.KMeans(8, max_iter=2, device="cpu").fit(x),
    "umap": lambda x: nf.UMAP(n_epochs=0, init="random", device="cpu").fit(x),
    "pca": lambda x: nf.PCA(100, device="cpu").fit(x),
    "index": lambda x: nf.Index(x, degree=4, device="cpu"),
}


def forked(work):
    """The child exits with 0 if `work` returns."""
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def ending(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("kind", MODELS)
def test_a_save_killed_at_a_random_moment(kind, tmp_path):
    path, models, wholes = tmp_path / "model.nf", [MODELS[kind](normal(n, 256)) for n in (200, 300)], set()
    for model in models:
        model.save(path)
        wholes.add(path.read_bytes())
    started, start = os.pipe()

    def save_for_ever():
        os.write(start, b".")
        for model in itertools.cycle(models):
            model.save(path)

    for seconds in np.random.default_rng(0).uniform(0, 0.02, 12):
        child = forked(save_for_ever)
        os.read(started, 1)
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
        assert ending(child) == -signal.SIGKILL
        assert path.read_bytes() in wholes
    os.close(started)
    os.close(start)


def results_in(folder):
    paths = (path for path in folder.iterdir() if path.is_file() and path.name != "report.json")
    return {path.name: path.read_bytes() for path in paths}


def cluster(clusters, folder):
    assert main(f"cluster rows.npy -k {clusters} -o {folder} --device cpu".split()) == 0
    return results_in(Path(folder))


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", blobs(200, 8, 4)[0])


@pytest.mark.usefixtures("rows")
@pytest.mark.parametrize("replaces", [False, True])
@pytest.mark.parametrize("moves", range(4))
def test_a_command_killed_between_its_moves_can_be_run_again(moves, replaces):
    older, newer = cluster(3, "out") if replaces else {}, cluster(4, "whole")
    countdown = itertools.count(moves, -1)

    def kill(event, _):
        if event == "os.rename" and next(countdown) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    assert ending(forked(lambda: sys.addaudithook(kill) or cluster(4, "out"))) == -signal.SIGKILL
    left = results_in(Path("out"))
    assert all(left.get(name) in (older.get(name), newer[name]) for name in newer)
    assert cluster(4, "out") == newer


@pytest.mark.usefixtures("rows")
def test_a_private_result_stays_private():
    cluster(3, "out")
    Path("out/clusters.npy").chmod(0o600)
    cluster(4, "out")
    assert Path("out/clusters.npy").stat().st_mode & 0o777 == 0o600


def test_a_full_address_space_is_a_memory_error(tmp_path):
    x = normal(2000, 8)
    nf.KMeans(2, max_iter=1, device="cpu").fit(x).save(path := tmp_path / "model.nf")
    os.truncate(path, 1 << 32)
    tall = np.zeros((1 << 25, 1), np.uint8)

    def run_short():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
        with pytest.raises(MemoryError, match="cannot read"):
            nf.load(path)
        with pytest.raises(MemoryError, match="the host is out of memory"):
            nf.Index(tall, device="cpu", n_jobs=1)
        assert nf.knn(x, x[:5], 1, device="cpu").indices.ravel().tolist() == list(range(5))

    assert ending(forked(run_short)) == 0
