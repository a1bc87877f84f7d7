"""Jobs, ranks, reruns, resumes, stragglers, wrong clocks, outages and restores, in a seeded order.

The writers follow docs/protocol.md. The model is only the set of batches that each attempt has had
acknowledged. After each event, each solve must be of one job or fail, and each of those batches
must be readable and count once, unless the bound on attempts lets its attempt go.
CALIBRANT_SEEDS says how many seeds to run.
"""

import copy
import itertools
import os
import random
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from wire import RpcError

HOUR_MS = 3_600_000
LISTED, LATEST_KEPT = 16, 8


def now_ms():
    return int(time.time() * 1000)


@dataclass(eq=False)
class Start:
    """One start of a job. `attempt` is None until the daemon has given an unnamed one its id."""

    number: int
    job: int
    run: str
    attempt: str | None
    began_ms: int
    skew_ms: int | None  # of a writer that gives its clock's readings, and not its age
    first_step: int
    ended_ms: int | None = None
    is_refused: bool = False
    ranks: list = field(default_factory=list)


@dataclass(eq=False)
class Rank:
    start: Start
    rank: int
    step: int
    writer: str
    seq: int = 1  # of the first in `unsent`
    unsent: deque = field(default_factory=deque)
    weights: tuple | None = None  # the number and the batch of the last that were acknowledged
    owes_graph: bool = False
    is_renamed: bool = False
    link: object = None


@dataclass
class Model:
    batches: dict = field(default_factory=dict)  # by start: a set of (rank, step)
    written: list = field(default_factory=list)  # the starts, the last written last
    dropped: set = field(default_factory=set)


class World:
    def __init__(self, daemon, postgres, seed):
        self.daemon, self.postgres, self.random = daemon, postgres, random.Random(seed)
        self.starts, self.model, self.saved = [], Model(), None
        self.numbers, self.seen = itertools.count(), Counter()
        self.epoch_ms = now_ms() - 10_000 * HOUR_MS

    def ranks(self):
        return [rank for start in self.starts for rank in start.ranks]

    def begin(self, run, job=None, first_step=0, n_ranks=1):
        """Named starts lie hours apart, so that no delay of a message can change their order."""
        number, is_named = len(self.starts), run == "named"
        began_ms = self.epoch_ms + number * HOUR_MS if is_named else now_ms()
        skew_ms = self.random.choice([None, None, HOUR_MS * 5, -HOUR_MS * 5]) if is_named else None
        job = number if job is None else job
        attempt = f"a{number}" if is_named else None
        start = Start(number, job, run, attempt, began_ms, skew_ms, first_step)
        start.ranks = [Rank(start, r, first_step, f"w{next(self.numbers)}") for r in range(n_ranks)]
        start.ranks[0].owes_graph = is_named
        self.starts.append(start)
        return start

    def observe(self, rank, n_steps):
        start = rank.start
        for step in range(rank.step, rank.step + n_steps):
            ranges = {
                "x": [0, start.job + 1],
                f"job{start.job}": [0, 1],
                f"n{start.number}": [0, 1],
            }
            rank.unsent.append({"step": step, "ranges": ranges})
            if rank.rank == 0 and (step - start.first_step) % 8 == 0:
                rank.unsent[-1]["weights"] = {"w": [-start.job - 1, step]}
        rank.step += n_steps

    def source(self, rank):
        start = rank.start
        source = {"run": start.run, "age_ms": now_ms() - start.began_ms}
        if start.run == "named" or rank.is_renamed:
            source["attempt"] = start.attempt
        if start.run == "named" and rank.rank == 0:
            source["revision"] = 1
        if start.ended_ms:
            source["ended_ms"] = now_ms() - start.ended_ms
        return source

    def note_write(self, start):
        self.model.written = [n for n in self.model.written if n != start.number] + [start.number]
        self.model.batches.setdefault(start.number, set())

    def send_graph(self, rank):
        job = rank.start.job
        graph = {"inputs": ["x"], "tensors": {f"graph{job}": {"range": [0, 1]}, f"job{job}": {}}}
        refusal = rank.link.refusal("graph", graph=graph, **self.source(rank))
        assert bool(refusal) == (rank.start.number in self.model.dropped)
        if not refusal:
            self.note_write(rank.start)
        rank.owes_graph = False

    def send_batch(self, rank, hears_answer):
        start, batch = rank.start, rank.unsent[0]
        params = self.source(rank) | {"writer": rank.writer, "seq": rank.seq}
        if start.run == "named":
            params |= {"rank": rank.rank, "ranks": len(start.ranks)}
        if start.skew_ms is not None:
            batch.setdefault("sent", (now_ms() + start.skew_ms) // 1000)
            params |= {"age_ms": None, "started_ms": start.began_ms + start.skew_ms}
        # What may differ from send to send must not move the other keys.
        rank.link.send("observe", **dict(sorted((params | batch).items())))
        _, _, error, result = rank.link.reply()
        self.seen[error["code"] if error else result["status"]] += 1
        if error and error["code"] == "sequence":
            return self.recover(rank, error["known"])
        if error:
            assert start.run == "unnamed" and not start.attempt, error
            start.is_refused = True
        elif result["status"] == "stored":
            assert not start.is_refused
            assert start.attempt in (None, result.get("attempt", start.attempt))
            start.attempt = start.attempt or result["attempt"]
            self.note_write(start)
            if "step" in batch:
                assert (rank.rank, batch["step"]) not in self.model.batches[start.number]
                self.model.batches[start.number].add((rank.rank, batch["step"]))
            rank.owes_graph |= "lacks" in result
        elif result["status"] == "superseded":
            assert start.number in self.model.dropped
        if hears_answer:
            if "weights" in batch:
                rank.weights = rank.seq, batch
            rank.unsent.popleft()
            rank.seq += 1
        return None

    def recover(self, rank, known):
        if rank.start.is_refused:
            rank.unsent.clear()
            return
        if rank.weights and rank.weights[0] > known:
            rank.unsent.appendleft(rank.weights[1] | {"lost": True})
        rank.unsent.appendleft({"lost": True})
        rank.writer, rank.seq, rank.weights = f"w{next(self.numbers)}", 1, None
        rank.is_renamed = True

    def send(self, rank, n, hears_last=True):
        rank.link = rank.link or self.daemon.connect()
        for left in reversed(range(n)):
            if rank.owes_graph:
                self.send_graph(rank)
            elif rank.unsent:
                self.send_batch(rank, hears_last or left > 0)
        self.check_bound(rank.start.run)
        if rank.start.ended_ms:
            self.hang_up(rank)

    def hang_up(self, rank):
        if rank.link:
            with rank.link:
                rank.link.finish()
        rank.link = None

    def end(self, start):
        """What is unsent stays, as in a spool."""
        start.ended_ms = now_ms()
        for rank in start.ranks:
            self.hang_up(rank)

    # The events.

    def rerun(self):
        start = self.begin("named", n_ranks=self.random.randint(1, 3))
        for rank in start.ranks:
            self.observe(rank, self.random.randint(1, 24))

    def unnamed_rerun(self):
        for start in self.starts:
            if start.run == "unnamed" and not start.ended_ms:
                self.end(start)
        [rank] = self.begin("unnamed").ranks
        self.observe(rank, self.random.randint(2, 12))
        self.send(rank, 2)

    def crash_loop(self):
        for _ in range(self.random.randint(1, 6)):
            start = self.begin("named")
            self.observe(start.ranks[0], 1)
            self.end(start)
            self.send(start.ranks[0], 2)

    def resume(self):
        """Of the latest job that got anywhere, from a checkpoint that the daemon has seen."""
        named = [start for start in self.starts if start.run == "named"]
        parent = next((s for s in reversed(named) if s.ranks[0].step > 1 or not s.ended_ms), None)
        stored = self.model.batches.get(parent.number, ()) if parent else ()
        steps = sorted({step for _, step in stored if step > max(parent.first_step, 7)})
        if len(steps) < 2:
            return
        self.end(parent)
        start = self.begin("named", parent.job, self.random.choice(steps[1:]), len(parent.ranks))
        for rank in start.ranks:
            self.observe(rank, self.random.randint(1, 12))
        self.send(start.ranks[0], 2)
        assert self.listing("named")[0]["resumes"]
        self.seen["resumes"] += 1

    def train(self):
        running = [start for start in self.starts if not start.ended_ms]
        for rank in self.random.choice(running).ranks if running else ():
            self.observe(rank, self.random.randint(1, 8))

    def deliver(self):
        waiting = [rank for rank in self.ranks() if rank.unsent]
        for rank in self.random.sample(waiting, min(3, len(waiting))):
            self.send(rank, self.random.choice([1, 2, 12, 24]), self.random.random() < 0.8)

    def finish(self):
        if running := [start for start in self.starts if not start.ended_ms]:
            self.end(self.random.choice(running))

    def outage(self, meanwhile=lambda: None):
        self.daemon.kill()
        for rank in self.ranks():
            if rank.link:
                rank.link.socket.close()
            rank.link = None
        meanwhile()
        self.daemon.start()

    def back_up(self):
        if self.postgres:
            copying = "DROP TABLE IF EXISTS saved; CREATE TABLE saved AS TABLE calibrant_records"
            self.postgres.sql(copying, url=self.daemon.database)
        data = None if self.postgres else self.daemon.rpc("backup")["data"]
        self.saved = data, copy.deepcopy(self.model)

    def restore(self):
        def replace():
            if self.postgres:
                copying = "TRUNCATE calibrant_records; INSERT INTO calibrant_records TABLE saved"
                self.postgres.sql(copying, url=self.daemon.database)
            else:
                Path(f"{self.daemon.database}-wal").unlink()
                self.daemon.database.write_bytes(self.saved[0])

        if self.saved:
            self.outage(replace)
            self.model = copy.deepcopy(self.saved[1])

    # The checks.

    def known(self, run):
        return [self.starts[n] for n in self.model.written if self.starts[n].run == run]

    def listing(self, run):
        return self.daemon.rpc("attempts", run=run)["attempts"] if self.known(run) else []

    def check_bound(self, run):
        known, listed = self.known(run), [entry["attempt"] for entry in self.listing(run)]
        assert len(listed) == min(len(known), LISTED)
        for start in [start for start in known if start.attempt not in listed]:
            assert start not in known[-LATEST_KEPT:]
            self.model.written.remove(start.number)
            del self.model.batches[start.number]
            self.model.dropped.add(start.number)
            self.seen["dropped"] += 1
        if run == "named":
            assert listed == [f"a{n}" for n in sorted(s.number for s in self.known(run))[::-1]]

    def check(self, client, start):
        asked, stored = (
            {"run": start.run, "attempt": start.attempt},
            self.model.batches[start.number],
        )
        tensors = client.rpc("stats", **asked)["tensors"]
        assert tensors.get(f"n{start.number}", {"batches": 0})["batches"] == len(stored)
        try:
            solved = client.rpc("solve", **asked)["tensors"]
        except RpcError as error:
            assert error.code == "unsolvable" or not stored, error
            assert any(r.unsent or r.owes_graph or r.is_renamed for r in start.ranks) or self.saved
            self.seen["unsolvable"] += 1
            return
        self.seen["solved"] += 1
        assert {name for name in tensors if name.startswith("job")} <= {f"job{start.job}"}
        if not stored:
            return
        assert solved["x"]["range"] == [0, start.job + 1]
        assert (f"graph{start.job}" in solved) == (start.run == "named")
        assert {rank for rank, _ in stored} == set(range(len(start.ranks)))
        last = max(step for rank, step in stored if rank == 0)
        weights = client.rpc("stats", to_solve=True, **asked)["tensors"]["w"]
        assert [weights["min"], weights["max"]] == [
            -start.job - 1,
            last - (last - start.first_step) % 8,
        ]

    def check_some(self, n):
        numbers = sorted(self.model.written)
        with self.daemon.connect() as client:
            for number in self.random.sample(numbers, min(n, len(numbers))):
                self.check(client, self.starts[number])


EVENTS = {"deliver": 10, "train": 4, "rerun": 3, "resume": 3, "unnamed_rerun": 2, "finish": 2}
EVENTS |= {"crash_loop": 2, "outage": 1, "back_up": 1, "restore": 1}


@pytest.mark.parametrize("seed", range(int(os.environ.get("CALIBRANT_SEEDS", "2"))))
def test_each_solve_is_of_one_job_and_nothing_acknowledged_is_lost(daemon, request, seed):
    is_shared = not isinstance(daemon.database, Path)
    world = World(daemon, request.getfixturevalue("postgres") if is_shared else None, seed)
    for event in world.random.choices(list(EVENTS), list(EVENTS.values()), k=120):
        getattr(world, event)()
        world.check_some(3)
    for rank in world.ranks():
        while rank.unsent or rank.owes_graph:
            world.send(rank, 50)
        world.hang_up(rank)
    world.check_some(2 * LISTED)
    print(world.seen)
    assert all(world.seen[what] for what in ("stored", "solved", "unsolvable"))
