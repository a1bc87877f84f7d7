"""Tokens and TLS, by RPC, by HTTP and through the command."""

import json
import os
import re
import signal
import ssl
import struct
import subprocess

import numpy as np
import pytest
from keys import TOKENS, make_certificate, secret, token_lines, trusting
from wire import Connection, RpcError, wait_until

# The scope that each method needs, and whether it names a run.
METHODS = {
    "ping": (None, False),
    "observe": ("write", True),
    "declare": ("write", False),
    "graph": ("write", True),
    "delete": ("admin", True),
    "owner": ("admin", True),
    "runs": ("read", False),
    "attempts": ("read", True),
    "join": ("write", True),
    "stats": ("read", True),
    "solve": ("read", True),
    "explain": ("read", True),
    "diff": ("read", False),
    "history": ("read", True),
    "save": ("write", True),
    "solution": ("read", True),
    "solutions": ("read", True),
    "delete_solution": ("admin", True),
    "export": ("read", True),
    "import": ("write", True),
    "backup": ("admin", False),
}


@pytest.fixture
def guarded(new_daemon, tmp_path):
    """A daemon with tokens and TLS, whose log must hold no secret."""
    (tmp_path / "tokens").write_text(token_lines())
    certificate, key = make_certificate(tmp_path, "own")
    daemon = new_daemon(
        "--tokens", tmp_path / "tokens", "--tls-cert", certificate, "--tls-key", key
    )
    daemon.tls, daemon.token = trusting(certificate), secret("root")
    with open(tmp_path / "log", "w") as log:
        yield daemon.start(stderr=log)
    assert daemon.stop() == 0
    assert "secret-" not in (tmp_path / "log").read_text()


@pytest.fixture
def command(bin_dir, guarded, tmp_path):
    def run(*words, **variables):
        defaults = {"ADDR": guarded.address, "TLS_CA": tmp_path / "own.pem"}
        env = {f"CALIBRANT_{name}": str(value) for name, value in (defaults | variables).items()}
        done = subprocess.run(
            [bin_dir / "calibrant", *words], env=os.environ | env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    return run


def reload(daemon, log):
    n_before = log.read_text().count("reload")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: log.read_text().count("reload") > n_before)


def test_each_method_with_no_token_a_wrong_one_and_each_scope(guarded):
    with guarded.connect() as root:
        listed = re.search("the methods are (.*)", root.refusal("?"))[1].split(", ")
    assert set(listed) == {"auth", *METHODS}
    for method, (scope, names_run) in METHODS.items():
        params = {"run": "other"} if names_run else {}
        for shown in ("", secret("wrong")):
            with guarded.connect("") as stranger:
                first = stranger.pack("auth", {"token": shown}) if shown else b""
                stranger.socket.sendall(first + stranger.pack(method, params) * 2)
                assert stranger.next_refusal().startswith("unauthenticated"), method
                assert stranger.socket.recv(1) == b""
            assert guarded.get(f"/api/{method}", shown)[0] == 401
        for name, (scopes, prefix) in TOKENS.items():
            allowed = scope is None or scope in scopes or scopes == "admin"
            allowed &= not (prefix and (names_run or scope == "admin"))
            with guarded.connect(secret(name)) as client:
                denied = client.refusal(method, **params).startswith("denied: token")
            assert denied != allowed, (method, name)
            status, _ = guarded.get(f"/api/{method}", secret(name), body=json.dumps(params))
            by_http = allowed and scope in (None, "read") and method != "export"
            assert (status != 403) == by_http, (method, name)
    statuses = [guarded.get("/metrics", shown)[0] for shown in ("", *map(secret, TOKENS))]
    assert statuses == [401, 200, 403, 200, 200, 200]
    assert guarded.get("/readyz", "") == (200, "ok\n")


def test_a_prefix_bounds_what_a_token_sees_and_writes(guarded):
    for run in ("team/a", "team", "other"):
        guarded.rpc("observe", run=run, ranges={"x": [0, 1]})
    with guarded.connect(secret("team")) as team:
        assert [run["name"] for run in team.rpc("runs")["runs"]] == ["team/a"]
        assert guarded.get("/api/runs", secret("team"))[1]["runs"] == team.rpc("runs")["runs"]
        batches = [{"run": run, "ranges": {"x": [0, 9]}} for run in ("team/a", "other", "team/b")]
        assert team.pipeline("observe", batches) == ["stored", "denied", "stored"]
        assert team.refusal("stats", run="other") == team.refusal("stats", run="absent")
        own = {"run": "team/a"}
        assert team.rpc("diff", before=own, after={"run": "team/b"})["counts"]["same"] == 1
        for foreign in {"run": "other"}, {"run": "other", "name": "v1"}, {}:
            assert team.refusal("diff", before=own, after=foreign).startswith("denied: after")
            assert team.refusal("diff", before=foreign, after=own).startswith("denied: before")
        # A second key "run" must not get past the check of the first.
        for method in (name for name, (_, names_run) in METHODS.items() if names_run):
            head = team.pack(method, {})[:-1]
            team.socket.sendall(head + b"\x82\xa3run\xa6team/a\xa3run\xa5other")
            assert team.next_refusal().startswith(("invalid", "denied")), method
    assert guarded.rpc("stats", run="other")["tensors"]["x"]["max"] == 1


def test_a_transfer_does_not_go_on_under_a_narrower_prefix(guarded):
    column = struct.pack("<f", 1) * 1_000_000
    summary = {"min": 1, "max": 1, "slices": {"axis": 0, "min": column, "max": column}}
    with guarded.connect() as client:
        client.rpc("observe", run="other", summaries={"x": summary})
        chunk = client.rpc("export", run="other")
        assert len(chunk["data"]) < chunk["size"]
        client.rpc("auth", token=secret("team"))
        refusal = client.refusal("export", run="team/a", offset=len(chunk["data"]))
        assert refusal.startswith("sequence")


def test_one_token_cannot_use_up_the_numbers_of_another(guarded):
    for name in ("writer", "both"):
        batches = [{"run": name, "writer": "w", "seq": seq} for seq in (1, 2, 2)]
        with guarded.connect(secret(name)) as client:
            assert client.pipeline("observe", batches) == ["stored", "stored", "repeat"]


def test_a_resend_counts_once_though_its_token_was_replaced_by_one_of_another_name(guarded):
    batches = [{"run": "r", "writer": "3f9c07be5d1a4e68b2c0d97a61f4e583", "seq": n} for n in (1, 2)]
    for name, status in ("writer", "stored"), ("both", "repeat"):
        with guarded.connect(secret(name)) as client:
            assert client.pipeline("observe", batches) == [status] * 2


def test_a_stranger_gets_a_small_message_and_a_short_time(new_daemon, tmp_path):
    (tmp_path / "tokens").write_text(token_lines())
    daemon = new_daemon("--tokens", tmp_path / "tokens", "--auth-timeout", "1s").start()
    with daemon.connect(secret("root")) as known, daemon.connect() as silent:
        for size, expected in [(4096, "is wrong"), (4097, "needs a token")]:
            with daemon.connect() as stranger:
                room = size - len(stranger.pack("auth", {"token": "x" * 256})) + 256
                assert expected in stranger.refusal("auth", token="x" * room)
        with daemon.connect() as stranger:
            stranger.socket.sendall(b"\xdd" + struct.pack(">I", 1 << 23))
            assert "needs a token" in stranger.next_refusal()
        with daemon.connect() as eager:
            large = eager.pack("observe", {"run": "r", "ranges": {"x" * 999: [0, 1]}}) * 99
            eager.socket.sendall(eager.pack("auth", {"token": secret("writer")}) + large)
            assert {eager.next_refusal() for _ in range(100)} == {""}
        assert "no valid token was shown within 1000 ms" in silent.next_refusal()
        assert known.rpc("ping")["token"] == "root"


def test_a_reload_revokes_tokens_and_renews_the_certificate(guarded, tmp_path):
    log, old_trust, browser = tmp_path / "log", guarded.tls, guarded.http()
    with guarded.connect(secret("reader")) as revoked, guarded.connect() as kept:
        browser.connect()
        (tmp_path / "tokens").write_text(token_lines({"root": ("read", ""), "new": ("read", "")}))
        guarded.tls = trusting(make_certificate(tmp_path, "own")[0])
        reload(guarded, log)
        assert "revoked" in revoked.refusal("runs")
        assert kept.refusal("observe", run="r").startswith("denied")
        browser.request("GET", "/healthz")
        assert browser.getresponse().status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        Connection(guarded.address, old_trust)
    for broken in ("tokens", "own.key"):
        assert guarded.get("/api/runs", secret("new"))[1]["runs"] == guarded.rpc("runs")["runs"]
        (tmp_path / broken).write_text(secret("misplaced"))
        reload(guarded, log)
        assert guarded.metric("reload_failing") == 1


def test_a_swapped_link_is_reloaded_without_a_signal(new_daemon, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).write_text(token_lines({name: ("read", "")}))
        (tmp_path / f"{name}.link").symlink_to(name)
    daemon = new_daemon("--tokens", tmp_path / "old.link", "--watch-files").start()
    assert daemon.get("/api/runs", secret("new"))[0] == 401
    (tmp_path / "new.link").rename(tmp_path / "old.link")
    wait_until(lambda: daemon.get("/api/runs", secret("new"))[0] == 200)
    assert daemon.get("/api/runs", secret("old"))[0] == 401


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "it holds no token"),
        (f"{secret('a')}\n", "line 1: expected NAME SCOPES SECRET"),
        (f"# note\n\na {secret('a')} read\n", "line 3: the scopes must be"),
        ("a read short\n", "the secret must be 16"),
        (f'a read "{secret("a")}"\n', "without quotes"),
        (f"a read {secret('a')} team/*\n", "a closing *"),
        (f"a read {secret('a')}\nb admin {secret('a')}\n", "line 2: an earlier line has the same"),
        (f"a read {secret('a')}\n".encode("utf-16").decode("latin-1"), "save it as UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_token_file_is_refused_and_not_quoted(new_daemon, tmp_path, text, expected):
    (tmp_path / "tokens").write_bytes(text.encode("latin-1"))
    daemon = new_daemon("--tokens", tmp_path / "tokens", "--listen", "127.0.0.1:0")
    done = subprocess.run(daemon.command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, expected in done.stderr) == (2, True), done.stderr
    assert "secret-" not in done.stderr


def test_a_token_file_may_come_from_any_editor(new_daemon, tmp_path):
    text = f"\ufeffa\tread  {secret('a')} \r\n\r\n  # note\r\nb write {secret('b')} é/ # why"
    (tmp_path / "tokens").write_bytes(text.encode())
    daemon = new_daemon("--tokens", tmp_path / "tokens").start()
    answers = [daemon.get("/api/ping", secret(name))[1] for name in "ab"]
    assert [(a["token"], a["read"], a["prefix"]) for a in answers] == [
        ("a", True, ""),
        ("b", False, "é/"),
    ]


@pytest.mark.parametrize("flag", ["--listen", "--http"])
def test_an_address_beyond_loopback_needs_tls_and_tokens(new_daemon, tmp_path, flag):
    (tmp_path / "tokens").write_text(token_lines())
    certificate, key = make_certificate(tmp_path, "own")
    tokens, tls = ["--tokens", tmp_path / "tokens"], ["--tls-cert", certificate, "--tls-key", key]

    def outcome(*flags):
        """With a database that cannot be made, a daemon that passes the check ends too."""
        daemon = new_daemon("--listen", "127.0.0.1:0", flag, "0.0.0.0:0", *flags)
        command = [*daemon.command, "--db", tmp_path / "absent" / "db"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.returncode, "beyond loopback" in done.stderr

    for flags in ([], tokens, tls, ["--external-tls"]):
        assert outcome(*flags) == (2, True)
    for flags in (tokens + tls, [*tokens, "--external-tls"]):
        assert outcome(*flags) == (1, False)


def test_the_command_speaks_tls_and_verifies_the_daemon(command, guarded, new_daemon, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(200_000, dtype=np.float32).reshape(-1, 2))
    (tmp_path / "token").write_text(secret("writer") + "\r\n")
    observe = ["observe", "r", "x", tmp_path / "x.npy", "--axis", "0"]
    assert command(*observe, "--token-file", tmp_path / "token", TOKEN="unused") == (0, "")
    by_name = guarded.address.replace("127.0.0.1", "localhost")
    stats = ["stats", "r", "--detail", "--format", "json"]
    status, text = command(*stats, TOKEN=secret("reader"), ADDR=by_name)
    assert (status, json.loads(text)) == (0, guarded.rpc("stats", run="r", detail=True))

    certificate, key = make_certificate(tmp_path, "other", "DNS:other.example")
    impostor = new_daemon("--tls-cert", certificate, "--tls-key", key).start()
    for variables, expected in [
        ({"TOKEN": ""}, "needs a token"),
        ({"TOKEN": secret("wrong")}, "token is wrong"),
        ({"TOKEN": secret("reader")}, "lacks the write scope"),
        ({"TOKEN": "", "TOKEN_FILE": tmp_path / "absent"}, "No such file"),
        ({"TOKEN": "", "TOKEN_FILE": tmp_path / "tokens"}, "must be one secret"),
        ({"TLS_CA": ""}, "needs TLS"),
        ({"TLS_CA": "", "TLS": "on"}, "not trusted"),
        ({"TLS_CA": certificate}, "not trusted"),
        ({"TLS_CA": tmp_path / "absent"}, "No such file"),
        ({"TLS_CA": certificate, "ADDR": impostor.address}, "IP address mismatch"),
        (
            {"TLS_CA": certificate, "ADDR": impostor.address.replace("127.0.0.1", "localhost")},
            "hostname mismatch",
        ),
        ({"ADDR": new_daemon().start().address}, "CALIBRANT_TLS=off"),
    ]:
        status, text = command(*observe, **({"TOKEN": secret("root")} | variables))
        assert (status, expected in text, "secret-" in text) == (7, True, False), text
    assert guarded.rpc("stats", run="r")["tensors"]["x"]["batches"] == 1


def test_a_wrong_token_fails_a_flush_and_loses_nothing(guarded, build_dir, tmp_path):
    variables = {
        "CALIBRANT_ADDR": guarded.address,
        "CALIBRANT_TLS_CA": str(tmp_path / "own.pem"),
        "CALIBRANT_TOKEN_FILE": str(tmp_path / "token"),
    }
    with subprocess.Popen(
        [build_dir / "tests" / "flusher"],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as job:
        for name, expected in [
            ("wrong", "is wrong"),
            ("reader", "lacks the write"),
            ("both", "ok"),
        ]:
            (tmp_path / "next").write_text(secret(name))
            (tmp_path / "next").rename(tmp_path / "token")
            print(file=job.stdin, flush=True)
            assert expected in job.stdout.readline()
    assert job.returncode == 0
    # Three before a flush, one in a forked child, and one that only exit() sends.
    assert guarded.rpc("stats", run="r")["tensors"]["x"]["batches"] == 5


def test_a_client_without_tls_is_told_so_and_not_heard(guarded):
    with Connection(guarded.address) as plain, pytest.raises(RpcError, match="needs TLS"):
        plain.rpc("auth", token=secret("root"))


def test_a_short_writer_id_does_not_count_twice_under_another_token(guarded):
    def batch(seq, top=1):
        return {"run": "r", "writer": "w", "seq": seq, "ranges": {"x": [0, top]}}

    with guarded.connect() as before, guarded.connect(secret("writer")) as renamed:
        assert before.pipeline("observe", [batch(1), batch(2)]) == ["stored"] * 2
        assert renamed.pipeline("observe", [batch(1), batch(2), batch(3)]) == ["denied"] * 3
        assert "give the token its old name" in renamed.refusal("observe", **batch(2))
        assert before.rpc("stats", run="r")["tensors"]["x"]["batches"] == 2
        before.rpc("owner", run="r", owner="writer")
        assert renamed.rpc("observe", **batch(1, top=2)) == {"status": "stored"}  # another writer
