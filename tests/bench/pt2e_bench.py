"""Noise and time on ExecuTorch and LiteRT beside their own quantizers, and XNNPACK's costs.

Usage: pt2e_bench.py [costs | MODEL[.pte | .tflite]]...
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import BUILD, processor
from torch import nn

sys.path.insert(0, str(BUILD / "python"))
import calibrant.pt2e
import litert_torch
import pt2e_peers as peers
from calibrant.pt2e import executorch, litert
from onnx_models import MODELS, cached
from pt2e_models import TORCH_MODELS, Inputs, inputs_of
from wire import Daemon

# A layer, the shape of its input, and its multiplications for each value of its result.
LAYERS = {
    "matrix": (partial(nn.Linear, 384, 384), (128, 384), 384),
    "convolution": (partial(nn.Conv2d, 64, 64, 3, padding=1), (1, 64, 28, 28), 64 * 9),
    "depthwise": (partial(nn.Conv2d, 96, 96, 3, padding=1, groups=96), (1, 96, 56, 56), 9),
    "groups of 4": (partial(nn.Conv2d, 128, 128, 3, padding=1, groups=32), (1, 128, 28, 28), 36),
}
Files = Iterator[tuple[str, bytes]]


def seconds(runs: Sequence[Callable], data: Sequence[Inputs], rounds: int) -> np.ndarray:
    """For each model, its least CPU time. They take turns, each with a call to warm its caches."""
    times = np.empty((rounds, len(runs), 2))
    for turn, m, i in np.ndindex(times.shape):
        start = time.process_time()
        runs[m](data[i % len(data)])
        times[turn, m, i] = time.process_time() - start
    return times.min((0, 2))


def time_kernels() -> None:
    """Chains of 6 and of 2 layers differ by 4 kernels, and by nothing else."""
    for name, (layer, shape, depth) in LAYERS.items():
        data = [(torch.randn(shape),)]
        chains = [nn.Sequential(*(layer() for _ in range(n))).eval() for n in (2, 6)]
        floats = [executorch.lower(chain, data[0]) for chain in chains]
        codes = [peers.by_xnnpack_quantizer(c, data, name == "matrix", True) for c in chains]
        times = seconds([*map(executorch.load, floats + codes)], data, 20).reshape(2, 2)
        ns = np.diff(times)[:, 0] * 1e9 / (4 * np.prod(shape) * depth)
        print(f"{name:12} {ns[0]:.4f} ns a product in float, {ns[1]:.4f} in integers", flush=True)


def ours(model: nn.Module, data: list[Inputs], path: Path, targets: Sequence[str]) -> Files:
    """From a run of the model on the data: with the data again, and then without any."""
    daemon = Daemon(BUILD / "bin" / "calibrantd", path.with_suffix(".db")).start()
    try:
        client = calibrant.connect(daemon.address)
        with calibrant.torch.watch(model, data[0], run=path.stem, client=client) as watcher:
            for inputs in data:
                model(*inputs)
        for target in targets:
            for source, given in {"data": {"data": data}, "a run": {"run": watcher.run}}.items():
                if source == "data" or target == "xnnpack":
                    calibrant.pt2e.quantize(
                        model, data[0], path, target=target, report=False, **given
                    )
                    yield f"calibrant {target}, from {source}", path.read_bytes()
    finally:
        daemon.stop()


def kept(name: str, make: Callable[[], bytes]) -> Path:
    return cached(name, lambda path: path.write_bytes(make()))


def for_executorch(name: str, model: nn.Module, data: list[Inputs], folder: Path) -> Files:
    yield "float", kept(f"{name}.pte", partial(executorch.lower, model, data[0])).read_bytes()
    settings = {"histogram": {}, "minmax": {"minmax": True}, "dynamic": {"dynamic": True}}
    for setting, options in settings.items():
        make = partial(peers.by_xnnpack_quantizer, model, data, **options)
        yield f"XNNPACKQuantizer, {setting}", kept(f"{name}.{setting}.pte", make).read_bytes()
    yield from ours(model, data, folder / f"{name}.pte", ["xnnpack"])


def for_litert(name: str, model: nn.Module, data: list[Inputs], folder: Path) -> Files:
    floats = kept(f"{name}.tflite", lambda: litert_torch.convert(model, data[0]).model_content())
    yield "float", floats.read_bytes()
    for setting, recipe in peers.recipes(MODELS[name].transformer).items():
        make = partial(peers.by_ai_edge_quantizer, recipe, floats, data)
        yield f"ai-edge-quantizer, {setting}", kept(f"{name}.{setting}.tflite", make).read_bytes()
    yield from ours(model, data, folder / f"{name}.tflite", ["xnnpack", "int8", "int16x8"])


RUNTIMES = {".pte": (for_executorch, executorch.load), ".tflite": (for_litert, litert.load)}


def compare(name: str, suffix: str, folder: Path) -> None:
    model, (make, load) = TORCH_MODELS[name]().eval(), RUNTIMES[suffix]
    files = dict(make(name, model, inputs_of(name, "calibration"), folder))
    runs, unseen = [*map(load, files.values())], inputs_of(name, "test")
    wanted = [[model(*inputs).numpy() for inputs in unseen]]
    for (label, content), run, taken in zip(
        files.items(), runs, seconds(runs, unseen, 5), strict=True
    ):
        db = MODELS[name].snr_db(wanted, [[run(inputs)[0].numpy().copy() for inputs in unseen]])
        figures = f"{db:5.1f} dB {taken * 1e3:7.2f} ms {len(content) / 1e6:5.1f} MB"
        print(f"{name + suffix:16} {label:36} {figures}", flush=True)


if __name__ == "__main__":
    print(processor())
    executorch.Runtime.get()._legacy_module._unsafe_reset_threadpool(1)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for wish in map(Path, sys.argv[1:] or ("costs", *TORCH_MODELS)):
            if wish.name == "costs":
                time_kernels()
                continue
            for suffix in [wish.suffix] if wish.suffix else RUNTIMES:
                compare(wish.stem, suffix, Path(scratch))
