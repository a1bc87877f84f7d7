"""The arguments of a model's call."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

Call = tuple[tuple[Any, ...], dict[str, Any]]

# What trainers give a model so that it computes its loss.
_TARGETS = {"start_positions", "end_positions", "num_items_in_batch", "return_loss"}


class Example(NamedTuple):
    """An example that has both arguments and keywords."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def as_call(example: Any) -> Call:
    if isinstance(example, Example):
        return example.args, example.kwargs
    if isinstance(example, Mapping):
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


def forward_of(model: nn.Module) -> Callable[..., Any]:
    """Without the autocast that accelerate puts around it."""
    forward: Callable[..., Any] = model.__dict__.get("_original_forward", model.forward)
    return forward


def named(model: nn.Module, call: Call) -> dict[str, Any]:
    """By the names of the parameters, however they were passed."""
    return dict(inspect.signature(forward_of(model)).bind_partial(*call[0]).arguments) | call[1]


def without_targets(call: Call) -> Call:
    """A training call as it would be made for a prediction."""
    return call[0], {
        key: value
        for key, value in call[1].items()
        if value is not None and key not in _TARGETS and not key.endswith(("label", "labels"))
    }
