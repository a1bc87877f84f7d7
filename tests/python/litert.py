"""Writes one op as a .tflite file, and runs it on LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


@dataclass
class Tensor:
    values: np.ndarray
    constant: bool = False
    scales: tuple = ()
    zero_points: tuple = ()
    axis: int = 0


def _describe(tensor, model):
    out = schema.TensorT()
    out.shape = list(tensor.values.shape)
    out.type = getattr(schema.TensorType, tensor.values.dtype.name.upper())
    if tensor.constant:
        out.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(tensor.values.tobytes(), np.uint8)
    if tensor.scales:
        out.quantization = schema.QuantizationParametersT()
        out.quantization.scale, out.quantization.zeroPoint = tensor.scales, tensor.zero_points
        out.quantization.quantizedDimension = tensor.axis
    return out


def write(kernel, options, operands, results):
    """`options` is the name of the kernel's table of options and its fields, or is empty."""
    model, graph = schema.ModelT(), schema.SubGraphT()
    op, code = schema.OperatorT(), schema.OperatorCodeT()
    model.version, model.buffers = 3, [schema.BufferT()]
    model.subgraphs, model.operatorCodes, graph.operators = [graph], [code], [op]
    code.builtinCode = getattr(schema.BuiltinOperator, kernel)
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    code.version = 2 if kernel == "BROADCAST_TO" else 1
    if options:
        op.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options[0]}Options")
        op.builtinOptions = getattr(schema, f"{options[0]}OptionsT")(**options[1])
    graph.tensors = [_describe(tensor, model) for tensor in operands + results]
    op.inputs = list(range(len(operands)))
    graph.outputs = op.outputs = list(range(len(operands), len(graph.tensors)))
    graph.inputs = [i for i, tensor in enumerate(operands) if not tensor.constant]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def run(kernel, options, operands, results, xnnpack=False):
    """The values of the results, and whether XNNPACK took the op."""
    resolver = (
        OpResolverType.BUILTIN if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    interpreter = Interpreter(
        model_content=write(kernel, options, operands, results),
        experimental_op_resolver_type=resolver,
        num_threads=1,
    )
    interpreter.allocate_tensors()
    fed = [tensor.values for tensor in operands if not tensor.constant]
    for details, values in zip(interpreter.get_input_details(), fed, strict=True):
        interpreter.set_tensor(details["index"], values)
    interpreter.invoke()
    delegated = any(op["op_name"] == "DELEGATE" for op in interpreter._get_ops_details())
    return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()], delegated
