"""What the extension calls for arrays that it cannot read in place, for masks and for results."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# `struct cal_moments` and `struct cal_gain`.
_MOMENTS = [("min", "f4"), ("max", "f4"), ("count", "i8"), ("mean", "f8"), ("mean_square", "f8")]
_GAIN = [("passes", "i8"), ("noise", "f8"), ("offset", "f8")]


def _require_values(tensor: Any) -> None:
    """PyTorch itself would read whatever lies at the tensor's address."""
    try:
        storage = tensor.untyped_storage()
        n_bytes = storage.nbytes() if storage.data_ptr() else 0
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        if (tensor.storage_offset() + last + 1) * tensor.element_size() <= n_bytes:
            return
    except RuntimeError:
        pass
    if hasattr(tensor, "to_local"):
        raise ValueError(
            "a DTensor holds no values itself; pass its full_tensor(), or its to_local() with "
            "whole_shape and offset"
        )
    raise ValueError(
        f"this {type(tensor).__name__} has no memory for its values; pass a plain, dense tensor. "
        "If FSDP has freed it, pass it within summon_full_params or after unshard()"
    )


def _to_numpy(array: Any) -> NDArray[Any]:
    if hasattr(array, "detach"):
        if array.device.type != "cpu":
            raise ValueError(
                f"the tensor is on {array.device}; move it to the CPU, or let "
                "calibrant.torch.summarize reduce it where it is"
            )
        if array.numel():
            _require_values(array)
        array = array.detach().resolve_neg()
        if array.is_floating_point() and array.element_size() < 4:
            array = array.float()
    elif hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError(
            "the array has masked entries; drop them with compressed(), or set them with filled()"
        )
    return np.asarray(array)


def readable(array: Any) -> NDArray[Any]:
    """Native, aligned floats. uint16 stands for bfloat16, which the buffer protocol lacks."""
    values = _to_numpy(array)
    if values.dtype.name == "bfloat16":
        return np.require(values, requirements="A").view(np.uint16)
    if not np.can_cast(values.dtype, np.float64, "same_kind"):
        raise TypeError(f"expected an array of real numbers, found one of {values.dtype}")
    return values.astype(np.float32 if values.dtype.itemsize < 4 else np.float64)


def pairs(ranges: Any, n: int) -> NDArray[np.float32]:
    """`n` rows of min and max, as dense float32."""
    values = _to_numpy(ranges)
    if values.dtype != np.float32 or not (values.flags.c_contiguous and values.flags.aligned):
        # What overflows is refused later, by its tensor's name.
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, "C", casting="same_kind")
    if values.shape != (n, 2) and (n or values.size):
        raise ValueError(f"ranges has the shape {values.shape}; {n} names need ({n}, 2)")
    return values


def readable_integers(array: Any) -> NDArray[Any]:
    values = _to_numpy(array)
    if not values.size:  # NumPy takes an empty list for floats
        return values.astype(np.int8)
    if values.dtype.kind not in "iu":
        raise TypeError(f"stored values are integers, not {values.dtype}")
    return values.astype(values.dtype.newbyteorder("="))


def kept(array: Any, keep: Any, axes: tuple[int | None, ...]) -> NDArray[Any]:
    """The entries that a mask over the leading axes keeps, with the other axes in place."""
    values, mask = _to_numpy(array), _to_numpy(keep)
    if mask.shape != values.shape[: mask.ndim]:
        raise ValueError(
            f"keep has the shape {mask.shape}, which is not the start of the array's {values.shape}"
        )
    for axis in axes:
        if axis is not None and 0 <= (axis + values.ndim if axis < 0 else axis) < mask.ndim:
            raise ValueError(f"axis {axis} is one of the {mask.ndim} that keep masks")
    if not ((mask == 0) | (mask == 1)).all():
        raise ValueError("keep must hold only 0 and 1, or booleans")
    return np.expand_dims(values[mask != 0], tuple(range(mask.ndim - 1)))


def channels(kind: str, data: bytes, axis: int | None) -> dict[str, Any] | NDArray[np.float64]:
    """What the library read of one kind of statistic for each channel."""
    if kind == "pairs":
        return np.frombuffer(data).copy()
    fields = _MOMENTS if kind == "moments" else _GAIN
    rows = np.frombuffer(data, fields)
    found: dict[str, Any] = {"axis": axis} | {name: rows[name].copy() for name, _ in fields}
    return found | {"passes": int(found["passes"][0])} if kind == "gain" else found
