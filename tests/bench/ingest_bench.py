"""Durable ingest of ranges through the C library, beside Redis with a sync at each write."""

import socket
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from measure import BUILD, Table

ROUNDS = 3
SECONDS = 1.0


@contextmanager
def serving(command: list[str], ready: str) -> Iterator[str]:
    """Runs a server in a folder on the build's disk, since /tmp may be memory. Gives its line."""
    with (
        tempfile.TemporaryDirectory(dir=BUILD) as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server,
    ):
        try:
            yield next(line for line in server.stdout if ready in line)
        finally:
            server.terminate()


def rate(peer: str, address: str, depth: int) -> float:
    command = [str(BUILD / "tests" / "ingest"), peer, address, str(depth), str(SECONDS)]
    return float(subprocess.check_output(command)) / 1e6


def ours(depth: int) -> float:
    command = [str(BUILD / "bin" / "calibrantd"), "--listen", "127.0.0.1:0", "--http", "off"]
    with serving(command, "listening on") as line:
        return rate("calibrant", line.split()[-1], depth)


def redis(depth: int) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with serving([*command, "--appendonly", "yes", "--appendfsync", "always"], "Ready to accept"):
        return rate("redis", f"127.0.0.1:{port}", depth)


def main() -> None:
    table = Table("Ingest", "M acknowledged ranges/s")
    for depth in (1, 4, 16, 64):
        rounds = [(ours(depth), redis(depth)) for _ in range(ROUNDS)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        case = f"16 writers, {depth} in flight each"
        table.row("durable ranges", case, "Redis ZADD, fsync always", *medians, 10)


if __name__ == "__main__":
    main()
