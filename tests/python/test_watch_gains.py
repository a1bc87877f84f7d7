"""A run from `watch` is enough to solve well: its gains, and the model that is made from it."""

from contextlib import nullcontext

import calibrant
import numpy as np
import onnxruntime
import pytest
import torch
from calibrant.torch import WatchWarning, gains, watch
from models import Attention, Residual, feed_of, snr_db
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")


class Words(nn.Module):
    """A language model with tied weights, and uneven, offset and outlying channels."""

    def __init__(self, n=256):
        super().__init__()
        self.embed, self.norm, self.last = nn.Embedding(512, n), nn.LayerNorm(n), nn.LayerNorm(n)
        self.up, self.down, self.side = nn.Linear(n, n), nn.Linear(n, n), nn.Linear(n, n, False)
        self.head = nn.Linear(n, 512, bias=False)
        self.head.weight = self.embed.weight
        for norm in self.norm, self.last:
            norm.weight.data, norm.bias.data = torch.randn(n).exp(), 3 * torch.randn(n)
        self.up.weight.data /= self.norm.weight.data
        self.up.weight.data[:2] *= 300
        self.down.weight.data[:, :2] /= 30

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.down(nn.functional.gelu(self.up(self.norm(x))))
        return self.head(self.last(x + self.side(x.exp().log1p())))

    @staticmethod
    def batch(n=4):
        return (torch.randint(512, (n, 32)),)


class Pictures(nn.Sequential):
    def __init__(self, n=64):
        super().__init__(
            *(nn.Conv2d(3, n, 3, padding=1), nn.BatchNorm2d(n), nn.ReLU()),
            *(nn.Conv2d(n, n, 3, padding=1, bias=False), nn.SiLU(), nn.Conv2d(n, n, 1, bias=False)),
        )
        uneven = (0.7 * torch.randn(2, n, 1, 1)).exp()
        self[1].weight.data = uneven[0].flatten()
        self[3].weight.data *= uneven[1, :, None] / uneven[0]
        self[5].weight.data /= uneven[1]

    @staticmethod
    def batch(n=4):
        return (torch.randn(n, 3, 16, 16),)


class Chooser(nn.Linear):
    def __init__(self):
        super().__init__(8, 16)

    def forward(self, x):
        return super().forward(x).argmax(-1)

    @staticmethod
    def batch(n=4):
        return (torch.randn(n, 8),)


def measured(run):
    return {name: summary.gain for name, summary in run.summaries().items() if summary.gain}


@pytest.mark.parametrize("kind", [Residual, Attention, Words, Chooser])
def test_the_gains_are_those_of_the_exported_model(client, tmp_path, kind):
    torch.manual_seed(0)
    model, path = kind().eval(), tmp_path / "m.onnx"
    batches = [kind.batch(8 if kind is Words else 256) for _ in range(8)]
    with watch(model, batches[0], run="job") as watcher:
        for batch in batches:
            model(*batch)
        watcher.export(path)
    theirs = calibrant.onnx.calibrate(path, [feed_of(path, batch) for batch in batches])
    ours, ratios = client.run("job").summaries(), {}
    assert any(summary.moments for summary in theirs.values())
    for name, summary in theirs.items():
        if summary.moments:
            found = ours[name].moments["mean_square"]
            np.testing.assert_allclose(
                found, summary.moments["mean_square"], 1e-3, 1e-7, True, name
            )
        if summary.gain and summary.gain["noise"].any():
            found, expected = ours[name].gain, summary.gain
            assert (found["axis"], found["passes"]) == (expected["axis"], 8), name
            ratios[name] = found["noise"].sum() / expected["noise"].sum()
    # Both are estimates, and rough ones for a tensor of a few values.
    assert all(0.5 < ratio < 2 for ratio in ratios.values()), ratios
    assert np.median([*ratios.values()]) == pytest.approx(1, abs=0.1)


def inference(model, x):
    with torch.inference_mode():
        model(x.clone())


CALLS = {
    "no_grad": lambda model, x: torch.no_grad()(model)(x),
    "inference_mode": inference,
    "autocast": lambda model, x: torch.autocast("cpu")(model)(x),
    "compile": lambda model, x: torch.compile(model, fullgraph=True, backend="aot_eager")(x),
    "checkpoint": lambda model, x: checkpoint(model, x, use_reentrant=False).sum().backward(),
}


@pytest.mark.parametrize("call", CALLS)
def test_the_backward_pass_works_within_any_call_and_leaves_the_job_alone(client, call):
    model, x = nn.Linear(1, 1, bias=False), torch.ones(4, 1)
    nn.init.constant_(model.weight, 3)
    with torch.inference_mode() if call == "inference_mode" else nullcontext():
        watcher = watch(model, x, first_step=64)
    with watcher:
        state = torch.get_rng_state()
        CALLS[call](model, x)
        assert measured(watcher.run)["input"]["passes"] == 4 + 8
        # Noise of power 1 in inputs of power 1.
        assert measured(watcher.run)["input"]["noise"] == pytest.approx([1])
    assert model.weight.grad == (4 if call == "checkpoint" else None)
    assert torch.equal(torch.get_rng_state(), state)


def test_padding_has_no_part_in_a_gain(client):
    class Model(nn.Linear):
        def forward(self, x, mask):
            return super().forward(x)

    batch = torch.tensor([[[2.0], [900]]] * 2), torch.tensor([[1, 0]] * 2)
    with watch(model := Model(1, 1, bias=False), batch, keep="mask") as watcher:
        model(*batch)
        assert measured(watcher.run)["x"]["noise"] == pytest.approx([1 / 4])


def test_a_gain_reads_no_value_on_the_device(monkeypatch):
    sent = []
    monkeypatch.setattr(gains.reduce, "to_host", lambda x: sent.append(x.nbytes))
    monkeypatch.setattr(gains.reduce, "mark", lambda _: None)
    gains.Gain(torch.empty(6, 30, 5, device="meta"), -1)
    assert sent == [2 * 5 * 4]


def test_a_failed_backward_pass_is_warned_of_once(client, monkeypatch):
    monkeypatch.setattr(torch.autograd, "backward", lambda *_, **__: 1 / 0)
    with watch(model := nn.Linear(2, 2), x := torch.ones(2, 2)) as watcher:
        model(x)
        with pytest.warns(WatchWarning, match="gains will be estimated: ZeroDivisionError"):
            watcher.flush()
        model(x)
        assert watcher.solve()["predicted"]["gains"] != "measured"


@pytest.mark.parametrize(
    ("kind", "goals", "rewrites"),
    [
        (Words, (20, 42), {"folded", "own ops", "shifts", "float_channels"}),
        (Pictures, (18,), {"folded"}),
    ],
)
def test_the_daemon_the_file_and_the_fake_model_agree(client, tmp_path, kind, goals, rewrites):
    torch.manual_seed(0)
    model, path, small = kind().eval(), tmp_path / "m.onnx", tmp_path / "q.onnx"
    with watch(model, kind.batch(), run="job") as watcher:
        for _ in range(8):
            model(*kind.batch())
        watcher.export(path)
    batch, kinds = kind.batch(), set()
    exact = model(*batch).detach().numpy()
    for goal_db in goals:
        solution = calibrant.onnx.quantize(path, small, run="job", goal_db=goal_db)
        solved = client.run("job").solve(goal_db=goal_db, target="onnxruntime")
        assert solved["predicted"]["gains"] == "measured"
        for key in "tensors", "uses", "rewrites", "layers":
            assert solution[key] == solved[key]
        written = onnxruntime.InferenceSession(small).run(None, feed_of(path, batch))[0]
        fake = watcher.fake_quantize(solution)(*batch).numpy()
        assert snr_db(written, fake) > snr_db(exact, written) + 10
        for rewrite in solution["rewrites"]:
            kinds.add("folded" if rewrite["folds"] else "own ops")
            kinds.update(key for key in ("shifts", "float_channels") if rewrite.get(key))
    assert kinds >= rewrites


@pytest.mark.parametrize("low", [-1e9, -torch.inf])
def test_masked_outputs_are_no_signal(daemon, low):
    class Policy(nn.Linear):
        def forward(self, x):
            return super().forward(x).masked_fill(x > 1, low)

    torch.manual_seed(0)
    with watch(model := Policy(64, 64), x := torch.randn(32, 64)) as watcher:
        model(x)
        predicted = watcher.solve()["predicted"]
    assert predicted["gains"] == "measured" and 30 < predicted["snr_db"] < 60
