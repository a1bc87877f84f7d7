"""An ONNX model as the graph that the solver takes."""

import math
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from calibrant.onnx.fold import load
from calibrant.onnx.model import Array, Model, Source, kind_of, reads_of
from calibrant.solver import needs

Graph = dict[str, Any]
Layers = dict[str, tuple[onnx.NodeProto, int]]

FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "f64",
}
# To the solver, all that it leaves alone is alike: integers, strings and the rest.
OTHER = "i64"
_NUMERIC = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


def dtype_of(array: Array) -> str:
    return FLOATS.get(helper.np_dtype_to_tensor_dtype(array.dtype), OTHER)


def _describe_value(type_: onnx.TypeProto | None) -> dict[str, Any]:
    if type_ is None:
        return {}
    if not type_.HasField("tensor_type"):
        return {"dtype": OTHER}
    tensor = type_.tensor_type
    entry: dict[str, Any] = (
        {"dtype": FLOATS.get(tensor.elem_type, OTHER)} if tensor.elem_type else {}
    )
    if tensor.HasField("shape"):
        entry["shape"] = [
            d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim
        ]
    return entry


def _describe_constant(array: Array) -> dict[str, Any]:
    entry: dict[str, Any] = {"dtype": dtype_of(array), "shape": list(array.shape)}
    if entry["dtype"] == OTHER:
        return entry
    if array.size == 1 and math.isfinite(value := float(array.item())):
        return entry | {"values": [value]}
    return entry | {"weight": True}


def _describe_attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """The numbers, and the words that the solver and `apply` read."""
    attributes = {}
    for a in node.attribute:
        if a.type in _NUMERIC:
            attributes[a.name] = helper.get_attribute_value(a)
        elif a.name in ("mode", "auto_pad") and a.type == AttributeProto.STRING:
            attributes[a.name] = a.s.decode(errors="replace")
    return attributes


def _describe_op(node: onnx.NodeProto, tensors: dict[str, Any]) -> dict[str, Any]:
    # What a subgraph reads from outside counts as an operand, which the op wants in float.
    captured = sorted({name for name in reads_of(node) if name in tensors} - set(node.input))
    op = {
        "op": kind_of(node),
        "inputs": [*node.input, *captured],
        "outputs": [name for name in node.output if name],
        "attrs": _describe_attributes(node),
    }
    return op | {"name": node.name} if node.name else op


def find_linear_layers(model: Model) -> Layers:
    """By a result's name, the MatMul whose bias its Add adds, and which operand the bias is.

    The solver sees the two as one MatMul with a bias. ONNX Runtime joins them too, and would run
    the product in float if the bias were not quantized with it.
    """
    readers, constants, layers = model.count_readers(), model.constants | model.views, {}
    products = {
        node.output[0]: node
        for node in model.graph.node
        if kind_of(node) == "MatMul" and node.input[1] in constants and readers[node.output[0]] == 1
    }
    for node in model.graph.node:
        for i in (0, 1) if kind_of(node) == "Add" else ():
            product, bias = products.get(node.input[1 - i]), constants.get(node.input[i])
            if product is None or bias is None:
                continue
            weight = constants[product.input[1]]
            if weight.ndim == 2 and bias.shape[-1:] == (bias.size,) == weight.shape[1:]:
                layers[node.output[0]] = (product, i)
    return layers


def describe(model: Model) -> Graph:
    graph, types = model.graph, model.infer_types()
    inputs = [value.name for value in graph.input]
    layers = find_linear_layers(model)
    absorbed = {product.output[0] for product, _ in layers.values()}
    nodes = []
    for node in graph.node:
        if node.output[0] in layers:
            product, i = layers[node.output[0]]
            operands = [*product.input, node.input[i]]
            nodes.append(helper.make_node("MatMul", operands, node.output, product.name))
        elif node.output[0] not in absorbed:
            nodes.append(node)
    results = [name for node in nodes for name in node.output if name]
    tensors = {name: _describe_value(types.get(name)) for name in inputs + results}
    tensors |= {name: _describe_constant(array) for name, array in model.constants.items()}
    tensors |= {sparse.values.name: {"dtype": OTHER} for sparse in graph.sparse_initializer}
    return {
        "inputs": inputs,
        "outputs": [value.name for value in graph.output],
        "tensors": tensors,
        "ops": [_describe_op(node, tensors) for node in nodes],
    }


def activations_of(graph: Graph) -> list[str]:
    """In graph order, the inputs and results that some target could quantize."""
    wanted = needs({**graph, "overrides": None}, any_target=True)["activations"]
    names = [*graph.get("inputs", ()), *(n for op in graph.get("ops", ()) for n in op["outputs"])]
    return [name for name in names if name in wanted]


def read_graph(model: Source) -> Graph:
    """The solver's graph of a model or its path, with constants and BatchNorm folded.

    Tensors keep their names. An op that took in a BatchNorm or a bias has that one's result.
    """
    return describe(load(model))
