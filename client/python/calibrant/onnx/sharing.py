"""Stores once what several ops read. A runtime computes the other forms as it loads the model."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper

from calibrant.onnx.model import Array, Model
from calibrant.onnx.qdq import Writer

# Smaller constants cost less than a node.
_LEAST_BYTES = 32


def derive_codes(writer: Writer, views: Mapping[str, tuple[str, Array]]) -> None:
    """Where some op still reads a weight in float, its codes come from a QuantizeLinear.

    `views` has the source and the values of each transposed constant."""
    model, nodes = writer.model, []
    for codes, operands, attributes in writer.plain:
        source, values = views.get(operands[0], (operands[0], None))
        if (
            source in model.constants
            and codes in model.constants
            and model.constants[codes].nbytes >= _LEAST_BYTES
        ):
            del model.constants[codes]
            if values is not None:
                model.constants[operands[0]] = values
            nodes.append(helper.make_node("QuantizeLinear", operands, [codes], **attributes))
    model.set_nodes([*nodes, *model.graph.node])


def store_once(model: Model, apart: Collection[str]) -> None:
    """Replaces a constant that equals an earlier one, or the transpose of one, unless it is to stay
    `apart`."""
    alike: dict[object, list[str]] = {}
    nodes: list[onnx.NodeProto] = []
    same: dict[str, str] = {}
    kept = {*apart, *(value.name for value in model.graph.output)}
    for name, array in list(model.constants.items()):
        if array.nbytes < _LEAST_BYTES or array.dtype == object or name in kept:
            continue
        # A matrix and its transpose have the same diagonal.
        telling = array.diagonal() if array.ndim > 1 else array
        key = (array.dtype, tuple(sorted(array.shape)), telling.tobytes())
        for other in alike.setdefault(key, []):
            if np.array_equal(array, model.constants[other]):
                same[name] = other
            elif np.array_equal(array, model.constants[other].T):
                nodes.append(helper.make_node("Transpose", [other], [name]))
            else:
                continue
            del model.constants[name]
            break
        else:
            alike[key].append(name)
    model.rename(same)
    model.set_nodes([*nodes, *model.graph.node])
