"""Reads where an array lies in memory from its DLPack capsule."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from typing import Any, NamedTuple

from nearfield._abi import HOST

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_LEGACY_DEFAULT_STREAM = 1  # the protocol forbids 0


class _Tensor(ctypes.Structure):
    """DLTensor, which is the first field of the capsule's DLManagedTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Layout(NamedTuple):
    owner: object  # keeps the memory alive
    address: int
    type: str
    device: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # in values; None is dense and row-major


def gpu_of(name: str, array: Any) -> int:
    """The number of the GPU that holds the array, or HOST."""
    kind, number = array.__dlpack_device__()
    if kind not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise ValueError(f"{name} is on DLPack device type {int(kind)}, but must be on the CPU or a CUDA GPU")
    return HOST if kind in (_CPU, _CUDA_HOST) else int(number)


def export(array: Any, device: int, stream: int | None) -> Layout:
    """The producer makes its pending work on a GPU array visible to `stream`."""
    # The capsule is borrowed rather than consumed, so its own destructor releases the tensor.
    capsule = (
        array.__dlpack__() if device == HOST else array.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    )
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    if tensor.code == _BOOL:
        type_name = "bool"
    elif tensor.code in _TYPE_CODES and tensor.lanes == 1:
        type_name = f"{_TYPE_CODES[tensor.code]}{tensor.bits}"
    else:
        type_name = f"of DLPack type code {tensor.code}"
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    return Layout(capsule, (tensor.data or 0) + tensor.byte_offset, type_name, device, shape, strides)
