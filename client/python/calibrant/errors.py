"""The library's and the daemon's errors."""

from collections.abc import Sequence
from typing import Any


class Error(Exception):
    """`code` is the protocol's name for the error; `faults` lists each `{"tensor", "cause"}`."""

    code = "error"

    def __init__(self, message: str, faults: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.faults = list(faults)


class InvalidError(Error, ValueError):
    """Malformed or contradictory input."""

    code = "invalid"


class NotFoundError(Error, LookupError):
    """No such run, tensor or method."""

    code = "not_found"


class LimitError(Error, ValueError):
    """Input past a documented limit."""

    code = "limit"


class UnsolvableError(Error):
    """The statistics or the constraints admit no solution."""

    code = "unsolvable"


class UnavailableError(Error, ConnectionError):
    """The daemon or its disk is away; the same call may pass later."""

    code = "unavailable"


class NoMemoryError(Error, MemoryError):
    """The library or the daemon ran out of memory."""

    code = "no_memory"


class DamagedError(Error):
    """Stored data cannot be read."""

    code = "damaged"


class UnauthenticatedError(Error, PermissionError):
    """No token or a wrong one, or a certificate that is not trusted."""

    code = "unauthenticated"


class DeniedError(Error, PermissionError):
    """The token's scope is too narrow."""

    code = "denied"


# By `enum cal_code`.
_CLASSES: dict[int, type[Error]] = {
    -1: InvalidError,
    -2: NotFoundError,
    -3: LimitError,
    -4: UnsolvableError,
    -5: UnavailableError,
    -6: NoMemoryError,
    -9: DamagedError,
    -10: UnauthenticatedError,
    -11: DeniedError,
}


def from_c(code: int, message: bytes, faults: Sequence[dict[str, Any]]) -> Error:
    return _CLASSES.get(code, Error)(message.decode(errors="replace"), faults)


def shown(text: str) -> str:
    """A user's text, without what a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
