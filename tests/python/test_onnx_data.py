"""Calibration data, in the forms in which users have it."""

import tracemalloc

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import cnn, floats, noise


def test_memory_does_not_grow_with_the_data(tmp_path):
    def peak(batches):
        data = (noise(4, 3, 64, 64, seed=i) for i in range(batches))
        tracemalloc.start()
        calibrant.onnx.quantize(cnn(), tmp_path / "out.onnx", data)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(3) * 1.1 > peak(30)


def test_data_may_be_what_loaders_and_tokenizers_give():
    x = noise(2, 3, 8, 8)
    for data in ([x], {"x": x}, iter([{"x": x.astype(float), "label": 3}]), [{"x": x.tolist()}]):
        assert calibrant.onnx.calibrate(cnn(), data)["x"].max == x.max()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "holds no batch"),
        ([{"image": noise(1, 3, 8, 8)}], r"batch 1 .*\['x'\] are missing; it has \['image'\]"),
        ([(noise(1, 3, 8, 8), 3)], "found a tuple"),
        ([np.zeros((1, 3, 8, 8), np.uint8)], '"x" holds uint8, and the model takes float32'),
        ([noise(1, 3, 8, 8), floats([1])], "batch 2 .*rank"),
    ],
)
def test_bad_data_is_named_and_the_old_output_stays(tmp_path, data, message):
    (tmp_path / "out.onnx").write_text("old")
    with pytest.raises(calibrant.InvalidError, match=message):
        calibrant.onnx.quantize(cnn(), tmp_path / "out.onnx", data)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
