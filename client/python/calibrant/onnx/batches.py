"""Keeps batches for later passes, as the data may be an iterator that serves only once."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import Any

_MOST_BYTES = 2**28


class Batches:
    """They wait in a file that has no name, so memory holds one at a time."""

    def __init__(self, most: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._most, self._offsets = most, [0]

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        self._file.seek(self._offsets[index])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def offer(self, batch: Any) -> bool:
        """Gives whether there was room for it."""
        if len(self) == self._most or self._offsets[-1] > _MOST_BYTES:
            return False
        self._file.seek(self._offsets[-1])
        pickle.dump(batch, self._file, pickle.HIGHEST_PROTOCOL)
        self._offsets.append(self._file.tell())
        return True
