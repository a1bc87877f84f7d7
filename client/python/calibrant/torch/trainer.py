"""The callback for Hugging Face's Trainer."""

from pathlib import Path
from typing import Any

import transformers

from calibrant.torch.callbacks import Callback


class TrainerCallback(Callback, transformers.TrainerCallback):
    """The run is named as the trainer's `run_name`, or else as its `output_dir`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        is_named = args.run_name not in (None, "", args.output_dir)
        name = args.run_name if is_named else Path(args.output_dir).absolute().name
        self._begin(given["model"], name, lambda: state.global_step)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._begin_batch()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._end_batch()

    def on_save(self, *_: Any, **__: Any) -> None:
        self._checkpoint()

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._end()
