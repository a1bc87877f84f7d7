"""Noise, speed and integer work of four quantized models, beside `quantize_static`'s.

Usage: onnx_bench.py [--keep-peer FOLDER | --choices] [MODEL...]
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_peer
from measure import BUILD, processor
from onnx_kernels import integer_macs
from onnx_models import MODELS, Feeds
from onnx_run import open_session, run_all, snr_db

sys.path.insert(0, str(BUILD / "python"))
import calibrant.onnx

# The first is the peer, as it is safe on AVX2 like our default. The others are for information.
SETTINGS = {
    "safe": {"reduce_range": True},
    "unsafe": {"reduce_range": False},
    "unsafe, products only": {"reduce_range": False, "ops": ["Conv", "Gemm", "MatMul"]},
}

CHOICES = {
    **{method: {"method": method} for method in ("auto", "minmax", "mse", "percentile", "entropy")},
    "even rounding": {"rounding": "even"},
    "float embeddings": {"embeddings": False},
}


@dataclass
class Result:
    label: str
    path: Path
    snr_db: float


def peer_models(name: str, feeds: Feeds, folder: Path) -> Iterator[tuple[str, str, Path]]:
    prepared = folder / f"{name}.onnx"
    if not prepared.exists():
        onnx_peer.prepare(MODELS[name].path(), prepared)
    for method in onnx_peer.METHODS:
        ranges = folder / f"{name}.{method}.json"
        try:
            for i, (setting, options) in enumerate(SETTINGS.items()):
                if not (path := folder / f"{name}.{method}.{i}.onnx").exists():
                    onnx_peer.quantize(prepared, path, feeds, method, 4, ranges, **options)
                yield setting, method, path
        except ValueError as error:
            print(f"{name}: the peer's {method} fails: {error}", file=sys.stderr)


def cpu_seconds(paths: list[Path], feeds: Feeds) -> list[float]:
    """Each model's median time for an input. They take turns, so that noise falls on all alike."""
    sessions = [open_session(path) for path in paths]
    times: list[list[float]] = [[] for _ in paths]
    for feed in feeds:
        for session, own in zip(sessions, times, strict=True):
            session.run(None, feed)  # fills the caches
            start = time.thread_time()
            session.run(None, feed)
            own.append(time.thread_time() - start)
    return [statistics.median(own) for own in times]


def judge(name: str, ours: Path, folder: Path) -> float:
    """Prints a model's rows, and gives our noise power over the peer's."""
    model = MODELS[name]
    calibration, test = (model.feeds(part, model.inputs) for part in ("calibration", "test"))
    wanted = run_all(model.path(), test)

    def result(label: str, path: Path) -> Result:
        return Result(
            label, path, float(np.nan_to_num(snr_db(wanted, run_all(path, test)), nan=-99))
        )

    calibrant.onnx.quantize(model.path(), ours, calibration, progress=False)
    tried: dict[str, list[Result]] = {setting: [] for setting in SETTINGS}
    for setting, method, path in peer_models(name, calibration, folder):
        tried[setting].append(result(f"peer, {setting} ({method})", path))
    rows = [result("calibrant", ours), *(max(t, key=lambda r: r.snr_db) for t in tried.values())]
    rows.append(Result("float", model.path(), np.inf))
    seconds = cpu_seconds([row.path for row in rows], test[:9])
    macs = [integer_macs(row.path, test[0]) for row in rows]
    for row, time_s, count in zip(rows, seconds, macs, strict=True):
        size = row.path.stat().st_size
        cells = (row.label, f"{row.snr_db:.1f}", f"{time_s * 1e3:.1f}", f"{count / 1e9:.3g}")
        print("|", " | ".join((name, *cells, f"{size / 1e6:.0f}")), "|")
    noise = 10 ** ((rows[1].snr_db - rows[0].snr_db) / 10)
    slowness, share = seconds[0] / seconds[1], macs[0] / macs[1]
    verdict = "met" if noise <= 1 and slowness <= 1.1 and share >= 0.9 else "MISSED"
    print(
        f"| {name} | ratio: {verdict} | {noise:.3f} | {slowness:.2f} | {share:.2f} | |", flush=True
    )
    return noise


def weigh_choices(name: str, path: Path) -> None:
    model = MODELS[name]
    summaries = calibrant.onnx.calibrate(model.path(), model.feeds("calibration", model.inputs))
    test = model.feeds("test", model.inputs)
    wanted, cells = run_all(model.path(), test), [name]
    for options in CHOICES.values():
        calibrant.onnx.quantize(model.path(), path, summaries=summaries, **options)
        cells.append(f"{snr_db(wanted, run_all(path, test)):.1f}")
    print("|", " | ".join(cells), f"| {path.stat().st_size / 1e6:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; default: all")
    parser.add_argument("--keep-peer", type=Path, help="keep and reuse the peer's models here")
    parser.add_argument("--choices", action="store_true", help="compare our own options instead")
    args = parser.parse_args()
    if args.choices:
        print("| SNR dB |", " | ".join(CHOICES), "| MB with those |")
        for name in args.models or MODELS:
            with tempfile.TemporaryDirectory() as scratch:
                weigh_choices(name, Path(scratch, "ours.onnx"))
        return
    print(f"\nQuantized ONNX models (one thread; {processor()})")
    print("Targets, as ratios to the safe peer: noise power 1, time 1.1, integer work 0.9.\n")
    print("| Model | Quantizer | SNR dB | ms | Integer GMAC | MB |\n|---|---|---|---|---|---|")
    ratios = []
    for name in args.models or MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep_peer or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            ratios.append(judge(name, Path(scratch, "ours.onnx"), folder))
    mean = statistics.geometric_mean(ratios)
    print(f"\nNoise power in geometric mean: {mean:.3f} (0.5 {'met' if mean <= 0.5 else 'MISSED'})")


if __name__ == "__main__":
    main()
