"""Writes products of floats and codes in the one form that ONNX Runtime joins into MatMulNBits.
In any other, it converts the whole weight to floats in every call."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx

from calibrant.onnx.model import Model, attributes_of, kind_of


class _Rewriter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.nodes: list[onnx.NodeProto] = []
        self.codes: dict[str, str] = {}  # behind each weight that it has transposed

    def _add(self, kind: str, inputs: list[str], **attributes: int) -> str:
        self.nodes.append(self._model.make_node(kind, inputs, f"{inputs[0]}.{kind}", **attributes))
        return str(self.nodes[-1].output[0])

    def _transposed(self, dequantizer: onnx.NodeProto) -> str:
        model, attributes = self._model, attributes_of(dequantizer)
        if "axis" in attributes:
            attributes["axis"] = 1 - attributes["axis"]
        turned = [
            model.add_constant(f"{name}.transposed", model.constants[name].T.copy())
            for name in dequantizer.input
        ]
        weight = self._add("DequantizeLinear", turned, **attributes)
        self.codes[weight] = turned[0]
        return weight

    def _times(self, name: str, factor: float, dtype: np.dtype[np.generic]) -> str:
        if factor == 1:
            return name
        constant = self._model.add_constant(f"{name}.factor", np.array(factor, dtype))
        return self._add("Mul", [name, constant])

    def spell_out(self, gemm: onnx.NodeProto, dequantizer: onnx.NodeProto) -> None:
        given, dtype = attributes_of(gemm), self._model.constants[dequantizer.input[1]].dtype
        x = self._add("Transpose", gemm.input[:1]) if given.get("transA") else gemm.input[0]
        weight = self._transposed(dequantizer) if given.get("transB") else gemm.input[1]
        result = self._add("MatMul", [x, weight])
        self.nodes[-1].name = gemm.name
        result = self._times(result, given.get("alpha", 1), dtype)
        if any(gemm.input[2:]):
            self._add("Add", [result, self._times(gemm.input[2], given.get("beta", 1), dtype)])
        self.nodes[-1].output[0] = gemm.output[0]


def _part_from_adds(model: Model, codes: Mapping[str, str]) -> None:
    """It makes a Gemm of a MatMul and any Add, and the kernel can then take only a bias. It leaves
    a Sum alone. `codes` has the constant behind each dequantized weight."""
    widths = {
        node.output[0]: model.constants[codes[node.input[1]]].shape[-1]
        for node in model.graph.node
        if kind_of(node) == "MatMul" and node.input[1] in codes
    }
    for node in model.graph.node:
        for i in (0, 1) if kind_of(node) == "Add" else ():
            width, addend = widths.get(node.input[i]), model.constants.get(node.input[1 - i])
            if width and (addend is None or addend.shape != (width,)):
                node.op_type = "Sum"


def reach_kernel(model: Model, weights: Collection[str]) -> set[str]:
    """`weights` are the dequantized ones of those products. Gives the constants behind them, which
    the kernel takes only if nothing else reads them."""
    dequantizers = {n.output[0]: n for n in model.graph.node if n.output[0] in weights}
    rewriter = _Rewriter(model)
    for node in model.graph.node:
        if kind_of(node) == "Gemm" and node.input[1] in dequantizers:
            rewriter.spell_out(node, dequantizers[node.input[1]])
        else:
            rewriter.nodes.append(node)
    codes = {name: node.input[0] for name, node in dequantizers.items()} | rewriter.codes
    model.set_nodes(rewriter.nodes)
    _part_from_adds(model, codes)
    return {name for node in model.graph.node if node.output[0] in codes for name in node.input}
