"""Writers that never pause, to break things under. The tests and the soaks share them."""

import random
import subprocess
import threading
import time

from job import everything

WRITERS, PIPELINE = 4, 8


def batch(writer, seq):
    ranges = {f"t{i}": [-seq - i, writer + seq / 7] for i in range(10)}
    bins = {"zeros": 1, "positive": {"first": 4064, "counts": [seq]}}
    summaries = {"h": {"min": 0, "max": 1, "count": seq + 1, "histogram": bins}}
    ticket = {"writer": f"w{writer}", "seq": seq}
    return {"run": "job", "step": seq, "ranges": ranges, "summaries": summaries} | ticket


class Load:
    """Each writer pipelines batches to a node, resends to any other after a break, and also moves
    on at will, at times with batches unanswered. On leaving, all that was sent is acknowledged."""

    def __init__(self, nodes, timeout_s=60):
        self.nodes, self.timeout_s = nodes, timeout_s
        self.acknowledged = [0] * WRITERS
        self.times = []  # of each acknowledgement
        self.repeats = 0
        self.failures = []
        self.ending = None
        self.threads = [threading.Thread(target=self.write, args=(i,)) for i in range(WRITERS)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self.ending = time.monotonic() + (0 if failure else 60)
        for thread in self.threads:
            thread.join()
        assert failure or not self.failures, self.failures

    def write(self, writer):
        rng = random.Random(writer)
        try:
            while not self.ending or time.monotonic() < self.ending:
                try:
                    with rng.choice(self.nodes).connect() as client:
                        client.socket.settimeout(self.timeout_s)
                        if self.stream(client, writer, rng):
                            return
                except OSError:
                    time.sleep(0.002)
            raise TimeoutError(f"writer {writer} could not finish")
        except Exception as failure:
            self.failures.append(failure)

    def stream(self, client, writer, rng):
        while True:
            last_round = self.ending
            first = self.acknowledged[writer] + 1
            batches = [batch(writer, first + i) for i in range(PIPELINE)]
            if rng.random() < 0.05:
                client.socket.sendall(b"".join(client.pack("observe", b) for b in batches))
                return False
            statuses = client.pipeline("observe", batches)
            if "unavailable" in statuses:
                time.sleep(0.01)
                return False
            # A `sequence` here would mean that an acknowledged batch is gone.
            assert set(statuses) <= {"stored", "repeat"}, statuses
            self.acknowledged[writer] += PIPELINE
            self.repeats += statuses.count("repeat")
            self.times.append(time.monotonic())
            if last_round:
                return True

    def await_progress(self, timeout_s=60):
        """Until each writer has had a batch acknowledged that it sent after now."""
        wanted = [n + 2 * PIPELINE for n in self.acknowledged]
        deadline = time.monotonic() + timeout_s
        while any(n < least for n, least in zip(self.acknowledged, wanted, strict=True)):
            assert not self.failures, self.failures
            assert time.monotonic() < deadline, "the writers make no progress"
            time.sleep(0.001)

    def assert_equal_to_unbroken(self, reference):
        with reference.connect() as client:
            for writer, n in enumerate(self.acknowledged):
                for first in range(1, n + 1, 500):
                    numbers = range(first, min(first + 500, n + 1))
                    client.pipeline("observe", [batch(writer, seq) for seq in numbers])
        expected = everything(reference)
        for node in self.nodes:
            assert everything(node) == expected


def kill_under_load(daemon, reference, n_kills):
    rng = random.Random(2)
    with Load([daemon]) as load:
        # They name no attempt, so one whose first batch came after a kill would pass for a rerun.
        load.await_progress()
        for _ in range(n_kills):
            if rng.random() < 0.8:
                load.await_progress()
            time.sleep(rng.uniform(0, 0.01))
            daemon.kill()
            daemon.start(stderr=subprocess.DEVNULL)
    load.assert_equal_to_unbroken(reference)
    return load
