"""Every view of a solution with rewrites is true of it."""

import re
import subprocess

import pytest
import uneven
from test_solver import MLIR_OPT, drawn_texts


@pytest.fixture
def solution(daemon):
    uneven.fill(daemon, "r")
    solution = daemon.rpc("solve", run="r")
    assert solution["tensors"]["w"]["rewritten"] and solution["uses"][0]["rewritten"]
    return solution


def test_mlir_says_that_it_is_of_a_solve_without_them(daemon, solution):
    module = daemon.rpc("solve", run="r", format="mlir", goal_db=0)
    assert module.startswith("// Solved without rewrites")
    plain = daemon.rpc("solve", run="r", goal_db=0, rewrites=False)
    assert plain["tensors"]["w"]["type"] in module and "quant.any" not in module
    subprocess.run([MLIR_OPT], input=module, text=True, stdout=subprocess.DEVNULL, check=True)


def test_the_drawing_marks_what_is_rewritten(daemon, solution):
    texts = drawn_texts(daemon.rpc("solve", run="r", format="dot"))
    assert "once its channels are rewritten" in texts
    assert texts[texts.index("w") + 2 :][:2] == [
        "i8<-127:127> per-axis",
        "scales are found once it is rewritten",
    ]


def test_the_table_lists_the_rewrites(daemon, solution, bin_dir):
    command = [bin_dir / "calibrant", "solve", "r", "--addr", daemon.address]
    table = subprocess.check_output(command, text=True)
    assert re.search(r"only with these rewrites.*\nh +1 +unchanged +16 +-\n", table, re.DOTALL)
    assert f"is {solution['predicted']['snr_db']:.1f} dB" in table
    assert table.splitlines()[-1].startswith("The outputs' predicted signal-to-noise ratio is")
    assert "rewrites" not in subprocess.check_output([*command, "--no-rewrites"], text=True)
