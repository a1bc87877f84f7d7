"""Puts a running daemon under a cap on memory, and tries a limit on both sides."""

import re
import resource
import struct
from pathlib import Path

import msgpack


def memory_of(daemon, field):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10


def is_sanitized(daemon):
    """A sanitizer has mapped terabytes by now, and keeps freed memory."""
    return memory_of(daemon, "VmData") >= 1 << 34


def cap_memory(daemon, more):
    """Allocations fail once the daemon has grown by `more` bytes."""
    if not is_sanitized(daemon):
        now = memory_of(daemon, "VmData")
        resource.prlimit(daemon.process.pid, resource.RLIMIT_DATA, (now + more, now + more))
    return daemon


def ping_with(filler):
    """A request that is `invalid` if it is within the limits. It has 7 elements before `filler`."""
    return msgpack.packb([0, 1, "ping", [{"x": None}]])[:-1] + filler


def of_bytes(size):
    room = size - len(ping_with(b"")) - 5
    return ping_with(b"\xc6" + struct.pack(">I", room) + bytes(room))


def of_elements(n):
    return ping_with(b"\xdd" + struct.pack(">I", n - 7) + bytes(n - 7))


def of_depth(n):
    return ping_with(b"\x91" * (n - 3) + b"\x00")


def of_batch(**params):
    return msgpack.packb([0, 1, "observe", [{"run": "r"} | params]])


def check_edge(daemon, make, most):
    """`make(most)` is taken, or at least understood; one more is refused, and the daemon lives."""
    with daemon.connect() as client:
        client.socket.sendall(make(most))
        refusal = client.next_refusal()
        assert refusal == "" or 'key "x"' in refusal, refusal
        client.socket.sendall(make(most + 1))
        refusal = client.next_refusal()
        assert refusal.startswith("limit") and str(most) in refusal, refusal
    assert daemon.rpc("ping")
