"""PT2E modules, run by PyTorch. The folder edge/ has their files on the runtimes."""

import calibrant.pt2e
import pytest
import torch
from models import train
from pt2e_cases import Cnn, Transformer, batches, noise_db, seeded
from torch import nn


def db_of(model, module, size=1):
    return noise_db(model, lambda inputs: [module(*inputs)], size)


def casts_of(module, kind):
    return [node for node in module.graph.nodes if f"decomposed.{kind}" in str(node.target)]


def test_a_run_or_its_solution_needs_no_data(daemon):
    model = seeded(Cnn).train()
    with calibrant.torch.watch(model, model.batch(4), run="r") as watcher:
        train(model, lambda: model.batch(4), 10)
        solution, kept = watcher.solve(target="xnnpack"), watcher.to_pt2e()
    before = {name: x.clone() for name, x in model.state_dict().items()}
    solved = calibrant.pt2e.convert(model, model.batch(4), solution=solution)
    # With fixed shapes, the tensors of this export have other names than the run's.
    fixed = {"dynamic_shapes": None}
    matched = calibrant.pt2e.convert(model, model.batch(), run="r", export_options=fixed)
    assert matched.solution["tensors"].keys() != solution["tensors"].keys()
    assert model.training and all(map(torch.equal, before.values(), model.state_dict().values()))
    for module, made in kept, solved, matched:
        n_layers = 6 - sum(op["kind"] == "Gemm" for op in made["float_ops"])
        assert made["target"] == "xnnpack"
        assert len(casts_of(module, "dequantize_per_channel")) == n_layers
        assert db_of(model.eval(), module) > 40
    assert "measured" in kept.solution and "measured" not in matched.solution

    # The module has weights of its own.
    x = model.batch()
    expected = kept.module(*x)
    train(model, model.batch, 2)
    assert torch.equal(kept.module(*x), expected)


def test_rewrites_are_carried():
    model = seeded(Transformer)
    # With a goal that is out of reach, layers would be left in float instead.
    plain, _ = calibrant.pt2e.convert(
        model, model.batch(), batches(model), rewrites=False, goal_db=0, method="minmax"
    )
    module, solution = calibrant.pt2e.convert(model, model.batch(), batches(model))
    assert any(rewrite["folds"] for rewrite in solution["rewrites"])
    assert len(casts_of(module, "quantize_per_token")) == 4
    assert db_of(model, module, 3) > db_of(model, plain, 3) + 10
    reasons = {entry.get("reason", "") for entry in solution["tensors"].values()}
    assert "it lies inside one op of PyTorch's graph" in reasons

    sizes = [{0: torch.export.Dim.DYNAMIC}] * 2
    program = torch.export.export(module, model.batch(2), dynamic_shapes=sizes)
    assert torch.equal(program.module()(*(x := model.batch(5))), module(*x))


class Outliers(nn.Module):
    """No op can take in the rewrite of its input."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(256, 256), nn.Linear(256, 256, bias=False)

    def forward(self, x):
        return self.first(x) + self.second(x)

    @staticmethod
    def batch(n=1):
        x = torch.randn(n, 128, 256) + torch.linspace(0, 20, 256)
        x[..., :4] *= 60
        return (x,)


@pytest.mark.parametrize(("target", "goal_db", "least_db"), [("xnnpack", 44, 52), ("int8", 38, 37)])
def test_a_rewrite_gets_the_ops_that_it_needs(target, goal_db, least_db):
    model = seeded(Outliers)
    module, solution = calibrant.pt2e.convert(
        model, model.batch(), batches(model), target=target, goal_db=goal_db
    )
    (rewrite,) = solution["rewrites"]
    assert not rewrite["folds"] and len(rewrite["layers"]) == 2
    assert bool(rewrite["float_channels"]) == (target == "xnnpack")
    assert db_of(model, module) > least_db


class Shifted(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        return self.second(torch.add(self.first(x), 2.0, alpha=3))

    @staticmethod
    def batch(n=1):
        return (torch.randn(n, 64, 64),)


def test_a_number_is_scaled_by_its_alpha_once():
    model = seeded(Shifted)
    module, _ = calibrant.pt2e.convert(model, model.batch(), batches(model), target="int8")
    assert len(casts_of(module, "dequantize_per_channel")) == 2 and db_of(model, module) > 35


class Counter(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("calls", torch.zeros(8))

    def forward(self, x):
        return super().forward(x) + self.calls.add_(1)


def test_a_model_that_changes_a_buffer_or_an_input_is_refused_and_kept():
    x, counter = torch.randn(4, 8), Counter()
    for model, name in (counter, "calls"), (nn.Sequential(nn.ReLU(True), nn.Linear(8, 8)), "input"):
        with pytest.raises(calibrant.InvalidError, match=f'changes "{name}.*" in place'):
            calibrant.pt2e.convert(model, x, [x])
    assert not counter.calls.any() and x.min() < 0


def test_the_ties_of_the_target_hold():
    model = seeded(Cnn)
    module, _ = calibrant.pt2e.convert(model, model.batch(), batches(model))
    for op in torch.ops.aten.cat.default, torch.ops.aten.max_pool2d.default:
        node, *_ = module.graph.find_nodes(op="call_function", target=op)
        casts = [*node.all_input_nodes, *node.users]
        assert all(cast in casts_of(module, "") for cast in casts)
        assert len({cast.args[1:] for cast in casts}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "activations, so give data"),
        ({"target": "onnxruntime"}, "cannot be written as per-layer u8.*use the target xnnpack"),
        ({"target": "int4-weights"}, "cannot be written as sub-channel i4"),
        ({"data": [torch.ones(4, 3, 2)]}, "batch 1 of the data: .* has the shape"),
        (
            {"data": [torch.ones(4, 64, dtype=torch.uint8)]},
            "holds torch.uint8, and the model takes",
        ),
        ({"data": [[torch.ones(4, 64), torch.ones(4)]]}, "has 2 parts.*Leave out any labels"),
        ({"data": "batches/"}, "the data is a path"),
    ],
)
def test_what_cannot_be_written_is_refused(options, message):
    x = torch.randn(64, 64)
    with pytest.raises(ValueError, match=message):
        calibrant.pt2e.convert(nn.Linear(64, 64), x, **({"data": [x]} | options))


def test_data_may_be_arrays_with_a_mask():
    x, keep = torch.randn(4, 8, 64), torch.arange(8).expand(4, 8) < 6
    padded = x.masked_fill(~keep[..., None], 1e4)
    batch = {"input": padded.numpy(), "keep_mask": keep.numpy()}
    model = nn.Linear(64, 64)
    module, _ = calibrant.pt2e.convert(model, x, [batch], target="int8", goal_db=0)
    assert (module(x) - model(x))[keep].norm() < 0.05 * model(x)[keep].norm()


def test_a_file_needs_a_known_suffix_and_a_folder(tmp_path):
    with pytest.raises(calibrant.InvalidError, match=r"must end in \.pte .* \.tflite"):
        calibrant.pt2e.quantize(nn.Identity(), None, tmp_path / "m.pt")
    with pytest.raises(FileNotFoundError, match="no folder"):
        calibrant.pt2e.quantize(nn.Identity(), None, tmp_path / "missing" / "m.pte")
    with pytest.raises(TypeError, match="then the file's path"):
        calibrant.pt2e.quantize(nn.Identity(), tmp_path / "m.pte", torch.ones(1))
