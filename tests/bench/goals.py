"""The table of goals. Benchmarks record their ratios here, and running this file sums them up."""

import json
import os
from collections import defaultdict
from enum import Enum
from pathlib import Path


class Goal(Enum):
    """The work, its peer, and the least ratio of calibrant's rate to the peer's."""

    HISTOGRAM = "Observe with a histogram", "`HistogramObserver`", 10
    CHANNELS = "Observe per channel", "`PerChannelMinMaxObserver`", 10
    CHANNELS_BARE = "Observe per channel", "`amin` + `amax`", 2
    MOMENTS = "Observe moments", "`amin`, `amax` and two sums", 2
    GAIN = "Add a gain", "two sums", 2
    PAIRS = "Observe pairs", "`amin`, `amax` and the pairs' peak", 2
    RANGE_CACHED = "Observe min/max, in cache", "`aminmax`", 2
    RANGE_MEMORY = "Observe min/max, from memory", "memory bandwidth", 0.9
    QUANTIZE_AXIS = "Quantize per axis", "`quantize_per_channel`", 10
    QUANTIZE_LAYER = "Quantize per layer", "`quantize_per_tensor`", 1
    SEARCH = "Range search", "`calculate_qparams`", 20
    INGEST = "Durable ingest, 16 writers", "Redis, sync at each write", 10
    SOLVE = "Solve a graph", "PT2E prepare + convert", 100
    CALIBRATE_PERCENTILE = "Calibrate an ONNX model", "`quantize_static`, Percentile", 3
    CALIBRATE_MINMAX = "Calibrate an ONNX model", "`quantize_static`, MinMax", 0.8
    ROUND = "Round a layer, Gram matrix in hand", "llm-compressor's GPTQ loop", 5
    WATCH = "Train with `watch`", "the job unwatched", 1 / 1.01
    NOISE = "Less int8 output noise", "the best peer", 1
    NOISE_MEAN = "Less int8 output noise, geometric mean", "the best peer", 4
    LATENCY = "Run the int8 model", "the fastest peer within 10 dB", 1 / 1.15
    LATENCY_FLOAT = "Run the int8 model", "the float model", 1
    MAKE_TIME = "Make the int8 model", "NNCF and AIMET", 3
    MAKE_MEMORY = "Make the int8 model in less memory", "NNCF and AIMET", 2
    FROM_RUN = "Less int8 output noise from a run", "calibrant with data", 10**-0.3
    PREDICTED = "Models whose noise is predicted within 3 dB", "all models", 0.9
    UNCORRECTED = "The same before measuring", "all models", 0.9
    KL_GPTQ = "Less KL of a 4-bit language model", "llm-compressor's GPTQ", 1 / 0.4
    KL_TUNED = "Less KL of a 4-bit language model", "the best tuned peer", 1
    KL_GGUF = "Less KL of a GGUF", "`llama-quantize` with an importance matrix", 2
    KL_FLOATS = "Less KL in FP8 and NVFP4", "llm-compressor's best", 1
    KL_MIXED = "Less KL by a budget", "one format of that size", 1
    LLM_TIME_GPTQ = "Make the 4-bit model", "llm-compressor's GPTQ", 1
    LLM_TIME_TUNED = "Make the 4-bit model", "auto-round", 10

    def __init__(self, work: str, peer: str, least: float) -> None:
        self.work, self.peer, self.least = work, peer, least

    def record(self, through: str, case: str, ratio: float) -> str:
        """Notes a ratio taken through "C" or "Python" for the summary, and gives its verdict."""
        if path := os.environ.get("CALIBRANT_RATIOS"):
            with Path(path).open("a") as file:
                print(json.dumps([self.name, through, case, ratio]), file=file)
        return f"{self.least:.3g}x {'met' if ratio >= self.least else 'MISSED'}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def spread(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(times, (min(ratios), max(ratios))))) if ratios else ""


def summarize(path: Path) -> None:
    ratios, misses = defaultdict(list), []
    for name, through, case, ratio in map(json.loads, path.read_text().splitlines()):
        goal = Goal[name]
        ratios[goal, through].append(ratio)
        if ratio < goal.least:
            misses.append(f"- {goal.work}, beside {goal.peer}: {case}, {through}, {times(ratio)}")
    print("\n| Work | Peer | Goal | C | Python | Cases met |\n|---|---|---|---|---|---|")
    for goal in Goal:
        c, python = ratios[goal, "C"], ratios[goal, "Python"]
        if cases := c + python:
            met = f"{sum(ratio >= goal.least for ratio in cases)} of {len(cases)}"
            cells = goal.work, goal.peer, times(goal.least), spread(c), spread(python), met
            print("|", " | ".join(cells), "|")
    if misses:
        print("\nMissed:\n", *misses, sep="\n")


if __name__ == "__main__":
    summarize(Path(os.environ["CALIBRANT_RATIOS"]))
