"""An acknowledged batch is never lost or counted twice, whatever happens to the daemon."""

import random
import resource
import threading
import time

from job import Job, everything

RANKS = 4


def unbroken(new_daemon, build_dir, *steps):
    daemon = new_daemon().start()
    with Job(build_dir, daemon.address, len(steps)) as job:
        job.advance(*steps)
    return everything(daemon)


def test_kills_under_library_writers_change_no_byte(new_daemon, build_dir):
    rng = random.Random(1)
    daemon = new_daemon().start()
    totals = [0] * RANKS
    with Job(build_dir, daemon.address, RANKS) as job:
        for _ in range(12):
            # Batches this large go at once, so the kill falls among their commits.
            steps = [rng.choice([1, 30, 700]) for _ in range(RANKS)]
            totals = [a + b for a, b in zip(totals, steps, strict=True)]
            job.advance(*steps)
            time.sleep(rng.choice([0, 0.003, 0.01, 0.03, 0.2]) * rng.uniform(1, 1.2))
            daemon.kill()
            daemon.start()
        job.advance(*[max(totals) - total for total in totals])
    assert everything(daemon) == unbroken(new_daemon, build_dir, *[max(totals)] * RANKS)
    batches = daemon.rpc("stats", run="job")["tensors"]["activation"]["batches"]
    assert batches == RANKS * max(totals)


def batch(writer, seq):
    ranges = {f"t{i}": [-seq - i, writer + seq / 7] for i in range(10)}
    return {"run": "job", "writer": f"w{writer}", "seq": seq, "step": seq, "ranges": ranges}


def stream(daemon, writer, acknowledged, stop):
    """Pipelines batches without a pause, and resends what is unanswered after each break."""
    deadline = time.monotonic() + 120
    while not stop.is_set() and time.monotonic() < deadline:
        try:
            with daemon.connect() as client:
                while True:
                    finishing = stop.is_set()
                    first = acknowledged[writer] + 1
                    statuses = client.pipeline(
                        "observe", [batch(writer, first + i) for i in range(8)]
                    )
                    assert set(statuses) <= {"stored", "repeat"}
                    acknowledged[writer] += 8
                    if finishing:
                        return
        except OSError:
            time.sleep(0.002)


def test_kills_in_the_middle_of_pipelines_change_no_byte(new_daemon):
    rng = random.Random(2)
    daemon = new_daemon().start()
    acknowledged, stop = [0] * RANKS, threading.Event()
    writers = [
        threading.Thread(target=stream, args=(daemon, i, acknowledged, stop)) for i in range(RANKS)
    ]
    for writer in writers:
        writer.start()
    try:
        for _ in range(25):
            time.sleep(rng.uniform(0.005, 0.03))
            daemon.kill()
            daemon.start()
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    reference = new_daemon().start()
    for writer, n in enumerate(acknowledged):
        unanswered = [batch(writer, n + 1 + i) for i in range(8)]
        with daemon.connect() as client:
            assert set(client.pipeline("observe", unanswered)) <= {"stored", "repeat"}
        with reference.connect() as client:
            client.pipeline("observe", [batch(writer, seq) for seq in range(1, n + 9)])
    assert min(acknowledged) > 0
    assert everything(daemon) == everything(reference)


def test_what_merged_while_the_daemon_was_away_equals_an_unbroken_run(new_daemon, build_dir):
    daemon = new_daemon().start()
    daemon.stop()
    with Job(build_dir, daemon.address, 2) as job:
        job.advance(5000, 5000)
        daemon.start()
    reference = new_daemon().start()
    with Job(build_dir, reference.address, 2) as job:
        for _ in range(10):
            job.advance(500, 500)
    assert everything(daemon) == everything(reference)
    assert daemon.rpc("runs")["runs"][0]["batches"] < 2 * 1024


def test_a_writer_goes_on_when_the_database_is_replaced(new_daemon, build_dir):
    first, second = new_daemon().start(), new_daemon()
    with Job(build_dir, first.address, 1) as job:
        job.advance(10)
        while not first.rpc("runs")["runs"] or first.rpc("runs")["runs"][0]["batches"] < 10:
            time.sleep(0.02)
        first.stop()
        second.address = first.address
        second.start()
        job.advance(5)
    assert second.rpc("stats", run="job")["steps"] == [10, 14]


def test_after_a_full_disk_later_numbers_wait_for_the_resent_one(daemon, client):
    assert client.pipeline("observe", [batch(0, 1)]) == ["stored"]
    unlimited = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, unlimited[1]))
    assert client.pipeline("observe", [batch(0, 2)]) == ["unavailable"]
    assert client.rpc("stats", run="job")["tensors"]["t0"]["batches"] == 1
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, unlimited)
    statuses = client.pipeline("observe", [batch(0, seq) for seq in (3, 2, 3)])
    assert statuses == ["sequence", "stored", "stored"]
    assert client.rpc("stats", run="job")["tensors"]["t0"]["batches"] == 3
