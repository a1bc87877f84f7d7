"""5,000 connections write at once, while another measures how long `stats` takes."""

import statistics
import tempfile
from pathlib import Path

from caps import memory_of
from crowd import RANKS, TENSORS, write_at_once
from places import BIN, BUILD
from wire import Daemon

CONNECTIONS = 5000
SECONDS = 20


def main():
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        daemon = Daemon(BIN / "calibrantd", Path(folder) / "soak.db").start()
        try:
            batches, times = write_at_once(daemon, CONNECTIONS, SECONDS)
            peak = memory_of(daemon, "VmHWM")
        finally:
            status = daemon.stop()
    assert status == 0
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    print(f"{CONNECTIONS} connections, {RANKS} a run, {TENSORS} ranges a batch")
    print(f"{sum(batches)} batches in about {SECONDS} s, each counted once")
    print(f"batches of one connection: {min(batches)} to {max(batches)}")
    print(
        f"{len(times)} queries: p50 {cuts[49] * 1e3:.1f} ms, p99 {cuts[98] * 1e3:.1f} ms,", end=" "
    )
    print(f"slowest {max(times) * 1e3:.1f} ms")
    print(f"peak memory of the daemon: {peak >> 20} MiB")


if __name__ == "__main__":
    main()
