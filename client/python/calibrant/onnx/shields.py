"""Keeps ONNX Runtime's optimizer from undoing what the solver chose, or breaking the model."""

from collections.abc import Collection, Iterator

import numpy as np
import onnx
from onnx import helper

from calibrant.onnx.model import (
    PRODUCTS,
    RECURRENT,
    VIEWS,
    Model,
    attributes_of,
    drop_attribute,
    kind_of,
)


def _fits_integer_pool(node: onnx.NodeProto) -> bool:
    """That kernel refuses `dilations`, and with `count_include_pad` also counts what `ceil_mode`
    lets a window overhang. Either attribute is dropped where it means nothing."""
    given = attributes_of(node)
    if set(given.get("dilations", ())) <= {1}:
        drop_attribute(node, "dilations")
    if not any(given.get("pads", ())) and not given.get("auto_pad", b"").startswith(b"SAME"):
        drop_attribute(node, "count_include_pad")
    left = attributes_of(node)
    return "dilations" not in left and not (left.get("ceil_mode") and left.get("count_include_pad"))


def spell_out_resize_axes(model: Model) -> None:
    """It moves the channels of integer convolutions last, and then permutes the scales or sizes of
    a Resize as if they had every axis."""
    nodes: list[onnx.NodeProto] = []

    def add(kind: str, inputs: list[str], wish: str) -> str:
        nodes.append(model.make_node(kind, inputs, wish))
        return str(nodes[-1].output[0])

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
            drop_attribute(node, "axes")
        nodes.append(node)
    model.set_nodes(nodes)


def keep_integer(model: Model) -> None:
    """It joins a MatMul of matrices and any Add after it into a Gemm, which runs in float unless
    the addend is a quantized bias. It leaves a Gemm alone."""
    nodes = model.graph.node
    quantized = {node.output[0] for node in nodes if kind_of(node) == "DequantizeLinear"}
    biases = {
        n.output[0] for n in nodes if n.output[0] in quantized and n.input[0] in model.constants
    }
    adds = [n for n in nodes if kind_of(n) == "Add" and biases.isdisjoint(n.input)]
    added = {name for node in adds for name in node.input}
    exposed = [
        node
        for node in nodes
        if kind_of(node) == "MatMul"
        and node.output[0] in added
        and quantized.issuperset(node.input)
    ]
    types = model.infer_types() if exposed else {}
    for node in exposed:
        if all(
            name in types and len(types[name].tensor_type.shape.dim) == 2 for name in node.input
        ):
            node.op_type = "Gemm"


def part_from_clips(model: Model) -> None:
    """It expects a Q after a Relu or Clip that alone reads a product of quantized operands, and
    without one runs the product in float."""
    quantized: set[str] = set()
    products: set[str] = set()
    readers, nodes = model.count_readers(), []
    for node in model.graph.node:
        kind, operands = kind_of(node), set(filter(None, node.input))
        if kind == "DequantizeLinear":
            quantized.add(node.output[0])
        elif (kind in ("MatMul", "Gemm") and operands <= quantized) or (
            kind == "Add" and operands & products and operands & quantized
        ):
            products.add(node.output[0])
        elif kind in ("Relu", "Clip") and node.input[0] in products and readers[node.input[0]] == 1:
            nodes.append(model.make_node("Sum", node.input[:1], f"{node.input[0]}.copy"))
            node.input[0] = nodes[-1].output[0]
        nodes.append(node)
    model.set_nodes(nodes)


def _cast_and_scale(model: Model, dequantizer: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Nodes that do the work of a constant's DQ, unless it has blocks or zero points."""
    codes, scales, zero_points = (model.constants[name] for name in dequantizer.input)
    attributes = attributes_of(dequantizer)
    if set(attributes) - {"axis"} or zero_points.any():
        return []
    column = scales.reshape([-1] + [1] * (codes.ndim - 1 - attributes.get("axis", 0)))
    to = helper.np_dtype_to_tensor_dtype(scales.dtype)
    cast = model.make_node("Cast", dequantizer.input[:1], f"{dequantizer.input[0]}.cast", to=to)
    operands = [cast.output[0], model.add_constant(dequantizer.input[1], column)]
    return [cast, model.make_node("Mul", operands, dequantizer.output[0])]


def convert_at_load(model: Model, in_float: Collection[str]) -> set[str]:
    """It would run the DQ of a float op's weight in every call, or give the op a slower kernel. A
    Cast and a Mul are computed once, as the model loads. Gives the weights that this makes."""
    dequantizers = {n.output[0]: n for n in model.graph.node if kind_of(n) == "DequantizeLinear"}
    nodes: list[onnx.NodeProto] = []
    made = set()
    for node in model.graph.node:
        recurs = kind_of(node) in RECURRENT
        for i in (1, 2) if recurs else (1,) if kind_of(node) in PRODUCTS else ():
            source = dequantizers.get(node.input[i])
            if (
                source is not None
                and (
                    source.output[0] in in_float or (recurs and source.input[0] in model.constants)
                )
                and (converted := _cast_and_scale(model, source))
            ):
                nodes += converted
                node.input[i] = nodes[-1].output[0]
                made.add(node.input[i])
        nodes.append(node)
    model.set_nodes(nodes)
    return made


def keep_float(model: Model, floats: Collection[str]) -> None:
    """It quantizes the float weight and bias of an op between DQ and Q by itself, even at a scale
    of 0, and gives an AveragePool to an integer kernel that cannot compute it. A Sum of one operand
    is a copy that it does not see through.

    `floats` has the weights that become float constants as the model loads.
    """
    float_biased = {product.output[0] for product in _find_float_biased(model)}
    dequantized: set[str] = set()
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        kind, follows = kind_of(node), bool(node.input) and node.input[0] in dequantized
        if kind == "DequantizeLinear" or (follows and kind in (*VIEWS, "MaxPool", "Slice")):
            dequantized.add(node.output[0])
        elif follows and kind in (*PRODUCTS, "AveragePool"):
            in_float = (name in model.constants or name in floats for name in node.input[1:])
            is_unfit = kind == "AveragePool" and not _fits_integer_pool(node)
            if any(in_float) or node.output[0] in float_biased or is_unfit:
                nodes.append(model.make_node("Sum", node.input[:1], f"{node.input[0]}.copy"))
                node.input[0] = nodes[-1].output[0]
        nodes.append(node)
    model.set_nodes(nodes)


def _find_float_biased(model: Model) -> Iterator[onnx.NodeProto]:
    products = {node.output[0]: node for node in model.graph.node if kind_of(node) == "MatMul"}
    for node in model.graph.node:
        for i in (0, 1) if kind_of(node) == "Add" else ():
            bias = model.constants.get(node.input[i])
            if (
                node.input[1 - i] in products
                and bias is not None
                and bias.shape[-1:] == (bias.size,)
            ):
                yield products[node.input[1 - i]]
