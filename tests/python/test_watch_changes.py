"""Models that change while they are watched, and checkpoints other than the last."""

import copy
import signal
import subprocess
import sys
from pathlib import Path

import calibrant
import pytest
import torch
from calibrant.onnx import quantize
from calibrant.torch import WatchWarning, watch
from models import Net, run_onnx, snr_db, train
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, daemon):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def export(model, path):
    torch.onnx.export(model.eval(), Net.batch(), path, dynamic_shapes=[{0: "n"}], verbose=False)
    return path


@pytest.mark.parametrize("is_attribute", [True, False])
def test_an_annealed_number_is_followed(is_attribute):
    settings = {"gain": 30}

    class Annealed(Net):
        def forward(self, x):
            return super().forward(x if is_attribute else x * settings["gain"])

    with watch(model := Annealed(), Net.batch()) as watcher:
        for step in range(101):
            settings["gain"] = 30 ** (1 - step / 50)
            model.gain = settings["gain"] if is_attribute else 1
            model(*Net.batch())
        watcher.export("float.onnx")
        watcher.quantize("int8.onnx")
    assert model.snr_db("float.onnx") > 100
    assert model.snr_db("int8.onnx") > 30


def test_a_layer_that_is_replaced_is_followed(client):
    with watch(model := Net(), Net.batch(), run="r") as watcher:
        train(model, Net.batch, 10)
        watcher.export("before.onnx")
        before = copy.deepcopy(model)
        model.down = nn.Sequential(nn.Linear(128, 96), nn.Tanh(), nn.Linear(96, 64))
        train(model, Net.batch, 10)
        solution = watcher.quantize("after.onnx")
    assert model.snr_db("after.onnx") == pytest.approx(solution["measured"]["snr_db"], abs=3)
    assert model.snr_db("after.onnx") > 30
    solution = quantize("before.onnx", "int8.onnx", run="r")
    assert solution["attempt"] == client.run("r").attempts()[1]["attempt"]
    assert before.snr_db("int8.onnx") > 30


def drift(model, n_steps, each_step=lambda step: None):
    """A job whose hidden values shrink about 20 times."""
    optimizer = torch.optim.SGD(model.parameters(), 0)
    for step in range(1, n_steps + 1):
        model(*Net.batch()).sum().backward()
        optimizer.step()
        for layer, factor in (model.up, 0.994), (model.down, 1):
            for p in layer.parameters():
                p.data.mul_(factor).add_(torch.randn_like(p) * p.data.std() * 0.02)
        each_step(step)


def test_a_run_serves_its_own_checkpoints_and_averages_and_no_other_jobs(client):
    model, saved = Net(), {}
    other, average = copy.deepcopy(model), copy.deepcopy(model)

    def each_step(step):
        for mean, p in zip(average.parameters(), model.parameters(), strict=True):
            mean.data.lerp_(p.data, 0.05)
        if step % 100 == 0:
            saved[step] = copy.deepcopy(model.state_dict())

    with watch(model, Net.batch(), run="r"):
        drift(model, 500, each_step)
    model.load_state_dict(saved[100])
    solution = quantize(export(model, "early.onnx"), "int8.onnx", run="r")
    assert solution["steps"][0] <= 100 <= solution["steps"][1] < 200
    assert model.snr_db("int8.onnx") > 30

    with pytest.warns(UserWarning, match="no sample of these very weights"):
        quantize(export(average, "average.onnx"), "int8.onnx", run="r")
    assert average.snr_db("int8.onnx") > 30

    drift(other, 500)
    with pytest.raises(calibrant.UnsolvableError, match='fits no step of run "r"'):
        quantize(export(other, "other.onnx"), "int8.onnx", run="r")
    with pytest.warns(UserWarning, match="is far from that of run"):
        quantize("other.onnx", "int8.onnx", run="r", steps=(450, None))


def test_the_best_checkpoint_may_be_loaded_at_the_end():
    model = Net()
    best = copy.deepcopy(model.state_dict())
    with watch(model, Net.batch()) as watcher:
        drift(model, 300)
        model.load_state_dict(best)
        solution = watcher.solve()
        watcher.export("float.onnx")
    quantize("float.onnx", "int8.onnx", solution=solution)
    assert model.snr_db("int8.onnx") > 30


def test_an_average_that_is_swapped_in_to_be_saved_starts_no_attempt(client):
    average = Net().state_dict()
    with watch(model := Net(), Net.batch(), run="r") as watcher:
        for _ in range(3):
            train(model, Net.batch, 40)
            trained = {name: p.detach().clone() for name, p in model.named_parameters()}
            model.load_state_dict(average)
            model.state_dict()
            model.load_state_dict(trained, strict=False)
        watcher.flush()
    assert len(client.run("r").attempts()) == 1


def test_a_state_that_is_read_at_every_step_is_no_checkpoint():
    with watch(model := Net(), Net.batch()) as watcher:
        drift(model, 200, lambda _: model.state_dict())
        assert watcher.run.stats()["tensors"]["x"]["batches"] < 24


def test_a_short_job_says_which_ranges_were_widened(capsys):
    with watch(model := Net(), Net.batch()) as watcher:
        train(model, Net.batch, 8)
        assert watcher.quantize("int8.onnx")["widened"]["relu"] == [0, 7]
        assert watcher.solve()["widened"]["relu"] == [0, 7]
    assert "ranges go back to step 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("handler", "status"),
    [("none", -signal.SIGTERM), ("saves and dies", 7), ("set later, and passes it on", 0)],
)
def test_a_preempted_job_leaves_fresh_statistics(client, handler, status):
    job = [sys.executable, Path(__file__).with_name("preempted_job.py"), handler]
    assert subprocess.run(job).returncode == status
    solution = client.run("r").solve()
    assert solution["steps"][1] >= 480 and not solution["widened"]
    assert solution["tensors"]["input"]["range"][1] > 475


def test_a_model_that_is_trained_and_never_called_is_told_of_at_once():
    watcher = watch(model := Net())
    with pytest.warns(WatchWarning, match="trained but never called"):
        train(Parts(model), Net.batch, 2)
    with pytest.raises(calibrant.InvalidError, match="hooks never ran"):
        watcher.close()


class Parts(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return self.net.down(self.net.up(x))


def test_a_failed_export_names_the_line_and_the_remedy():
    class Branching(nn.Linear):
        def forward(self, x):
            return super().forward(x) if x.sum() > 0 else x

    with pytest.warns(WatchWarning) as caught:
        watcher = watch(model := Branching(2, 2), torch.ones(2, 2))
    with watcher:
        model(torch.ones(2, 2))
    cause, place, remedy, _ = str(caught[0].message).splitlines()
    assert "data-dependent" in cause and "if x.sum() > 0" in place and "torch.where" in remedy


class Experts(nn.Module):
    """Nothing is routed to the second."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([Net(), Net()])

    def forward(self, x):
        result = torch.zeros_like(x)
        for i, expert in enumerate(self.experts):
            rows = ((x[:, 0] > 100) == i).nonzero()[:, 0]
            result = result.index_add(0, rows, expert(x[rows]))
        return result


@pytest.mark.parametrize("by_graph", [False, True])
def test_an_expert_that_no_token_reached_stays_in_float_and_is_listed(by_graph):
    with watch(model := Experts(), Net.batch() if by_graph else None) as watcher:
        train(model, Net.batch, 8)
        solution = watcher.quantize("int8.onnx") if by_graph else watcher.solve()
    assert any("no value reached" in t.get("reason", "") for t in solution["tensors"].values())
    if by_graph:
        x = Net.batch()[0] + 200 * torch.eye(32, 64)[:, :1] * torch.eye(64)[0]
        assert snr_db(model(x).detach().numpy(), run_onnx("int8.onnx", x=x)) > 30


@pytest.mark.parametrize(("rows", "n_batches"), [(4, 32), (16, 16), (64, 8)])
def test_more_of_the_kept_inputs_are_run_if_batches_are_small(rows, n_batches):
    with watch(model := Net(), Net.batch(), every=1000) as watcher:
        train(model, lambda: Net.batch(rows), 40)
        assert watcher.run.stats((40, 40))["tensors"]["x"]["batches"] == n_batches
        assert watcher.quantize("int8.onnx")["measured"]["batches"] == n_batches // 4


def test_the_prediction_is_for_the_last_outputs_not_for_the_weak_first_ones():
    with watch(model := nn.Linear(16, 4, bias=False), torch.randn(64, 16), run="r") as watcher:
        for scale in [0.01] * 8 + [1] * 12:
            model(scale * torch.randn(64, 16))
        watcher.export("float.onnx")
    data = [torch.randn(64, 16) for _ in range(8)]
    ours = quantize("float.onnx", "int8.onnx", run="r")["predicted"]
    theirs = quantize("float.onnx", "int8.onnx", data, rounding="balanced")["predicted"]
    assert ours["snr_db"] == pytest.approx(theirs["snr_db"], abs=1.5)


def test_an_early_checkpoint_has_gains():
    with watch(model := Net(), Net.batch(), run="r"):
        train(model, Net.batch, 12)
        early = Net()
        early.load_state_dict(model.state_dict())
        train(model, Net.batch, 40)
    solution = quantize(export(early, "early.onnx"), "int8.onnx", run="r")
    assert solution["steps"][1] < 20 and solution["predicted"]["gains"] == "measured"


@pytest.mark.filterwarnings("error:.*no sample of these very weights")
def test_replicas_whose_batch_norms_differ_each_fit_the_run(monkeypatch):
    first = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 8))
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, model in enumerate((copy.deepcopy(first), first)):
        monkeypatch.setenv("RANK", str(rank))
        with watch(model, Net.batch(), run="r", attempt="shared") as watcher:
            for _ in range(8):
                model(*Net.batch(256))
            watcher.export("float.onnx")
    monkeypatch.delenv("RANK")
    assert quantize("float.onnx", "int8.onnx", run="r")["steps"][1] == 8
