"""Prepared filters."""

import ctypes
from typing import Any, NoReturn

from nearfield._binding import abi
from nearfield._binding.call import Call
from nearfield._binding.owned import Owner
from nearfield._index.ids import Ids, Kind, ids_to_filter


class Filter:
    """The ids that a search may return. `Index.filter` makes one, which serves that index alone."""

    def __init__(self, call: Call, index: Owner, ids: Ids, allow: Any, deny: Any) -> None:
        lists = {"allow": allow, "deny": deny}
        given = [ids_to_filter(name, values) for name, values in lists.items() if values is not None]
        kinds = {each.kind for each in given} - {None}
        if len(kinds) > 1:
            raise ValueError("allow and deny must both hold integers, or both strings")
        self._kind: Kind = next(iter(kinds), None)
        views = {each.name: each.view(call, ids.hold_for(self, each)) for each in given}
        self._owner = Owner(ctypes.c_void_p(), abi.library().nf_filter_free)
        matrices = (views[name].matrix if name in views else None for name in lists)
        call.run("nf_index_filter", index.handle, *matrices, self._owner.handle)
        self._pointer = ctypes.pointer(self._owner.handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a filter cannot be pickled or copied: prepare it again with Index.filter")


def is_filter_list(allow: Any) -> bool:
    return isinstance(allow, list | tuple) and bool(allow) and isinstance(allow[0], Filter | None)


def set_filters(options: abi.SearchOptions, ids: Ids, allow: Any, queries: int) -> None:
    """`allow` is a filter, or a list with a filter or None for each query. It must outlive `options`."""
    if isinstance(allow, Filter):
        ids.check("the filter", allow._kind)
        options.filters, options.filter_count = allow._pointer, 1
        return
    if len(allow) != queries:
        raise ValueError(f"allow has {len(allow)} filters, but there are {queries} queries")
    handles = (ctypes.c_void_p * queries)()
    for place, each in enumerate(allow):
        if isinstance(each, Filter):
            ids.check("the filter", each._kind)
            handles[place] = each._owner.handle
        elif each is not None:
            raise ValueError(f"allow[{place}] is a {type(each).__name__}, but must be a filter or None")
    options.filters, options.filter_count = handles, queries
