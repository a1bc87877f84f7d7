"""From a job with a training job's traps to a model that ONNX Runtime runs."""

import calibrant
import numpy as np
import pytest
import torch
from onnx_cases import Quantized, floats, make, snr_db
from torch import nn
from torch.utils.checkpoint import checkpoint


class Amplifier(nn.Module):
    """Calls one ReLU twice, the second time on values 1,000 times as great."""

    def __init__(self):
        super().__init__()
        self.relu, self.up, self.down = nn.ReLU(), nn.Linear(2, 2, False), nn.Linear(2, 2, False)
        self.up.weight.data, self.down.weight.data = 1000 * torch.eye(2), torch.eye(2) / 100

    def forward(self, x, mask):
        x = self.up(self.relu(x))
        x = checkpoint(self.relu, x, use_reentrant=False) if self.training else self.relu(x)
        return self.down(x) * mask[..., None]


@pytest.mark.parametrize("compiled", [False, True])
def test_padding_validation_and_a_shared_module_leave_the_scales_alone(tmp_path, daemon, compiled):
    x, mask = torch.tensor([[[0, 0.255], [0.255, 0], [900, -900]]]), torch.tensor([[1, 1, 0]])
    with calibrant.torch.watch(model := Amplifier(), (x, mask), run="r", keep="mask") as watcher:
        job = torch.compile(model, backend="aot_eager") if compiled else model
        for _ in range(3):
            job(x, mask).sum().backward()
        with watcher.paused():
            model.eval()(100 * x, mask)
        watcher.export(tmp_path / "float.onnx")
    quantized = Quantized(tmp_path, tmp_path / "float.onnx", run="r", method="minmax")
    assert (quantized.step("relu"), quantized.step("relu_1")) == pytest.approx((0.001, 1))
    got = quantized(x=floats([[[0.007, 0.255], [0, 0], [0, 0]]]), mask=mask.numpy())
    assert got[0, 0] == pytest.approx([0.07, 2.55], abs=1e-3)


def test_the_model_holds_the_range_of_every_rank(tmp_path, client):
    for rank, batches in enumerate([[[0, 1], [0, 1]], [[-100, 155], [0, 1]]]):
        job = client.run("r", attempt="a", rank=rank, ranks=2)
        for step, batch in enumerate(batches):
            job.observe("x", floats(batch), step)
    model = make("(float[N, 1] x) => (float[N, 1] y)", "y = MatMul(x, w)", w=[[1]])
    quantized = Quantized(tmp_path, model, run="r", method="minmax")
    assert quantized.step("x") == 1
    np.testing.assert_allclose(quantized(x=floats([[-100], [155]])), [[-100], [155]], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*could not be matched")
def test_a_job_with_an_lstm(tmp_path, daemon):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(32, 64, batch_first=True), nn.Linear(64, 8)

        def forward(self, x):
            return self.head(self.lstm(x)[0])

    torch.manual_seed(0)
    model, x = Tagger(), torch.randn(4, 6, 32)
    with calibrant.torch.watch(model, x, run="r") as watcher:
        model(x).sum().backward()
        watcher.export(tmp_path / "float.onnx")
    quantized = Quantized(tmp_path, tmp_path / "float.onnx", run="r")
    assert quantized.kernels["DynamicQuantizeLSTM"] == 1
    assert snr_db(model(x).detach().numpy(), quantized(x=x.numpy())) > 30
