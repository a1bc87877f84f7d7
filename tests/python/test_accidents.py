"""What a watched job does when its name is taken, or its daemon refuses it or is away."""

import multiprocessing
import os
import re
import subprocess
import sys

import calibrant
import pytest
import torch
import torch.distributed as dist
from calibrant.torch import WatchWarning, watch
from keys import secret, token_lines
from ranks import FROM_LAUNCHER, LAUNCHERS, Rank
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")


def scale(solution):
    return pytest.approx(solution["tensors"]["input"]["scales"][0], rel=1e-6)


@pytest.mark.parametrize("name", [None, "r"])
def test_a_watcher_never_gets_another_jobs_scales(client, capfd, name):
    watchers = [watch(nn.ReLU(), run=name) for _ in range(2)]
    for watcher, end in zip(watchers, (2.55, 255), strict=True):
        watcher.model(torch.tensor([0.0, end]))
        watcher.flush()
    for _ in "open", "closed":
        assert [scale(watcher.solve(method="minmax")) for watcher in watchers] == [0.01, 1]
        for watcher in watchers:
            watcher.close()
    first, second = watchers
    assert re.findall(r'run is "(.*)"', capfd.readouterr().err) == (
        [] if name else [first.name, second.name]
    )
    assert len(client.runs()) == (1 if name else 2)


def test_an_earlier_attempt_can_be_read(client):
    for end in 2.55, 255:
        with client.run("r") as run:
            run.add("input", (0, end), step=0)
            run.add("input", (0, end), step=1)
    reader = client.run("r")
    new, old = (each["attempt"] for each in reader.attempts())
    assert (run.attempt, reader.attempt) == (new, None)
    assert (scale(reader.solve()), scale(run.solve(attempt=old))) == (1, 0.01)
    assert scale(client.run("r", attempt=old).solve()) == 0.01
    assert reader.summaries(attempt=old)["input"].max == pytest.approx(2.55)
    assert "scale 0.01" in reader.explain("input", attempt=old)["explanation"][0]


def test_a_rerun_in_a_notebook_is_not_mixed_with_the_cell_before(client):
    for end, n_steps in (255, 50), (2.55, 2):
        run = client.run("r")
        for step in range(n_steps):
            run.add("input", (0, end), step)
        assert scale(run.solve()) == end / 255


def test_handles_that_are_dropped_with_something_to_send_do_not_pile_up(client):
    def count_threads():
        return len(os.listdir("/proc/self/task"))

    before = count_threads()
    for _ in range(20):
        client.run("r").add("x", (0, 1))
        client.call("stats", run="r")
    assert count_threads() < before + 5
    assert client.run("r").stats()["tensors"]["x"]["batches"] == 20


def test_a_rerun_that_is_refused_gets_no_solve(client):
    with client.run("r") as run:
        for step in range(50):
            run.add("x", (0, 255), step)
    rerun = client.run("r")
    rerun.add("x", (0, 1), step=20)
    for call in rerun.solve, rerun.solve, rerun.stats, rerun.close:
        with pytest.raises(calibrant.InvalidError, match="refused"):
            call()
    with pytest.raises(calibrant.NotFoundError, match="nothing of this handle"):
        rerun.solve()


def test_a_run_is_solved_for_the_target_that_its_job_named(daemon):
    for options, storage in ({}, "<u8"), ({"target": "int8"}, "<i8"):
        with watch(model := nn.ReLU(), **options) as watcher:
            model(torch.ones(1))
            assert storage in watcher.solve()["tensors"]["input"]["type"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_python_rank_and_a_c_rank_agree(daemon, monkeypatch, launcher):
    other = Rank(daemon.address, "r", FROM_LAUNCHER, **LAUNCHERS[launcher](1, 0))
    other.do("x 0 -100 0").end()
    for name, value in LAUNCHERS[launcher](0, 0).items():
        monkeypatch.setenv(name, str(value))
    with watch(model := nn.ReLU(), run="r") as watcher:
        model(torch.ones(1))
        assert {"x", "input"} < watcher.solve()["tensors"].keys()


def test_a_token_that_does_not_cover_the_run_fails_watch(daemon, tmp_path):
    (tmp_path / "tokens").write_text(token_lines())
    assert daemon.stop() == 0
    daemon.command += ["--tokens", tmp_path / "tokens"]
    daemon.start()
    model = nn.ReLU()
    for name, error in [
        ("team", calibrant.DeniedError),
        ("reader", calibrant.DeniedError),
        ("unknown", calibrant.UnauthenticatedError),
    ]:
        with pytest.raises(error):
            watch(model, run="r", client=calibrant.connect(token=secret(name)))
    assert not model._forward_pre_hooks
    with watch(model, run="r", client=calibrant.connect(token=secret("writer"))):
        model(torch.ones(1))


def test_a_job_without_its_daemon_is_told_exports_and_loses_nothing(daemon, tmp_path):
    daemon.kill()
    model, client = nn.Linear(1, 1), calibrant.connect(timeout_s=0.1)
    with pytest.warns(WatchWarning, match=f"cannot reach the daemon at {daemon.address}"):
        watcher = watch(model, torch.ones(2, 1), run="r", client=client)
    model(torch.tensor([[0], [2.55]]))
    with pytest.warns(WatchWarning, match="not all stored"):
        watcher.export(tmp_path / "model.onnx")
    with pytest.raises(calibrant.UnavailableError, match="calibrant sync"):
        watcher.close()
    daemon.start()
    solution = calibrant.onnx.quantize(tmp_path / "model.onnx", tmp_path / "int8.onnx", run="r")
    assert scale(solution) == 0.01


def test_a_forked_worker_leaves_what_it_cannot_send(daemon):
    daemon.kill()
    run = calibrant.connect(timeout_s=0.1).run("r")
    worker = multiprocessing.get_context("fork").Process(target=run.add, args=("x", (0, 1)))
    worker.start()
    worker.join(60)
    daemon.start()
    assert calibrant.connect().run("r").stats()["tensors"]["x"]["batches"] == 1


def test_a_job_that_is_interrupted_in_a_flush_ends_and_loses_nothing(daemon):
    script = """
import calibrant, os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
with calibrant.connect(timeout_s=3600).run("r") as run:
    run.add("x", (0, 1))
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    run.flush()
"""
    daemon.kill()
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert b"KeyboardInterrupt" in done.stderr
    daemon.start()
    assert calibrant.connect().run("r").stats()["tensors"]["x"]["batches"] == 1


@pytest.mark.parametrize("n_bytes", [0, 64])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
@pytest.mark.parametrize("keep", [None, [1] * 100])
def test_a_view_of_freed_storage_is_an_error(n_bytes, dtype, keep):
    whole = torch.ones(1 << 20, dtype=dtype)
    views = whole[:100], whole[-100:], whole[:: 1 << 13][:100]
    whole.untyped_storage().resize_(n_bytes)
    for view in views:
        with pytest.raises(ValueError, match="summon_full_params"):
            calibrant.Summary().add(view, keep=keep)


def test_a_dtensor_is_an_error_that_says_what_to_pass():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        whole = distribute_tensor(torch.ones(4, 4), init_device_mesh("cpu", (1,)), [Shard(0)])
        for tensor in whole, whole[:, 1:], whole[1:]:
            with pytest.raises(ValueError, match=r"full_tensor\(\)"):
                calibrant.Summary().add(tensor)
        (summary := calibrant.Summary()).add(whole[:, 1:].to_local())
        assert summary.count == 12
    finally:
        dist.destroy_process_group()


def spawned_rank(rank, store):
    watcher = watch(model := nn.Identity())
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    with watcher:
        model(torch.tensor([0.0, -100 if rank else 100]))


def test_ranks_without_a_launcher_share_a_name_and_an_attempt(client, tmp_path):
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=spawned_rank, args=(r, tmp_path / "store")) for r in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    (run,) = client.runs()
    solution = client.run(run["name"]).solve(method="minmax")
    assert (run["ranks_seen"], solution["tensors"]["input"]["range"]) == (2, [-100, 100])
