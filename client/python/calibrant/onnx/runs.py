"""A model's statistics in a daemon's run."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from calibrant import Error, Run, Summary, UnsolvableError, needs
from calibrant._stored import opened
from calibrant.onnx import fingerprints
from calibrant.onnx.fingerprints import Fit
from calibrant.onnx.graph import Graph
from calibrant.onnx.matching import Match, match_tensors
from calibrant.onnx.model import Array, Model


class Recorded(NamedTuple):
    """A run's activations under a graph's names. `origin` has what a solution says of them."""

    summaries: dict[str, Summary]
    target: Any
    origin: dict[str, Any]
    has_gaps: bool


def _find_resized(graph: Graph, recorded: Graph, pairs: list[tuple[str, str]]) -> str | None:
    """A weight that has another size in the run, so that no fingerprints of it compare."""
    for new, old in pairs:
        both = graph["tensors"].get(new, {}), recorded.get("tensors", {}).get(old, {})
        if len({math.prod(t["shape"]) for t in both if t.get("weight") and "shape" in t}) > 1:
            return old
    return None


class _Attempt:
    """One attempt's latest steps, or the chosen ones, and how well they fit a model."""

    def __init__(self, run: Run, attempt: str | None, model: Model, graph: Graph, steps: Any):
        self.id = attempt
        self.stats = run.query("stats", steps=steps, detail=True, to_solve=True, attempt=attempt)
        entries = self.stats["tensors"]
        self.match: Match = match_tensors(model, graph, self.stats.get("graph"), entries)
        pairs = [(new, old) for new, old in self.match.exact.items() if old in entries]
        ours: dict[str, Array] = {}
        for new, old in pairs:
            if new in model.constants and entries[old]["weight"] and entries[old]["count"]:
                theirs = fingerprints.of_entry(entries[old])
                found = fingerprints.of_values(model.constants[new])
                nearest = min(found, key=lambda ours: fingerprints.distance(ours, theirs))
                ours |= {old: nearest} if nearest.shape == theirs.shape else {}
        activation = next((old for _, old in pairs if not entries[old]["weight"]), None)
        self.fit: Fit | None = None
        if resized := _find_resized(graph, self.stats.get("graph") or {}, pairs):
            self.fit = Fit(math.inf, False, None, resized)
        elif ours and activation:
            self.fit = fingerprints.find_steps(run, attempt, ours, self.stats, activation)

    @property
    def misfit(self) -> tuple[bool, float]:
        return (not self.fit.is_accepted, self.fit.distance) if self.fit else (True, math.inf)


def _find_attempt(run: Run, attempt: str | None, model: Model, graph: Graph) -> _Attempt:
    """The steps at which the run had the model's weights."""
    best = current = _Attempt(run, attempt, model, graph, None)
    is_chosen = attempt or run.attempt
    if not is_chosen and current.stats.get("graph") and current.misfit[1] > fingerprints.SAME:
        for earlier in run.attempts()[1:]:
            with suppress(Error):  # as of a start that lost a rank
                other = _Attempt(run, earlier["attempt"], model, graph, None)
                # Another job's statistics serve only for the very weights that it had.
                if other.misfit <= (False, fingerprints.SAME):
                    best = other
                    break
    if not (fit := best.fit):
        return best
    if not fit.is_accepted:
        raise UnsolvableError(
            f'the model fits no step of run "{run.name}": its weight "{fit.weight}" is not the '
            "run's. Use the run of the job that trained it, or give data"
        )
    if fit.steps:
        best.stats = run.query(
            "stats", steps=fit.steps, detail=True, to_solve=True, attempt=best.id
        )
    if fit.distance > fingerprints.SAME:
        warnings.warn(
            f'run "{run.name}" has no sample of these very weights, so its ranges may not quite '
            f"fit. The nearest are {fit.distance:.1%} away, in steps {best.stats['steps']}",
            stacklevel=5,
        )
    return best


def _summary_for(entry: dict[str, Any], is_exact: bool, wanted: Any, rank: int) -> Summary:
    """What is by channel holds only for the tensor itself, though its axes may be more or fewer."""
    entry = dict(entry)
    for kind, axis in wanted.items():
        if not is_exact:
            entry.pop(kind, None)
        elif axis is not None and rank and (entry.get(kind) or {}).get("axis") is not None:
            entry[kind] = entry[kind] | {"axis": axis % rank}
    return Summary.from_dict(entry)


def read_run(
    run: Run | str, address: str | None, model: Model, graph: Graph, steps: Any, attempt: str | None
) -> Recorded:
    """By default of the steps that fit the model's weights. The graph gains the run's overrides."""
    with opened(run, address) as stored:
        found = (
            _find_attempt(stored, attempt, model, graph)
            if steps is None
            else _Attempt(stored, attempt, model, graph, steps)
        )
        if found.fit and not found.fit.is_accepted:
            message = f'weight "{found.fit.weight}" is far from that of run "{stored.name}"'
            warnings.warn(f"{message} in the chosen steps, so its ranges may not fit", stacklevel=4)
    stats, match = found.stats, found.match
    wanted, summaries, widened = needs(graph, any_target=True), {}, {}
    if recorded := stats.get("graph"):
        graph["overrides"] = recorded.get("overrides")
    for name, options in wanted["activations"].items():
        sources = match.exact.get(name), match.alike.get(name)
        old = next((old for old in sources if old in stats["tensors"]), None)
        if old is None or (entry := stats["tensors"][old])["weight"]:
            continue
        axes = {
            "moments": options.get("moments_axis"),
            "gain": wanted["gains"].get(name, {}).get("axis"),
        }
        rank = len(graph["tensors"][name].get("shape", ()))
        summaries[name] = _summary_for(entry, old == sources[0], axes, rank)
        if entry["steps"] and entry["steps"][0] < stats["steps"][0]:
            widened[name] = entry["steps"]
    origin = {"steps": stats["steps"], "widened": widened}
    origin |= {"attempt": found.id} if found.id else {}
    return Recorded(summaries, stats.get("target"), origin, match.has_gaps)


def leave_gaps_in_float(graph: Graph, recorded: Recorded, options: Mapping[str, Any]) -> None:
    """Such as the ops between the modules of a run by module."""
    wanted = needs(graph, **options)["activations"] if recorded.has_gaps else ()
    if gaps := [{"match": n, "type": "float"} for n in wanted if n not in recorded.summaries]:
        graph["overrides"] = [*(graph.get("overrides") or ()), *gaps]
