"""Runs a graph in integers alone. Of a solution it reads only the rescales and the types' bounds.

Values are Python's integers, so that a sum which passes its accumulator is seen and not wrapped.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SHIFT = 62  # the greatest that a rescale has


def convolve(x, weight, pads):
    x = np.pad(x, [(0, 0), (0, 0), pads[::2], pads[1::2]], constant_values=np.zeros(1, x.dtype))
    windows = sliding_window_view(x, weight.shape[2:], (2, 3))
    return np.moveaxis(np.tensordot(windows, weight, ([1, 4, 5], [1, 2, 3])), -1, 1)


def by_channel(values, like):
    return np.reshape(values, [-1] + [1] * (like.ndim - 2))


def multiply(op, x, weight, bias=0):
    if op["op"] == "Conv":
        sums = convolve(x, weight, op["attrs"].get("pads", [0] * 4))
    else:
        sums = x @ (weight.T if op["attrs"].get("transB") else weight)
    return sums + by_channel(bias, sums)


# Ops whose operands and result share a type. They run on codes as they do on floats.
TIED = {
    "Relu": lambda x: np.maximum(x, 0),
    "Max": np.maximum,
    "Concat": lambda *parts: np.concatenate(parts, 1),
    "Flatten": lambda x: x.reshape(len(x), -1),
    "MaxPool": lambda x: sliding_window_view(x, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5)),
}
PRODUCTS = ("Conv", "Gemm", "MatMul")


def rescaled(values, rescale):
    """Exactly, in units of 2^-SHIFT."""
    pairs = zip(rescale["multipliers"], rescale["shifts"], strict=True)
    return values * by_channel(np.array([m << (SHIFT - s) for m, s in pairs], object), values)


def rounded(values, entry, divisor=1):
    unit = divisor << SHIFT
    return np.clip((values + unit // 2) // unit, *entry["bounds"])


def run(graph, solution, codes, constant_codes):
    """Adds each result to `codes`. `constant_codes(op, i)` gives those of a constant operand."""
    rescales = {(r["output"], r["input"], r["of"]): r for r in solution["rescales"]}
    uses = {(use["output"], use["input"]): use for use in solution["uses"]}
    accumulators = {layer["output"]: layer["accumulator_bits"] for layer in solution["layers"]}
    for op in graph["ops"]:
        kind, (y,) = op["op"], op["outputs"]
        operands = [
            codes[name] if name in codes else constant_codes(op, i)
            for i, name in enumerate(op["inputs"])
        ]
        for i, x in enumerate(operands):
            if edge := rescales.pop((y, i, "edge"), None):
                operands[i] = rounded(rescaled(x, edge), uses[y, i])
        for i, x in enumerate(operands):
            if own := rescales.pop((y, i, "operand"), None):
                operands[i] = rescaled(x, own)
        entry = solution["tensors"][y]
        if kind in PRODUCTS or kind == "Mul":
            sums = np.multiply(*operands) if kind == "Mul" else multiply(op, *operands)
            assert np.abs(sums).max() < 1 << accumulators.get(y, 32) - 1
            codes[y] = rounded(rescaled(sums, rescales.pop((y, 0, "product"))), entry)
        elif kind in ("Add", "Sub"):
            codes[y] = rounded(
                operands[0] + (operands[1] if kind == "Add" else -operands[1]), entry
            )
        elif kind == "GlobalAveragePool":
            codes[y] = rounded(
                operands[0].sum((2, 3), keepdims=True), entry, operands[0][0, 0].size
            )
        else:
            codes[y] = TIED[kind](*operands)
            if own:
                codes[y] = rounded(codes[y], entry)
    assert not rescales
    return codes
