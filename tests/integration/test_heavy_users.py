"""What one team does at its worst costs the others neither room, memory nor their turn."""

import contextlib
import os
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from archives import pieces_of, read_records
from caps import is_sanitized, memory_of
from keys import secret
from teams import begin_import, export, fill, histograms, with_teams
from wire import RpcError, wait_until

MIB = 1 << 20
X = {"x": [0, 1]}


@pytest.fixture
def start(new_daemon, tmp_path):
    return lambda *flags: with_teams(new_daemon(*flags), tmp_path).start()


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda daemon, token: stack.enter_context(daemon.connect(secret(token)))


@contextlib.contextmanager
def frozen(daemon):
    """What is sent meanwhile reaches it at one moment."""
    daemon.process.send_signal(signal.SIGSTOP)
    yield
    daemon.process.send_signal(signal.SIGCONT)


def send_solves(clients):
    for i, client in enumerate(clients):
        client.send("solve", run="large", method="entropy", floor_db=i)


def test_slow_readers_take_only_their_share_of_the_scratch_room(start, connect):
    daemon = start("--max-scratch", "24MiB")
    fill(connect(daemon, "vision"), "large", 4800)
    readers = [connect(daemon, "vision") for _ in range(3)]
    refusals = [reader.refusal("export", run="large") for reader in readers]
    assert refusals[:2] == ["", ""] and "bytes of scratch room" in refusals[2]
    assert connect(daemon, "speech").refusal("export", run="large") == ""
    assert [connect(daemon, "root").refusal("export", run="large") for _ in range(4)] == [""] * 4
    readers[0].socket.close()
    readers[1].socket.close()
    wait_until(lambda: daemon.metric('quota_used{token="vision",resource="scratch"}') == 0)


def test_an_admin_gets_in_when_all_transfers_are_taken(start, connect):
    daemon = start("--token-share", "100%")
    daemon.rpc("observe", run="r", ranges=X)
    clients = [connect(daemon, "vision") for _ in range(33)]
    refusals = [client.refusal("import", run="s", data=b"x", more=True) for client in clients]
    assert refusals[:32] == [""] * 32 and "32 backups" in refusals[32]
    assert daemon.rpc("export", run="r")["data"]


def test_an_admin_gets_in_when_no_more_solves_may_wait(start, connect):
    daemon = start("--solve-threads", "1", "--max-queued-solves", "0")
    vision, root = connect(daemon, "vision"), connect(daemon, "root")
    fill(vision, "large", 800)
    with frozen(daemon):
        send_solves([vision])
        root.send("export", run="large")
    assert root.next_refusal() == ""


def test_a_token_takes_only_its_share_of_the_connections(start, connect):
    daemon = start("--max-connections", "8")
    clients = [connect(daemon, "vision") for _ in range(4)]
    with daemon.connect("") as fifth:
        assert "quota of 4 connections" in fifth.refusal("auth", token=secret("vision"))
        assert fifth.socket.recv(1) == b""
    assert connect(daemon, "speech").rpc("ping") and clients[0].rpc("ping")


@pytest.fixture
def on_small_disk(new_daemon, tmp_path):
    """A daemon on a disk of 48 MiB that only it can see, and a path into that disk."""
    (disk := tmp_path / "disk").mkdir()
    daemon = new_daemon(database=disk / "calibrant.db")
    script = 'mount -t tmpfs -o size=48m tmpfs "$0" && exec "$@"'
    daemon.command = ["unshare", "-rm", "sh", "-c", script, disk, *daemon.command]
    daemon.start()
    return daemon, Path(f"/proc/{daemon.process.pid}/root{disk}")


@pytest.mark.own_store
def test_a_full_disk_can_be_backed_up_and_deleted_from(on_small_disk, calibrant, tmp_path):
    daemon, _ = on_small_disk
    with daemon.connect() as client:
        batch, n = {"summaries": histograms(range(1600))}, 0
        while not (refusal := client.refusal("observe", run=f"r{n}", **batch)):
            n += 1
        assert refusal.startswith("unavailable: the daemon's disk is full") and n > 15
        assert daemon.metric("writes_failing") == 1
        calibrant(daemon, "backup", tmp_path / "backup.db")
        assert (tmp_path / "backup.db").stat().st_size > 24 * MIB
        for run in range(4):
            client.rpc("delete", run=f"r{run}")
        wait_until(lambda: client.refusal("observe", run="new", **batch) == "")
    assert daemon.metric("commit_failures_total") == daemon.metric("writes_failing") == 0


@pytest.mark.own_store
def test_a_backup_that_fits_nowhere_says_what_it_needs(on_small_disk):
    daemon, disk = on_small_disk
    daemon.stop()
    daemon.start(env=os.environ | {"TMPDIR": str(Path("/", *disk.parts[4:]))})
    with daemon.connect() as client:
        for run in range(14):
            fill(client, f"r{run}", 1600)
        assert "with TMPDIR on a larger disk" in client.refusal("backup")
        assert client.refusal("observe", run="s", ranges=X) == ""


@pytest.mark.own_store
def test_deleting_works_after_another_program_has_filled_the_disk(on_small_disk):
    daemon, disk = on_small_disk
    with daemon.connect() as client:
        fill(client, "r", 1600)
        client.rpc("observe", run="s", ranges=X)
        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(48 * MIB))
        assert "disk is full" in client.refusal("observe", run="s", ranges=X)
        client.rpc("delete", run="r")
        (disk / "filler").unlink()
        assert client.refusal("observe", run="s", ranges=X) == ""


def test_equal_solves_are_computed_once(start, connect):
    daemon = start("--token-share", "100%")
    clients = [connect(daemon, "vision") for _ in range(4)]
    fill(clients[0], "large", 800)
    with frozen(daemon):
        for client in clients:
            client.send("solve", run="large", method="entropy")
    answers = [client.result() for client in clients]
    assert answers == [answers[0]] * 4 and daemon.metric("solves_total") == 1
    clients[0].send("observe", run="large", ranges=X)
    clients[0].send("solve", run="large", method="entropy")
    assert clients[0].result() and "x" in clients[0].result()["tensors"]


@pytest.mark.parametrize(("budget", "fits"), [(192, True), (32, False)])
def test_solves_stay_within_the_budget(start, connect, budget, fits):
    """Each takes about 50 MiB."""
    daemon = start("--memory-budget", f"{budget}MiB", "--max-queued-solves", "16")
    clients = [connect(daemon, "vision") for _ in range(4)]
    fill(clients[0], "large", 8000)
    before = memory_of(daemon, "VmRSS")
    for i, client in enumerate(clients):
        client.send("solve", run="large", method="minmax", floor_db=i)
    speech = connect(daemon, "speech")
    assert speech.rpc("observe", run="small", ranges=X) and speech.rpc("solve", run="small")
    for refusal in [client.next_refusal() for client in clients]:
        if refusal.startswith("unavailable"):  # It ran short while the others held memory.
            refusal = clients[0].refusal("solve", run="large", method="minmax")
        assert refusal == "" if fits else refusal.startswith("limit: the answer: it needs"), refusal
    assert is_sanitized(daemon) or memory_of(daemon, "VmHWM") - before < (budget // 2 + 48) * MIB
    wait_until(lambda: daemon.metric("memory_used_bytes") == 0)


def test_a_commit_that_the_budget_cannot_hold_stores_nothing(new_daemon):
    daemon = new_daemon("--memory-budget", "32MiB").start()
    with daemon.connect() as client:
        refusal = client.refusal("observe", run="r", summaries=histograms(range(16000)))
        assert refusal.startswith("unavailable: the commit") and "--memory-budget" in refusal
        assert client.rpc("runs") == {"runs": []}
        fill(client, "r", 800)


@pytest.mark.parametrize("way", ["connections", "pipeline", "saves", "http"])
def test_solves_that_nobody_waits_for_are_dropped(start, connect, way):
    daemon = start("--solve-threads", "1")
    fill(connect(daemon, "vision"), "large", 1600)
    if way == "http":
        clients = [daemon.http() for _ in range(24)]
        bearer = {"Authorization": f"Bearer {secret('vision')}"}
        for i, link in enumerate(clients):
            link.request("GET", f"/api/solve?run=large&method=entropy&floor_db={i}", None, bearer)
    elif way == "saves":
        clients = [connect(daemon, "vision") for _ in range(24)]
        for i, client in enumerate(clients):
            client.send(
                "save", run="large", name=str(i), options={"method": "entropy", "floor_db": i}
            )
    else:
        clients = [connect(daemon, "vision") for _ in range(24 if way == "connections" else 1)]
        send_solves(clients * (24 // len(clients)))
    wait_until(lambda: daemon.metric("solves_total") > 0)
    for client in clients:
        (client if way == "http" else client.socket).close()
    wait_until(lambda: daemon.metric("queued_solves") == 0 and daemon.metric("connections") <= 1)
    assert daemon.metric("solves_total") < 12


def test_a_client_that_only_stops_sending_gets_its_answers(daemon, client):
    fill(client, "large", 800)
    with frozen(daemon):
        send_solves([client] * 2)
        client.send("stats", run="absent")
        client.socket.shutdown(socket.SHUT_WR)
    assert len(client.result()["tensors"]) == len(client.result()["tensors"]) == 800
    assert client.next_refusal().startswith("not_found") and client.socket.recv(1) == b""


def test_tokens_take_turns_at_solving_and_share_the_queue(start, connect):
    daemon = start("--solve-threads", "1", "--max-queued-solves", "47")
    clients, speech = [connect(daemon, "vision") for _ in range(25)], connect(daemon, "speech")
    fill(clients[0], "large", 1600)
    speech.rpc("observe", run="small", ranges=X)
    with frozen(daemon):
        send_solves(clients)
    wait_until(lambda: daemon.metric('refusals_total{reason="solves"}') == 1)
    assert speech.rpc("solve", run="small")
    assert daemon.metric("queued_solves") > 12


def test_a_burst_goes_in_many_commits_and_counts_whole(start, connect):
    daemon = start()
    connect(daemon, "speech").rpc("observe", run="small", ranges=X)
    ranks = [connect(daemon, "vision") for _ in range(16)]
    batch = {"run": "r", "attempt": "a", "step": 1, "summaries": histograms(range(1600))}
    for rank, client in enumerate(ranks):
        client.send("observe", rank=rank, ranks=len(ranks), **batch)
    assert [client.next_refusal() for client in ranks] == [""] * len(ranks)
    assert daemon.metric("commits_total") >= len(ranks) / 2
    tensors = daemon.rpc("stats", run="r")["tensors"].values()
    assert [tensor["batches"] for tensor in tensors] == [len(ranks)] * 1600


def count_records(daemon, request):
    query = "SELECT count(*) FROM {} WHERE kind > 1 OR substr(name, 1, 1) = 'u'"
    if isinstance(daemon.database, str):
        postgres = request.getfixturevalue("postgres")
        return int(postgres.sql(query.format("calibrant_records"), url=daemon.database))
    with contextlib.closing(sqlite3.connect(f"file:{daemon.database}?mode=ro", uri=True)) as db:
        return db.execute(query.format("records")).fetchone()[0]


@pytest.fixture
def large_file(client):
    fill(client, "large", 9600)
    client.rpc("save", run="large", name="s", options={"method": "minmax"})
    return export(client, "large")


def test_a_large_import_and_a_large_deletion_go_in_parts(daemon, client, large_file, request):
    whole, before = client.rpc("stats", run="large"), daemon.metric("commits_total")
    begin_import(client, "copy", large_file)
    with daemon.connect() as other:
        wait_until(lambda: other.refusal("solution", run="copy", name="s") == "")
        assert other.rpc("stats", run="copy") == whole
    assert client.next_refusal() == ""
    assert daemon.metric("commits_total") - before >= len(large_file) / MIB * 0.8
    # What is left of a deleted run is no part of the next one of its name.
    client.send("delete", run="copy")
    client.send("observe", run="copy", ranges=X)
    client.send("delete", run="large")
    client.send("solution", run="large", name="s")
    assert [client.next_refusal()[:9] for _ in range(4)] == ["", "", "", "not_found"]
    assert client.rpc("solutions", run="copy") == {"solutions": []}
    assert len(read_records(export(client, "copy"))) == 3
    wait_until(lambda: count_records(daemon, request) == 3)


def test_an_import_that_a_crash_cuts_short_is_whole_or_absent(daemon, client, large_file):
    whole = client.rpc("stats", run="large")
    begin_import(client, "copy", large_file)
    before = daemon.metric("commits_total")
    with daemon.connect() as other:
        wait_until(
            lambda: (
                daemon.metric("commits_total") > before + 1
                or other.refusal("attempts", run="copy") == ""
            )
        )
    daemon.kill()
    with daemon.start().connect() as again:
        if again.refusal("attempts", run="copy"):
            begin_import(again, "copy", large_file)
            again.result()
        assert again.rpc("stats", run="copy") == whole
        assert len(export(again, "copy")) == pytest.approx(len(large_file), abs=64)


def test_of_two_imports_under_one_name_one_is_stored_whole(new_daemon, daemon, client, large_file):
    is_shared = isinstance(daemon.database, str)
    other = new_daemon(database=daemon.database).start() if is_shared else daemon

    def send(node):
        with node.connect() as link:
            try:
                begin_import(link, "copy", large_file)
            except RpcError as error:
                return error.code
            return link.next_refusal().split(":")[0]

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(send, [daemon, other])) in (["", "conflict"], ["", "invalid"])
    assert client.rpc("stats", run="copy") == client.rpc("stats", run="large")


def test_what_is_written_and_rewritten_is_linear_in_the_tensors(client):
    written = []
    for n_tensors in 1600, 16000:
        for _ in range(5):
            fill(client, f"r{n_tensors}", n_tensors, attempt="a", step=1)
        records = read_records(export(client, f"r{n_tensors}"))
        written.append(records[0][2]["next_index"] / n_tensors)
        sizes = [piece[4] for piece in pieces_of(records)]
        assert max(sizes) < 2 * MIB and sum(sizes) < 3.3 * 1100 * n_tensors
    assert written[1] < 1.1 * written[0]
    tensors = client.rpc("stats", run="r16000")["tensors"].values()
    assert [tensor["batches"] for tensor in tensors] == [5] * 16000
