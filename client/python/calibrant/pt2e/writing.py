"""Makes the PT2E module that a solution describes. It chooses no type, scale or rounding.

The solver's graph is that of the model's ONNX export, whose tensors are named after the nodes of
the PyTorch graph that it was converted from. This copies that graph, with casts at those nodes.
What has no node, such as the inside of attention, stays in float.
"""

import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import fx

from calibrant import InvalidError, Solution
from calibrant.apply import Array, Entry, Layer, apply, fold_rewrite, layers_of
from calibrant.onnx.graph import Graph, activations_of
from calibrant.onnx.model import PRODUCTS, Model
from calibrant.onnx.weights import Rounder
from calibrant.pt2e.builder import BROADCASTS, KERNEL, Builder, Codes
from calibrant.pt2e.layers import Product
from calibrant.torch.export import Export

aten = torch.ops.aten
# A view counts on strides, which change where a copy is dropped. The converters take no prims.
_STAND_INS: dict[Any, Any] = {
    aten.view.default: aten.reshape.default,
    aten._unsafe_view.default: aten.reshape.default,
    torch.ops.prims.convert_element_type.default: aten._to_copy.default,
}
_TAKE_NUMBERS = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor
_TAKE_REWRITES = aten.layer_norm.default, aten.mul.Tensor, aten.add.Tensor
_WITHOUT_REWRITES = "solve with rewrites=False"


class Source:
    """A float model in its three forms, and what the runtimes can quantize of it."""

    def __init__(self, export: Export, model: Model) -> None:
        self.model = model
        self.module, self.nodes = export.as_module()

    def can_rebuild(self, op: Entry) -> bool:
        x, weight, bias = [*op["inputs"], ""][:3]
        values, addend = self.model.values_of(weight), self.model.values_of(bias)
        return (
            {x, op["outputs"][0]} <= self.nodes.keys()
            and values is not None
            and (values.ndim == 2 or op["op"].startswith("Conv"))
            and (not bias or (addend is not None and addend.shape[-1:] == (addend.size,)))
        )

    def has_kernel(self, op: Entry) -> bool:
        is_grouped = op["op"] == "ConvTranspose" and op["attrs"].get("group", 1) > 1
        weight = self.model.values_of(op["inputs"][1])
        return weight is not None and weight.ndim <= 4 and not is_grouped and self.can_rebuild(op)

    def _lacks_kernel(self, op: Entry) -> bool:
        has_weight = op["op"] in PRODUCTS and self.model.values_of(op["inputs"][1]) is not None
        return (has_weight or op["op"].startswith("Conv")) and not self.has_kernel(op)

    def limits(self, graph: Graph) -> Iterator[dict[str, str]]:
        """The overrides that leave in float what cannot be written otherwise."""
        for name in activations_of(graph):
            if name not in self.nodes:
                yield {"match": name, "type": "float"}
        for op in filter(self._lacks_kernel, graph["ops"]):
            yield {"op": op["name"], "type": "float"}

    def explain_limits(self, graph: Graph, solution: Solution) -> None:
        """The solver blames overrides, which the user never gave."""
        for name, entry in solution["tensors"].items():
            if name not in self.nodes and "override" in entry.get("reason", ""):
                entry["reason"] = "it lies inside one op of PyTorch's graph"
        lacking = {op["outputs"][0] for op in filter(self._lacks_kernel, graph["ops"])}
        for op in (op for op in solution["float_ops"] if op["output"] in lacking):
            op["reason"] = "PT2E has no integer form for it"

    def layers_of(self, graph: Graph, solution: Solution) -> dict[str, Layer]:
        """Those that change. Neither runtime stores codes for a float kernel, so it needs none."""
        layers = {}
        for name, layer in layers_of(graph, solution).items():
            if not (layer.input_entry and layer.weight_entry and self.has_kernel(layer.op)):
                layer.input_entry = layer.weight_entry = layer.bias_entry = None
            if layer.weight_entry or layer.rewrite or layer.result_rewrite:
                if not self.can_rebuild(layer.op):
                    raise InvalidError(f'layer "{name}" cannot be rewritten; {_WITHOUT_REWRITES}')
                layers[name] = layer
        return layers


def _require_types(solution: Solution, graph: Graph, storages: Collection[str]) -> None:
    entries = [*solution["tensors"].items(), *((use["tensor"], use) for use in solution["uses"])]
    activations = set(activations_of(graph))
    for name, entry in entries:
        tensor = graph["tensors"][name]
        if not entry["scheme"] or entry["storage"] == "i32":  # A bias is given in float.
            continue
        if (
            entry["storage"] not in storages
            or tensor.get("dtype", "f32") != "f32"
            or entry["scheme"] == "sub-channel"
            or (entry["axis"] is not None and name in activations)
        ):
            raise InvalidError(
                f'tensor "{name}": {tensor.get("dtype", "f32")} cannot be written as '
                f"{entry['scheme']} {entry['storage']}. Give a float32 model, and use the target "
                "xnnpack, or for LiteRT also int8 or int16x8"
            )


def _shape_of(operand: Any) -> str:
    """As text, since comparing dynamic sizes would fix them."""
    value = operand.meta.get("val") if isinstance(operand, fx.Node) else operand
    return str(list(getattr(value, "shape", ())))


class _Writer:
    def __init__(self, source: Source, graph: Graph, solution: Solution) -> None:
        self._source, self._builder = source, Builder()
        self._names = {node: name for name, node in source.nodes.items()}
        self._ops = {op["outputs"][0]: op for op in graph["ops"]}
        self._typed = {name: e for name, e in solution["tensors"].items() if e["scheme"]}
        self._uses = {(use["output"], use["tensor"]): use for use in solution["uses"]}
        self._in_float = {op["output"] for op in solution["float_ops"]}
        self._copies: dict[fx.Node, fx.Node] = {}
        self._codes: dict[fx.Node, Codes] = {}
        self._requantized: dict[tuple[fx.Node, str], Codes] = {}
        self._rewritten: dict[str, fx.Node] = {}
        # The constants that take a rewrite in, by their op's result and their place in it.
        self._folded: dict[str, dict[int, Array]] = {}

    def fold(self, rewrite: Entry, layers: Mapping[str, Layer]) -> None:
        for i, fold in enumerate(rewrite["folds"]):
            if fold["output"] not in layers:
                name = fold["tensor"]
                values = fold_rewrite(name, self._source.model.constants[name], rewrite, i > 0)
                self._folded.setdefault(fold["output"], {})[fold["input"]] = values

    def _read(self, node: fx.Node) -> fx.Node:
        codes = self._codes.get(node)
        return self._builder.dequantize(codes) if codes else self._copies[node]

    def _round(self, x: fx.Node, entry: Entry, key: fx.Node) -> fx.Node:
        """One cast serves all the operands that want the tensor `key` in this type."""
        if (key, entry["type"]) not in self._requantized:
            self._requantized[key, entry["type"]] = self._builder.quantize(x, entry)
        return self._builder.dequantize(self._requantized[key, entry["type"]])

    def _is_integer(self, result: str) -> bool:
        """Of an op that is not rebuilt as a layer."""
        if result not in self._ops or result in self._in_float:
            return False
        op, model = self._ops[result], self._source.model
        constants = [name for name in op["inputs"] if not name or model.values_of(name) is not None]
        if op["op"] in PRODUCTS and constants:
            return False
        operands = set(op["inputs"]).difference(constants)
        return all(name in self._source.nodes or name not in self._typed for name in operands)

    def _stored(self, name: str, reader: str) -> fx.Node | None:
        """A constant as codes, if it has a type where this op reads it."""
        entry = self._uses.get((reader, name)) or self._typed.get(name)
        if not entry or (values := self._source.model.values_of(name)) is None:
            return None
        applied = apply(name, values, entry)
        return self._builder.stored(applied["codes"], applied["scales"], entry, entry["axis"])

    def _operand(self, node: fx.Node, reader: str) -> fx.Node:
        name = self._names.get(node, "")
        if not self._is_integer(reader):
            return self._read(node)
        if stored := self._stored(name, reader):
            return stored
        use = self._uses.get((reader, name))
        return self._round(self._read(node), use, node) if use else self._read(node)

    def _layer(self, layer: Layer, applied: Mapping[str, Any]) -> fx.Node:
        builder, node = self._builder, self._source.nodes[layer.input]
        product = Product(builder, layer, dict(applied), self._source.model.values_of(layer.bias))
        x = read = self._read(node)
        if layer.rewrite and (x := product.rewrite(x)) is not read:
            x = self._rewritten.setdefault(layer.input, x)
        x = product.pad(x)
        if layer.is_dynamic and layer.input_entry:
            x = builder.round_rows(x)
        elif layer.input_entry and (x is not read or (layer.output, layer.input) in self._uses):
            x = self._round(x, layer.input_entry, node if x is read else x)
        return product.multiply(x, self._read(node))

    def _copy_op(self, node: fx.Node, name: str) -> fx.Node:
        builder = self._builder
        # An op with several results has the name of the first.
        parts = [user for user in node.users if user.target is operator.getitem]
        reader = name or next((self._names.get(part, "") for part in parts), "")
        given, kwargs = fx.map_arg((node.args, node.kwargs), lambda x: self._operand(x, reader))
        args: list[Any] = list(given)
        for i, values in self._folded.pop(reader, {}).items():
            if node.target not in _TAKE_REWRITES or kwargs.get("alpha", 1) != 1:
                raise InvalidError(f'"{reader}" cannot take in a rewrite; {_WITHOUT_REWRITES}')
            place = i + (node.target is aten.layer_norm.default)
            args += [None] * (place + 1 - len(args))
            args[place] = builder.constant(values)
        target = _STAND_INS.get(node.target, node.target)
        # A number in the model's code has no node, and an integer kernel needs its codes.
        has_number = target in _TAKE_NUMBERS and isinstance(args[1], float)
        is_due = has_number and self._is_integer(reader)
        if is_due and (stored := self._stored(self._ops[reader]["inputs"][1], reader)):
            # ONNX's constant has taken in any `alpha`.
            args[1], kwargs = stored, {k: v for k, v in kwargs.items() if k != "alpha"}
        # ExecuTorch fails at a pool whose stride is left to be that of its kernel.
        if target in (aten.max_pool2d.default, aten.avg_pool2d.default) and not any(args[2:3]):
            args[2:3] = args[1:2]
        copy = builder.graph.create_node(node.op, target, tuple(args), kwargs, node.name)
        if self._is_integer(reader):
            copy.meta[KERNEL] = self._ops[reader]["op"]
            copy.meta[BROADCASTS] = len({_shape_of(operand) for operand in node.args[:2]}) > 1
        return copy

    def _passes_on(self, name: str) -> fx.Node | None:
        """The operand of an op that changes nothing, such as a Relu whose work a cast has done."""
        op = self._ops.get(name)
        if not op or (op["outputs"][0], op["inputs"][0]) in self._uses:
            return None
        node = self._source.nodes.get(op["inputs"][0])
        is_fused = self._typed.get(op["inputs"][0], {}).get("fused")
        return node if is_fused or op["op"] == "Identity" else None

    def write(self, layers: Mapping[str, Layer], applied: Mapping[str, Any]) -> fx.GraphModule:
        builder, module = self._builder, self._source.module
        for node in module.graph.nodes:
            name = self._names.get(node, "")
            entry, values = self._typed.get(name), self._source.model.values_of(name)
            if node.op == "get_attr":
                copy, entry = builder.attribute(operator.attrgetter(node.target)(module)), None
            elif values is not None:
                copy, entry = builder.constant(values, node.meta["val"].dtype), None
            elif name in layers:
                copy = self._layer(layers[name], applied[name])
            elif operand := self._passes_on(name):
                copy, codes = self._read(operand), self._codes.get(operand)
                if codes and entry and entry["type"] == self._typed[self._names[operand]]["type"]:
                    self._codes[node] = codes
            else:
                copy = self._copy_op(node, name)
            self._copies[node] = copy
            if entry and node not in self._codes:
                self._codes[node] = builder.quantize(copy, entry)
        if self._folded:
            raise InvalidError(
                f'"{min(self._folded)}" cannot take in a rewrite; {_WITHOUT_REWRITES}'
            )
        builder.graph.set_codegen(module.graph._codegen)
        return builder.finish()


def write(
    source: Source, graph: Graph, solution: Solution, rounder: Rounder, storages: Collection[str]
) -> fx.GraphModule:
    """Raises InvalidError if a tensor has a storage other than those."""
    layers = source.layers_of(graph, solution)
    _require_types(solution, graph, storages)
    writer = _Writer(source, graph, solution)
    for rewrite in solution.get("rewrites", ()):
        writer.fold(rewrite, layers)
    return writer.write(layers, rounder.round(layers, dict.fromkeys(layers, "f32")))
