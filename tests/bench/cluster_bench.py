"""What a batch costs a node and its PostgreSQL, in processor time and in write-ahead log."""

import contextlib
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
    for _ in range(100):
        # A child that ends meanwhile moves its time to the parent, which must be read again.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            children = children_of(pid)
            stats = [Path(f"/proc/{each}/stat").read_text() for each in (pid, *children)]
            ticks = (map(int, stat.rpartition(")")[2].split()[11:15]) for stat in stats)
            return sum(map(sum, ticks)) / os.sysconf("SC_CLK_TCK")
    raise ProcessLookupError(pid)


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
