"""What the benchmarks share: the build's place, timing, and the table of ratios."""

import math
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product, repeat
from pathlib import Path

from goals import Goal, times

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CALIBRANT_BUILD", ROOT / "build"))
sys.path.append(str(ROOT / "tests" / "support"))
# For a benchmark that is run without run.sh, and for the processes that it starts.
os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

ROUNDS = 9
ROUND_SECONDS = 0.003


def seconds_per_call(
    call: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> float:
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


def race(
    *calls: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Each call's median time in seconds. They take turns, so that noise falls on all alike."""
    warm = [min(seconds_per_call(call, 1) for _ in range(2)) for call in calls]
    repeats = [max(1, round(ROUND_SECONDS / seconds)) for seconds in warm]
    rounds = [list(map(seconds_per_call, calls, repeats, repeat(clock))) for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def least_seconds(models: Sequence[Callable], feeds: Sequence[object], rounds: int) -> list[float]:
    """For each model, the mean over the feeds of its least CPU time. The models take turns."""
    least = [[math.inf] * len(feeds) for _ in models]
    for _, m, f in product(range(rounds), range(len(models)), range(len(feeds))):
        taken = seconds_per_call(partial(models[m], feeds[f]), 1, time.process_time)
        least[m][f] = min(least[m][f], taken)
    return list(map(statistics.fmean, least))


def processor() -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


class Table:
    """A Markdown table, printed row by row. Rates are in `unit`, and higher is better."""

    WIDTHS = (28, 44, 30, 9, 9, 7, 12)

    def __init__(self, title: str, unit: str) -> None:
        print(f"\n{title} ({unit}; {processor()})\n")
        self._print("Work", "Input", "Peer", "calibrant", "peer", "Ratio", "Goal")
        self._print(*("-" * width for width in self.WIDTHS))

    def row(self, work: str, case: str, peer: str, ours: float, theirs: float) -> None:
        self._print(work, case, peer, f"{ours:.3g}", f"{theirs:.3g}", times(ours / theirs), "")

    def beside(self, goal: Goal, through: str, case: str, ours: float, theirs: float) -> None:
        """A row that counts towards a goal, taken through "C" or "Python"."""
        ratio = ours / theirs
        verdict = goal.record(through, case, ratio)
        rates = f"{ours:.3g}", f"{theirs:.3g}"
        self._print(goal.work, f"{case}, {through}", goal.peer, *rates, times(ratio), verdict)

    def _print(self, *cells: str) -> None:
        padded = (cell.ljust(width) for cell, width in zip(cells, self.WIDTHS, strict=True))
        print("|", " | ".join(padded), "|", flush=True)
