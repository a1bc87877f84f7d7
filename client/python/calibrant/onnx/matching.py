"""Finds a model's tensors in the graph of another export of it.

Names such as `add_70` count the nodes of one export. In one with dynamic shapes they may be absent,
or mean another tensor, so tensors are matched by how they are computed.
"""

import math
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from calibrant.onnx import anchors
from calibrant.onnx.anchors import Entries, layers_of
from calibrant.onnx.graph import Graph, activations_of
from calibrant.onnx.model import PRODUCTS, VIEWS, Model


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


class Match(NamedTuple):
    """The run's names for a graph's tensors. Those that are only `alike` have the same values in
    another shape, or more of them. Where a run `has_gaps` by its nature, they are no error."""

    exact: dict[str, str]
    alike: dict[str, str]
    has_gaps: bool = False


def _by_origin(origins: dict[str, Origin]) -> dict[Origin, list[str]]:
    names = defaultdict(list)
    for name, origin in origins.items():
        names[origin].append(name)
    return names


def _match_whole(ours: dict[str, Origin], theirs: dict[str, Origin]) -> Match:
    """Of two exports that differ only in their names and views."""
    match, others = Match({}, {}), _by_origin(theirs)
    for origin, names in _by_origin(ours).items():
        if views := others.get(origin):
            n = len(names) if len(names) == len(views) else 1
            match.exact.update(zip(names[:n], views[:n], strict=True))
            match.alike.update(dict.fromkeys(names, views[0]))
    return match


def _add_layers(graph: Graph, recorded: Graph, match: Match) -> Match:
    """Layers with the same result have the same operands."""
    others = {op["outputs"][0]: (op, weight) for op, weight in layers_of(recorded)}
    for op, weight in layers_of(graph):
        other, its_weight = others.get(match.exact.get(op["outputs"][0], ""), (None, ""))
        if other and (op["op"] == "Gather") == (other["op"] == "Gather"):
            match.exact.update({op["inputs"][0]: other["inputs"][0], weight: its_weight})
    return match


def match_tensors(model: Model, graph: Graph, recorded: Graph | None, entries: Entries) -> Match:
    def has_all_layers(exact: dict[str, str]) -> bool:
        # An expert that was never called has a weight, and no input.
        return all(
            op["op"] == "Gather" or exact.get(weight) or exact.get(op["inputs"][0]) in entries
            for op, weight in layers_of(graph)
        )

    if not recorded:
        if not anchors.is_by_module(entries):
            return Match({name: name for name in activations_of(graph)}, {})
        exact, alike = anchors.match_modules(model, graph, entries)
        return Match(exact, alike, has_all_layers(exact))
    paths: dict[Any, int] = {}
    ours, theirs = _Tracer(graph, paths).origins, _Tracer(recorded, paths).origins
    our_ends = [ours[name] for name in graph["outputs"] if name in ours]
    if our_ends == [theirs[name] for name in recorded.get("outputs", ()) if name in theirs]:
        return _add_layers(graph, recorded, _match_whole(ours, theirs))
    exact, alike = anchors.match_by_weights(model, graph, recorded, entries)
    if exact and has_all_layers(exact):
        return Match(exact, alike, has_gaps=True)
    # Some ops were rewritten. A name holds if it is still of the same kind, at the same depth.
    names = {
        name: name
        for name, origin in ours.items()
        if name in theirs and theirs[name][1:] == origin[1:]
    }
    inputs = zip(graph["inputs"], recorded.get("inputs", ()), strict=False)
    names = {new: old for new, old in inputs if new not in theirs} | names
    return _add_layers(graph, recorded, Match(names, {}))
