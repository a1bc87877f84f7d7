"""Reads the caller's batches as inputs of the model's ONNX export."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from calibrant import InvalidError
from calibrant._masks import KEEP
from calibrant.onnx.session import each_batch
from calibrant.onnx.statistics import Feed
from calibrant.torch import calls
from calibrant.torch.export import Export


def _copy(x: Any) -> Tensor:
    return x.detach().clone() if isinstance(x, Tensor) else torch.tensor(x)


def _read(export: Export, batch: Any) -> Feed:
    args, kwargs = tree_map_only((np.ndarray, Tensor), _copy, calls.as_call(batch))
    try:
        calls.named(export.model, (args, {}))
    except TypeError:
        raise ValueError(
            f"it has {len(args)} parts, which is more than the model takes. Leave out any labels"
        ) from None
    inputs = export.inputs_of((args, kwargs))
    for name, x in inputs.items():
        # Integers for a float input are most often pixels that were never normalized.
        if x.is_floating_point() != (wanted := export.example_inputs[name]).is_floating_point():
            raise ValueError(f'input "{name}" holds {x.dtype}, and the model takes {wanted.dtype}')
    # Each is a copy, so its address tells where it stood. Those that the batch lacks go last.
    given = [x.data_ptr() for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
    places = {address: i for i, address in enumerate(given)}
    order = sorted(inputs, key=lambda name: places.get(inputs[name].data_ptr(), len(given)))
    feed: dict[str, Any] = export.feed_of({name: inputs[name] for name in order})
    if KEEP in kwargs:
        feed.setdefault(KEEP, None if kwargs[KEEP] is None else kwargs[KEEP].bool().cpu().numpy())
    return feed


def feed_of(export: Export, batch: Any, title: str) -> Feed:
    """It keeps the order of the batch's tensors. An error starts with `title`."""
    try:
        return _read(export, batch)
    except ValueError as error:
        raise InvalidError(f"{title}: {error}") from error


def feeds_of(export: Export, data: Iterable[Any]) -> Iterator[Feed]:
    for n, batch in enumerate(each_batch(data, "", progress=False), 1):
        yield feed_of(export, batch, f"batch {n} of the data")
