"""Fake quantization: a model that rounds its tensors to a solution's types, and stays in float."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from calibrant.apply import Array, Entry, Layer, apply, is_float, layers_of
from calibrant.errors import InvalidError
from calibrant.solver import Solution
from calibrant.torch import isolate, modules

if TYPE_CHECKING:
    from calibrant.torch.export import Export


def _spread(entry: Entry, key: str, x: Tensor) -> Tensor:
    """The entry's scales or zero points, in a shape that broadcasts to that of `x`."""
    column = torch.tensor(entry[key], dtype=torch.float32).to(x.device, non_blocking=True)
    if blocks := entry.get("blocks"):
        column = column.view(entry["scales_shape"])
        for axis, size in blocks:
            column = column.repeat_interleave(size, axis)
        return column
    return column.view([-1 if axis == entry["axis"] else 1 for axis in range(x.ndim)])


def _round_trip(name: str, entry: Entry, x: Tensor) -> Tensor:
    scales, zero_points = _spread(entry, "scales", x), _spread(entry, "zero_points", x)
    if "rounding" in entry or "pair_axes" in entry:
        codes = torch.from_numpy(apply(name, x.detach().float().cpu().numpy(), entry)["codes"])
    elif is_float(entry):
        codes = (x.detach() / scales).clamp(*entry["bounds"]).to(torch.float8_e4m3fn).float()
    else:
        codes = ((x.detach() / scales).round() + zero_points).clamp(*entry["bounds"])
    return ((codes.to(x.device) - zero_points) * scales).to(x.dtype)


def _round_rewritten(name: str, entry: Entry, rewrite: Entry, x: Tensor) -> Tensor:
    """Rounds the rewritten values, and gives what they stand for."""
    shape = [-1] + [1] * (x.ndim - 1 - rewrite["axis"] % x.ndim)
    scales, shifts = (
        x.new_tensor(rewrite.get(key, [none])).view(shape)
        for key, none in (("scales", 1), ("shifts", 0))
    )
    rounded = _round_trip(name, entry, (x - shifts) / scales) * scales + shifts
    channels = torch.tensor(rewrite["float_channels"], dtype=torch.int64, device=x.device)
    return rounded.index_copy(rewrite["axis"], channels, x.index_select(rewrite["axis"], channels))


def _instead(value: Array, x: Tensor) -> Tensor:
    return torch.from_numpy(value).to(x).view(x.shape)


class _Rounders:
    """`by_name` edits tensors, and `uses` the operands of ops, by the op's result."""

    def __init__(self, solution: Solution) -> None:
        rewrites = {
            name: rewrite
            for rewrite in solution.get("rewrites", ())
            for name in (rewrite["tensor"], *rewrite["through"])
        }

        def rounder(name: str, entry: Entry) -> Callable[[Tensor], Tensor]:
            if name in rewrites:
                return partial(_round_rewritten, name, entry, rewrites[name])
            return partial(_round_trip, name, entry)

        self.by_name = {
            name: rounder(name, entry)
            for name, entry in solution["tensors"].items()
            if entry["scales"] and not entry.get("fused")
        }
        self.uses = {(u["output"], u["tensor"]): rounder(u["tensor"], u) for u in solution["uses"]}
        # To the results of layers that have no bias of their own.
        self.added: dict[str, Tensor] = {}

    def put_layer(self, layer: Layer, constants: Mapping[str, Array]) -> None:
        weight = constants[layer.weight]
        applied = layer.apply(weight, constants.get(layer.bias), effective=True)
        self.uses[layer.output, layer.weight] = partial(_instead, applied["weight"])
        if layer.is_changed and layer.bias:
            self.uses[layer.output, layer.bias] = partial(_instead, applied["bias"])
        elif layer.is_changed and applied["bias"] is not None:
            self.added[layer.output] = torch.from_numpy(applied["bias"]).view(
                -1, *[1] * (weight.ndim - 2)
            )

    def __call__(self, name: str, x: Tensor) -> Tensor:
        x = x + self.added[name].to(x) if name in self.added else x
        return self.by_name[name](x) if name in self.by_name else x


class QuantizedGraph(nn.Module):
    """Runs a model's exported graph as the QDQ model would run, with the weights of this moment."""

    def __init__(self, export: "Export", solution: Solution) -> None:
        super().__init__()
        if solution["tensors"].keys() != export.graph["tensors"].keys():
            odd = sorted(solution["tensors"].keys() ^ export.graph["tensors"].keys())
            raise InvalidError(
                f'the solution is of another graph: only one has "{odd[0]}"; '
                "give the example inputs and export options that watch had"
            )
        self._export, self._rounders = export, _Rounders(solution)
        if lacking := self._rounders.by_name.keys() & export.unconfirmed:
            raise InvalidError(f"PyTorch's graph lacks {', '.join(sorted(lacking))}")
        constants = export.constants()
        for layer in layers_of(export.graph, solution).values():
            self._rounders.put_layer(layer, constants)
        self._program = export.program(
            [*self._rounders.by_name, *self._rounders.added],
            results=export.results,
            uses=self._rounders.uses,
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        export = self._export
        inputs = export.inputs_of((args, kwargs))
        return export.outputs_of(export.run(self._program, inputs, self._rounders))


def _quantized_modules(model: nn.Module, solution: Solution) -> nn.Module:
    model, rounders = copy.deepcopy(model).eval(), _Rounders(solution)
    named = modules.named_modules(model)
    weights = {key: w for item in named.items() for key, w, _ in modules.weights_of(*item)}
    for name in rounders.by_name.keys() - weights.keys():
        if modules.owner_of(name) not in named:
            raise InvalidError(
                f'"{name}" is no input, output or weight of a module of this model; '
                "for the solution of a graph, give the example inputs too"
            )
    for name, weight in weights.items():
        weight.detach().copy_(rounders(name, weight))
    modules.Visitor(model, rounders)
    return model


def fake_quantize(
    model: nn.Module,
    solution: Solution,
    example_inputs: Any = None,
    *,
    export_options: Mapping[str, Any] | None = None,
) -> nn.Module:
    """A module that computes `model`, in eval mode, with a solution's rounding. It has no gradient.

    Give the example inputs and export options that `watch` had. The model is not changed.
    """
    model = isolate.unwrap(model)
    if example_inputs is None:
        return _quantized_modules(model, solution)
    from calibrant.torch.export import Export

    return QuantizedGraph(Export(model, example_inputs, export_options or {}), solution)
