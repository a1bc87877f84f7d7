"""What the first release stored opens whole. tests/data/schema1/make.py says what that is."""

import gzip
import subprocess
from pathlib import Path

import msgpack
import pytest
from places import ROOT
from postgres import program


def fixture_file(name):
    return gzip.decompress((ROOT / "tests/data/schema1" / f"{name}.gz").read_bytes())


def check_answers(client, store):
    """Answers may have gained keys."""
    for method, params, expected in msgpack.unpackb(fixture_file(f"{store}-answers.msgpack")):
        answer = client.rpc(method, **params)
        pairs = [(answer, expected)]
        if method == "runs":
            pairs = zip(answer["runs"], expected["runs"], strict=True)
        for new, old in pairs:
            keys = old.keys() - {"updated", "writers"}
            if old.get("name") == "starting":
                keys -= {"batches"}  # it counted those of the attempt that it hid
            assert {k: new[k] for k in keys} == {k: old[k] for k in keys}, (method, params)


@pytest.fixture(params=["database", "exports"])
def upgraded(request, new_daemon):
    """A daemon that has the old runs, and the store whose answers it must give."""
    daemon = new_daemon()
    if request.param == "exports":
        daemon.start()
        for run, data in msgpack.unpackb(fixture_file("exports.msgpack")).items():
            daemon.rpc("import", run=run, data=data)
        return daemon, "sqlite"
    if isinstance(daemon.database, Path):
        daemon.database.write_bytes(fixture_file("sqlite"))
        return daemon.start(), "sqlite"
    command = [program("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", daemon.database]
    subprocess.run(command, input=fixture_file("postgres.sql"), check=True)
    return daemon.start(), "postgres"


def test_old_runs_answer_as_they_did_also_once_they_have_moved(upgraded):
    daemon, store = upgraded
    with daemon.connect() as client:
        check_answers(client, store)
        assert client.rpc("solve", run="resumed")["tensors"]["y"]["range"] == [0, 159]
        for run in (entry["name"] for entry in client.rpc("runs")["runs"]):
            [attempt] = client.rpc("attempts", run=run)["attempts"]
            data = client.rpc("export", run=run, attempt=attempt["attempt"])["data"]
            client.rpc("delete", run=run)
            client.rpc("import", run=run, data=data)
        check_answers(client, store)


def test_old_runs_go_on_and_outlive_a_rerun(upgraded):
    daemon, _ = upgraded
    before = daemon.rpc("stats", run="resumed", detail=True)
    daemon.rpc("observe", run="resumed", attempt="c", step=0, weights={"x": [0, 9]})
    daemon.rpc("observe", run="starting", attempt="b", step=16, ranges={"x": [0, 1]})
    daemon.stop()
    with daemon.start().connect() as client:
        assert client.rpc("stats", run="resumed", attempt="b", detail=True) == before
        rerun = client.rpc("stats", run="resumed", to_solve=True)
        assert (list(rerun["tensors"]), rerun["graph"]["inputs"]) == (["x"], ["x"])
        assert client.rpc("stats", run="starting")["tensors"]["x"]["batches"] == 16 + 1 + 1
        other_form = {"min": 0, "max": 1, "slices": {"axis": 0, "min": [0], "max": [1]}}
        source = {"run": "resumed", "attempt": "b"}
        batches = [source | {"summaries": {name: other_form}} for name in ("c", "old")]
        assert client.pipeline("observe", batches) == ["invalid", "stored"]


@pytest.mark.parametrize("upgraded", ["database"], indirect=True)
def test_an_old_writers_resend_counts_once(upgraded):
    batch = {"run": "plain", "step": 41, "ranges": {"x": [-1, 41], "y": [0, 41]}, "writer": "w"}
    with upgraded[0].connect() as client:
        resent = [batch | {"seq": 1}, batch | {"seq": 2}]
        assert client.pipeline("observe", resent) == ["repeat", "stored"]


@pytest.mark.parametrize("upgraded", ["database"], indirect=True)
def test_an_old_writer_that_lags_goes_on_across_the_upgrade(upgraded):
    batch = {"run": "plain", "step": 39, "ranges": {"x": [-1, 39]}, "writer": "w", "seq": 2}
    assert upgraded[0].rpc("observe", **batch) == {"status": "stored"}
