"""An ONNX model as the graph that the solver takes."""

import math
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper

from calibrant.onnx.fold import load
from calibrant.onnx.model import Array, Model, Source, kind_of, reads_of

Graph = dict[str, Any]

FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "f32",
    TensorProto.FLOAT16: "f16",
    TensorProto.BFLOAT16: "bf16",
    TensorProto.DOUBLE: "f64",
}
# To the solver, all that it leaves alone is alike: integers, strings, sequences and the rest.
_OTHER = "i64"
_NUMERIC = (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOAT, AttributeProto.FLOATS)


def dtype_of(array: Array) -> str:
    return FLOATS.get(helper.np_dtype_to_tensor_dtype(array.dtype), _OTHER)


def _describe_value(type_: onnx.TypeProto | None) -> dict[str, Any]:
    if type_ is None:
        return {}
    if not type_.HasField("tensor_type"):
        return {"dtype": _OTHER}
    tensor = type_.tensor_type
    entry: dict[str, Any] = (
        {"dtype": FLOATS.get(tensor.elem_type, _OTHER)} if tensor.elem_type else {}
    )
    if tensor.HasField("shape"):
        entry["shape"] = [
            d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim
        ]
    return entry


def _describe_constant(array: Array) -> dict[str, Any]:
    entry: dict[str, Any] = {"dtype": dtype_of(array), "shape": list(array.shape)}
    if entry["dtype"] == _OTHER:
        return entry
    if array.size == 1 and math.isfinite(value := float(array.item())):
        return entry | {"values": [value]}
    return entry | {"weight": True}


def _describe_op(node: onnx.NodeProto, tensors: dict[str, Any]) -> dict[str, Any]:
    # What a subgraph reads from outside counts as an operand, which the op wants in float.
    captured = sorted({name for name in reads_of(node) if name in tensors} - set(node.input))
    op: dict[str, Any] = {
        "op": kind_of(node),
        "inputs": [*node.input, *captured],
        "outputs": list(node.output),
        "attrs": {
            a.name: helper.get_attribute_value(a) for a in node.attribute if a.type in _NUMERIC
        },
    }
    return op | {"name": node.name} if node.name else op


def describe(model: Model) -> Graph:
    graph, types = model.graph, model.infer_types()
    inputs = [value.name for value in graph.input]
    results = [name for node in graph.node for name in node.output if name]
    tensors = {name: _describe_value(types.get(name)) for name in inputs + results}
    tensors |= {name: _describe_constant(array) for name, array in model.constants.items()}
    tensors |= {sparse.values.name: {"dtype": _OTHER} for sparse in graph.sparse_initializer}
    return {
        "inputs": inputs,
        "outputs": [value.name for value in graph.output],
        "tensors": tensors,
        "ops": [_describe_op(node, tensors) for node in graph.node],
    }


def read_graph(model: Source) -> Graph:
    """The solver's graph of a model or its path, with constants and BatchNorm folded.

    Tensors keep their names. An op that took in a BatchNorm has that one's result.
    """
    return describe(load(model))
