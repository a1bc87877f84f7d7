"""Calibration for quantized models: summarize tensors, stream them, and solve their types.

`calibrant.torch` and `calibrant.onnx` load when they are first used, with their frameworks.
"""

import importlib
from types import ModuleType

from calibrant._native import Summary
from calibrant._native import version as __version__
from calibrant.client import Client, Progress, Run, connect
from calibrant.errors import (
    Error,
    InvalidError,
    LimitError,
    NotFoundError,
    UnavailableError,
    UnsolvableError,
)
from calibrant.solver import Graph, Solution, solve

__all__ = [
    "Client",
    "Error",
    "Graph",
    "InvalidError",
    "LimitError",
    "NotFoundError",
    "Progress",
    "Run",
    "Solution",
    "Summary",
    "UnavailableError",
    "UnsolvableError",
    "__version__",
    "connect",
    "solve",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("onnx", "torch"):
        return importlib.import_module(f"calibrant.{name}")
    raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
