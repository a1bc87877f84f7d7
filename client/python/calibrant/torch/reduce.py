"""Summaries of tensors, wherever they live.

The C kernels read a CPU tensor in place. An accelerator reduces its own with operations whose
sizes do not depend on the values, so the host never waits, and sends back a few counts and ends.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from calibrant import _masks
from calibrant._native import Summary

# A slot is the top 14 bits of a float32, as in docs/summaries.md, or one of the three below.
_SHIFT, _SIDE, _FINITE = 18, 1 << 13, 255 * 32
_ZERO, _NAN, _MASKED, _N_SLOTS = range(2 * _SIDE, 2 * _SIDE + 4)
_PIECE = 1 << 24  # values at a time, which bounds the temporaries
_TABLES = 64  # so that a common value, such as 0, does not queue every thread at one counter


class Options(TypedDict, total=False):
    """As in `Summary` and its `add`."""

    axis: int | None
    histogram: bool
    block_axis: int | None
    block_size: int
    moments_axis: int | None
    pair_axes: Sequence[int] | None
    keep: Tensor | None
    whole_shape: Sequence[int] | None
    offset: Sequence[int] | None


def is_on_host(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


def to_host(tensor: Tensor) -> Tensor:
    """Starts a copy, which is ready when the device's stream has come this far."""
    return tensor.to("cpu", non_blocking=True, copy=True)


def mark(device: torch.device) -> torch.Event | None:
    if device.type == "cpu":
        return None
    event = torch.Event(device)
    event.record(torch.accelerator.current_stream(device))
    return event


def mask_for(tensor: Tensor, keep: Tensor | None, axis: int | None) -> Tensor | None:
    """A call's mask in the shape of a tensor's leading axes, if it applies to that tensor."""
    if keep is None or (shape := _masks.spread(keep.shape, tensor.shape, axis)) is None:
        return None
    return keep.reshape(shape).expand(tensor.shape[: len(shape)])


def _as_float32(x: Tensor) -> Tensor:
    if x.dtype == torch.float64:
        largest = torch.finfo(torch.float32).max
        x = torch.where(x.isfinite(), x.clamp(-largest, largest), x)
    return x.float()


def _count(x: Tensor, keep: Tensor | None) -> Tensor:
    tables = torch.zeros(_TABLES, _N_SLOTS, dtype=torch.int64, device=x.device)
    one = torch.ones((), dtype=torch.int64, device=x.device)
    values, kept = x.reshape(-1), None if keep is None else keep.expand(x.shape).reshape(-1)
    for start in range(0, len(values), _PIECE):
        bits = _as_float32(values[start : start + _PIECE]).view(torch.int32)
        slots, magnitude = (bits >> _SHIFT) & (2 * _SIDE - 1), bits & 0x7FFFFFFF
        slots.masked_fill_(magnitude == 0, _ZERO).masked_fill_(magnitude > 0x7F800000, _NAN)
        if kept is not None:
            slots.masked_fill_(~kept[start : start + _PIECE], _MASKED)
        if spare := -len(slots) % _TABLES:
            slots = pad(slots, (0, spare), value=_MASKED)
        rows = slots.view(_TABLES, -1).long()
        tables.scatter_add_(1, rows, one.expand(rows.shape))
    return tables.sum(0)


def _least(x: Tensor, keep: Tensor | None, options: Options) -> Tensor:
    """The least finite value of each slice, as [channel, block], or +inf."""
    x = x.nan_to_num(math.inf, math.inf, math.inf)
    if keep is not None:
        x = x.masked_fill(~keep, math.inf)
    axis, block_axis = options.get("axis"), options.get("block_axis")
    if axis is None:
        return x.amin().view(1, 1)
    if block_axis is None:
        return x.unsqueeze(-1).amin([d for d in range(x.ndim + 1) if d != axis]).view(-1, 1)
    x = x.unsqueeze(-1).amin([d for d in range(x.ndim + 1) if d not in (axis, block_axis)])
    x, size = x if axis < block_axis else x.T, options["block_size"]
    before = (options.get("offset") or [0] * (block_axis + 1))[block_axis] % size
    x = pad(x, (before, -(before + x.shape[1]) % size), value=math.inf)
    return x.reshape(len(x), -1, size).amin(2)


def _ends(x: Tensor, keep: Tensor | None, options: Options) -> Tensor:
    return _as_float32(torch.stack((_least(x, keep, options), -_least(-x, keep, options))))


def _moments(x: Tensor, keep: Tensor | None, axis: int) -> list[Tensor]:
    """Each channel's ends, its count, and what `_sums` needs.

    Not every device has doubles. Taken in units of the channel's peak and from its mean, sums of
    floats neither overflow nor lose the variance.
    """
    ends = _ends(x, keep, {"axis": axis})
    x = _as_float32(x).unsqueeze(-1)
    others = [d for d in range(x.ndim) if d != axis]
    left_out = ~x.isfinite() if keep is None else ~(x.isfinite() & keep.unsqueeze(-1))
    count = x.numel() // x.shape[axis] - left_out.sum(others, keepdim=True)
    limits = torch.finfo(torch.float32)
    # A device may divide through a reciprocal, which must be a normal number too.
    unit = ends.abs().amax(0).clamp(limits.tiny, 1 / limits.tiny).view(count.shape)
    x = x.masked_fill(left_out, 0).div_(unit)
    centre = x.sum(others, keepdim=True) / count.clamp(min=1)
    x.sub_(centre).masked_fill_(left_out, 0)
    rest = unit.view(-1), centre.view(-1), x.sum(others), x.square_().sum(others)
    return [ends, count.view(-1), torch.stack(rest)]


def _sums(count: Any, rest: Any) -> tuple[Any, Any]:
    unit, centre, first, second = rest.astype(np.float64)
    total = count * centre + first
    return unit * total, unit**2 * (second + centre * (total + first))


def _pair_ends(x: Tensor, axis: int | None, pair_axes: Sequence[int]) -> Tensor:
    """The least and the greatest sum of a pair in each channel."""
    x = _as_float32(x)
    channels, summed = [] if axis is None else [axis], [d % x.ndim for d in pair_axes]
    others = [d for d in range(x.ndim) if d not in channels + summed]
    length = math.prod(x.shape[d] for d in summed)
    x = x.permute(*channels, *others, *summed).reshape(
        1 if axis is None else x.shape[axis], -1, length
    )
    # An element that is left over pairs with NaN, and so does not count.
    a, b = pad(x, (0, length % 2), value=math.nan).unfold(2, 2, 2).unbind(3)
    largest = torch.finfo(torch.float32).max
    return _ends((a + b).clamp_(-largest, largest), a.isfinite() & b.isfinite(), {"axis": 0})


def _bins(counts: Any) -> dict[str, Any] | None:
    used = np.flatnonzero(counts)
    if not used.size:
        return None
    return {"first": used[0], "counts": b"\x08" + counts[used[0] : used[-1] + 1].tobytes()}


class Reduction:
    """A summary on its way from a device."""

    def __init__(self, tensor: Tensor, options: Options) -> None:
        x, keep = tensor.detach(), options.get("keep")
        self._shape, self._options = x.shape, options.copy()
        if keep is not None and options.get("pair_axes"):
            raise ValueError("keep cannot be combined with pairs")
        # Zeros of the same shape take no memory, and let the library verify the options.
        self._template = _on_host(torch.zeros(()).expand(x.shape), options | {"keep": None})
        keys: tuple[Literal["axis", "block_axis", "moments_axis"], ...]
        keys = "axis", "block_axis", "moments_axis"
        for key in keys:
            if (axis := options.get(key)) is not None:
                self._options[key] = axis % x.ndim
        self._options["keep"] = None
        self._event: torch.Event | None = None
        self._parts: dict[str, list[Tensor]] = {}
        if not x.numel():
            return
        if keep is not None:
            keep = keep.bool().reshape(*keep.shape, *[1] * (x.ndim - keep.ndim))
        parts = {"values": [_count(x, keep), _ends(x, keep, self._options)]}
        if (axis := self._options.get("moments_axis")) is not None:
            parts["moments"] = _moments(x, keep, axis)
        if pair_axes := options.get("pair_axes"):
            parts["pairs"] = [_pair_ends(x, self._options.get("axis"), pair_axes)]
        self._parts = {kind: list(map(to_host, tensors)) for kind, tensors in parts.items()}
        self._event = mark(x.device)

    def is_ready(self) -> bool:
        return self._event is None or self._event.query()

    def _slices(self, ends: Any) -> dict[str, Any]:
        options, axis = self._options, self._options["axis"]
        assert axis is not None
        shape = options.get("whole_shape") or self._shape
        offset = options.get("offset") or [0] * len(shape)
        slices: dict[str, Any] = {"axis": axis}
        n_blocks, first = 1, 0
        if (block_axis := options.get("block_axis")) is not None:
            size = options["block_size"]
            n_blocks, first = -(-shape[block_axis] // size), offset[block_axis] // size
            slices |= {"blocks": n_blocks, "block_axis": block_axis, "block_size": size}
        for key, part, unseen in ("min", ends[0], np.inf), ("max", ends[1], -np.inf):
            whole = np.full((shape[axis], n_blocks), unseen, np.float32)
            whole[offset[axis] : offset[axis] + len(part), first : first + part.shape[1]] = part
            slices[key] = whole.tobytes()
        return slices

    def _moments(self, ends: Any, count: Any, rest: Any) -> dict[str, Any]:
        axis = self._options["moments_axis"]
        assert axis is not None
        size = (self._options.get("whole_shape") or self._shape)[axis]
        before = (self._options.get("offset") or [0] * len(self._shape))[axis]

        def whole(part: Any, unseen: float = 0) -> Any:
            return np.pad(part.ravel(), (before, size - before - len(part)), constant_values=unseen)

        total, squares = _sums(count, rest)
        return {
            "axis": axis,
            "min": whole(ends[0], np.inf).tobytes(),
            "max": whole(ends[1], -np.inf).tobytes(),
            "count": b"\x08" + whole(count).tobytes(),
            "sum": whole(total).tolist(),
            "sum_of_squares": whole(squares).tolist(),
        }

    def wait(self) -> Summary:
        if not self._parts:
            return self._template
        if self._event is not None:
            self._event.synchronize()
        parts = {kind: [x.numpy() + 0 for x in tensors] for kind, tensors in self._parts.items()}
        counts, ends = parts["values"]
        positive, negative = counts[:_FINITE], counts[_SIDE : _SIDE + _FINITE]
        summary = {
            "count": positive.sum() + negative.sum() + counts[_ZERO],
            "nan": counts[_NAN],
            "pos_inf": counts[_FINITE],
            "neg_inf": counts[_SIDE + _FINITE],
            "whole": math.prod(self._options.get("whole_shape") or [0]),
            "uneven": self._template.to_dict().get("uneven", 0),
        }
        if summary["count"]:
            summary |= {"min": ends[0].min(), "max": ends[1].max()}
        if self._options.get("axis") is not None:
            summary["slices"] = self._slices(ends)
        if "moments" in parts:
            summary["moments"] = self._moments(*parts["moments"])
        if "pairs" in parts:
            least, most = (end.tobytes() for end in parts["pairs"][0])
            summary["pairs"] = {"axis": self._options.get("axis"), "min": least, "max": most}
        if self._options.get("histogram", True):
            sides = {"positive": _bins(positive), "negative": _bins(negative)}
            summary["histogram"] = {"zeros": counts[_ZERO]} | sides
        return Summary.from_dict(summary)


def _on_host(tensor: Tensor, options: Options) -> Summary:
    get: Any = options.get
    slices = get("axis"), get("histogram", True), get("block_axis"), get("block_size", 0)
    summary = Summary(*slices, moments_axis=get("moments_axis"), pair_axes=get("pair_axes"))
    summary.add(tensor, keep=get("keep"), whole_shape=get("whole_shape"), offset=get("offset"))
    return summary


def start(tensor: Tensor, options: Options) -> Summary | Reduction:
    if (keep := options.get("keep")) is not None:
        options = options | {"keep": keep.to(tensor.device, non_blocking=not is_on_host(tensor))}
    return _on_host(tensor, options) if is_on_host(tensor) else Reduction(tensor, options)


def summarize(tensor: Tensor, **options: Unpack[Options]) -> Summary:
    """The summary of a tensor on any device. Its values stay there."""
    started = start(tensor, options)
    return started if isinstance(started, Summary) else started.wait()
