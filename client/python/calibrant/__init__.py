"""Calibration for quantized models: summarize tensors, stream them, and solve their types.

`calibrant.torch`, `calibrant.onnx` and `calibrant.llm` load when they are first used.
"""

import importlib
from types import ModuleType

from calibrant._native import Summary
from calibrant._native import version as __version__
from calibrant.client import Client, Progress, Run, connect
from calibrant.errors import (
    DamagedError,
    DeniedError,
    Error,
    InvalidError,
    LimitError,
    NoMemoryError,
    NotFoundError,
    UnauthenticatedError,
    UnavailableError,
    UnsolvableError,
)
from calibrant.solver import Graph, Solution, explain, needs, pairs, slices, solve
from calibrant.types import (
    AnyQuantizedType,
    CalibratedQuantizedType,
    QuantizedType,
    UniformQuantizedPerAxisType,
    UniformQuantizedSubChannelType,
    UniformQuantizedType,
)

__all__ = [
    "AnyQuantizedType",
    "CalibratedQuantizedType",
    "Client",
    "DamagedError",
    "DeniedError",
    "Error",
    "Graph",
    "InvalidError",
    "LimitError",
    "NoMemoryError",
    "NotFoundError",
    "Progress",
    "QuantizedType",
    "Run",
    "Solution",
    "Summary",
    "UnauthenticatedError",
    "UnavailableError",
    "UniformQuantizedPerAxisType",
    "UniformQuantizedSubChannelType",
    "UniformQuantizedType",
    "UnsolvableError",
    "__version__",
    "connect",
    "explain",
    "needs",
    "pairs",
    "slices",
    "solve",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("llm", "onnx", "pt2e", "torch"):
        try:
            return importlib.import_module(f"calibrant.{name}")
        except ModuleNotFoundError as error:
            error.add_note(f"Run: pip install 'calibrant[{name}]'")
            raise
    raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
