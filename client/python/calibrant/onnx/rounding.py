"""Rounds a convolution's weights so that their errors cancel.

Neighbouring inputs are alike, so the sum of a kernel's errors is most of what reaches the output.
The idea is the kernel stage of SQuant (Guo et al., ICLR 2022), and needs no data.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant import pairs
from calibrant.onnx.model import Array


def balance_kernels(weight: Array, codes: Array, entry: Mapping[str, Any]) -> Array:
    """Moves a few weights to their second nearest code, until the errors of each kernel add up to
    at most half a step."""
    size = int(np.prod(weight.shape[2:]))
    if size < 2 or entry.get("blocks") or entry["axis"] not in (None, 0):
        return codes
    scales, zero_points = (column.astype(np.float32)[:, None] for column in pairs(entry))
    exact = weight.reshape(len(scales), -1) / scales + zero_points
    errors = np.clip(exact, *entry["bounds"], out=exact).reshape(-1, size)
    flat = codes.reshape(-1, size)
    errors -= flat
    owed = np.rint(errors @ np.ones(size, np.float32))
    for sign, nearest_to_flip in ((1, np.argmax), (-1, np.argmin)):
        kernels = np.flatnonzero(owed * sign > 0)
        while kernels.size:
            places = nearest_to_flip(errors.take(kernels, axis=0), axis=1)
            flat[kernels, places] = flat[kernels, places].astype(np.int64) + sign
            errors[kernels, places] -= sign
            owed[kernels] -= sign
            kernels = kernels[owed[kernels] != 0]
    return flat.reshape(codes.shape)
