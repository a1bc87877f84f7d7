"""What the callbacks of all trainers share."""

import warnings
from collections.abc import Callable
from typing import Any

from torch import nn

from calibrant.errors import InvalidError
from calibrant.torch import isolate
from calibrant.torch.entries import Scout
from calibrant.torch.watcher import Watcher, watch
from calibrant.watching.failures import WatchWarning


class Callback:
    """Watches a trainer's model from its first batch on. The arguments are those of `watch`."""

    def __init__(self, example_inputs: Any = None, **options: Any) -> None:
        self._example, self._options = example_inputs, options
        self._watcher: Watcher | None = None
        self._scout: Scout | None = None
        self._is_in_batch = False

    @property
    def watcher(self) -> Watcher:
        if self._watcher is None:
            raise InvalidError("nothing is watched, as the trainer has not trained a batch")
        return self._watcher

    def _begin(self, model: nn.Module, name: str, step: Callable[[], int]) -> None:
        if self._watcher:
            self._watcher.close()
        self._model, self._watcher = isolate.unwrap(model), None
        self._settings: dict[str, Any] = {"run": name, "step": step, "first_step": step()}
        self._settings |= self._options
        if self._example is None:
            self._scout = Scout(self._model)
        else:
            self._watch(self._model, self._example)

    def _watch(self, model: nn.Module, example: Any) -> None:
        self._watcher = watch(model, example, **self._settings)
        self._watcher.pause()

    def _begin_batch(self) -> None:
        """Only the calls within training batches count, so validation is left out."""
        if self._watcher and not self._is_in_batch:
            self._is_in_batch = True
            self._watcher.resume()

    def _end_batch(self) -> None:
        if self._watcher and self._is_in_batch:
            self._is_in_batch = False
            self._watcher.pause()
        if not (scout := self._scout):
            return
        self._scout = None
        if not (entry := scout.stop()):
            message = "nothing is watched, as the first batch called no module of the model"
            warnings.warn(message, WatchWarning, stacklevel=1)
            return
        self._watch(entry.model, entry.example)
        self.watcher._take_over(entry)

    def _checkpoint(self) -> None:
        if self._watcher:
            self._watcher.checkpoint()

    def _end(self) -> None:
        if self._watcher:
            self._watcher.store_or_warn()
