"""Rounds a model's blocks in turn.

The text goes through the float model and through the one that is rounded so far. `apply` is given
the sums with which it fits each layer to give, from the rounded model's input, the float model's
result. So a layer makes up for the errors before it. One whose result is added to the residual
stream also makes up for that stream's error.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.utils._pytree import tree_map_only

from calibrant import apply
from calibrant.apply import Applied
from calibrant.llm.layers import DTYPES, Layer
from calibrant.llm.model import EnoughError, Model, Route, Stream, Tap
from calibrant.llm.sums import InputSums
from calibrant.llm.survey import Survey
from calibrant.solver import Solution
from calibrant.torch.calls import Call

_MOST_SUMS_BYTES = 2 << 30

# Gives an activation as the runtime rounds it, by its name.
Rounder = Callable[[str, Tensor], Tensor]


def round_layer(layer: Layer, solution: Solution, **given: Any) -> Applied:
    entry = solution["tensors"][layer.name]
    return apply.round_weight(
        layer.name,
        layer.weight.float().cpu().contiguous().numpy(),
        entry["format"],
        expressed=DTYPES[layer.weight.dtype],
        global_scale=entry.get("global_scale"),
        **given,
    )


def _in_parts(stage: list[Layer]) -> list[list[Layer]]:
    """Each expert has sums of its own, so many experts take several passes."""
    if stage[0].expert is None:
        return [stage]
    n = max(1, _MOST_SUMS_BYTES // (12 * stage[0].weight.shape[1] ** 2))
    return [stage[start : start + n] for start in range(0, len(stage), n)]


class _Routed(Tap):
    """Tokens that are fitted to go to the experts that they had in the survey, in both models."""

    def __init__(self, routes: Mapping[nn.Module, Route]) -> None:
        self._routes = routes

    def route(self, experts: nn.Module, route: Route) -> Route:
        return self._routes.get(experts, route)

    def block(self, forward: Callable[..., Any], hidden: Tensor, call: Call) -> Any:
        self.residual = hidden.flatten(0, -2).clone()
        return super().block(forward, hidden, call)

    def outcome(self, layer: Layer, x: Tensor, result: Callable[[], Tensor]) -> Tensor:
        """Where the two models are compared: the input, the result, or the stream with it added."""
        rows = (result() if layer.by_result else x).flatten(0, -2)
        return self.residual.to(rows.device) + rows if layer.is_added else rows

    def _note(self, layer: Layer, y: Tensor) -> Tensor:
        if layer.is_added:
            self.residual = self.residual.to(y.device) + y.flatten(0, -2)
        return y


class _Exact(_Routed):
    """Keeps what each layer's error is taken against."""

    def __init__(self, routes: Mapping[nn.Module, Route]) -> None:
        super().__init__(routes)
        self.kept: dict[str, Tensor] = {}

    def product(self, layer: Layer, x: Tensor) -> Tensor:
        y = super().product(layer, x)
        if layer.input not in self.kept:
            self.kept[layer.input] = self.outcome(layer, x, lambda: y).to("cpu", copy=True)
        return self._note(layer, y)


class _Rounded(_Routed):
    """One batch's passes through a block. Layers without an entry in `weights` stay in float."""

    def __init__(
        self, routes: Mapping[nn.Module, Route], weights: Mapping[Layer, Tensor], rounder: Rounder
    ) -> None:
        super().__init__(routes)
        self._weights, self._rounder = weights, rounder
        self._last: tuple[str, Tensor] | None = None
        self._results: dict[nn.Module, tuple[Any, Tensor]] = {}
        self._awaited: set[Layer] = set()

    def wait_for(self, layers: list[Layer], visit: Callable[[Layer, Tensor], None]) -> None:
        """The pass gives `visit` the inputs of these layers, and then ends."""
        self._awaited, self._visit = set(layers), visit

    def part(self, module: nn.Module, layers: set[Layer], run: Callable[[], Any]) -> Any:
        """Each stage's pass starts the block again, so a part that is rounded keeps its result.

        A GPU has no room for all batches' results, and computes faster than it would fetch them.
        """
        if module not in self._results:
            result = run()
            if not (self._awaited and self.residual.is_cpu and layers <= self._weights.keys()):
                return result
            for inner in module.modules():
                self._results.pop(inner, None)
            self._results[module] = result, self.residual
        result, self.residual = self._results[module]
        return tree_map_only(Tensor, Tensor.clone, result)  # The model may write into it.

    def product(self, layer: Layer, x: Tensor) -> Tensor:
        if layer not in self._weights and layer not in self._awaited:
            return self._note(layer, super().product(layer, x))
        if not self._last or self._last[0] != layer.input:
            self._last = layer.input, self._rounder(layer.input, x)
        if layer in self._awaited:
            self._visit(layer, self._last[1].flatten(0, -2))
            self._awaited.remove(layer)
            if not self._awaited:
                self._last = None
                raise EnoughError
        weight = self._weights.get(layer, layer.weight)
        return self._note(layer, linear(self._last[1], weight, layer.bias))

    def cached(self, name: str, x: Tensor) -> Tensor:
        return self._rounder(name, x)


class Fit:
    """The streams hold the survey's batches first, and then those that are only measured."""

    def __init__(
        self,
        model: Model,
        survey: Survey,
        solution: Solution,
        rounder: Rounder,
        exact: list[Stream],
        rounded: list[Stream],
    ) -> None:
        self._model, self._solution, self._rounder = model, solution, rounder
        self._squares, self.exact, self.rounded = survey.squares, exact, rounded
        self._fishers = survey.fishers
        self._routes = survey.routes + [{}] * (len(exact) - len(survey.routes))

    def block(self, i: int) -> Iterator[tuple[Layer, Applied]]:
        """Gives the block's layers as they are rounded, and takes both streams past it."""
        model, kept, weights = self._model, list[dict[str, Tensor]](), dict[Layer, Tensor]()
        for n, routes in enumerate(self._routes):
            self.exact[n] = model.advance(i, self.exact[n], tap := _Exact(routes))
            kept += [tap.kept] if n < len(self._squares) else []
        taps = [_Rounded(routes, weights, self._rounder) for routes in self._routes]
        for stage in (part for whole in model.blocks[i].stages for part in _in_parts(whole)):
            readers: dict[str, list[Layer]] = {}
            for layer in stage:
                if self._solution["tensors"][layer.name]["scheme"]:
                    readers.setdefault(layer.input, []).append(layer)
            sums = self._sum(i, [layers[0] for layers in readers.values()], kept, taps)
            for name, layers in readers.items():
                for layer, applied in self._round(layers, sums.pop(name)):
                    weights[layer] = torch.from_numpy(applied.pop("weight")).to(layer.weight)
                    yield layer, applied
        for n, stream in enumerate(self.rounded):
            self.rounded[n] = model.advance(i, stream, taps.pop(0))

    def _round(self, layers: list[Layer], sums: InputSums) -> Iterator[tuple[Layer, Applied]]:
        factor = sums.factor() if sums.n_tokens else None
        for layer in layers:
            given = {"factor": factor, **sums.drift(layer)} if factor else {}
            if layer in self._fishers:
                given["fisher"] = self._fishers.pop(layer).cpu().numpy()
            yield layer, round_layer(layer, self._solution, **given)

    def _token_weights(self, name: str) -> dict[int, Tensor]:
        """By batch."""
        squares = {n: batch[name] for n, batch in enumerate(self._squares) if name in batch}
        if not squares:
            return {}
        weights = apply.token_weights(torch.cat(list(squares.values())).numpy())
        pieces = torch.split(torch.from_numpy(weights).float(), [len(s) for s in squares.values()])
        return dict(zip(squares, pieces, strict=True))

    def _sum(
        self, i: int, layers: list[Layer], kept: list[dict[str, Tensor]], taps: list[_Rounded]
    ) -> dict[str, InputSums]:
        token_weights = {layer: self._token_weights(layer.input) for layer in layers}
        sums = {
            layer.input: InputSums(layer, sum(map(len, by_batch.values())))
            for layer, by_batch in token_weights.items()
        }

        def visit(n: int, layer: Layer, x: Tensor) -> None:
            found = taps[n].outcome(layer, x, lambda: linear(x, layer.weight, layer.bias))
            error = kept[n].pop(layer.input).to(x.device) - found
            sums[layer.input].add(x, error, token_weights[layer][n].to(x.device))

        for n in range(len(kept)):
            if reached := [layer for layer in layers if n in token_weights[layer]]:
                taps[n].wait_for(reached, partial(visit, n))
                with suppress(EnoughError):
                    self._model.advance(i, self.rounded[n], taps[n])
                del taps[n].residual  # It would stay on the device.
        return sums
