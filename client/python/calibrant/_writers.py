"""This process's writers, so that its queries see all that it has observed."""

import multiprocessing
import weakref
from collections.abc import Iterator
from multiprocessing import util
from typing import Protocol

from calibrant import _native


class Writer(Protocol):
    def flush(self) -> None: ...


_writers: weakref.WeakKeyDictionary[Writer, tuple[str, str]] = weakref.WeakKeyDictionary()


def register(writer: Writer, address: str, run: str) -> None:
    _writers[writer] = address, run


def forget(writer: Writer) -> None:
    _writers.pop(writer, None)


def of(address: str, run: object) -> Iterator[Writer]:
    for reference in _writers.keyrefs():
        if (writer := reference()) and _writers.get(writer) == (address, run):
            yield writer


def flush(address: str, run: object) -> None:
    for writer in of(address, run):
        writer.flush()


def _flush_worker() -> None:
    """A worker of multiprocessing may end without the exit handlers that flush other processes."""
    if multiprocessing.parent_process():
        _native.end_runs()


def _flush_at_end(_: object = None) -> None:
    util.Finalize(None, _flush_worker, exitpriority=10)


_flush_at_end()
util.register_after_fork(_writers, _flush_at_end)
