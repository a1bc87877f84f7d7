"""Flags and variables, the log, and what systemd is told."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def test_a_flag_beats_its_variable_and_sizes_have_units(new_daemon):
    variables = {"CALIBRANT_MEMORY_BUDGET": "48MiB", "CALIBRANT_MAX_CONNECTIONS": "many"}
    daemon = new_daemon("--max-connections", "7").start(env=os.environ | variables)
    assert daemon.metric("memory_budget_bytes") == 48 << 20
    assert daemon.metric("max_connections") == 7


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ("--memory-budget 1GB", {}, '--memory-budget: it is "1GB"; use a whole number and B, KiB'),
        ("--memory-budget 1024", {}, "KiB, MiB"),
        ("--memory-budget 15MiB", {}, "at least 16MiB"),
        ("--memory-budget 99999999999999999999GiB", {}, "--memory-budget"),
        ("--idle-timeout 30", {}, "ms, s, m, h or d"),
        ("--max-connections -1", {}, "at least 1"),
        ("--tokens=", {}, "--tokens: it is empty"),
        ("--tls-cert a.pem", {}, "give both --tls-cert and --tls-key"),
        ("--http 7342", {}, "is not HOST:PORT"),
        ("--frobnicate", {}, "--frobnicate is unknown"),
        ("", {"CALIBRANT_EXTERNAL_TLS": "maybe"}, 'CALIBRANT_EXTERNAL_TLS: it is "maybe"'),
    ],
)
@pytest.mark.own_store
def test_a_bad_setting_is_named(new_daemon, flags, variables, expected):
    daemon = new_daemon("--listen", "127.0.0.1:0", *flags.split())
    done = subprocess.run(
        daemon.command, env=os.environ | variables, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, expected in done.stderr) == (2, True), done.stderr
    assert not daemon.database.exists()


def test_every_setting_and_metric_is_documented(bin_dir, daemon):
    manual = (DOCS / "operations.md").read_text()
    usage = subprocess.check_output([bin_dir / "calibrantd", "--help"], text=True)
    settings = re.findall(r"^  --([\w-]+).*, (CALIBRANT_\w+)$", usage, re.M)
    metrics = re.findall(r"# TYPE calibrant_(\w+)", daemon.get("/metrics")[1])
    assert len(settings) > 10 and len(metrics) > 10
    assert all(name == f"CALIBRANT_{flag}".upper().replace("-", "_") for flag, name in settings)
    assert [flag for flag, _ in settings if f"`--{flag}" not in manual] == []
    assert [name for name in metrics if f"`{name}" not in manual] == []


def test_two_daemons_need_only_different_rpc_ports(new_daemon):
    daemons = [new_daemon(), new_daemon()]
    for daemon in daemons:
        daemon.command = daemon.command[:3]
        daemon.start()
    assert daemons[0].http_address != daemons[1].http_address
    assert [daemon.get("/healthz")[0] for daemon in daemons] == [200, 200]


def test_the_log_is_json_and_no_client_can_flood_it(new_daemon, tmp_path):
    with open(tmp_path / "log", "w") as log:
        daemon = new_daemon().start(stderr=log)
    for _ in range(100):
        with daemon.connect() as client:
            client.socket.sendall(b"\xc1")
            client.reply()
    assert daemon.stop() == 0
    lines = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    events = [line["event"] for line in lines]
    assert all(re.fullmatch(r"[\d-]{10}T[\d:.]{12}Z", line["time"]) for line in lines)
    assert lines[events.index("started")]["listen"] == daemon.address
    assert lines[events.index("refused")]["peer"].startswith("127.0.0.1:")
    assert events.count("refused") <= 60 and events[-2:] == ["stopping", "stopped"]


def test_systemd_hears_of_readiness_and_of_the_end(new_daemon, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(path)
        systemd.settimeout(60)
        daemon = new_daemon().start(env=os.environ | {"NOTIFY_SOCKET": path})
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        daemon.process.send_signal(signal.SIGTERM)
        while (note := systemd.recv(99)) == b"WATCHDOG=1":
            pass
        assert (note, daemon.process.wait(60)) == (b"STOPPING=1", 0)
