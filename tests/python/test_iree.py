"""The way to IREE, through a QDQ file."""

import calibrant.onnx
import numpy as np
import pytest
from iree_run import Compiled
from onnx_cases import cnn, images, run, sentences, snr_db, transformer


@pytest.mark.parametrize(
    ("build", "data", "n_integer"), [(cnn, images(), 4), (transformer, sentences([12] * 8), 7)]
)
def test_a_model_compiles_to_integer_kernels_with_the_noise_that_was_reported(
    tmp_path, build, data, n_integer
):
    model, path = build(), tmp_path / "out.onnx"
    solution = calibrant.onnx.quantize(model, path, data, avx2_safe=False, report=False)
    compiled = Compiled(path, {name: values.shape for name, values in data[0].items()})
    wanted = np.concatenate([run(model, **feed) for feed in data])
    found = np.concatenate([compiled(feed)[0] for feed in data])
    assert compiled.n_integer == n_integer
    assert snr_db(wanted, found) > max(solution["measured"]["snr_db"] - 2, 25)
