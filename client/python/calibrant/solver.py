"""Solving without a daemon."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calibrant import _native

Graph: TypeAlias = Mapping[str, Any]
Solution: TypeAlias = dict[str, Any]
Needs: TypeAlias = dict[str, dict[str, dict[str, Any]]]
SummaryLike: TypeAlias = _native.Summary | Sequence[float] | Mapping[str, Any]

# The default of whatever leads to an ONNX model.
ONNX_TARGET = "onnxruntime"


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
    return _native.solve(graph, dict(summaries or {}), dict(weights or {}), options)


def explain(
    tensor: str,
    graph: Graph | None = None,
    summaries: Mapping[str, SummaryLike] | None = None,
    weights: Mapping[str, SummaryLike] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """A tensor's entry in what `solve` gives, with the sentences of its `explanation`."""
    return solve(graph, summaries, weights, **options, tensor=tensor)


def needs(graph: Graph, **options: Any) -> Needs:
    """The `activations` and `weights` that a solve with these options calls for, each with the
    options to give `Summary`. With `any_target=True`, they serve other solves too."""
    return solve(graph, **options, format="needs")


def slices(graph: Graph, **options: Any) -> dict[str, Any]:
    """For each constant of a graph, the axis and blocks to give `Summary` or `Run.observe`."""
    return dict(solve(graph, **options, format="slices")["weights"])


def require_fit(solution: Solution, graph: Graph, weights: Mapping[str, SummaryLike]) -> None:
    """Raises InvalidError, with what differs, unless the solution is of this graph and weights."""
    _native.solve(graph, {}, dict(weights), {}, solution)


def pairs(entry: Mapping[str, Any]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The scales and zero points of a solution's entry, as arrays."""
    return np.array(entry["scales"], np.float64), np.array(entry["zero_points"], np.int64)
