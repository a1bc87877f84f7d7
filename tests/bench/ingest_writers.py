"""Writers for the ingest benchmark. Each kind gives what it had acknowledged a second."""

import itertools
import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from multiprocessing.synchronize import Barrier
from pathlib import Path

import msgpack
import numpy as np
from measure import BUILD
from wire import Daemon

sys.path.insert(0, str(BUILD / "python"))
import calibrant

SECONDS = 0.6


@dataclass(frozen=True)
class Load:
    """The arguments of ingest.c, and how many tensors the run has beforehand."""

    form: str = "ranges"
    writers: int = 16
    depth: int = 1
    tensors: int = 1000
    runs: int = 1
    step: int = 0
    run_tensors: int = 0

    @property
    def names(self) -> list[str]:
        return [f"layers.{i}.output" for i in range(self.tensors)]

    def ranges(self, seed: int) -> np.ndarray:
        ends = np.random.default_rng(seed).random((self.tensors, 2), np.float32)
        return ends * np.float32([-2, 2])


def prepare_run(load: Load, address: str) -> None:
    """Gives the run its other tensors, and something in each bucket of its earlier steps."""
    with calibrant.connect(address) as client:
        run, whole = client.run("run0"), replace(load, tensors=load.run_tensors)
        run.add_ranges(whole.names[::-1], whole.ranges(0), 0)
        for back in sorted({int(1.02**k) for k in range(700)}, reverse=True):
            if back <= load.step:
                run.add_ranges(load.names, load.ranges(back), load.step - back)


def fill_log(address: str) -> None:
    """As in a daemon that has run a while. A sync takes twice as long while SQLite's log grows."""
    summary = calibrant.Summary(axis=0, histogram=False)
    summary.add(np.ones(50_000, np.float32))
    with calibrant.connect(address) as client, client.run("earlier") as run:
        for _ in range(40):
            run.add("x", summary)
            run.flush()


def run_ingest(load: Load, address: str) -> float:
    numbers = SECONDS, load.writers, load.depth, load.tensors, load.runs, load.step
    command = [BUILD / "tests/ingest", load.form, address, *map(str, numbers)]
    return float(subprocess.check_output(command))


def from_c(load: Load, daemon: Daemon) -> float:
    return run_ingest(load, daemon.address)


def adder(run: calibrant.Run, load: Load, seed: int) -> Callable[[int], None]:
    """What a job calls at each step."""
    names = load.names
    variants = [load.ranges(16 * seed + i) for i in range(16 if load.tensors <= 1000 else 4)]
    if load.form == "ranges":
        return lambda step: run.add_ranges(names, variants[step % len(variants)], step)
    summaries = [calibrant.Summary(axis=0, histogram=False) for _ in variants]
    for summary, ranges in zip(summaries, variants, strict=True):
        summary.add(ranges)
    return lambda step: run.add(names[0], summaries[step % len(summaries)], step)


def write(load: Load, address: str, index: int, ready: Barrier) -> None:
    with calibrant.connect(address) as client:
        run = client.run(f"run{index % load.runs}")
        add, steps = adder(run, load, index), itertools.count(load.step)
        add(next(steps))
        run.flush()
        ready.wait()
        end = time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            for _ in range(load.depth):
                add(next(steps))
            run.flush()
        ready.wait()


def count_batches(daemon: Daemon) -> int:
    return sum(run["batches"] for run in daemon.rpc("runs")["runs"])


def from_python(load: Load, daemon: Daemon) -> float:
    """A process for each writer, as the ranks of a job are."""
    fork = multiprocessing.get_context("fork")
    ready, n_before = fork.Barrier(load.writers + 1, timeout=60), count_batches(daemon)
    writers = [
        fork.Process(target=write, args=(load, daemon.address, index, ready))
        for index in range(load.writers)
    ]
    for writer in writers:
        writer.start()
    ready.wait()
    start = time.perf_counter()
    ready.wait()
    elapsed = time.perf_counter() - start
    for writer in writers:
        writer.join()
    assert not any(writer.exitcode for writer in writers)
    # What the library merged before it sent it does not count, nor do the first batches.
    return (count_batches(daemon) - n_before - load.writers) * load.tensors / elapsed


def from_sockets(load: Load, daemon: Daemon) -> float:
    """The simple form. All of a message but its few numbers is encoded beforehand."""
    ranges = msgpack.packb(dict(zip(load.names, load.ranges(0).tolist(), strict=True)))
    with ExitStack() as stack:
        links = {
            secrets.token_hex(16): stack.enter_context(daemon.connect())
            for _ in range(load.writers)
        }
        start = time.perf_counter()
        for seq in itertools.count(1):
            for writer, link in links.items():
                if seq > 1:
                    assert link.result() == {"status": "stored"}
                params = {"run": "run0", "writer": writer, "seq": seq, "step": seq, "ranges": None}
                link.socket.sendall(link.pack("observe", params)[:-1] + ranges)
            if time.perf_counter() > start + SECONDS:
                break
        assert all(link.result() == {"status": "stored"} for link in links.values())
        return seq * load.writers * load.tensors / (time.perf_counter() - start)


def from_commands(load: Load, daemon: Daemon) -> float:
    """`calibrant observe`, on a file of 1,024 values."""

    def repeat(path: Path) -> int:
        command = [BUILD / "bin/calibrant", "observe", "run0", "x", path, "--attempt", "a"]
        command += ["--addr", daemon.address]
        n = 0
        while time.perf_counter() < start + SECONDS:
            os.waitpid(os.posix_spawn(command[0], [*command, "--step", str(n)], os.environ), 0)
            n += 1
        return n

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(load.writers) as pool:
        path = Path(folder) / "x.npy"
        np.save(path, np.random.default_rng(0).standard_normal(1024, np.float32))
        start = time.perf_counter()
        n = sum(pool.map(repeat, [path] * load.writers))
        elapsed = time.perf_counter() - start
    assert daemon.rpc("stats", run="run0")["tensors"]["x"]["batches"] == n
    return n / elapsed
