"""Starts calibrant-onnx, which pip installs even without the packages that it needs."""

import sys


def main() -> None:
    try:
        from calibrant.onnx import __main__ as command
    except ModuleNotFoundError as error:
        sys.exit(f"calibrant-onnx: {error}. In calibrant's source, run: pip install '.[onnx]'")
    command.main()
