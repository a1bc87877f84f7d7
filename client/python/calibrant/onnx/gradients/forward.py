"""The forward pass: a copy of a model that is in float32 throughout, with its types known.

Large constants are inputs of the graph, as ONNX Runtime reads those where they lie. It would copy
initializers, and pack each once for either direction, which the few passes never pay back.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, inliner, numpy_helper

from calibrant.onnx.gradients.expressions import Dims, Writer
from calibrant.onnx.halves import widen_graph
from calibrant.onnx.model import (
    Array,
    Model,
    attributes_of,
    is_inline,
    kind_of,
    reads_of,
    subgraphs_of,
)
from calibrant.onnx.session import Providers

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# ONNX defines these by simpler ops, so they need no rules.
_EXPANDED = ("Attention", "RotaryEmbedding", "MeanVarianceNormalization", "CenterCropPad")
# The first in which a scatter can add.
_LEAST_OPSET = 16


def to_float32(array: Array) -> Array:
    if array.dtype.name in ("float16", "bfloat16", "float64"):
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    return array


def _retype(kind: onnx.TypeProto) -> None:
    if kind.HasField("sequence_type"):
        _retype(kind.sequence_type.elem_type)
    elif kind.HasField("optional_type"):
        _retype(kind.optional_type.elem_type)
    elif kind.tensor_type.elem_type in _OTHER_FLOATS:
        kind.tensor_type.elem_type = TensorProto.FLOAT


def _prepare(graph: onnx.GraphProto, opset: int) -> None:
    """For types to be inferred anew, and for `_LEAST_OPSET`, before which one op meant another."""
    graph.ClearField("value_info")
    for value in (*graph.input, *graph.output):
        _retype(value.type)
    for node in graph.node:
        if node.op_type == "RoiAlign" and opset < _LEAST_OPSET:
            mode = helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
            node.attribute.append(mode)
        for inner in subgraphs_of(node):
            _prepare(inner, opset)


def _dims_of(value: onnx.ValueInfoProto) -> Dims:
    dims = enumerate(value.type.tensor_type.shape.dim)
    return tuple(d.dim_value or d.dim_param or f"{value.name}[{i}]" for i, d in dims)


class Forward:
    """`writer` holds the nodes, and takes more. `floats` names the float tensors."""

    def __init__(self, model: Model, providers: Providers) -> None:
        self._providers = providers or ["CPUExecutionProvider"]
        source = onnx.GraphProto()
        source.CopyFrom(model.graph)
        _prepare(source, model.opsets[""])
        widen_graph(source, _OTHER_FLOATS)
        self._opsets = {"com.microsoft": 1} | model.opsets
        self._opsets[""] = max(self._opsets[""], _LEAST_OPSET)
        self._ir_version = max(model.proto.ir_version, 8)
        self.inputs = {value.name: value for value in source.input}
        for value in source.input:  # Exporters give one name to sizes that differ.
            for i, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_value <= 0:
                    dim.dim_param = f"{value.name}[{i}]"
        self.writer = Writer(self._opsets[""])
        self.writer.nodes += source.node
        self.writer.constants.update((n, to_float32(a)) for n, a in model.constants.items())

        graph = self._infer().graph
        self.writer.nodes[:] = graph.node
        self.floats = set()
        for value in (*graph.input, *graph.value_info):
            if value.type.tensor_type.elem_type == TensorProto.FLOAT:
                self.floats.add(value.name)
            if value.type.tensor_type.HasField("shape"):
                self.writer.dims[value.name] = _dims_of(value)

    def _infer(self) -> onnx.ModelProto:
        """With types and shapes, and `_EXPANDED` expanded."""
        nodes = self.writer.nodes
        proto, _ = self._assemble(nodes, [])
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        typed = {value.name for value in proto.graph.value_info}
        untyped = [name for node in nodes for name in node.output if name and name not in typed]
        if untyped:  # Only the runtime knows what its own ops give.
            for result in self.open(untyped)[0].get_outputs():
                if result.type.startswith("tensor("):
                    kind = TensorProto.DataType.Value(result.type[7:-1].upper())
                    value = helper.make_tensor_value_info(result.name, kind, result.shape or None)
                    proto.graph.value_info.append(value)
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        defined = [("", kind) for kind in _EXPANDED if any(kind_of(n) == kind for n in nodes)]
        if defined:
            proto.graph.value_info.extend(  # The inliner looks for types nowhere else.
                helper.make_tensor_value_info(t.name, t.data_type, t.dims)
                for t in proto.graph.initializer
            )
            proto = inliner.inline_selected_functions(proto, defined, inline_schema_functions=True)
            proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
        return proto

    def _assemble(
        self, nodes: Sequence[onnx.NodeProto], results: Iterable[str]
    ) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """A model, and the constants that it must be fed."""
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        proto = onnx.ModelProto(ir_version=self._ir_version, opset_import=opsets)
        graph, large = proto.graph, {}
        graph.node.extend(nodes)
        graph.input.extend(self.inputs.values())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        read = {name for node in nodes for name in reads_of(node)}
        for name, array in self.writer.constants.items():
            if name not in read:
                continue
            if is_inline(array):
                graph.initializer.append(numpy_helper.from_array(array, name))
            else:
                large[name] = array
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
        return proto, large

    def _in_place(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """Reads a weight that is a transposed view, as a tied table is, without a copy."""
        product = node.op_type in ("MatMul", "FusedMatMul", "Gemm")
        weight = self.writer.constants.get(node.input[1]) if product else None
        if weight is None or weight.dtype != np.float32 or weight.ndim != 2 or not weight.flags.fnc:
            return node
        inputs, attributes = [*node.input], attributes_of(node)
        inputs[1] = f"gradient:transposed:{inputs[1]}"
        self.writer.constants[inputs[1]] = weight.T
        attributes["transB"] = 1 - attributes.get("transB", 0)
        op, domain = ("Gemm", "") if node.op_type == "Gemm" else ("FusedMatMul", "com.microsoft")
        return helper.make_node(op, inputs, node.output, domain=domain, **attributes)

    def open(
        self, results: Sequence[str]
    ) -> tuple[onnxruntime.InferenceSession, Mapping[str, Array]]:
        """A session that computes no more than `results`, and the constants that it must be fed."""
        needed, nodes = set(results), []
        for node in reversed(self.writer.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(reads_of(node))
                nodes.append(self._in_place(node))
        proto, large = self._assemble(nodes[::-1], results)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # what fails is raised
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # This order reads a shape at once, so that no tensor is kept for its shape alone.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.enable_mem_pattern = options.enable_mem_reuse = False
        session = onnxruntime.InferenceSession(proto.SerializeToString(), options, self._providers)
        return session, {name: np.ascontiguousarray(array) for name, array in large.items()}
