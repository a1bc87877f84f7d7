"""The goals, and the ratios that benchmarks have measured for them.

A full run takes hours, so each ratio is kept in the user's cache with its commit and date. The file
only grows, and the last line for a case counts.
"""

import datetime
import functools
import json
import os
import subprocess
from enum import Enum
from pathlib import Path
from typing import NamedTuple

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "calibrant"
RATIOS = Path(os.environ.get("CALIBRANT_RATIOS", CACHE / "ratios.jsonl"))
MOST_DELAY_MS = 100
MOST_SAMPLE_STEPS = 3


class Ratio(NamedTuple):
    through: str
    case: str
    ratio: float
    commit: str
    date: str

    @property
    def subject(self) -> str:
        """The model or input, which a case names before any comma."""
        return self.case.partition(", ")[0]


@functools.cache
def commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()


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
    WATCH_GPU = "A sample on a GPU", "a step unwatched", 1 / MOST_SAMPLE_STEPS
    TEAMS = "A small request beside another team's largest", f"{MOST_DELAY_MS} ms more p99", 1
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
    KL_AIM = "Less KL of a 4-bit language model, as the aim", "the best tuned peer", 1 / 0.7
    KL_GGUF = "Less KL of a GGUF", "`llama-quantize` with an importance matrix", 2
    KL_FLOATS = "Less KL in FP8 and NVFP4", "llm-compressor's best", 1
    KL_MIXED = "Less KL by a budget", "one format of that size", 1
    LLM_TIME_GPTQ = "Make the 4-bit model", "llm-compressor's GPTQ", 1
    LLM_TIME_TUNED = "Make the 4-bit model", "auto-round", 10

    def __init__(self, work: str, peer: str, least: float) -> None:
        self.work, self.peer, self.least = work, peer, least

    def record(self, through: str, case: str, ratio: float) -> str:
        """Keeps a ratio taken through "C" or "Python", and gives its verdict."""
        self._append(through, case, ratio)
        return f"{self.least:.3g}x {'met' if ratio >= self.least else 'MISSED'}"

    def forget(self, through: str, case: str) -> None:
        """For a case that has no peer now, so that an earlier ratio does not stand for it."""
        self._append(through, case, None)

    def ratios(self) -> list[Ratio]:
        lines = map(json.loads, RATIOS.read_text().splitlines() if RATIOS.exists() else [])
        last = {(rest[0], rest[1]): Ratio(*rest) for name, *rest in lines if name == self.name}
        return [each for each in last.values() if each.ratio is not None]

    def _append(self, through: str, case: str, ratio: float | None) -> None:
        line = [self.name, through, case, ratio, commit(), datetime.date.today().isoformat()]
        RATIOS.parent.mkdir(parents=True, exist_ok=True)
        with RATIOS.open("a") as file:
            print(json.dumps(line), file=file)


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def spread(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(times, (min(ratios), max(ratios))))) if ratios else ""
