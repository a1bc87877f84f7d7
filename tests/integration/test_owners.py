"""Whose a run is, and how many runs and bytes a token may keep."""

import json
import signal
import subprocess
import time

import pytest
from job import Job
from keys import secret, token_lines
from ranks import ALONE, Rank
from teams import TEAMS, export, fill, with_teams
from wire import wait_until

X = {"x": [0, 1]}
GRAPH = {"tensors": {"x": {}}}


@pytest.fixture
def start(new_daemon, tmp_path):
    return lambda *flags, **more: with_teams(new_daemon(*flags), tmp_path, **more).start()


def refusal(daemon, token, method="observe", /, **params):
    with daemon.connect(secret(token)) as client:
        return client.refusal(method, **params)


def reload(daemon, folder, tokens):
    (folder / "tokens").write_text(token_lines(tokens))
    daemon.process.send_signal(signal.SIGHUP)


def owners(daemon):
    return {run["name"]: [run["owner"], *run["guests"]] for run in daemon.rpc("runs")["runs"]}


def used(daemon, token, resource):
    return daemon.metric(f'quota_used{{token="{token}",resource="{resource}"}}')


def test_another_team_can_read_a_run_and_change_nothing_of_it(start):
    daemon = start()
    with daemon.connect(secret("vision")) as vision, daemon.connect(secret("speech")) as speech:
        vision.rpc("observe", run="r", ranges=X)
        vision.rpc("save", run="r", name="final")
        before = export(vision, "r")
        for method, params in (
            ("observe", {"ranges": {"x": [0, 9]}}),
            ("observe", {"ranges": X, "attempt": "mine", "writer": "ab" * 16, "seq": 1}),
            ("graph", {"graph": GRAPH}),
            ("join", {}),
            ("save", {"name": "final", "replace": True, "options": {"target": "int16x8"}}),
            ("save", {"name": "other"}),
        ):
            assert speech.refusal(method, run="r", **params).startswith(
                'denied: run "r" belongs to token "vision"'
            ), method
        assert export(speech, "r") == before
        assert vision.refusal("save", run="r", name="final", replace=True) == ""


def test_an_admin_and_a_shared_prefix_may_write_it_and_take_nothing(start):
    daemon = start(one=("read,write", "lab/"), two=("read,write", "lab/"))
    for token in "one", "two", "root":
        assert refusal(daemon, token, run="lab/r", ranges=X) == ""
        assert refusal(daemon, token, "save", run="lab/r", name="s", replace=True) == ""
    assert refusal(daemon, "vision", run="lab/r", ranges=X).startswith("denied")
    assert owners(daemon) == {"lab/r": ["one"]}


def test_a_denied_batch_is_stored_once_the_run_is_handed_over(start, calibrant, monkeypatch):
    daemon = start()
    first, second = ({"run": "r", "writer": w * 32, "seq": 1, "ranges": X} for w in "ab")
    assert refusal(daemon, "vision", **first) == ""
    assert refusal(daemon, "speech", **second).startswith("denied")
    assert "no token named" in refusal(daemon, "root", "owner", run="r", owner="spech")
    monkeypatch.setenv("CALIBRANT_TOKEN", secret("root"))
    calibrant(daemon, "owner", "r", "speech")
    assert refusal(daemon, "speech", **second) == ""
    assert refusal(daemon, "vision", **first | {"seq": 2}).startswith("denied")
    assert (used(daemon, "vision", "runs"), used(daemon, "speech", "runs")) == (0, 1)
    runs, quotas = calibrant(daemon, "runs", text=True).stdout.split("\n\n")
    size, owner = runs.split()[-2:]
    assert size.endswith("KiB") and owner == "speech"
    assert quotas.splitlines()[2].split()[:3] == ["speech", "1", "50000"]


def test_a_denied_job_is_sent_under_another_name_if_none_of_it_is_stored(
    start, calibrant, spool, monkeypatch
):
    daemon = start()
    monkeypatch.setenv("CALIBRANT_TOKEN", secret("speech"))
    refusal(daemon, "vision", run="r", ranges=X)
    Rank(daemon.address, "r", ALONE).do("x 0 0 5", "x 1 0 7").end(1)
    calibrant(daemon, "sync", "r", "--as", "mine")
    assert list(spool.iterdir()) == []
    assert owners(daemon) == {"r": ["vision"], "mine": ["speech"]}
    xs = [daemon.rpc("stats", run=run)["tensors"]["x"] for run in ("r", "mine")]
    assert [(x["max"], x["batches"]) for x in xs] == [(1, 1), (7, 2)]

    job = Rank(daemon.address, "half", ALONE).do("x 0 0 1")
    assert job.ask("flush") == "ok"
    daemon.rpc("owner", run="half", owner="vision")
    job.do("x 1 0 2").end(1)
    with pytest.raises(subprocess.CalledProcessError) as ended:
        calibrant(daemon, "sync", "half", "--as", "rest")
    assert b"can go only there" in ended.value.stderr and len(list(spool.iterdir())) == 1


def test_an_admin_who_sends_a_denied_jobs_spool_overrules_nobody(start):
    daemon = start()
    refusal(daemon, "vision", run="r", ranges=X)
    late = {"writer": "d" * 32, "seq": 1, "ranges": X, "age_ms": 9, "ended_ms": 5}
    assert refusal(daemon, "root", run="r", **late).startswith("denied")
    assert refusal(daemon, "root", run="new", **late) == ""
    assert refusal(daemon, "speech", run="new", ranges=X) == ""
    assert owners(daemon) == {"new": ["speech"], "r": ["vision"]}


def test_a_denied_batch_can_wait_for_longer_than_writers_are_kept(start):
    daemon = start("--writer-expiry", "1s", vision=("read,write", "runs=1"))
    batch = {"seq": 1, "sent": int(time.time()), "ranges": X}
    assert refusal(daemon, "vision", run="old", writer="a" * 32, **batch) == ""
    assert "quota" in refusal(daemon, "vision", run="new", writer="b" * 32, **batch)
    ids = (f"{i:032}" for i in range(10**6))
    wait_until(lambda: refusal(daemon, "speech", run="s", writer=next(ids), **batch) != "")
    daemon.rpc("delete", run="old")
    assert refusal(daemon, "vision", run="new", writer="b" * 32, **batch) == ""


def test_a_job_goes_on_under_a_token_of_another_name(start):
    daemon = start()
    for seq, token in enumerate(["vision", "speech"], 1):
        assert refusal(daemon, token, run="r", writer="c" * 32, seq=seq, ranges=X) == ""
    assert refusal(daemon, "speech", "graph", run="r", graph=GRAPH) == ""
    assert owners(daemon) == {"r": ["vision", "speech"]}


def test_a_run_from_before_gets_an_owner_and_locks_out_no_job(daemon, tmp_path):
    daemon.rpc("observe", run="r", ranges=X)
    daemon.stop()
    with_teams(daemon, tmp_path, late=("read,write", "")).start()
    assert refusal(daemon, "root", run="r", ranges=X) == ""
    assert owners(daemon) == {"r": [None]}
    for token in "vision", "speech":
        assert refusal(daemon, token, run="r", ranges=X) == ""
        assert refusal(daemon, token, "save", run="r", name=token) == ""
    assert owners(daemon) == {"r": ["vision", "speech"]}
    assert refusal(daemon, "late", "save", run="r", name="vision", replace=True) != ""
    daemon.rpc("owner", run="r", owner="vision")
    assert refusal(daemon, "speech", run="r", ranges=X).startswith("denied")


def test_a_finished_run_from_before_is_not_for_any_team_to_overwrite(daemon, tmp_path):
    daemon.rpc("observe", run="r", ranges=X)
    daemon.rpc("save", run="r", name="final")
    daemon.stop()
    with_teams(daemon, tmp_path, lab=("read,write", "r")).start()
    final = {"run": "r", "name": "final", "replace": True}
    assert "has no owner" in refusal(daemon, "speech", "save", **final)
    assert refusal(daemon, "speech", "save", **final | {"name": "mine"}) == ""
    assert [refusal(daemon, token, "save", **final) for token in ("root", "lab")] == ["", ""]
    reload(daemon, tmp_path, TEAMS | {"vision": ("read", "")})
    # Now no other team could have saved it.
    wait_until(lambda: refusal(daemon, "speech", "save", **final) == "")


def test_a_run_is_handed_only_to_a_token_that_can_write_it(start, tmp_path):
    daemon = start(gone=("write", ""))
    refusal(daemon, "vision", run="r", ranges=X)
    more = {"reader": ("read", ""), "lab": ("read,write", "lab/"), "new": ("write", "")}
    reload(daemon, tmp_path, TEAMS | more)
    wait_until(lambda: refusal(daemon, "root", "owner", run="r", owner="new") == "")
    for token in "reader", "lab", "gone":
        assert "let it write" in refusal(daemon, "root", "owner", run="r", owner=token)
    assert owners(daemon) == {"r": ["new"]}


def test_the_log_names_the_token_whose_write_is_denied(new_daemon, tmp_path):
    daemon = with_teams(new_daemon(), tmp_path, vision=("read,write", "runs=1"))
    with open(tmp_path / "log", "w") as log:
        daemon.start(stderr=log)
    for run in "r", "s":
        refusal(daemon, "vision", run=run, ranges=X)
    refusal(daemon, "speech", "join", run="r")
    lines = map(json.loads, (tmp_path / "log").read_text().splitlines())
    denied = {line["token"]: line["error"] for line in lines if line["event"] == "denied"}
    assert "higher runs=" in denied["vision"] and "belongs to" in denied["speech"]


def test_an_import_is_the_importers_unless_an_admin_moves_it(start):
    daemon = start()
    refusal(daemon, "vision", run="r", ranges=X)
    file = daemon.rpc("export", run="r")["data"]
    for token in "speech", "root":
        assert refusal(daemon, token, "import", run=token, data=file) == ""
    assert owners(daemon) == {"r": ["vision"], "root": ["vision"], "speech": ["speech"]}


def test_each_token_leaves_the_next_some_runs(start):
    daemon = start("--max-runs", "16")
    for token, quota in ("vision", 8), ("speech", 4), ("root", 2):
        with daemon.connect(secret(token)) as client:
            batches = [{"run": f"{token}{i}", "ranges": X} for i in range(16)]
            statuses = client.pipeline("observe", batches)
        assert statuses == ["stored"] * quota + ["denied"] * (16 - quota)
    assert refusal(daemon, "vision", run="vision0", ranges=X) == ""
    daemon.kill()
    daemon.start()
    assert 'token "vision" is at its quota' in refusal(daemon, "vision", run="more", ranges=X)
    assert [used(daemon, token, "runs") for token in ("vision", "speech", "")] == [8, 4, 14]
    assert daemon.metric('refusals_total{reason="quota"}') == 1


def test_a_lone_token_has_all_until_there_is_another(new_daemon, tmp_path):
    daemon = with_teams(new_daemon("--max-runs", "4"), tmp_path)
    (tmp_path / "tokens").write_text(token_lines({"root": TEAMS["root"]}))
    daemon.start()
    assert [refusal(daemon, "root", run=run, ranges=X) for run in "abc"] == [""] * 3
    (tmp_path / "tokens").write_text(token_lines(TEAMS))
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.metric('quota_limit{token="root",resource="runs"}') == 2)


def test_bytes_have_a_quota_and_deleting_frees_it(start):
    daemon = start("--max-bytes", "4MiB")
    with daemon.connect(secret("vision")) as vision:
        fill(vision, "large", 800)
        file = export(vision, "large")
        vision.rpc("import", run="copy", data=file)
        assert "quota" in vision.refusal("import", run="third", data=file)
        fill(vision, "last", 800)
        for method, params in (
            ("observe", {"ranges": X}),
            ("graph", {"graph": GRAPH}),
            ("save", {"name": "s"}),
        ):
            assert "bytes in runs" in vision.refusal(method, run="large", **params)
        assert refusal(daemon, "speech", run="small", ranges=X) == ""
        daemon.rpc("delete", run="copy")
        size = used(daemon, "vision", "bytes")
        assert size == pytest.approx(2 * len(file), rel=0.1)
        vision.rpc("save", run="large", name="s")
        assert used(daemon, "vision", "bytes") > size
    for run in "large", "last", "small":
        daemon.rpc("delete", run=run)
    assert used(daemon, "", "bytes") == used(daemon, "", "runs") == 0


def test_a_job_over_its_quota_keeps_its_data_until_there_is_room(
    start, build_dir, tmp_path, monkeypatch
):
    daemon = start(vision=("read,write", "runs=1"))
    refusal(daemon, "vision", run="old", ranges=X)
    monkeypatch.setenv("CALIBRANT_TOKEN", secret("vision"))
    with Job(build_dir, daemon.address, 1) as job:
        job.advance(5)
        wait_until(lambda: daemon.metric('refusals_total{reason="quota"}') > 0)
        reload(daemon, tmp_path, TEAMS | {"vision": ("read,write", "runs=2")})
        wait_until(lambda: "job" in owners(daemon))
    assert daemon.rpc("stats", run="job")["tensors"]["activation"]["batches"] == 5


def test_a_token_with_a_prefix_sees_only_its_own_quota(start):
    daemon = start(lab=("read", "lab/ bytes=1GiB"))
    quotas = daemon.get("/api/runs", secret("lab"))[1]["quotas"]
    assert quotas == [{"token": "lab", "runs": [0, 50000], "bytes": [0, 1 << 30]}]
    assert "vision" not in daemon.get("/metrics", secret("lab"))[1]


@pytest.mark.own_store
@pytest.mark.parametrize("quota", ["runs=0", "runs=", "runs=many", "bytes=5", "bytes=5GB"])
def test_a_quota_that_cannot_be_read_is_named(new_daemon, tmp_path, quota):
    daemon = with_teams(new_daemon(), tmp_path, lab=("read", quota))
    ended = subprocess.run(daemon.command, capture_output=True, text=True, timeout=20)
    assert ended.returncode == 2 and "line 4: a quota must be" in ended.stderr


@pytest.mark.own_store
def test_nodes_share_the_accounts(new_daemon, postgres, tmp_path):
    url = postgres.new_url()
    nodes = [with_teams(new_daemon("--max-runs", "6", database=url), tmp_path) for _ in range(2)]
    for node in nodes:
        node.start()
    answers = [refusal(nodes[i % 2], "vision", run=f"r{i}", ranges=X) for i in range(5)]
    assert ["quota" in answer for answer in answers] == [False] * 3 + [True] * 2
    assert refusal(nodes[1], "speech", run="r0", ranges=X).startswith("denied")
