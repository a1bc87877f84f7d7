"""SIGTERM, with which a scheduler preempts a job."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType


class Termination:
    """Tells of SIGTERM before the job's own handler gets it.

    `notify` is given None if the job handles the signal, and must then be quick. Otherwise it is
    given the call that ends the process, as the signal would have.
    """

    def __init__(self, notify: Callable[[Callable[[], None] | None], None]) -> None:
        self._notify, self._pid = notify, os.getpid()
        self._previous = signal.getsignal(signal.SIGTERM)
        # A handler that is not Python's could not be called from ours.
        if _is_main() and (callable(self._previous) or self._previous == signal.SIG_DFL):
            signal.signal(signal.SIGTERM, self)

    def _is_first(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self

    def __call__(self, number: int, frame: FrameType | None) -> None:
        # A later handler of the job's may pass the signal on, and does not expect to die of that.
        handler = signal.getsignal(signal.SIGTERM)
        while isinstance(handler, Termination):
            handler = handler._previous
        is_fatal = handler == signal.SIG_DFL
        if os.getpid() == self._pid:
            self._notify((lambda: self._pass_on(number, frame, True)) if is_fatal else None)
        if os.getpid() != self._pid or not is_fatal:
            self._pass_on(number, frame, is_fatal)

    def _pass_on(self, number: int, frame: FrameType | None, is_fatal: bool) -> None:
        if callable(self._previous):
            self._previous(number, frame)
        elif is_fatal:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            os._exit(128 + number)  # The first process of a container does not die of its own.

    def remove(self) -> None:
        if _is_main() and self._is_first():
            signal.signal(signal.SIGTERM, self._previous)


def _is_main() -> bool:
    return threading.current_thread() is threading.main_thread()
