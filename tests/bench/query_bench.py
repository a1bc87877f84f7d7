"""How long a query takes: by the run's size, by the interface, and by the store."""

import ctypes
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import numpy as np
from measure import BUILD, processor

sys.path.append(str(BUILD / "python"))
import calibrant
from keys import make_certificate, trusting
from postgres import Postgres
from wire import Connection, Daemon

STEPS, RUNS, CHANNELS = 3, 5000, 50_000
ROUNDS, FEWEST_ROUNDS, CELL_SECONDS = 25, 3, 0.25


class Query(NamedTuple):
    method: str
    params: dict[str, Any]
    words: list[str] | None  # of the command, if it has this query
    is_fresh: bool = False  # a write comes before it, so that no answer is recalled


Ask = Callable[[Query], object]


def late_among(n_tensors: int) -> str:
    """Late names take longest to find, but the very last may lie in a small record."""
    return f"layers.{n_tensors * 9 // 10}.out"


def queries(run: str, n_tensors: int) -> dict[str, Query]:
    tensor = late_among(n_tensors)
    one = {"run": run, "tensor": tensor}
    return {
        "`stats`": Query("stats", {"run": run}, ["stats", run]),
        "of one": Query("stats", {"run": run, "tensors": [tensor]}, ["stats", run, tensor]),
        "`history`": Query("history", one, None),
        "`solve`": Query("solve", {"run": run}, ["solve", run], is_fresh=True),
        "again": Query("solve", {"run": run}, ["solve", run]),
        "`explain`": Query("explain", one, ["explain", run, tensor], is_fresh=True),
    }


def median_ms(call: Callable[[], object], prepare: Callable[[], object] = lambda: None) -> float:
    times: list[float] = []
    while len(times) < FEWEST_ROUNDS or (len(times) < ROUNDS and sum(times) < CELL_SECONDS):
        prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def figure(ms: float) -> str:
    return f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title} (ms; {processor()})\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_times(label: str, daemon: Daemon, ask: Ask, asked: dict[str, Query]) -> None:
    def cell(query: Query) -> str:
        if ask(query) is NotImplemented:
            return ""
        write = partial(daemon.rpc, "observe", run=query.params.get("run"), ranges={"new": [0, 1]})
        call = partial(ask, query)
        return figure(median_ms(call, write) if query.is_fresh else median_ms(call))

    print_row(label, *map(cell, asked.values()))


def send_histograms(daemon: Daemon, run: str, n_tensors: int, steps: range) -> None:
    numbers = map(str, (steps.start, steps.stop, steps.step, n_tensors))
    command = [BUILD / "tests/sampler", run, *numbers]
    subprocess.run(command, env={"CALIBRANT_ADDR": daemon.address}, check=True)


def send_wide_layer(daemon: Daemon, run: str) -> None:
    values = np.random.default_rng(0).standard_normal((CHANNELS, 16), np.float32)
    weight = late_among(3)
    gemm = {"op": "Gemm", "inputs": ["x", weight], "outputs": ["y"], "attrs": {"transB": 1}}
    with calibrant.connect(daemon.address) as client, client.run(run) as writer:
        writer.set_graph({"inputs": ["x"], "tensors": {weight: {}}, "ops": [gemm]})
        for step in range(STEPS):
            writer.observe(weight, values, step, axis=0, weight=True)
            writer.observe("x", values[step], step)
            writer.observe("y", values @ values[step], step)


def send_chain(daemon: Daemon, run: str, n_tensors: int) -> None:
    names = [f"layers.{i}.out" for i in range(n_tensors)]
    ops = [{"op": "Add", "inputs": [x, x], "outputs": [y]} for x, y in pairwise(names)]
    daemon.rpc("graph", run=run, graph={"inputs": names[:1], "ops": ops})
    send_histograms(daemon, run, n_tensors, range(STEPS))


def send_small_runs(daemon: Daemon) -> None:
    with daemon.connect() as connection:
        for first in range(0, RUNS, 500):
            names = [f"sweep/{i}" for i in range(first, first + 500)]
            connection.pipeline("observe", [{"run": n, "ranges": {"x": [0, 1]}} for n in names])


def answer_bytes(connection: Connection, query: Query) -> bytes:
    """The reply, undecoded: its end is found, and no value is built."""
    connection.send(query.method, **query.params)
    blocks = []
    while True:
        blocks.append(connection.socket.recv(1 << 20))
        connection.unpacker.feed(blocks[-1])
        try:
            connection.unpacker.skip()
        except msgpack.OutOfData:
            continue
        assert error_in(blocks[0]) is None, error_in(blocks[0])
        return b"".join(blocks)


def error_in(reply: bytes) -> object:
    unpacker = msgpack.Unpacker()
    unpacker.feed(reply[:4096])
    unpacker.read_array_header()
    return [unpacker.unpack() for _ in range(3)][-1]


def http_bytes(link: Any, query: Query) -> bytes:
    link.request("POST", f"/api/{query.method}", json.dumps(query.params).encode())
    response = link.getresponse()
    body: bytes = response.read()
    assert response.status == 200, body
    return body


def command(daemon: Daemon, form: str, query: Query) -> object:
    if not query.words:
        return NotImplemented
    words = [*query.words, "--format", form, "--addr", daemon.address]
    return subprocess.run([BUILD / "bin/calibrant", *words], stdout=subprocess.DEVNULL, check=True)


def c_library(daemon: Daemon, run: str) -> Ask:
    """The typed calls where there are any, and otherwise the one that gives JSON."""
    lib, libc = ctypes.CDLL(str(BUILD / "lib/libcalibrant.so")), ctypes.CDLL(None)
    client, handle, out = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    options = (ctypes.c_char_p * 8)(daemon.address.encode())  # its other members are zero
    summary = ctypes.create_string_buffer(256)
    assert not lib.cal_client_open(options, ctypes.byref(client), None)
    assert not lib.cal_run_open(client, run.encode(), None, ctypes.byref(handle), None)

    def ask(query: Query) -> None:
        if query.method == "solve":
            assert not lib.cal_run_solve(handle, None, ctypes.byref(out), None)
            lib.cal_solution_free(out)
        elif "tensors" in query.params:
            assert not lib.cal_run_stats(handle, query.params["tensors"][0].encode(), summary, None)
            lib.cal_summary_fini(summary)
        else:
            texts = query.method.encode(), json.dumps(query.params).encode()
            assert not lib.cal_client_call(client, *texts, ctypes.byref(out), None)
            libc.free(out)

    return ask


def floor_ms(answer: bytes, decode: Callable[[bytes], object]) -> float:
    """A thread that has the answer ready sends it over loopback, and this one decodes it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        near = socket.create_connection(listener.getsockname())
        far = listener.accept()[0]

        def serve() -> None:
            while far.recv(1):
                far.sendall(answer)

        def ask() -> None:
            near.send(b"?")
            decode(near.recv(len(answer), socket.MSG_WAITALL))

        pool.submit(serve)
        with near:
            return median_ms(ask)


def print_floor(label: str, answers: list[bytes], decode: Callable[[bytes], object]) -> None:
    print_row(f"*Floor: {label}*", *(figure(floor_ms(answer, decode)) for answer in answers))


def by_size(daemon: Daemon) -> None:
    for n in 100, 100_000:
        send_histograms(daemon, f"{n:,} tensors", n, range(STEPS))
    for steps in range(0, 999_000, 1000), range(999_000, 1_000_000, 4):
        send_histograms(daemon, "100 tensors, 1,000,000 steps", 100, steps)
    send_chain(daemon, "10,000 tensors in a graph", 10_000)
    send_wide_layer(daemon, f"{CHANNELS:,} channels")
    print_heading("Queries on the wire, by the run", "Run", *queries("", 1))
    with daemon.connect() as connection:
        runs = connection.rpc("runs")["runs"]
        for run in sorted(runs, key=lambda run: (run["tensors"], run["steps"])):
            asked = queries(run["name"], run["tensors"])
            print_times(run["name"], daemon, partial(answer_bytes, connection), asked)


def beside_long_queries(daemon: Daemon) -> None:
    small, large = (queries(f"{n:,} tensors", n)["`stats`"] for n in (100, 100_000))
    with ExitStack() as stack:
        connection, *others = (stack.enter_context(daemon.connect()) for _ in range(9))
        for other in others:
            other.send(large.method, **large.params)
        start = time.perf_counter()
        answer_bytes(connection, small)
        ms = figure(1e3 * (time.perf_counter() - start))
        for other in others:
            other.socket.recv(1)
    print(f"\nBehind {len(others)} `stats` of 100,000 tensors, that of 100 takes {ms} ms.")


def print_memory(daemon: Daemon) -> None:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text().split()
    peak, now = (int(status[status.index(key) + 1]) >> 10 for key in ("VmHWM:", "VmRSS:"))
    print(f"\nThe daemon's memory peaked at {peak:,} MiB, and is {now:,} MiB afterwards.")


def by_interface(daemon: Daemon, run: str, asked: dict[str, Query]) -> None:
    print_heading(f"Queries on {run}, among {RUNS:,} runs", "Through", *asked)
    with daemon.connect() as connection, calibrant.connect(daemon.address) as client:
        wire = partial(answer_bytes, connection)
        packed = list(map(wire, asked.values()))
        print_times("The wire", daemon, wire, asked)
        print_floor("send the bytes", packed, len)
        print_times("C", daemon, c_library(daemon, run), asked)
        print_times("Python", daemon, lambda q: client.call(q.method, **q.params), asked)
        print_floor("send, `msgpack.unpackb`", packed, msgpack.unpackb)
    print_times("HTTP", daemon, partial(http_bytes, daemon.http()), asked)
    encode = [partial(json.dumps, msgpack.unpackb(answer)) for answer in packed]
    print_row("*Python's `json.dumps` alone*", *(figure(median_ms(call)) for call in encode))
    for form in "table", "json":
        print_times(f"The command, `{form}`", daemon, partial(command, daemon, form), asked)
    ours, bare = (
        figure(median_ms(partial(subprocess.run, words, stdout=subprocess.DEVNULL)))
        for words in ([BUILD / "bin/calibrant", "--version"], ["true"])
    )
    print(f"\nThe command starts and ends in {ours} ms, and `true` in {bare} ms.")


def print_store(label: str, daemon: Daemon, asked: dict[str, Query]) -> None:
    with daemon.connect() as connection:
        print_times(f"{label}, the wire", daemon, partial(answer_bytes, connection), asked)
    print_times(f"{label}, HTTP", daemon, partial(http_bytes, daemon.http()), asked)


@contextmanager
def running(database: object, *flags: object) -> Iterator[Daemon]:
    daemon = Daemon(BUILD / "bin/calibrantd", database, *flags).start(stderr=subprocess.DEVNULL)
    try:
        yield daemon
    finally:
        daemon.stop()


def main(folder: Path) -> None:
    run = "10,000 tensors"
    asked = {"`runs`": Query("runs", {}, ["runs"])} | queries(run, 10_000)
    with running(folder / "bench.db") as daemon:
        send_histograms(daemon, run, 10_000, range(STEPS))
        by_size(daemon)
        print_memory(daemon)
        beside_long_queries(daemon)
        send_small_runs(daemon)
        by_interface(daemon, run, asked)
    print_heading("The same with TLS, and on PostgreSQL", "Daemon", *asked)
    certificate, key = make_certificate(folder, "bench")
    with running(folder / "bench.db", "--tls-cert", certificate, "--tls-key", key) as daemon:
        daemon.tls = trusting(certificate)
        print_store("TLS", daemon, asked)
    with Postgres() as postgres, running(postgres.new_url()) as daemon:
        send_histograms(daemon, run, 10_000, range(STEPS))
        send_small_runs(daemon)
        print_store("PostgreSQL", daemon, asked)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
