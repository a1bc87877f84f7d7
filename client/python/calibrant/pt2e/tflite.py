"""Mends what LiteRT's converter makes of a PT2E module."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from calibrant.apply import Array

_KERNELS, _TYPES = schema.BuiltinOperator, schema.TensorType
# The places of a product's input and bias.
_OPERANDS = {
    _KERNELS.CONV_2D: (0, 2),
    _KERNELS.DEPTHWISE_CONV_2D: (0, 2),
    _KERNELS.FULLY_CONNECTED: (0, 2),
    _KERNELS.TRANSPOSE_CONV: (2, 3),
}


class Matrix(NamedTuple):
    codes: Array
    scales: Array

    def is_stored_as(self, values: Array) -> bool:
        """The converter may work them out to another last bit."""
        if values.size != self.codes.size:
            return False
        rows = zip(values.reshape(self.codes.shape), self.codes, self.scales, strict=True)
        return all(abs(row / scale - codes).max() < 1e-3 for row, codes, scale in rows)


def _kernel(model: Any, op: Any) -> int:
    return int(model.operatorCodes[op.opcodeIndex].builtinCode)


def _values(model: Any, tensor: Any, dtype: type) -> Array:
    data = model.buffers[tensor.buffer].data
    return np.frombuffer(b"" if data is None else data, dtype)


def _give(model: Any, graph: Any, op: Any, place: int, codes: Array, scales: Array) -> None:
    """A constant of the op's own, as other ops may read the one that it had."""
    name = b"%s;%d" % (graph.tensors[op.outputs[0]].name, place)
    type_ = getattr(_TYPES, codes.dtype.name.upper())
    tensor = schema.TensorT(list(codes.shape), type_, len(model.buffers), name)
    tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=[0] * len(scales))
    model.buffers.append(schema.BufferT(np.frombuffer(codes.tobytes(), np.uint8)))
    op.inputs = [*op.inputs[:place], len(graph.tensors), *op.inputs[place + 1 :]]
    graph.tensors.append(tensor)


def _widen_biases(model: Any, graph: Any) -> None:
    """It gives a product of int16 an int32 bias, or none. The kernel then adds in 32 bits, which
    overflow in silence, or it refuses to run."""
    for op in (op for op in graph.operators if _kernel(model, op) in _OPERANDS):
        operands = [graph.tensors[i] if i >= 0 else None for i in [*op.inputs, -1]]
        first, last = _OPERANDS[_kernel(model, op)]
        x, weight, bias = operands[first], operands[1], operands[last]
        if not (x and weight and x.type == _TYPES.INT16) or (bias and bias.type != _TYPES.INT32):
            continue
        codes = _values(model, bias, np.int32) if bias else np.zeros(weight.shape[0])
        scales = x.quantization.scale * weight.quantization.scale
        _give(model, graph, op, last, codes.astype(np.int64), scales)
        op.builtinOptions.quantizedBiasType = _TYPES.INT64


def _restore_codes(model: Any, graph: Any, matrices: Sequence[Matrix]) -> None:
    """It gives a dynamic layer float weights. Its mode for such layers is no way out, as that also
    rounds what is to stay in float."""
    for op in (op for op in graph.operators if _kernel(model, op) == _KERNELS.FULLY_CONNECTED):
        if (weight := graph.tensors[op.inputs[1]]).type != _TYPES.FLOAT32:
            continue
        values = _values(model, weight, np.float32)
        if matrix := next((matrix for matrix in matrices if matrix.is_stored_as(values)), None):
            _give(model, graph, op, 1, *matrix)
            op.builtinOptions.asymmetricQuantizeInputs = True


def _drop_barriers(model: Any, graph: Any) -> dict[int, int]:
    """Gives the tensor that takes the place of each one's result."""
    same: dict[int, int] = {}
    kept = []
    for op in graph.operators:
        op.inputs = [same.get(tensor, tensor) for tensor in op.inputs]
        if _kernel(model, op) == _KERNELS.ATAN2 and op.inputs[0] == op.inputs[1]:
            same[op.outputs[0]] = op.inputs[0]
        else:
            kept.append(op)
    graph.operators, graph.outputs = kept, [same.get(tensor, tensor) for tensor in graph.outputs]
    return same


def _drop_unread(model: Any) -> None:
    """The values of the constants that were replaced."""
    unread: set[int] = set()
    read: set[int] = set()
    for graph in model.subgraphs:
        used = {*graph.outputs, *(tensor for op in graph.operators for tensor in op.inputs)}
        for i, tensor in enumerate(graph.tensors):
            (read if i in used else unread).add(tensor.buffer)
    for buffer in unread - read:
        model.buffers[buffer].data = None


def mend(model: Any, matrices: Sequence[Matrix]) -> None:
    """`matrices` are the weights of the dynamic layers."""
    replaced = []
    for graph in model.subgraphs:
        replaced.append(_drop_barriers(model, graph))
        _widen_biases(model, graph)
        _restore_codes(model, graph, matrices)
    for signature in model.signatureDefs:
        for output in signature.outputs:
            same = replaced[signature.subgraphIndex]
            output.tensorIndex = same.get(output.tensorIndex, output.tensorIndex)
    _drop_unread(model)
