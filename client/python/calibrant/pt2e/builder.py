"""Builds a graph of ATen's ops and PT2E's casts, with its constants."""

import operator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # It defines the casts.
from torch import Tensor, fx

from calibrant.apply import Array, Entry

CASTS = torch.ops.quantized_decomposed
# The key of a node's `meta` that marks an op as an integer kernel, and holds its kind.
KERNEL = "calibrant_kernel"
# The key that says whether such an op's two operands differ in shape.
BROADCASTS = "calibrant_broadcasts"
_DTYPES = {"i8": torch.int8, "i16": torch.int16}


class Codes(NamedTuple):
    """A quantized activation, and the arguments that its two casts share."""

    node: fx.Node
    arguments: tuple[Any, ...]


class Builder:
    def __init__(self) -> None:
        self.graph = fx.Graph()
        self._attributes: dict[str, Any] = {}

    def call(self, op: Any, *args: Any, **kwargs: Any) -> fx.Node:
        return self.graph.call_function(op, args, kwargs)

    def attribute(self, value: Any) -> fx.Node:
        """A tensor, or the module of a branch."""
        self._attributes[name := f"constant_{len(self._attributes)}"] = value
        return self.graph.get_attr(name)

    def constant(self, values: Any, dtype: torch.dtype = torch.float32) -> fx.Node:
        return self.attribute(torch.from_numpy(np.array(values, order="C")).to(dtype))

    def quantize(self, x: fx.Node, entry: Entry) -> Codes:
        pair = entry["scales"][0], entry["zero_points"][0]
        arguments = (*pair, *entry["bounds"], _DTYPES[entry["storage"]])
        return Codes(self.call(CASTS.quantize_per_tensor.default, x, *arguments), arguments)

    def dequantize(self, codes: Codes) -> fx.Node:
        """Call it for each reader, as back ends take an op together with its casts."""
        return self.call(CASTS.dequantize_per_tensor.default, codes.node, *codes.arguments)

    def round_rows(self, x: fx.Node) -> fx.Node:
        """Each row with a scale and a zero point that are found as the model runs."""
        pair = self.call(CASTS.choose_qparams_per_token_asymmetric.default, x, torch.int8)
        arguments = (*(self.call(operator.getitem, pair, i) for i in (0, 1)), -128, 127, torch.int8)
        codes = self.call(CASTS.quantize_per_token.default, x, *arguments)
        return self.call(CASTS.dequantize_per_token.default, codes, *arguments, torch.float32)

    def stored(self, codes: Array, scales: Array, entry: Entry, axis: int | None) -> fx.Node:
        """The values of a constant's codes, whose `axis` has the scales if there are several."""
        dtype, scales = _DTYPES[entry["storage"]], scales.reshape(-1)
        zero_points = np.array(entry["zero_points"] or [0] * scales.size)
        if axis is None:
            kind, pair = "tensor", (float(scales[0]), int(zero_points[0]))
            arguments: tuple[Any, ...] = (*pair, *entry["bounds"], dtype)
        else:
            kind, columns = (
                "channel",
                (self.constant(scales), self.constant(zero_points, torch.int64)),
            )
            arguments = (*columns, axis, *entry["bounds"], dtype)
        node = self.constant(codes, dtype)
        return self.call(getattr(CASTS, f"dequantize_per_{kind}").default, node, *arguments)

    def finish(self) -> fx.GraphModule:
        """It has its own copy of each tensor that it reads, on the host."""
        self.graph.eliminate_dead_code()
        kept = {}
        for node in self.graph.find_nodes(op="get_attr"):
            value = self._attributes[str(node.target)]
            kept[node.target] = value.to("cpu", copy=True) if isinstance(value, Tensor) else value
        return fx.GraphModule(kept, self.graph).eval()
