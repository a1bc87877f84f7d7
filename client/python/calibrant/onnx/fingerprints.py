"""Tells checkpoints apart by their weights' summaries, which every sample of a run has.

A weight's fingerprint is the least and the greatest value of each channel. It does not depend on
the weight's name or layout, and moves with the few values that it stands for.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from calibrant import Run, Summary
from calibrant.onnx.model import Array

Entry = Mapping[str, Any]

# Distances are shares of a weight's size. These are above the rounding of float16 and of bfloat16.
SAME, _CLOSE = 4e-4, 5e-3
# A checkpoint between two samples, or an average of weights, is off the line between them by less
# than this share of the way that it has come, or that those samples span.
# Another job's is off by about all of it.
_DETOUR = 0.6
# Each rank folds its own running statistics of a BatchNorm into the weights.
_REPLICA = 0.1
_PROBES, _ENOUGH = 8, 8


def _centred(least: Array, greatest: Array) -> Array:
    """What all channels share counts once, since it is much the same in any job."""
    ends = np.nan_to_num(np.array([least, greatest], np.float64), posinf=0, neginf=0)
    shared = ends.mean(1, keepdims=True)
    return np.concatenate((ends - shared, shared), None)


def of_entry(entry: Entry) -> Array:
    summary = Summary.from_dict(entry)
    ends = np.array(summary.slices or [(summary.min or 0, summary.max or 0)])
    ends = ends.reshape(entry.get("channels") or 1, -1, 2)
    return _centred(ends[..., 0].min(1), ends[..., 1].max(1))


def of_values(values: Array) -> Iterator[Array]:
    """One for each way in which a run may have sliced them."""
    for axis in (None, *range(min(values.ndim, 2))):
        others = tuple(d for d in range(values.ndim) if d != axis)
        yield _centred(values.min(others).ravel(), values.max(others).ravel())


def _size(fingerprint: Array) -> float:
    n = len(fingerprint) // 2 - 1
    return math.sqrt(fingerprint[:-2] @ fingerprint[:-2] + n * fingerprint[-2:] @ fingerprint[-2:])


def distance(ours: Array, theirs: Array) -> float:
    if ours.shape != theirs.shape:
        return math.inf
    return float(np.linalg.norm(ours - theirs)) / max(_size(ours), _size(theirs), 1e-30)


def are_akin(ours: Array, theirs: Array) -> bool:
    """Whether they can be one weight at two moments of its training."""
    return bool(np.linalg.norm(ours - theirs) <= 0.7 * np.linalg.norm(theirs))


def _lies_within(ours: Array, theirs: Array) -> bool:
    """Whether ours can be one of the replicas whose ranges were merged into theirs."""
    ends, merged = (f[:-2].reshape(2, -1) + f[-2:, None] for f in (ours, theirs))
    outside = max((merged[0] - ends[0]).max(), (ends[1] - merged[1]).max())
    return bool(outside <= 1e-5 * np.abs(merged).max()) and distance(ours, theirs) <= _REPLICA


class Fit(NamedTuple):
    """`steps` is None for the latest ones. `weight` is the one that is furthest from the run's."""

    distance: float
    is_accepted: bool
    steps: tuple[int, int] | None
    weight: str


def _off_the_way(points: Array) -> float:
    """How far the origin is from the nearest line that joins two of the points."""
    dots = points @ points.T
    squares = np.diag(dots)[:, None]
    along, lengths = squares - dots, squares + squares.T - 2 * dots
    share = np.clip(along / np.maximum(lengths, 1e-30), 0, 1)
    return math.sqrt(max((squares - 2 * share * along + share**2 * lengths).min(), 0))


def _window(distances: Array, best: int, counts: Sequence[int]) -> tuple[int, int]:
    """The buckets around the best, until they have enough batches or the weights are far."""
    reach, first, last = distances[best] + min(distances[0], 1) / 4, best, best
    while sum(counts[first : last + 1]) < _ENOUGH:
        near = [i for i in (last + 1, first - 1) if 0 <= i < len(counts) and distances[i] <= reach]
        if not near:
            break
        nearest = min(near, key=distances.__getitem__)
        first, last = min(first, nearest), max(last, nearest)
    return first, last


def find_steps(
    run: Run, attempt: str | None, ours: Mapping[str, Array], stats: Entry, activation: str
) -> Fit:
    """Where in an attempt the weights were nearest to `ours`, which has them by the run's names."""
    latest = {name: of_entry(stats["tensors"][name]) for name in ours}
    by_distance = sorted(ours, key=lambda name: -distance(ours[name], latest[name]))
    odd = by_distance[0]
    if distance(ours[odd], latest[odd]) < 1e-6 or (
        stats["tensors"][odd]["batches"] > 1 and all(_lies_within(ours[n], latest[n]) for n in ours)
    ):
        return Fit(0, True, None, odd)

    def buckets_of(name: str) -> list[Entry]:
        buckets = run.query("history", tensor=name, attempt=attempt)["buckets"]
        return [bucket for bucket in buckets[::-1] if bucket["batches"] and bucket["steps"]]

    def at(step: int | None, names: Sequence[str]) -> dict[str, Array]:
        tensors = run.stats((None, step), names, detail=True, attempt=attempt)["tensors"]
        return latest | {name: of_entry(e) for name, e in tensors.items() if e["batches"]}

    spans = [bucket["steps"] for bucket in buckets_of(odd)]
    # Most weights may be frozen, and say nothing of the step.
    start = at(spans[0][1], [*ours]) if spans else latest
    by_change = sorted(ours, key=lambda name: -distance(start[name], latest[name]))
    probes = [*dict.fromkeys(by_change[:_PROBES] + by_distance[: _PROBES // 2])]
    moments = [*(at(last, probes) for _, last in spans[:-1]), latest]

    def offsets(unit: Callable[[str], float]) -> Array:
        """A row for each bucket, whose length is the root of the probes' mean square."""
        parts = [np.array([m[n] - ours[n] for m in moments]) / max(unit(n), 1e-30) for n in probes]
        rows: Array = np.hstack(parts) / math.sqrt(len(probes))
        return rows

    distances = np.linalg.norm(offsets(lambda n: max(_size(ours[n]), _size(latest[n]))), axis=1)
    best = int(np.flatnonzero(distances <= 1.05 * distances.min())[-1])
    around = moments[max(min(best - 1, len(moments) - 3), 0) :][:3]

    def leeway(name: str) -> float:
        ways = ours[name] - start[name], around[-1][name] - around[0][name]
        way = min(max(map(np.linalg.norm, ways)), np.linalg.norm(ours[name]))
        return max(_DETOUR * float(way), _CLOSE * _size(ours[name]))

    is_accepted = _off_the_way(offsets(leeway)) <= 1
    if not spans or spans[best][1] >= stats["steps"][0]:
        return Fit(distances[best], is_accepted, None, odd)
    samples = buckets_of(activation)
    counts = [
        sum(b["batches"] for b in samples if b["steps"][0] <= step <= b["steps"][1])
        for _, step in spans
    ]
    first, last = _window(distances, best, counts)
    return Fit(distances[best], is_accepted, (spans[first][0], spans[last][1]), odd)
