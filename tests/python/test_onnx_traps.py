"""Ordinary models that a quantizer ruins, slows or fails on if it judges each tensor alone."""

import calibrant.onnx
import numpy as np
import onnx
import pytest
from onnx_cases import Quantized, make, measure, noise, open_session, run

INTEGER_PRODUCTS = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulIntegerToFloat"}

pytestmark = pytest.mark.filterwarnings("ignore:nothing was quantized")


def batches(n, *shape, dtype=np.float32):
    return [{"x": noise(*shape, seed=i + 1).astype(dtype)} for i in range(n)]


@pytest.mark.parametrize("function", ["HardSwish(a)", "Relu(a)", "LeakyRelu(a)"])
@pytest.mark.parametrize("least", [0.1, 0.01, 0.0001])
def test_channels_far_apart_that_a_depthwise_layer_evens_out(tmp_path, function, least):
    gain = np.geomspace(least, 3, 16, dtype=np.float32).reshape(16, 1, 1, 1)
    model = make(
        "(float[1, 3, 32, 32] x) => (float[1, 8, 28, 28] y)",
        f"a = Conv(x, u) b = {function} c = Conv<group = 16>(b, v) d = Relu(c) y = Conv(d, w)",
        u=noise(16, 3, 3, 3) / 5 * gain,
        v=noise(16, 1, 3, 3) / 3 / gain,
        w=noise(8, 16, 1, 1) / 4,
    )
    data = batches(24, 1, 3, 32, 32)
    assert measure(model, Quantized(tmp_path, model, data[:16]), data[16:]) > 20


@pytest.mark.parametrize(
    "squares", ["aa = Mul(a, a) bb = Mul(b, b)", "aa = Pow(a, two) bb = Pow(b, two)"]
)
def test_a_spectrum_made_inside_the_model(tmp_path, squares):
    basis = np.exp(-2j * np.pi * np.outer(np.arange(129), np.arange(256)) / 256) * np.hanning(256)
    bands = np.maximum(0, 1 - abs(np.arange(129)[:, None] - np.linspace(2, 126, 24)) / 5)
    model = make(
        "(float[1, 1, 8000] x) => (float[1, T, 24] y)",
        f"""a = Conv<strides = [128]>(x, c) b = Conv<strides = [128]>(x, s) {squares}
            p = Add(aa, bb) t = Transpose<perm = [0, 2, 1]>(p) m = MatMul(t, mel)
            n = Add(m, eps) y = Log(n)""",
        c=np.float32(basis.real[:, None]),
        s=np.float32(basis.imag[:, None]),
        mel=np.float32(bands),
        eps=1e-6,
        two=2,
    )
    loudness = 0.05 * 10 ** np.random.default_rng(0).uniform(-1.5, 0, 24)
    sounds = [np.convolve(noise(8000, seed=i), 0.97 ** np.arange(200), "same") for i in range(24)]
    data = [{"x": np.float32(x * k)[None, None]} for x, k in zip(sounds, loudness, strict=True)]
    quantized = Quantized(tmp_path, model, data[:16])
    errors = [abs(run(model, **feed) - quantized(**feed)).mean() for feed in data[16:]]
    assert np.mean(errors) * 10 / np.log(10) < 1


@pytest.mark.parametrize("resting", [0, 1])
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w) b = MatMul(state, u) c = Add(a, b)",
        "both = Concat<axis = 1>(x, state) c = MatMul(both, tall)",
        "a = MatMul(x, w) t = Tanh(state) b = MatMul(t, u) c = Add(a, b)",
        "a = MatMul(x, w) b = Add(a, state) r = Relu(b) c = MatMul(r, u)",
    ],
)
def test_a_state_that_never_moved_in_calibration(tmp_path, body, resting):
    model = make(
        "(float[4, 32] x, float[4, 32] state) => (float[4, 32] y)",
        f"{body} y = Tanh(c)",
        w=noise(32, 32) / 6,
        u=noise(32, 32, seed=1) / 6,
        tall=noise(64, 32) / 8,
    )
    data = batches(24, 4, 32)
    for i, feed in enumerate(data):
        feed["state"] = 3 * noise(4, 32, seed=100 + i) * (i >= 16) + np.float32(resting)
    assert measure(model, Quantized(tmp_path, model, data[:16]), data[16:]) > 20


def test_a_factor_that_was_never_turned_in_calibration(tmp_path):
    body = "a = MatMul(x, w) b = Mul(a, volume) y = MatMul(b, w)"
    model = make("(float[4, 32] x, float[1] volume) => (float[4, 32] y)", body, w=noise(32, 32))
    data = [
        feed | {"volume": np.float32([1 if i < 16 else 3])}
        for i, feed in enumerate(batches(24, 4, 32))
    ]
    assert measure(model, Quantized(tmp_path, model, data[:16]), data[16:]) > 20


def test_the_weight_that_reads_such_a_state_is_still_stored_as_codes(tmp_path):
    body = "a = MatMul(x, w) b = MatMul(state, u) y = Add(a, b)"
    weights = {"w": noise(128, 128), "u": noise(128, 128, seed=1)}
    model = make("(float[4, 128] x, float[4, 128] state) => (float[4, 128] y)", body, **weights)
    data = [feed | {"state": 0 * feed["x"]} for feed in batches(8, 4, 128)]
    quantized = Quantized(tmp_path, model, data)
    assert quantized.path.stat().st_size < 0.3 * model.ByteSize()
    assert measure(model, quantized, [{"x": 0 * noise(4, 128), "state": noise(4, 128)}]) > 30


def test_a_weight_that_many_layers_share_is_stored_once(tmp_path):
    gains = {f"g{i}": np.exp(1.5 * noise(128, seed=i)) for i in range(6)}
    body = " ".join(f"h{i} = Mul(x, g{i}) y{i} = MatMul(h{i}, w)" for i in range(6))
    outputs = ", ".join(f"float[256, 128] y{i}" for i in range(6))
    model = make(f"(float[256, 128] x) => ({outputs})", body, w=noise(128, 128), **gains)
    data = batches(8, 256, 128)
    quantized = Quantized(tmp_path, model, data, goal_db=30)
    assert quantized.path.stat().st_size < 0.4 * model.ByteSize()
    assert measure(model, quantized, data) > 30


@pytest.mark.parametrize(("channels", "integer_share"), [(8, 0), (16, 1)])
def test_a_narrow_convolution_stays_in_float_for_its_speed(tmp_path, channels, integer_share):
    shape = f"float[1, {channels}, 20000]"
    body = "y = Conv<pads = [3, 3]>(x, w)"
    model = make(f"({shape} x) => ({shape} y)", body, w=noise(channels, channels, 7))
    solution = Quantized(tmp_path, model, batches(2, 1, channels, 20000)).solution
    assert solution["predicted"]["integer_share"] == integer_share


def test_nodes_that_are_not_in_order(tmp_path):
    body = "y = MatMul(b, w) b = Relu(a) a = MatMul(x, w)"
    model = make("(float[4, 32] x) => (float[4, 32] y)", body, w=noise(32, 32) / 5)
    data = batches(16, 4, 32)
    assert measure(model, Quantized(tmp_path, model, data), data) > 25


@pytest.mark.parametrize(
    "head", ["y = Gemm<transB = 1>(b, table)", "turned = Transpose(table) y = MatMul(b, turned)"]
)
def test_a_table_that_is_also_the_output_layer_is_stored_once(tmp_path, head):
    model = make(
        "(int64[12] x) => (float[12, 20000] y)",
        f"e = Gather(table, x) a = MatMul(e, w) b = Tanh(a) {head}",
        table=noise(20000, 64) / 2,
        w=noise(64, 64) / 8,
    )
    data = [{"x": np.random.default_rng(i).integers(0, 20000, 12)} for i in range(12)]
    quantized = Quantized(tmp_path, model, data[:8])
    assert quantized.path.stat().st_size < 0.3 * model.ByteSize()
    assert measure(model, quantized, data[8:]) > 20


@pytest.mark.parametrize("opset", [17, 19])
def test_a_float16_model_gets_integer_kernels(tmp_path, opset):
    model = make(
        "(float16[1, 1024] x) => (float16[1, 256] y)",
        "a = Gemm(x, w) b = Relu(a) y = Gemm(b, u)",
        opset,
        w=np.float16(noise(1024, 256) / 25),
        u=np.float16(noise(256, 256) / 25),
    )
    data = batches(8, 1, 1024, dtype=np.float16)
    quantized = Quantized(tmp_path, model, data)
    assert sum(quantized.kernels[kind] for kind in INTEGER_PRODUCTS) == 2
    assert measure(model, quantized, data) > 25


@pytest.mark.parametrize("dilation", [1, 2])
def test_small_groups_stay_in_float_as_their_integer_kernel_is_slower(tmp_path, dilation):
    options = f"dilations = {[dilation] * 2}, pads = {[dilation] * 4}"
    model = make(
        "(float[1, 64, 96, 96] x) => (float[1, 64, 96, 96] y)",
        f"a = Conv<group = 64, {options}>(x, w) b = Relu(a) y = Conv<group = 16, {options}>(b, u)",
        w=noise(64, 1, 3, 3) / 3,
        u=noise(64, 4, 3, 3) / 5,
    )
    quantized = Quantized(tmp_path, model, batches(4, 1, 64, 96, 96))
    assert not quantized.kernels["QLinearConv"]
    assert "slower" in quantized.solution["tensors"]["b"]["reason"]


def test_a_demanded_type_gets_its_kernel_though_that_is_slower(tmp_path):
    model = make(
        "(float[1, 64, 96, 96] x) => (float[1, 64, 94, 94] y)",
        "y = Conv<group = 16>(x, w)",
        w=noise(64, 4, 3, 3) / 5,
    )
    overrides = [{"match": name, "type": "!quant.any<u8:f32>"} for name in "xy"]
    quantized = Quantized(tmp_path, model, batches(4, 1, 64, 96, 96), overrides=overrides)
    assert quantized.kernels["QLinearConv"] == 1


def test_an_optional_input_that_the_batches_leave_out(tmp_path):
    model = make(
        "(float[4, 32] x, optional(float[4, 32]) o) => (float[4, 32] y, bool b)",
        "b = OptionalHasElement(o) y = MatMul(x, w)",
        18,
        w=noise(32, 32) / 5,
    )
    data = batches(16, 4, 32)
    quantized = Quantized(tmp_path, model, data)
    assert quantized.solution["measured"]["snr_db"] > 25
    assert np.allclose(quantized(**data[0]), run(model, **data[0]), atol=0.15)


def test_an_op_that_only_the_runtime_knows_in_the_default_domain(tmp_path):
    model = make(
        "(float16[8, 32] x) => (float16[8, 32] y)",
        "a = MatMul(x, w) b = SimplifiedLayerNormalization(a, g) y = MatMul(b, w)",
        w=np.float16(noise(32, 32) / 5),
        g=np.ones(32, np.float16),
    )
    data, path = batches(8, 8, 32, dtype=np.float16), tmp_path / "out.onnx"
    calibrant.onnx.quantize(model, path, data, report=False)
    assert any(node.op_type == "DequantizeLinear" for node in onnx.load(path).graph.node)
    wanted, got = (np.float32(open_session(m).run(None, data[0])[0]) for m in (model, path))
    assert np.square(wanted - got).mean() < 10**-2.5 * np.square(wanted).mean()
