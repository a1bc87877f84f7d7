"""Streams a PyTorch job's statistics, and tries a solution on its model. See docs/torch.md."""

import importlib
from typing import Any

from calibrant.torch.fake import fake_quantize
from calibrant.torch.reduce import summarize
from calibrant.torch.watcher import Watcher, watch
from calibrant.watching.failures import WatchWarning

__all__ = ["WatchWarning", "Watcher", "fake_quantize", "summarize", "watch"]

# Each imports its trainer, which most jobs do not have.
_CALLBACKS = {"TrainerCallback": "trainer", "LightningCallback": "lightning"}


def __getattr__(name: str) -> Any:
    if name in _CALLBACKS:
        return getattr(importlib.import_module(f"{__name__}.{_CALLBACKS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
