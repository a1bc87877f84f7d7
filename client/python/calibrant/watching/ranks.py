"""Opens a run as one rank of a job.

The library knows the launchers. Only ranks that a framework has started by itself need more.
"""

import secrets
import socket
import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from calibrant import _local, _native
from calibrant.client import Client, Run

_n_opened: Counter[str | None] = Counter()


class Group(NamedTuple):
    """A framework's process group, and the store that its ranks share."""

    rank: int
    size: int
    compare_set: Callable[[str, str, str], bytes]


def open_run(
    client: Client, name: str | None, attempt: str | None, alone: bool, group: Group | None
) -> Run:
    if alone or (group and group.size == 1):
        return client.run(name, attempt=attempt, ranks=1)
    if not group:
        return client.run(name, attempt=attempt, ranks="launcher")
    _n_opened[name] += 1
    key = f"calibrant/{_n_opened[name]}/{name}"

    def agree(what: str, offer: str) -> str:
        """The first offer of any rank. A collective would hang if only some ranks came here."""
        return bytes(group.compare_set(f"{key}/{what}", "", offer)).decode()

    if client.is_local and (host := agree("host", here := socket.gethostname())) != here:
        raise _local.refuse_several_hosts(f"{host} and {here}")
    # A launcher's store may outlive a restart. That suits the name, and not the attempt.
    if name is None:
        name = agree("name", f"job-{secrets.token_hex(6)}")
        if group.rank == 0:
            print(f'calibrant: this job\'s run is "{name}"', file=sys.stderr)
    if attempt is None and _native.launcher()[:2] != (group.size, True):
        attempt = agree("attempt", secrets.token_hex(6))
    return client.run(name, attempt=attempt, rank=group.rank, ranks=group.size)
