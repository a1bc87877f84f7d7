"""Keeps ONNX Runtime's optimizer from undoing what the solver chose, or breaking the model."""

import numpy as np
import onnx
from onnx import helper

from calibrant.onnx.graph import Graph
from calibrant.onnx.model import PRODUCTS, VIEWS, Model, attributes_of, kind_of


def _drop_attribute(node: onnx.NodeProto, name: str) -> None:
    kept = [attribute for attribute in node.attribute if attribute.name != name]
    node.ClearField("attribute")
    node.attribute.extend(kept)


def _fits_integer_pool(node: onnx.NodeProto) -> bool:
    """That kernel refuses `dilations`, and with `count_include_pad` also counts what `ceil_mode`
    lets a window overhang. Either attribute is dropped where it means nothing."""
    given = attributes_of(node)
    if set(given.get("dilations", ())) <= {1}:
        _drop_attribute(node, "dilations")
    if not any(given.get("pads", ())) and not given.get("auto_pad", b"").startswith(b"SAME"):
        _drop_attribute(node, "count_include_pad")
    left = attributes_of(node)
    return "dilations" not in left and not (left.get("ceil_mode") and left.get("count_include_pad"))


def spell_out_resize_axes(model: Model) -> None:
    """It moves the channels of integer convolutions last, and then permutes the scales or sizes of
    a Resize as if they had every axis."""
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, inputs: list[str], wish: str) -> str:
        nodes.append(helper.make_node(kind, inputs, [name := model.fresh_name(wish)]))
        return name

    for node in model.graph.node:
        given = attributes_of(node) if kind_of(node) == "Resize" else {}
        if (
            "axes" in given
            and given.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
            and given.get("coordinate_transformation_mode") != b"tf_crop_and_resize"
        ):
            wish, place = f"{node.output[0]}.every_axis", 3 if any(node.input[3:]) else 2
            whole = add("Shape", node.input[:1], wish)
            if place == 2:
                one = model.add_constant(wish, np.array(1, np.float32))
                whole = add("Expand", [one, add("Shape", [whole], wish)], wish)
            axes = model.add_constant(wish, np.array(given["axes"], np.int64))
            node.input[place] = add("ScatterElements", [whole, axes, node.input[place]], wish)
            _drop_attribute(node, "axes")
        nodes.append(node)
    model.set_nodes(nodes)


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
    of 0, and gives an AveragePool to an integer kernel that cannot compute it. A Sum of one operand
    is a copy that it does not see through.

    `float_biased` has the results of MatMuls to which a float bias is added.
    """
    dequantized: set[str] = set()
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        kind, follows = kind_of(node), bool(node.input) and node.input[0] in dequantized
        if kind == "DequantizeLinear" or (follows and kind in (*VIEWS, "MaxPool", "Slice")):
            dequantized.add(node.output[0])
        elif follows and kind in (*PRODUCTS, "AveragePool"):
            floats = (name in model.constants for name in node.input[1:])
            is_unfit = kind == "AveragePool" and not _fits_integer_pool(node)
            if any(floats) or node.output[0] in float_biased or is_unfit:
                copy = model.fresh_name(f"{node.input[0]}.copy")
                nodes.append(helper.make_node("Sum", node.input[:1], [copy], copy))
                node.input[0] = copy
        nodes.append(node)
    model.set_nodes(nodes)
