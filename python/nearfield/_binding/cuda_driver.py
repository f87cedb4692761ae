"""CUDA's driver, for arrays whose library takes no stream, or lets no one write to its memory."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_size_t, c_void_p

from nearfield._binding.owned import Owner

_OUT_OF_MEMORY = 2


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")  # `_call` finds it started, by whatever made the array


def may_use_gpu(device: object) -> bool:
    """Answers at once, where choosing the device would start CUDA."""
    with suppress(OSError):
        return str(device) != "cpu" and bool(_driver())
    return False


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"the GPU failed with CUDA error {status} (in {function})")


@contextmanager
def _on(gpu: int) -> Iterator[None]:
    """Memory, and stream 0, belong to the thread's context, so the GPU's is made current for the while."""
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), gpu)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _driver().cuCtxPopCurrent_v2(byref(context))
        _driver().cuDevicePrimaryCtxRelease_v2(device)


def synchronize(gpu: int, stream: int | None) -> None:
    with _on(gpu):
        _call("cuStreamSynchronize", c_void_p(stream))


def _free(gpu: int, address: int) -> None:
    with suppress(RuntimeError), _on(gpu):  # a GPU that has failed takes nothing back
        _call("cuMemFree_v2", c_void_p(address))


def allocate(gpu: int, size: int) -> Owner:
    """The owner's handle is the address."""
    address = c_void_p()
    with _on(gpu):
        _call("cuMemAlloc_v2", byref(address), c_size_t(size))
    return Owner(address.value, functools.partial(_free, gpu))
