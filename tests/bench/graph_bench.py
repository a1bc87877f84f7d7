"""Solving a model's graph with its statistics in hand, beside PyTorch's PT2E prepare + convert.

Both start from a graph that is already exported, neither's calibration is timed, and both end with
their scales in arrays. Each side's least processor time counts.
"""

import copy
import logging
import time
import timeit
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
import torch
from goals import Goal, times
from graph_models import MODELS
from measure import Table
from solving import Problem, read_all
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

# isort: split
import calibrant
from calibrant.onnx import fold, graph

ROUNDS = 5
CALLS = 4  # of ours in a round, so that each round pays for collecting its garbage


def pt2e_seconds(model: nn.Module, x: torch.Tensor) -> float:
    module = torch.export.export(copy.deepcopy(model), (x,)).module()
    quantizer, config = (
        x86.X86InductorQuantizer(),
        x86.get_default_x86_inductor_quantization_config(),
    )
    quantizer.set_global(config)
    if any(node.target == torch.ops.aten.matmul.default for node in module.graph.nodes):
        quantizer.set_function_type_qconfig(torch.matmul, config)
    start = time.process_time()
    prepared = prepare_pt2e(module, quantizer)
    seconds = time.process_time() - start
    with torch.no_grad():
        prepared(x)
    start = time.process_time()
    convert_pt2e(prepared, fold_quantize=False)  # folding would quantize every weight too
    return seconds + time.process_time() - start


def our_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, "gc.enable()", time.process_time, ROUNDS, CALLS)) / CALLS


def activations(proto: onnx.ModelProto, x: torch.Tensor) -> dict[str, Any]:
    probe = copy.deepcopy(proto)
    names = [name for node in probe.graph.node for name in node.output if name]
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    feed = {probe.graph.input[0].name: x.numpy()}
    results = onnxruntime.InferenceSession(probe.SerializeToString()).run(names, feed)
    return feed | dict(zip(names, results, strict=True))


def compare(table: Table, case: str, problem: Problem, target: str, peer: float) -> str:
    """Gives a line that also has the times with more work than the peer does."""
    in_c, in_python = problem.in_c(target=target), problem.in_python(target=target)
    n_scales = in_c()
    assert n_scales == read_all(in_python())
    c, python, *more = map(
        our_seconds,
        (
            in_c,
            in_python,
            problem.in_c(target=target, with_text=True),
            lambda: read_all(in_python()),
            problem.parse_in_c,
        ),
    )
    table.beside(Goal.SOLVE, "C", f"{case}, {target}", 1 / c, 1 / peer)
    table.beside(Goal.SOLVE, "Python", f"{case}, {target}", 1 / python, 1 / peer)
    cells = [f"{s * 1e3:.2f} ms, {times(peer / s)}" for s in (c, python)]
    cells += [f"{more[0] * 1e3:.1f} / {more[1] * 1e3:.1f} ms", f"{more[2] * 1e3:.1f} ms"]
    return " | ".join([f"| {case}", f"`{target}`", f"{n_scales:,}", f"{peer * 1e3:.0f} ms", *cells])


def measure(table: Table, name: str, model: nn.Module, x: torch.Tensor) -> list[str]:
    peer = min(pt2e_seconds(model, x) for _ in range(ROUNDS))
    program = torch.onnx.export(model, (x,), dynamo=True, verbose=False)
    assert program
    proto = program.model_proto
    arrays, folded = activations(proto, x), fold.load(proto)
    described, lines = graph.describe(folded), []
    for target in ("onnxruntime", "int8"):
        problem = Problem(described)
        for tensor in graph.activations_of(described):
            problem.observe(tensor, arrays[tensor])
        for tensor, slices in calibrant.slices(described, target=target).items():
            problem.observe(tensor, folded.constants[tensor], weight=True, **slices)
        lines.append(compare(table, f"{name}, {len(described['ops'])} ops", problem, target, peer))
    return lines


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    table, lines = Table("Solving a graph with the method auto", "solves a second"), []
    for name, make in MODELS.items():
        model, example = make()
        lines += measure(table, name, model.eval(), example)
    print(
        "\n| Model | Target | Scales | Peer | C | Python | With all text, C / Python | JSON in C |"
    )
    print("|---" * 8 + "|", *(f"{line} |" for line in lines), sep="\n")


if __name__ == "__main__":
    main()
