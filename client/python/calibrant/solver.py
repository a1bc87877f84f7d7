"""Solving without a daemon."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from calibrant import _native
from calibrant._entry import Entry

Graph: TypeAlias = Mapping[str, Any]
Solution: TypeAlias = dict[str, Any]
SummaryLike: TypeAlias = _native.Summary | Sequence[float] | Mapping[str, Any]


def solve(
    graph: Graph | None = None,
    summaries: Mapping[str, SummaryLike] | None = None,
    weights: Mapping[str, SummaryLike] | None = None,
    **options: Any,
) -> Solution:
    """Solves in this process, and gives what a daemon with these statistics would.

    Without a graph each tensor is solved alone. `options` are those of the `solve` method, such
    as `target` and `method`.
    """
    return _native.solve(graph, dict(summaries or {}), dict(weights or {}), options, Entry)


def explain(
    tensor: str,
    graph: Graph | None = None,
    summaries: Mapping[str, SummaryLike] | None = None,
    weights: Mapping[str, SummaryLike] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A tensor's entry in what `solve` gives, with the sentences of its `explanation`."""
    return solve(graph, summaries, weights, **options, tensor=tensor)


def slices(graph: Graph, **options: Any) -> dict[str, Any]:
    """For each constant of a graph, the axis and blocks to give `Summary` or `Run.observe`."""
    return dict(solve(graph, **options, format="slices")["weights"])
