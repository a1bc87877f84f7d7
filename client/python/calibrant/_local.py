"""The daemon of a user who has set no address. It outlives the job, so its runs can be solved."""

import fcntl
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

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


def _logged_address(log: Path) -> str | None:
    found = re.search(r"^listening on (\S+)\n", log.read_text(errors="replace"), re.MULTILINE)
    return found[1] if found else None


def _start(database: Path, listen: str, log: Path) -> str:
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
    while not (address := _logged_address(log)):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            said = log.read_text(errors="replace").strip()
            raise UnavailableError(f"the local daemon did not start: {said}")
        time.sleep(0.005)
    print(
        f"calibrant: started a daemon at {address} on {database} (process {process.pid})",
        file=sys.stderr,
    )
    return address


def start_or_join() -> str:
    """Gives the address. Of processes that come at once, one starts it and the rest join."""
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
    log = Path(f"{database}-log")
    database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with log.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_served(database):
            address = _logged_address(log)
            return address if address and _answers(address) else listen
        if not chosen and _answers(listen):
            return listen
        return _start(database, listen, log)
