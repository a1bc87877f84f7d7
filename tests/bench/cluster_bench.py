"""What a batch costs a node and its PostgreSQL, in processor time and in write-ahead log."""

import os
import subprocess
from pathlib import Path

from measure import BUILD, processor
from postgres import Postgres, children_of
from wire import Daemon

BATCHES = 1920
# Histograms in a batch, runs, and ranks in each.
CASES = [(20, 1, 1), (200, 1, 1), (200, 16, 1), (200, 1, 16)]


def seconds_used(pid: int) -> float:
    """By a process and all its children, living or ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(seconds_used, children_of(pid)))


def meters(node: Daemon, server: Postgres) -> list[float]:
    server.sql("VACUUM", "CHECKPOINT")  # so that the work they would do later is counted
    log_bytes = float(server.sql("SELECT pg_current_wal_lsn() - '0/0'"))
    return [seconds_used(node.process.pid), seconds_used(server.process.pid), log_bytes]


def cost(server: Postgres, n_tensors: int, n_runs: int, n_ranks: int) -> list[float]:
    node = Daemon(BUILD / "bin/calibrantd", server.new_url()).start(stderr=subprocess.DEVNULL)
    env = os.environ | {"CALIBRANT_ADDR": node.address}
    numbers = [str(n) for n in (0, 100 * BATCHES // (n_runs * n_ranks), 100, n_tensors)]
    try:
        before = meters(node, server)
        writers = [
            subprocess.Popen([BUILD / "tests/sampler", f"run{i % n_runs}", *numbers], env=env)
            for i in range(n_runs * n_ranks)
        ]
        assert not any([writer.wait() for writer in writers])  # noqa: C419 (wait for all)
        return [(b - a) / BATCHES for a, b in zip(before, meters(node, server), strict=True)]
    finally:
        node.stop()


with Postgres() as postgres:
    print(f"\nA batch on PostgreSQL {postgres.sql('SHOW server_version')} ({processor()})\n")
    print("| Histograms | Runs | Ranks in each | Node, ms | Database, ms | Log, KiB |")
    print("|---|---|---|---|---|---|")
    for case in CASES:
        node_s, database_s, log = cost(postgres, *case)
        figures = [*case, f"{node_s * 1e3:.2f}", f"{database_s * 1e3:.2f}", f"{log / 1024:.0f}"]
        print("|", " | ".join(map(str, figures)), "|", flush=True)
