"""Overrides that `quantize` adds by itself. Each yields to any `given` one that touches its op."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from calibrant.onnx.graph import MASK, VIEWS, Graph
from calibrant.onnx.model import PRODUCTS, Array, Model

Override = dict[str, Any]

# Smaller or narrower tables save little, and often hold coordinates, which 8 bits would spoil.
_LEAST_SIZE, _LEAST_WIDTH = 2**20, 32
# Of a model's weights. Each token passes each weight once, so this is also the share of the work.
_GREATEST_PATCH_SHARE = 0.05


def _is_overridden(op: dict[str, Any], tensors: Sequence[str], given: Sequence[Any]) -> bool:
    keys = ("op", "match", "same_as")
    patterns = [str(o[key]) for o in given if isinstance(o, Mapping) for key in keys if key in o]
    names = (op["op"], op.get("name", op["outputs"][0]), *tensors)
    return any(p == name or fnmatchcase(name, p) for name in names for p in patterns)


def _is_embedding(table: Array) -> bool:
    if table.ndim != 2 or table.size < _LEAST_SIZE or table.shape[1] < _LEAST_WIDTH:
        return False
    return table.dtype in ("float32", "float16") and bool(table.min() > MASK)


def table_overrides(model: Model, graph: Graph, given: Sequence[Any]) -> list[Override]:
    """A scale for each row of the large constant matrices whose rows are only ever looked up."""
    looked_up, other = set(), set(graph["outputs"])
    for op in graph["ops"]:
        is_lookup = op["op"] == "Gather" and not op["attrs"].get("axis")
        is_lookup = is_lookup and not _is_overridden(op, op["inputs"][:1], given)
        looked_up.update(op["inputs"][:is_lookup])
        other.update(op["inputs"][is_lookup:])
    return [
        {"match": name, "scheme": "per-axis", "axis": 0}
        for name, table in model.constants.items()
        if name in looked_up and name not in other and _is_embedding(table)
    ]


def _find_non_patches(ops: Sequence[dict[str, Any]]) -> set[str]:
    """What is computed on as it is, or is reshaped for an op that would round it anyway."""
    rounded: set[str] = set()
    for op in reversed(ops):
        is_passed_on = op["op"] in VIEWS and op["outputs"][0] in rounded
        if is_passed_on or op["op"] in {*PRODUCTS, "Relu", "Clip"}:
            rounded.add(op["inputs"][0])
    return rounded.union(*(op["inputs"] for op in ops if op["op"] not in {*VIEWS, "Shape"}))


def patch_overrides(model: Model, graph: Graph, given: Sequence[Any]) -> list[Override]:
    """Float for a convolution that cuts an input into patches and makes tokens of them.

    ONNX Runtime's integer kernel must round its result, which here starts the residual stream.
    """
    ops, weights = graph["ops"], model.constants
    shapes = {
        op["outputs"][0]: weights[op["inputs"][1]].shape
        for op in ops
        if op["op"] in PRODUCTS and op["inputs"][1] in weights
    }
    greatest = _GREATEST_PATCH_SHARE * sum(map(math.prod, shapes.values()))
    non_patches = _find_non_patches(ops)
    return [
        {"match": result, "type": "float"}
        for op in ops
        if op["op"] == "Conv" and op["inputs"][0] in graph["inputs"]
        if (shape := shapes.get(result := op["outputs"][0])) and result not in non_patches
        if tuple(op["attrs"].get("strides", ())) == shape[2:] and math.prod(shape[2:]) > 1
        if math.prod(shape) <= greatest and not _is_overridden(op, [*op["inputs"], result], given)
    ]
