"""An attention mask keeps padding out of all that is fitted and measured."""

import calibrant.onnx
import numpy as np
import pytest
import torch
from calibrant.torch import watch
from onnx_cases import Quantized, make, noise, run, snr_db
from torch import nn

N = 128
LAYERS = make(
    f"(float[b, t, {N}] x, int64[b, t] attention_mask) => (float[b, t, {N}] y)",
    "p = MatMul(x, u) h = Add(p, c) r = Relu(h) q = MatMul(r, w) y = Add(q, c)",
    u=noise(N, N) / 11,
    w=noise(N, N, seed=1) / 11,
    c=noise(N),
)


def batch(seed, padding, length=48):
    mask = np.arange(length) < np.arange(10, 42, 4)[:, None]
    x = np.where(mask[..., None], noise(8, length, N, seed=seed), np.float32(padding))
    return {"x": x, "attention_mask": mask.astype(np.int64)}


def test_the_padding_leaves_no_trace_in_the_file(tmp_path, capsys):
    def written(padding):
        data = [batch(i, padding) for i in range(8)]
        calibrant.onnx.quantize(LAYERS, path := tmp_path / "out.onnx", data, target="int8")
        return path.read_bytes()

    assert written(900) == written(-300)
    assert "That leaves out padded positions" in capsys.readouterr().err


def test_padded_outputs_get_room_where_it_costs_next_to_nothing(tmp_path):
    """Nearly all of the noise is from a weight that has four bits."""
    options = {
        "target": "int8",
        "goal_db": 14,
        "overrides": [{"match": "u", "type": "!quant.any<i4>"}],
    }
    data = [batch(i, 10 * np.eye(N)[0]) for i in range(8)]
    assert Quantized(tmp_path, LAYERS, data, **options).solution["tensors"]["x"]["range"][1] == 10


def test_the_check_and_compare_judge_the_real_positions(tmp_path):
    quantized = Quantized(tmp_path, LAYERS, [batch(i, 900) for i in range(8)], target="int8")
    real = (feed := batch(9, 900))["attention_mask"] > 0
    found = snr_db(run(LAYERS, **feed)[real], quantized(**feed)[real])
    assert found > 30
    assert abs(quantized.solution["measured"]["snr_db"] - found) < 1
    assert abs(calibrant.onnx.compare(LAYERS, quantized.path, [feed])["y"].snr_db - found) < 0.5


def test_compare_names_a_batch_that_lacks_the_mask():
    with pytest.raises(calibrant.InvalidError, match=r"batch 2 of the data.*attention_mask"):
        calibrant.onnx.compare(LAYERS, LAYERS, [batch(0, 0), {"x": batch(1, 0)["x"]}])


def test_a_batch_may_name_another_mask_or_none():
    feed = batch(0, 900)
    assert calibrant.onnx.calibrate(LAYERS, [feed | {"keep_mask": None}])["x"].max == 900
    first = calibrant.onnx.calibrate(LAYERS, [feed | {"keep_mask": np.eye(8, 48)}])["x"]
    assert first.count == 8 * N


def test_a_watchers_own_mask_holds_for_the_rounding_and_the_check(daemon, tmp_path):
    class Model(nn.Linear):
        def forward(self, x, real):
            return super().forward(x)

    calls = [tuple(map(torch.from_numpy, batch(i, 900).values())) for i in range(8)]
    with watch(model := Model(N, N), calls[0], keep="real", target="int8") as watcher:
        for call in calls:
            model(*call)
        assert watcher.quantize(tmp_path / "out.onnx")["measured"]["snr_db"] > 30


def test_channels_that_are_as_many_as_the_positions_are_not_masked():
    model = make(
        f"(float[b, {N}, {N}] x, int64[b, {N}] attention_mask) => (float[b, 4, {N}] y)",
        "y = Conv(x, w)",
        w=noise(4, N, 1),
    )
    feed = batch(0, 1, length=N)
    assert calibrant.onnx.calibrate(model, [feed])["x"].count == feed["x"].size


def test_nor_are_they_in_a_watched_job(daemon):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(N, 4, 1)

        def forward(self, x, attention_mask):
            return self.conv(x)

    with watch(model := Model()) as watcher:
        model(**{name: torch.from_numpy(x) for name, x in batch(0, 1, length=N).items()})
        assert "conv.input" in watcher.solve()["tensors"]
