"""A solution's entry for a type with many scales.

A model has tens of thousands, and their text and Python numbers take several times as long to make
as the solve. So they stay packed until they are read.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from calibrant._native import PackedType

_DTYPES = {"scales": np.float64, "zero_points": np.int64}


def _array(entry: Mapping[str, Any], key: str) -> NDArray[Any]:
    value = dict.__getitem__(entry, key) if isinstance(entry, Entry) else entry[key]
    if isinstance(value, PackedType):
        return np.frombuffer(getattr(value, key), _DTYPES[key])
    return np.array(value, _DTYPES[key])


def pairs(entry: Mapping[str, Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The scales and zero points of a solution's entry, as arrays that may be read-only."""
    return _array(entry, "scales"), _array(entry, "zero_points")


def _unpacking(method: Callable[..., Any]) -> Any:
    def unpack_first(*args: Any) -> Any:
        for entry in args:
            for key in entry if isinstance(entry, Entry) else ():
                entry[key]
        return method(*args)

    return unpack_first


class Entry(dict[str, Any]):
    """Each method of `dict` that gives or compares values unpacks them first."""

    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, PackedType):
            value = self[key] = value.unpack()
        return value

    def get(self, key: str, default: Any = None, /) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        """Without this, `dict(entry)` and `**entry` would copy the values as they are stored."""
        return super().__iter__()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """`torch.save` takes protocol 2, and `torch.load` refuses to call `dict`."""
        return OrderedDict if int(protocol) == 2 else dict, (dict(self),)

    copy = _unpacking(dict.copy)
    items = _unpacking(dict.items)
    pop = _unpacking(dict.pop)
    popitem = _unpacking(dict.popitem)
    setdefault = _unpacking(dict.setdefault)
    values = _unpacking(dict.values)
    __eq__ = _unpacking(dict.__eq__)
    __ne__ = _unpacking(dict.__ne__)
    __repr__ = _unpacking(dict.__repr__)
