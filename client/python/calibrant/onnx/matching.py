"""Finds a model's tensors in the graph of another export of it.

Names such as `add_70` count the nodes of one export. In one with dynamic shapes they may be absent,
or mean another tensor, so tensors are matched by how they are computed.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from calibrant.onnx.graph import Graph, activations_of
from calibrant.onnx.model import PRODUCTS, VIEWS, Model

# The last tenth of a training job moves a weight's greatest magnitude by much less.
_FAR = 2


class Origin(NamedTuple):
    """`path` stands for all that leads to a tensor, and `depth` counts the products on the way."""

    path: int
    kind: str
    depth: int


class _Tracer:
    def __init__(self, graph: Graph, paths: dict[Any, int]) -> None:
        self._tensors = graph.get("tensors", {})
        self._activations = set(activations_of(graph))
        self._paths = paths
        self._seen: Counter[Any] = Counter()
        self.origins: dict[str, Origin] = {}
        for i, name in enumerate(graph.get("inputs", ())):
            self._note(name, self._derive("input", [], i))
        for op in graph.get("ops", ()):
            self._trace(op)

    def _note(self, name: str, origin: Origin) -> None:
        if name in self._activations:
            self.origins[name] = origin

    def _derive(self, kind: str, operands: list[Origin], detail: Any = None) -> Origin:
        depth = max((operand.depth for operand in operands), default=0)
        # A mask or a table of positions is a constant in one export, and computed in another.
        key = (kind, detail, *(operand.path for operand in operands if operand.depth or not depth))
        # Twins, such as query and key, go by their order. If that differs, what follows does too.
        self._seen[key] += 1
        path = self._paths.setdefault((key, self._seen[key]), len(self._paths))
        return Origin(path, kind, depth + (kind in PRODUCTS))

    def _weight_size(self, name: str) -> int | None:
        tensor = self._tensors.get(name, {})
        return math.prod(tensor["shape"]) if tensor.get("weight") and "shape" in tensor else None

    def _trace(self, op: dict[str, Any]) -> None:
        kind, inputs = op["op"], op["inputs"]
        operands = [self.origins[name] for name in inputs if name in self.origins]
        for i, name in enumerate(op["outputs"]):
            if kind in VIEWS and inputs[0] in self.origins:
                origin = operands[0]
            elif kind in PRODUCTS and len(inputs) > 1:
                size = self._weight_size(inputs[1])
                origin = self._derive("MatMul" if kind == "Gemm" else kind, operands, size)
                if kind in ("Gemm", "MatMul") and any(inputs[2:]):
                    origin = self._derive("Add", [origin], 0)
            else:
                origin = self._derive(kind, operands, i)
            self._note(name, origin)


def match_tensors(graph: Graph, recorded: Graph, observed: set[str]) -> dict[str, str]:
    """For each activation of `graph`, the `observed` one of `recorded` that has its values."""
    paths: dict[Any, int] = {}
    ours, theirs = _Tracer(graph, paths).origins, _Tracer(recorded, paths).origins
    our_ends = [ours[name] for name in graph["outputs"] if name in ours]
    if our_ends == [theirs[name] for name in recorded.get("outputs", ()) if name in theirs]:
        by_origin = {theirs[name]: name for name in theirs if name in observed}
        return {
            name: name if name in observed and theirs.get(name) == origin else by_origin[origin]
            for name, origin in ours.items()
            if origin in by_origin
        }
    # Some ops were rewritten. A name holds if it is still of the same kind, at the same depth.
    names = {
        name: name
        for name, origin in ours.items()
        if name in observed and name in theirs and theirs[name][1:] == origin[1:]
    }
    inputs = zip(graph["inputs"], recorded.get("inputs", ()), strict=False)
    return {new: old for new, old in inputs if new not in theirs and old in observed} | names


def _weight_peaks(graph: Graph, peak_of: Callable[[str], float]) -> list[tuple[int, float, str]]:
    tensors = graph.get("tensors", {})
    names = {n for op in graph.get("ops", ()) if op["op"] in PRODUCTS for n in op["inputs"][1:2]}
    return sorted(
        (math.prod(tensors[name].get("shape", ())), peak_of(name), name)
        for name in names
        if tensors.get(name, {}).get("weight")
    )


def weights_differ(
    model: Model, graph: Graph, recorded: Graph, entries: Mapping[str, Any]
) -> str | None:
    """A weight that shows the run to be of another checkpoint, or of another job of this model.

    Names and layouts change between exports, so weights are paired by size and magnitude.
    """

    def recorded_peak(name: str) -> float:
        ends = (entries.get(name, {}).get(end) for end in ("min", "max"))
        return max(math.nan if end is None else abs(float(end)) for end in ends)

    ours = _weight_peaks(graph, lambda name: float(abs(model.constants[name]).max(initial=0)))
    theirs = _weight_peaks(recorded, recorded_peak)
    if [size for size, *_ in ours] != [size for size, peak, _ in theirs if math.isfinite(peak)]:
        return None
    pairs = zip(ours, theirs, strict=False)
    return next((n for (_, a, n), (_, b, _) in pairs if max(a, b) > _FAR * min(a, b)), None)
