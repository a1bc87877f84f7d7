"""What the commands' options share."""

import json
from pathlib import Path
from typing import Any

ADDRESS_HELP = "the daemon's HOST:PORT (default: CALIBRANT_ADDR, or a local daemon)"


def _read_number(text: str) -> float:
    """Some programs write every number with a point, axes too."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**32 else number


def read_json(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes(), parse_float=_read_number)
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def read_target(text: str | None) -> Any:
    return read_json(text) if text and Path(text).suffix else text
