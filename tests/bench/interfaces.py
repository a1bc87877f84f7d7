"""Timing one piece of work through C and through Python, beside its peers."""

import ctypes
import statistics
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from goals import Goal, times
from measure import BUILD, Table, race

sys.path.insert(0, str(BUILD / "python"))

import calibrant

__all__ = ["Contest", "Subject", "calibrant", "rates"]

Call = Callable[[], object]
DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.float64: 3, torch.int8: 0}

loops = ctypes.CDLL(str(BUILD / "tests" / "libloops.so"))
loops.subject_new.restype = ctypes.c_void_p


class Subject:
    """A tensor in the hands of loops.c."""

    def __init__(self, x: torch.Tensor) -> None:
        self.x = x
        self.view = [(ctypes.c_int64 * x.dim())(*sizes) for sizes in (x.shape, x.stride())]
        data = ctypes.c_void_p(x.data_ptr())
        self.handle = ctypes.c_void_p(loops.subject_new(data, DTYPES[x.dtype], x.dim(), *self.view))
        weakref.finalize(self, loops.subject_free, self.handle)

    def slice(self, axis: int, block_size: int) -> None:
        loops.subject_slice(self.handle, axis, block_size)

    def call(self, name: str, *arguments: object) -> None:
        if code := getattr(loops, f"subject_{name}")(self.handle, *arguments):
            raise RuntimeError(f"{name} failed with code {code}")


def rates(
    x: torch.Tensor, c: Callable[[int], object], python: Callable[[object], object], *peers: Call
) -> list[float]:
    """G values a second: through C, through Python, and of each peer.

    `c` takes a number of repeats. `python` gets the tensor and, if NumPy has its type, the same
    memory as an array. The slower of the two counts.
    """
    n = x.numel()
    repeats = 1 + 1_000_000 // n
    arrays = [x] if x.dtype == torch.bfloat16 else [x, x.numpy()]
    calls = partial(c, repeats), *peers, *(partial(python, array) for array in arrays)
    in_c, *seconds = race(*calls, clock=time.thread_time)
    ordered = in_c / repeats, max(seconds[len(peers) :]), *seconds[: len(peers)]
    return [n / each / 1e9 for each in ordered]


class Result(NamedTuple):
    """Two ratios to the peer, and the rate through C."""

    c: float
    python: float
    rate: float

    def meets(self, goal: Goal) -> bool:
        return min(self.c, self.python) >= goal.least

    def cell(self, goal: Goal) -> str:
        ratios = f"{times(self.c)} / {times(self.python)}"
        return (ratios if self.meets(goal) else f"**{ratios}**") + f" ({self.rate:.2g})"


class Contest:
    """Prints a row for each ratio, and at the end a line for each input and for each goal."""

    def __init__(self, title: str) -> None:
        self.table = Table(f"{title}, beside torch {torch.__version__}", "G values/s")
        self.rows: dict[str, dict[Goal, Result]] = defaultdict(dict)

    def record(self, goal: Goal, case: str, c: float, python: float, theirs: float) -> None:
        self.table.beside(goal, "C", case, c, theirs)
        self.table.beside(goal, "Python", case, python, theirs)
        self.rows[case][goal] = Result(c / theirs, python / theirs, c)

    def sum_up(self) -> None:
        goals = [goal for goal in Goal if any(goal in row for row in self.rows.values())]
        print("\nRatios through C / Python, and G values/s through C. Misses are bold.\n")
        print("| Input |", *(f"{goal.peer}, {times(goal.least)} |" for goal in goals))
        print("|---" * (1 + len(goals)) + "|")
        for case, row in self.rows.items():
            print(f"| {case} |", *(f"{row[g].cell(g)} |" if g in row else "|" for g in goals))
        print("\n| Peer and goal | Inputs that meet it | Median through C | Least |")
        print("|---" * 4 + "|")
        for goal in goals:
            results = [row[goal] for row in self.rows.values() if goal in row]
            met = f"{sum(each.meets(goal) for each in results)} of {len(results)}"
            in_c = [each.c for each in results]
            ratios = f"{times(statistics.median(in_c))} | {times(min(in_c))}"
            print(f"| {goal.peer}, {times(goal.least)} | {met} | {ratios} |")
