"""The benchmarks' table of goals says what was measured, and no more."""

import os
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).parents[1] / "bench"


def table_after(cache, *statements):
    """Each row's last three cells, by its work."""
    env = {"PATH": os.environ["PATH"], "HOME": str(cache), "PYTHONPATH": str(BENCH)}
    program = "; ".join(["import goals", "goals.commit = lambda: 'abc'", *statements])
    subprocess.run([sys.executable, "-B", "-c", program], env=env, check=True)
    printed = subprocess.check_output([BENCH / "run.sh", "table"], env=env, text=True)
    rows = [line[2:-2].split(" | ") for line in printed.splitlines() if line.startswith("| ")]
    return {row[0]: row[3:] for row in rows[1:]}


def test_nothing_is_met_before_it_is_measured(tmp_path):
    table = table_after(tmp_path)
    assert len(table) == 9
    assert {part for row in table.values() for part in row[1].split("; ")} == {"not measured"}


def test_the_last_ratio_of_each_case_counts(tmp_path):
    table = table_after(
        tmp_path,
        "goals.Goal.NOISE.record('Python', 'a, open', 100)",
        "goals.Goal.NOISE.record('Python', 'a, open', 0.5)",
        "goals.Goal.NOISE.record('Python', 'b, held out', 50)",
        "goals.Goal.LATENCY.record('Python', 'a, open', 2)",
        "goals.Goal.LATENCY.forget('Python', 'a, open')",
        "goals.Goal.LATENCY_FLOAT.record('Python', 'a, open', 0)",
    )
    measured, verdict, basis = table["int8 output noise power"]
    assert (measured, verdict) == ("0.02x to 2x; 0.2x", "MISSED in 1 of 2; met")
    assert basis.startswith("2 models, 1 held out; abc on 2")
    assert table["That model's latency"][:2] == ["-; infx", "not measured; MISSED"]
