"""Runs the benchmarks behind the table of goals, but only on what has no ratio yet."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import llm_models
import onnx_models
from blocks_bench import SHAPES
from goals import Goal
from llm_bench import GGUF_TYPES
from teams_bench import LOADS, STORES


def cases(goal: Goal, subject: str) -> int:
    return sum(each.subject == subject for each in goal.ratios())


def missing() -> Iterator[list[str]]:
    """A benchmark and its arguments. Each runs alone, so that little is lost if it is stopped."""
    if len(Goal.ROUND.ratios()) < len(SHAPES):
        yield ["blocks"]
    if not Goal.WATCH.ratios():
        yield ["watch"]
    for store in STORES:
        if cases(Goal.TEAMS, store) < len(LOADS) - 1:
            yield ["teams", store]
    for name in onnx_models.MODELS:
        if not cases(Goal.NOISE, name):
            yield ["onnx", name]
    for model in llm_models.MODELS:
        if not cases(Goal.LLM_TIME_TUNED, model.name):
            yield ["llm", model.name, "int4"]
        if cases(Goal.KL_GGUF, model.name) < len(GGUF_TYPES) - 1:
            yield ["llm", model.name, "gguf"]


if __name__ == "__main__":
    commands = [[Path(__file__).with_name(f"{name}_bench.py"), *rest] for name, *rest in missing()]
    # One that fails leaves its row unmeasured, and does not stop the others.
    codes = [subprocess.run([sys.executable, *command]).returncode for command in commands]
    sys.exit(any(codes))
