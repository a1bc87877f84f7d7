"""Every view of a language model's solution names its formats."""

import re
import subprocess

import pytest
from test_solver import MLIR_OPT, drawn_texts

GRAPH = {
    "inputs": ["x"],
    "tensors": {
        "x": {"range": [-3, 3]},
        "small": {"shape": [64, 8], "range": [-1, 1]},
        "large": {"shape": [64, 24], "range": [-1, 1]},
    },
    "ops": [
        {"op": "MatMul", "inputs": ["x", w], "outputs": [f"{w}.y"]} for w in ("small", "large")
    ],
}


@pytest.fixture
def command(daemon, bin_dir):
    daemon.rpc("graph", run="r", graph=GRAPH)
    program = bin_dir / "calibrant"
    return lambda line: subprocess.check_output(
        [program, *line.split(), "--addr", daemon.address], text=True
    )


def test_a_budget_is_solved_and_saved_by_the_command(command):
    table = command("solve r --target q4_0 --bits-per-weight 4.8 --save v1")
    assert re.search(r"large +sub-channel +iq4_nl\n.*small +sub-channel +q5_0\n", table, re.DOTALL)
    assert "take 4.75 bits each" in table
    assert command("solution r v1") == table
    assert "The budget's bits" in command("explain r small --target q4_0 --bits-per-weight 4.8")


def test_the_drawing_and_mlir(command):
    assert "fp8 dynamic" in drawn_texts(command("solve r --target fp8 --format dot"))
    module = command("solve r --target w4a16 --format mlir")
    assert "tensor<64x8x!quant.any<i4:f32>>" in module
    subprocess.run([MLIR_OPT], input=module, text=True, stdout=subprocess.DEVNULL, check=True)
