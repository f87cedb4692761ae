"""An index's ids as the caller spells them. The library knows only integers, so strings are numbered here."""

import ctypes
import operator
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, KeysView, Sized
from contextlib import contextmanager
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearfield._binding import abi, limits
from nearfield._binding.arrays import IDS, Operand
from nearfield._binding.call import Call, run_without_callback
from nearfield._binding.frameworks import Numpy, framework_of
from nearfield._binding.owned import Owner

Kind: TypeAlias = type[int] | type[str] | None  # None where there are no ids to tell by

_KINDS = {int: "integers", str: "strings"}
_NO_NUMBERS = np.empty(0, np.int64)


class GivenIds(NamedTuple):
    """The argument `name`. Strings are in an object array, and integers in the caller's kind of array."""

    name: str
    kind: Kind
    values: Any

    def view(self, call: Call, numbers: Any, axes: tuple[int, ...] = (0, 1)) -> Operand:
        return call.view(self.name, numbers, IDS, axes, one_column=True, may_be_empty=True)

    def refuse(self, faulty: np.ndarray, rule: str) -> None:
        """Names the first string that is `faulty`, if any is."""
        if faulty.any():
            row = int(faulty.argmax())
            raise ValueError(f"{self.name} has {self.values.flat[row]!r} in row {row}, {rule}")


def _holds_strings(ids: Any) -> bool:
    if isinstance(ids, list | tuple):
        return bool(ids) and _holds_strings(ids[0])
    if isinstance(ids, int | range) or type(framework_of(ids)) is not Numpy:
        return False
    array = np.asarray(ids)
    return array.dtype.kind in "UT" or (array.dtype == object and any(isinstance(v, str) for v in array.flat))


def _integers(name: str, ids: Any) -> Any:
    """A view would make floats of Python's objects, and wrap unsigned numbers round."""
    if isinstance(ids, range) or type(framework_of(ids)) is not Numpy:
        return ids
    try:
        array = np.asarray(ids)
    except ValueError:  # the view names the fault
        return ids
    if array.dtype.kind == "f" and isinstance(ids, list | tuple):  # as NumPy reads [1, 2**63]
        array = np.array(ids, object)
    if array.dtype == object or (array.dtype == np.uint64 and array.max(initial=0) >= 2**63):
        for row, value in enumerate(array.ravel().tolist()):
            if isinstance(value, bool) or not isinstance(value, Integral) or abs(int(value)) >= 2**63:
                raise ValueError(
                    f"{name} has {value!r:.60} in row {row}, but must hold strings, or integers below 2^63"
                )
        return array.astype(np.int64)
    return array if isinstance(ids, list | tuple) else ids


def given_ids(name: str, ids: Any) -> GivenIds:
    """One id or several. Sets are taken in ascending order."""
    if isinstance(ids, KeysView):
        ids = list(ids)
    elif isinstance(ids, set | frozenset):
        ids = sorted(ids, key=lambda each: (isinstance(each, str), each))
    if isinstance(ids, Sized) and not isinstance(ids, str) and getattr(ids, "ndim", 1) == 1 and len(ids) == 0:
        return GivenIds(name, None, _NO_NUMBERS)
    limits.check_size(name, ids, one_column=True)
    if not _holds_strings(ids):
        return GivenIds(name, int, _integers(name, ids))
    values = np.asarray(ids.tolist() if np.ma.is_masked(ids) else ids, object)
    for row, value in enumerate(values.flat):
        if not isinstance(value, str) or not value:
            raise ValueError(f"{name} has {value!r} in row {row}, but must hold only strings, none empty")
    strings = np.fromiter(map(str.__str__, values.flat), object, values.size)  # of no subclass
    return GivenIds(name, str, strings.reshape(values.shape))


def ids_of_rows(ids: Any) -> GivenIds | None:
    """One for each new row, in the same order."""
    if isinstance(ids, set | frozenset) and len(ids) > 1:
        raise ValueError("ids is a set, which has no order to match the rows: give a list or an array")
    return None if ids is None else given_ids("ids", ids)


def ids_to_filter(name: str, ids: Any) -> GivenIds:
    """They may be the results of a search, whose padding is no id."""
    is_sequence = isinstance(ids, list) or (isinstance(ids, np.ndarray) and ids.ndim == 1)
    if is_sequence and all(isinstance(each, str | None) for each in ids):
        ids = [each for each in ids if each is not None]
    return given_ids(name, ids)


class Generation:
    """While a reader holds it, every number that was in use at that time or since keeps its string."""

    def __init__(self, strings: dict[int, str]) -> None:
        self.strings = strings
        self.retired: list[int] = []
        self.next: Generation | None = None

    def __del__(self) -> None:
        for number in self.retired:
            del self.strings[number]

    def spell(self, numbers: np.ndarray) -> np.ndarray:
        """-1 becomes None."""
        spelt = np.fromiter(map(self.strings.get, numbers.ravel().tolist()), object, numbers.size)
        return spelt.reshape(numbers.shape)


class Ids:
    """A string keeps its number while it is in the index, or is held by a change or a filter. No number is
    used twice. Readers take no lock, and nobody holds `_lock` for the length of a change."""

    def __init__(self, index: Owner) -> None:
        self.kind: Kind = None
        self.generation = Generation({})
        self._index = index
        self._numbers: dict[str, int] = {}
        self._unused = count()
        self._holds: Counter[int] = Counter()
        self._released: deque[list[int]] = deque()  # the collector may add to it at any time
        self._lock = threading.Lock()
        self._first_addition = threading.Lock()
        self._is_settled = False

    def restore(self, numbers: list[int], strings: Iterable[str]) -> None:
        """From a file. A row that a C program added has no string, and is named after its number."""
        pairs = self.generation.strings
        pairs.update(zip(numbers, strings, strict=True))
        self._numbers = {string: number for number, string in pairs.items() if string}
        for number in [number for number, string in pairs.items() if not string]:
            string = str(number)
            while string in self._numbers:
                string += "_"
            pairs[number], self._numbers[string] = string, number
        if len(self._numbers) < len(pairs):
            raise ValueError("two rows have the same id")
        self._unused = count(max(numbers, default=-1) + 1)
        self.settle(str)

    def settle(self, kind: Kind) -> None:
        self.kind, self._is_settled = kind, kind is not None

    def check(self, name: str, kind: Kind) -> None:
        if kind and (own := self.kind) and kind is not own:
            raise ValueError(f"{name} holds {_KINDS[kind]}, but the ids of the index are {_KINDS[own]}")

    @contextmanager
    def adding(self, kind: Kind, numbered: bool = False) -> Iterator[None]:
        """The first rows settle the kind, which searches need to know before they can find those rows."""
        if not self._is_settled:
            with self._first_addition:
                if not self._is_settled:
                    self.kind = kind
                    try:
                        yield
                    finally:
                        self.settle(kind if describe(self._index).rows else None)
                    return
        if numbered and kind and self.kind is str:
            raise ValueError("the ids of the index are strings, so new rows need ids too")
        self.check("ids", kind)
        yield

    # ---- Reading ----

    def numbers(self, ids: GivenIds) -> Any:
        """A string that has none gets -1."""
        self.check(ids.name, ids.kind)
        if ids.kind is not str:
            return ids.values
        found = [self._numbers.get(string, -1) for string in ids.values.flat]
        return np.array(found, np.int64).reshape(ids.values.shape)

    def contains(self, numbers: np.ndarray) -> np.ndarray:
        """`numbers` is a dense array of int64."""
        found = np.empty(numbers.shape, bool)
        given, flags = (
            abi.Matrix(array.ctypes.data, abi.TYPES[type_name], abi.HOST, array.size, 1)
            for array, type_name in ((numbers, "int64"), (found, "uint8"))
        )
        run_without_callback("nf_index_contains", None, 0, 1, self._index.handle, given, flags)
        return found

    def has(self, id: Any) -> bool:
        if self.kind is str:
            number = self._numbers.get(id, -1) if isinstance(id, str) else -1
        else:
            try:
                number = operator.index(id)
            except TypeError:
                return False
        return 0 <= number < 2**63 and bool(self.contains(np.array(number, np.int64)))

    def present(self, ids: GivenIds) -> Any:
        """The numbers. An absent string is refused here, since the library would name only its number."""
        numbers = self.numbers(ids)
        if ids.kind is str:
            ids.refuse(~self.contains(numbers), "which is not in the index")
        return numbers

    # ---- Holding ----

    def _hold(self, ids: GivenIds) -> list[int]:
        with self._lock:
            strings = self.generation.strings
            for string in ids.values.flat:
                if string not in self._numbers:
                    strings[number := next(self._unused)] = string
                    self._numbers[string] = number
            held = [self._numbers[string] for string in ids.values.flat]
            self._holds.update(held)
        return held

    def _retire_released(self) -> None:
        with self._lock:
            loose = []
            while self._released:
                for number in self._released.popleft():
                    if left := self._holds.pop(number) - 1:
                        self._holds[number] = left
                    else:
                        loose.append(number)
            numbers, old = np.array(loose, np.int64), self.generation
            if loose and self._index.handle and (gone := numbers[~self.contains(numbers)].tolist()):
                for number in gone:
                    del self._numbers[old.strings[number]]
                self.generation = old.next = Generation(old.strings)
                old.retired = gone

    @contextmanager
    def held(self, ids: GivenIds) -> Iterator[Any]:
        """Yields the numbers. Strings that the block leaves out of the index are forgotten after it."""
        if ids.kind is not str:
            yield self.numbers(ids)
            return
        self.check(ids.name, str)
        held = self._hold(ids)
        try:
            yield np.array(held, np.int64).reshape(ids.values.shape)
        finally:
            self._released.append(held)
            self._retire_released()

    def hold_for(self, holder: object, ids: GivenIds) -> Any:
        """The numbers, which the strings keep while `holder` lives, in the index or not."""
        if ids.kind is str:
            self.check(ids.name, str)
            weakref.finalize(holder, self._released.append, self._hold(ids)).atexit = False
            self._retire_released()
        return self.numbers(ids)


def describe(index: Owner) -> abi.IndexInfo:
    info = abi.IndexInfo(ctypes.sizeof(abi.IndexInfo))
    abi.library().nf_index_describe(index.handle, info)
    return info


def refuse_repeats(ids: GivenIds, numbers: np.ndarray) -> None:
    if numbers.size > 1:
        repeats = np.ones(numbers.size, bool)
        repeats[np.unique(numbers, return_index=True)[1]] = False
        ids.refuse(repeats, "but ids must be distinct")
