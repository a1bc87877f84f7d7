"""Looks rows up in an embedding table that has a scale for each."""

import onnx
from onnx import helper

from calibrant.onnx.model import Model, attributes_of, kind_of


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
