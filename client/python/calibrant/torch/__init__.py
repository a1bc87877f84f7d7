"""Streams a PyTorch job's statistics, and tries a solution on its model. See docs/torch.md."""

from calibrant.torch.fake import fake_quantize
from calibrant.torch.reduce import summarize
from calibrant.torch.watcher import Watcher, watch
from calibrant.watching.failures import WatchWarning

__all__ = ["WatchWarning", "Watcher", "fake_quantize", "summarize", "watch"]
