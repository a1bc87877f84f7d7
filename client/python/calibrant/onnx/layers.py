"""Puts rounded layers and their rewrites into a model."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from calibrant import Solution
from calibrant.apply import Applied, Entry, Layer, fold_rewrite
from calibrant.onnx.graph import find_linear_layers
from calibrant.onnx.model import Array, attributes_of
from calibrant.onnx.qdq import Writer


class _Editor:
    def __init__(self, writer: Writer) -> None:
        self._writer, self._model = writer, writer.model
        self._linear = find_linear_layers(self._model)
        self._makers = {name: node for node in self._model.graph.node for name in node.output}
        # The nodes to go before and after one, by its identity, as its result may be renamed.
        self._before: dict[int, list[onnx.NodeProto]] = {}
        self._after: dict[int, list[onnx.NodeProto]] = {}
        self._nodes = list({id(node): node for node in self._makers.values()}.values())
        self._rewritten: dict[str, str] = {}

    def _product_of(self, result: str) -> onnx.NodeProto:
        return self._makers[self._linear[result][0].output[0] if result in self._linear else result]

    def in_order(self, layers: Iterable[Layer]) -> list[Layer]:
        """By their products, as the ops that several share must go before the first."""
        places = {id(node): i for i, node in enumerate(self._nodes)}
        return sorted(layers, key=lambda layer: places[id(self._product_of(layer.output))])

    def _constant(self, wish: str, values: Any, like: str) -> str:
        return self._model.add_constant(wish, np.asarray(values, self._writer.float_of(like)))

    def _prepend(
        self, reader: onnx.NodeProto, kind: str, inputs: list[str], wish: str, **attributes: Any
    ) -> str:
        node = self._model.make_node(kind, inputs, wish, **attributes)
        self._before.setdefault(id(reader), []).append(node)
        return str(node.output[0])

    def _add_to_result(self, result: str, addend: str) -> None:
        """The op's own result gets a new name, and the sum takes its place."""
        maker, part = self._makers[result], self._model.fresh_name(f"{result}.part")
        self._writer.uses[part] = self._writer.uses.pop(result, {})
        maker.output[0] = part
        self._makers[result] = node = helper.make_node("Add", [part, addend], [result])
        self._after[id(maker)] = [node]

    def fold(self, rewrite: Entry, layers: Mapping[str, Layer]) -> None:
        for i, fold in enumerate(rewrite["folds"]):
            if fold["output"] not in layers:
                name = fold["tensor"]
                values = fold_rewrite(name, self._model.constants[name], rewrite, is_added=i > 0)
                folded = self._model.add_constant(f"{name}.rewritten", values)
                self._makers[fold["output"]].input[fold["input"]] = folded

    def _rewrite_input(self, layer: Layer, product: onnx.NodeProto, rank: int) -> str:
        """x' by ops of its own, which all the layers that read x share."""
        name, rewrite = layer.input, layer.rewrite
        if rewrite["folds"] or "scales" not in rewrite:
            return name
        if name not in self._rewritten:
            shape, x = [-1] + [1] * (rank - 2), name
            if "shifts" in rewrite:
                shifts = self._constant(
                    f"{name}.shifts", np.reshape(rewrite["shifts"], shape), name
                )
                x = self._prepend(product, "Sub", [x, shifts], f"{name}.shifted")
            factors = 1 / np.array(rewrite["scales"], np.float32).reshape(shape)
            operands = [x, self._constant(f"{name}.factors", factors, name)]
            self._rewritten[name] = self._prepend(product, "Mul", operands, f"{name}.scaled")
            self._writer.tensors[self._rewritten[name]] = self._writer.tensors[name]
        return self._rewritten[name]

    def _float_product(self, layer: Layer, product: onnx.NodeProto, weights: Array) -> str:
        """Its channels keep their values through the rewrite, so it reads x itself."""
        name, key = layer.input, f"{layer.input}\0float"
        if key not in self._rewritten:
            channels = np.array(layer.rewrite["float_channels"], np.int64)
            operands = [name, self._model.add_constant(f"{name}.float_channels", channels)]
            self._rewritten[key] = self._prepend(
                product, "Gather", operands, f"{name}.outliers", axis=layer.channel_axis
            )
        operands = [self._rewritten[key], self._constant(f"{layer.weight}.outliers", weights, name)]
        wish = f"{layer.output}.outliers"
        return self._prepend(product, product.op_type, operands, wish, **attributes_of(product))

    def _set_bias(self, layer: Layer, product: onnx.NodeProto, applied: Applied) -> None:
        name = layer.bias or f"{layer.output}.bias"
        if layer.bias_entry and applied["bias_codes"] is not None:
            found = {"codes": applied["bias_codes"], "scales": applied["bias_scales"]}
            entry = {**layer.bias_entry, "axis": 0 if found["scales"].size > 1 else None}
            bias = self._writer.stored(name, entry, found, layer.input)
        else:
            bias = self._constant(f"{name}.corrected", applied["bias"], layer.input)
        if layer.output in self._linear:
            place = self._linear[layer.output][1]
            self._makers[layer.output].input[place] = bias
            self._writer.uses[layer.output].pop(place, None)
        elif product.op_type == "MatMul":
            self._add_to_result(layer.output, bias)
        else:
            product.input[2:] = [bias]
            self._writer.uses[layer.output].pop(2, None)

    def put(self, layer: Layer, applied: Applied) -> None:
        writer, product = self._writer, self._product_of(layer.output)
        writer.uses[product.output[0]].pop(1, None)
        if layer.weight_entry:
            rank = applied["codes"].ndim
            product.input[1] = writer.stored(layer.weight, layer.weight_entry, applied, layer.input)
            if layer.in_float:
                writer.read_in_float.add(product.input[1])
        else:
            rank = applied["weight"].ndim
            product.input[1] = self._constant(
                f"{layer.weight}.rewritten", applied["weight"], layer.input
            )
        if layer.rewrite:
            product.input[0] = self._rewrite_input(layer, product, rank)
        if layer.is_changed and applied["bias"] is not None:
            self._set_bias(layer, product, applied)
        if layer.rewrite.get("float_channels"):
            outliers = self._float_product(layer, product, applied["float_weights"])
            self._add_to_result(layer.output, outliers)

    def finish(self) -> None:
        nodes: list[onnx.NodeProto] = []

        def emit(node: onnx.NodeProto) -> None:
            nodes.extend([*self._before.get(id(node), ()), node])
            for follower in self._after.get(id(node), ()):
                emit(follower)

        for node in self._nodes:
            emit(node)
        self._writer.pending = nodes


def put_layers(
    writer: Writer, solution: Solution, layers: Mapping[str, Layer], applied: Mapping[str, Applied]
) -> None:
    editor = _Editor(writer)
    for rewrite in solution.get("rewrites", ()):
        editor.fold(rewrite, layers)
    for layer in editor.in_order(layers.values()):
        editor.put(layer, applied[layer.output])
    editor.finish()
