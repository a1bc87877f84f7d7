"""The sums over tokens that `apply` is given. They are made on the model's device."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from calibrant import apply
from calibrant._native import FISHER_BLOCK
from calibrant.llm.layers import Layer

_PANEL, _CHANCE_ROWS = 256, 128
# The signs change this seldom, so that what is peculiar to a passage counts as chance.
_STRETCHES = 8


@contextmanager
def rough_products() -> Iterator[None]:
    """Lets the hardware round the terms of float32 products, which it still sums in float32."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for settings, rough in (backends.mkldnn.matmul, "bf16"), (backends.cuda.matmul, "tf32"):
            before, settings.fp32_precision = settings.fp32_precision, "none"
            is_inherited = settings.fp32_precision == before
            stack.callback(setattr, settings, "fp32_precision", "none" if is_inherited else before)
            settings.fp32_precision = rough
        yield


def fisher_blocks(gradient: Tensor, squares: Tensor) -> Tensor:
    """Of a float32 gradient with a row for each token, and the sum of squares of each.

    A token counts by its size and not its square, as it does in the Gram matrix.
    """
    n_tokens, n_rows = gradient.shape
    scaled = gradient * squares.pow(-0.25).nan_to_num(posinf=0)[:, None]
    if n_rows % FISHER_BLOCK:
        scaled = pad(scaled, (0, -n_rows % FISHER_BLOCK))
    blocks = scaled.view(n_tokens, -1, FISHER_BLOCK).transpose(0, 1).contiguous()
    return (blocks.mT @ blocks).flatten(0, 1)[:n_rows]


class InputSums:
    """Over the tokens of one input: its Gram matrix, and its product with an error.

    That is the error of the layer's result, or else the input's own, which serves all the layers
    that read it. The product is summed a second time with the signs of half of the text reversed,
    which leaves only what is chance in it.
    """

    def __init__(self, layer: Layer, n_tokens: int) -> None:
        n_rows, width = layer.weight.shape
        self._gram = layer.weight.new_zeros(width, width, dtype=torch.float32)
        self._cross = self._gram.new_zeros(n_rows if layer.by_result else width, width)
        self._chance = torch.zeros_like(self._cross[: _CHANCE_ROWS if layer.by_result else None])
        self.n_tokens, self._n_added = n_tokens, 0

    def add(self, x: Tensor, error: Tensor, weights: Tensor) -> None:
        # Both sides of the Gram matrix are one array, so it is a sum of squares however it rounds.
        roots = weights.sqrt()[:, None]
        weighted = x * roots
        # bfloat16 is faster, and precise enough for a correction.
        narrow = x.dtype if x.dtype == torch.bfloat16 else torch.float32
        with rough_products():
            for start in range(0, x.shape[1], _PANEL):  # The lower half is enough.
                end = start + _PANEL
                self._gram[start:end, :end].addmm_(weighted[:, start:end].T, weighted[:, :end])
            errors, inputs = (error * roots).to(narrow), weighted.to(narrow)
            for sign, part in self._stretches(len(x)):
                self._cross += (cross := errors[part].T @ inputs[part])
                self._chance.add_(cross[: len(self._chance)], alpha=sign)
        self._n_added += len(x)

    def _stretches(self, n: int) -> Iterator[tuple[int, slice]]:
        """Those of the next `n` tokens, with their signs."""
        ends = (i * self.n_tokens // _STRETCHES - self._n_added for i in range(_STRETCHES + 1))
        for i, (start, end) in enumerate(pairwise(min(max(at, 0), n) for at in ends)):
            if start < end:
                yield (-1) ** i, slice(start, end)

    def factor(self) -> apply.Factor:
        lower = self._gram.tril_()
        for start in range(0, len(lower), _PANEL):
            end = start + _PANEL
            lower[:end, start:end] += lower[start:end, :end].tril(start - 1).T
        return apply.Factor(lower.cpu().numpy(), self.n_tokens)

    def drift(self, layer: Layer) -> dict[str, Any]:
        """With its chance, as `round_weight` takes them."""
        drift, chance = self._cross, self._chance
        if not layer.by_result:
            with rough_products():
                weight = layer.weight.float()
                drift, chance = weight @ drift, weight[:_CHANCE_ROWS] @ chance
        return {"drift": drift.cpu().numpy(), "chance": chance.cpu().numpy()}
