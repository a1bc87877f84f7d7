"""Gains, by PyTorch's backward pass over the exported graph.

They mean what they do in onnx/gradients. The pass runs on detached weights and draws from its own
generator, so the job's gradients and random state stay as they are.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from calibrant._masks import is_real
from calibrant._native import Summary
from calibrant.solver import Needs
from calibrant.torch import reduce

if TYPE_CHECKING:
    from calibrant.torch.export import Export

# What `Summary.add_gain` counts for a channel whose gradient is not finite.
_HUGE = 1e30


class Gain:
    """One pass's gain of a tensor, on its way from a device."""

    def __init__(self, gradient: Tensor, axis: int | None) -> None:
        self._axis = None if axis is None else axis % gradient.ndim
        x = gradient.float().unsqueeze(-1)
        others = [d for d in range(x.ndim) if d != self._axis]
        self._sums = reduce.to_host(torch.stack((x.square().sum(others), x.sum(others))))
        self._event = reduce.mark(x.device)

    def is_ready(self) -> bool:
        return self._event is None or self._event.query()

    def wait(self) -> Summary:
        if self._event is not None:
            self._event.synchronize()
        noise, total = self._sums.numpy().astype(np.float64).reshape(2, -1)
        if np.isnan(noise).any():
            raise ArithmeticError("a gradient holds NaN, so its gain is left out")
        gain = {"passes": 1} | ({} if self._axis is None else {"axis": self._axis})
        columns = {
            key: np.where(np.isfinite(noise), np.fmin(column, _HUGE), _HUGE).tolist()
            for key, column in (("noise", noise), ("offset", total**2))
        }
        return Summary.from_dict({"batches": 0, "gain": gain | columns})


@contextmanager
def recording() -> Iterator[None]:
    # The job's own hooks, as of checkpointing, must not be given our tensors to save.
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(Tensor.detach, _same):
        yield


def _same(x: Tensor) -> Tensor:
    return x


def _kept(x: Tensor, keep: Tensor | None, axis: int | None = None) -> Tensor:
    """Zeros in place of the padding."""
    if (keep := reduce.mask_for(x, keep, axis)) is None:
        return x
    mask = keep.to(x.device, torch.bool, non_blocking=not x.is_cpu)
    return x.masked_fill(~mask.reshape(*keep.shape, *[1] * (x.ndim - keep.ndim)), 0)


class Gains:
    """Measures the gains that `needs` asks for, a batch at a time."""

    def __init__(self, export: "Export", needs: Needs) -> None:
        known = {*export.activations.names, *export.weights.names}
        self._export = export
        self._gains = {name: gain for name, gain in needs["gains"].items() if name in known}
        self._centred = {name for name, output in needs["outputs"].items() if output["centred"]}
        self._ends = [name for name in (*needs["outputs"], *export.dead_ends) if name in known]
        uses = {
            (reader, name): partial(self._tap_once, name)
            for name, gain in self._gains.items()
            for reader in gain.get("through", ())
        }
        self._program = export.program([*self._gains, *self._ends], uses=uses)
        self._seed = 0
        # Of each end, the sum of its squares and their number, over the batches so far.
        self._signals: dict[str, Tensor] = {}
        self._taps: dict[str, Tensor] = {}
        self._keep: Tensor | None = None
        self._found: list[tuple[str, Gain]] = []

    def _tap(self, name: str, x: Tensor) -> Tensor:
        """The same values. Their gradient is reduced as it passes, so few are held at a time."""

        def reduce_gradient(gradient: Tensor | None) -> None:
            if gradient is not None and gradient.numel():
                axis = self._gains[name].get("axis")
                self._found.append((name, Gain(_kept(gradient, self._keep, axis), axis)))

        tapped = x.view_as(x) if x.requires_grad else x.detach().requires_grad_()
        tapped.register_hook(reduce_gradient)  # type: ignore[no-untyped-call]
        return tapped

    def _tap_once(self, name: str, x: Tensor) -> Tensor:
        """The readers that count share one tap, where their gradients add up."""
        if name not in self._taps:
            self._taps[name] = self._tap(name, x)
        return self._taps[name]

    def forget_signals(self) -> None:
        self._signals.clear()

    def add_signal(self, name: str, x: Tensor, keep: Tensor | None) -> None:
        """Notes the power of an output. That of a single small batch may be next to nothing."""
        if name in self._ends:
            x = x.detach().float()
            real = is_real(x, torch.where) if x.numel() else x.bool()
            if name in self._centred:
                x = x - x.where(real, 0).sum(-1, keepdim=True) / real.sum(-1, keepdim=True)
            counts = _kept(real, keep)
            sums = torch.stack((x.where(counts, 0).square().sum(), counts.sum().float()))
            self._signals[name] = sums + self._signals.get(name, 0)

    def _signs(self, name: str, x: Tensor, keep: Tensor | None) -> Tensor:
        self._seed += 1
        generator = torch.Generator(x.device).manual_seed(self._seed)
        signs = torch.empty(x.shape, device=x.device).bernoulli_(generator=generator)
        signs = _kept(signs.mul_(2).sub_(1), keep)
        squares, count = self._signals[name]
        scale = (signs.count_nonzero() * squares / count).rsqrt().nan_to_num(0, 0, 0)
        if name in self._centred:
            signs -= signs.mean(-1, keepdim=True)
        return signs.mul_(scale).to(x.dtype)

    def measure(
        self,
        inputs: Mapping[str, Tensor],
        keep: Tensor | None,
        passes: int,
        put: Callable[[str, Gain], None],
    ) -> None:
        ends: dict[str, Tensor] = {}

        def visit(name: str, x: Tensor) -> Tensor:
            if name in self._gains and "through" not in self._gains[name]:
                x = self._tap(name, x)
            if name in self._ends:
                ends[name] = x
                self.add_signal(name, x, keep)
            return x

        self._keep = keep
        try:
            with self._export.isolated(inputs) as (sources, device), recording():
                self._program.run(sources, device, visit)
                ends = {name: x for name, x in ends.items() if x.requires_grad}
                for left in reversed(range(passes if ends else 0)):
                    seeds = [self._signs(name, x, keep) for name, x in ends.items()]
                    torch.autograd.backward(list(ends.values()), seeds, retain_graph=left > 0)
            for name, gain in self._found:
                put(name, gain)
        finally:
            self._taps, self._found, self._keep = {}, [], None
