"""CPU time and peak memory of quantizing an ONNX model, file to file, beside `quantize_static`."""

import itertools
import multiprocessing
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_peer
import onnxruntime
from measure import BUILD, ROOT, Table

sys.path.extend([str(BUILD / "python"), str(ROOT / "tests" / "python")])
import calibrant.onnx

Feeds = list[dict[str, np.ndarray]]
ROUNDS = 3


class OneThread(onnxruntime.SessionOptions):
    """Neither side lets its caller set the threads of its session."""

    def __init__(self) -> None:
        super().__init__()
        self.intra_op_num_threads = 1


def work(tool: str, model: Path, output: Path, feeds: Feeds, repeats: int) -> tuple[float, float]:
    onnxruntime.SessionOptions = OneThread
    start = time.process_time()
    if tool == "calibrant":
        data = itertools.chain.from_iterable([feeds] * repeats)
        calibrant.onnx.quantize(model, output, data, progress=False)
    else:
        onnx_peer.quantize(model, output, feeds * repeats, tool)
    seconds = time.process_time() - start
    return seconds, int(
        re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    ) / 1024


def alone(*arguments: Any) -> tuple[float, float]:
    """Seconds and peak MiB, in a fresh process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def cases(folder: Path) -> list[tuple[str, Path, Feeds]]:
    from onnx_cases import cnn, noise
    from onnx_models import MODELS

    onnx.save(cnn(), small := folder / "small.onnx")
    real = [
        (f"{name}, 32 inputs", MODELS[name].path(), MODELS[name].feeds("calibration", 32))
        for name in ("resnet18", "minilm")
    ]
    batches = [{"x": noise(64, 3, 32, 32, seed=i)} for i in range(32)]
    return [("3 convolutions, 32 batches of 64", small, batches), *real]


def main(folder: Path) -> None:
    table, memory = Table("Quantizing an ONNX model", "batches a CPU second"), []
    prepared, output = folder / "prepared.onnx", folder / "output.onnx"
    for case, model, feeds in cases(folder):
        onnx_peer.prepare(model, prepared)  # not timed, though our folding is
        tools = (("calibrant", model), ("MinMax", prepared), ("Percentile", prepared))
        rounds = [[alone(*tool, output, feeds, 1) for tool in tools] for _ in range(ROUNDS)]
        ours, minmax, percentile = (sorted(runs)[ROUNDS // 2] for runs in zip(*rounds, strict=True))
        rate = len(feeds) / ours[0]
        table.row("calibrate", case, "Percentile", rate, len(feeds) / percentile[0], 3)
        table.row("calibrate", case, "MinMax", rate, len(feeds) / minmax[0], 0.8)
        tenfold = alone("calibrant", model, output, feeds, 10)[1]
        verdict = "same" if tenfold <= 1.02 * ours[1] else "MISSED"
        cells = (
            f"{ours[1]:.0f}",
            f"{tenfold:.0f} {verdict}",
            f"{minmax[1]:.0f}",
            f"{percentile[1]:.0f}",
        )
        memory.append(f"| {case} | {' | '.join(cells)} |")
    print("\n| Peak MiB | calibrant | with 10 times the data | MinMax | Percentile |")
    print("|---|---|---|---|---|", *memory, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
