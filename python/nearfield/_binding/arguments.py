"""Python's spellings of scalar arguments, turned into C's. The library checks their ranges."""

import operator
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nearfield._binding.abi import METRIC_ALIASES

RandomState: TypeAlias = "int | np.random.RandomState | np.random.Generator | None"
Devices: TypeAlias = str | Sequence[str]
FilePath: TypeAlias = str | os.PathLike[str]

_GREATEST = 2**63 - 1
_UNITS = "kmgt"


def integer(name: str, value: Any, least: int = -(2**63), most: int = _GREATEST) -> int:
    try:
        whole = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} is {value!r}, but must be an integer") from None
    if whole < least:
        raise ValueError(f"{name} is {whole}, but must be at least {least}")
    if whole > most:
        raise ValueError(f"{name} is {whole}, but the limit is {most}")
    return whole


def optional_count(name: str, value: Any, most: int = _GREATEST) -> int:
    """None, which leaves the choice to the library, is 0 in C."""
    return 0 if value is None else integer(name, value, 1, most)


def real(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise ValueError(f"{name} is {value!r}, but must be a number")
    return float(value)


def choice(name: str, value: Any, choices: Mapping[str, int]) -> int:
    if isinstance(value, str) and value in choices:
        return choices[value]
    raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")


def metric_name(value: Any) -> Any:
    """The name that results and files use, for any of a metric's."""
    return METRIC_ALIASES.get(value, value) if isinstance(value, str) else value


def metric_code(value: Any, choices: Mapping[str, int], name: str = "metric") -> int:
    usual = metric_name(value)
    return choice(name, usual if isinstance(usual, str) and usual in choices else value, choices)


def file_path(name: str, value: Any) -> bytes:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ValueError(f"{name} is {value!r}, but must be the path of a file")
    if b"\0" in (encoded := os.fsencode(value)):
        raise ValueError(f"{name} is {value!r}, but must not hold a null character")
    return encoded


def optional_path(name: str, value: Any) -> bytes | None:
    return None if value is None else file_path(name, value)


def seed(random_state: RandomState) -> int:
    if isinstance(random_state, int | np.integer):
        return integer("random_state", random_state, 0)
    if random_state is None:
        return int.from_bytes(os.urandom(8), "little")
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    raise ValueError(f"random_state is {random_state!r}, but must be an integer, a NumPy generator or None")


def saved_seed(random_state: RandomState) -> tuple[int, bool]:
    """The seed, and whether it is drawn afresh. A file cannot hold a generator, which becomes None."""
    if isinstance(random_state, int | np.integer):
        return integer("random_state", random_state, 0, 2**64 - 1), False
    return 0, True


def devices(device: Any) -> bytes:
    """Anything that prints as a name, such as a torch.device, or a list, which C takes with commas."""
    if not isinstance(device, list | tuple):
        return str(device).encode()
    if not device:
        raise ValueError(f"device is {device!r}, but must name at least one device")
    return ",".join(map(str, device)).encode()


def memory_bytes(limit: float | str) -> int:
    """Bytes from a number, or from text such as "8GB" (powers of 1,000) or "512 MiB" (powers of 1,024)."""
    amount: Any = limit
    if isinstance(limit, str):
        parts = re.fullmatch(rf"(\d+(?:\.\d+)?) *(?:([{_UNITS}])(i?))?b?", limit.strip().lower())
        if not parts:
            raise ValueError(f'memory_limit is {limit!r}, but must be a number of bytes or like "8GB"')
        number, unit, binary = parts.groups()
        amount = float(number) * (1024 if binary else 1000) ** (_UNITS.index(unit) + 1 if unit else 0)
    if not 1 <= real("memory_limit", amount) < 2**63:
        raise ValueError(f"memory_limit is {limit!r}, but must be a positive number of bytes")
    return int(amount)
