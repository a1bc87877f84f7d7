"""Opens a run as one rank of a job."""

import os
import socket
import uuid
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from calibrant import _local
from calibrant.client import Client, Run
from calibrant.errors import InvalidError

_n_opened: Counter[str] = Counter()


class Group(NamedTuple):
    """A framework's process group, and the store that its ranks share."""

    rank: int
    size: int
    compare_set: Callable[[str, str, str], bytes]

    def agree(self, key: str, offer: str) -> str:
        """The first offer of any rank. A collective would hang if only some ranks came here."""
        return bytes(self.compare_set(key, "", offer)).decode()


def open_run(
    client: Client, name: str, attempt: str | None, alone: bool, group: Group | None
) -> Run:
    fresh = uuid.uuid4().hex
    if alone:
        return client.run(name, attempt=attempt or fresh)
    if not group:
        ranks = int(os.environ.get("WORLD_SIZE") or 1)
        if ranks > 1 and not attempt:
            raise InvalidError(
                f"WORLD_SIZE is {ranks}, but there is no process group in which the ranks could "
                "agree on an attempt; make one, give all the same attempt=, or pass alone=True"
            )
        rank = int(os.environ.get("RANK") or 0) if ranks > 1 else 0
        return client.run(name, attempt=attempt or fresh, rank=rank, ranks=ranks)
    # torchrun's store outlives a restart of the ranks.
    restart = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    _n_opened[name] += 1
    key = f"calibrant/{restart}/{_n_opened[name]}/{name}"
    here = socket.gethostname()
    if client.is_local and (host := group.agree(f"{key}/host", here)) != here:
        raise _local.refuse_several_hosts(f"{host} and {here}")
    attempt = attempt or group.agree(f"{key}/attempt", fresh)
    return client.run(name, attempt=attempt, rank=group.rank, ranks=group.size)
