"""`watch` by module, and what it promises any job."""

import copy
import pickle
import random
import subprocess
import sys
from contextlib import nullcontext

import calibrant
import numpy as np
import pytest
import torch
from calibrant.torch import WatchWarning, fake_quantize, watch
from calibrant.watching import schedule
from models import Residual, train
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")


def stats(watcher):
    return watcher.run.stats()["tensors"]


def scale(watcher, name):
    (value,) = watcher.solve(method="minmax")["tensors"][name]["scales"]
    return pytest.approx(value, rel=1e-6)


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.act(x).mul_(1000))


def test_one_module_called_twice_is_two_tensors(daemon):
    with watch(model := Twice()) as watcher:
        model(torch.tensor([-1, 0.255]))
        assert (scale(watcher, "act.output"), scale(watcher, "act#2.output")) == (0.001, 1)
        assert stats(watcher)["act.input"]["min"] == -1


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_a_checkpointed_block_counts_once(daemon, reentrant, whole):
    class Model(nn.Sequential):
        def forward(self, x):
            return self[0](x) if whole else checkpoint(self[0], x, use_reentrant=reentrant)

    with watch(model := Model(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))) as watcher:
        x = torch.ones(2, 4, requires_grad=True)
        (checkpoint(model, x, use_reentrant=reentrant) if whole else model(x)).sum().backward()
        assert stats(watcher)["0.1.output"]["count"] == 8


class Layers(nn.Sequential):
    def forward(self, x):
        return self[2](self[1](self[0](x)))


@pytest.mark.parametrize("when", ["before", "after", "wrapper", "parts", "in place"])
def test_a_compiled_model_gives_what_an_eager_one_does(daemon, when):
    def job(run, compiles):
        torch.manual_seed(0)
        model = called = Layers(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
        options = {"backend": "aot_eager", "fullgraph": True}
        if compiles and when == "parts":
            model[0] = torch.compile(model[0], **options)
        elif compiles and when == "in place":
            model.compile(**options)
        elif compiles:
            called = torch.compile(model, **options)
        if when != "before":
            called(torch.ones(3, 4))
        with watch(called if when == "wrapper" else model, run=run) as watcher:
            train(called, lambda: [torch.randn(3, 4)], 3)
            return stats(watcher), [x.tolist() for x in model.state_dict().values()]

    torch.compiler.reset()
    (eager, eager_state), (compiled, state) = job("eager", False), job("compiled", True)
    assert eager["1.output"]["count"] == 36
    assert (compiled, state) == (eager, eager_state)


@pytest.mark.parametrize("cause", ["hooks never ran", "every call was paused"])
def test_an_idle_job_does_not_get_the_scales_of_the_one_before(daemon, cause):
    with watch(model := nn.ReLU(), run="r"):
        model(torch.ones(1))
    watcher = watch(model, run="r")
    if "paused" in cause:
        with watcher.paused():
            model(torch.ones(1))
    for finish in watcher.solve, watcher.close:
        with pytest.raises(calibrant.InvalidError, match=cause):
            finish()


def test_a_run_that_saw_nothing_is_an_error(daemon):
    watcher = watch(model := nn.ReLU())
    model.forward(torch.ones(1))
    with pytest.raises(calibrant.InvalidError, match="hooks never ran"):
        watcher.close()


def test_forked_loaders_neither_hang_nor_count(daemon):
    with watch(model := nn.ReLU()) as watcher:
        model(torch.ones(100))
        loader = DataLoader(
            torch.ones(8, 1),
            num_workers=4,
            multiprocessing_context="fork",
            collate_fn=lambda rows: model(torch.stack(rows)),
        )
        assert sum(1 for _ in loader) == 8
        assert stats(watcher)["output"]["count"] == 100


def test_a_pause_stops_collection_and_eval_mode_does_not(daemon):
    with watch(model := nn.ReLU()) as watcher:
        model(torch.tensor([0, 2.55]))
        model.eval()
        with watcher.paused():
            model(torch.tensor([0, 255.0]))
        assert scale(watcher, "output") == 0.01
        model(torch.tensor([0, 255.0]))
        assert (scale(watcher, "output"), watcher.step) == (1, 1)


def test_calibration_after_training_takes_every_batch(daemon):
    with watch(model := nn.ReLU().eval()) as watcher, torch.inference_mode():
        for i in range(100):
            model(torch.tensor([255.0 if i == 33 else 1.0]))
        assert (stats(watcher)["output"]["count"], scale(watcher, "output")) == (100, 1)


def test_a_model_that_learns_in_eval_mode_has_steps(daemon):
    with watch(model := nn.Linear(2, 2).eval()) as watcher:
        train(model, lambda: [torch.ones(2)], 30)
        assert watcher.step == 29


def test_padding_is_left_out(daemon):
    class Model(nn.ReLU):
        def forward(self, x, mask):
            return x * 1

    with watch(model := Model(), keep="mask") as watcher:
        model(torch.tensor([[0, 2.55], [900, -900]]), torch.tensor([1, 0]))
        assert (stats(watcher)["output"]["count"], scale(watcher, "output")) == (2, 0.01)
    with pytest.raises(calibrant.InvalidError, match='keep is "maks"'):
        watch(model, keep="maks")


def test_a_rerun_replaces_the_run_and_a_restart_continues_it(daemon):
    for value, first_step, expected in (255.0, 0, 255), (2.0, 0, 2), (1.0, 1, 2):
        with watch(model := nn.ReLU(), run="r", first_step=first_step) as watcher:
            model(torch.tensor([value]))
            assert stats(watcher)["output"]["max"] == expected


def test_training_goes_on_while_the_daemon_is_away(daemon):
    with watch(model := nn.ReLU(), every=1) as watcher:
        for step in range(100):
            model(torch.ones(10))
            if step == 49:
                watcher.flush()
                daemon.kill()
        daemon.start()
        assert stats(watcher)["output"]["count"] == 1000


@pytest.mark.parametrize("n_steps", [80, 500, 1281, 9_000, 300_000])
def test_the_last_tenth_of_any_job_has_enough_samples(n_steps):
    tenth = range(n_steps - n_steps // 10 - n_steps // 80, n_steps)
    assert schedule.ENOUGH <= sum(map(schedule.is_dense, tenth)) <= 20


@pytest.mark.parametrize("by_graph", [False, True])
def test_the_job_is_the_same_watched_or_not(daemon, by_graph):
    def job(watched):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        model, example = Residual(), Residual.batch()
        model.left[1].eval()
        watcher = watch(model, example if by_graph else None) if watched else nullcontext()
        with watcher, torch.autocast("cpu"):
            train(model, model.batch, 12)
        state = [x.tolist() for x in model.state_dict().values()]
        modes = [module.training for module in model.modules()]
        return state, modes, torch.rand(1), random.random(), np.random.rand()

    assert job(watched=True) == job(watched=False)


@pytest.mark.parametrize("plain", [True, False])
def test_a_solve_sees_the_end_of_the_job(daemon, plain):
    class Counting(nn.Linear):
        calls = 0

        def forward(self, x, extra):
            self.calls += 1
            return super().forward(x)

    with watch(model := Counting(1, 1, bias=False)) as watcher:
        for step in range(1000):
            model.weight.data.fill_(100 if step < 800 else 1)
            model(torch.tensor([255.0 if step < 800 else 2.55]), None if plain else object())
        assert (scale(watcher, "output"), model.calls) == (0.01, 1000)
        assert not watcher.solve().get("widened")
        assert (stats(watcher)["output"]["count"] <= 16 + 32) == plain


def test_a_transformer_keeps_its_fast_path(daemon):
    model = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval()
    model, x = nn.Sequential(model).eval(), torch.randn(2, 30, 8)
    with torch.no_grad():
        expected = model(x)
        with watch(model) as watcher:
            assert torch.equal(model(x), expected)
            assert stats(watcher)["0.linear1.output"]["count"] == 480
            assert stats(watcher)["0.self_attn.out_proj.weight"]["channels"] == 8


def test_a_copy_of_the_model_is_not_watched(daemon):
    with watch(model := nn.ReLU()) as watcher:
        for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
            each(torch.ones(1))
        assert stats(watcher)["output"]["count"] == 1
    assert not model._forward_pre_hooks and not model._forward_hooks


def test_a_failure_to_observe_spares_the_job(daemon):
    watcher = watch(model := nn.ReLU(), keep=lambda x: 1 / 0)
    with pytest.warns(WatchWarning, match="ZeroDivisionError"):
        assert model(torch.ones(1)) == 1
    with pytest.raises(calibrant.InvalidError, match="is empty: ZeroDivisionError"):
        watcher.close()


def test_fake_quantization_by_module(daemon):
    model = nn.Sequential(nn.Linear(2, 1, bias=False)).eval()
    model[0].weight.data = torch.tensor([[1.27, 0.004]])
    with watch(model) as watcher:
        model(torch.tensor([[0, 0], [2.55, 0]]))
        solution = watcher.solve(method="minmax")
    # 1.004 becomes 1, the small weight 0, and the result's step is 0.0127.
    quantized, x = fake_quantize(model, solution), torch.tensor([[1.004, 2.5]])
    assert quantized(x).item() == pytest.approx(1.27, rel=1e-6)
    assert model(x).item() == pytest.approx(1.28508)
    with pytest.raises(calibrant.InvalidError, match="no input, output or weight"):
        fake_quantize(nn.ReLU(), solution)


def test_ranks_without_a_process_group_need_an_attempt(client, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    model = nn.ReLU()
    with pytest.raises(calibrant.InvalidError, match="same attempt"), watch(model, run="r"):
        model(torch.ones(1))
    with watch(model, run="r", attempt="a"):
        model(torch.ones(1))
    assert [(run["attempt"], run["ranks"]) for run in client.runs()] == [("a", 2)]


def test_a_job_that_fails_before_its_first_step_shows_its_own_error_alone(daemon):
    script = "import calibrant, torch; calibrant.torch.watch(torch.nn.Linear(1, 1)); 1 / 0"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("ZeroDivisionError: division by zero\n")
