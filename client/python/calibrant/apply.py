"""Turns a constant into the codes that a solution asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrant import _native
from calibrant.errors import InvalidError

Entry = Mapping[str, Any]


def codes_of(name: str, entry: Entry, values: NDArray[Any]) -> NDArray[Any]:
    rounding, pair_axes = entry.get("rounding", "even"), entry.get("pair_axes", ())
    kernel: dict[str, Any] = {}
    if rounding != "even" or len(pair_axes) > 1:
        kernel = {"out_axis": 0, "in_axis": 1}
    elif pair_axes:
        others = [axis for axis in range(values.ndim) if axis != pair_axes[0]]
        kernel = {"out_axis": max(others, default=None), "in_axis": pair_axes[0]}
    names = {"float16": "f16", "bfloat16": "bf16", "float64": "f64"}
    expressed = names.get(values.dtype.name, "f32")
    try:
        codes = _native.apply(values, type=entry, expressed=expressed, **kernel)["codes"]
    except InvalidError as error:
        raise InvalidError(f'weight "{name}": {error}') from None
    return np.asarray(codes)
