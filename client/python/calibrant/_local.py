"""The daemon of a user who has set no address. It outlives the job, so its runs can be solved."""

import fcntl
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from calibrant.errors import InvalidError, UnavailableError

_DEFAULT_ADDRESS = "127.0.0.1:7341"
_DEFAULT_HTTP = "127.0.0.1:7342"
_ANY_PORT = "127.0.0.1:0"
_START_TIMEOUT_S = 60

# What torchrun, Open MPI and MPICH call a job's processes, in all and on this host.
_SIZES = [
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_SIZE", "MPI_LOCALNRANKS"),
]

_started: list[subprocess.Popen[bytes]] = []


class Local(NamedTuple):
    """Where a daemon listens, and what it does without."""

    address: str
    lacks_tls: bool = False
    lacks_tokens: bool = False


def refuse_several_hosts(evidence: str) -> InvalidError:
    return InvalidError(
        f"this job spans several hosts ({evidence}), and a local daemon on each would split its "
        "statistics; start one calibrantd that all can reach, and set CALIBRANT_ADDR"
    )


def _check_one_host() -> None:
    for total, here in _SIZES:
        if (n := os.environ.get(total)) and (local := os.environ.get(here, n)) != n:
            raise refuse_several_hosts(f"{total} is {n} and {here} is {local}")
    if (n := os.environ.get("SLURM_STEP_NUM_NODES", "1")) != "1":
        raise refuse_several_hosts(f"SLURM_STEP_NUM_NODES is {n}")


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not port.isdigit() or int(port) == 0:
        return False
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return False
    return True


def _is_served(database: Path) -> bool:
    """A daemon holds this lock for as long as it lives."""
    try:
        with database.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def _logged_daemon(log: Path) -> Local | None:
    found = re.search(r'\{.*"event":"started".*\}\n', log.read_text(errors="replace"))
    if not found:
        return None
    event = json.loads(found[0])
    return Local(event["listen"], event["tls"] == "off", event["tokens"] == "0")


def _start(database: Path, listen: str, log: Path) -> Local:
    program = Path(__file__).parent / "bin" / "calibrantd"
    http = os.environ.get("CALIBRANT_HTTP") or _DEFAULT_HTTP
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program, "--db", database, "--listen", _ANY_PORT if _answers(listen) else listen],
            env=os.environ | {"CALIBRANT_HTTP": _ANY_PORT if _answers(http) else http},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that Ctrl-C, or a launcher's clean-up, spares it
        )
    _started.append(process)
    deadline = time.monotonic() + _START_TIMEOUT_S
    while not (daemon := _logged_daemon(log)):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            said = log.read_text(errors="replace").strip()
            raise UnavailableError(f"the local daemon did not start: {said}")
        time.sleep(0.005)
    print(
        f"calibrant: started a daemon at {daemon.address} on {database} (process {process.pid})",
        file=sys.stderr,
    )
    return daemon


def start_or_join() -> Local:
    """Of processes that come at once, one starts it and the rest join."""
    _check_one_host()
    chosen = os.environ.get("CALIBRANT_DB")
    if chosen and "://" in chosen:
        raise InvalidError(
            "CALIBRANT_DB names a database server, and a local daemon needs a file; "
            "start calibrantd, and set CALIBRANT_ADDR"
        )
    home = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    database = Path(chosen or Path(home, "calibrant", "calibrant.db")).resolve()
    listen = os.environ.get("CALIBRANT_LISTEN") or _DEFAULT_ADDRESS
    by_hand = Local(listen, lacks_tls=not os.environ.get("CALIBRANT_TLS"))
    log = Path(f"{database}-log")
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with log.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_served(database):
            daemon = _logged_daemon(log)
            return daemon if daemon and _answers(daemon.address) else by_hand
        if not chosen and _answers(listen):
            return by_hand
        return _start(database, listen, log)
