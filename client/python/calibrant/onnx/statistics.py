"""Summaries of a model's weights, and of its activations on data."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from calibrant import Run, Summary, needs, solve
from calibrant._masks import mask_for, unpadded
from calibrant._stored import write_run
from calibrant.onnx.batches import Batches
from calibrant.onnx.choices import Choices
from calibrant.onnx.comparison import TensorError
from calibrant.onnx.fold import load
from calibrant.onnx.gradients import GradientError, Gradients, Output
from calibrant.onnx.graph import OTHER, Graph, describe, dtype_of, find_linear_layers
from calibrant.onnx.model import Array, Model, Source
from calibrant.onnx.padding import Summaries, spare_padding
from calibrant.onnx.session import Data, Providers, Session, each_batch
from calibrant.solver import ONNX_TARGET, Needs

Feed = dict[str, Array]

_MOST_KEPT, _MOST_HELD_OUT = 256, 8
# Backward passes are repeated while they have gone over fewer values than this.
_LEAST_PASSES, _MOST_PASSES, _GRADIENT_VALUES = 4, 64, 2**25


def summarize_weights(model: Model, graph: Graph, wanted: Needs) -> Summaries:
    weights = {}
    for name, options in wanted["weights"].items():
        if graph["tensors"][name].get("weight"):
            weights[name] = Summary(**options)
            weights[name].add(model.constants[name])
    return weights


class Calibration:
    """One pass over the data: its summaries, and a bounded number of its batches.

    With `holds_out`, every fourth batch goes to `held_out`, with the float model's outputs. It
    widens the ranges, but nothing is fitted to its channels.
    """

    def __init__(
        self,
        model: Model,
        graph: Graph,
        wanted: Needs,
        data: Data,
        *,
        holds_out: bool,
        progress: bool | None,
        providers: Providers,
    ) -> None:
        self._summaries: Summaries = {}
        self._padding: Summaries = {}
        self.fitted, self.held_out = Batches(_MOST_KEPT), Batches(_MOST_HELD_OUT)
        self.first = Batches(1)  # to check on, if none is held out
        self._model, self._graph, self._wanted = model, graph, wanted
        self._signals = {name: TensorError(name, "") for name in graph["outputs"]}
        untyped = [name for name, tensor in graph["tensors"].items() if "dtype" not in tensor]
        self.choices = Choices(graph)
        self._compared = [*graph["outputs"], *self.choices.judged]
        names = dict.fromkeys(
            [*untyped, *wanted["activations"], *self._compared, *self.choices.held]
        )
        self._session = Session(model, names, providers)
        self._values_seen = 0
        for i, batch in enumerate(each_batch(data, "Calibrating", progress)):
            self._observe(batch, may_hold_out=holds_out and i % 4 == 1)
        del self._session
        if wanted["gains"]:
            with suppress(GradientError):  # The solver then estimates the gains, and says so.
                self._measure_gains(providers)

    def _keep(self, feed: Feed, outputs: Feed, may_hold_out: bool) -> bool:
        """Gives whether the batch is held out."""
        self.first.offer((feed, outputs))
        if may_hold_out and self.held_out.offer((feed, outputs)):
            return True
        self.fitted.offer(feed)
        return False

    def _observe(self, batch: Any, may_hold_out: bool) -> None:
        values = self._session.run(batch)
        for name, array in values.items():
            dtype = dtype_of(array) if isinstance(array, np.ndarray) else OTHER
            self._graph["tensors"][name].setdefault("dtype", dtype)
        held = {name: values[name] for name in self.choices.held}
        values = {n: a for n, a in values.items() if self._graph["tensors"][n]["dtype"] != OTHER}
        outputs = {name: values[name] for name in self._signals if name in values}
        feed = self._session.read_feed(batch)
        compared = {name: values[name] for name in self._compared if name in values}
        is_held_out = self._keep(feed | held, compared, may_hold_out)
        for name, array in outputs.items() if len(self.fitted) <= _MOST_HELD_OUT else ():
            array = unpadded(array, feed)
            self._signals[name].add(array, array, self._wanted["outputs"][name]["centred"])
        gives_padding = any(mask_for(array, feed, -1) is not None for array in outputs.values())
        self._values_seen = sum(array.size for array in values.values())
        for name, options in self._wanted["activations"].items():
            if name in values:
                summary = Summary() if is_held_out else Summary(**options)
                array = values.pop(name)
                summary.add(
                    array, keep=(keep := mask_for(array, feed, options.get("moments_axis")))
                )
                self._summaries.setdefault(name, Summary()).merge(summary)
                if gives_padding and keep is not None and not keep.all():
                    (summary := Summary(**({} if is_held_out else options))).add(array, keep=~keep)
                    self._padding.setdefault(name, Summary()).merge(summary)

    def summarize(self, weights: Callable[[], Summaries], options: Mapping[str, Any]) -> Summaries:
        """For a solve with these options."""
        return spare_padding(
            self._summaries, self._padding, lambda s: solve(self._graph, s, weights(), **options)
        )

    def _measure_gains(self, providers: Providers) -> None:
        tensors = self._graph["tensors"]
        gains = {n: g for n, g in self._wanted["gains"].items() if tensors[n]["dtype"] != OTHER}
        # The solver's linear layer has the result of its Add, and its MatMul reads the input.
        products = {n: node.output[0] for n, (node, _) in find_linear_layers(self._model).items()}
        readers = {
            name: [products.get(n, n) for n in gain["through"]] if "through" in gain else None
            for name, gain in gains.items()
        }
        outputs = {
            name: Output(seen.signal / seen.count, self._wanted["outputs"][name]["centred"])
            for name, seen in self._signals.items()
            if seen.signal
        }
        gradients = Gradients(self._model, readers, outputs, providers)
        measured = {name: Summary() for name in gains}
        n = min(max(_GRADIENT_VALUES // (self._values_seen + 1), _LEAST_PASSES), _MOST_PASSES)
        is_measured = False
        for i in range(n):
            feed = self.fitted[i * len(self.fitted) // n]
            try:
                found = gradients.run(feed, seed=i)
            except GradientError:  # One batch with a NaN is not to cost the gains of all.
                continue
            is_measured = True
            for name, gradient in found.items():
                axis = gains[name].get("axis")
                if (mask := mask_for(gradient, feed, axis)) is not None:
                    mask = mask[(..., *[None] * (gradient.ndim - mask.ndim))]
                    gradient = np.where(mask, gradient, 0)
                measured[name].add_gain(gradient, axis=axis)
        for name, summary in measured.items() if is_measured else ():
            self._summaries.setdefault(name, Summary()).merge(summary)


def calibrate(
    model: Source,
    data: Data,
    *,
    run: Run | str | None = None,
    address: str | None = None,
    target: str | Mapping[str, Any] = ONNX_TARGET,
    progress: bool | None = None,
    providers: Providers = None,
) -> Summaries:
    """Summarizes every float activation, so that any target can be solved without the data.

    A `run` gets the summaries too, with the graph and weights, and remembers `target`. One given by
    name gets a new attempt.
    """
    loaded = load(model)
    graph = describe(loaded)
    wanted = needs(graph, target=target, any_target=True)
    weights = cache(partial(summarize_weights, loaded, graph, wanted))
    summaries = Calibration(
        loaded, graph, wanted, data, holds_out=False, progress=progress, providers=providers
    ).summarize(weights, {"target": target})
    if run is not None:
        write_run(run, address, graph, target, summaries, weights())
    return summaries
