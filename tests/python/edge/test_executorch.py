"""Files for ExecuTorch, on its runtime."""

from functools import partial

import calibrant.pt2e
import pytest
import torch
from calibrant.pt2e import executorch
from edge_kernels import litert_products, xnnpack_products
from manual import examples_in
from models import train
from pt2e_cases import Cnn, Transformer, Zoo, batches, noise_db, seeded

STATIC, DYNAMIC = "qint8 qcint8", "qdint8 qcint8"


def test_a_watched_cnn_runs_in_integers_at_the_shape_that_was_asked_for(tmp_path, daemon):
    model, path = seeded(Cnn).train(), tmp_path / "m.pte"
    with calibrant.torch.watch(model, model.batch(4), run="r") as watcher:
        train(model, model.batch, 10)
        with xnnpack_products() as products:
            solution = watcher.quantize(path, example_inputs=model.batch(1), method="minmax")
    assert products == {STATIC: 5, DYNAMIC: 1}
    assert solution["size"]["bytes"] == path.stat().st_size < solution["size"]["float_bytes"] / 2
    found = noise_db(model.eval(), executorch.load(path.read_bytes()))
    assert found > max(solution["measured"]["snr_db"] - 3, 40)


@pytest.mark.parametrize(
    ("kind", "method", "kernels"),
    [(Transformer, "auto", {DYNAMIC: 4}), (Zoo, "minmax", {STATIC: 6, DYNAMIC: 3, "fp32 fp32": 1})],
)
def test_a_model_runs_in_integers_with_the_noise_that_was_reported(tmp_path, kind, method, kernels):
    model, path = seeded(kind), tmp_path / "m.pte"
    with xnnpack_products() as products:
        solution = calibrant.pt2e.quantize(
            model, model.batch(), path, batches(model), method=method
        )
    assert products == kernels
    found = noise_db(model, executorch.load(path.read_bytes()))
    assert found > max(solution["measured"]["snr_db"] - 2, 35)


class Pair(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(64, 64)

    def forward(self, left, right):
        return self.layer(left) - right


def test_a_file_takes_its_inputs_in_the_order_of_its_own_example(tmp_path, daemon):
    model, path, (x, y) = Pair(), tmp_path / "m.pte", torch.randn(2, 8, 64)
    with calibrant.torch.watch(model, (x, y), run="r") as watcher:
        train(model, lambda: (x, y), 2)
        watcher.quantize(path, example_inputs={"right": x, "left": x})
    (found,) = executorch.load(path.read_bytes())([y, x])
    torch.testing.assert_close(found, model(x, y), atol=0.1, rtol=0)


def test_int16_is_refused_and_the_old_file_kept(tmp_path):
    (path := tmp_path / "m.pte").write_text("old")
    x = torch.randn(4, 8)
    with pytest.raises(calibrant.InvalidError, match="cannot be written as per-layer i16"):
        calibrant.pt2e.quantize(torch.nn.Linear(8, 8), x, path, [x], target="int16x8")
    assert path.read_text() == "old"


class Uneven(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y * 1000, y


def test_each_output_of_the_file_is_checked(tmp_path, monkeypatch):
    model, x, path, load = Uneven(64, 64), torch.randn(8, 64), tmp_path / "m.pte", executorch.load

    def quantize(spoil):
        def run(content, inputs):
            large, small = load(content)(inputs)
            return [large, spoil(small)]

        monkeypatch.setattr(executorch, "load", lambda content: partial(run, content))
        calibrant.pt2e.quantize(model, x, path, [x])

    with pytest.raises(calibrant.Error, match=r"nothing was written.* gives the shapes"):
        quantize(torch.t)
    assert not path.exists()
    with pytest.warns(match=r"output 1: ExecuTorch gives 0\.0 dB"):
        quantize(torch.zeros_like)


def test_the_manual_writes_both_files(tmp_path, daemon, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with xnnpack_products() as products:
        for example in (one for one in examples_in("python") if one.page == "pt2e"):
            exec(example.code, names)
    assert products == {STATIC: 2}
    assert litert_products((tmp_path / "model.tflite").read_bytes()) == {"int8 int8": 2}
    assert "quantize_per_tensor" in str(names["program"])
    expected = names["model"](names["image"])
    for found in names["from_executorch"], torch.from_numpy(names["from_litert"]):
        assert (found - expected).norm() < 0.1 * expected.norm()
