"""The target openvino, on OpenVINO itself."""

import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import cnn, images, make, noise, run, sentences, snr_db, transformer
from openvino_run import Compiled


def lstm():
    signature = "(float[9, 1, 16] x) => (float[9, 1, 1, 16] y)"
    weights = {"w": noise(1, 64, 16) / 4, "r": noise(1, 64, 16, seed=1) / 4}
    return make(signature, "y = LSTM<hidden_size = 16>(x, w, r)", **weights)


@pytest.mark.parametrize(
    ("build", "data", "n_integer"),
    [
        (cnn, images(), 4),
        (transformer, sentences([12] * 8), 6),
        (lstm, [{"x": noise(9, 1, 16, seed=i)} for i in range(8)], 0),
    ],
)
def test_a_model_runs_in_integers_with_the_noise_that_was_reported(
    tmp_path, build, data, n_integer
):
    model, path = build(), tmp_path / "out.onnx"
    solution = calibrant.onnx.quantize(model, path, data, target="openvino", report=False)
    compiled = Compiled(path)
    wanted = np.concatenate([run(model, **feed) for feed in data])
    found = np.concatenate([compiled(feed)[0] for feed in data])
    assert compiled.products["u8"] + compiled.products["i8"] == n_integer
    assert snr_db(wanted, found) > max(solution["measured"]["snr_db"] - 2, 25)
