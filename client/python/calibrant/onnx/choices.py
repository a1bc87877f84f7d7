"""Makes two runs of a model comparable, though it draws noise or chooses how much to give.

One box more, or one frame more in a phoneme, shifts all the values after it. So the quantized model
is given the float one's choices, and is judged by the values that they are made from.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import helper

from calibrant.onnx.graph import OTHER, Graph
from calibrant.onnx.model import DRAWS, PRODUCTS, RECURRENT, Model

_SELECTIONS = ("NonZero", "NonMaxSuppression", "TopK")
_ROUNDINGS = ("Ceil", "Floor", "Round")
_LAYERS = PRODUCTS | RECURRENT


def _operands(op: Mapping[str, Any]) -> set[str]:
    return set() if op["op"] in ("Shape", "Size") else {*op["inputs"]} - {""}


def _leading_to(graph: Graph, kinds: Collection[str]) -> set[str]:
    """The tensors whose values reach an op of these kinds, with no layer between."""
    names: set[str] = set()
    for op in reversed(graph["ops"]):
        if op["op"] in kinds or (op["op"] not in _LAYERS and names.intersection(op["outputs"])):
            names |= _operands(op)
    return names


class Choices:
    """`held` names the draws and choices. `judged` names the floats that stand for those choices,
    and for the outputs that are no float tensors."""

    def __init__(self, graph: Graph) -> None:
        others = {name for name, t in graph["tensors"].items() if t.get("dtype") == OTHER}
        before_layers, sizes = _leading_to(graph, _LAYERS), _leading_to(graph, ["Range"])
        self.held: list[str] = []
        # For each tensor that a layer's noise reaches, the last floats on the way to it.
        sources: dict[str, set[str]] = {}
        judged: set[str] = set()
        for op in graph["ops"]:
            kind, last = op["op"], op["outputs"][-1]
            noisy = {source for name in _operands(op) for source in sources.get(name, ())}
            # A selection that layers follow routes tokens, and its errors are the model's own.
            selects = kind in _SELECTIONS and last not in before_layers
            rounds = last in sizes and (kind in _ROUNDINGS or (kind == "Cast" and last in others))
            if kind.startswith(DRAWS):
                self.held.append(last)
            elif noisy and (selects or rounds):
                self.held.append(last)
                judged |= noisy
            elif noisy or kind in _LAYERS:
                sources |= {name: noisy if name in others else {name} for name in op["outputs"]}
        judged.update(source for name in graph["outputs"] for source in sources.get(name, ()))
        self.judged = sorted(judged - {*graph["outputs"]})


def results_of(model: Model, names: Iterable[str]) -> list[str]:
    """Those of the names that a model still computes."""
    made = {name for node in model.graph.node for name in node.output}
    return [name for name in names if name in made]


def hold(model: Model, values: Mapping[str, Any], kept: Iterable[str]) -> Model:
    """A copy that takes results like `values` as inputs, and still computes those in `kept`."""
    held, types = model.copy(), model.infer_types()
    names = results_of(model, values)
    for node in held.graph.node:
        node.output[:] = [held.fresh_name(n) if n in names else n for n in node.output]
    for name in names:
        known = name in types and types[name].tensor_type.elem_type
        kind = known or helper.np_dtype_to_tensor_dtype(np.asarray(values[name]).dtype)
        held.graph.input.append(helper.make_tensor_value_info(name, kind, None))
    return held.up_to(results_of(held, kept))
