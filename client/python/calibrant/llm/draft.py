"""A job's work so far, in a hidden folder beside its output. A job that is run again goes on."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor

from calibrant.errors import InvalidError


def _commit(written: Path, path: Path) -> None:
    """After a crash the file is whole or absent."""
    with written.open("rb") as file:
        os.fsync(file.fileno())
    written.replace(path)


class Draft:
    def __init__(self, folder: Path, job: str) -> None:
        self.folder, self._job = folder, job
        path = folder / "job.json"
        self._state: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        if self._state.get("job") != job:
            self._state = {}
            for stale in folder.iterdir():
                shutil.rmtree(stale) if stale.is_dir() else stale.unlink()

    @property
    def solution(self) -> Any:
        """That of the finished blocks. Another survey on an accelerator might not give the same."""
        return self._state.get("solution")

    @property
    def n_blocks(self) -> int:
        return int(self._state.get("blocks", 0))

    def block(self, i: int) -> Path:
        return self.folder / f"block-{i}"

    def streams(self) -> dict[str, Tensor]:
        return load_file(self.folder / f"streams-{self.n_blocks}")

    def add_block(
        self, solution: Any, tensors: Mapping[str, Tensor], streams: Mapping[str, Tensor]
    ) -> None:
        i, scratch = self.n_blocks, self.folder / "scratch"
        for path, saved in (self.block(i), tensors), (self.folder / f"streams-{i + 1}", streams):
            save_file({k: x.contiguous() for k, x in saved.items()}, scratch, {"format": "pt"})
            _commit(scratch, path)
        self._state = {"job": self._job, "solution": solution, "blocks": i + 1}
        scratch.write_text(json.dumps(self._state))
        _commit(scratch, self.folder / "job.json")
        (self.folder / f"streams-{i}").unlink(missing_ok=True)

    def result(self) -> Path:
        """Where the output is put together."""
        shutil.rmtree(path := self.folder / "result", ignore_errors=True)
        return path


@contextmanager
def drafting(output: Path, job: str) -> Iterator[Draft]:
    """Work of another `job` is dropped. At the end the draft's result becomes the output."""
    folder = output.with_name(f".{output.name}.calibrant")
    if folder.is_symlink():  # What it leads to would be emptied.
        raise InvalidError(f"{folder} is a link, and the job keeps its work there; remove it")
    folder.mkdir(parents=True, exist_ok=True)
    lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidError(f"another job is writing {output}") from None
        draft = Draft(folder, job)
        try:
            yield draft
        except BaseException:
            if not draft.n_blocks:
                shutil.rmtree(folder)
            raise
        result = folder / "result"
        for path in [result] if result.is_file() else result.rglob("*.*"):
            _commit(path, path)
        result.replace(output)
        shutil.rmtree(folder)
    finally:
        os.close(lock)
