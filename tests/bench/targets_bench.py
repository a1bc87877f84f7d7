"""The noise and time of whole models on each runtime, beside the quantizer that goes with it.

Usage: targets_bench.py [ROUTE[:MODEL]...]
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import quantizers
from measure import BUILD, least_seconds, processor
from onnx_models import MODELS, Model
from onnx_run import open_session, run_all
from quantizers.by_onnxruntime import prepare

sys.path.insert(0, str(BUILD / "python"))
import calibrant.onnx
import iree_run
import openvino_run
from calibrant.onnx.model import Model as Loaded
from calibrant.onnx.session import Session

Made = Iterator[tuple[str, Path]]


def name_of(tool: str, options: dict[str, object]) -> str:
    return " ".join([tool, *(f"{key}={value}" for key, value in options.items())])


def ours(model: Model, folder: Path, target: str, **options) -> tuple[str, Path]:
    name = name_of(target, options)
    options = {"data": model.feeds("calibration"), "target": target, "report": False} | options
    solution = calibrant.onnx.quantize(model.path(), path := folder / f"{name}.onnx", **options)
    return f"{name}, {solution['predicted']['integer_share']:.0%} in 8 bits", path


def theirs(tool: str, model: Model, source: Path, path: Path, **options) -> tuple[str, Path]:
    quantizers.quantize(tool, source, path, model.feeds("calibration"), **options)
    return name_of(tool, options), path


def for_openvino(model: Model, folder: Path) -> Made:
    yield ours(model, folder, "openvino")
    settings = [{"preset": preset} for preset in ("performance", "mixed")]
    if model.transformer:
        settings = [{"preset": "mixed", "smoothing": alpha} for alpha in (0.95, 0.5, -1)]
    for i, options in enumerate(settings):
        yield theirs("nncf_openvino", model, model.path(), folder / f"{i}.xml", **options)


def for_iree(model: Model, folder: Path) -> Made:
    """IREE has no quantizer, so the peer is the usual source of QDQ files."""
    yield ours(model, folder, "onnxruntime", avx2_safe=False)
    prepare(model.path(), source := folder / "prepared.onnx")
    options = {"method": "MinMax", "avx2_safe": False, "products_only": model.transformer}
    yield theirs("onnxruntime", model, source, folder / "peer.onnx", **options)


def for_int4(model: Model, folder: Path) -> Made:
    yield ours(model, folder, "int4-weights")
    yield ours(model, folder, "int4-weights", data=None)
    settings = [
        {"symmetric": True},
        *({"algorithm": a} for a in ("plain", "k-quant", "HQQ", "GPTQ")),
    ]
    for i, options in enumerate(settings):
        yield theirs("nbits", model, model.path(), folder / f"{i}.onnx", **options)


def for_tensorrt(model: Model, folder: Path) -> Made:
    yield from (ours(model, folder, target) for target in ("tensorrt", "tensorrt-fp8"))


def on_onnxruntime(path: Path, _shapes: object) -> Callable:
    session = open_session(path)
    return lambda feed: session.run(None, feed)


def as_checked(path: Path, _shapes: object) -> Callable:
    """As `quantize` runs a file, with none of the optimizations that break FP8."""
    model = Loaded(path)
    session = Session(model, [value.name for value in model.graph.output])
    return lambda feed: [*session.run(feed).values()]


class Route(NamedTuple):
    make: Callable[[Model, Path], Made]
    load: Callable[[Path, dict[str, list[int]]], Callable]
    models: str
    is_timed: bool = True


ROUTES = {
    "openvino": Route(for_openvino, openvino_run.Compiled, "resnet18 mobilenetv3 minilm"),
    "iree": Route(for_iree, iree_run.Compiled, "resnet18 minilm"),
    "int4": Route(for_int4, on_onnxruntime, "minilm dinov2 distilbert"),
    "tensorrt": Route(for_tensorrt, as_checked, "resnet18 minilm", is_timed=False),
}


def compare(route: Route, model: Model, folder: Path) -> None:
    feeds = model.feeds("unseen")
    shapes = {name: [*values.shape] for name, values in feeds[0].items()}
    made = [("float", model.path()), *route.make(model, folder)]
    runs = [route.load(path, shapes) for _, path in made]
    wanted = run_all(model.path(), feeds)
    times = least_seconds(runs, feeds[:1], 60) if route.is_timed else [None] * len(runs)
    for (name, _), run, seconds in zip(made, runs, times, strict=True):
        db = model.snr_db(wanted, list(zip(*map(run, feeds), strict=True)))
        taken = f"{seconds * 1e3:7.2f} ms" if seconds else ""
        print(f"{model.name:12} {db:5.1f} dB {taken}  {name}", flush=True)


if __name__ == "__main__":
    print(processor())
    for wish in sys.argv[1:] or ROUTES:
        name, _, chosen = wish.partition(":")
        print(f"\n{name}")
        for model in (chosen or ROUTES[name].models).split():
            with tempfile.TemporaryDirectory() as folder:
                compare(ROUTES[name], MODELS[model], Path(folder))
