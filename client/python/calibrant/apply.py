"""Hands a solution's layers to the C code that rounds them. It chooses nothing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calibrant import _native
from calibrant.errors import InvalidError
from calibrant.solver import Graph, Solution, pairs
from calibrant.types import QuantizedType

Array = NDArray[Any]
Entry = Mapping[str, Any]
Applied = dict[str, Any]


def is_float(entry: Entry | None) -> bool:
    """Whether its codes are the bits of small floats."""
    return bool(entry and entry["storage"].startswith("f"))


def _cast(name: str, values: Array, entry: Entry) -> Applied:
    if not np.isfinite(values).all():
        raise InvalidError(f'weight "{name}": it holds NaN or infinities')
    type_ = QuantizedType.parse(entry["type"])
    codes = type_.quantize(np.asarray(values, np.float32))
    weight = np.asarray(type_.dequantize(codes), np.float32)
    return {"codes": codes, "scales": pairs(entry)[0], "weight": weight, "bias": None}


def apply(name: str, values: Array, entry: Entry | None, **settings: Any) -> Applied:
    """The `codes` and `scales` of a constant, and what else the settings ask for."""
    if entry and is_float(entry):
        return _cast(name, values, entry)
    if entry and "in_axis" not in settings and (pair_axes := entry.get("pair_axes")):
        # A weight that is no layer's: a stack of matrices, a vector, or a table.
        others = [axis for axis in range(values.ndim) if axis not in pair_axes]
        settings |= {"out_axis": max(others, default=None), "in_axis": pair_axes[-1]}
    elif entry and "in_axis" not in settings and "rounding" in entry:
        settings |= {"out_axis": 0, "in_axis": 1}
    try:
        return _native.apply(values, type=entry, **settings)
    except InvalidError as error:
        raise InvalidError(f'weight "{name}": {error}') from None


def token_weights(squares: ArrayLike) -> NDArray[np.float32]:
    """Each token's weight in a Gram matrix, from its squared gradient at the layer's result."""
    weights = np.array(squares, np.float32, order="C")
    _native.weigh_tokens(weights)
    return weights


def _matrix(values: ArrayLike) -> NDArray[np.float32]:
    matrix = np.ascontiguousarray(values, np.float32)
    if matrix.ndim != 2:
        raise InvalidError(f"expected a matrix, found the shape {matrix.shape}")
    return matrix


def _fitting(
    values: ArrayLike | None, name: str, shape: tuple[int, ...]
) -> NDArray[np.float32] | None:
    if values is not None and np.shape(values) != shape:
        raise InvalidError(f"its {name} has the shape {np.shape(values)}, and needs {shape}")
    return None if values is None else _matrix(values)


class Factor:
    """The Gram matrix of so many tokens, or its diagonal, for the layers that read them. It is not
    copied, and is factored at its first use with each size of block."""

    def __init__(self, gram: ArrayLike, tokens: float) -> None:
        self._gram, self._tokens = np.ascontiguousarray(gram, np.float32), tokens
        self._factors: dict[int, object] = {}
        if self._gram.shape[1:] not in ((), (len(self._gram),)):
            raise InvalidError(f"a Gram matrix is square, and this has the shape {np.shape(gram)}")

    def for_format(self, format_: str) -> object:
        if (block := _native.format_block(format_)) not in self._factors:
            gram = self._gram, self._gram.ndim == 1, len(self._gram), self._tokens
            self._factors[block] = _native.factor_new(*gram, format_)
        return self._factors[block]


def round_weight(
    name: str,
    weight: ArrayLike,
    format_: str,
    *,
    factor: Factor | None = None,
    drift: ArrayLike | None = None,
    chance: ArrayLike | None = None,
    fisher: ArrayLike | None = None,
    expressed: str = "f32",
    global_scale: float | None = None,
) -> Applied:
    """The `codes` and `scales` of a matrix with a row for each output channel, the `weight` that
    they stand for, and the `noise` that is left. docs/rounding.md has the method."""
    try:
        matrix = _matrix(weight)
        n_rows, width = matrix.shape
        n_chance_rows = 0 if chance is None else len(_matrix(chance))
        return _native.round_blocks(
            matrix,
            n_rows,
            width,
            format_,
            expressed,
            global_scale or 0,
            factor and factor.for_format(format_),
            _fitting(drift, "drift", matrix.shape),
            _fitting(chance, "chance", (n_chance_rows, width)),
            n_chance_rows,
            _fitting(fisher, "Fisher matrix", (n_rows, _native.FISHER_BLOCK)),
        )
    except InvalidError as error:
        raise InvalidError(f'weight "{name}": {error}') from None


def _same_pads(kernel: tuple[int, ...], attributes: Entry) -> list[int]:
    """Those of ONNX's `auto_pad` at a stride of 1. At a wider one they give as many patches, which
    may lie a little aside."""
    dilations = attributes.get("dilations", [1] * len(kernel))
    totals = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    less, more = [n // 2 for n in totals], [n - n // 2 for n in totals]
    return less + more if attributes["auto_pad"] == "SAME_UPPER" else more + less


class Layer:
    """A product of an activation and a weight, with all that the solution says of it."""

    def __init__(
        self, solved: Entry, op: Entry, entries: list[Entry | None], in_float: bool
    ) -> None:
        self.in_float = in_float
        self.output: str = solved["output"]
        self.input, self.weight, self.bias = [*op["inputs"], ""][:3]
        self.input_entry, self.weight_entry, self.bias_entry = entries
        self.rewrite: Entry = {}  # of its input
        self.result_rewrite: Entry = {}
        self._solved, self.op = solved, op
        if not self.bias and self.input_entry and "bias" in solved and self.weight_entry:
            # For the bias that correcting gives it.
            self.bias_entry = {**solved["bias"], "axis": 0, "scales": [], "zero_points": []}

    @property
    def channel_axis(self) -> int:
        return int(self._solved["channel_axis"])

    @property
    def settings(self) -> Any:
        """All that bears on what `apply` gives."""
        entries = (self.input_entry, self.weight_entry, self.bias_entry)
        types = [entry and (entry.get("type"), entry.get("rounding")) for entry in entries]
        return types, self._solved, self.rewrite, self.result_rewrite

    @property
    def is_changed(self) -> bool:
        """Whether its bias is made here, and is no longer the model's."""
        return bool("means" in self._solved or self.rewrite or self.result_rewrite)

    @property
    def is_dynamic(self) -> bool:
        """Whether its kernel takes floats, and finds their scales as it runs."""
        return bool(self._solved.get("dynamic"))

    @property
    def is_compensated(self) -> bool:
        return (self.weight_entry or {}).get("rounding") == "compensated"

    @property
    def format(self) -> str | None:
        """That of a weight whose scales are found as it is rounded."""
        return (self.weight_entry or {}).get("format")

    def reading(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """How the layer reads its input. Layers that agree in this can share `inputs`."""
        attributes = self.op.get("attrs", {})
        entry = None if self.is_dynamic or is_float(self.input_entry) else self.input_entry
        transposed = len(shape) > 2 and self._solved["out_axis"] == 1
        if str(attributes.get("auto_pad")).startswith("SAME") and not transposed:
            attributes = {**attributes, "pads": _same_pads(shape[2:], attributes)}
        return {
            "groups": self._solved["groups"],
            "transposed": transposed,
            **{key: attributes.get(key, ()) for key in ("strides", "dilations", "pads")},
            "in_scales": self.rewrite.get("scales"),
            "in_shifts": self.rewrite.get("shifts"),
            "float_channels": self.rewrite.get("float_channels", ()),
            "input_type": entry if entry and len(entry["scales"]) == 1 else None,
        }

    def open_inputs(self, shape: tuple[int, ...]) -> _native.Inputs:
        """What is to be kept of the batches, for a weight of this shape."""
        in_axis, groups = self._solved["in_axis"], self._solved["groups"]
        return _native.Inputs(
            shape[in_axis] * (groups if in_axis else 1),
            self._solved["channel_axis"],
            kernel=shape[2:],
            gram=self.is_compensated,
            **self.reading(shape),
        )

    def turned(self, matrix: Array) -> Array:
        """From the weight's layout to a row for each output channel, or back."""
        return matrix.T if self._solved["out_axis"] else matrix

    def round_blocks(
        self, weight: Array, bias: Array | None, means: ArrayLike | None, **settings: Any
    ) -> Applied:
        """For a weight with a format. The bias takes back the error at the inputs' `means`."""
        assert self.format
        rows = self.turned(weight)
        rounded = round_weight(self.weight, rows, self.format, **settings)
        if bias is not None and means is not None:
            bias = bias.reshape(-1) + (rows - rounded["weight"]) @ np.asarray(means, np.float32)
        arrays = {key: self.turned(array) for key, array in rounded.items() if key != "noise"}
        return arrays | {"bias": bias, "bias_codes": None}

    def apply(
        self,
        weight: Array,
        bias: Array | None,
        inputs: _native.Inputs | None = None,
        **settings: Any,
    ) -> Applied:
        entry = self.weight_entry
        if self.format:
            expressed = settings.get("expressed", "f32")
            return self.round_blocks(weight, bias, self._solved.get("means"), expressed=expressed)
        if entry and self.is_compensated and inputs is None:
            entry = {**entry, "rounding": "balanced"}
        settings["accumulator_bits"] = self._solved.get("accumulator_bits", 0)
        if self.is_changed:
            settings |= {
                "bias": None if bias is None else bias.reshape(-1),
                "bias_type": self.bias_entry,
                "means": self._solved.get("means"),
                "float_bias": "bias" not in self._solved,
                "out_scales": self.result_rewrite.get("scales"),
                "out_shifts": self.result_rewrite.get("shifts"),
            }
        axes = {key: self._solved[key] for key in ("out_axis", "in_axis")}
        reading = self.reading(weight.shape)
        return apply(self.weight, weight, entry, inputs=inputs, **axes, **reading, **settings)


def layers_of(graph: Graph, solution: Solution) -> dict[str, Layer]:
    """By their results, in the graph's order."""
    if "bits_per_weight" in solution.get("predicted", ()):
        raise InvalidError(
            f"the target {solution['target']} is written by calibrant.llm.quantize and "
            "calibrant-llm; for 4-bit weights in an ONNX model, use int4-weights"
        )
    uses = {(use["output"], use["input"]): use for use in solution["uses"]}
    solved = {layer["output"]: layer for layer in solution.get("layers", ())}
    in_float = {op["output"] for op in solution["float_ops"]}

    def entry_of(op: Entry, i: int) -> Entry | None:
        if not any(op["inputs"][i : i + 1]) or (i == 0 and op["outputs"][0] in in_float):
            return None
        entry = uses.get((op["outputs"][0], i), solution["tensors"][op["inputs"][i]])
        return entry if entry["scheme"] else None

    layers = {
        result: Layer(solved[result], op, [entry_of(op, i) for i in range(3)], result in in_float)
        for op in graph["ops"]
        if (result := op["outputs"][0]) in solved
    }
    for rewrite in solution.get("rewrites", ()):
        for result in rewrite["layers"]:
            layers[result].rewrite = rewrite
        for fold in rewrite["folds"]:
            if fold["output"] in layers:
                layers[fold["output"]].result_rewrite = rewrite
    return layers


def fold_rewrite(name: str, values: Array, rewrite: Entry, is_added: bool) -> Array:
    """A norm's scale, or what is added after it, once it gives the rewritten channels."""
    flat = values.reshape(-1)
    shifts = rewrite.get("shifts") if is_added else None
    applied = apply(
        name, flat, None, out_axis=0, bias=flat, out_scales=rewrite["scales"], out_shifts=shifts
    )
    return np.asarray(applied["bias"], values.dtype).reshape(values.shape)
