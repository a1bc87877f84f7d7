"""Summarizes a model's weights for a solve."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant import InvalidError, Solution, Summary, slices
from calibrant.onnx.graph import Graph
from calibrant.onnx.model import Array, Model


def _greatest_pairs(op: dict[str, Any], weight: Array) -> tuple[Array, int] | None:
    """For each output channel, the greatest sum of two weights that a kernel takes at once; and
    the channels' axis.

    Without VNNI, x86 adds the products of each such pair in 16 bits, and saturates. If a channel's
    range holds these sums, two codes add up to at most 128, and 255 * 128 fits.
    """
    if op["op"] == "Conv":
        if weight.shape[:2] == (op["attrs"].get("group", 1), 1):
            return None  # the depthwise kernel widens first
        rows, axis = np.moveaxis(weight, 1, -1).reshape(len(weight), -1), 0
    elif op["op"] == "Gemm" and op["attrs"].get("transB"):
        rows, axis = weight, 0
    elif op["op"] in ("Gemm", "MatMul"):
        rows, axis = np.swapaxes(weight, -1, -2) if weight.ndim > 1 else weight[None], 1
    else:
        return None
    sums = np.add(rows[..., :-1:2], rows[..., 1::2], dtype=np.float32)
    return np.abs(sums, out=sums).max(axis=-1, initial=0), axis


def summarize_weights(
    model: Model, graph: Graph, options: Mapping[str, Any], avx2_safe: bool
) -> dict[str, Summary]:
    """Each along the axis, or in the blocks, that a solve with these options needs."""
    slicings = slices(graph, **options)
    weights = {}
    for name, slicing in slicings.items():
        if graph["tensors"][name].get("weight"):
            weights[name] = Summary(**slicing, histogram=False)
            weights[name].add(model.constants[name])
    for op in graph["ops"] if avx2_safe else ():
        name = op["inputs"][1] if len(op["inputs"]) > 1 else ""
        if name not in weights or "block_size" in slicings[name]:
            continue
        weight, sliced = model.constants[name], slicings[name].get("axis")
        if weight.size and (found := _greatest_pairs(op, weight)):
            peaks, axis = found
            if sliced is not None:
                if sliced != axis or peaks.ndim != 1:
                    peaks = np.full(weight.shape[sliced], peaks.max())
                peaks = peaks.reshape([-1 if i == sliced else 1 for i in range(weight.ndim)])
            weights[name].add(peaks)
    return weights


def require_finite(weights: Mapping[str, Summary], solution: Solution) -> None:
    """Quantizing would turn a diverged model into one that gives ordinary numbers."""
    used = {use["tensor"] for use in solution["uses"]}
    for name, summary in weights.items():
        n = summary.nan + summary.pos_inf + summary.neg_inf
        if n and (name in used or solution["tensors"][name]["scheme"]):
            raise InvalidError(f'weight "{name}" holds NaN or infinities, which no code stands for')
