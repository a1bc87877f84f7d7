"""Embedding tables in 8 bits, with a scale for each row."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import onnx
from onnx import helper

from calibrant.onnx.graph import MASK, Graph
from calibrant.onnx.model import Array, Model, attributes_of, kind_of

# Smaller or narrower tables save little, and often hold coordinates, which 8 bits would spoil.
_LEAST_SIZE, _LEAST_WIDTH = 2**20, 32


def _is_embedding(table: Array) -> bool:
    if table.ndim != 2 or table.size < _LEAST_SIZE or table.shape[1] < _LEAST_WIDTH:
        return False
    return table.dtype in ("float32", "float16") and bool(table.min() > MASK)


def table_overrides(model: Model, graph: Graph, given: Sequence[Any]) -> list[dict[str, Any]]:
    """Asks for each large constant matrix whose rows are only ever looked up.

    It yields to any `given` override of the table or of an op that reads it.
    """
    patterns = [str(o.get("op", o.get("match"))) for o in given if isinstance(o, Mapping)]
    looked_up, other = set(), set(graph["outputs"])
    for op in graph["ops"]:
        is_lookup = op["op"] == "Gather" and not op["attrs"].get("axis")
        names = (op["op"], op.get("name", op["outputs"][0]), *op["inputs"][:1])
        is_lookup = is_lookup and not any(
            p == n or fnmatchcase(n, p) for n in names for p in patterns
        )
        looked_up.update(op["inputs"][:is_lookup])
        other.update(op["inputs"][is_lookup:])
    return [
        {"match": name, "scheme": "per-axis", "axis": 0}
        for name, table in model.constants.items()
        if name in looked_up and name not in other and _is_embedding(table)
    ]


def look_up_codes(model: Model) -> None:
    """Gathers rows first and scales them after, since a DQ would convert the whole table in every
    run."""
    constants = model.constants
    tables = {
        node.output[0]: node.input
        for node in model.graph.node
        if kind_of(node) == "DequantizeLinear" and attributes_of(node) == {"axis": 0}
        if node.input[0] in constants and constants[node.input[0]].dtype == "int8"
        if constants[node.input[0]].ndim == 2 and not constants[node.input[2]].any()
    }
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        if (
            kind_of(node) != "Gather"
            or node.input[0] not in tables
            or attributes_of(node).get("axis")
        ):
            nodes.append(node)
            continue
        (codes, scale, _), indices, result = tables[node.input[0]], node.input[1], node.output[0]
        column = model.add_constant(f"{scale}s", constants[scale][:, None])
        rows, floats, scales = (
            model.fresh_name(f"{result}.{n}") for n in ("codes", "cast", "scales")
        )
        to = helper.np_dtype_to_tensor_dtype(constants[scale].dtype)
        nodes += [
            helper.make_node("Gather", [codes, indices], [rows], node.name),
            helper.make_node("Cast", [rows], [floats], to=to),
            helper.make_node("Gather", [column, indices], [scales]),
            helper.make_node("Mul", [floats, scales], [result]),
        ]
    model.set_nodes(nodes)
