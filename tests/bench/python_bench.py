"""The Python package beside PyTorch: observing, quantizing, and solving a graph."""

import copy
import statistics
import sys
import time
import warnings
from functools import partial
from typing import Any

import torch
from measure import BUILD, Table, race
from torch import Tensor, nn
from torch.ao.quantization.observer import HistogramObserver, PerChannelMinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

sys.path.insert(0, str(BUILD / "python"))

import calibrant
from calibrant.torch import summarize
from calibrant.torch.export import Export


def observing() -> None:
    table = Table(f"Through Python, beside torch {torch.__version__}", "G values/s")
    for case, shape in ("32 K", (2, 64, 16, 16)), ("512 K", (4, 128, 32, 32)):
        x = torch.randn(shape)
        layer = calibrant.QuantizedType("!quant.uniform<i8:f32, 0.02:3>")
        scales, zeros = torch.full((shape[1],), 0.02), torch.zeros(shape[1], dtype=torch.int64)
        axis = calibrant.UniformQuantizedPerAxisType.get(
            1, "i8", "f32", scales, zeros, 1, -128, 127
        )
        ranges, channels = (calibrant.Summary(a, histogram=False) for a in (None, 1))
        per_channel = partial(
            torch.quantize_per_channel, scales=scales, zero_points=zeros, axis=1, dtype=torch.qint8
        )
        per_tensor = partial(torch.quantize_per_tensor, scale=0.02, zero_point=3, dtype=torch.qint8)
        for work, ours, name, peer, target in (
            ("histogram", calibrant.Summary().add, "HistogramObserver", HistogramObserver(), 10),
            ("per channel", channels.add, "its observer", PerChannelMinMaxObserver(1), 10),
            ("min/max", ranges.add, "aminmax", torch.aminmax, 2),
            ("quantize", axis.quantize, "quantize_per_channel", per_channel, 10),
            ("quantize", layer.quantize, "quantize_per_tensor", per_tensor, 1),
        ):
            rates = (x.numel() / s / 1e9 for s in race(partial(ours, x), partial(peer, x)))
            table.row(work, case, name, *rates, target)
    add, one = calibrant.Summary(histogram=False).add, torch.ones(1)
    array, tensor = race(partial(add, one.numpy()), partial(add, one))
    print(
        f"\nSummary.add of one value: {array * 1e9:.0f} ns (NumPy), {tensor * 1e9:.0f} ns (torch)"
    )


class Block(nn.Sequential):
    def __init__(self, width: int) -> None:
        def conv() -> list[nn.Module]:
            return [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]

        super().__init__(*conv(), nn.ReLU(), *conv())

    def forward(self, x: Tensor) -> Tensor:
        return (x + super().forward(x)).relu()


def pt2e_seconds(model: nn.Module, x: Tensor) -> float:
    """Of prepare and convert, without the export before them or the calibration between."""
    exported = torch.export.export(copy.deepcopy(model), (x,)).module()
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    start = time.perf_counter()
    prepared = prepare_pt2e(exported, quantizer)
    preparing = time.perf_counter() - start
    prepared(x)
    start = time.perf_counter()
    convert_pt2e(prepared)
    return preparing + time.perf_counter() - start


def solving(table: Table, case: str, model: nn.Module, x: Tensor) -> None:
    export = Export(model.eval(), x, {"dynamic_shapes": None})
    slices, summaries = calibrant.slices(export.graph), {}

    def visit(name: str, tensor: Tensor) -> Tensor:
        options: dict[str, Any] = {"histogram": False, **slices[name]} if name in slices else {}
        summaries[name] = summarize(tensor, **options)
        return tensor

    export.run(export.activations, export.inputs_of(((x,), {})), visit)
    export.run(export.weights, {}, visit)
    weights = {name: summaries.pop(name) for name in slices.keys() & summaries.keys()}
    theirs = statistics.median(pt2e_seconds(model, x) for _ in range(3))
    for target in "int8", "onnxruntime":
        (ours,) = race(partial(calibrant.solve, export.graph, summaries, weights, target=target))
        size = f"{case}, {len(export.graph['ops'])} ops"
        table.row(target, size, "PT2E prepare + convert", 1 / ours, 1 / theirs, 100)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    observing()
    table = Table("Solve a graph", "solves/s")
    cnn = nn.Sequential(nn.Conv2d(3, 64, 3), *(Block(64) for _ in range(8)))
    solving(table, "residual CNN", cnn, torch.randn(4, 3, 32, 32))
    layers = (nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(6))
    solving(table, "transformer", nn.Sequential(*layers), torch.randn(4, 64, 256))


if __name__ == "__main__":
    main()
