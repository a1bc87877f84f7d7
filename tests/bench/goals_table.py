"""Prints the table of goals from the ratios that are kept. It measures nothing."""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

from goals import MOST_DELAY_MS, Goal, Ratio, spread, times


def inverse(ratio: float) -> float:
    return 1 / ratio if ratio else math.inf


def share(ratio: float) -> str:
    return times(inverse(ratio))


def slowdown(ratio: float) -> str:
    return f"{inverse(ratio) - 1:.1%}"


def steps(ratio: float) -> str:
    return f"{inverse(ratio):.1f} steps"


def delay(ratio: float) -> str:
    return f"{MOST_DELAY_MS * inverse(ratio):.0f} ms"


class Part(NamedTuple):
    """One demand of a row. `show` puts a ratio in the units of its words."""

    goal: Goal
    words: str
    show: Callable[[float], str] = share

    def ratios(self) -> list[Ratio]:
        if self.goal is Goal.NOISE_MEAN:
            return geometric_mean(Goal.NOISE.ratios())
        return (Goal.KL_TUNED if self.goal is Goal.KL_AIM else self.goal).ratios()

    def misses(self) -> list[Ratio]:
        return [each for each in self.ratios() if each.ratio < self.goal.least]

    def measured(self) -> str:
        """From the best case to the worst."""
        ratios = sorted((each.ratio for each in self.ratios()), reverse=True)
        return " to ".join(dict.fromkeys(map(self.show, ratios[:1] + ratios[-1:]))) or "-"

    def verdict(self) -> str:
        n, missed = len(self.ratios()), len(self.misses())
        if not missed:
            return "met" if n else "not measured"
        return "MISSED" + f" in {missed} of {n}" * (n > 1)


def geometric_mean(ratios: list[Ratio]) -> list[Ratio]:
    values = [each.ratio for each in ratios]
    mean = statistics.geometric_mean(values) if values and all(values) else 0
    return [each._replace(case="in geometric mean", ratio=mean) for each in ratios[:1]]


class Row(NamedTuple):
    work: str
    peer: str
    subject: str  # what its cases are measured on
    parts: list[Part]

    def basis(self) -> str:
        """How much stands behind the row, and when it was measured."""
        ratios = [each for part in self.parts for each in part.goal.ratios()]
        if not ratios:
            return "-"
        n = len({each.subject for each in ratios})
        held_out = len({each.subject for each in ratios if each.case.endswith(", held out")})
        count = f"{n} {self.subject}{'s' * (n > 1)}" + f", {held_out} held out" * bool(held_out)
        taken = sorted({(each.date, each.commit) for each in ratios})
        return "; ".join([count, *(f"{commit} on {date}" for date, commit in taken)])


ROWS = [
    Row(
        "int8 output noise power",
        "The best of `quantize_static`, `quantize_dynamic`, NNCF and AIMET",
        "model",
        [Part(Goal.NOISE, "Never more"), Part(Goal.NOISE_MEAN, "0.25x in geometric mean")],
    ),
    Row(
        "That model's latency",
        "The fastest peer within 10 dB; the float model",
        "model",
        [Part(Goal.LATENCY, "At most 1.15x"), Part(Goal.LATENCY_FLOAT, "never more")],
    ),
    Row(
        "Making it, checks included",
        "NNCF and AIMET",
        "model",
        [Part(Goal.MAKE_TIME, "3x faster", times), Part(Goal.MAKE_MEMORY, "0.5x the memory")],
    ),
    Row(
        "4-bit language model, KL from float",
        "llm-compressor's GPTQ at its defaults; the best tuned peer",
        "model",
        [
            Part(Goal.KL_GPTQ, "0.4x"),
            Part(Goal.KL_TUNED, "never more"),
            Part(Goal.KL_AIM, "0.7x as the aim"),
        ],
    ),
    Row(
        "The same as GGUF",
        "`llama-quantize` with an importance matrix, same type",
        "model",
        [Part(Goal.KL_GGUF, "0.5x")],
    ),
    Row(
        "Making it",
        "llm-compressor's GPTQ; auto-round",
        "model",
        [
            Part(Goal.LLM_TIME_GPTQ, "1x as fast", times),
            Part(Goal.LLM_TIME_TUNED, "10x faster", times),
        ],
    ),
    Row(
        "Rounding a layer, Gram matrix in hand",
        "llm-compressor's GPTQ loop",
        "shape",
        [Part(Goal.ROUND, "5x faster", times)],
    ),
    Row(
        "Training with `watch`",
        "The job unwatched",
        "job",
        [
            Part(Goal.WATCH, "At most 1% slower", slowdown),
            Part(Goal.WATCH_GPU, "a sample on a GPU at most 3 steps", steps),
        ],
    ),
    Row(
        "A small request beside another team's largest",
        "The same on an idle daemon",
        "store",
        [Part(Goal.TEAMS, f"p99 within {MOST_DELAY_MS} ms", delay)],
    ),
]


def print_table(titles: list[str], rows: list[list[str]]) -> None:
    print("\n|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for cells in rows:
        print("|", " | ".join(cells), "|")


def print_lesser_goals() -> None:
    """Those that have no row above, as far as they are measured."""
    main, rows = {part.goal for row in ROWS for part in row.parts}, []
    for goal in Goal:
        if goal not in main and (ratios := goal.ratios()):
            spreads = (
                spread([each.ratio for each in ratios if each.through == through])
                for through in ("C", "Python")
            )
            met = f"{sum(each.ratio >= goal.least for each in ratios)} of {len(ratios)}"
            rows.append([goal.work, goal.peer, times(goal.least), *spreads, met])
    if rows:
        print_table(["Work", "Peer", "Goal", "C", "Python", "Cases met"], rows)


def print_goals() -> None:
    rows, misses = [], []
    for row in ROWS:
        parts = [(part.words, part.measured(), part.verdict()) for part in row.parts]
        rows.append([row.work, row.peer, *map("; ".join, zip(*parts, strict=True)), row.basis()])
        for part in row.parts:
            if cases := [f"{each.case}, {part.show(each.ratio)}" for each in part.misses()]:
                misses.append(f"- {row.work} ({part.words}): {'; '.join(cases)}")
    print_table(["Work", "Peer", "Goal", "Measured", "Verdict", "Measured on"], rows)
    if misses:
        print("\nMissed:\n", *misses, sep="\n")


if __name__ == "__main__":
    print_lesser_goals()
    print_goals()
