"""The example as users run it, and what importing the package does."""

import os
import re
import subprocess
import sys

import pytest
from places import ROOT


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_trains_and_makes_an_int8_model(daemon, tmp_path):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    meeting = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    example = ROOT / "client" / "python" / "examples" / "fashion_ddp.py"
    printed = output_of(*torchrun, *meeting, example, "--epochs", "0.3", cwd=tmp_path)
    exact, quantized = map(float, re.findall(r"([\d.]+)% top-1", printed))
    assert exact > 80
    assert quantized == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize(("given", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_onnx_runtime_is_loaded_without_telemetry_unless_asked(given, seen):
    # It ends before ONNX Runtime loads, so that nothing is ever sent.
    script = """
import os, sys
def stop(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(stop)
import calibrant.onnx
"""
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert output_of(sys.executable, "-c", script, env=env | given).strip() == seen
