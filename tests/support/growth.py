"""A long job whose writers come and go, and what the daemon holds along the way."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

EVERY, RANKS, STAGES = 100, 2, 10


@dataclass
class Footprint:
    steps: int
    writers: int
    resident: int
    file: int
    log: int


def file_bytes(path):
    """With the pages that are still in the log."""
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return database.execute(query).fetchone()[0]


def grow(daemon, build_dir, n_steps, n_tensors, steps_a_writer):
    """Gives a footprint after each tenth of the steps, and solves the run on the way."""
    env = os.environ | {"CALIBRANT_ADDR": daemon.address}
    for end in range(steps_a_writer, n_steps + 1, steps_a_writer):
        numbers = map(str, (end - steps_a_writer, end, EVERY, n_tensors))
        command = [build_dir / "tests/sampler", "long", *numbers]
        ranks = [subprocess.Popen(command, env=env) for _ in range(RANKS)]
        assert [rank.wait() for rank in ranks] == [0] * RANKS
        assert len(daemon.rpc("solve", run="long")["tensors"]) == n_tensors
        if end % (n_steps // STAGES) == 0:
            status = Path(f"/proc/{daemon.process.pid}/status").read_text()
            resident = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) << 10
            sizes = file_bytes(daemon.database), os.path.getsize(f"{daemon.database}-wal")
            yield Footprint(end, end // steps_a_writer * RANKS, resident, *sizes)
    tensors = daemon.rpc("stats", run="long")["tensors"].values()
    assert {tensor["batches"] for tensor in tensors} == {n_steps // EVERY * RANKS}


def assert_level(footprints, factor, *measures):
    """Over the second half. Steady growth would give a factor of 2."""
    half, whole = footprints[STAGES // 2 - 1], footprints[-1]
    for measure in measures:
        assert getattr(whole, measure) <= factor * getattr(half, measure), footprints
