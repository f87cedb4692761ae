"""What each rank runs for test_ranks.py. A launch takes seconds, so each holds many checks."""

import os
import pickle
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from mpi4py import MPI

import nearfield as nf
from nearfield._binding import abi, internal
from nearfield._binding.progress import Reporter
from nearfield._binding.ranks import Ranks, rank_group
from reference import assert_same_bits, normal, sheet

WORLD = MPI.COMM_WORLD
LAST = WORLD.size - 1
IS_LAST = WORLD.rank == LAST


def graph_parts(x, **common):
    graph = nf.knn_graph(x, 8, **common)
    return graph.indices, graph.distances, graph.recall


def predicted(x, **common):
    model = nf.KMeans(7, max_iter=3, **common).fit(x)
    return model.predict(x[::2]), model.score(x), model.transform(x[:9])


def transformed(x, **common):
    return [nf.UMAP(n_epochs=3, init="random", **common).fit(x[:2000]).transform(x[2000:2700])]


def close_pairs(x, **common):
    found = nf.within(x, x[:900], 0.5, **common)
    return found.indptr, found.indices, found.data


def topic_parts(x, **common):
    found = nf.topics(x[:3000], **common)
    return found.labels, *found.parents, *found.sizes, *found.examples


def dense_clusters(x, **common):
    model = nf.HDBSCAN(20, 5, **common).fit(x)
    return model.labels_, model.probabilities_, model.predict(x[:300] + 0.1)


JOBS = {
    "topics": topic_parts,
    "kmeans": lambda x, **common: nf.kmeans(x, 20, max_iter=10, **common),
    "predict": predicted,
    "knn": lambda x, **common: nf.knn(x, x[:1500] + 1, 5, **common),
    "exact graph": lambda x, **common: graph_parts(x[:5000], recall=1, **common),
    "graph": lambda x, **common: graph_parts(x, n_cells=12, overlap=2, **common),
    "map": lambda x, **common: [nf.UMAP(n_epochs=11, n_cells=12, overlap=2, **common).fit_transform(x)],
    "transform": transformed,
    "within": close_pairs,
    "hdbscan by a tree": lambda x, **common: dense_clusters(x[:3000, :3], **common),
    "hdbscan by lists": lambda x, **common: dense_clusters(np.round(x[:3000]), **common),
    "duplicates": lambda x, **common: nf.duplicates(x, 0.2, recall=0.95, **common),
}


def misuse():
    """MPI runs at the level that test_ranks.py asks for: funneled."""
    rows = normal(9, 2)
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="thread level"):
        pool.submit(nf.kmeans, rows, 2, comm=WORLD).result()

    with rank_group(WORLD) as ranks, mock.patch.object(ranks, "_poll", side_effect=MemoryError):
        unsent, room = (abi.Message * 2)(), np.zeros(8, np.uint8)
        awaited = (abi.Message * 2)(*[abi.Message(room.ctypes.data, room.size)] * 2)
        assert ranks.exchange(unsent, awaited)
        own, other = ranks._comm, 1 - WORLD.rank
        own.Barrier()
        own.Sendrecv(np.ones(8, np.uint8), other, recvbuf=np.empty(8, np.uint8), source=other)
        assert not room.any(), "a failed exchange left a receive posted"
        ranks.failure, ranks.broken = None, False


def results(device):
    from sklearn.base import clone  # takes each rank a second, which not every check needs

    comm = WORLD.Split(0, -WORLD.rank)  # neither predefined nor in the world's order
    callers_own = comm.irecv(source=MPI.ANY_SOURCE, tag=MPI.ANY_TAG)
    if comm.size == 3:
        nf._binding.ranks.PIECE_BYTES = 4099
    x = np.load("rows.npy", mmap_mode="r")
    for name, job in JOBS.items():
        tally = np.zeros((comm.size, 4), np.int64)
        with internal.options(group_tally=tally.ctypes.data):
            found = job(x, device=device, comm=comm)
        assert_same_bits(found, comm.bcast(job(x, device=device) if comm.rank == 0 else None))
        assert (tally[comm.rank, 3] > 0) == (comm.size > 1), f"{name} was not shared"

    for fresh in (None, np.random.default_rng(comm.rank)):
        centers = nf.kmeans(x, 5, max_iter=1, random_state=fresh, device=device, comm=comm).centers
        assert_same_bits([centers], [comm.bcast(centers)])

    for model in (nf.KMeans(3), nf.UMAP(n_epochs=2)):
        fitted = clone(model.set_params(device=device, comm=comm)).fit(x[:200])
        assert fitted.comm is comm
        fitted.save(f"{comm.rank}.nf")
        for copy in (pickle.loads(pickle.dumps(fitted)), nf.load(f"{comm.rank}.nf")):
            assert copy.comm is None
            assert_same_bits([copy.set_params(device=device).transform(x[:9])], [fitted.transform(x[:9])])

    with rank_group(comm) as ranks:
        assert ranks.communicator.local_rank == comm.rank
        assert comm.allreduce(ranks.cores) <= max(len(os.sched_getaffinity(0)), comm.size)
    comm.send("untouched", comm.rank)
    assert callers_own.wait() == "untouched"


class Once(Reporter):
    """Does something on the last rank, once the library is at work."""

    def __init__(self, deed):
        super().__init__()
        self.deeds = [deed] * IS_LAST

    def progress(self, stage, fraction):
        if self.deeds:
            self.deeds.pop()()

    def write(self, line):
        pass


def failures(device):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs inherit it ignored
    x, common = sheet(20_000, 8), {"device": device, "comm": WORLD}
    spoiled = x.copy()
    spoiled[-1, 0] = np.nan

    def on_last(theirs, others=None):
        return theirs if IS_LAST else others

    for name in ("kmeans", "knn", "graph", "map"):
        with pytest.raises(ValueError, match=r"19,?999"):
            JOBS[name](spoiled, **common)
        with pytest.raises(MemoryError, match="memory_limit"):
            JOBS[name](x, memory_limit=on_last(100), **common)
        with pytest.raises(ValueError, match="rank"):
            JOBS[name](x, metric=on_last("cosine", "euclidean"), **common)
    for name, job in JOBS.items():
        with pytest.raises(ValueError, match=r"metric is 'near'|n_jobs is 0") as caught:
            job(x, **on_last({"metric": "near"} if "graph" in name else {"n_jobs": 0}, {}), **common)
        assert str(caught.value).startswith(f"rank {LAST}: ") != IS_LAST

    class Unreadable:
        def __array__(self, *arguments, **more):
            return np.load("absent.npy")

    with pytest.raises(OSError, match=r"absent\.npy"):
        nf.UMAP(**common).fit(on_last(Unreadable(), x))
    with pytest.raises(ValueError, match="rank"):
        nf.kmeans(x, 5, random_state=WORLD.rank, **common)
    with pytest.raises(ValueError, match="rank"):
        nf.knn_graph(x[: on_last(-1)], 5, **common)
    with pytest.raises(ValueError, match="out of step"):
        JOBS[on_last("knn", "kmeans")](x, **common)
    with pytest.raises(ValueError, match="each rank takes one device"):
        nf.kmeans(x, 5, device=on_last([device, device], device), comm=WORLD)

    # Unless it is stopped, this outlasts the launch's time limit.
    def endless(**more):
        nf.kmeans(normal(20_000, 16), 100, n_init=10**6, **common, **more)

    with pytest.raises(on_last(ZeroDivisionError, RuntimeError), match="division by zero"):
        endless(verbose=Once(lambda: 1 / 0))
    with pytest.raises(KeyboardInterrupt):
        endless(verbose=Once(threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start))
    doze = Ranks._poll
    for fatal in range(8):  # in the barriers before the call, and then with messages under way
        waits = iter(range(10**9))

        def interrupted(self, requests, waits=waits, fatal=fatal):
            if next(waits) == fatal and IS_LAST:
                signal.raise_signal(signal.SIGINT)
            doze(self, requests)

        with mock.patch.object(Ranks, "_poll", interrupted), pytest.raises(KeyboardInterrupt):
            endless()

    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_bits(JOBS["kmeans"](x, **common), JOBS["kmeans"](x, device=device))


def huge_message():
    words = 2**28 + 1001
    array = np.zeros(words, np.int64) if IS_LAST else np.arange(words)
    sent, received = (abi.Message * 2)(), (abi.Message * 2)()
    (received if IS_LAST else sent)[1 - WORLD.rank] = abi.Message(array.ctypes.data, array.nbytes)
    with rank_group(WORLD) as ranks:
        assert ranks.communicator.exchange(ranks, sent, received) == 0
    assert array.sum() == words * (words - 1) // 2
    assert (array[::1009] == np.arange(0, words, 1009)).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    if len(WORLD.allgather(None)) == WORLD.rank + 1:
        print(f"passed on {WORLD.size}")
