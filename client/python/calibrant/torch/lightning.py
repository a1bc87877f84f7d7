"""The callback for Lightning."""

import sys
from typing import TYPE_CHECKING, Any

from calibrant.torch.callbacks import Callback

# Lightning comes under two names, and takes only the callbacks of the one in use.
if TYPE_CHECKING or "lightning.pytorch" in sys.modules or "pytorch_lightning" not in sys.modules:
    from lightning import pytorch
else:
    import pytorch_lightning as pytorch


class LightningCallback(Callback, pytorch.Callback):
    """The run is named as the trainer's logger, or else as the module's class."""

    def on_train_start(self, trainer: pytorch.Trainer, module: pytorch.LightningModule) -> None:
        name = trainer.logger.name if trainer.logger else None
        if not name or name == "lightning_logs":
            name = type(module).__name__
        self._begin(module, name, lambda: trainer.global_step)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._begin_batch()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._end_batch()

    def on_save_checkpoint(self, *_: Any, **__: Any) -> None:
        self._checkpoint()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()
