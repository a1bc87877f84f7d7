"""The package as users install it, and the example as they run it."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from places import ROOT


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
def test_a_wheel_gives_the_package_and_both_programs(tmp_path):
    pip = sys.executable, "-m", "pip", "--disable-pip-version-check"
    # Without optimization, which would only make the test slow.
    unoptimized = "--config-settings=cmake.define.CMAKE_C_FLAGS_RELEASE=-O0"
    output_of(*pip, "wheel", "--no-deps", "--no-build-isolation", unoptimized, ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("calibrant-*-cp311-abi3-*.whl")
    assert {"calibrant/py.typed", "calibrant/_native.pyi"} < set(zipfile.ZipFile(wheel).namelist())

    prefix = tmp_path / "installed"
    output_of(*pip, "install", "--no-deps", "--ignore-installed", "--prefix", prefix, wheel)
    (site,) = prefix.glob("lib*/python*/site-packages")
    script = (
        "import calibrant, sys; run = calibrant.connect().run('r'); run.observe('x', [0, 2.55]);"
        "print(calibrant.__file__, run.solve(method='minmax')['tensors']['x']['type']);"
        "assert not {'torch', 'onnx', 'calibrant._blas'} & sys.modules.keys();"
        "calibrant._native.Inputs(1, gram=True);"
        "[daemon.terminate() for daemon in calibrant._local._started]"
    )
    env = os.environ | {"PYTHONPATH": str(site), "CALIBRANT_ADDR": "", "CALIBRANT_DB": "runs.db"}
    printed = output_of(sys.executable, "-c", script, cwd=tmp_path, env=env)
    assert printed == f"{site}/calibrant/__init__.py !quant.uniform<i8:f32, 1.000000e-02:-128>\n"
    for program in "calibrant", "calibrantd":
        assert wheel.name.split("-")[1] in output_of(prefix / "bin" / program, "--version")

    command = prefix / "bin" / "calibrant-onnx", "--help"
    assert "quantize" in output_of(*command, env=env)
    # -S hides the environment's packages, as if the extra had not been asked for.
    (site / "numpy").symlink_to(Path(np.__file__).parent)
    bare = subprocess.run([sys.executable, "-S", *command], env=env, capture_output=True, text=True)
    assert bare.returncode == 1
    assert re.fullmatch(r"calibrant-onnx: No module named 'onnx'.*\[onnx\]'\n", bare.stderr)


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
