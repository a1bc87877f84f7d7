"""Opens a run as one rank of a job."""

import os
import socket
import uuid
from collections import Counter

import torch.distributed as dist

from calibrant import _local
from calibrant.client import Client, Run
from calibrant.errors import InvalidError

_n_opened: Counter[str] = Counter()


def in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def size() -> int:
    return dist.get_world_size() if in_group() else 1


def _agree(key: str, offer: str) -> str:
    """The first offer of any rank. A collective would hang if only some ranks came here."""
    store = dist.distributed_c10d._get_default_store()
    return bytes(store.compare_set(key, "", offer)).decode()


def open_run(client: Client, name: str, attempt: str | None, alone: bool) -> Run:
    fresh = uuid.uuid4().hex
    if alone:
        return client.run(name, attempt=attempt or fresh)
    if not in_group():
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
    if client.is_local and (host := _agree(f"{key}/host", here := socket.gethostname())) != here:
        raise _local.refuse_several_hosts(f"{host} and {here}")
    attempt = attempt or _agree(f"{key}/attempt", fresh)
    return client.run(name, attempt=attempt, rank=dist.get_rank(), ranks=dist.get_world_size())
