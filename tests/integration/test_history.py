"""What the web page polls and draws: `history`, and the writers and NaN counts of `runs`."""

import pytest
from wire import RpcError


def test_history_gives_each_bucket_its_own_range(client):
    for step in range(100):
        ranges, weights = {"x": [-step, step + 1], "y": [0, 1000]}, {"w": [0, step]}
        client.rpc("observe", run="r", step=step, ranges=ranges, weights=weights)
    buckets = client.rpc("history", run="r", tensor="x")["buckets"]
    covered = [s for b in reversed(buckets) for s in range(b["steps"][0], b["steps"][1] + 1)]
    assert covered == list(range(100)) and 8 < len(buckets) < 40
    for bucket in buckets:
        first, last = bucket["steps"]
        assert (bucket["min"], bucket["max"]) == (-last, last + 1)
        assert bucket["batches"] == last - first + 1
    weight = client.rpc("history", run="r", tensor="w")
    assert weight["weight"]
    assert [b["steps"] for b in weight["buckets"]] == [[b["steps"][1]] * 2 for b in buckets]
    with pytest.raises(RpcError, match='no statistics of tensor "z"'):
        client.rpc("history", run="r", tensor="z")


def test_counts_of_nan_leave_with_the_steps_that_a_restart_repeats(client):
    def counts():
        (run,) = client.rpc("runs")["runs"]
        return run["nan"], run["inf"]

    bad = {"x": {"min": 0, "max": 1, "count": 5, "nan": 3, "pos_inf": 1, "neg_inf": 1}}
    for step in range(50):
        client.rpc("observe", run="r", attempt="a", step=step, summaries=bad)
    assert counts() == (150, 100)
    client.rpc("observe", run="r", attempt="b", step=48, ranges={"x": [0, 1]})
    assert counts() == (144, 96)
    client.rpc("observe", run="r", attempt="c", ranges={"x": [0, 1]})
    assert counts() == (0, 0)
    assert [b["steps"] for b in client.rpc("history", run="r", tensor="x")["buckets"]] == [None]


def test_each_writer_counts_once_in_its_own_run(client):
    for run, writer, seq in [("r", "a", 1), ("r", "a", 2), ("r", "b", 1), ("s", "c", 1)]:
        client.rpc("observe", run=run, writer=writer, seq=seq, ranges={"x": [0, 1]})
    for _ in range(2):
        client.rpc("observe", run="r", ranges={"x": [0, 1]})
    assert [run["writers"] for run in client.rpc("runs")["runs"]] == [3, 1]
