"""A rounded layer, and the rewrite of its input, as ATen's ops."""

from typing import Any

import numpy as np
import torch
from torch import fx

from calibrant.apply import Applied, Array, Layer
from calibrant.pt2e.builder import KERNEL, Builder

aten = torch.ops.aten


class Product:
    def __init__(self, builder: Builder, layer: Layer, applied: Applied, bias: Array | None):
        """`bias` is the float model's."""
        self._builder, self._layer, self._applied = builder, layer, applied
        self._attributes = layer.op.get("attrs", {})
        self._shape = applied["codes" if layer.weight_entry else "weight"].shape
        self._is_matrix = layer.op["op"] in ("Gemm", "MatMul")
        # PyTorch's matrices have a row for each output.
        self._is_flipped = self._is_matrix and not self._attributes.get("transB")
        self._bias = applied["bias"] if layer.is_changed else bias

    def _by_channel(self, values: Any) -> fx.Node:
        return self._builder.constant(np.reshape(values, [-1] + [1] * (len(self._shape) - 2)))

    def rewrite(self, x: fx.Node) -> fx.Node:
        """x', as far as the ops before have not made it."""
        rewrite, call = self._layer.rewrite, self._builder.call
        is_due = "scales" in rewrite and not rewrite["folds"]
        # A dynamic kernel has no ends at which the float channels would be cut off.
        hidden = rewrite.get("float_channels", []) if self._layer.is_dynamic else []
        if is_due and "shifts" in rewrite:
            x = call(aten.sub.Tensor, x, self._by_channel(rewrite["shifts"]))
        if is_due or hidden:
            n_inputs = self._shape[not self._is_flipped]
            factors = 1 / np.array(rewrite["scales"] if is_due else [1] * n_inputs, np.float32)
            factors[hidden] = 0
            x = call(aten.mul.Tensor, x, self._by_channel(factors))
        return x

    def _laid_out(self, weight: Array) -> Array:
        return weight.T if self._is_flipped else weight

    def _floats(self, weight: Array) -> fx.Node:
        return self._builder.constant(self._laid_out(weight) * self._attributes.get("alpha", 1))

    def _weight(self) -> fx.Node:
        if not (entry := self._layer.weight_entry):
            return self._floats(self._applied["weight"])
        axis = 0 if self._is_flipped and entry["axis"] is not None else entry["axis"]
        codes = self._laid_out(self._applied["codes"])
        return self._builder.stored(codes, self._applied["scales"], entry, axis)

    def _pads(self) -> tuple[list[int], list[int]]:
        n = len(self._shape) - 2
        pads = [*self._layer.reading(self._shape)["pads"]] or [0] * 2 * n
        return pads[:n], pads[n:]

    def pad(self, x: fx.Node) -> fx.Node:
        """By as much as a convolution pads more at one end, which ATen's cannot."""
        sides = [(a - min(a, b), b - min(a, b)) for a, b in zip(*self._pads(), strict=True)]
        amounts = [amount for side in reversed(sides) for amount in side]
        return self._builder.call(aten.constant_pad_nd.default, x, amounts) if any(amounts) else x

    def _multiply(self, x: fx.Node, weight: fx.Node, bias: fx.Node | None) -> fx.Node:
        if self._is_matrix:
            return self._builder.call(aten.linear.default, x, weight, bias)
        n, get = len(self._shape) - 2, self._attributes.get
        geometry = (
            get("strides", [1] * n),
            list(map(min, *self._pads())),
            get("dilations", [1] * n),
            self._layer.op["op"] == "ConvTranspose",
            get("output_padding", [0] * n),
            get("group", 1),
        )
        return self._builder.call(aten.convolution.default, x, weight, bias, *geometry)

    def multiply(self, rounded: fx.Node, x: fx.Node) -> fx.Node:
        """The float channels keep their values through the rewrite, so they come from x itself."""
        builder, bias = self._builder, None
        if self._bias is not None:
            bias = builder.constant(self._bias.reshape(-1) * self._attributes.get("beta", 1))
        y = self._multiply(rounded, self._weight(), bias)
        if self._layer.input_entry and not self._layer.is_dynamic:
            y.meta[KERNEL] = self._layer.op["op"]
        if channels := self._layer.rewrite.get("float_channels"):
            indices = builder.constant(channels, torch.int64)
            x = builder.call(aten.index_select.default, x, self._layer.channel_axis, indices)
            beside = self._multiply(self.pad(x), self._floats(self._applied["float_weights"]), None)
            y = builder.call(aten.add.Tensor, y, beside)
        return y
