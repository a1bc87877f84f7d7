"""The arguments of a model's call."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn import functional

Call = tuple[tuple[Any, ...], dict[str, Any]]

# What trainers give a model so that it computes its loss.
_TARGETS = {"labels", "start_positions", "end_positions", "num_items_in_batch", "return_loss"}
# A model that returns no loss may be conditioned on one of these.
_MAY_BE_TARGET = re.compile(r"y|(.*_)?(label|target)s?")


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


def _decoder_inputs(model: nn.Module, arguments: Mapping[str, Any]) -> dict[str, Tensor]:
    """In training, a Transformers encoder-decoder makes them from its labels."""
    config: Any = getattr(model, "config", None)
    labels = arguments.get("labels")
    if not (
        getattr(config, "is_encoder_decoder", False)
        and hasattr(model, "generate")
        and isinstance(labels, Tensor)
        and arguments.get("decoder_input_ids") is arguments.get("decoder_inputs_embeds") is None
    ):
        return {}
    if prepare := getattr(model, "prepare_decoder_input_ids_from_labels", None):
        return {"decoder_input_ids": prepare(labels=labels)}
    ids = functional.pad(labels[:, :-1], (1, 0), value=config.decoder_start_token_id)
    return {"decoder_input_ids": ids.masked_fill(ids < 0, config.pad_token_id or 0)}


def completed(model: nn.Module, call: Call) -> dict[str, Any]:
    """By name, and with the arguments that a prediction needs in place of the labels."""
    arguments = named(model, call)
    return arguments | _decoder_inputs(model, arguments)


def for_prediction(model: nn.Module, call: Call, gave_loss: bool) -> Example:
    """A training call without the targets that the model can do without."""
    parameters = inspect.signature(forward_of(model)).parameters

    def is_spare(name: str, value: Any) -> bool:
        is_required = name in parameters and parameters[name].default is inspect.Parameter.empty
        is_target = name in _TARGETS or (gave_loss and _MAY_BE_TARGET.fullmatch(name))
        return not is_required and bool(value is None or is_target)

    # What follows a dropped argument is given by name.
    given = [*zip(parameters, call[0], strict=False)]
    n = next((i for i, argument in enumerate(given) if is_spare(*argument)), len(call[0]))
    keywords = dict(given[n:]) | call[1] | _decoder_inputs(model, named(model, call))
    return Example(call[0][:n], {k: v for k, v in keywords.items() if not is_spare(k, v)})
