"""Makes a float16 model compute in float32 inside.

ONNX Runtime's CPU kernels do so anyway, and its integer kernels take only scales in float32.
"""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from calibrant.onnx.model import Array, Model, subgraphs_of

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "softmax_precision")


def _is_half(array: Array) -> bool:
    return helper.np_dtype_to_tensor_dtype(array.dtype) in _HALVES


def widen_graph(graph: onnx.GraphProto, kinds: Collection[int]) -> None:
    """Puts float32 in the place of these types, in its subgraphs too."""
    tensors = list(graph.initializer)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.type.tensor_type.elem_type in kinds:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.name in _TYPE_ATTRIBUTES and attribute.i in kinds:
                attribute.i = TensorProto.FLOAT
            tensors.append(attribute.t)
        for inner in subgraphs_of(node):
            widen_graph(inner, kinds)
    for tensor in tensors:
        if tensor.data_type in kinds:
            with np.errstate(over="ignore"):
                wide = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))


def widen(model: Model) -> None:
    """Its constants keep their type until `narrow_ends` casts them."""
    widen_graph(model.graph, _HALVES)


def narrow_ends(model: Model, original: Model) -> None:
    """Gives a widened model the inputs and outputs of the original, and casts its constants."""
    halves = [name for name, array in model.constants.items() if _is_half(array)]
    ends = {}
    for ours, theirs in (
        (model.graph.input, original.graph.input),
        (model.graph.output, original.graph.output),
    ):
        for value, given in zip(ours, theirs, strict=True):
            if given.type.tensor_type.elem_type in _HALVES:
                value.CopyFrom(given)
                ends[value.name] = given.type.tensor_type.elem_type
    sources = {value.name for value in model.graph.input}.union(halves)
    wide = {name: model.fresh_name(f"{name}.wide") for name in (*halves, *ends)}
    model.rename(wide)
    first = [
        helper.make_node("Cast", [n], [wide[n]], to=TensorProto.FLOAT) for n in wide if n in sources
    ]
    last = [
        helper.make_node("Cast", [wide[n]], [n], to=to)
        for n, to in ends.items()
        if n not in sources
    ]
    model.set_nodes([*first, *model.graph.node, *last])
