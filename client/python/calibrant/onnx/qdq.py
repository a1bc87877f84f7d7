"""Puts a solution into a model as QuantizeLinear and DequantizeLinear nodes.

A quantized result's name passes to its DequantizeLinear, so readers and outputs stay as they are.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from calibrant import InvalidError, Solution, pairs
from calibrant.apply import Applied, Entry, apply, is_float
from calibrant.onnx.graph import FLOATS, Graph, find_linear_layers
from calibrant.onnx.model import Array, Model

_CONTAINERS = {
    "i4": TensorProto.INT4,
    "u4": TensorProto.UINT4,
    "i8": TensorProto.INT8,
    "u8": TensorProto.UINT8,
    "i16": TensorProto.INT16,
    "u16": TensorProto.UINT16,
    "i32": TensorProto.INT32,
    "f8E4M3FN": TensorProto.FLOAT8E4M3FN,
}
_EXPRESSED = {name: helper.tensor_dtype_to_np_dtype(code) for code, name in FLOATS.items()}


class Writer:
    """`uses` has the operands with a type of their own, by their node's first result and place.

    Its model must be a copy, with its views made constants.
    """

    def __init__(self, model: Model, graph: Graph, solution: Solution) -> None:
        self.model = model
        self.tensors = dict(graph["tensors"])
        self.nodes: list[onnx.NodeProto] = []
        # What plain rounding made of each constant: the names of its codes and their parameters.
        self.plain: list[tuple[str, list[str], dict[str, Any]]] = []
        self.read_in_float: set[str] = set()  # the dequantized weights of float ops
        self.weight_only: set[str] = set()  # and those of quantized ops that read floats
        self._matrices: set[str] = set()  # all dequantized constants of two axes
        self._inputs = graph["inputs"]
        self._is_wide = solution.get("widens_halves", False)
        self._copies: dict[tuple[str, str], str] = {}
        self._typed = {name: e for name, e in solution["tensors"].items() if e["scheme"]}
        entries = [*self._typed.items(), *((use["tensor"], use) for use in solution["uses"])]
        model.raise_opset(max((self._least_opset(*pair) for pair in entries), default=13))
        self.pending = list(model.graph.node)
        self.uses: dict[str, dict[int, Entry]] = defaultdict(dict)
        layers = find_linear_layers(model)
        for use in solution["uses"]:
            result, i = use["output"], use["input"]
            if result in layers:
                product, bias = layers[result]
                result, i = (result, bias) if i == 2 else (product.output[0], i)
            self.uses[result][i] = use

    def container(self, name: str, entry: Entry) -> str:
        container: str = entry["storage"]
        if not is_float(entry):
            sign, bits = container[0], int(container[1:])
            widths = (4, 8, 16, 32) if name in self.model.constants else (8, 16)
            container = next((f"{sign}{width}" for width in widths if bits <= width), "")
        if container not in _CONTAINERS or self.dtype(name) == "f64":
            raise InvalidError(
                f'tensor "{name}": ONNX cannot quantize {self.dtype(name)} to {entry["storage"]} '
                "there; change its type, or leave it in float, by an override"
            )
        return container

    def dtype(self, name: str) -> str:
        dtype = str(self.tensors[name].get("dtype", "f32"))
        return "f32" if self._is_wide and dtype in ("f16", "bf16") else dtype

    def float_of(self, name: str) -> np.dtype[Any]:
        return _EXPRESSED[self.dtype(name)]

    def _least_opset(self, name: str, entry: Entry) -> int:
        if entry.get("blocks") or self.container(name, entry)[1:] in ("4", "16"):
            return 21
        return 13 if self.dtype(name) == "f32" and not is_float(entry) else 19

    def _stored_dtype(self, name: str, entry: Entry) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(_CONTAINERS[self.container(name, entry)])

    def _add(self, kind: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _parameters(
        self, name: str, entry: Entry, found: Applied | None = None
    ) -> tuple[list[str], dict[str, int]]:
        """The operands and attributes that Q and DQ share."""
        scales, zero_points = pairs(entry)
        if found and not scales.size:
            scales = found["scales"] if "block_size" in entry else found["scales"].reshape(-1)
            zero_points = found.get("zero_points", np.zeros(scales.shape, np.int64))
        columns: list[Array] = [
            scales.astype(self.float_of(name)),
            zero_points.astype(self._stored_dtype(name, entry)),
        ]
        attributes = {} if entry["axis"] is None else {"axis": entry["axis"]}
        if "block_size" in entry:
            attributes = {"axis": 1 - entry["axis"], "block_size": entry["block_size"]}
        elif entry.get("blocks"):
            # ONNX has blocks along one axis, and a scale for each index of the others.
            axis, size = max(entry["blocks"], key=lambda block: block[1])
            shape = list(self.tensors[name]["shape"])
            shape[axis] = entry["scales_shape"][axis]
            columns = [np.broadcast_to(c.reshape(entry["scales_shape"]), shape) for c in columns]
            attributes = {"axis": axis, "block_size": size}
        elif not attributes:
            columns = [column.reshape(()) for column in columns]
        wishes = (f"{name}.scale", f"{name}.zero_point")
        return list(map(self.model.add_constant, wishes, columns)), attributes

    def _clip(self, name: str, entry: Entry, stored: str) -> str:
        """QuantizeLinear saturates only at its container's ends. Clipping the integers, not the
        floats, is exact and leaves the ops on both sides free to fuse."""
        dtype = self._stored_dtype(name, entry)
        if is_float(entry) or list(entry["bounds"]) == [np.iinfo(dtype).min, np.iinfo(dtype).max]:
            return stored
        fresh = self.model.fresh_name
        narrow = dtype.itemsize == 1  # ONNX Runtime has no Clip for 16 bits
        if not narrow:
            stored = self._add("Cast", [stored], fresh(f"{name}.wide"), to=TensorProto.INT32)
        ends = [
            self.model.add_constant(f"{name}.bound", np.array(end, dtype if narrow else np.int32))
            for end in entry["bounds"]
        ]
        stored = self._add("Clip", [stored, *ends], fresh(f"{name}.clipped"))
        to = helper.np_dtype_to_tensor_dtype(dtype)
        return stored if narrow else self._add("Cast", [stored], fresh(f"{name}.narrow"), to=to)

    def stored(self, name: str, entry: Entry, applied: Applied, like: str) -> str:
        """A constant's codes, dequantized to the float type of the tensor `like`."""
        codes = applied["codes"]
        self.tensors.setdefault(name, {"dtype": self.dtype(like)})
        stored = self.model.add_constant(f"{name}.quantized", codes)
        self.model.constants.setdefault(name, codes)  # a new bias, which `container` asks about
        dtype = self._stored_dtype(name, entry)
        self.model.constants[stored] = (
            codes.view(dtype) if is_float(entry) else codes.astype(dtype, copy=False)
        )
        parameters, attributes = self._parameters(name, entry, applied)
        if (
            entry.get("type")
            and entry["scales"]
            and "rounding" not in entry
            and codes.itemsize == 1
        ):
            self.plain.append((stored, [name, *parameters], attributes))
        output = self.model.fresh_name(f"{name}.dequantized")
        if codes.ndim == 2:
            self._matrices.add(output)
        return self._add("DequantizeLinear", [stored, *parameters], output, **attributes)

    def _round_trip(self, name: str, entry: Entry, source: str, output: str) -> str:
        """Makes `output` the values of `source` in the type that `entry` gives tensor `name`."""
        parameters, attributes = self._parameters(name, entry)
        stored = self.model.fresh_name(f"{name}.quantized")
        self._add("QuantizeLinear", [source, *parameters], stored, **attributes)
        stored = self._clip(name, entry, stored)
        return self._add("DequantizeLinear", [stored, *parameters], output, **attributes)

    def _copy(self, name: str, entry: Entry, source: str) -> str:
        """One quantized copy serves all the operands that want the tensor in this type."""
        key = (name, entry["type"])
        if key in self._copies:
            return self._copies[key]
        if name in self.model.constants:
            applied = apply(name, self.model.constants[name], entry, expressed=self.dtype(name))
            copy = self.stored(name, entry, applied, name)
        else:
            copy = self._round_trip(
                name, entry, source, self.model.fresh_name(f"{name}.dequantized")
            )
        return self._copies.setdefault(key, copy)

    def finish(self) -> None:
        """Follows "Placing Q and DQ" in docs/solver.md."""
        model, typed = self.model, self._typed
        given = {
            name
            for name in (*self._inputs, *model.constants)
            if name in typed and (name in model.constants or not typed[name].get("fused"))
        }
        # Tensors whose Relu or Clip is dropped, as the next Q does its work, and what that Q reads.
        unrounded = {name: name for name in self._inputs if typed.get(name, {}).get("fused")}
        for node in self.pending:
            own = self.uses[next(filter(None, node.output))]
            reads_floats = node.op_type in ("Gemm", "MatMul") and not (
                node.input[0] in typed or 0 in own
            )
            for i, name in enumerate(node.input):
                source = name
                if name in given and not (name in model.constants and i in own):
                    source = self._copy(name, typed[name], name)
                node.input[i] = self._copy(name, own[i], source) if i in own else source
            if (
                reads_floats
                and node.input[1] in self._matrices
                and node.input[1] not in self.read_in_float
            ):
                self.weight_only.add(node.input[1])
            sources = {}
            if node.input and node.input[0] in unrounded:
                sources[node.output[0]] = unrounded[node.input[0]]
            else:
                self.nodes.append(node)
                for i, name in enumerate(node.output):
                    if name in typed:
                        sources[name] = node.output[i] = model.fresh_name(f"{name}.float")
            for name, source in sources.items():
                if typed[name].get("fused"):
                    unrounded[name] = source
                else:
                    self._round_trip(name, typed[name], source, name)
        model.set_nodes(self.nodes)
