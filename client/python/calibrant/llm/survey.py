"""A forward and a backward pass of the float model over the text.

At each position some tokens are drawn from the model's own prediction, and the gradient is that of
their logits, half of them added and half taken away. Its covariance is Fisher's matrix, so its
square estimates how much the divergence from the float model grows with noise in a tensor.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch.utils.checkpoint import checkpoint

from calibrant import apply
from calibrant._native import Summary
from calibrant.llm.layers import Layer, refusal
from calibrant.llm.model import Model, Route, Tap
from calibrant.llm.sums import fisher_blocks
from calibrant.solver import Needs
from calibrant.torch import reduce
from calibrant.torch.calls import Call
from calibrant.torch.gains import Gain, recording

# Beyond this, the backward pass computes each block again rather than hold its activations.
_MOST_HELD_BYTES = 1 << 30
_LOGIT_ROWS, _DRAWS = 32, 16


class _Head(torch.autograd.Function):
    """The output layer, for a gradient that is nearly all zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Callable[[Tensor], Tensor], weight: Tensor) -> Tensor:
        ctx.weight, ctx.shape, ctx.device = weight, x.shape, x.device
        return forward(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        flat = gradient.flatten(0, -2).to(ctx.weight.device)
        rows, ids = flat.nonzero(as_tuple=True)
        starts = torch.searchsorted(rows, torch.arange(len(flat), device=rows.device))
        sums = embedding_bag(
            ids, ctx.weight, starts, mode="sum", per_sample_weights=flat[rows, ids]
        )
        return sums.view(ctx.shape).to(ctx.device), None, None


class Survey(Tap):
    def __init__(self, model: Model, needs: Needs) -> None:
        self._model, self._needs = model, needs
        self.summaries: dict[str, Summary] = {}
        # For each batch, each token's squared gradient over the layers that read a tensor.
        self.squares: list[dict[str, Tensor]] = []
        self.fishers: dict[Layer, Tensor] = {}
        self.routes: list[dict[nn.Module, Route]] = []
        self._channel_squares: dict[str, Tensor | int] = defaultdict(int)
        self._generator = torch.Generator().manual_seed(0)
        self._width = sum(sum(layer.weight.shape) for layer in model.layers if not layer.expert)

    def run(self, batches: Iterable[Tensor]) -> None:
        n_tokens = 0
        for ids in batches:
            self._pass(ids)
            n_tokens += ids.numel()
        for layer in self._model.layers:
            if (gain := self._needs["gains"].get(layer.output)) is not None:
                squares = torch.zeros(len(layer.weight)) + self._channel_squares[layer.output]
                root = (squares / n_tokens).sqrt()[None]
                self._merge(layer.output, Gain(root, gain.get("axis")).wait())

    def _pass(self, ids: Tensor) -> None:
        self.squares.append({})
        self.routes.append({})
        self._seen: set[str] = set()
        self._first: Tensor | None = None
        self._recomputes = ids.numel() * self._width * self._model.dtype.itemsize > _MOST_HELD_BYTES
        with recording():
            logits = self._model.logits(ids, self)
        assert self._first is not None
        torch.autograd.grad(logits, self._first, self._gradient(logits.detach()))
        del self._first

    def _gradient(self, logits: Tensor) -> Tensor:
        """It takes the place of the logits, which may be the largest tensor of the pass."""
        signs = logits.new_tensor([1, -1] * (_DRAWS // 2)) / _DRAWS**0.5
        for rows in torch.split(logits.view(-1, logits.shape[-1]), _LOGIT_ROWS):
            if not (sums := rows.softmax(-1, torch.float32).cumsum_(-1))[:, -1].isfinite().all():
                raise refusal(self._model.module, f"its outputs are not finite in {logits.dtype}")
            chance = torch.rand(len(rows), _DRAWS, generator=self._generator).to(sums)
            drawn = torch.searchsorted(sums, chance * sums[:, -1:])
            rows.zero_().scatter_add_(1, drawn, signs.expand_as(drawn))
        return logits

    def _merge(self, name: str, summary: Summary) -> None:
        if (known := self.summaries.setdefault(name, summary)) is not summary:
            known.merge(summary)

    def _observe(self, name: str, x: Tensor) -> None:
        options: Any = self._needs["activations"].get(name)
        if options is not None and name not in self._seen:
            self._seen.add(name)
            self._merge(name, reduce.summarize(x.detach(), **options))

    def _take_gradient(self, layer: Layer, gradient: Tensor) -> None:
        wide, batch = gradient.flatten(0, -2).float(), self.squares[-1]
        by_token = (squares := wide.square()).sum(1)
        batch[layer.input] = (on_host := by_token.cpu()) + batch.get(layer.input, 0)
        if layer.expert is None:  # Experts have too many rows, and too few tokens each.
            self.fishers[layer] = fisher_blocks(wide, by_token) + self.fishers.get(layer, 0)
        if (gain := self._needs["gains"].get(layer.output)) is not None:
            if gain.get("axis") is not None:
                # These are for compensated rounding, which also spares the tokens that matter most.
                weights = torch.from_numpy(apply.token_weights(on_host.numpy()))
                squares *= weights.reciprocal().nan_to_num(posinf=0).to(squares)[:, None]
            self._channel_squares[layer.output] += squares.sum(0).cpu()

    def block(self, forward: Callable[..., Any], hidden: Tensor, call: Call) -> Any:
        if self._first is None:
            self._first = hidden.detach().requires_grad_()
            hidden = self._first.clone()
        if self._recomputes:
            return checkpoint(super().block, forward, hidden, call, use_reentrant=False)
        return super().block(forward, hidden, call)

    def product(self, layer: Layer, x: Tensor) -> Tensor:
        self._observe(layer.input, x.flatten(0, -2))
        if (y := super().product(layer, x)).requires_grad:
            y.register_hook(partial(self._take_gradient, layer))  # type: ignore[no-untyped-call]
        return y

    def head(self, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        y: Tensor = _Head.apply(x, forward, self._model.head.weight)  # type: ignore[no-untyped-call]
        return y

    def route(self, experts: nn.Module, route: Route) -> Route:
        self.routes[-1][experts] = route[0], route[1].detach()
        return route

    def cached(self, name: str, x: Tensor) -> Tensor:
        self._observe(name, x)
        return x
