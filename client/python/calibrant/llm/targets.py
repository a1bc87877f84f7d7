"""Which kind of file each target's runtime reads, and where one may be written."""

import os
from collections.abc import Mapping
from pathlib import Path

from calibrant.client import Target
from calibrant.errors import InvalidError

CHECKPOINT = ("w4a16", "w8a8", "fp8", "nvfp4", "nvfp4a16")
GGUF = ("q4_0", "iq4_nl", "q5_0", "q8_0")


def base_of(target: Target | None) -> str | None:
    return target.get("base") if isinstance(target, Mapping) else target


def is_meant(path: str | os.PathLike[str], target: Target | None) -> bool:
    """Whether a caller wants a language model's files, and not an ONNX model."""
    if target:
        return base_of(target) in CHECKPOINT + GGUF
    return os.fspath(path).endswith(("/", ".gguf")) or os.path.isdir(path)


def require_new_file(output: Path) -> None:
    """The names of a model's GGUFs look alike, and a slip must not cost one."""
    if output.exists():
        raise InvalidError(f"{output} is there already; name a new file")
