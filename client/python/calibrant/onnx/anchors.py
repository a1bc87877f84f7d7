"""Finds a model's tensors in a run of another shape, starting from the weights that both have.

That serves a decoder with a cache, a half of an encoder-decoder, and a run that was by module.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from calibrant.onnx import fingerprints
from calibrant.onnx.graph import Graph, activations_of
from calibrant.onnx.model import PRODUCTS, VIEWS, Array, Model

Op = Mapping[str, Any]
Entries = Mapping[str, Mapping[str, Any]]


def layers_of(graph: Graph) -> Iterator[tuple[Op, str]]:
    """The products and lookups that have a weight, each with the name that it is observed under."""
    tensors, ops = graph.get("tensors", {}), graph.get("ops", ())
    sources = {op["outputs"][0]: op["inputs"][0] for op in ops if op["op"] == "Transpose"}
    for op in ops:
        if op["op"] == "Gather" or (op["op"] in PRODUCTS and len(op["inputs"]) > 1):
            name = op["inputs"][op["op"] != "Gather"]
            if tensors.get(name := sources.get(name, name), {}).get("weight"):
                yield op, name


def _nearest(values: Array, theirs: Mapping[str, Array], entries: Entries) -> str | None:
    found = [
        (fingerprints.distance(ours, other), name)
        for ours in fingerprints.of_values(values)
        for name, other in theirs.items()
        # Each rank that sends a weight adds to its count.
        if ours.shape == other.shape and not entries[name]["count"] % values.size
        if fingerprints.are_akin(ours, other)
    ]
    return min(found)[1] if found else None


class _Flow:
    """A graph in which a tensor and its views are one, which goes by the name of the first."""

    def __init__(self, graph: Graph) -> None:
        self.roots = {name: name for name in activations_of(graph)}
        self.makers: dict[str, Op] = {}
        self.readers: dict[str, list[Op]] = defaultdict(list)
        inputs = set(graph.get("inputs", ()))
        for op in graph.get("ops", ()):
            operands, result = self.operands(op), op["outputs"][0]
            fresh = [name for name in operands if name not in inputs]
            # A cache holds what earlier calls computed, so it is like what is joined to it.
            is_cache = op["op"] == "Concat" and len(fresh) == 1
            if is_cache:
                self.roots |= dict.fromkeys([result, *operands], fresh[0])
            elif op["op"] in VIEWS and op["inputs"][0] in self.roots and result in self.roots:
                self.roots[result] = operands[0]
            else:
                self.makers |= dict.fromkeys(op["outputs"], op)
                for name in dict.fromkeys(operands):
                    self.readers[name].append(op)

    def operands(self, op: Op) -> list[str]:
        return [self.roots[name] for name in op["inputs"] if name in self.roots]

    def reading(self, name: str, like: Op, place: int) -> list[Op]:
        return [
            op
            for op in self.readers[name]
            if op["op"] == like["op"] and self.operands(op)[place : place + 1] == [name]
        ]


def _spread(ours: _Flow, theirs: _Flow, roots: dict[str, str]) -> None:
    """Adds the neighbours of what is matched, as far as both graphs have the same ops."""
    pending = [*roots]

    def join(a: Op, b: Op) -> None:
        operands = ours.operands(a), theirs.operands(b)
        if a["op"] != b["op"] or len(operands[0]) != len(operands[1]):
            return
        pairs = [*zip(*operands, strict=True), *zip(a["outputs"], b["outputs"], strict=False)]
        for new, old in pairs:
            if new not in roots and new in ours.roots and old in theirs.roots:
                roots[new] = old
                pending.append(new)

    while pending:
        old = roots[new := pending.pop(0)]
        if new in ours.makers and old in theirs.makers:
            join(ours.makers[new], theirs.makers[old])
        for op in ours.readers[new]:
            place = ours.operands(op).index(new)
            twins, others = ours.reading(new, op, place), theirs.reading(old, op, place)
            if len(twins) == len(others):
                join(op, others[twins.index(op)])


def match_by_weights(
    model: Model, graph: Graph, recorded: Graph, entries: Entries
) -> tuple[dict[str, str], dict[str, str]]:
    """The run's names for layers' operands and results, and for what else has their values."""
    uses: dict[tuple[str, bool], list[Op]] = defaultdict(list)
    for op, weight in layers_of(recorded):
        if weight in entries:
            uses[weight, op["op"] == "Gather"].append(op)
    known = {weight: fingerprints.of_entry(entries[weight]) for weight, _ in uses}
    ours, theirs = _Flow(graph), _Flow(recorded)
    exact: dict[str, str] = {}
    seen: Counter[Any] = Counter()
    for op, weight in layers_of(graph):
        key = _nearest(model.constants[weight], known, entries) or "", op["op"] == "Gather"
        seen[key] += 1
        for other in uses[key][seen[key] - 1 : seen[key]]:
            if op["op"] != "Gather":
                exact.setdefault(op["inputs"][0], other["inputs"][0])
            # A bias that only one of them adds would shift the result.
            if any(op["inputs"][2:]) == any(other["inputs"][2:]):
                exact[op["outputs"][0]] = other["outputs"][0]
            exact[weight] = key[0]
    pairs = [(a, b) for a, b in exact.items() if a in ours.roots and b in theirs.roots]
    roots = {ours.roots[a]: theirs.roots[b] for a, b in pairs}
    _spread(ours, theirs, roots)
    return exact, {name: roots[root] for name, root in ours.roots.items() if root in roots}


def is_by_module(entries: Entries) -> bool:
    return any(
        name.endswith("weight") and f"{name.removesuffix('weight')}input" in entries
        for name in entries
    )


def match_modules(
    model: Model, graph: Graph, entries: Entries
) -> tuple[dict[str, str], dict[str, str]]:
    """The same for a run by module, which has nothing of the ops between modules."""
    known = {
        name: fingerprints.of_entry(entry)
        for name, entry in entries.items()
        if entry["weight"] and name.endswith("weight")
    }
    folded = {recipe.outputs[0]: recipe.inputs for recipe in model.recipes}
    exact: dict[str, str] = {}
    seen: Counter[str] = Counter()
    for op, weight in layers_of(graph):
        # A weight that has taken in a BatchNorm is like none of the run's, and goes by its sources.
        first, last = [*(name for name in folded.get(weight, ()) if name in known), "", ""][:2]
        if not last:
            first = last = _nearest(model.constants[weight], known, entries) or ""
            exact |= {weight: first} if first else {}
        # Tied weights are one to the graph, and the run has them under each module's name.
        ties = [n for n in known if first and n != first and np.array_equal(known[n], known[first])]
        for name in filter(None, (first, *ties)):
            module = name.removesuffix("weight")
            if (f"{module}input" in entries) == (op["op"] == "Gather"):
                continue
            seen[name] += 1
            call = f"#{seen[name]}." if seen[name] > 1 else "."
            after = (name if first == last else last).removesuffix("weight")
            if op["op"] != "Gather":
                exact.setdefault(op["inputs"][0], f"{module[:-1]}{call}input".lstrip("."))
            if any(op["inputs"][2:]) or f"{module}bias" not in entries:
                exact[op["outputs"][0]] = f"{after[:-1]}{call}output".lstrip(".")
            break
    roots = _Flow(graph).roots
    alike = {roots[new]: old for new, old in exact.items() if new in roots}
    return exact, {name: alike[root] for name, root in roots.items() if root in alike}
