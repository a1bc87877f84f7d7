"""Calls PyTorch's exporter, and explains its failures."""

import inspect
import logging
import os
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from calibrant.errors import InvalidError
from calibrant.torch.calls import Call
from calibrant.watching.failures import first_line

_SPLIT = "or watch the part of the model that does without it"
# The first row that has a word of the error counts.
_REMEDIES = (
    (("missing the required",), "Give the model a forward(), or watch the module that has one."),
    (
        ("data-dependent", "DataDependent", "numpy()", "data pointer", "tensor subclasses"),
        f"Python code there reads a tensor's values. Use torch.where or torch.cond, {_SPLIT}.",
    ),
    (
        ("not a known type", "Unsupported input type", "pytree"),
        "Let the model take and return only tensors, numbers and their containers.",
    ),
    (
        ("No ONNX function", "ConversionError", "ONNX Runtime"),
        f"Replace that op, give export_options a custom_translation_table, {_SPLIT}.",
    ),
    (
        ("",),
        "Check that the model runs on the example in eval mode, and that torch.export takes it.",
    ),
)


def explain(error: BaseException) -> InvalidError:
    """The cause, the model's line and the remedy, in place of the exporter's pages."""
    while error.__cause__ and not isinstance(error, InvalidError):
        error = error.__cause__
    ours = tuple(os.path.dirname(path) + os.sep for path in (torch.__file__, __file__))
    frames = traceback.extract_tb(error.__traceback__)
    frames_of_model = [f for f in frames if f.line and not f.filename.startswith(ours)]
    place = [f"at {f.filename}:{f.lineno}: {f.line}" for f in frames_of_model[-1:]]
    cause = first_line(error)[:300]
    remedy = next(remedy for words, remedy in _REMEDIES if any(word in cause for word in words))
    return InvalidError("\n  ".join([f"the model cannot be exported: {cause}", *place, remedy]))


def _variants(call: Call, options: Mapping[str, Any]) -> Iterator[tuple[Call, dict[str, Any]]]:
    """What to try exporting: from as many dynamic sizes as the model allows to none."""
    if "dynamic_shapes" in options:
        yield call, dict(options)
        return
    # The exporter takes a size of 1 for a constant.
    doubled = tree_map_only(Tensor, lambda x: torch.cat((x, x)) if x.shape[:1] == (1,) else x, call)
    for n_dynamic in (32, 1):
        shapes = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
        for x in tree_leaves(doubled):
            if isinstance(x, Tensor):
                axes = [d for d in range(min(x.ndim, n_dynamic)) if d != 1 or x.ndim < 4]
                shapes[x] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        yield doubled, {**options, "dynamic_shapes": shapes}
    yield call, dict(options)


@contextmanager
def _quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)


def _spell_out_keywords(model: nn.Module, call: Call) -> None:
    """The exporter cannot give dynamic sizes to what lands in **kwargs."""
    forward, signature = model.forward, inspect.signature(model.forward)
    if call[1].keys() <= signature.parameters.keys():
        return

    def spelled_out(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    parameters = [signature.parameters[name] for name in signature.bind_partial(*call[0]).arguments]
    parameters += [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in call[1]]
    spelled_out.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    model.forward = spelled_out


def _name_outputs(program: torch.onnx.ONNXProgram) -> None:
    """By their keys, such as "logits", if the model returns a mapping of tensors."""
    assert program.exported_program is not None
    graph, structure = program.model.graph, program.exported_program.call_spec.out_spec
    if structure.num_leaves != len(graph.outputs):
        return
    taken = {*graph.initializers, *(value.name for value in graph.inputs)}
    taken.update(value.name for node in graph for value in node.outputs)
    returned = structure.unflatten(graph.outputs)
    for key, value in returned.items() if isinstance(returned, Mapping) else ():
        if (
            isinstance(key, str)
            and key not in taken
            and value in graph.outputs
            and value.producer()
        ):
            value.name = key


def convert(
    model: nn.Module, call: Call, options: Mapping[str, Any]
) -> tuple[torch.onnx.ONNXProgram, Call]:
    """Also gives the call that was exported. Use it within `isolate.as_deployed`."""
    _spell_out_keywords(model, call)
    for variant, settings in _variants(call, options):
        try:
            shapes = settings.get("dynamic_shapes")
            if isinstance(shapes, torch.export.ShapesCollection):
                settings["dynamic_shapes"] = shapes.dynamic_shapes(model, *variant)  # type: ignore[no-untyped-call]
            # The exporter's optimizer can give two folded BatchNorms one bias.
            settings |= {"dynamo": True, "optimize": False, "verbose": False}
            with _quietly():
                program = torch.onnx.export(model, variant[0], kwargs=variant[1], **settings)
        except Exception as error:
            failure = error
        else:
            assert program is not None
            if "output_names" not in options:
                _name_outputs(program)
            return program, variant
    raise failure
