"""Solving a model's graph with its statistics in hand, beside PyTorch's PT2E prepare + convert.

Both start from a graph that is already exported, and neither's calibration is timed. Each side's
least processor time counts.
"""

import copy
import logging
import sys
import time
import timeit
import warnings
from functools import partial
from typing import Any

import onnx
import onnxruntime
import torch
from measure import BUILD, Table
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

sys.path.insert(0, str(BUILD / "python"))

import calibrant
from calibrant.onnx import fold, graph

ROUNDS = 5


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1), nn.ReLU(), nn.Conv2d(after, after, 3, 1, 1)
        )
        self.skip = nn.Conv2d(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet18() -> tuple[nn.Module, torch.Tensor]:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    blocks = map(Residual, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, *head), torch.randn(2, 3, 128, 128)


def transformer() -> tuple[nn.Module, torch.Tensor]:
    """Of the size of MiniLM."""
    layer = partial(nn.TransformerEncoderLayer, 384, 12, 1536, activation="gelu", batch_first=True)
    return nn.Sequential(*(layer() for _ in range(6))), torch.randn(2, 64, 384)


def pt2e_seconds(model: nn.Module, x: torch.Tensor) -> float:
    module = torch.export.export(copy.deepcopy(model), (x,)).module()
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    start = time.process_time()
    prepared = prepare_pt2e(module, quantizer)
    seconds = time.process_time() - start
    with torch.no_grad():
        prepared(x)
    start = time.process_time()
    convert_pt2e(prepared)
    return seconds + time.process_time() - start


def summary_of(values: Any, **options: Any) -> calibrant.Summary:
    summary = calibrant.Summary(**options)
    summary.add(values)
    return summary


def activations(proto: onnx.ModelProto, x: torch.Tensor) -> dict[str, calibrant.Summary]:
    probe = copy.deepcopy(proto)
    names = [name for node in probe.graph.node for name in node.output if name]
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feed = {probe.graph.input[0].name: x.numpy()}
    results = onnxruntime.InferenceSession(probe.SerializeToString()).run(names, feed)
    arrays = feed | dict(zip(names, results, strict=True))
    return {name: summary_of(a) for name, a in arrays.items() if a.dtype.kind == "f"}


def compare(table: Table, name: str, model: nn.Module, x: torch.Tensor) -> None:
    peer = min(pt2e_seconds(model, x) for _ in range(ROUNDS))
    program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
    assert program
    proto = program.model_proto
    observed, folded = activations(proto, x), fold.load(proto)
    described = graph.describe(folded)
    for target in ("onnxruntime", "int8"):
        wanted = calibrant.solve(described, target=target, format="slices")["weights"]
        weights = {
            weight: summary_of(folded.constants[weight], histogram=False, **slices)
            for weight, slices in wanted.items()
        }
        solve = partial(calibrant.solve, described, observed, weights, target=target)
        ours = min(timeit.repeat(solve, "gc.enable()", time.process_time, ROUNDS, number=4)) / 4
        case = f"{name}, {len(described['ops'])} ops"
        table.row(target, case, "PT2E prepare + convert", 1 / ours, 1 / peer, 100)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    results = Table("Solving a graph from Python, with the method auto", "solves a second")
    for make in (resnet18, transformer):
        network, example = make()
        compare(results, make.__name__, network.eval(), example)
