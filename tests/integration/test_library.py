"""Runs each case of tests/programs/library_cases.c beside a daemon of its own."""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "programs" / "library_cases.c"


@pytest.mark.parametrize("case", re.findall(r"^TEST\((\w+)\)", SOURCE.read_text(), re.MULTILINE))
def test_library(case, daemon, build_dir):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        addresses = {
            "CALIBRANT_ADDR": daemon.address,
            "UNUSED_ADDR": f"127.0.0.1:{unused.getsockname()[1]}",
        }
        done = subprocess.run(
            [build_dir / "tests" / "library_cases", case],
            env=os.environ | addresses,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
    assert done.returncode == 0, done.stdout
    assert f"OK ] {case}" in done.stdout
