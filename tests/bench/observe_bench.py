"""Observing through C and Python, beside PyTorch's observers and reductions, on one thread each."""

import ctypes
import time
import warnings
from functools import partial

import torch
from goals import Goal
from interfaces import Call, Contest, Subject, calibrant, rates
from measure import race
from tensors import WEIGHTS, Input, inputs, is_chosen
from torch.ao.quantization.observer import HistogramObserver, PerChannelMinMaxObserver

libc = ctypes.CDLL(None)


def fastest_read(x: torch.Tensor) -> Call:
    """Reads as many bytes as `x` holds: by memchr, or by a sum if that is faster."""
    ones = torch.ones_like(x)
    search = partial(libc.memchr, ctypes.c_void_p(ones.data_ptr()), 7, ctypes.c_size_t(x.nbytes))
    reads = [lambda: (search(), ones), x.sum]
    seconds = race(*reads)
    return reads[seconds.index(min(seconds))]


def observe(
    contest: Contest,
    case: Input,
    peers: dict[Goal, Call],
    *,
    histogram: bool = False,
    sliced: bool = False,
) -> None:
    subject, slicing = Subject(case.x), {}
    if sliced:
        subject.slice(case.axis, case.block_size)
        blocks = {"block_axis": -1, "block_size": case.block_size} if case.block_size else {}
        slicing = {"axis": case.axis, **blocks}
    summary = calibrant.Summary(histogram=histogram, **slicing)
    in_c = partial(subject.call, "observe", histogram)
    c, python, *others = rates(case.x, in_c, summary.add, *peers.values())
    assert [summary.min, summary.max] == [end.float() for end in case.for_peer()[0].aminmax()]
    for goal, theirs in zip(peers, others, strict=True):
        contest.record(goal, case.name, c, python, theirs)


def squares(x: torch.Tensor, dims: list[int]) -> Call:
    """The faster of two ways to add up squares."""
    ways = [lambda: x.square().sum(dims), lambda: torch.linalg.vector_norm(x, dim=dims).square_()]
    seconds = race(*ways, clock=time.thread_time)
    return ways[seconds.index(min(seconds))]


def moments(contest: Contest, case: Input) -> None:
    x, axis = case.for_peer()
    others = [d for d in range(x.dim()) if d != axis]
    squared = squares(x, others)
    summary = calibrant.Summary(histogram=False, moments_axis=axis)
    in_c = partial(Subject(case.x).call, "moments", axis)
    found = rates(
        case.x,
        in_c,
        summary.add,
        lambda: (x.amin(others), x.amax(others), x.sum(others), squared()),
    )
    contest.record(Goal.MOMENTS, case.name, *found)

    in_c, add = partial(Subject(case.x).call, "gain", axis), partial(summary.add_gain, axis=axis)
    found = rates(case.x, in_c, add, lambda: (x.sum(others).square_(), squared()))
    contest.record(Goal.GAIN, case.name, *found)
    assert summary.moments is not None
    assert summary.gain is not None
    power = x.double().square().sum(others)
    assert "NaN" in case.name or torch.allclose(torch.from_numpy(summary.gain["noise"]), power)
    assert summary.moments["max"].max() == x.max()


def pairs(contest: Contest, name: str, w: torch.Tensor, axis: int, summed: list[int]) -> None:
    """With the range of each channel, as a weight is observed."""
    others = [d for d in range(w.dim()) if d != axis]

    def peaks() -> torch.Tensor:
        if w.shape[summed[-1]] % 2 == 0:  # then the pairs are a view
            a, b = w.unfold(summed[-1], 2, 2).unbind(-1)
            return (a + b).abs_().amax(others)
        rows = w.permute(axis, *summed).flatten(1)
        return (rows[:, :-1:2] + rows[:, 1::2]).abs_().amax(1)

    subject = Subject(w)
    subject.slice(axis, 0)
    in_c = partial(subject.call, "pairs", len(summed), (ctypes.c_int * len(summed))(*summed))
    summary = calibrant.Summary(axis, histogram=False, pair_axes=summed)
    found = rates(w, in_c, summary.add, lambda: (w.amin(others), w.amax(others), peaks()))
    contest.record(Goal.PAIRS, name, *found)
    assert summary.pairs.tolist() == peaks().tolist()


def main() -> None:
    warnings.simplefilter("ignore")
    contest = Contest("Observe")
    for case in inputs():
        x, axis = case.for_peer()
        observe(contest, case, {Goal.HISTOGRAM: partial(HistogramObserver(), x)}, histogram=True)
        others = [d for d in range(x.dim()) if d != axis]
        per_channel = {
            Goal.CHANNELS: partial(PerChannelMinMaxObserver(axis), x),
            Goal.CHANNELS_BARE: lambda x=x, others=others: (x.amin(others), x.amax(others)),
        }
        observe(contest, case, per_channel, sliced=True)
        if case.in_cache:
            observe(contest, case, {Goal.RANGE_CACHED: x.aminmax})
        else:
            observe(contest, case, {Goal.RANGE_MEMORY: fastest_read(x)})
    contest.sum_up()
    contest = Contest("Observe moments and gain")
    for case in inputs():
        if not case.block_size:
            moments(contest, case)
    contest.sum_up()
    contest = Contest("Observe pairs")
    for name, (shape, axis, summed) in WEIGHTS.items():
        if is_chosen(name):
            pairs(contest, name, torch.randn(shape), axis, summed)
    contest.sum_up()


if __name__ == "__main__":
    main()
