"""What could not be observed is counted and warned of, and never stops the job."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calibrant.errors import Error

_MAX_WARNINGS = 8


class WatchWarning(UserWarning):
    """Something was not observed. The job goes on."""


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


class Failures:
    """`place` says where the job is. Each of the first few `causes` is warned of once."""

    def __init__(self, place: Callable[[], str]) -> None:
        self.count = 0
        self.causes: list[str] = []
        self._place = place

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.count += 1
            cause = first_line(error)
            if cause not in self.causes and len(self.causes) < _MAX_WARNINGS:
                self.causes.append(cause)
                message = f"{self._place()} was not fully observed: {cause}"
                warnings.warn(message, WatchWarning, stacklevel=1)

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Adds the causes to an error that may come of them. Their warnings may be hours old."""
        try:
            yield
        except Error as error:
            for cause in self.causes:
                if cause not in str(error):
                    error.add_note(f"Not all of the job was observed: {cause}")
            raise
