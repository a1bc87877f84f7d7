"""Keeps ONNX Runtime's optimizer from undoing what the solver chose."""

import onnx
from onnx import helper

from calibrant.onnx.graph import PRODUCTS, VIEWS, Graph
from calibrant.onnx.model import Model, kind_of


def keep_integer(model: Model, graph: Graph) -> None:
    """It joins a MatMul of matrices and any Add after it into a Gemm, which runs in float unless
    the addend is a quantized bias. It leaves a Gemm alone."""
    nodes = model.graph.node
    quantized = {node.output[0] for node in nodes if kind_of(node) == "DequantizeLinear"}
    added = {name for node in nodes if kind_of(node) == "Add" for name in node.input}
    exposed = added & {
        op["outputs"][0]
        for op in graph["ops"]
        if op["op"] == "MatMul"
        and [len(graph["tensors"][name].get("shape", ())) for name in op["inputs"]] == [2, 2]
    }
    for node in nodes:
        if node.output[0] in exposed and quantized.issuperset(node.input):
            node.op_type = "Gemm"


def keep_float(model: Model, float_biased: set[str]) -> None:
    """It quantizes the float weight and bias of an op between DQ and Q by itself, even at a scale
    of 0. A Sum of one operand is a copy that it does not see through.

    `float_biased` has the results of MatMuls to which a float bias is added.
    """
    dequantized: set[str] = set()
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        kind, follows = kind_of(node), bool(node.input) and node.input[0] in dequantized
        if kind == "DequantizeLinear" or (follows and kind in (*VIEWS, "MaxPool", "Slice")):
            dequantized.add(node.output[0])
        elif follows and kind in PRODUCTS:
            floats = (name in model.constants for name in node.input[1:])
            if any(floats) or node.output[0] in float_biased:
                copy = model.fresh_name(f"{node.input[0]}.copy")
                nodes.append(helper.make_node("Sum", node.input[:1], [copy], copy))
                node.input[0] = copy
        nodes.append(node)
    model.set_nodes(nodes)
