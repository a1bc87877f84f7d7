"""The limits that are too large for CI, each at its edge and past it, under a cap on memory.
Another connection pings meanwhile, to show how long anyone else is held up."""

import contextlib
import struct
import tempfile
import threading
import time
from pathlib import Path

import msgpack
from caps import cap_memory, check_edge, memory_of, of_batch, of_bytes, of_elements
from places import BIN, BUILD
from wire import Daemon

CAP = 3 << 30
MOST_SECONDS = 120


def of_tensors(n):
    """The second call adds one tensor to the run that the first has filled."""
    first = 0 if n == 1 << 20 else n - 1
    return of_batch(ranges={f"t{i}": [0, 1] for i in range(first, n)})


def of_channels(n, name="wide"):
    column = struct.pack("<f", 1) * n
    slices = {"axis": 0, "min": column, "max": column}
    return of_batch(summaries={name: {"min": 1, "max": 1, "slices": slices}})


def of_declared(n):
    return msgpack.packb([0, 1, "declare", [{"first": 0, "names": [f"t{i}" for i in range(n)]}]])


def check_answer(daemon):
    """Each tensor adds 2^23 elements to the answer, of which a client takes 2^27."""
    with daemon.connect() as client:
        for i in range(16):
            client.socket.sendall(of_channels(1 << 22, f"t{i}"))
            client.result()
        refusal = client.refusal("stats", run="r", detail=True)
        assert refusal.startswith("limit: the answer is over the limit"), refusal


def edge(make, most):
    messages = {n: make(n) for n in (most, most + 1)}
    return lambda daemon: check_edge(daemon, messages.get, most)


@contextlib.contextmanager
def pinging(daemon):
    times, done = [], threading.Event()

    def ping():
        with daemon.connect() as client:
            while not done.wait(0.002):
                start = time.monotonic()
                client.rpc("ping")
                times.append(time.monotonic() - start)

    thread = threading.Thread(target=ping)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


def attempt(title, check):
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        daemon = Daemon(BIN / "calibrantd", Path(folder) / "soak.db").start()
        try:
            with pinging(cap_memory(daemon, CAP)) as times:
                start = time.monotonic()
                check(daemon)
                seconds = time.monotonic() - start
            peak = memory_of(daemon, "VmHWM")
        finally:
            status = daemon.stop()
    assert status == 0 and seconds < MOST_SECONDS
    print(
        f"| {title} | {seconds:.1f} s | {peak >> 20} MiB | {max(times) * 1e3:.0f} ms |", flush=True
    )


def main():
    print("| Limit | Time | Peak memory | Slowest ping |\n|---|---|---|---|")
    attempt("Bytes of a message", edge(of_bytes, 256 << 20))
    attempt("Elements of a message", edge(of_elements, 1 << 24))
    attempt("Tensors of a run", edge(of_tensors, 1 << 20))
    attempt("Declared names", edge(of_declared, 1 << 20))
    attempt("Channels of a tensor", edge(of_channels, 1 << 22))
    attempt("Elements of an answer (past it only)", check_answer)


if __name__ == "__main__":
    main()
