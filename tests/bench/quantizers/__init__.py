"""Runs a quantizer, calibrant or a peer, in a fresh process on one thread.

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

from goals import CACHE
from measure import BUILD

HERE = Path(__file__).parent
VERSIONS = {"nncf": "3.4.0", "aimet": "2.42.0"}
LLM_VERSIONS = {"llmcompressor": "0.15.0", "auto_round": "0.16.1"}


class Cost(NamedTuple):
    """CPU time without the imports, and the peak memory of the whole process."""

    seconds: float
    mib: float
    said: dict[str, Any] | None


class QuantizerError(Exception):
    pass


def _laid_over(name: str, *installs: list[Any]) -> Path:
    """The Python of an environment that is laid over this one, with these pip installs."""
    folder = CACHE / name
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "beneath.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    pip = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    for wanted in installs:
        subprocess.run([*pip, "--no-warn-conflicts", *wanted], check=True)
    return python


@functools.cache
def peers_python() -> Path:
    """NNCF wants an older NumPy."""
    nncf = [f"nncf=={VERSIONS['nncf']}", "-r", HERE / "requirements.txt"]
    return _laid_over("python-peers", nncf, ["--no-deps", f"aimet-onnx=={VERSIONS['aimet']}"])


@functools.cache
def llm_peers_python() -> Path:
    """llm-compressor wants an older Transformers."""
    return _laid_over("python-llm-peers", [f"{tool}=={v}" for tool, v in LLM_VERSIONS.items()])


def quantize(tool: str, model: Path, output: Path, feeds: list[Any], **options: Any) -> Cost:
    python = peers_python() if tool.partition("_")[0] in VERSIONS else sys.executable
    python = llm_peers_python() if tool in LLM_VERSIONS else python
    report = output.with_suffix(".cost")
    settings = {
        "NNCF_CI": "1",  # no telemetry
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(
            map(str, (HERE.parent, HERE.parents[1] / "support", BUILD / "python"))
        ),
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
