"""Quantizing and dequantizing through C and Python, beside PyTorch, on one thread each."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from goals import Goal, times
from interfaces import Contest, Subject, calibrant, rates
from tensors import Input, inputs

Peer = Callable[[torch.Tensor], torch.Tensor]

ROUNDINGS = ["even", "away", "trunc"]
# Beside i8:f32 with ties to even, which is timed on every input.
OTHER_TYPES = [
    ("i8:f32", "away", torch.qint8),
    ("i8:f32", "trunc", torch.qint8),
    ("i32:f32", "even", torch.qint32),
    ("i8:f16", "even", torch.qint8),
    ("i8:bf16", "even", torch.qint8),
    ("i8:f64", "even", torch.qint8),
]


def per_layer(types: str = "i8:f32", storage: torch.dtype = torch.qint8) -> tuple[str, Peer]:
    text = f"!quant.uniform<{types}, 0.03:3>"
    return text, lambda x: torch.quantize_per_tensor(x, 0.03, 3, storage)


def per_axis(case: Input) -> tuple[str, Peer]:
    x, axis = case.for_peer()
    n = x.shape[axis]
    scales, zero_points = (torch.rand(n) / 50 + 0.02).double(), torch.randint(-9, 9, (n,))
    if case.block_size:
        pairs = (each.view(len(case.x), -1).numpy() for each in (scales, zero_points))
        kind, slicing = calibrant.UniformQuantizedSubChannelType, ([0, 1], [1, case.block_size])
    else:
        pairs = scales.numpy(), zero_points.numpy()
        kind, slicing = calibrant.UniformQuantizedPerAxisType, (axis,)
    text = str(kind.get(1, "i8", "f32", *pairs, *slicing, -128, 127))
    return text, lambda x: torch.quantize_per_channel(x, scales, zero_points, axis, torch.qint8)


def quantize(case: Input, text: str, peer: Peer, rounding: str = "even") -> list[float]:
    x, subject, type_ = case.for_peer()[0], Subject(case.x), calibrant.QuantizedType(text)
    subject.call("type", text.encode())
    # PyTorch takes only float32, and multiplies by the reciprocal, which may round the other way.
    theirs = partial(peer, x) if x.dtype == torch.float32 else lambda: peer(x.float())
    ours = type_.quantize if rounding == "even" else partial(type_.quantize, rounding=rounding)
    error = torch.from_numpy(ours(case.x)) - theirs().int_repr().reshape(case.x.shape)
    assert error.masked_fill(case.x.isnan(), 0).abs().max() <= 1
    return rates(case.x, partial(subject.call, "quantize", ROUNDINGS.index(rounding)), ours, theirs)


def dequantize(case: Input, text: str, peer: Peer) -> list[float]:
    quantized, type_ = peer(case.x), calibrant.QuantizedType(text)
    subject = Subject(stored := quantized.int_repr())
    subject.call("type", text.encode())
    assert torch.allclose(torch.from_numpy(type_.dequantize(stored)), quantized.dequantize())
    return rates(
        stored, partial(subject.call, "dequantize"), type_.dequantize, quantized.dequantize
    )


def print_dequantized(cases: dict[str, tuple[list[float], list[float]]]) -> None:
    print("\nDequantizing int8 to float32, beside `dequantize`, through C / Python:\n")
    print("| Type |", *(f"{name} |" for name in cases))
    print("|---" * (1 + len(cases)) + "|")
    for i, kind in enumerate(("per layer", "per axis")):
        found = (case[i] for case in cases.values())
        cells = (f"{times(c / peer)} / {times(python / peer)} |" for c, python, peer in found)
        print(f"| {kind} |", *cells)


def main() -> None:
    warnings.simplefilter("ignore")
    contest, dequantized = Contest("Quantize"), {}
    for case in inputs():
        layer, axis = per_layer(), per_axis(case)
        contest.record(Goal.QUANTIZE_LAYER, case.name, *quantize(case, *layer))
        contest.record(Goal.QUANTIZE_AXIS, case.name, *quantize(case, *axis))
        if case.name == "512 K":
            for types, rounding, storage in OTHER_TYPES:
                found = quantize(case, *per_layer(types, storage), rounding)
                contest.record(Goal.QUANTIZE_LAYER, f"512 K to `{types}`, {rounding}", *found)
        if case.name in ("64 values", "32 K", "512 K", "channels last", "25 M, 768 channels, last"):
            dequantized[case.name] = dequantize(case, *layer), dequantize(case, *axis)
    contest.sum_up()
    print_dequantized(dequantized)


if __name__ == "__main__":
    main()
