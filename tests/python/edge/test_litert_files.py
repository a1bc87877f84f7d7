"""Files for LiteRT, on its runtime."""

import calibrant.pt2e
import pytest
import torch
from calibrant.pt2e import litert
from edge_kernels import litert_products
from pt2e_cases import Cnn, Transformer, Zoo, batches, noise_db, seeded

INT8, INT16, DYNAMIC, FLOAT = "int8 int8", "int16 int8", "float32 int8", "float32 float32"
ONE_WIDE = [{"match": "x", "type": "!quant.any<i16:f32>"}]


@pytest.mark.parametrize(
    ("kind", "options", "kernels", "least_db"),
    [
        (Cnn, {"method": "minmax"}, {INT8: 5, DYNAMIC: 1}, 45),
        (Cnn, {"target": "int8", "overrides": ONE_WIDE}, {INT16: 1, INT8: 5}, 40),
        (Cnn, {"target": "int16x8"}, {INT16: 6}, 50),
        (Transformer, {}, {DYNAMIC: 4}, 35),
        (Transformer, {"target": "int8"}, {INT8: 4}, 25),
        (Zoo, {"target": "int8"}, {INT8: 8, FLOAT: 2}, 25),
    ],
)
def test_a_model_runs_in_integers_with_the_noise_that_was_reported(
    tmp_path, kind, options, kernels, least_db
):
    model, path = seeded(kind), tmp_path / "m.tflite"
    solution = calibrant.pt2e.quantize(model, model.batch(), path, batches(model), **options)
    assert litert_products(content := path.read_bytes()) == kernels
    assert noise_db(model, litert.load(content)) > max(solution["measured"]["snr_db"] - 3, least_db)


class Sums(torch.nn.Module):
    """Positive weights on positive inputs, whose int16 sums overflow 32 bits."""

    def __init__(self):
        super().__init__()
        self.biased, self.plain = torch.nn.Linear(4096, 8), torch.nn.Linear(4096, 8, bias=False)
        self.biased.weight.data.abs_()
        self.plain.weight.data.abs_()

    def forward(self, x):
        return self.biased(x) * 0.3 + 1.5, torch.nn.functional.gelu(self.plain(x))

    @staticmethod
    def batch(n=1):
        return (torch.rand(n, 4096),)


def test_sums_of_int16_do_not_overflow(tmp_path):
    model, path = seeded(Sums), tmp_path / "m.tflite"
    calibrant.pt2e.quantize(model, model.batch(), path, batches(model), target="int16x8")
    assert litert_products(content := path.read_bytes()) == {INT16: 2}
    assert noise_db(model, litert.load(content)) > 40


class Mean(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y, y.square().mean()


def test_a_scalar_output_and_a_dynamic_weight_with_one_scale_are_written(tmp_path):
    torch.manual_seed(0)
    model, x, path = Mean(64, 64), torch.randn(8, 64), tmp_path / "m.tflite"
    target = {"base": "xnnpack", "weights": [{"storage": "i8<-127:127>"}]}
    calibrant.pt2e.quantize(model, x, path, [x], target=target)
    assert litert_products(content := path.read_bytes()) == {DYNAMIC: 1}
    assert litert.load(content)([x])[1].item() == pytest.approx(model(x)[1].item(), rel=0.01)
