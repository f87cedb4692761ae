"""The ranks of an mpi4py communicator: carrying the library's messages, and failing together.

The library keeps ranks in step while it runs. Before and after, Python has barriers of its own. A rank that
fails in Python goes straight to a barrier, whichever one the others are at, and there all of them raise.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from nearfield._binding import abi

PIECE_BYTES = 1 << 30  # before MPI 4, a count is a C int
_SMALL_BYTES = 1024  # MPI sends these at once, where larger messages move only while both ends call MPI
_MAX_SLEEP_SECONDS = 0.002
_KINDS = (KeyboardInterrupt, MemoryError, OSError, ValueError, TypeError)


def cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or ("out of memory" if isinstance(error, MemoryError) else type(error).__name__)


def _for_others(error: BaseException, rank: int) -> BaseException:
    """A built-in exception, which is sure to pickle."""
    if isinstance(error, SystemExit):
        return SystemExit(error.code if isinstance(error.code, int) else 1)
    for kind in _KINDS:
        if isinstance(error, kind):
            return kind(f"rank {rank}: {cause(error)}")
    return RuntimeError(f"rank {rank}: {cause(error)}")


def _own_cores() -> set[int]:
    return set(range(os.cpu_count() or 1)) if sys.platform == "darwin" else os.sched_getaffinity(0)


def share_of_cores(own: set[int], everyones: list[set[int]], usable: int) -> int:
    """`everyones` holds the cores that each rank of this machine may run on, this rank's among them.

    `usable` is the library's default. OMP_NUM_THREADS is for each rank, but a CPU quota is for all together.
    """
    users = Counter(core for cores in everyones for core in cores)
    divided = len(own) if os.environ.get("OMP_NUM_THREADS") else usable
    return max(1, min(usable, divided // max(users[core] for core in own)))


class Ranks:
    """Valid within `rank_group`."""

    def __init__(self, comm: Any) -> None:
        self.rank: int = comm.rank
        self.size: int = comm.size
        self.failure: BaseException | None = None  # this rank's, until a barrier tells the others
        self.interruptible = False  # a signal's exception is raised at once, and not at the next barrier
        self.broken = False  # MPI itself has failed
        self._ended = False
        self._mpi = sys.modules["mpi4py.MPI"]

    def _open(self, comm: Any, closing: ExitStack) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in signal.valid_signals():
                if callable(handler := signal.getsignal(number)):
                    closing.callback(signal.signal, number, handler)
                    signal.signal(number, partial(self._on_signal, handler))
        self._comm = comm.Dup()  # so that no message of the caller's is taken for ours
        closing.callback(self._comm.Free)
        machine = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED, self.rank)
        own, local_rank = _own_cores(), machine.rank
        self.cores = share_of_cores(own, machine.allgather(own), abi.usable_cores())
        machine.Free()
        self.communicator = abi.Communicator(
            ctypes.sizeof(abi.Communicator), self.rank, self.size, local_rank, _EXCHANGE, self
        )

    def _on_signal(self, handler: Callable[[int, Any], Any], number: int, frame: Any) -> None:
        """An exception in the middle of a collective would leave the other ranks waiting for ever."""
        try:
            handler(number, frame)
        except BaseException as failure:
            if self.interruptible:
                self.interruptible = False
                raise
            self.failure = self.failure or failure

    def _poll(self, requests: list[Any]) -> None:
        """MPI's own wait spins, on a core that this rank's work may need."""
        start = time.perf_counter()
        while not self._mpi.Request.Testall(requests):
            time.sleep(min((time.perf_counter() - start) / 16, _MAX_SLEEP_SECONDS))

    def exchange(self, sent: Any, received: Any) -> int:
        """The all-to-all of nf_communicator. MPI keeps the pieces of a message in order."""
        receives: list[Any] = []
        sends: list[Any] = []
        try:
            longest = 0
            for post, messages, requests in (
                (self._comm.Irecv, received, receives),
                (self._comm.Isend, sent, sends),
            ):
                for turn in range(1, self.size):
                    other = (self.rank + turn) % self.size
                    address, length = messages[other].data, messages[other].bytes
                    longest = max(longest, length)
                    for first in range(0, length, PIECE_BYTES):
                        piece = self._mpi.memory.fromaddress(
                            address + first, min(PIECE_BYTES, length - first)
                        )
                        requests.append(post([piece, self._mpi.BYTE], other))
            if longest > _SMALL_BYTES:
                self._mpi.Request.Waitall(receives + sends)
            else:
                self._poll(receives + sends)
        except BaseException as failure:
            self.failure, self.broken = failure, True
            for request in filter(None, receives):  # or MPI could write to memory that the library has freed
                with suppress(self._mpi.Exception):
                    request.Cancel()
                    request.Wait()
        return self.broken

    def barrier(self, step: str, value: Any = None) -> Any:
        """Returns rank 0's `value`, or raises if any rank has failed or has come to another step."""
        interruptible, self.interruptible = self.interruptible, False
        failure, self._ended = self.failure, True
        if failure and self.broken:
            raise failure
        self._poll([self._comm.Ibarrier()])
        failure = self.failure
        gathered = self._comm.allgather((step, value, failure and _for_others(failure, self.rank)))
        steps, values, failures = zip(*gathered, strict=True)
        if failure := failure or next(filter(None, failures), None):
            raise failure
        if len(set(steps)) > 1:
            other = next(rank for rank, theirs in enumerate(steps) if theirs != steps[0])
            raise ValueError(
                f"the ranks are out of step: rank 0 is at {steps[0]} and rank {other} at {steps[other]}, "
                "but all must make the same call"
            )
        self._ended, self.interruptible = False, interruptible
        return values[0]

    @contextmanager
    def _sharing_failures(self) -> Iterator["Ranks"]:
        try:
            yield self
        except BaseException as failure:
            self.interruptible = False
            if self._ended:
                raise
            self.failure = self.failure or failure
        self.barrier("the end of the call")


_EXCHANGE = abi.Exchange(Ranks.exchange)


@contextmanager
def rank_group(comm: Any) -> Iterator[Ranks]:
    """All ranks enter the block, and an exception on one is raised by all. `comm` may be an outer block's."""
    if isinstance(comm, Ranks):
        with comm._sharing_failures():
            yield comm
        return
    mpi = sys.modules.get("mpi4py.MPI")
    if not (mpi and isinstance(comm, mpi.Intracomm) and comm):
        raise ValueError(f"comm is {comm!r}, but must be None or an mpi4py communicator, like MPI.COMM_WORLD")
    if not mpi.Is_initialized() or mpi.Is_finalized():
        raise ValueError("comm is given, but MPI is not running: call between MPI.Init and MPI.Finalize")
    if mpi.Query_thread() < mpi.THREAD_SERIALIZED and not mpi.Is_thread_main():
        raise ValueError("comm is given, but MPI's thread level lets only the thread that started MPI use it")
    ranks = Ranks(comm)
    with ExitStack() as closing:
        ranks._open(comm, closing)
        with ranks._sharing_failures():
            yield ranks
    if ranks.failure:  # a signal came after the last barrier
        raise ranks.failure
