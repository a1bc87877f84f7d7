"""`watch` with example inputs, against ONNX Runtime."""

import calibrant
import onnxruntime
import pytest
import torch
from calibrant.torch import WatchWarning, ops, reduce, watch
from models import Attention, Residual, feed_of, snr_db, train
from torch import nn

pytestmark = pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")


@pytest.mark.parametrize("kind", [Residual, Attention])
def test_the_run_holds_what_the_exported_model_computes(client, tmp_path, kind):
    torch.manual_seed(0)
    model, path, small = kind(), str(tmp_path / "m.onnx"), str(tmp_path / "q.onnx")
    with watch(model, kind.batch(1)) as watcher:
        with watcher.paused():
            train(model, kind.batch, 20)
        # New tensors in place of the weights, as a loaded checkpoint may put there.
        model.load_state_dict({k: x.clone() for k, x in model.state_dict().items()}, assign=True)
        batch = kind.batch(64) if kind is Residual else kind.batch(64, length=7)
        with torch.autocast("cpu"):
            model(*batch)
        watcher.export(path)

    feed = feed_of(path, batch)
    calibrant.onnx.calibrate(path, [feed], run="afterwards")
    ours, theirs = (client.run(run).stats()["tensors"] for run in (watcher.name, "afterwards"))
    assert ours.keys() >= theirs.keys()
    for name, expected in theirs.items():
        for key in "min", "max", "count":
            # A mask of -inf alone has None for its ends.
            a, b = ours[name][key], expected[key]
            assert a == b or a == pytest.approx(b, rel=1e-4, abs=1e-5), name

    solution = calibrant.onnx.quantize(path, small, run=watcher.name)
    fake = watcher.fake_quantize(solution)
    quantized = onnxruntime.InferenceSession(small).run(None, feed)[0]
    exact = model.eval()(*batch).detach().numpy()
    assert 25 < snr_db(exact, quantized) < 70
    assert snr_db(quantized, fake(*batch).numpy()) > snr_db(exact, quantized) + 10


def test_a_solve_sees_the_last_inputs_and_the_last_weights(client):
    model = nn.Linear(1, 1, bias=False)
    with watch(model, torch.ones(2, 1), run="r"):
        for step in range(1000):
            model.weight.data.fill_(100 - step / 11)
            model(torch.tensor([[255.0 if step < 800 else 2.55]]))
        model.weight.data.fill_(2)
        solution = client.run("r").solve(method="minmax")
        count = client.run("r").stats()["tensors"]["input"]["count"]
    assert solution["tensors"]["input"]["scales"] == pytest.approx([0.01])
    assert solution["tensors"]["weight"]["range"] == [2, 2]
    assert not solution.get("widened")
    assert count <= 16 + 32  # the samples, and the kept inputs of so small batches


def test_compiling_and_exporting_a_watched_model(daemon):
    model, batch = Attention(), Attention.batch()
    with watch(model, {"tokens": batch[0], "mask": batch[1]}, keep="mask") as watcher:
        torch.export.export(model, batch)
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        compiled(batch[0], mask=batch[1], labels=batch[0]).sum().backward()
        assert watcher.run.stats()["tensors"]["embedding"]["count"] == 4 * 4 * 8


def test_a_call_that_the_export_cannot_take_is_reported(daemon):
    model = nn.Linear(3, 3)
    with watch(model, torch.ones(2, 3), export_options={"dynamic_shapes": None}) as watcher:
        model(torch.ones(2, 3))
        with pytest.warns(WatchWarning, match=r"shape \[5, 3\], and the export takes \[2, 3\]"):
            model(torch.ones(5, 3))
        assert watcher.failures == 1


def test_a_name_whose_values_differ_is_left_out(daemon, monkeypatch):
    class Model(nn.Module):
        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(x, x, x)

    # PyTorch's graph has no node for this op, which lies within the attention.
    monkeypatch.setitem(ops.OPS, "Softmax", lambda x, axis: x.softmax(0))
    model, x = Model(), torch.randn(2, 2, 3, 4)
    with pytest.warns(WatchWarning, match="1 tensors could not be matched"):
        watcher = watch(model, x, target="int8")
    with watcher:
        expected = model(x)
        tensors = watcher.run.stats()["tensors"]
    assert not any(entry["min"] > 0 and entry["count"] == 36 for entry in tensors.values())
    assert tensors["scaled_dot_product_attention"]["max"] == pytest.approx(expected.max().item())


def test_a_model_that_draws_numbers_leaves_the_random_state(daemon):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x + torch.randn_like(x))

    model, x = Noisy(3, 3), torch.ones(2, 3)
    torch.manual_seed(0)
    expected = model(x)
    torch.manual_seed(0)
    with watch(model, x):
        assert torch.equal(model(x), expected)


def test_a_model_that_cannot_be_exported_is_observed_by_module(client):
    class Branching(nn.Module):
        def forward(self, x):
            return x * 2 if x.numpy().sum() > 0 else x

    op = {"op": "Conv", "inputs": ["x", "w"], "outputs": ["y"]}
    client.run("r").set_graph({"inputs": ["x", "w"], "ops": [op]})  # of an earlier job
    with pytest.warns(WatchWarning, match="observed by module"):
        watcher = watch(model := Branching(), torch.ones(2), run="r")
    with watcher:
        model(torch.ones(2))
        assert watcher.solve()["tensors"]["output"]["range"] == [2, 2]
        with pytest.raises(calibrant.InvalidError, match="no ONNX model"):
            watcher.export("m.onnx")
        with pytest.raises(calibrant.InvalidError, match=r"(?s)cause: .*x\.numpy\(\)"):
            watcher.quantize("m.onnx")


def test_a_name_for_a_pytorch_file_is_warned_of(client, tmp_path):
    model, x = nn.Linear(3, 3), torch.randn(64, 3)
    with watch(model, x) as watcher:
        model(x)
        with pytest.warns(UserWarning, match=r"q\.pt will be an ONNX model"):
            watcher.quantize(tmp_path / "q.pt")


def test_a_failure_to_quantize_tells_what_was_not_observed(client, tmp_path, monkeypatch):
    def run_out_of_memory(*_):
        raise MemoryError("the device is full")

    model, x = nn.Linear(3, 3), torch.randn(4, 3)
    with watch(model, x) as watcher:
        model(x)
        with pytest.raises(FileNotFoundError, match=r"there is no folder .*absent to write to"):
            watcher.quantize(tmp_path / "absent" / "q.onnx")
        # Another model starts another attempt, which then gets no sample.
        model.bias = None
        monkeypatch.setattr(reduce, "start", run_out_of_memory)
        with (
            pytest.warns(WatchWarning, match="not fully observed"),
            pytest.raises(calibrant.UnsolvableError, match="MemoryError: the device is full"),
        ):
            watcher.quantize(tmp_path / "q.onnx")
