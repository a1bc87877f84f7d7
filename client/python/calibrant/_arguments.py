"""What the commands' options share."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

ADDRESS_HELP = "the daemon's HOST:PORT (default: CALIBRANT_ADDR, or a local daemon)"


def _read_number(text: str) -> float:
    """Some programs write every number with a point, axes too."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= 2**32 else number


def _read_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` alone would keep the last value of a key that comes twice."""
    if twice := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
        raise ValueError(f'the key "{twice[0]}" comes twice in one object')
    return dict(pairs)


def read_json(path: str) -> Any:
    try:
        content = Path(path).read_bytes()
        return json.loads(content, parse_float=_read_number, object_pairs_hook=_read_object)
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def read_target(text: str | None) -> Any:
    return read_json(text) if text and Path(text).suffix else text
