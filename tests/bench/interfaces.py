"""Timing one piece of work through C and through Python, beside its peers."""

import ctypes
import sys
import time
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial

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


class Contest:
    """Prints a row for each ratio, and at the end a line for each input."""

    def __init__(self, title: str) -> None:
        self.table = Table(f"{title}, beside torch {torch.__version__}", "G values/s")
        self.cells: dict[str, dict[Goal, str]] = defaultdict(dict)

    def record(self, goal: Goal, case: str, c: float, python: float, theirs: float) -> None:
        self.table.beside(goal, "C", case, c, theirs)
        self.table.beside(goal, "Python", case, python, theirs)
        ratios = f"{times(c / theirs)} / {times(python / theirs)}"
        missed = min(c, python) / theirs < goal.least
        self.cells[case][goal] = (f"**{ratios}**" if missed else ratios) + f" ({c:.2g})"

    def sum_up(self) -> None:
        goals = [goal for goal in Goal if any(goal in row for row in self.cells.values())]
        print("\nRatios through C / Python, and G values/s through C. Misses are bold.\n")
        print("| Input |", *(f"{goal.peer}, {times(goal.least)} |" for goal in goals))
        print("|---" * (1 + len(goals)) + "|")
        for case, row in self.cells.items():
            print(f"| {case} |", *(f"{row.get(goal, '')} |" for goal in goals))
