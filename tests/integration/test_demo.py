"""deploy/demo.sh, from training to integer accuracy, and what it leaves behind."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from places import ROOT

DEMO = ROOT / "deploy/demo.sh"


def running_in_group(group):
    """Zombies are left out: an orphan is one until init gets round to it."""
    names = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = path.read_text().rpartition(")")
            state, _, its_group = rest.split()[:3]
            if int(its_group) == group and state not in "ZX":
                names.append(name.partition("(")[2])
    return names


@pytest.fixture
def demo(bin_dir, tmp_path):
    env = {**os.environ, "CALIBRANT_BUILD": str(bin_dir.resolve().parent), "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [DEMO],
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell cannot trap a signal that it inherits ignored, as background jobs do.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        yield process
        if running_in_group(process.pid):
            os.killpg(process.pid, signal.SIGKILL)


def test_integer_accuracy_is_within_half_a_point_of_float(demo, tmp_path):
    printed, _ = demo.communicate()
    assert demo.returncode == 0, printed
    accuracy = {kind: float(n) for kind, n in re.findall(r"(\w+) accuracy: +([\d.]+)%", printed)}
    assert accuracy["float"] > 84
    assert abs(accuracy["integer"] - accuracy["float"]) <= 0.5
    assert re.search(r"fc1.weight +!quant.uniform<i8", printed)
    assert running_in_group(demo.pid) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["^C", "kill"]
)
def test_an_interrupted_demo_leaves_nothing(demo, tmp_path, send, number):
    next(line for line in demo.stdout if "epoch 1" in line)
    assert "calibrantd" in running_in_group(demo.pid)
    send(demo.pid, number)
    printed, _ = demo.communicate()
    assert demo.returncode == 128 + number
    assert "accuracy" not in printed
    assert list(tmp_path.iterdir()) == []
    # The kernel ends the workers after their parent, so they may still be on their way out.
    while running_in_group(demo.pid):
        time.sleep(0.01)
