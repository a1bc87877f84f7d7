"""Lowers a PT2E module with ExecuTorch's own tools, and runs the result."""

from collections.abc import Callable, Sequence

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch import Tensor

from calibrant.pt2e.flat import Flat

STORAGES = ("i8",)


def lower(flat: Flat, inputs: Sequence[Tensor]) -> bytes:
    program = torch.export.export(flat, tuple(inputs))
    edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    return bytes(edge.to_executorch().buffer)


def load(content: bytes) -> Callable[[Sequence[Tensor]], list[Tensor]]:
    program = Runtime.get().load_program(content)
    method = program.load_method("forward")
    # The method reads the program's memory for as long as it lives.
    return lambda inputs, _=(program, content): list(method.execute(inputs))  # type: ignore[misc]
