"""Four models as calibrant and its peers quantize them: noise, speed, and the cost of doing it."""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import quantizers
from measure import processor
from onnx_inputs import Feeds
from onnx_kernels import integer_macs
from onnx_models import MODELS, UNTUNED_MODELS, Model
from onnx_run import open_session, run_all, snr_db
from quantizers.by_onnxruntime import prepare


class Setting(NamedTuple):
    label: str
    tool: str
    options: dict[str, Any]
    usual: bool = True  # or else it runs only on request


def settings_for(model: Model) -> list[Setting]:
    """What each tool's documentation advises, and what else might serve it better."""

    def static(label: str, **options: Any) -> list[Setting]:
        usual = ("Percentile",) if model.transformer else ("MinMax", "Percentile")
        return [
            Setting(
                f"ONNX Runtime, {method}{label}",
                "onnxruntime",
                {"method": method, "stride": 4, **options},
                method in usual,
            )
            for method in ("MinMax", "Percentile", "Entropy")
        ]

    def nncf(label: str, usual: bool = True, **options: Any) -> Setting:
        return Setting(f"NNCF{label}", "nncf", {"transformer": model.transformer, **options}, usual)

    def aimet(label: str, usual: bool = True, **options: Any) -> list[Setting]:
        return [
            Setting(f"AIMET, {scheme}{label}", "aimet", {"scheme": scheme, **options}, runs)
            for scheme, runs in (("min_max", False), ("tf_enhanced", usual))
        ]

    common = [
        Setting("calibrant", "calibrant", {}),
        *static(""),
        nncf(""),
        nncf(", 7 bits", False, avx2_safe=True),
        nncf(", no bias correction", False, bias_correction=False),
    ]
    if not model.transformer:
        return [
            *common,
            *static(", 8 bits", avx2_safe=False),
            *aimet(""),
            *aimet(", equalized", False, equalize=True),
        ]
    return [
        *common,
        Setting("calibrant, floor 28 dB", "calibrant", {"floor_db": 28}),
        *static(", 8 bits, products only", avx2_safe=False, products_only=True),
        nncf(", not as a transformer", False, transformer=False),
        nncf(", smoothing 0.5", False, smoothing=0.5),
        nncf(", no smoothing", smoothing=-1),
        *aimet("", False),
        *aimet(", products only", products_only=True),
    ]


@dataclass
class Result:
    setting: Setting
    path: Path
    snr_db: float
    agreement: float
    macs: int
    seconds: float = 0


def make_model(name: str, model: Model, setting: Setting, folder: Path) -> Path:
    """A peer's model that is already in the folder is not made again."""
    source, path = model.path(), folder / f"{name}, {setting.label}.onnx"
    if setting.tool != "calibrant":
        if path.exists():
            return path
        if not (source := folder / f"{name}.onnx").exists():
            prepare(model.path(), source)
    feeds = model.feeds("calibration", model.inputs)
    quantizers.quantize(setting.tool, source, path, feeds, **setting.options)
    return path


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


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def judge(name: str, model: Model, every: bool, folder: Path) -> list[Result]:
    """Prints a model's rows."""
    test = model.feeds("test", model.inputs)
    wanted, results = run_all(model.path(), test), []
    for setting in (s for s in settings_for(model) if s.usual or every):
        try:
            path = make_model(name, model, setting, folder)
        except quantizers.QuantizerError as error:
            if setting.tool == "calibrant":
                raise
            print_row(name, setting.label, f"fails: {error}", *[""] * 6)
            continue
        got = run_all(path, test)
        snr = float(np.nan_to_num(snr_db(wanted, got), nan=-99))
        agreement = statistics.mean(map(model.agreement, wanted, got, test))
        results.append(Result(setting, path, snr, agreement, integer_macs(path, test[0])))
    in_float, *times = cpu_seconds([model.path(), *(r.path for r in results)], test[:7])
    all_macs = max(result.macs for result in results)  # `quantize_static` leaves none in float
    print_row(name, "float", "", "", f"{in_float * 1e3:.1f}", *[""] * 4)
    for result, seconds in zip(results, times, strict=True):
        result.seconds = seconds
        cost = quantizers.cost_of(result.path)
        print_row(
            name,
            result.setting.label,
            f"{result.snr_db:.1f}",
            f"{result.agreement:.3f}",
            f"{result.seconds * 1e3:.1f}",
            f"{result.macs / all_macs:.0%}",
            f"{result.path.stat().st_size / 1e6:.0f}",
            f"{cost.seconds:.1f}",
            f"{cost.mib:,.0f}",
        )
    return results


def summarize(judged: dict[str, list[Result]]) -> None:
    print("\nRatios of calibrant's default to each peer's best setting\n")
    print("| Peer | Model | Noise power | Time | Integer MACs |\n|---|---|---|---|---|")
    for tool in ("onnxruntime", "nncf", "aimet"):
        noises = []
        for name, (ours, *others) in judged.items():
            best = max((r for r in others if r.setting.tool == tool), key=lambda r: r.snr_db)
            noises.append(10 ** ((best.snr_db - ours.snr_db) / 10))
            ratios = noises[-1], ours.seconds / best.seconds, ours.macs / best.macs
            print_row(best.setting.label, name, *(f"{ratio:.2f}x" for ratio in ratios))
        print_row(tool, "geometric mean", f"{statistics.geometric_mean(noises):.2f}x", "", "")


def main() -> None:
    models = MODELS | UNTUNED_MODELS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=f"of {', '.join(models)}")
    parser.add_argument("--keep", type=Path, help="keep and reuse the peers' models here")
    parser.add_argument("--every-setting", action="store_true", help="add the peers' weaker ones")
    args = parser.parse_args()
    print(f"\nQuantized ONNX models (one thread; {processor()})\n")
    print_row(
        "Model", "Quantizer", "SNR dB", "Agreement", "ms", "Integer MACs", "MB", "To make: s", "MiB"
    )
    print_row(*["---"] * 9)
    judged = {}
    for name in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            folder = args.keep or Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            judged[name] = judge(name, models[name], args.every_setting, folder)
    summarize(judged)


if __name__ == "__main__":
    main()
