"""No job loses its statistics to another under the same name, or is handed another's."""

import itertools
import shutil
import time

import pytest
from archives import GRAPH, read_records
from wire import RpcError, wait_until

HOUR_MS = 3_600_000


def batches(steps, top=1.0, **source):
    return [{"run": "r", "step": s, "ranges": {"x": [0, top]}, **source} for s in steps]


def send(client, steps, top=1.0, **source):
    return set(client.pipeline("observe", batches(steps, top, **source)))


def run_job(daemon, steps, top=1.0, **source):
    with daemon.connect() as client:
        answers = send(client, steps, top, **source)
        client.finish()
    return answers


def x(client, **params):
    stats = client.rpc("stats", **{"run": "r"} | params)["tensors"]["x"]
    return stats["max"], stats["batches"]


def solved(client, **params):
    tensors = client.rpc("solve", **{"run": "r"} | params)["tensors"]
    return {name: entry["range"][1] for name, entry in tensors.items()}


def attempts(client, key="attempt", run="r"):
    return [attempt[key] for attempt in client.rpc("attempts", run=run)["attempts"]]


def graph(constant):
    return {"inputs": ["x"], "tensors": {constant: {"range": [0, 7]}}}


def export(client, **params):
    return client.rpc("export", run="r", **params)["data"]


def test_a_second_job_hides_the_first_and_destroys_nothing(daemon, client):
    client.rpc("graph", run="r", attempt="long", graph=graph("g"), target="onnxruntime")
    send(client, range(5000), top=2.55, attempt="long")
    questions = {
        "stats": {"detail": True, "to_solve": True},
        "history": {"tensor": "x"},
        "solve": {},
        "explain": {"tensor": "x"},
    }
    before = {method: client.rpc(method, run="r", **asked) for method, asked in questions.items()}
    assert (before["stats"]["target"], before["stats"]["attempt"]) == ("onnxruntime", "long")
    assert client.rpc("runs")["runs"][0]["target"] == "onnxruntime"
    client.rpc("graph", run="r", attempt="crash", graph=graph("h"))
    assert "`calibrant attempts` lists others" in client.refusal("solve", run="r")
    send(client, [0], top=255, attempt="crash")

    assert solved(client) == {"x": 255, "h": 7}
    for method, asked in questions.items():
        assert client.rpc(method, run="r", attempt="long", **asked) == before[method]
    client.rpc("save", run="r", name="kept", attempt="long")
    assert client.rpc("solution", run="r", name="kept") == before["solve"]
    assert daemon.get("/api/solve?run=r&attempt=long")[1]["steps"] == before["solve"]["steps"]
    listed = daemon.get("/api/attempts?run=r")[1]["attempts"]
    assert [[a[key] for key in ("attempt", "current", "steps", "target")] for a in listed] == [
        ["crash", True, [0, 0], None],
        ["long", False, [0, 4999], "onnxruntime"],
    ]
    assert daemon.get("/api/stats?run=r&attempt=7")[1]["code"] == "not_found"
    assert client.refusal("solve", run="r", attempt="typo").startswith("not_found: run")


def test_an_export_has_all_attempts_or_one_with_what_it_resumes(client):
    for attempt, steps, top in ("a", range(64), 1), ("b", range(32, 40), 2), ("c", [0], 3):
        client.rpc("graph", run="r", attempt=attempt, graph=graph(attempt))
        send(client, steps, top, attempt=attempt)
    client.rpc("import", run="all", data=export(client))
    client.rpc("import", run="one", data=export(client, attempt="b"))
    assert attempts(client, run="all") == ["c", "b", "a"]
    assert attempts(client, run="one") == ["b"]
    assert x(client, run="one") == x(client, run="all", attempt="b") == (2, 40)
    assert solved(client, run="one") == {"x": 2, "b": 7}
    client.rpc("observe", run="one", attempt="d", step=0, weights={"x": [0, 9]})
    assert x(client, run="one") == (9, 1)


def test_a_target_is_verified_and_is_the_default_of_a_solve(client):
    assert "target" in client.refusal("graph", run="r", graph=False, target="abacus")
    table = {"base": "int8", "name": "mine"}
    client.rpc("graph", run="r", attempt="a", graph=False, target=table)
    assert client.rpc("stats", run="r", to_solve=True)["target"] == table
    send(client, [0], attempt="a")
    assert client.rpc("solve", run="r")["target"] == "mine"
    assert client.rpc("solve", run="r", target="int8")["target"] == "int8"


def test_a_crash_loop_pushes_out_neither_the_long_attempt_nor_its_resume(client):
    for n in range(20):  # longer ones, which fill the list
        send(client, [0, 10_000, 20_000], attempt=f"old{n}")
    client.rpc("graph", run="r", attempt="long", graph=graph("g"))
    send(client, range(5000), top=2, attempt="long")
    for first in range(0, 1000, 25):
        client.rpc("graph", run="r", attempt=f"crash{first}", graph=graph(f"g{first}"))
        crashes = [batches([0], 99, attempt=f"crash{n}")[0] for n in range(first, first + 25)]
        assert set(client.pipeline("observe", crashes)) == {"stored"}
    assert len(attempts(client)) == 16
    assert (x(client, attempt="long"), solved(client, attempt="long")["g"]) == ((2, 5000), 7)
    assert sum(record[0] == GRAPH for record in read_records(export(client))) <= 16

    send(client, range(4096, 4100), top=3, attempt="resumed")
    assert (x(client), solved(client)) == ((3, 4100), {"x": 3, "g": 7})
    assert send(client, [1], attempt="crash900") == {"superseded"}
    assert "any more" in client.refusal("stats", run="r", attempt="crash900")
    assert "dropped" in client.refusal("graph", run="r", attempt="crash900", graph=False)


def test_a_job_that_resumes_a_hundred_times_keeps_all_its_steps(client):
    client.rpc("graph", run="r", attempt="0", graph=graph("g"))
    client.rpc("observe", run="r", attempt="0", step=1, weights={"frozen": [0, 5]})
    for n in range(100):
        send(client, range(4 * n, 4 * n + 4), top=1, attempt=str(n))
        send(client, [4 * n + 4], top=99, attempt=str(n))  # past its checkpoint
    send(client, [400], attempt="last")
    assert x(client) == (1, 401)
    assert client.rpc("stats", run="r")["tensors"]["frozen"]["max"] == 5
    assert solved(client)["g"] == 7
    assert len(read_records(export(client))[0][2]["attempts"]) <= 32
    client.rpc("import", run="copy", data=export(client))
    assert x(client, run="copy") == (1, 401)


def test_a_resume_takes_no_steps_where_it_is_unclear_whose_they_are(client):
    send(client, range(1000), top=9, attempt="a")
    send(client, range(600), top=8, attempt="b")
    send(client, [896], attempt="c")
    assert (x(client), attempts(client, "resumes")[0]) == ((1, 1), None)
    send(client, range(600, 900), top=8, attempt="b")  # its last batches were late
    assert (x(client), attempts(client, "resumes")[0]) == ((8, 897), "b")


def test_a_resume_solves_from_its_own_steps_if_two_jobs_reached_its_checkpoint(client):
    send(client, range(1024), top=2, attempt="a")
    client.rpc("observe", run="r", attempt="b", step=0, weights={"frozen": [0, 5]})
    send(client, range(1024), top=80, attempt="b")
    send(client, [1024], top=2, attempt="c")
    assert solved(client) == {"x": 2, "frozen": 5}
    send(client, range(1025, 1280), top=2, attempt="c")
    send(client, [1280], attempt="d")  # Only one job got this far.
    assert solved(client)["x"] == 2
    assert solved(client, steps=[0, None])["x"] == 80


def test_two_jobs_of_different_models_write_side_by_side(client):
    sliced = {"min": 0, "max": 1, "slices": {"axis": 0, "min": [0, 0], "max": [1, 1]}}
    for step in range(40):
        client.rpc("observe", run="r", attempt="a", step=step, summaries={"x": sliced})
        client.rpc("observe", run="r", attempt="b", step=step, weights={"x": [0, 80]})
    assert (x(client, attempt="a"), x(client)) == ((1, 40), (80, 1))
    assert send(client, [40], attempt="b") == {"invalid"}


def test_the_order_of_late_batches_around_a_restart_changes_nothing(client):
    def job(attempt, steps, started_ms):
        source = {"attempt": attempt, "started_ms": started_ms}
        return [b | {"weights": {"w": [0, b["step"]]}} for b in batches(steps, **source)]

    resumed = batches(range(110, 115), top=2, attempt="b", started_ms=2)
    parts = [job("a", range(105), 1), job("a", range(105, 300), 1), resumed[:2], resumed[2:]]
    answers = []
    for order in itertools.permutations(parts):
        for part in order:
            client.pipeline("observe", part)
        questions = ("stats", {}), ("solve", {}), ("history", {"tensor": "w"})
        answers.append([client.rpc(method, run="r", **more) for method, more in questions])
        client.rpc("delete", run="r")
    assert all(answer == answers[0] for answer in answers)
    assert answers[0][0]["tensors"]["x"]["batches"] == 96 + 5


def test_a_graph_belongs_to_its_attempt_and_one_without_is_the_runs(client):
    client.rpc("graph", run="r", graph=graph("runs"))
    send(client, [0], attempt="a")
    client.rpc("graph", run="r", attempt="b", graph=graph("b"))
    send(client, [0], attempt="b")
    client.rpc("graph", run="r", attempt="a", graph=graph("late"))
    assert [set(solved(client, attempt=a)) for a in "ab"] == [{"x", "late"}, {"x", "b"}]
    client.rpc("graph", run="r", graph=graph("next"))  # before a job that has not written yet
    send(client, [0], attempt="c")
    assert [set(solved(client, attempt=a)) for a in "bc"] == [{"x", "b"}, {"x", "next"}]
    assert attempts(client) == ["c", "b", "a"]


def test_a_late_graph_without_an_attempt_replaces_no_earlier_jobs(daemon, client):
    client.rpc("graph", run="r", attempt="a", graph=graph("a"), age_ms=4 * HOUR_MS)
    run_job(daemon, range(9), attempt="a", age_ms=4 * HOUR_MS, ended_ms=3 * HOUR_MS)
    run_job(daemon, range(9), attempt="c", age_ms=9)
    late = {"run": "r", "age_ms": 2 * HOUR_MS, "ended_ms": HOUR_MS, "revision": 1}
    client.rpc("graph", graph=graph("b"), **late)
    assert client.rpc("observe", **batches([0], **late)[0])["lacks"] == "graph"
    assert set(solved(client, attempt="a")) == {"x", "a"}


@pytest.mark.parametrize("first, second", [(HOUR_MS, 0), (0, -HOUR_MS), (HOUR_MS, -HOUR_MS)])
def test_no_clock_locks_a_run(client, first, second):
    for attempt, top, skew_ms in ("a", 255, first), ("b", 2, second):
        clock_ms = int(time.time() * 1000) + skew_ms
        # As the first release of the library dates its batches, which `sent` rounds down.
        clock_ms -= clock_ms % 1000
        dated = {"started_ms": clock_ms + 999 * (attempt == "b"), "sent": clock_ms // 1000}
        assert send(client, [0], top, attempt=attempt, writer=attempt, seq=1, **dated) == {"stored"}
    assert solved(client) == {"x": 2}


def test_a_start_in_the_future_orders_nothing(client):
    now_ms = int(time.time() * 1000)
    send(client, range(9), top=255, attempt="fast", started_ms=now_ms + HOUR_MS)
    send(client, range(9), top=2, attempt="right", started_ms=now_ms)
    assert solved(client) == {"x": 2}


@pytest.mark.parametrize("named", [{"attempt": "early"}, {}])
def test_a_replay_counts_once_in_its_own_attempt_behind_the_later_job(daemon, client, named):
    run_job(daemon, range(20), top=2, attempt="later", age_ms=HOUR_MS)
    spool = [b | {"writer": "w", "seq": b["step"] + 1} for b in batches(range(9), 255, **named)]
    for age_ms, status in (3 * HOUR_MS, "stored"), (3 * HOUR_MS + 5, "repeat"):
        replay = [batch | {"age_ms": age_ms, "ended_ms": 2 * HOUR_MS} for batch in spool]
        assert set(client.pipeline("observe", replay)) == {status}
    later, early = attempts(client)
    assert client.rpc("observe", **replay[0]).get("attempt", "early") == early
    assert (later, x(client), x(client, attempt=early)) == ("later", (2, 20), (255, 9))


@pytest.mark.parametrize("named", [{"attempt": "a"}, {}])
def test_a_shorter_rerun_without_an_attempt_starts_one(daemon, client, named):
    run_job(daemon, range(1000), top=255, **named)
    assert run_job(daemon, range(10), top=2) == {"stored"}
    assert [x(client, attempt=a) for a in attempts(client)] == [(2, 10), (255, 1000)]
    assert client.rpc("runs")["runs"][0]["attempt"] is None


def test_writers_without_an_attempt_add_up_unless_they_go_back(daemon, client):
    with daemon.connect() as running:
        send(running, range(100))
        assert run_job(daemon, range(50)) == {"stored"}
        running.finish()
    assert run_job(daemon, range(10), age_ms=HOUR_MS) == {"stored"}  # it began with the others
    assert run_job(daemon, [None, None]) == run_job(daemon, [99, 100]) == {"stored"}
    assert (x(client), len(attempts(client))) == ((1, 164), 1)


def test_commands_of_one_step_each_add_up_in_any_order_until_they_start_over(daemon, client):
    for name, step in [("x", 0), ("x", 2), ("x", 1), ("y", 0), ("y", 1)]:
        with daemon.connect() as command:
            command.rpc("observe", run="r", step=step, ranges={name: [0, 9]})
            command.finish()
    assert (x(client), solved(client)) == ((9, 3), {"x": 9, "y": 9})
    assert run_job(daemon, [0]) == {"stored"}
    assert solved(client) == {"x": 1}


@pytest.mark.parametrize("steps", [[50, 51, 200, None], [None, 0, 200], [100, 0, 200]])
def test_an_unclear_rerun_is_refused_whole_with_both_ways_out(daemon, client, steps):
    run_job(daemon, range(100), attempt="a")
    answers = [client.refusal("observe", **batch) for batch in batches(steps, top=9)]
    assert all(answers[1:])
    assert "give a new attempt id" in answers[1]
    assert 'or attempt "a" to add' in answers[1]
    assert send(client, [50], attempt="a") == send(client, [50], attempt="b") == {"stored"}


def test_after_a_crash_of_the_daemon_a_rerun_is_unclear(daemon):
    with daemon.connect() as client:
        send(client, range(100))
        daemon.kill()
    assert run_job(daemon.start(), range(10)) == {"invalid"}


def test_a_writer_without_an_attempt_stays_with_its_own(daemon, client):
    own = client.rpc("observe", **batches([0], age_ms=0, writer="w", seq=1)[0])["attempt"]
    run_job(daemon, range(10), top=80, attempt="second")
    assert run_job(daemon, [1], age_ms=9, writer="w", seq=2) == {"stored"}
    assert (x(client, attempt=own), x(client)) == ((1, 2), (80, 10))


def test_one_stray_step_coarsens_nothing(client):
    send(client, range(800), top=255)
    send(client, range(800, 1000), top=2)
    before = client.rpc("history", run="r", tensor="x")["buckets"]
    client.rpc("observe", run="r", step=4_096_000, ranges={"x": [0, 1]}, weights={"w": [0, 9]})
    assert client.rpc("history", run="r", tensor="x")["buckets"][1:] == before
    assert solved(client) == {"x": 2, "w": 9}
    client.rpc("observe", run="r", step=1000, ranges={"x": [0, 3]}, weights={"w": [0, 1]})
    assert solved(client) == {"x": 3, "w": 1}


def test_a_stray_step_within_one_commit_coarsens_nothing(client):
    sent = batches(range(800), top=255) + batches([4_096_000]) + batches(range(800, 3000), top=2)
    client.pipeline("observe", sent)
    assert solved(client) == {"x": 2}


@pytest.mark.parametrize("before", [[], range(1000)])
def test_steps_may_count_tokens(client, before):
    send(client, before, top=255)
    send(client, range(0, 80 * 4_096_000, 4_096_000), top=255)
    send(client, range(80 * 4_096_000, 200 * 4_096_000, 4_096_000), top=2)
    assert solved(client) == {"x": 2}
    assert len(client.rpc("history", run="r", tensor="x")["buckets"]) < 30


def test_ranks_join_the_start_that_lacks_them(client):
    def join(rank, **more):
        return client.rpc("join", run="r", launch="job", rank=rank, **more)["attempt"]

    assert join(0) == join(1) == "job.1"
    send(client, [0], attempt="job.1", rank=0, ranks=2)
    assert (join(0), join(1), join(1, age_ms=HOUR_MS)) == ("job.2", "job.1", "job.1")
    assert wait_until(lambda: join(1, age_ms=1) == "job.2")  # the first start is dead
    assert join(None, age_ms=HOUR_MS) == "job.1"
    assert client.rpc("join", run="absent") == {}


@pytest.mark.own_store
def test_after_a_restore_a_solve_fails_until_the_job_has_sent_all_again(
    daemon, calibrant, tmp_path
):
    def today(rank, writer, seq, step, **more):
        source = {"attempt": "today", "rank": rank, "ranks": 2, "revision": 5}
        return batches([step], 2, writer=f"{writer}{rank}", seq=seq, **source, **more)[0]

    with daemon.connect() as client:
        client.rpc("graph", run="r", graph=graph("stale"), revision=1)
        client.rpc("observe", run="r", attempt="night", step=0, weights={"w": [0, 99]})
        send(client, range(100), top=99, attempt="night")
        calibrant(daemon, "backup", tmp_path / "backup")
        client.rpc("graph", run="r", attempt="today", graph=graph("g"), revision=5)
        client.pipeline("observe", [today(r, "old", 1, 0, weights={"w": [0, 1]}) for r in (0, 1)])
    daemon.stop()
    shutil.copy(tmp_path / "backup", daemon.database)
    with daemon.start().connect() as client:
        client.send("observe", **today(0, "old", 2, 64))
        assert {"code": "sequence", "known": 0}.items() <= client.reply()[2].items()
        assert client.rpc("observe", **today(0, "new", 1, 64, lost=True))["lacks"] == "graph"
        with pytest.raises(RpcError, match="a graph that the daemon lacks"):
            solved(client)
        client.rpc("graph", run="r", attempt="today", graph=graph("g"), revision=5)
        client.rpc("observe", **today(0, "new", 2, 64, weights={"w": [0, 1]}))
        for batch in today(1, "new", 1, 64, lost=True), today(1, "new", 2, 64):
            with pytest.raises(RpcError, match="its weights may be stale"):
                solved(client)
            assert client.rpc("observe", **batch) == {"status": "stored"}
        assert solved(client) == {"x": 2, "g": 7}
        assert client.rpc("stats", run="r")["tensors"]["w"]["max"] == 1
