"""What differs between NumPy, torch, CuPy, JAX and other DLPack arrays. It imports none but NumPy."""

import functools
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearfield._binding import cuda_driver, dlpack
from nearfield._binding.abi import HOST, Matrix
from nearfield._binding.dlpack import Layout

Array: TypeAlias = Any

# A smaller result reaches a GPU's JAX by way of the host, which spares it the driver's allocation.
_LEAST_JAX_GPU_BYTES = 1 << 20


class NotNumbersError(ValueError, TypeError):
    """Bad data is a ValueError, but scikit-learn expects the TypeError that NumPy raises."""


class ResultBuffer(NamedTuple):
    """Dense, row-major memory for a result."""

    array: Array
    address: int
    device: int
    owner: object = None  # keeps the memory alive, where `array` does not


def _has_masked_values(value: Any) -> bool:
    """NumPy would drop the mask of an array, and those of a list's rows."""
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], np.ndarray) and any(map(_has_masked_values, value))
    return isinstance(value, np.ndarray) and bool(np.any(getattr(value, "mask", False)))


class Numpy:
    """NumPy arrays and whatever converts to one. It is also the base for the other frameworks."""

    def adopt(self, name: str, value: Any) -> Array:
        """The value as an array of this framework."""
        if type(value) is np.ndarray:
            array = value
        elif hasattr(value, "tocsr"):
            raise ValueError(f"{name} is a sparse matrix, but must be dense: call its toarray()")
        elif _has_masked_values(value):
            raise ValueError(f"{name} has masked values: fill them or drop their rows")
        else:
            try:
                array = np.asarray(value)
            except ValueError as error:
                raise ValueError(f"{name} is not a rectangular array: {error}") from None
        if array.dtype.kind == "O":
            if array.ndim == 1 and array.size and isinstance(array[0], list | np.ndarray):
                return self.adopt(name, array.tolist())  # a data frame's column of vectors
            if array.ndim == 0 and hasattr(value, "vectors"):
                raise NotNumbersError(f"{name} is a {type(value).__name__}: pass its .vectors")
            try:
                return array.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise NotNumbersError(f"{name} must hold only numbers: {error}") from None
        if array.dtype.isnative and array.flags.aligned:
            return array
        return array.astype(array.dtype.newbyteorder("="), order="C")

    def stream(self, name: str, array: Array) -> int | None:
        """The caller's current stream on the array's GPU, or None for an array on the host."""
        return None

    def layout(self, name: str, array: Array, stream: int | None) -> Layout:
        """Where the array lies, ready for work on `stream`."""
        size = array.itemsize or 1
        # A stride that is no whole number of values is given as 0, which no view accepts.
        strides = tuple([0 if stride % size else stride // size for stride in array.strides])
        return Layout(array, array.ctypes.data, type_name_of(array.dtype), HOST, array.shape, strides)

    def wait(self, array: Array) -> None:
        """Readies the array for a stream other than the caller's current one, unless `layout` does that."""

    def dense(self, array: Array, type_name: str | None) -> Array:
        """A row-major copy, perhaps flattened, of another type if one is named."""
        return np.array(array, type_name, order="C")

    def empty(self, like: Array, shape: tuple[int, ...], type_name: str, stream: int | None) -> ResultBuffer:
        """Memory for a result, ready for work on `stream`."""
        buffer = np.empty(shape, type_name)
        return ResultBuffer(buffer, buffer.ctypes.data, HOST)

    def finish(self, like: Array, buffer: ResultBuffer, stream: int | None) -> Array:
        """The caller's kind of array, from a buffer whose filling is done or queued on `stream`."""
        return buffer.array

    def from_host(self, like: Array, values: np.ndarray) -> Array:
        return values

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)


def torch_stream(gpu: int) -> int | None:
    """As Triton asks for it: torch.cuda.current_stream takes microseconds."""
    return None if gpu == HOST else sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu)


class Torch(Numpy):
    """Asks the tensor directly: DLPack costs more, and refuses a tensor that needs gradients."""

    def __init__(self) -> None:
        self.torch = sys.modules["torch"]

    def adopt(self, name: str, value: Any) -> Array:
        if not (value.is_cuda or value.is_cpu):
            raise ValueError(f"{name} is on {value.device}, but must be on the CPU or a CUDA GPU")
        if value.layout is not self.torch.strided:
            raise ValueError(f"{name} is a sparse tensor, but must be dense: call its to_dense()")
        return value.resolve_neg() if value.is_neg() else value  # such a view's memory has the other sign

    def stream(self, name: str, array: Array) -> int | None:
        return torch_stream(array.get_device())

    def layout(self, name: str, array: Array, stream: int | None) -> Layout:
        # get_device() is -1 on the CPU, as HOST is.
        type_name = type_name_of(array.dtype)
        return Layout(array, array.data_ptr(), type_name, array.get_device(), array.shape, array.stride())

    def wait(self, array: Array) -> None:
        self.torch.cuda.current_stream(array.get_device()).synchronize()

    def dense(self, array: Array, type_name: str | None) -> Array:
        dtype = getattr(self.torch, type_name) if type_name else array.dtype
        return array.detach().to(dtype, memory_format=self.torch.contiguous_format, copy=True)

    def empty(self, like: Array, shape: tuple[int, ...], type_name: str, stream: int | None) -> ResultBuffer:
        buffer = like.new_empty(shape, dtype=getattr(self.torch, type_name))
        return ResultBuffer(buffer, buffer.data_ptr(), buffer.get_device())

    def from_host(self, like: Array, values: np.ndarray) -> Array:
        return self.torch.from_numpy(values).to(like.device)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray((array.float() if array.dtype is self.torch.bfloat16 else array).detach().cpu())


def _check_ids_fit(greatest: int, type_name: str, remedy: str) -> None:
    if greatest > np.iinfo(type_name).max:
        raise ValueError(f"a result is {greatest}, which {type_name} cannot hold: {remedy}")


class DLPack(Numpy):
    """Any other producer. Its array API namespace allocates the results, and so frees them, and we fill them
    through DLPack before anyone has seen them. Without a namespace, they are NumPy's."""

    def adopt(self, name: str, value: Any) -> Array:
        return value

    def stream(self, name: str, array: Array) -> int | None:
        return None if dlpack.gpu_of(name, array) == HOST else 0

    def layout(self, name: str, array: Array, stream: int | None) -> Layout:
        return dlpack.export(name, array, dlpack.gpu_of(name, array), stream)

    def dense(self, array: Array, type_name: str | None) -> Array:
        if not hasattr(array, "__array_namespace__"):
            return super().dense(self.to_host(array), type_name)
        space = array.__array_namespace__()
        typed = space.astype(array, getattr(space, type_name)) if type_name else array
        return space.reshape(typed, (-1,), copy=True)  # the standard has no other way to ask for an order

    def empty(self, like: Array, shape: tuple[int, ...], type_name: str, stream: int | None) -> ResultBuffer:
        if hasattr(like, "__array_namespace__"):
            space = like.__array_namespace__()
            array = space.empty(shape, dtype=getattr(space, type_name), device=like.device)
            exported = self.layout("the result", array, stream)
            if exported.writable and exported.type == type_name and exported.is_row_major():
                return ResultBuffer(array, exported.address, exported.device, exported.owner)
        return super().empty(like, shape, type_name, stream)

    def finish(self, like: Array, buffer: ResultBuffer, stream: int | None) -> Array:
        if buffer.owner is None:
            return self.from_host(like, buffer.array)
        if buffer.device != HOST:  # the producer's streams know nothing of ours, and it may reuse the inputs
            cuda_driver.synchronize(buffer.device, stream)
        return buffer.array

    def from_host(self, like: Array, values: np.ndarray) -> Array:
        if not hasattr(like, "__array_namespace__"):
            return values
        array = like.__array_namespace__().asarray(values, device=like.device)
        if values.dtype.kind == "i":
            kept = self.layout("the result", array, None).type
            _check_ids_fit(int(values.max(initial=0)), kept, "pass NumPy arrays, to get int64")
        return array

    def to_host(self, array: Array) -> np.ndarray:
        if dlpack.gpu_of("the array", array) == HOST:
            return np.from_dlpack(array)
        return np.asarray(array) if hasattr(array, "__array__") else np.from_dlpack(array, device="cpu")


class Jax(DLPack):
    """JAX's buffers must never be written to. A result is made in our memory, and JAX then copies it into its
    own, where it is pooled and donated like any other array."""

    def __init__(self) -> None:
        self.jax = jax = sys.modules["jax"]
        self.enable_x64 = (
            jax if hasattr(jax, "enable_x64") else import_module("jax.experimental")
        ).enable_x64

    @contextmanager
    def beside(self, array: Array) -> Iterator[None]:
        """Computes at once, even within a trace, on the array's device and with 64-bit types."""
        with (
            self.jax.ensure_compile_time_eval(),
            self.jax.default_device(*array.devices()),
            self.enable_x64(True),
        ):
            yield

    def adopt(self, name: str, value: Any) -> Array:
        if isinstance(value, self.jax.core.Tracer):
            raise ValueError(
                f"{name} is being traced by JAX, but must hold values: call nearfield outside jit, grad and "
                "vmap, or through jax.pure_callback"
            )
        if (count := len(value.devices())) > 1:
            raise ValueError(f"{name} lies on {count} devices, but must lie on one: use jax.device_put")
        return value

    def dense(self, array: Array, type_name: str | None) -> Array:
        with self.beside(array):
            return array.astype(type_name or array.dtype).ravel()

    def empty(self, like: Array, shape: tuple[int, ...], type_name: str, stream: int | None) -> ResultBuffer:
        gpu, size = dlpack.gpu_of("the array", like), prod(shape) * np.dtype(type_name).itemsize
        if gpu != HOST and size >= _LEAST_JAX_GPU_BYTES:
            with suppress(MemoryError):  # JAX may have reserved the card
                memory = cuda_driver.allocate(gpu, size)
                return ResultBuffer(
                    dlpack.Borrowed(memory.handle, gpu, shape, type_name), memory.handle, gpu, memory
                )
        return Numpy.empty(self, like, shape, type_name, stream)

    def finish(self, like: Array, buffer: ResultBuffer, stream: int | None) -> Array:
        if buffer.owner is None:
            return self.from_host(like, buffer.array)
        cuda_driver.synchronize(buffer.device, stream)
        usual = self.jax.dtypes.canonicalize_dtype(buffer.array.type)
        with self.beside(like):
            view = self.jax.numpy.from_dlpack(buffer.array)
            self._check_fits(view, usual)
            return self.jax.numpy.array(
                view, usual, copy=True
            ).block_until_ready()  # before the buffer is freed

    def from_host(self, like: Array, values: np.ndarray) -> Array:
        usual = self.jax.dtypes.canonicalize_dtype(values.dtype)
        self._check_fits(values, usual)
        with self.beside(like):
            array = self.jax.device_put(
                values.astype(usual, copy=False), like.device if like.committed else None
            )
            # On the CPU that may only borrow NumPy's memory, which could not be donated.
            return array.copy() if dlpack.gpu_of("the array", like) == HOST else array

    def _check_fits(self, values: Array, usual: np.dtype) -> None:
        if usual.kind == "i" and usual != values.dtype:
            _check_ids_fit(int(values.max(initial=0)), usual.name, "set jax_enable_x64")

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)  # NumPy takes no bfloat16 through DLPack


class CuPy(Numpy):
    def __init__(self) -> None:
        self.cupy = sys.modules["cupy"]

    def adopt(self, name: str, value: Any) -> Array:
        return value

    def stream(self, name: str, array: Array) -> int | None:
        with array.device:
            return int(self.cupy.cuda.get_current_stream().ptr)

    def layout(self, name: str, array: Array, stream: int | None) -> Layout:
        with array.device:
            return dlpack.export(name, array, array.device.id, stream)

    def dense(self, array: Array, type_name: str | None) -> Array:
        with array.device:
            return array.astype(type_name or array.dtype, order="C")

    def empty(self, like: Array, shape: tuple[int, ...], type_name: str, stream: int | None) -> ResultBuffer:
        with like.device:
            buffer = self.cupy.empty(shape, type_name)
        return ResultBuffer(buffer, buffer.data.ptr, buffer.device.id)

    def from_host(self, like: Array, values: np.ndarray) -> Array:
        with like.device:
            return self.cupy.asarray(values)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array.get())


@functools.cache
def type_name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def _framework_of_class(cls: type) -> Numpy:
    ancestry = {(base.__module__.partition(".")[0], base.__name__) for base in cls.__mro__}
    if ("torch", "Tensor") in ancestry:
        return Torch()
    if ("cupy", "ndarray") in ancestry:
        return CuPy()
    if not hasattr(cls, "__dlpack__") or issubclass(cls, np.ndarray) or ("pyarrow", "Array") in ancestry:
        return Numpy()
    return Jax() if any(package in ("jax", "jaxlib") for package, _ in ancestry) else DLPack()


def framework_of(value: object) -> Numpy:
    cls: type = type(value)
    return _framework_of_class(cls)


def view_dense_tensor(value: Any, types: Mapping[str, int], or_one_row: bool = False) -> Matrix | None:
    """A fast path to the view of a dense 2-D torch tensor of one of these types. None for anything else."""
    framework = framework_of(value)
    if not isinstance(framework, Torch) or value.layout is not framework.torch.strided:
        return None
    code, shape = types.get(type_name_of(value.dtype)), value.shape
    if or_one_row and len(shape) == 1:
        shape = (1, shape[0])
    if code is None or len(shape) != 2 or 0 in shape or not (value.is_cuda or value.is_cpu):
        return None
    if not value.is_contiguous() or value.is_neg():
        return None
    return Matrix(value.data_ptr(), code, value.get_device(), *shape)


def to_host(array: Array) -> np.ndarray:
    return framework_of(array).to_host(array)
