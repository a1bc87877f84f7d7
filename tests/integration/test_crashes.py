"""An acknowledged batch is never lost or counted twice, whatever happens to the daemon."""

import random
import threading
import time

import pytest
from job import Job, everything
from load import batch, kill_under_load
from wire import wait_until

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


def test_kills_in_the_middle_of_pipelines_change_no_byte(new_daemon):
    kill_under_load(new_daemon().start(), new_daemon().start(), 25)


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


@pytest.mark.own_store
def test_a_job_that_ends_during_an_outage_outwaits_it(daemon, build_dir):
    with Job(build_dir, daemon.address, 1) as job:
        job.advance(1)
        wait_until(lambda: daemon.rpc("runs")["runs"])
        daemon.stop()
        job.advance(4)
        restart = threading.Timer(11, daemon.start)  # past the wait for a daemon never seen
        restart.start()
    restart.join()
    assert daemon.rpc("stats", run="job")["steps"] == [0, 4]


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
    # Step 9 held the latest weights, so it is sent again.
    assert second.rpc("stats", run="job")["steps"] == [9, 14]


def test_no_repeat_of_a_refused_batch_passes_for_stored(client):
    def spoiled(seq):
        return batch(0, seq) | ({"ranges": {"t0": [1, 0]}} if seq % 2 else {})

    for first in range(1, 2101, 300):
        client.pipeline("observe", [spoiled(seq) for seq in range(first, first + 300)])
    repeats = [spoiled(seq) for seq in (3, 4, 101, 102, 2099, 2100)]
    assert client.pipeline("observe", repeats) == ["limit"] * 2 + ["invalid", "repeat"] * 2
