"""Turns a constant into the codes that a solution asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant import _native
from calibrant.errors import InvalidError
from calibrant.types import QuantizedType

Entry = Mapping[str, Any]


def codes_of(name: str, entry: Entry, values: NDArray[Any]) -> NDArray[Any]:
    rounding, pair_axes = entry.get("rounding", "even"), entry.get("pair_axes", ())
    kernel: dict[str, Any] = {}
    if rounding != "even" or len(pair_axes) > 1:
        kernel = {"out_axis": 0, "in_axis": 1}
    elif pair_axes:
        others = [axis for axis in range(values.ndim) if axis != pair_axes[0]]
        kernel = {"out_axis": max(others, default=None), "in_axis": pair_axes[0]}
    try:
        codes = _native.apply(
            values,
            type=QuantizedType(entry["type"]),
            rounding=rounding,
            pair_axes=pair_axes,
            **kernel,
        )["codes"]
    except InvalidError as error:
        raise InvalidError(f'weight "{name}": {error}') from None
    return np.asarray(codes)
