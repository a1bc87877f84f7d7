"""Rounds a model without its text, from the statistics of a run."""

import statistics
from collections.abc import Iterator

from calibrant import apply
from calibrant._native import Summary
from calibrant.apply import Applied
from calibrant.errors import UnsolvableError
from calibrant.llm.fit import round_layer
from calibrant.llm.layers import Block, Layer
from calibrant.llm.model import Model
from calibrant.llm.runs import Recorded
from calibrant.solver import Solution

# How far the ranges of a model's weights may be from those in its run, as adapters move them.
_MOST_DISTANCE = 0.05


def _require_fit(model: Model, recorded: Recorded) -> None:
    distances, misfit = [], f'run "{recorded.name}" is not of this model'
    for layer in model.layers:
        if not (seen := recorded.layers.get(layer.origin)):
            if layer.expert is None:
                raise UnsolvableError(f'{misfit}: it lacks "{layer.origin}"')
            continue
        moments = Summary.from_dict(seen.input).moments
        if not moments or len(moments["mean"]) != layer.weight.shape[1]:
            raise UnsolvableError(f'{misfit}: "{layer.origin}" has another width there')
        if seen.weight and seen.weight["count"] == layer.weight.numel():
            low, high = map(float, layer.weight.aminmax())
            distance = abs(seen.weight["min"] - low) + abs(seen.weight["max"] - high)
            distances.append(distance / (high - low or 1))
    if distances and statistics.mean(distances) > _MOST_DISTANCE:
        raise UnsolvableError(f"{misfit}: its weights are others. Use that model's run, or text")


def summaries_of(model: Model, recorded: Recorded) -> dict[str, Summary]:
    """By the names in the model's graph."""
    _require_fit(model, recorded)
    caches = [name for block in model.blocks for name in block.caches]
    entries = {name: recorded.tensors[name] for name in caches if name in recorded.tensors}
    for layer in model.layers:
        if seen := recorded.layers.get(layer.origin):
            entries[layer.input] = seen.input | {"moments": seen.input["moments"] | {"axis": 1}}
            entries[layer.input].pop("gain", None)
            if gain := (seen.output or {}).get("gain"):
                entry = {"batches": 0, "gain": gain | {"axis": 1}}
                if len((Summary.from_dict(entry).gain or {})["noise"]) == len(layer.weight):
                    entries[layer.output] = entry
    return {name: Summary.from_dict(entry) for name, entry in entries.items()}


def round_block(
    block: Block, summaries: dict[str, Summary], solution: Solution
) -> Iterator[tuple[Layer, Applied]]:
    """A run has only the diagonal of each Gram matrix, so no weight makes up for another."""
    for layer in block.layers:
        if solution["tensors"][layer.name]["scheme"]:
            factor = None
            if layer.input in summaries and (moments := summaries[layer.input].moments):
                factor = apply.Factor(moments["mean_square"], int(moments["count"].max()))
            yield layer, round_layer(layer, solution, factor=factor)
