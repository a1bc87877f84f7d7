"""The SQLite file: who may open it, what damage does, and backups."""

import contextlib
import os
import resource
import shutil
import sqlite3
import subprocess
from pathlib import Path

import msgpack
import pytest
from growth import assert_level, grow
from job import Job, everything
from wire import RpcError

pytestmark = pytest.mark.own_store

WRITER, HEAD, CATALOG, PART, GRAPH = range(1, 6)


def sql(path, statement, *values):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement, values).fetchall()


def contents(daemon):
    files = (Path(f"{daemon.database}{suffix}") for suffix in ("", "-wal"))
    return [file.read_bytes() if file.exists() else None for file in files]


def assert_refused(daemon, reason):
    before = contents(daemon)
    ended = subprocess.run(
        [*daemon.command, "--listen", "127.0.0.1:0"], capture_output=True, timeout=20
    )
    assert ended.returncode == 1
    assert reason in ended.stderr.decode()
    assert contents(daemon) == before


def batch(run, seq, n=1):
    ranges = {f"x{i}": [0, seq] for i in range(n)}
    return {"run": run, "writer": run, "seq": seq, "step": seq, "ranges": ranges}


@pytest.fixture
def stopped(daemon):
    with daemon.connect() as client:
        client.pipeline("observe", [batch(run, 1, 2000) for run in ("bad", "good")])
        client.rpc("graph", run="bad", graph={"tensors": {"x0": {}}})
    assert daemon.stop() == 0
    return daemon


def test_a_second_daemon_is_refused(daemon, client):
    client.rpc("observe", **batch("r", 1))
    assert_refused(daemon, "another daemon is using it")
    assert client.rpc("observe", **batch("r", 2)) == {"status": "stored"}


def test_a_newer_schema_is_refused_even_with_the_log_of_a_crash(stopped, new_daemon):
    crashed = new_daemon()
    with contextlib.closing(sqlite3.connect(stopped.database)) as database:
        database.execute("PRAGMA user_version = 3")
        for suffix in "", "-wal":
            shutil.copy(f"{stopped.database}{suffix}", f"{crashed.database}{suffix}")
    for daemon in stopped, crashed:
        assert_refused(daemon, "version 3, from a newer release")


def test_another_programs_database_is_refused(new_daemon):
    daemon = new_daemon()
    sql(daemon.database, "CREATE TABLE theirs (x)")
    daemon.database.chmod(0o644)
    assert_refused(daemon, "not a calibrant database")
    assert daemon.database.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: b"not a database" * 99,
        lambda file: file[: len(file) // 2],
        lambda file: file[:-9000] + bytes(9000),
        lambda file: file[:8192] + file[8192:12288].replace(b"good", b"gool") + file[12288:],
    ],
    ids=["text", "cut", "zeroed", "index"],
)
def test_a_damaged_file_is_refused(stopped, damage):
    stopped.database.write_bytes(damage(stopped.database.read_bytes()))
    assert_refused(stopped, "damaged")


@pytest.mark.parametrize("kind", [WRITER, HEAD, CATALOG, PART, GRAPH])
def test_a_changed_bit_is_reported_and_harms_no_other_run(stopped, kind):
    where = "WHERE kind = ? AND name LIKE '%bad' AND (number = 0 OR kind = 5)"
    [(value,)] = sql(stopped.database, f"SELECT value FROM records {where}", kind)
    value = bytearray(value)
    value[len(value) // 2] ^= 1
    sql(stopped.database, f"UPDATE records SET value = ? {where}", value, kind)
    with stopped.start().connect() as client:
        batches = [batch(run, seq) for seq in (2, 3) for run in ("bad", "good")]
        bad = "stored" if kind >= PART else "damaged"
        assert client.pipeline("observe", batches) == [bad, "stored"] * 2
        for method in ("solve", "export") if kind != WRITER else ():
            with pytest.raises(RpcError, match='of run "bad" is damaged'):
                client.rpc(method, run="bad", **({"steps": [1, 1]} if method == "solve" else {}))
        listed = [run.get("damaged") for run in client.rpc("runs")["runs"]]
        assert listed == [kind == HEAD or None, None]
        client.rpc("delete", run="bad")
        assert client.rpc("observe", run="bad", ranges={"x": [0, 1]}) == {"status": "stored"}
        assert client.rpc("stats", run="good")["tensors"]["x0"]["batches"] == 3


def test_a_page_that_breaks_in_use_harms_no_other_run(daemon, client):
    """Its catalog lies on a chain of pages, each of which starts with the number of the next."""
    names = {f"{i:03}{'n' * 100}": [0, 1] for i in range(200)}
    client.rpc("observe", run="bad", ranges=names)
    daemon.stop()
    daemon.start()
    with daemon.database.open("r+b") as file:
        file.seek(file.read().index(b"100" + b"n" * 9) // 4096 * 4096)
        file.write(b"\xff" * 4)
    with daemon.connect() as client:
        # A run that is larger than the cache drives out what the check at the start has read.
        for step in range(6):
            slices = {"axis": 0, "min": bytes(4 << 19), "max": bytes(4 << 19)}
            summaries = {"x": {"min": 0, "max": 0, "slices": slices}}
            client.rpc("observe", run="large", step=step, summaries=summaries)
        batches = [batch("good", 1), batch("bad", 1), batch("good", 2)]
        client.pipeline("observe", batches)
        first, second, third = client.pipeline("observe", batches)
        assert second == "damaged"
        assert {first, third} <= {"stored", "repeat"}


def test_the_files_are_private_whatever_the_umask_or_their_past(new_daemon):
    daemon = new_daemon()
    for _ in range(2):
        daemon.start(umask=0).rpc("observe", run="r", ranges={"x": [0, 1]})
        files = list(daemon.database.parent.glob(f"{daemon.database.name}*"))
        assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 3
        daemon.kill()
        for file in files:
            file.chmod(0o666)


def test_a_backup_under_load_is_a_snapshot_that_restores(
    daemon, new_daemon, build_dir, calibrant, tmp_path
):
    restored, busy = new_daemon(), tmp_path / "busy.db"
    with Job(build_dir, daemon.address, 2) as job:
        job.advance(300, 300)
    before = everything(daemon)
    with daemon.connect() as client:
        for seq in range(1, 201):
            client.send("observe", **batch("r", seq, 50))
        client.result()
        calibrant(daemon, "backup", busy)
    shutil.copy(busy, restored.database)
    assert everything(restored.start()) == before
    n = restored.rpc("stats", run="r")["tensors"]["x0"]["batches"]
    with restored.connect() as client:
        statuses = client.pipeline("observe", [batch("r", seq, 50) for seq in range(1, 201)])
    assert statuses == ["repeat"] * n + ["stored"] * (200 - n)
    assert not list(tmp_path.glob("*scratch*")) + list(tmp_path.glob("*partial*"))


def test_a_backup_is_not_restored_under_the_old_log(daemon, calibrant, tmp_path):
    daemon.rpc("observe", **batch("r", 1))
    calibrant(daemon, "backup", tmp_path / "backup")
    daemon.rpc("observe", **batch("r", 2))
    daemon.kill()
    daemon.database.unlink()
    assert_refused(daemon, "move the log away")
    shutil.copy(tmp_path / "backup", daemon.database)
    assert_refused(daemon, "move the log away")
    os.remove(f"{daemon.database}-wal")
    assert daemon.start().rpc("stats", run="r")["steps"] == [1, 1]


def test_a_backup_does_not_replace_the_live_file(daemon, calibrant):
    with pytest.raises(subprocess.CalledProcessError) as failure:
        calibrant(daemon, "backup", daemon.database)
    assert b"in use by a daemon" in failure.value.stderr


def test_a_backup_without_room_fails_and_leaves_nothing(daemon, client, tmp_path):
    client.rpc("observe", **batch("r", 1, 2000))
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (10000, limits[1]))
    with pytest.raises(RpcError) as failure:
        client.rpc("backup")
    assert failure.value.code == "unavailable"
    assert not list(tmp_path.glob("*scratch*"))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    assert client.rpc("backup")["data"].startswith(b"SQLite format 3")


def test_a_full_disk_refuses_writes_keeps_reads_and_heals(daemon, client):
    assert client.pipeline("observe", [batch("r", 1)]) == ["stored"]
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
    assert client.pipeline("observe", [batch("r", 2)]) == ["unavailable"]
    assert client.rpc("stats", run="r")["tensors"]["x0"]["batches"] == 1
    client.rpc("declare", first=0, names=["x"])
    assert client.refusal("observe", run="r", writer="new", seq=2).startswith("sequence")
    assert daemon.metric("writes_failing") == 1
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    statuses = client.pipeline("observe", [batch("r", seq) for seq in (3, 2, 3)])
    assert statuses == ["sequence", "stored", "stored"]
    assert daemon.metric("writes_failing") == 0
    assert client.rpc("stats", run="r")["tensors"]["x0"]["batches"] == 3


def test_the_file_levels_off_in_a_long_run(daemon, build_dir):
    """Memory is left to the soak: under a sanitizer it grows by design."""
    assert_level(list(grow(daemon, build_dir, 60_000, 3, 6000)), 1.6, "file")


def test_each_old_bucket_is_stored_as_one_piece(daemon, client):
    for step in range(1500):
        client.rpc("observe", run="r", step=step, ranges={"x": [0, 1]})
    buckets = sorted(b["steps"] for b in client.rpc("history", run="r", tensor="x")["buckets"])
    assert daemon.stop() == 0
    [(head,)] = sql(daemon.database, "SELECT value FROM records WHERE kind = ?", HEAD)
    pieces = sorted(piece[:2] for piece in msgpack.unpackb(head)["attempts"][0]["pieces"])
    assert pieces[:6] == buckets[:6]


@pytest.mark.parametrize("what", ["folder", "log", "replaced"])
def test_a_daemon_whose_files_are_gone_refuses_writes_and_can_be_saved(
    new_daemon, calibrant, tmp_path, what
):
    (folder := tmp_path / "data").mkdir()
    daemon = new_daemon(database=folder / "c.db").start()
    with daemon.connect() as client:
        client.rpc("observe", **batch("r", 1))
        assert daemon.get("/readyz")[0] == 200
        if what == "log":
            (folder / "c.db-wal").unlink()
        else:
            shutil.rmtree(folder)
        if what == "replaced":
            folder.mkdir()
            new_daemon(database=daemon.database).start()
        refusal = client.refusal("observe", **batch("r", 2))
    assert refusal.startswith("unavailable") and "has been removed or replaced" in refusal
    assert daemon.get("/readyz")[0] == 503
    calibrant(daemon, "backup", tmp_path / "saved.db")
    saved = new_daemon(database=tmp_path / "saved.db").start()
    assert saved.rpc("observe", **batch("r", 2)) == {"status": "stored"}
    assert saved.rpc("stats", run="r")["tensors"]["x0"]["batches"] == 2
