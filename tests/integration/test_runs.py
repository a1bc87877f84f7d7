"""Steps, windows, weights, attempts and writers."""

import random

import pytest
from job import everything
from wire import RpcError


def send(client, steps, top=1.0, **source):
    batches = [{"run": "r", "step": s, "ranges": {"x": [0, top]}, **source} for s in steps]
    return set(client.pipeline("observe", batches))


def x(client, **params):
    return client.rpc("stats", run="r", **params)["tensors"]["x"]


def solved_max(client, name="x", **params):
    return client.rpc("solve", run="r", **params)["tensors"][name]["range"][1]


def test_a_solve_uses_the_last_tenth_and_says_so(client):
    send(client, range(800), top=255)
    send(client, range(800, 1000), top=2.55)
    solution = client.rpc("solve", run="r")
    assert solution["steps"] == [896, 999]
    assert solution["tensors"]["x"]["scales"] == [0.01]
    assert solved_max(client, steps=[0, 10]) == 255
    assert x(client)["batches"] == 1000


def test_a_tensor_with_too_little_in_the_window_gets_older_steps(client):
    send(client, range(1000))
    for step in range(10, 20):
        client.rpc("observe", run="r", step=step, ranges={"rare": [0, 5]})
    client.rpc("observe", run="r", step=999, ranges={"rare": [0, 1]})
    solution = client.rpc("solve", run="r")
    assert solution["widened"] == {"rare": [0, 999]}
    assert solution["tensors"]["rare"]["range"] == [0, 5]


def test_steps_that_hold_nothing_are_an_error(client):
    send(client, range(5))
    with pytest.raises(RpcError, match="its steps go from 0 to 4"):
        client.rpc("solve", run="r", steps=[10, 20])


def test_the_order_of_batches_and_commits_changes_no_byte(new_daemon):
    rng = random.Random(3)
    batches = [
        {
            "run": "job",
            "step": step,
            "ranges": {rng.choice("abc"): [-rng.random(), rng.random()]},
            "weights": {"w": [-rng.random(), rng.random()]},
        }
        for step in list(range(300)) * 2
    ]
    results = []
    for at_once in (600, 7, 1):
        daemon = new_daemon().start()
        with daemon.connect() as client:
            for first in range(0, len(batches), at_once):
                client.pipeline("observe", batches[first : first + at_once])
        results.append(everything(daemon))
        rng.shuffle(batches)
    assert results[0] == results[1] == results[2]


@pytest.mark.own_store
def test_a_long_run_stays_small(daemon, client):
    ranges = {f"t{i}": [0, 1] for i in range(200)}
    for first in range(0, 5000, 20):
        client.pipeline(
            "observe", [{"run": "r", "step": first + i, "ranges": ranges} for i in range(20)]
        )
    daemon.stop()
    assert daemon.database.stat().st_size < 500_000  # the ranges alone are 8 MB


def test_weights_replace_and_equal_steps_merge(client):
    for step, ends in [(5, [-9, 9]), (7, [-1, 0]), (7, [0, 2]), (6, [-8, 8])]:
        client.rpc("observe", run="r", step=step, weights={"x": ends})
    assert [x(client)[key] for key in ("min", "max", "steps", "weight")] == [-1, 2, [7, 7], True]
    assert x(client, steps=[0, 6])["max"] == 8


def test_a_rerun_sees_nothing_of_the_job_before(client):
    send(client, range(1000), top=255, attempt="a")
    client.rpc("observe", run="r", attempt="a", ranges={"gone": [0, 1]}, weights={"w": [0, 9]})
    send(client, range(10), top=2.55, attempt="b")
    assert list(client.rpc("stats", run="r")["tensors"]) == ["x"]
    assert list(client.rpc("solve", run="r")["tensors"]) == ["x"]
    assert (x(client)["batches"], x(client)["steps"], solved_max(client)) == (10, [0, 9], 2.55)


def test_a_rerun_without_steps_sees_nothing_of_the_job_before(client):
    send(client, [None, 4], top=255, attempt="a")
    send(client, [None], top=2.55, attempt="b")
    assert (x(client)["batches"], solved_max(client)) == (1, 2.55)


def test_a_restart_keeps_the_steps_before_its_checkpoint(client):
    send(client, range(896), attempt="a")
    send(client, range(896, 1000), top=1e9, attempt="a")  # it diverged
    client.rpc("observe", run="r", attempt="b", weights={"w": [0, 1]})
    send(client, range(896, 910), top=2, attempt="b")
    assert [x(client)[key] for key in ("batches", "max", "steps")] == [910, 2, [0, 909]]


def test_a_bucket_that_the_checkpoint_cuts_goes_whole(client):
    send(client, range(900), attempt="a")
    send(client, range(900, 1000), top=1e9, attempt="a")
    send(client, [900], top=2, attempt="b")
    assert (x(client)["batches"], x(client)["max"]) == (896 + 1, 2)


def test_late_batches_of_an_old_attempt_count_only_before_the_restart(client):
    send(client, range(4), attempt="a")
    send(client, [5], attempt="b")
    assert send(client, [4], top=3, attempt="a") == {"stored"}
    assert send(client, [5, 6, None], top=1e9, attempt="a") == {"stored"}
    assert (x(client)["batches"], x(client)["max"]) == (6, 3)
    assert client.rpc("runs")["runs"][0]["attempt"] == "b"


def test_a_rank_that_starts_lower_moves_the_restart_back(client):
    send(client, range(4), attempt="a")
    send(client, range(4, 8), top=1e9, attempt="a")
    send(client, [6], attempt="b", rank=0, ranks=2)
    send(client, [4], attempt="b", rank=1, ranks=2)
    assert (x(client)["batches"], x(client)["max"]) == (6, 1)


def test_a_dead_jobs_first_batch_does_not_hide_the_live_one(client):
    send(client, range(3, 50), attempt="live", started_ms=2000)
    assert send(client, [2], top=2, attempt="dead", started_ms=1000) == {"stored"}
    assert send(client, [3, 4], top=9, attempt="dead", started_ms=1000) == {"stored"}
    assert send(client, [50], attempt="live", started_ms=2000) == {"stored"}
    assert (x(client)["batches"], x(client)["max"]) == (49, 2)


def test_a_weight_sent_once_outlives_a_restart_within_its_bucket(client):
    client.rpc("observe", run="r", attempt="a", step=0, weights={"frozen": [0, 3]})
    client.rpc("observe", run="r", attempt="a", step=101, weights={"later": [0, 4]})
    send(client, range(1000), attempt="a")
    send(client, [100], attempt="b")
    assert list(client.rpc("stats", run="r")["tensors"]) == ["frozen", "x"]


def test_a_rank_that_never_reached_a_step_is_missing(client):
    send(client, range(10), attempt="a", rank=0, ranks=2)
    send(client, [None], attempt="a", rank=1, ranks=2)
    with pytest.raises(RpcError, match="from rank 1 in these steps"):
        client.rpc("solve", run="r")


def sliced(n):
    return {"min": 0, "max": 1, "slices": {"axis": 1, "min": [0] * n, "max": [1] * n}}


def test_only_a_new_attempt_may_change_the_channel_count(client):
    client.rpc("observe", run="r", attempt="a", step=0, summaries={"x": sliced(4)})
    with pytest.raises(RpcError, match=r'tensor "x".*(4.*5|5.*4)'):
        client.rpc("observe", run="r", attempt="a", step=500, summaries={"x": sliced(5)})
    client.rpc("observe", run="r", attempt="b", step=1, summaries={"x": sliced(5)})
    assert (x(client)["channels"], x(client)["batches"]) == (5, 1)


def test_a_solve_waits_for_a_missing_rank_and_reaches_back_for_a_lagging_one(client):
    send(client, range(1000), attempt="a", rank=0, ranks=3)
    with pytest.raises(RpcError, match=r"declared 3 ranks.*from ranks 1, 2") as refusal:
        client.rpc("solve", run="r")
    assert refusal.value.code == "unsolvable"
    send(client, range(1000), attempt="a", rank=2, ranks=3)
    send(client, range(100), top=155, attempt="a", rank=1, ranks=3)
    assert solved_max(client) == 155
    with pytest.raises(RpcError, match="from rank 1 in these steps"):
        client.rpc("solve", run="r", steps=[900, None])
    send(client, range(100, 1000), attempt="a", rank=1, ranks=3)
    assert (solved_max(client), x(client)["batches"]) == (1, 3000)


def numbered(seq, ends=(0, 1), **more):
    return {"run": "r", "writer": "w", "seq": seq, "ranges": {"x": ends}, **more}


def test_a_repeat_counts_once_across_a_restart(daemon):
    with daemon.connect() as client:
        assert client.pipeline("observe", map_numbered(1, 2, 2)) == ["stored", "stored", "repeat"]
    daemon.kill()
    with daemon.start().connect() as client:
        assert client.pipeline("observe", map_numbered(1, 2, 3)) == ["repeat", "repeat", "stored"]
        assert x(client)["batches"] == 3


def map_numbered(*seqs):
    return [numbered(seq) for seq in seqs]


def test_an_invalid_batch_in_a_pipeline_stores_nothing_and_uses_its_number(client):
    invalid = numbered(2, attempt="new", summaries={"new": [0, 9]}, weights={"x": [0, 9]})
    batches = [numbered(1), invalid, numbered(3), numbered(4, (2, 1)), numbered(5)]
    assert client.pipeline("observe", batches) == ["stored", "invalid"] * 2 + ["stored"]
    assert client.pipeline("observe", batches) == ["repeat", "invalid"] * 2 + ["repeat"]
    assert (x(client)["batches"], x(client)["max"]) == (3, 1)
    run = client.rpc("runs")["runs"][0]
    assert (run["tensors"], run["attempt"]) == (1, None)


def test_a_reused_writer_id_is_refused_with_all_its_pipeline(daemon, client):
    client.pipeline("observe", map_numbered(1, 2))
    with daemon.connect() as other:
        batches = [numbered(seq, (0, 7)) for seq in (1, 2, 3)]
        assert other.pipeline("observe", batches) == ["conflict"] * 3
    assert client.pipeline("observe", map_numbered(3)) == ["stored"]
    assert x(client)["max"] == 1


def test_a_deleted_run_is_gone_and_its_name_is_free(client):
    client.send("observe", run="r", step=9, summaries={"x": sliced(4)})
    client.send("delete", run="r")
    client.send("runs")
    client.send("observe", run="r", step=1, summaries={"x": sliced(5)})
    assert [client.result() for _ in range(4)][2] == {"runs": []}
    assert (x(client)["channels"], x(client)["steps"]) == (5, [1, 1])


def test_stats_to_solve_give_what_a_solve_would_read(client):
    send(client, range(1000), attempt="a", rank=0, ranks=2)
    client.rpc("graph", run="r", graph={"inputs": ["x"]})
    with pytest.raises(RpcError, match="declared 2 ranks"):
        client.rpc("stats", run="r", to_solve=True)
    send(client, range(1000), attempt="a", rank=1, ranks=2)
    stats = client.rpc("stats", run="r", to_solve=True)
    assert stats["steps"] == client.rpc("solve", run="r")["steps"]
    assert stats["graph"] == {"inputs": ["x"]}


def test_a_run_can_give_up_its_graph(client):
    client.rpc("graph", run="r", graph={"tensors": {"y": {"range": [0, 1]}}})
    send(client, [0])
    assert list(client.rpc("solve", run="r")["tensors"]) == ["y"]
    client.rpc("graph", run="r", graph=False)
    assert list(client.rpc("solve", run="r")["tensors"]) == ["x"]


def test_runs_counts_the_tensors_that_stats_has_through_restarts_and_late_batches(client):
    def observe(attempt, step, *names):
        ranges = dict.fromkeys(names, (0, 1))
        client.rpc("observe", run="r", attempt=attempt, step=step, ranges=ranges)
        listed = client.rpc("runs")["runs"][0]["tensors"]
        assert listed == len(client.rpc("stats", run="r")["tensors"])
        return listed

    assert observe("a", 50, "x", "y") == 2
    assert observe("b", 40, "x") == 1
    assert observe("a", 30, "y", "late") == 3
    assert observe("b", 41, "y") == 3
    assert observe("c", 0, "x") == 1
    assert observe("c", 1, "late") == 2
    assert observe("c", 2, "y") == 3
