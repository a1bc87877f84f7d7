"""Starts the commands, which pip installs even without the packages that they need."""

import importlib
import sys


def _start(extra: str) -> None:
    try:
        importlib.import_module(f"calibrant.{extra}.__main__").main()
    except ModuleNotFoundError as error:
        sys.exit(
            f"calibrant-{extra}: {error}. In calibrant's source, run: pip install '.[{extra}]'"
        )


def onnx() -> None:
    _start("onnx")


def llm() -> None:
    _start("llm")
