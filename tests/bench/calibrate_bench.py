"""CPU time and peak memory of quantizing an ONNX model, file to file, beside `quantize_static`."""

import sys
import tempfile
from pathlib import Path

import onnx
from goals import Goal
from measure import BUILD, ROOT, Table
from onnx_inputs import Feeds
from onnx_models import MODELS
from quantizers import quantize
from quantizers.by_onnxruntime import prepare

sys.path.extend([str(BUILD / "python"), str(ROOT / "tests" / "python")])
from onnx_cases import cnn, noise

ROUNDS = 3
GOALS = {"MinMax": Goal.CALIBRATE_MINMAX, "Percentile": Goal.CALIBRATE_PERCENTILE}


def cases(folder: Path) -> list[tuple[str, Path, Feeds]]:
    onnx.save(cnn(), small := folder / "small.onnx")
    real = [
        (f"{name}, 32 inputs", MODELS[name].path(), MODELS[name].feeds("calibration"))
        for name in ("resnet18", "minilm")
    ]
    batches = [{"x": noise(64, 3, 32, 32, seed=i)} for i in range(32)]
    return [("3 convolutions, 32 batches of 64", small, batches), *real]


def main(folder: Path) -> None:
    table, memory = Table("Quantizing an ONNX model", "batches a CPU second"), []
    prepared, output = folder / "prepared.onnx", folder / "output.onnx"
    for case, model, feeds in cases(folder):
        prepare(model, prepared)  # not timed, though our folding is
        rounds = [
            [
                quantize("calibrant", model, output, feeds),
                *(quantize("onnxruntime", prepared, output, feeds, method=m) for m in GOALS),
            ]
            for _ in range(ROUNDS)
        ]
        ours, *peers = (sorted(costs)[ROUNDS // 2] for costs in zip(*rounds, strict=True))
        for goal, peer in zip(GOALS.values(), peers, strict=True):
            table.beside(goal, "Python", case, len(feeds) / ours.seconds, len(feeds) / peer.seconds)
        # The list holds each batch once, however often it names it.
        tenfold = quantize("calibrant", model, output, feeds * 10).mib
        verdict = "same" if tenfold <= 1.02 * ours.mib else "MISSED"
        cells = (f"{ours.mib:.0f}", f"{tenfold:.0f} {verdict}", *(f"{p.mib:.0f}" for p in peers))
        memory.append(f"| {case} | {' | '.join(cells)} |")
    print("\n| Peak MiB | calibrant | with 10 times the data |", " | ".join(GOALS), "|")
    print("|---|---|---|---|---|", *memory, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
