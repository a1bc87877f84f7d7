"""ONNX's ops in PyTorch, for values that the exported PyTorch graph does not have.

Those are the insides of attention, and the results of folded BatchNorms. Shapes
stay on the host, so that reading one never waits for a device.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

DTYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.BOOL: torch.bool,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


def _together(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Brings operands that were computed on the host to the device of the others."""

    def call(*operands: Tensor | None, **attributes: Any) -> Tensor:
        for device in [x.device for x in operands if x is not None and not x.is_cpu][:1]:
            operands = tuple(x if x is None else x.to(device, non_blocking=True) for x in operands)
        return function(*operands, **attributes)

    return call


def _conv(x: Tensor, w: Tensor, b: Tensor | None = None, **attributes: Any) -> Tensor:
    n, get = x.ndim - 2, attributes.get
    pads = get("pads", [0] * 2 * n)
    if pads[:n] != pads[n:]:
        x = functional.pad(x, [p for d in reversed(range(n)) for p in pads[d::n]])
        pads = [0] * n
    strides, dilations = get("strides", [1] * n), get("dilations", [1] * n)
    return torch.convolution(x, w, b, strides, pads[:n], dilations, False, [0] * n, get("group", 1))


def _conv_transpose(x: Tensor, w: Tensor, b: Tensor | None = None, **attributes: Any) -> Tensor:
    n, get = x.ndim - 2, attributes.get
    strides, dilations = get("strides", [1] * n), get("dilations", [1] * n)
    pads, extra = get("pads", [0] * n)[:n], get("output_padding", [0] * n)
    return torch.convolution(x, w, b, strides, pads, dilations, True, extra, get("group", 1))


def _max_pool(x: Tensor, kernel_shape: list[int], **attributes: Any) -> Tensor:
    n, get = x.ndim - 2, attributes.get
    pool: Callable[..., Tensor] = getattr(functional, f"max_pool{n}d")
    # On a CPU, this layout is several times as fast even with the copies.
    x = x.contiguous(memory_format=torch.channels_last) if n == 2 and x.is_cpu else x
    settings = get("strides", 1), get("pads", [0] * n)[:n], get("dilations", 1)
    return pool(x, kernel_shape, *settings, ceil_mode=bool(get("ceil_mode"))).contiguous()


def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return functional.group_norm(x, x.shape[1], scale, bias, epsilon)


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **attributes: Any) -> Tensor:
    get = attributes.get
    a, b = a.T if get("transA") else a, b.T if get("transB") else b
    if c is None:
        return torch.mul(a @ b, get("alpha", 1))
    return torch.addmm(c, a, b, beta=get("beta", 1), alpha=get("alpha", 1))


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[d] for d, n in enumerate(shape.tolist())])


def _slice(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis, step = i if axes is None else int(axes[i]), 1 if steps is None else int(steps[i])
        x = torch.ops.aten.slice(x, axis, start, end, step)
    return x


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, indices.reshape(-1) % x.shape[axis])
    return picked.reshape(x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _scatter(x: Tensor, indices: Tensor, updates: Tensor, reduction: bytes = b"none") -> Tensor:
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == b"add")


def _unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(a % (x.ndim + axes.numel()) for a in axes.reshape(-1).tolist()):
        x = x.unsqueeze(axis)
    return x


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _mean(x: Tensor, axes: Tensor | None = None, keepdims: int = 1, **_: Any) -> Tensor:
    return x.mean(None if axes is None else axes.reshape(-1).tolist(), bool(keepdims))


_JOINT: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "And": torch.logical_and,
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": lambda a, b: a.div(b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Gather": _gather,
    "GatherND": lambda x, indices, **_: x[indices.unbind(-1)],
    "Gemm": _gemm,
    "Greater": torch.gt,
    "InstanceNormalization": _instance_norm,
    "Less": torch.lt,
    "MatMul": lambda a, b, bias=None: a @ b if bias is None else a @ b + bias,
    "Max": lambda *xs: functools.reduce(torch.maximum, xs),
    "Mul": torch.mul,
    "Or": torch.logical_or,
    "Pow": lambda a, b: a.pow(b).to(a.dtype),
    "ScatterND": _scatter,
    "Sub": torch.sub,
    "Where": torch.where,
}

OPS: dict[str, Callable[..., Tensor]] = {
    **{kind: _together(op) for kind, op in _JOINT.items()},
    "Abs": torch.abs,
    "Cast": lambda x, to, **_: x.to(DTYPES[to]),
    "CastLike": lambda x, like, **_: x.to(like.dtype),
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),  # type: ignore[no-untyped-call]
    "Flatten": _flatten,
    "Identity": lambda x: x,
    "IsNaN": torch.isnan,
    "Log": torch.log,
    "MaxPool": _max_pool,
    "Neg": torch.neg,
    "Not": torch.logical_not,
    "Range": lambda start, end, step: torch.arange(start, end, step, dtype=start.dtype),
    "Reciprocal": torch.reciprocal,
    "ReduceMean": _mean,
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes.tolist()),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Trilu": lambda x, k=0, upper=1: x.triu(int(k)) if upper else x.tril(int(k)),
    "Unsqueeze": _unsqueeze,
}
