"""Quantizes language models for vLLM, Transformers and llama.cpp. See docs/llm.md."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calibrant.llm.export import calibrate, quantize
    from calibrant.llm.importance import imatrix

__all__ = ["calibrate", "imatrix", "quantize"]

# Importing PyTorch takes seconds, and `imatrix` does without it.
_MODULES = {"calibrate": "export", "quantize": "export", "imatrix": "importance"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
