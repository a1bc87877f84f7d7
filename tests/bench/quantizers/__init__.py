"""Runs a quantizer of ONNX models, calibrant or a peer, in a fresh process on one thread.

Each is a module `by_TOOL` with `quantize(model, output, feeds, **options)`, which may return
what the tool says of its model.
"""

import functools
import json
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Any, NamedTuple

from measure import BUILD

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "calibrant"
VERSIONS = {"nncf": "3.4.0", "aimet": "2.42.0"}


class Cost(NamedTuple):
    """CPU time without the imports, and the peak memory of the whole process."""

    seconds: float
    mib: float
    said: dict[str, Any] | None


class QuantizerError(Exception):
    pass


@functools.cache
def peers_python() -> Path:
    """NNCF wants an older NumPy, so the peers get an environment laid over this one."""
    folder = CACHE / "python-peers"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "beneath.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    wanted = [f"nncf=={VERSIONS['nncf']}", "-r", HERE / "requirements.txt"]
    subprocess.run([*install, "--no-warn-conflicts", *wanted], check=True)
    subprocess.run([*install, "--no-deps", f"aimet-onnx=={VERSIONS['aimet']}"], check=True)
    return python


def quantize(tool: str, model: Path, output: Path, feeds: list[Any], **options: Any) -> Cost:
    python = peers_python() if tool in VERSIONS else sys.executable
    report = output.with_suffix(".cost")
    settings = {
        "NNCF_CI": "1",  # no telemetry
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(map(str, (HERE.parent, BUILD / "python"))),
    }
    done = subprocess.run(
        [python, "-m", "quantizers", tool, report.absolute()],
        input=pickle.dumps((model.absolute(), output.absolute(), feeds, options)),
        capture_output=True,
        cwd=output.parent,
        env=os.environ | settings,
    )
    if done.returncode == -signal.SIGKILL:
        raise MemoryError(f"{tool} was killed, likely for want of memory")
    if done.returncode:
        last_words = done.stderr.decode().strip().rpartition("\n")[2]
        raise QuantizerError(f"{last_words[:300]} (status {done.returncode})")
    cost = Cost(*json.loads(report.read_text()))
    report.unlink()
    return cost
