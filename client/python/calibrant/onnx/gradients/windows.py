"""Rules for the ops that slide a window: convolutions, pools, resizing and spectra."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.onnx.gradients.expressions import Value
from calibrant.onnx.gradients.moves import moved, scatter
from calibrant.onnx.gradients.step import NoRuleError, Step


def _sliding(s: Step) -> dict[str, Any]:
    return {name: s.get(name) for name in ("strides", "dilations", "group")}


def _pads(s: Step, excess: Value, rank: int) -> Value:
    """Pad's operand, if the windows together span `excess` more than the tensor on each axis."""
    mode = s.get("auto_pad", "NOTSET")
    if mode.startswith("SAME") or s.get("output_shape"):
        extra = [0, 0, *s.get("output_padding", [0] * rank)]
        total = (excess + extra).op("Max", 0)
        before = total / 2 if mode == "SAME_UPPER" else (total + 1) / 2
    else:
        before = s.writer.value([0, 0, *s.get("pads", [0] * 2 * rank)[:rank]])
    return s.writer.join(before, excess - before)


def conv(s: Step) -> Value:
    spread = s.g.op("ConvTranspose", s.inputs[1], **_sliding(s))
    return spread.op("Pad", -_pads(s, spread.shape - s.x.shape, s.rank(1) - 2))


def conv_transpose(s: Step) -> Value:
    weight, ones = s.inputs[1], [1] * (s.rank(1) - 2)
    reach = (weight.shape[2:] - 1) * s.get("dilations", ones)
    span = (s.x.shape[2:] - 1) * s.get("strides", ones) + reach + 1
    pads = _pads(s, s.writer.join([0, 0], span - s.y.shape[2:]), len(ones))
    return s.g.op("Pad", pads).op("Conv", weight, **_sliding(s))


def average_pool(s: Step) -> Value:
    kernel = np.ones([1, 1, *s.get("kernel_shape")])
    plane = s.writer.join([1, 1], s.x.shape[2:]).fill(1.0)
    pooled = s.again(plane)
    span = pooled.op("ConvTranspose", kernel, **_sliding(s)).shape
    pads = _pads(s, span - plane.shape, kernel.ndim - 2)
    # What a window divides by depends on the padding that it covers, so the op itself is asked.
    share = pooled / plane.op("Pad", pads).op("Conv", kernel, **_sliding(s))
    planes = (s.g * share).reshape(s.writer.join([-1, 1], s.y.shape[2:]))
    return planes.op("ConvTranspose", kernel, **_sliding(s)).op("Pad", -pads).reshape(s.x.shape)


def max_pool(s: Step) -> Value:
    _, places = s.writer.several(2, "MaxPool", s.x, **s.attributes | {"storage_order": 0})
    return scatter(s.g, places, s.x.size.reshape([1])).reshape(s.x.shape)


def resize(s: Step) -> Value:
    """Interpolation is a matrix for each axis, which resizing an identity matrix gives."""
    cropped = s.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if cropped or s.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise NoRuleError
    if s.get("mode", "nearest") == "nearest":
        return moved(s)
    rank, g = s.rank(), s.g
    axes: Sequence[int] = s.get("axes", range(rank))
    for i, axis in enumerate(axis % rank for axis in axes):
        if s.x.dims and s.y.dims and s.x.dims[axis] == s.y.dims[axis]:
            continue
        n = s.x.shape[axis : axis + 1]
        eye = s.writer.join(n, n).fill(0.0).op("EyeLike")
        if s.optional(3):
            matrix = s.again(eye, None, None, s.writer.join(s.inputs[3][i : i + 1], n), axes=None)
        else:
            matrix = s.again(eye, None, s.writer.join(s.inputs[2][i : i + 1], [1.0]), axes=None)
        swap = list(range(rank))
        swap[axis], swap[-1] = swap[-1], swap[axis]
        g = g.op("Transpose", perm=swap).op("MatMul", matrix).op("Transpose", perm=swap)
    return g


def stft(s: Step) -> Value:
    """For a real signal, it is a strided convolution with the windowed waves."""
    window = s.optional(2)
    if not s.x.dims or s.x.dims[2:] == (2,):
        raise NoRuleError
    n = len(s.constant(2)) if window else s.constant(3).item()
    bins = n // 2 + 1 if s.get("onesided", 1) else n
    angles = np.outer(np.arange(bins), np.arange(n)) * (-2 * np.pi / n)
    waves = np.stack([np.cos(angles), np.sin(angles)], 1).reshape(-1, 1, n)
    waves *= s.constant(2) if window else 1
    frames = s.g.op("Reshape", [0, 0, -1]).op("Transpose", perm=[0, 2, 1])
    signal = frames.op("ConvTranspose", waves, strides=[s.constant(1).item()])
    rest = s.x.shape[1:2] - signal.shape[2:]
    return signal.op("Pad", s.writer.join([0] * 5, rest)).reshape(s.x.shape)


def dft(s: Step) -> Value:
    """The transform the other way, of the spectrum with zeros for the half that was left out."""
    inverse = s.get("inverse", 0)
    if inverse and s.get("onesided"):
        raise NoRuleError
    axis = s.optional(2) or s.get("axis", 1 if s.writer.opset < 20 else -2)
    n = s.optional(1) or s.x.shape.op("Gather", axis)
    back = s.again(s.g, n, inverse=1 - inverse, onesided=0)
    back = back / n.to_float() if inverse else back * n.to_float()
    return back.op("Pad", s.writer.join(s.x.shape * 0, s.x.shape - back.shape))
