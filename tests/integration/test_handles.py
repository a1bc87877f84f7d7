"""Which run and attempt a handle of the C library writes to and reads, and the command's view."""

import json
import re
import shutil
import time

import pytest
from ranks import ALONE, FROM_LAUNCHER, LAUNCHERS, PLAIN, Rank

GRAPH = {
    "inputs": ["x"],
    "outputs": ["x"],
    "tensors": {"x": {}},
    "ops": [],
}


def graph_line(target="int8", **more):
    return f"graph {target} {json.dumps(GRAPH | more)}"


def range_of(daemon, run="r", **params):
    x = daemon.rpc("stats", run=run, to_solve=True, **params)["tensors"]["x"]
    return x["min"], x["max"]


def attempts(daemon, run="r"):
    return daemon.rpc("attempts", run=run)["attempts"]


def test_a_handle_reads_its_own_attempt_and_stores_its_graph_there(daemon):
    first = Rank(daemon.address, ranks=ALONE).do("x 0 0 2.55", "flush")
    second = Rank(daemon.address, ranks=ALONE).do(graph_line("int8"), "x 0 0 255", "flush")
    first.do(graph_line("onnxruntime"))
    assert (first.ask("scale"), second.ask("scale")) == ("0.01", "1")
    assert [(each["attempt"], each["target"]) for each in attempts(daemon)] == [
        (second.ask("attempt"), "int8"),
        (first.ask("attempt"), "onnxruntime"),
    ]
    reader = Rank(daemon.address)
    assert (reader.ask("range"), reader.ask("attempt")) == ("0 255", "none")
    for each in first, second, reader:
        each.end()


def test_a_refused_graph_leaves_the_one_before(daemon):
    job = Rank(daemon.address, ranks=ALONE).do(graph_line())
    assert "nonsense" in job.ask(graph_line(nonsense=1))
    assert job.do("x 0 0 2.55").ask("scale") == "0.01"
    job.end()


def test_a_shorter_rerun_without_an_attempt_is_not_mixed_with_the_job_before(daemon):
    Rank(daemon.address).do(*[f"x {step} 0 255" for step in range(50)]).end()
    rerun = Rank(daemon.address).do(graph_line(), "x 0 0 2.55", "x 1 0 2.55")
    assert rerun.ask("scale") == "0.01"
    Rank(daemon.address, ranks=ALONE).do("x 0 0 25.5").end()
    assert rerun.ask("scale") == "0.01"
    rerun.end()
    assert len(attempts(daemon)) == 3


def test_a_rerun_that_is_refused_does_not_get_the_scales_of_the_job_before(daemon):
    Rank(daemon.address).do(*[f"x {step} 0 255" for step in range(50)]).end()
    rerun = Rank(daemon.address).do("x 20 0 2.55")
    for _ in range(2):
        assert re.search("refused.*attempt", rerun.ask("scale"))
    rerun.end(1)


def test_jobs_without_a_name_get_one_each(daemon):
    jobs = [Rank(daemon.address, "-").do(f"x 0 0 {end}") for end in (2.55, 255)]
    assert [job.ask("scale") for job in jobs] == ["0.01", "1"]
    names = [job.ask("name") for job in jobs]
    assert all(f'"{name}"' in job.end() for job, name in zip(jobs, names, strict=True))
    assert len({run["name"] for run in daemon.rpc("runs")["runs"]} & set(names)) == 2


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize(("run", "ranks"), [("r", PLAIN), ("r", FROM_LAUNCHER), ("-", PLAIN)])
def test_the_ranks_of_a_launcher_share_one_attempt_for_each_start(daemon, launcher, run, ranks):
    for start, end in enumerate([100, 1]):
        both = [Rank(daemon.address, run, ranks, **LAUNCHERS[launcher](r, start)) for r in (0, 1)]
        (name,) = {each.ask("name") for each in both}
        # The first has gone before the second writes.
        both[0].do(f"x 0 0 {end}", f"x 1 0 {end}").end()
        if ranks or run == "-":
            with daemon.connect() as client:
                assert "rank" in client.refusal("solve", run=name)
        both[1].do(f"x 0 {-end} 0", f"x 1 {-end} 0").end()
        assert range_of(daemon, name) == (-end, end)
        time.sleep(0.05)  # A process knows its age only to a tick of the clock.


def test_a_rerun_within_one_start_is_refused_and_told_at_once(daemon):
    def start(rank):
        return Rank(daemon.address, **LAUNCHERS["slurm"](rank, 0))

    for rank in 0, 1:  # The first has gone before the second is born.
        start(rank).do("x 0 0 100", "x 1 0 100").end()
    time.sleep(0.05)
    rerun = start(1).do("x 0 0 1")
    assert "gone back over the steps" in rerun.process.stderr.readline()
    assert "refused" in rerun.do("x 2 0 1").ask("scale")
    rerun.end(1)
    start(0).do("x 2 0 100").end()
    assert daemon.rpc("stats", run="r")["tensors"]["x"]["batches"] == 5


def test_a_forked_child_is_the_same_rank_as_its_parent(daemon):
    both = [Rank(daemon.address, "r", FROM_LAUNCHER, **LAUNCHERS["pmi"](r, 0)) for r in (0, 1)]
    both[0].ask("name")
    time.sleep(0.2)  # Ages are only as exact as a loaded daemon is quick.
    both[0].do("fork\nx 0 0 3", "x 0 0 1").end()
    both[1].do("x 0 -1 0").end()
    assert (range_of(daemon), len(attempts(daemon))) == ((-1, 3), 1)


def test_a_rank_does_not_join_a_start_whose_ranks_have_died(daemon):
    def start(rank):
        variables = LAUNCHERS["torchrun"](rank, 0) | {"TORCHELASTIC_MAX_RESTARTS": 3}
        return Rank(daemon.address, "r", FROM_LAUNCHER, **variables)

    start(0).do("x 0 0 255").end()
    time.sleep(0.4)  # as torchrun's rendezvous does, at the least
    both = [start(1), start(0)]
    both[0].do("x 0 -1 0", "flush")
    both[1].do("x 0 0 1", "flush")
    assert [each.ask("range") for each in both] == ["-1 1"] * 2
    for each in both:
        each.end()


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 8},  # a batch script
        LAUNCHERS["slurm"](1, 0) | {"TORCHELASTIC_RUN_ID": "a", "RANK": 0, "WORLD_SIZE": 1},
    ],
)
def test_a_process_that_is_no_rank_is_alone(daemon, variables):
    job = Rank(daemon.address, "r", FROM_LAUNCHER, **variables).do("x 0 0 2.55")
    assert job.ask("scale") == "0.01"
    job.end()


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"RANK": 1, "WORLD_SIZE": 2}, "give all the same attempt"),
        ({"PMI_RANK": 2, "PMI_SIZE": 2}, 'PMI_RANK is "2" and PMI_SIZE is 2'),
    ],
)
def test_ranks_that_cannot_agree_are_refused_and_may_go_alone(daemon, variables, cause):
    assert cause in Rank(daemon.address, "r", FROM_LAUNCHER, **variables).end(1)
    for ranks in ALONE, PLAIN:
        Rank(daemon.address, "r", ranks, **variables).do("x 0 0 1").end()


@pytest.mark.own_store
@pytest.mark.parametrize("ranks", [PLAIN, ALONE])
@pytest.mark.parametrize("has_weight", [False, True])
def test_a_job_sends_again_what_a_restored_backup_lacks(
    daemon, calibrant, tmp_path, ranks, has_weight
):
    job = Rank(daemon.address, ranks=ranks).do(graph_line("int8"), "x 0 0 1", "w 0 0 1")
    job.do(*["w 1 0 2"] * has_weight, "flush")
    calibrant(daemon, "backup", tmp_path / "backup")
    job.do(graph_line("onnxruntime"), *["w 1 0 2"] * (not has_weight), "x 2 0 1", "flush")
    assert daemon.stop() == 0
    shutil.copy(tmp_path / "backup", daemon.database)
    daemon.start()
    job.do("x 3 0 1").end()
    stats = daemon.rpc("stats", run="r", to_solve=True)
    assert (stats["target"], len(attempts(daemon))) == ("onnxruntime", 1)
    assert (stats["tensors"]["w"]["max"], stats["tensors"]["w"]["count"]) == (2, 10)


@pytest.mark.own_store
@pytest.mark.parametrize("weights", [[], ["w 4 0 3", "flush"]])
def test_a_second_restore_to_an_older_backup_gives_no_stale_weights(
    daemon, calibrant, tmp_path, weights
):
    job = Rank(daemon.address, ranks=ALONE)
    for step in 0, 1:
        job.do(f"w {step} 0 {step + 1}", f"x {step} 0 1", "flush")
        calibrant(daemon, "backup", tmp_path / str(step))
    job.do("x 2 0 1", "flush")
    for backup in "10":
        assert daemon.stop() == 0
        shutil.copy(tmp_path / backup, daemon.database)
        daemon.start()
        job.do("x 3 0 1", "flush", *weights * (backup == "1"))
    job.end()
    if weights:
        assert daemon.rpc("stats", run="r", to_solve=True)["tensors"]["w"]["max"] == 3
    else:
        with daemon.connect() as client:
            assert "its weights may be stale" in client.refusal("solve", run="r")


@pytest.mark.own_store
@pytest.mark.parametrize("ranks", [PLAIN, ALONE])
@pytest.mark.parametrize("in_backup", [[], ["x 0 0 255"]])
def test_a_restore_after_the_last_batch_fails_solves_until_there_is_more(
    daemon, calibrant, tmp_path, ranks, in_backup
):
    Rank(daemon.address, ranks=ALONE).do("x 0 0 255", "x 1 0 255").end()
    jobs = [Rank(daemon.address, run, ranks).do(*in_backup, "flush") for run in ("r", "goes on")]
    calibrant(daemon, "backup", tmp_path / "backup")
    for job in jobs:
        job.do(*[f"x {step} 0 2.55" for step in range(len(in_backup), 20)], "w 19 0 1", "flush")
    assert daemon.stop() == 0
    shutil.copy(tmp_path / "backup", daemon.database)
    daemon.start()
    assert "has lost the last batches" in jobs[0].end()
    with daemon.connect() as client:
        assert "restored" in client.refusal("solve", run="r")
    assert "restored" in jobs[1].ask("scale")
    assert jobs[1].do(*[f"x {step} 0 2.55" for step in range(20, 30)]).ask("scale") == "0.01"
    jobs[1].end()


def test_a_job_whose_batches_are_stored_ends_well_without_its_daemon(daemon):
    job = Rank(daemon.address).do("x 0 0 1", "flush")
    daemon.stop()
    daemon.start()
    job.do("check")  # though its connection is stale
    daemon.kill()
    assert job.do("flush").end() == ""


def test_the_command_lists_and_selects_attempts(daemon, calibrant, tmp_path):
    def said(*arguments):
        return calibrant(daemon, *arguments, text=True).stdout

    for attempt, end in ("old", 2.55), ("new", 255):
        daemon.rpc("observe", run="r", attempt=attempt, step=0, ranges={"x": [0, end]})
    rows = [line.split()[:2] for line in said("attempts", "r").splitlines()]
    assert rows == [["ATTEMPT", "CURRENT"], ["new", "yes"], ["old", "no"]]
    assert "2.55" in said("stats", "r", "--attempt", "old")
    assert "1.000000e-02" in said("solve", "r", "--attempt", "old")
    assert "1.000000e-02" in said("solve", "r", "--attempt", "old", "--save", "s")
    assert "scale 0.01" in said("explain", "r", "x", "--attempt", "old")
    (tmp_path / "graph.json").write_text(json.dumps(GRAPH))
    said("graph", "r", tmp_path / "graph.json", "--attempt", "old", "--target", "onnxruntime")
    said("export", "r", tmp_path / "old", "--attempt", "old")
    said("import", "copy", tmp_path / "old")
    assert [each["attempt"] for each in attempts(daemon, "copy")] == ["old"]
    assert "uniform<u8" in said("solve", "copy")
    assert "uniform<i8:f32, 1.000000e+00" in said("solve", "r")
