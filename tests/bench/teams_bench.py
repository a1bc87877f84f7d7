"""One team's worst beside another's small requests, on SQLite and on two nodes with PostgreSQL.

Usage: teams_bench.py [sqlite|postgres [SECONDS [LOAD...]]]
"""

import contextlib
import itertools
import multiprocessing
import os
import selectors
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Event
from pathlib import Path

import msgpack
from goals import MOST_DELAY_MS, Goal
from measure import BUILD, processor

# isort: split
from caps import cap_memory, memory_of
from keys import secret
from postgres import Postgres
from teams import begin_import, export, fill, histograms, with_teams
from wire import Connection, Daemon, RpcError, wait_until

MIB = 1 << 20
BUDGET_MIB, BEYOND_MIB = 1024, 384
TENSORS, RANKS, RANK_TENSORS = 46_000, 512, 1600
STORES = "sqlite", "postgres"
PAUSE_S = 0.01


def connect(node: Daemon) -> Connection:
    return node.connect(secret("vision"))


def imports(nodes: list[Daemon], file: bytes, stop: Event) -> None:
    with connect(nodes[0]) as client:
        while not stop.is_set():
            with contextlib.suppress(RpcError):
                begin_import(client, "copy", file)
                client.result()
                nodes[0].rpc("delete", run="copy")
            client.rpc("ping")


def bursts(nodes: list[Daemon], _: bytes, stop: Event) -> None:
    """All ranks flush at once. One that is turned away connects again, as the library does."""
    tail = msgpack.packb("summaries") + msgpack.packb(histograms(range(RANK_TENSORS)))

    def flush(step: int, rank: int) -> None:
        keys = {"run": "ranks", "attempt": "a", "step": step, "rank": rank, "ranks": RANKS, "": 0}
        while not stop.is_set():
            with contextlib.suppress(RpcError, OSError), connect(nodes[0]) as client:
                client.socket.sendall(client.pack("observe", keys)[:-2])
                client.socket.sendall(tail)
                client.result()
                return
            time.sleep(1)

    with ThreadPoolExecutor(RANKS) as pool:
        for step in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
            list(pool.map(flush, [step] * RANKS, range(RANKS)))


def solves(nodes: list[Daemon], _: bytes, stop: Event) -> None:
    """Keeps 24 different ones under way, and hangs up on them at the end."""
    with selectors.DefaultSelector() as waiting:
        for number in itertools.count():
            client = connect(nodes[number % len(nodes)])
            client.send("solve", run="large", floor_db=number / 100)
            waiting.register(client.socket, selectors.EVENT_READ)
            while len(waiting.get_map()) == 24 and not stop.is_set():
                for key, _events in waiting.select(0.1):
                    waiting.unregister(key.fileobj).fileobj.close()  # type: ignore[union-attr]
            if stop.is_set():
                return


def readers(nodes: list[Daemon], _: bytes, stop: Event) -> None:
    """Each takes the first chunk of an export, if it gets one, and reads no further."""
    clients = [connect(nodes[i % len(nodes)]) for i in range(32)]
    for client in clients:
        client.send("export", run="large")
    stop.wait()


def insist(load: Callable[..., None], nodes: list[Daemon], file: bytes, stop: Event) -> None:
    os.nice(10)  # these clients stand for other machines
    while not stop.is_set():
        with contextlib.suppress(RpcError, OSError):
            load(nodes, file, stop)
        time.sleep(0.1)


LOADS = {"idle": [], "imports": [imports], "bursts": [bursts], "solves": [solves]}
LOADS |= {"readers": [readers], "all": [imports, bursts, solves, readers]}


def small_requests(node: Daemon, seconds: float) -> list[list[float]]:
    """Milliseconds of writes, of solves and of probes. Any refusal ends the benchmark."""
    times: list[list[float]] = [[], [], []]
    end = time.monotonic() + seconds
    with node.connect(secret("speech")) as client:
        calls = [
            lambda: client.rpc("observe", run="small", ranges={"x": [0, 1]}),
            lambda: client.rpc("solve", run="small"),
            lambda: node.get("/readyz") == node.get("/healthz") == (200, "ok\n"),
        ]
        while time.monotonic() < end:
            for call, own in zip(calls, times, strict=True):
                start = time.perf_counter()
                assert call()
                own.append((time.perf_counter() - start) * 1e3)
            time.sleep(PAUSE_S)
    return times


def p99(times: list[float]) -> float:
    return sorted(times)[int(0.99 * len(times))]


@contextlib.contextmanager
def cluster(store: str) -> Iterator[list[Daemon]]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        databases = [folder / "calibrant.db"]
        if store == "postgres":
            databases = [stack.enter_context(Postgres()).new_url()] * 2
        nodes = []
        for database in databases:
            node = Daemon(BUILD / "bin/calibrantd", database, f"--memory-budget={BUDGET_MIB}MiB")
            nodes.append(with_teams(node, folder).start(stderr=subprocess.DEVNULL))
            stack.callback(node.stop)
            assert node.get("/readyz")[0] == 200
            cap_memory(node, (BUDGET_MIB + BEYOND_MIB) * MIB)
        yield nodes


def answered(nodes: list[Daemon]) -> list[float]:
    series = 'requests_total{{method="{}",code="ok"}}'.format
    return [sum(n.metric(series(m)) for n in nodes) for m in ("delete", "observe", "solve")]


def measure(store: str, seconds: float, names: list[str]) -> None:
    context = multiprocessing.get_context("fork")
    with cluster(store) as nodes:
        with connect(nodes[0]) as client:
            fill(client, "large", TENSORS)
            file = export(client, "large")
        idle = None
        for name in ["idle", *names]:
            stop, before = context.Event(), answered(nodes)
            team = [
                context.Process(target=insist, args=(load, nodes, file, stop))
                for load in LOADS[name]
            ]
            for process in team:
                process.start()
            try:
                times = small_requests(nodes[0], seconds if team else seconds / 3)
                done = [b - a for a, b in zip(before, answered(nodes), strict=True)]
            finally:
                stop.set()
                for process in team:
                    process.join(1)
                    process.kill()
            wait_until(lambda: not any(node.metric("memory_used_bytes") for node in nodes))
            idle = idle or times
            n = len(times[0])
            gap = max(p99(own) - p99(quiet) for own, quiet in zip(times[:2], idle, strict=False))
            peak = max(memory_of(node, "VmHWM") for node in nodes) // MIB
            if team:
                Goal.TEAMS.record("Python", f"{store}, {name}", MOST_DELAY_MS / max(gap, 0.1))
            holds = gap <= MOST_DELAY_MS and peak <= BUDGET_MIB + BEYOND_MIB
            figures = [f"{p99(own):.0f} ({max(own):.0f})" for own in times]
            heavy = f"{done[0]:.0f}, {done[1] - n:.0f}, {done[2] - n:.0f}"
            cells = [store, name, n, *figures, peak, heavy, "yes" if holds else "NO"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    print(f"\nA small team beside a heavy one ({processor()}): p99 and worst, in ms\n")
    print("| Store | Load | Rounds | Write | Solve | Probes | Peak, MiB |", end=" ")
    print("Heavy imports, batches, solves | Goal met |\n" + "|---" * 9 + "|")
    for each in sys.argv[1:2] or STORES:
        measure(each, float(sys.argv[2]) if sys.argv[2:] else 12, sys.argv[3:] or list(LOADS)[1:])
