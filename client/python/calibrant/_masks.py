"""Where a mask of padding applies, and which values a model has masked itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from calibrant._native import SURE_MASK

ATTENTION_MASK = "attention_mask"
# A key of a batch that takes the attention mask's place. It need be no input of the model.
KEEP = "keep_mask"


def is_real(x: Any, where: Callable[..., Any]) -> Any:
    """Which of some values are finite, and not so far below the others that they are masked.

    Masked ones would drown the signal. `where` is that of the array's library.
    """
    plain = (x > SURE_MASK) & (x < math.inf)
    peak = where(plain.any(), where(plain, abs(x), 0).max(), 1e6)
    return plain | ((x <= SURE_MASK) & (x > -100 * peak))


def is_padding_mask(value: Any) -> bool:
    """Whether it can be a tokenizer's. A mask of floats may be one that is added to scores."""
    return getattr(value, "ndim", 0) == 2 and "float" not in str(value.dtype)


def _spread(mask: tuple[int, ...], tensor: tuple[int, ...]) -> tuple[int, ...] | None:
    if len(tensor) > len(mask) and tensor[: len(mask)] == mask:
        return mask
    if len(mask) != 2:
        return None
    batch, length = mask
    if len(tensor) == 2 and tensor[0] == math.prod(mask):
        return (tensor[0],)
    # Attention puts its heads before the positions, and transposes its keys.
    if len(tensor) == 4 and tensor[0] == batch and length in tensor[2:]:
        return batch, 1, *[1] * tensor[2:].index(length), length
    return None


def spread(mask: Sequence[int], tensor: Sequence[int], axis: int | None) -> tuple[int, ...] | None:
    """The shape in which a mask broadcasts to a tensor's leading axes, if it applies to it.

    It never covers the `axis` of channels, which may be as long as the mask by chance.
    """
    shape = _spread(tuple(mask), tuple(tensor))
    return None if shape and axis is not None and axis % len(tensor) < len(shape) else shape


def mask_for(array: Any, feed: Mapping[str, Any], axis: int | None = None) -> Any:
    """The attention mask of a model's inputs over an array's leading axes, or None."""
    attention = feed.get(ATTENTION_MASK)
    mask: Any = feed.get(KEEP, attention if is_padding_mask(attention) else None)
    if mask is None or (shape := spread(mask.shape, array.shape, axis)) is None:
        return None
    return np.broadcast_to(mask.reshape(shape) != 0, array.shape[: len(shape)])


def unpadded(array: Any, feed: Mapping[str, Any], axis: int = -1) -> Any:
    """An array without the positions that are padding, which become one axis. The channels of
    `axis` stay as they are."""
    mask = mask_for(array, feed, axis)
    return array if mask is None else array[mask]
