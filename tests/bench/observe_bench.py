"""Observing through C and Python, beside PyTorch's observers and reductions, on one thread each."""

import ctypes
import warnings
from functools import partial

import torch
from goals import Goal
from interfaces import Call, Contest, Subject, calibrant, rates
from measure import race
from tensors import Input, inputs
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


if __name__ == "__main__":
    main()
