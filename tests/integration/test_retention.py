"""What the daemon keeps, and for how long."""

import time

import pytest
from job import Job
from wire import RpcError, wait_until


def names(daemon):
    return [run["name"] for run in daemon.rpc("runs")["runs"]]


def write(daemon, run):
    return daemon.rpc("observe", run=run, ranges={"x": [0, 1]})


def test_the_limit_on_runs_holds_at_its_edge_and_over_a_restart(new_daemon):
    daemon = new_daemon("--max-runs", "3").start()
    with daemon.connect() as client:
        batches = [{"run": run, "ranges": {"x": [0, 1]}} for run in "abacda"]
        assert client.pipeline("observe", batches) == ["stored"] * 4 + ["denied", "stored"]
    exported = daemon.rpc("export", run="a")["data"]
    daemon.kill()
    daemon.start()
    for method, more in (
        ("graph", {"graph": {"tensors": {"x": {}}}}),
        ("import", {"data": exported}),
    ):
        with pytest.raises(RpcError, match="limit of 3 runs; delete some"):
            daemon.rpc(method, run="d", **more)
    daemon.rpc("delete", run="b")
    write(daemon, "d")
    assert names(daemon) == ["a", "c", "d"]


def test_retention_deletes_idle_runs_only_where_it_is_on(new_daemon):
    keeping, pruning = new_daemon().start(), new_daemon("--retention", "2s").start()
    for daemon in keeping, pruning:
        write(daemon, "idle")
        write(daemon, "live")
    writes = []
    wait_until(lambda: writes.append(write(pruning, "live")) or names(pruning) == ["live"])
    assert pruning.rpc("stats", run="live")["tensors"]["x"]["batches"] == 1 + len(writes)
    assert names(keeping) == ["idle", "live"]


def test_a_forgotten_writer_never_counts_twice(new_daemon, build_dir):
    daemon, now = new_daemon("--writer-expiry", "1s").start(), int(time.time())

    def batch(writer, seq, sent):
        return {"run": "r", "writer": writer, "seq": seq, "sent": sent, "ranges": {writer: [0, 1]}}

    def is_forgotten(writer):
        """Asks by a new id, since a batch of the writer itself would keep it known."""
        probe = batch(f"probe{time.time()}", 2, writer["sent"])
        return client.pipeline("observe", [probe]) == ["limit"]

    kept = [batch("untimed", 1, None), batch("fast clock", 1, now + 9999)]
    with daemon.connect() as client, Job(build_dir, daemon.address, 1) as job:
        job.advance(5)
        wait_until(lambda: "job" in names(daemon))
        time.sleep(1 - time.time() % 1)
        timed = [batch("timed", seq, int(time.time())) for seq in (1, 2)]
        assert client.pipeline("observe", timed + kept) == ["stored"] * 4
        wait_until(lambda: is_forgotten(timed[0]))
        assert client.pipeline("observe", timed + kept) == ["limit"] * 2 + ["repeat"] * 2
        fresh = [batch("timed", 3, int(time.time())), batch("new", 1, int(time.time()))]
        assert client.pipeline("observe", fresh) == ["sequence", "stored"]
        job.advance(5)
    assert daemon.rpc("stats", run="r")["tensors"]["timed"]["batches"] == 2
    assert daemon.rpc("stats", run="job")["tensors"]["activation"]["batches"] == 10


def test_the_listing_leaves_out_attempts_of_which_nothing_is_left(client):
    def after(attempt, steps, name):
        for step in steps:
            client.rpc("observe", run="r", attempt=attempt, step=step, ranges={name: [0, 1]})
        [run] = client.rpc("runs")["runs"]
        assert run["tensors"] == len(client.rpc("stats", run="r")["tensors"])
        return run["tensors"], run["batches"]

    assert after("first", [0, 1, 2], "a") == (1, 3)
    assert after("rerun", [0, 1], "b") == (1, 2)
    assert after("restart", [2], "c") == (2, 3)
