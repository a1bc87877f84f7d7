"""Reads the caller's batches as inputs of the model's ONNX export."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from calibrant import InvalidError
from calibrant._masks import KEEP
from calibrant.onnx.session import each_batch
from calibrant.onnx.statistics import Feed
from calibrant.torch import calls
from calibrant.torch.export import Export


def _read(export: Export, batch: Any) -> Feed:
    args, kwargs = tree_map_only(np.ndarray, torch.tensor, calls.as_call(batch))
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
    feed: dict[str, Any] = export.feed_of(inputs)
    if KEEP in kwargs:
        feed.setdefault(KEEP, None if kwargs[KEEP] is None else kwargs[KEEP].bool().cpu().numpy())
    return feed


def feed_of(export: Export, batch: Any, title: str) -> Feed:
    try:
        return _read(export, batch)
    except ValueError as error:
        raise InvalidError(f"{title}: {error}") from error


def feeds_of(export: Export, data: Iterable[Any]) -> Iterator[Feed]:
    for n, batch in enumerate(each_batch(data, "", progress=False), 1):
        yield feed_of(export, batch, f"batch {n} of the data")
