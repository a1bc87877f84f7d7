"""Rounds a model's layers, with the batches that they read where those are at hand."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from calibrant._masks import unpadded
from calibrant._native import Inputs
from calibrant.apply import Applied, Layer
from calibrant.onnx.batches import Batches
from calibrant.onnx.blocks import round_in_turn
from calibrant.onnx.model import Array, Model
from calibrant.onnx.session import Providers, Session

# Layers whose inputs take more than this together are rounded in several passes over the batches.
_INPUT_BYTES = 2**29
# A layer gains little from more rows than this, which are its input's values over its channels.
_ENOUGH_ROWS = 4096

Group = tuple[Inputs, list[Layer]]


class Rounder:
    """Remembers what it has rounded, as solving again leaves most layers as they were."""

    def __init__(self, model: Model, feeds: Batches | None, providers: Providers) -> None:
        self._model, self._feeds, self._providers = model, feeds, providers
        self._known: dict[str, tuple[Any, Applied]] = {}

    def _weight_of(self, layer: Layer) -> Array:
        weight = self._model.values_of(layer.weight)
        assert weight is not None
        return weight

    def _round(self, layer: Layer, inputs: Inputs | None, expressed: str) -> None:
        bias = self._model.values_of(layer.bias)
        applied = layer.apply(self._weight_of(layer), bias, inputs, expressed=expressed)
        self._known[layer.output] = layer.settings, applied

    def _group(self, layers: Sequence[Layer]) -> Iterator[list[Group]]:
        """Layers that read one input in one way share what is kept of it."""
        shared: dict[str, list[Layer]] = {}
        for layer in layers:
            shape = self._weight_of(layer).shape
            key = repr((layer.input, layer.is_compensated, shape[2:], layer.reading(shape)))
            shared.setdefault(key, []).append(layer)
        groups: list[Group] = []
        for members in shared.values():
            inputs = members[0].open_inputs(self._weight_of(members[0]).shape)
            if groups and sum(other.bytes for other, _ in groups) + inputs.bytes > _INPUT_BYTES:
                yield groups
                groups = []
            groups.append((inputs, members))
        yield groups

    def _fill(self, groups: Sequence[Group]) -> list[bool]:
        """Gives whether each got any rows: an expert that few tokens reach may get none."""
        names = {members[0].input: None for _, members in groups}
        session = Session(self._model.up_to(names), names, self._providers)
        rows: list[float] = [0] * len(groups)
        for feed in self._feeds or ():
            values = session.run(feed)
            for i, (inputs, (layer, *_)) in enumerate(groups):
                x = unpadded(values[layer.input], feed, layer.channel_axis)
                inputs.add(np.nan_to_num(x, posinf=0, neginf=0) if not np.isfinite(x.sum()) else x)
                rows[i] += x.size / x.shape[layer.channel_axis]
            # A classifier's head sees one row an image, and is not to hold up all the others.
            if np.median(rows) >= _ENOUGH_ROWS:
                break
        return [n > 0 for n in rows]

    def round(
        self, layers: Mapping[str, Layer], expressed: Mapping[str, str]
    ) -> dict[str, Applied]:
        """`expressed` has the float type of each layer's scales."""
        stale = [
            layer
            for name, layer in layers.items()
            if name not in self._known or self._known[name][0] != layer.settings
        ]
        fitted = [layer for layer in stale if self._feeds and layer.is_compensated]
        for layer in stale:
            if layer not in fitted:
                self._round(layer, None, expressed[layer.output])
        if self._feeds and any(layer.format for layer in fitted):
            # Each depends on how all those before it were rounded.
            blocked = [layer for layer in layers.values() if layer.format]
            rounded = round_in_turn(self._model, blocked, self._feeds, expressed, self._providers)
            self._known |= {layer.output: (layer.settings, applied) for layer, applied in rounded}
        fitted = [layer for layer in fitted if not layer.format]
        for groups in self._group(fitted) if fitted else ():
            filled = self._fill(groups)
            while groups:
                (inputs, members), has_rows = groups.pop(), filled.pop()
                for layer in members:
                    self._round(layer, inputs if has_rows else None, expressed[layer.output])
        return {name: self._known[name][1] for name in layers}
