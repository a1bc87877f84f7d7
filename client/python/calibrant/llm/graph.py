"""A language model as the solver sees it: its layers, and what enters its caches."""

from collections.abc import Iterable
from typing import Any

from calibrant._native import Summary
from calibrant.llm.layers import DTYPES, Layer
from calibrant.llm.model import Model
from calibrant.solver import Graph, Needs
from calibrant.torch import reduce


def describe(model: Model, ties: Iterable[list[Layer]] = ()) -> Graph:
    """The layers of each of `ties` can only have one format in the file."""
    tensors: dict[str, Any] = {}
    ops: list[dict[str, Any]] = []
    inputs: list[str] = []
    for layer in model.layers:
        dtype, shape = DTYPES[layer.weight.dtype], list(layer.weight.shape)
        tensors[layer.name] = {"shape": shape, "weight": True, "dtype": dtype}
        tensors[layer.input] = {"shape": [None, shape[1]], "dtype": dtype}
        tensors[layer.output] = {"shape": [None, shape[0]], "dtype": dtype}
        ends = {"inputs": [layer.input, layer.name], "outputs": [layer.output]}
        ops.append({"op": "Gemm", "attrs": {"transB": 1}} | ends)
        inputs.append(layer.input)
    for name in (name for block in model.blocks for name in block.attentions.values()):
        operands = [f"{name}.{part}" for part in "qkv"]
        ops.append({"op": "Attention", "inputs": operands, "outputs": [f"{name}.attended"]})
        inputs += operands
    overrides = [
        {"match": layer.name, "same_as": first.name} for first, *others in ties for layer in others
    ]
    graph = {"inputs": list(dict.fromkeys(inputs)), "tensors": tensors, "ops": ops}
    return graph | {"overrides": overrides}


def summarize_weights(model: Model, needs: Needs) -> dict[str, Summary]:
    wanted: Any = needs["weights"]
    return {
        layer.name: reduce.summarize(layer.weight, **wanted[layer.name])
        for layer in model.layers
        if layer.name in wanted
    }


def fill_in_experts(model: Model, summaries: dict[str, Summary]) -> None:
    """An expert that no token reached is taken to read what its fellows do."""
    for stack in (s for block in model.blocks for pair in block.experts.values() for s in pair):
        known = [summaries[layer.input] for layer in stack if layer.input in summaries]
        if 0 < len(known) < len(stack):
            merged = Summary.from_dict(known[0].to_dict())
            for summary in known[1:]:
                merged.merge(summary)
            summaries |= {layer.input: merged for layer in stack if layer.input not in summaries}
