"""Durable ingest: ranges beside Redis with a sync at each write, and then every other way in."""

import itertools
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from goals import Goal
from ingest_writers import (
    Load,
    fill_log,
    from_c,
    from_commands,
    from_python,
    from_sockets,
    prepare_run,
    run_ingest,
)
from keys import make_certificate, trusting
from measure import BUILD, Table, processor
from postgres import Postgres
from wire import Daemon

ROUNDS = 3

Writers = Callable[[Load, Daemon], float]

SIXTEEN_WRITERS = {
    "1,000 tensors, 1 in flight": Load(),
    "1,000 tensors, 4 in flight": Load(depth=4),
    "1,000 tensors, 16 in flight": Load(depth=16),
    "1,000 tensors, 64 in flight": Load(depth=64),
    "1,000 tensors, from step 1,000,000": Load(step=1_000_000),
    "1,000 tensors, 16 runs": Load(runs=16),
    "100,000 tensors": Load(tensors=100_000),
    "50,000 channels": Load("channels", tensors=50_000),
    "1 tensor": Load(tensors=1),
    "1 tensor of a run's 100,000": Load(tensors=1, run_tensors=100_000),
}
OTHER_CROWDS = {
    "1 writer": Load(writers=1),
    "256 writers": Load(writers=256),
    "256 writers, 256 runs": Load(writers=256, runs=256),
}
# What is counted, and in what unit.
WAYS: dict[str, tuple[Writers, Load, float]] = {
    "Packed ranges, M/s": (from_c, Load(), 1e6),
    "Named ranges, M/s": (from_sockets, Load(), 1e6),
    "Packed histograms, 200 a batch, K/s": (from_c, Load("histograms", tensors=200), 1e3),
    "Packed channels, 50,000 a batch, M/s": (from_c, Load("channels", tensors=50_000), 1e6),
    "Batches of one range, K/s": (from_c, Load(tensors=1), 1e3),
    "`calibrant observe`, a second": (from_commands, Load(writers=4), 1),
}


@contextmanager
def new_folder() -> Iterator[Path]:
    """On the build's disk, since /tmp may be memory."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        yield Path(folder)


def ours(writers: Writers, load: Load, server: Postgres | None = None, tls: bool = False) -> float:
    with ExitStack() as stack:
        folder = stack.enter_context(new_folder())
        daemon = Daemon(BUILD / "bin/calibrantd", server.new_url() if server else folder / "db")
        if tls:
            certificate, key = make_certificate(folder, "bench")
            daemon.command += ["--tls-cert", certificate, "--tls-key", key]
            daemon.tls = trusting(certificate)
            stack.enter_context(mock.patch.dict(os.environ, CALIBRANT_TLS_CA=str(certificate)))
        stack.callback(daemon.start(stderr=subprocess.DEVNULL).stop)
        if not server:
            fill_log(daemon.address)
        prepare_run(load, daemon.address)
        return writers(load, daemon)


def redis(load: Load) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    command += ["--databases", str(load.runs), "--appendonly", "yes", "--appendfsync", "always"]
    with (
        new_folder() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            next(line for line in server.stdout if "Ready to accept" in line)
            return run_ingest(replace(load, form="redis"), f"127.0.0.1:{port}")
        finally:
            server.terminate()


def race(load: Load, *kinds: Writers) -> list[float]:
    """The median rate of each kind and of Redis, in millions. They take turns."""
    n_rounds = ROUNDS if load.tensors <= 1000 else 1  # Redis needs seconds for one large batch each
    rounds = [[*(ours(kind, load) for kind in kinds), redis(load)] for _ in range(n_rounds)]
    return [statistics.median(rates) / 1e6 for rates in zip(*rounds, strict=True)]


def sync_seconds() -> float:
    """What the disk takes to make one overwritten page durable."""
    times = []
    with new_folder() as folder, (folder / "file").open("wb", buffering=0) as file:
        for _ in range(200):
            start = time.perf_counter()
            os.pwrite(file.fileno(), bytes(4096), 0)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def beside_redis() -> None:
    table = Table(f"Ingest, where a sync takes {sync_seconds() * 1e6:.0f} us", "M ranges/s")
    for case, load in SIXTEEN_WRITERS.items():
        c, python, peer = race(load, from_c, from_python)
        table.beside(Goal.INGEST, "C", case, c, peer)
        table.beside(Goal.INGEST, "Python", case, python, peer)
    for case, load in OTHER_CROWDS.items():
        table.row("Durable ingest", f"{case}, C", Goal.INGEST.peer, *race(load, from_c))


def every_way(server: Postgres) -> None:
    print(f"\nEach way in, one batch in flight for each writer ({processor()})\n")
    print("| Way | SQLite | with TLS | PostgreSQL | with TLS |\n|---|---|---|---|---|")
    for way, (writers, load, unit) in WAYS.items():
        setups = itertools.product((None, server), (False, True))
        rates = [ours(writers, load, *setup) / unit for setup in setups]
        print("|", " | ".join([way, *(f"{rate:.3g}" for rate in rates)]), "|", flush=True)


if __name__ == "__main__":
    beside_redis()
    with Postgres() as postgres:
        every_way(postgres)
