"""How a solve's processor time and memory grow with the graph, by daemon and from a file."""

import json
import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
from measure import BUILD, processor

Graph = dict[str, Any]
SIZES = (1_000, 10_000, 100_000, 1_000_000)


def graph_of(n_ranges: int, ops: list[tuple[str, list[int], int]]) -> Graph:
    return {
        "tensors": {f"t{i}": {"range": [-1 - i % 7 / 8, 1 + i % 97 / 64]} for i in range(n_ranges)},
        "ops": [
            {"op": kind, "inputs": [f"t{i}" for i in inputs], "outputs": [f"t{result}"]}
            for kind, inputs, result in ops
        ],
    }


def chain(anchors: int) -> Graph:
    """Each tensor has a type of its own."""
    n = anchors // 2
    return graph_of(n + 1, [("Gelu", [i], i + 1) for i in range(n)])


def tied_chain(anchors: int) -> Graph:
    n = anchors // 2
    return graph_of(n + 1, [("Reshape", [i], i + 1) for i in range(n)])


def one_concat(anchors: int) -> Graph:
    n = anchors // 2
    return graph_of(n, [("Concat", list(range(n)), n)])


def failing_cluster(anchors: int) -> Graph:
    """One member wipes out the others, so that the cluster tries each candidate and breaks up."""
    n = anchors // 4
    graph = graph_of(n + 1, [("Max", [n + i if i else 0, i + 1], n + i + 1) for i in range(n)])
    graph["tensors"]["t0"]["range"] = [0, 1e7]
    return graph


def processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def call(connection: socket.socket, pid: int, method: str, **params: object) -> float:
    """The processor time that the daemon takes to answer."""
    start = processor_seconds(pid)
    connection.sendall(msgpack.packb([0, 1, method, [params]]))
    first = connection.recv(1 << 20)
    assert first[3] == 0xC0, first[:300]
    unpacker = msgpack.Unpacker(max_buffer_size=1 << 30)
    unpacker.feed(first)
    while True:
        try:
            unpacker.skip()
            break
        except msgpack.OutOfData:
            unpacker.feed(connection.recv(1 << 20))
    time.sleep(0.02)  # The kernel counts a thread's time once it rests.
    return processor_seconds(pid) - start


def peak_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def through_daemon(graph: Graph, folder: Path) -> tuple[float, int]:
    command = [BUILD / "bin/calibrantd", "--db", folder / "db", "--listen", "127.0.0.1:0"]
    command += ["--http", "127.0.0.1:0"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as daemon:
        try:
            assert daemon.stdout
            host, port = daemon.stdout.readline().split()[-1].rsplit(":", 1)
            with socket.create_connection((host, int(port))) as connection:
                idle = peak_bytes(daemon.pid)
                ask = partial(call, connection, daemon.pid, run="r")
                ask("graph", graph=graph)
                # Each floor differs, so that no answer comes from the cache.
                times = [ask("solve", floor_db=15 + i / 8) for i in range(3)]
                return min(times), peak_bytes(daemon.pid) - idle
        finally:
            daemon.terminate()


def from_file(graph: Graph, folder: Path) -> float:
    (folder / "graph.json").write_text(json.dumps(graph))
    command = [BUILD / "bin/calibrant", "solve", "--graph", folder / "graph.json"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def row(make: Callable[[int], Graph], anchors: int) -> str:
    graph = make(anchors)
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = through_daemon(graph, Path(folder))
        offline = from_file(graph, Path(folder))
    return (
        f"| {make.__name__.replace('_', ' '):15} | {anchors:9,} | {seconds * 1e6 / anchors:10.2f} "
        f"| {peak / anchors:13.0f} | {offline * 1e6 / anchors:8.2f} |"
    )


if __name__ == "__main__":
    print(f"\nSolving, for each anchor ({processor()}, {os.cpu_count()} cores)\n")
    print("| Graph           |   Anchors | Daemon, µs | Daemon, bytes | File, µs |")
    print("|-----------------|----------:|-----------:|--------------:|---------:|")
    for shape in (chain, tied_chain, one_concat, failing_cluster):
        for size in SIZES:
            print(row(shape, size), flush=True)
