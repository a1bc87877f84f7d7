"""Models that a plain placement of Q and DQ would break, and mistakes that would pass unseen."""

import calibrant
import calibrant.onnx
import numpy as np
import onnx
import pytest
from onnx_cases import Quantized, cnn, images, make, noise, run, snr_db

TARGETS = ["onnxruntime", "int8"]


def between_convolutions(body, **constants):
    return make(
        "(float[N, 3, H, W] x) => (float[N, 3, A, B] y)",
        f"a = Conv(x, k) {body} y = Conv<pads = [1, 1, 1, 1]>(u, k)",
        opset=19,
        k=noise(3, 3, 3, 3) / 5,
        **constants,
    )


def check(folder, model, data, **options):
    quantized = Quantized(folder, model, data, **options)
    wanted, got = run(model, **data[0]), quantized(**data[0])
    assert wanted.shape == got.shape
    assert snr_db(wanted, got) > 25
    return quantized


@pytest.mark.parametrize(
    ("attributes", "is_integer"),
    [
        ("dilations = [1, 1]", True),
        ("dilations = [2, 2]", False),
        ("ceil_mode = 1, count_include_pad = 1", True),
        ("ceil_mode = 1, count_include_pad = 1, pads = [1, 1, 1, 1]", False),
        ("count_include_pad = 1, pads = [1, 1, 1, 1]", True),
        ('count_include_pad = 1, auto_pad = "SAME_UPPER"', True),
    ],
)
def test_an_average_pool_keeps_its_meaning(tmp_path, attributes, is_integer):
    pool = f"u = AveragePool<kernel_shape = [3, 3], strides = [2, 2], {attributes}>(a)"
    quantized = check(tmp_path, between_convolutions(pool), images())
    assert quantized.kernels["QLinearAveragePool"] == is_integer


@pytest.mark.parametrize(
    ("operands", "values"), [("a, , s", [2, 3]), ("a, , , s", np.int64([7, 9]))]
)
def test_a_resize_may_name_its_axes(tmp_path, operands, values):
    model = between_convolutions(f"u = Resize<axes = [-1, 2]>({operands})", s=values)
    assert check(tmp_path, model, images()).kernels["QLinearConv"] == 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_size_that_is_computed_in_float_stays_exact(tmp_path, target):
    body = """s = Shape(a) f = Cast<to = 1>(s) g = Mul(f, factors) h = Floor(g)
              i = Cast<to = 7>(h) u = Resize(a, , , i)"""
    check(tmp_path, between_convolutions(body, factors=[1, 1, 9, 9]), images(), target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_the_angles_of_a_rotary_embedding_stay_exact(tmp_path, target):
    model = make(
        "(int64[1, T] positions, float[16, T] x) => (float[16, T] y)",
        """f = Cast<to = 1>(positions) angles = MatMul(frequencies, f) c = Cos(angles)
           turned = Mul(x, c) y = MatMul(w, turned)""",
        frequencies=np.logspace(0, -4, 16, dtype=np.float32)[:, None],
        w=noise(16, 16),
    )
    data = [{"positions": np.arange(1000)[None], "x": noise(16, 1000)}]
    assert check(tmp_path, model, data, target=target).entry("w")["type"]


def test_a_model_from_integers_to_integers_is_still_quantized(tmp_path):
    model = make(
        "(uint8[1, 3, 8, 8] x) => (int32[1, 3, 6, 6] y)",
        "f = Cast<to = 1>(x) a = Conv(f, k) y = Cast<to = 6>(a)",
        k=noise(3, 3, 3, 3),
    )
    data = [{"x": np.arange(192, dtype=np.uint8).reshape(1, 3, 8, 8)}]
    assert check(tmp_path, model, data).kernels["QLinearConv"] == 1


@pytest.mark.parametrize("cut", ["Relu(a)", "Clip(a, low, high)"])
@pytest.mark.parametrize(
    "layer", ["a = MatMul(x, w)", "p = MatMul(x, w) a = Add(p, b)", "a = Gemm(x, w, b)"]
)
def test_a_product_before_a_float_clip_runs_in_integers(tmp_path, layer, cut):
    constants = {"w": noise(32, 32), "b": noise(32), "low": -1, "high": 6}
    model = make("(float[8, 32] x) => (float[8, 32] y)", f"{layer} y = {cut}", **constants)
    kernels = Quantized(tmp_path, model, [noise(8, 32)]).kernels
    assert kernels["QGemm"] + kernels["MatMulIntegerToFloat"] == 1


def test_quantizing_nothing_is_said(tmp_path):
    model = make("(float[2, 4] x) => (float[2, 4] y)", "y = Erf(x)")
    with pytest.warns(UserWarning, match="nothing was quantized. Erf"):
        Quantized(tmp_path, model, [noise(2, 4)])


def test_the_float_model_is_not_overwritten(tmp_path):
    onnx.save(cnn(), path := tmp_path / "model.onnx")
    with pytest.raises(calibrant.InvalidError, match="is the float model"):
        calibrant.onnx.quantize(str(path), tmp_path / "." / path.name, images())
    assert onnx.load(path) == cnn()


def test_the_run_of_another_checkpoint_is_refused(tmp_path, daemon):
    def model(gain):
        return make("(float[2, 4] x) => (float[2, 4] y)", "y = MatMul(x, w)", w=gain * noise(4, 4))

    calibrant.onnx.calibrate(model(1), [noise(2, 4)], run="r")
    with pytest.warns(UserWarning, match="no sample of these very weights"):
        Quantized(tmp_path, model(1.004), run="r")
    with pytest.raises(calibrant.UnsolvableError, match='fits no step of run "r": its weight "w"'):
        Quantized(tmp_path, model(1.2), run="r")


def two_layers(width, gain=1):
    return make(
        f"(float[8, 16] x) => (float[8, {width}] y)",
        "a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)",
        w=gain * noise(16, width),
        v=noise(width, width),
    )


@pytest.mark.parametrize("width", [16, 48])
def test_the_run_of_a_model_of_another_width_is_refused(tmp_path, daemon, width):
    calibrant.onnx.calibrate(two_layers(32, gain=0.05), [noise(8, 16)], run="r")
    with pytest.raises(calibrant.UnsolvableError, match='fits no step of run "r": its weight'):
        Quantized(tmp_path, two_layers(width), run="r")


def test_the_float_models_data_file_is_not_overwritten(tmp_path):
    path, moved = tmp_path / "model.onnx", tmp_path / "float.onnx"
    onnx.save(two_layers(64), path, save_as_external_data=True, location="model.onnx.data")
    path.rename(moved)
    weights = (data := tmp_path / "model.onnx.data").read_bytes()
    for output in path, data:
        with pytest.raises(calibrant.InvalidError, match="holds the float model's weights"):
            calibrant.onnx.quantize(moved, output, [noise(8, 16)], external_data=True)
    assert data.read_bytes() == weights and not path.exists()
