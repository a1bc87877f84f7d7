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

from calibrant._native import Summary

# A slot is the top 14 bits of a float32, as in docs/summaries.md, or one of the three below.
_SHIFT, _SIDE, _FINITE = 18, 1 << 13, 255 * 32
_ZERO, _NAN, _MASKED, _N_SLOTS = range(2 * _SIDE, 2 * _SIDE + 4)
_PIECE = 1 << 24  # values at a time, which bounds the temporaries
_TABLES = 64  # so that a common value, such as 0, does not queue every thread at one counter


class Options(TypedDict, total=False):
    """As in `Run.observe`."""

    axis: int | None
    histogram: bool
    block_axis: int | None
    block_size: int
    keep: Tensor | None
    whole_shape: Sequence[int] | None
    offset: Sequence[int] | None


def is_on_host(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu"


def to_host(tensor: Tensor) -> Tensor:
    """Starts a copy, which is ready when the device's stream has come this far."""
    return tensor.to("cpu", non_blocking=True, copy=True)


def _mark(device: torch.device) -> torch.Event | None:
    if device.type == "cpu":
        return None
    event = torch.Event(device)
    event.record(torch.accelerator.current_stream(device))
    return event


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
        # Zeros of the same shape take no memory, and let the library verify the options.
        self._template = _on_host(torch.zeros(()).expand(x.shape), options | {"keep": None})
        keys: tuple[Literal["axis", "block_axis"], ...] = "axis", "block_axis"
        for key in keys:
            if (axis := options.get(key)) is not None:
                self._options[key] = axis % x.ndim
        self._options["keep"] = None
        self._event: torch.Event | None = None
        self._parts: list[Tensor] = []
        if not x.numel():
            return
        if keep is not None:
            keep = keep.bool().reshape(*keep.shape, *[1] * (x.ndim - keep.ndim))
        ends = torch.stack((_least(x, keep, self._options), -_least(-x, keep, self._options)))
        self._parts = [to_host(_count(x, keep)), to_host(_as_float32(ends))]
        self._event = _mark(x.device)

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

    def wait(self) -> Summary:
        if not self._parts:
            return self._template
        if self._event is not None:
            self._event.synchronize()
        counts, ends = self._parts[0].numpy(), self._parts[1].numpy() + 0
        positive, negative = counts[:_FINITE], counts[_SIDE : _SIDE + _FINITE]
        summary = {
            "count": positive.sum() + negative.sum() + counts[_ZERO],
            "nan": counts[_NAN],
            "pos_inf": counts[_FINITE],
            "neg_inf": counts[_SIDE + _FINITE],
            "whole": math.prod(self._options.get("whole_shape") or [0]),
        }
        if summary["count"]:
            summary |= {"min": ends[0].min(), "max": ends[1].max()}
        if self._options.get("axis") is not None:
            summary["slices"] = self._slices(ends)
        if self._options.get("histogram", True):
            sides = {"positive": _bins(positive), "negative": _bins(negative)}
            summary["histogram"] = {"zeros": counts[_ZERO]} | sides
        return Summary.from_dict(summary)


def _on_host(tensor: Tensor, options: Options) -> Summary:
    get: Any = options.get
    summary = Summary(get("axis"), get("histogram", True), get("block_axis"), get("block_size", 0))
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
