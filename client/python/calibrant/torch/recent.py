"""The inputs of a few recent steps, kept on the host.

Ranges drift, so the samples that matter are the last ones, and no one knows which those will be.
Sampling often enough would be dear. So samples are rare, and these inputs are run with the weights
of the moment when the statistics are wanted.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import TreeSpec, tree_flatten, tree_leaves

from calibrant.torch import isolate, reduce, schedule

_MAX_BYTES = 256 << 20


class _Copy:
    def __init__(self, tensor: Tensor) -> None:
        self.device, self.values = tensor.device, reduce.to_host(tensor)

    def restored(self) -> Tensor:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return self.values.to(self.device)


def is_plain(value: Any) -> bool:
    """Whether a copy of its tensors is a copy of all of it."""
    return all(
        leaf is None or type(leaf) in (Tensor, bool, int, float, str) for leaf in tree_leaves(value)
    )


class Recent:
    def __init__(self) -> None:
        self._kept: deque[tuple[list[Any], TreeSpec, int]] = deque(maxlen=schedule.ENOUGH)

    def put(self, value: Any) -> None:
        leaves, structure = tree_flatten(value)
        size = sum(leaf.nbytes for leaf in leaves if isinstance(leaf, Tensor))
        while self._kept and size + sum(other for *_, other in self._kept) > _MAX_BYTES:
            self._kept.popleft()
        with isolate.unseen():
            copies = [_Copy(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self._kept.append((copies, structure, size))

    def take(self) -> Iterator[Any]:
        while self._kept:
            copies, structure, _ = self._kept.popleft()
            yield structure.unflatten(c.restored() if isinstance(c, _Copy) else c for c in copies)
