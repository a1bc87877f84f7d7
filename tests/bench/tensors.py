"""The inputs on which observing and quantizing are timed. Arguments choose some by name."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import randn


class Input(NamedTuple):
    name: str
    x: torch.Tensor
    axis: int  # of the channels
    block_size: int = 0  # along the last axis

    @property
    def in_cache(self) -> bool:
        return self.x.numel() < 1e6

    def for_peer(self) -> tuple[torch.Tensor, int]:
        """The tensor and its axis. PyTorch has no blocks, and its observers cannot take NaN."""
        x = self.x.nan_to_num() if self.x.isnan().any() else self.x
        return (x.view(-1, self.block_size), 0) if self.block_size else (x, self.axis)


def with_nan(share: float) -> torch.Tensor:
    return matrix().masked_fill(torch.rand(509, 1031) < share, torch.nan)


matrix = partial(randn, 509, 1031)

INPUTS: dict[str, Callable[[], tuple]] = {
    "64 values": lambda: (randn(4, 16), 0),
    "32 K": lambda: (randn(2, 64, 16, 16), 1),
    "32 tokens of 768": lambda: (randn(32, 768), 1),
    "512 K": lambda: (randn(4, 128, 32, 32), 1),
    "after ReLU": lambda: (randn(4, 128, 32, 32).relu(), 1),
    "channels last": lambda: (randn(4, 32, 32, 128), 3),
    "odd lengths": lambda: (matrix(), 1),
    "unaligned": lambda: (randn(512 * 1024 + 1)[1:].view(512, 1024), 0),
    "bf16": lambda: (matrix().bfloat16(), 1),
    "f16": lambda: (matrix().half(), 0),
    "f64": lambda: (matrix().double(), 1),
    "all zeros": lambda: (torch.zeros(509, 1031), 0),
    "one repeated value": lambda: (torch.full((509, 1031), 0.3), 1),
    "1% NaN": lambda: (with_nan(0.01), 0),
    "half NaN": lambda: (with_nan(0.5), 1),
    "3 channels, last": lambda: (randn(419, 419, 3), 2),
    "50,000 channels, first": lambda: (randn(50_000, 11), 0),
    "50,000 channels, last": lambda: (randn(11, 50_000), 1),
    "7 x 7 images": lambda: (randn(21, 512, 7, 7), 1),
    "3 x 3 filters": lambda: (randn(250, 250, 3, 3), 1),
    "blocks of 32": lambda: (randn(128, 4096), 0, 32),
    "transposed": lambda: (matrix().T, 0),
    "NHWC viewed as NCHW": lambda: (randn(7, 28, 28, 96).permute(0, 3, 1, 2), 1),
    "a third of each row": lambda: (randn(8, 197, 3, 6, 64)[:, :, 1], 2),
    "cropped images": lambda: (randn(6, 96, 34, 34)[..., 2:-2, 2:-2], 1),
    "every other column": lambda: (matrix()[:, ::2], 0),
    "one colour of three": lambda: (randn(509, 517, 3)[..., 1], 1),
    "every 7th column": lambda: (matrix()[:, ::7], 0),
    "25 M, 768 channels, last": lambda: (randn(64, 509, 768), 2),
    "25 M, 1,024 channels, last": lambda: (randn(48, 509, 1024), 2),
    "25 M, 4,096 channels, last": lambda: (randn(12, 509, 4096), 2),
    "45 M, bf16, blocks of 128": lambda: (randn(11008, 4096).bfloat16(), 0, 128),
    "17 M, transposed": lambda: (randn(4096, 4096).T, 0),
    "100 M": lambda: (randn(128, 256, 56, 56), 1),
}

# A shape, the axis of the output channels, and the axes that the product sums over.
WEIGHTS = {
    "MatMul, 64 x 64": ((64, 64), 1, [0]),
    "MatMul, 768 x 768": ((768, 768), 1, [0]),
    "MatMul, 4,096 x 4,096": ((4096, 4096), 1, [0]),
    "Gemm, 64 x 64": ((64, 64), 0, [1]),
    "Gemm, 768 x 768": ((768, 768), 0, [1]),
    "Gemm, 4,096 x 4,096": ((4096, 4096), 0, [1]),
    "Conv, 64 x 3 x 7 x 7": ((64, 3, 7, 7), 0, [2, 3, 1]),
    "Conv, 256 x 256 x 3 x 3": ((256, 256, 3, 3), 0, [2, 3, 1]),
    "Conv, 1,024 x 256 x 1 x 1": ((1024, 256, 1, 1), 0, [2, 3, 1]),
}


def is_chosen(name: str) -> bool:
    return len(sys.argv) == 1 or any(part in name for part in sys.argv[1:])


def inputs() -> Iterator[Input]:
    torch.set_num_threads(1)
    for name, make in INPUTS.items():
        if is_chosen(name):
            torch.manual_seed(0)
            yield Input(name, *make())
