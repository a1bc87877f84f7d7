"""The daemon of a user who has set no address. It outlives the job, so its runs can be solved.

It has a token that only this user can read. client/lib/local.h says how clients then find it.
"""

import fcntl
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

from calibrant import _native
from calibrant.errors import Error, InvalidError, UnauthenticatedError, UnavailableError

_DEFAULT_ADDRESS = "127.0.0.1:7341"
_DEFAULT_HTTP = "127.0.0.1:7342"
_ANY_PORT = "127.0.0.1:0"
_START_TIMEOUT_S = 60

_started: list[subprocess.Popen[bytes]] = []


def refuse_several_hosts(evidence: str) -> InvalidError:
    return InvalidError(
        f"this job spans several hosts ({evidence}), and a local daemon on each would split its "
        "statistics; start one calibrantd that all can reach, and set CALIBRANT_ADDR"
    )


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    if not port.isdigit() or int(port) == 0:
        return False
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except OSError:
        return False
    return True


def _wants_token(address: str) -> bool:
    try:
        _native.Client(address, 1, 5000, "", None, None, "off").call("ping", {})
    except Error as error:
        return isinstance(error, UnauthenticatedError)
    return False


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


def _open_private(path: str, mode: str) -> IO[str]:
    """A file of this user alone, even in a folder that others can write to."""

    def opener(name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW, 0o600)

    if mode == "x":
        Path(path).unlink(missing_ok=True)
    file = open(path, mode, errors="replace", opener=opener)  # noqa: SIM115
    os.fchmod(file.fileno(), 0o600)
    return file


def _await_start(process: subprocess.Popen[bytes], log: Path) -> Any:
    deadline = time.monotonic() + _START_TIMEOUT_S
    while True:
        has_ended = process.poll() is not None
        said = log.read_text(errors="replace")
        if found := re.search(r'\{.*"event":"started".*\}\n', said):
            return json.loads(found[0])
        if has_ended or time.monotonic() > deadline:
            raise UnavailableError(f"the local daemon did not start: {said.strip()}")
        time.sleep(0.005)


def _start(database: Path, listen: str) -> str:
    program = Path(__file__).parent / "bin" / "calibrantd"
    http = os.environ.get("CALIBRANT_HTTP") or _DEFAULT_HTTP
    env = os.environ | {"CALIBRANT_HTTP": _ANY_PORT if _answers(http) else http}
    token = "" if env.get("CALIBRANT_TOKENS") else secrets.token_hex(24)
    if token:
        env["CALIBRANT_TOKENS"] = f"{database}-tokens"
        with _open_private(env["CALIBRANT_TOKENS"], "x") as file:
            print("local admin", token, file=file)
    log = f"{database}-log"
    with _open_private(f"{database}-local", "x") as record, _open_private(log, "w") as output:
        fcntl.flock(record, fcntl.LOCK_EX)
        process = subprocess.Popen(
            [program, "--db", database, "--listen", _ANY_PORT if _answers(listen) else listen],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[record.fileno()],
            start_new_session=True,  # so that Ctrl-C, or a launcher's clean-up, spares it
        )
        _started.append(process)
        try:
            event = _await_start(process, Path(log))
        except BaseException:
            process.kill()  # No one could find it.
            raise
        address, tls = str(event["listen"]), event["tls"] == "on"
        json.dump({"address": address, "page": event["http"], "token": token, "tls": tls}, record)
    print(
        f"calibrant: started a daemon at {address} on {database} (process {process.pid}); "
        "`calibrant page` gives the link to its page",
        file=sys.stderr,
    )
    return address


def start_or_join(has_token: bool) -> tuple[str, bool]:
    """Gives the address, and whether the daemon was started by hand.

    Of processes that come at once, one starts it and the rest join.
    """
    if name := _native.launcher()[2]:
        raise refuse_several_hosts(f"{name} is {os.environ[name]}")
    chosen = os.environ.get("CALIBRANT_DB")
    if chosen and "://" in chosen:
        raise InvalidError(
            "CALIBRANT_DB names a database server, and a local daemon needs a file; "
            "start calibrantd, and set CALIBRANT_ADDR"
        )
    database = Path(_native.local_daemon()[0]).resolve()
    listen = os.environ.get("CALIBRANT_LISTEN") or _DEFAULT_ADDRESS
    try:
        database.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _open_private(f"{database}-log", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if address := _native.local_daemon()[1]:
                return address, False
            # One that wants a token which this user lacks is likely another user's local daemon.
            if _is_served(database) or (
                not chosen and _answers(listen) and (has_token or not _wants_token(listen))
            ):
                return listen, True
            return _start(database, listen), False
    except Error:
        raise
    except OSError as error:
        raise UnavailableError(
            f"the local daemon cannot use {database}: {error}; set CALIBRANT_DB to a file of your "
            "own on a local disk, not on NFS or the like"
        ) from error
