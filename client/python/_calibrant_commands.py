"""The commands that pip installs.

This lies outside the package, so that the two programs in C start without loading NumPy.
"""

import importlib
import os
import signal
import sys


def _run(program: str) -> None:
    path = os.path.join(os.path.dirname(__file__), "calibrant", "bin", program)
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    # `calibrant imatrix` starts calibrant-llm, whose folder need not be on PATH.
    folders = os.path.dirname(os.path.abspath(sys.argv[0])), *os.get_exec_path()
    os.execve(path, [program, *sys.argv[1:]], os.environ | {"PATH": os.pathsep.join(folders)})


def _start(extra: str) -> None:
    try:
        importlib.import_module(f"calibrant.{extra}.__main__").main()
    except ModuleNotFoundError as error:
        sys.exit(f"calibrant-{extra}: {error}. Run: pip install 'calibrant[{extra}]'")


def command() -> None:
    _run("calibrant")


def daemon() -> None:
    _run("calibrantd")


def onnx() -> None:
    _start("onnx")


def llm() -> None:
    _start("llm")
