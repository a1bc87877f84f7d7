"""Inputs that break other quantizers, each run on ONNX Runtime's integer kernels."""

import warnings

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import Quantized, floats, make, noise, run, snr_db

# `onnxruntime` leaves much in float that `int8` does not, so each meets other traps.
targets = pytest.mark.parametrize("target", ["onnxruntime", "int8"])
layers = pytest.mark.parametrize("layer", ["Gemm", "MatMul", "Conv"])
INTEGER_PRODUCTS = {"QGemm", "QLinearConv", "QLinearMatMul", "MatMulIntegerToFloat"}


class Linear:
    """A layer with these rows of weights, quantized for inputs from 0 to `top`."""

    def __init__(self, folder, layer, rows, bias, top, dtype=np.float32, **options):
        rows, bias = np.array(rows, dtype), np.array(bias, dtype)
        body, weight, self.tail = {
            "Gemm": ("y = Gemm<transB = 1>(x, w, b)", rows, ()),
            "MatMul": ("p = MatMul(x, w) y = Add(p, b)", rows.T, ()),
            "Conv": ("y = Conv(x, w, b)", rows[..., None, None], (1, 1)),
        }[layer]
        self.dtype, self.width = dtype, rows.shape[1]
        kind, tail = "float" if dtype == np.float32 else "float16", ", 1" * len(self.tail)
        signature = f"({kind}[N, {self.width}{tail}] x) => ({kind}[N, {len(rows)}{tail}] y)"
        self.float = make(signature, body, w=weight, b=bias)
        data = [self.batch(0), self.batch(top)]
        self.model = Quantized(folder, self.float, data, method="minmax", **options)
        self.fused = bool(INTEGER_PRODUCTS & set(self.model.kernels))

    def batch(self, value):
        return np.full((1, self.width, *self.tail), value, self.dtype)

    def check(self, value, wanted):
        """Within one step of the output or, where that is float, a thousandth."""
        output = self.model.solution["tensors"]["y"]
        slack = output["scales"][0] if output["type"] else 1e-3 * np.abs(wanted).max()
        assert self.model(x=self.batch(value)).ravel() == pytest.approx(wanted, abs=slack)


@targets
@pytest.mark.parametrize("low", [-3.4028235e38, -np.inf, -1e4])
def test_a_mask_stays_a_mask(tmp_path, target, low):
    model = make(
        "(float[2, 4] s, float[4] m) => (float[2, 4] y)", "sum = Add(s, m) y = Softmax(sum)"
    )
    feed = {"s": floats([[-2, 6, 1, 3], [-2, -2, -2, 6]]), "m": floats([0, 0, 0, low])}
    wanted = [[0.0003, 0.993, 0.0067, 0], [1 / 3, 1 / 3, 1 / 3, 0]]
    got = Quantized(tmp_path, model, [feed], target=target)(**feed)
    assert got == pytest.approx(np.array(wanted), abs=0.01)


@targets
@pytest.mark.parametrize("low", [-3.4028235e38, -np.inf, -100])
def test_a_constant_mask_between_quantized_ops_stays_a_mask(tmp_path, target, low):
    model = make(
        "(float[2, 4, 1] x) => (float[2, 4] y)",
        "c = Conv(x, eye) s = Flatten(c) sum = Add(s, m) p = Softmax(sum) y = MatMul(p, eye2)",
        eye=np.eye(4, dtype=np.float32)[..., None],
        eye2=np.eye(4, dtype=np.float32),
        m=[0, 0, 0, low],
    )
    x = floats([[-2, 6, 1, 3], [-2, -2, -2, 6]])[..., None]
    quantized = Quantized(tmp_path, model, [x], target=target)
    assert quantized(x=x) == pytest.approx(run(model, x=x), abs=0.01)


def test_the_infinities_of_a_mask_are_counted_apart():
    model = make("(float[2, 4] s) => (float[2, 4] y)", "y = Add(s, m)", m=[0, 0, 0, -np.inf])
    summary = calibrant.onnx.calibrate(model, [floats([[-2, 6, 1, 3], [-2, -2, -2, 6]])])["y"]
    assert (summary.min, summary.max, summary.neg_inf) == (-2, 6, 2)


@layers
@targets
def test_an_input_of_only_zeros_keeps_the_bias_and_is_not_quantized(tmp_path, layer, target):
    linear = Linear(tmp_path, layer, [[1.27]], [0.003], top=0, target=target)
    linear.check(0, [0.003])
    linear.check(1, [1.273])


@layers
@targets
def test_a_dead_channel_keeps_its_bias(tmp_path, layer, target):
    linear = Linear(tmp_path, layer, [[0, 0], [0.0127, -0.005]], [0.4, 0], top=255, target=target)
    dead, live = linear.model.entry("w")["scales"]
    assert dead > 0 and live == pytest.approx(1e-4)
    linear.check(255, [0.4, 255 * 0.0077])
    assert linear.fused or target == "int8"


@layers
@targets
def test_tiny_weights_keep_an_ordinary_bias(tmp_path, layer, target):
    rows = [[2e-8, -2e-8], [1.27, 0.5]]
    linear = Linear(tmp_path, layer, rows, [3, -1], top=51, target=target, avx2_safe=False)
    tiny, usual = linear.model.entry("w")["scales"]
    assert tiny >= 6.985e-9 and usual == pytest.approx(0.01)
    assert linear.model.entry("b")["scales"] == pytest.approx([0.2 * tiny, 0.002], rel=1e-6)
    assert linear.model.constant("b.quantized")[1] == -500
    linear.check(0, [3, -1])
    Linear(tmp_path, layer, rows, [3, -1], top=51, target=target).check(0, [3, -1])
    assert linear.fused or target == "int8"


@layers
@targets
def test_a_bias_leaves_room_for_the_products(tmp_path, layer, target):
    linear = Linear(tmp_path, layer, [[1e-5] * 64], [5], top=2.55, target=target)
    weights, bias = (linear.model.constant(f"{name}.quantized").astype(int) for name in "wb")
    assert abs(bias[0]) + 255 * np.abs(weights).sum() < 2**31
    linear.check(2.55, [5.0016])
    assert linear.fused or target == "int8"


@targets
def test_two_unnamed_ops_each_get_their_own_copy_of_a_bias(tmp_path, target):
    model = make(
        "(float[1, 1] p, float[1, 1] q) => (float[1, 1] y, float[1, 1] z)",
        "y = Gemm(p, w, b) z = Gemm(q, w, b)",
        w=[[1.27]],
        b=[1],
    )
    zeros = {"p": floats([[0]]), "q": floats([[0]])}
    data = [zeros, {"p": floats([[2.55]]), "q": floats([[25.5]])}]
    quantized = Quantized(tmp_path, model, data, target=target, method="minmax")
    assert quantized.constant("w.scale") == pytest.approx([0.01])
    assert [quantized.constant(name)[0] for name in ("b.quantized", "b.quantized_1")] == [
        10000,
        1000,
    ]
    for name, got in zip("yz", quantized.session.run(None, zeros), strict=True):
        typed = quantized.solution["tensors"][name]["type"]
        assert got.item() == pytest.approx(1, abs=quantized.step(name) if typed else 1e-5)
    assert quantized.kernels["QGemm"] == 2 or target == "int8"


@layers
@targets
def test_a_bias_scale_too_small_for_float16_loses_nothing(tmp_path, layer, target):
    linear = Linear(tmp_path, layer, [[0.0127]], [0.01], 0.0255, np.float16, target=target)
    for value in (0, 0.0255):
        linear.check(value, run(linear.float, x=linear.batch(value)).ravel().astype(float))


@targets
def test_a_tiny_float16_activation_survives(tmp_path, target):
    linear = Linear(tmp_path, "Gemm", [[1000]], [0], 2e-6, np.float16, target=target)
    assert linear.model(x=linear.batch(2e-6)).item() == pytest.approx(2e-3, rel=0.05)


@targets
def test_scores_survive_beside_boxes(tmp_path, target):
    model = make(
        "(float[1, 2, 1] a, float[1, 2, 1] b) => (float[1, 4, 1] y)",
        "boxes = Conv(a, eye) scores = Conv(b, eye) y = Concat<axis = 1>(boxes, scores)",
        eye=np.eye(2, dtype=np.float32)[..., None],
    )
    feed = {"a": floats([[[0], [640]]]), "b": floats([[[0.1], [0.9]]])}
    got = Quantized(tmp_path, model, [feed], target=target)(**feed).ravel()
    assert got[2:] == pytest.approx([0.1, 0.9], abs=0.01)
    assert got[:2] == pytest.approx([0, 640], abs=2.6)


@targets
@pytest.mark.parametrize(
    ("op", "x_shape", "weight_shape", "axis"),
    [
        ("ConvTranspose(x, w, b)", (5, 3, 2, 2), (3, 2, 1, 1), 1),
        ("ConvTranspose(x, w, b)", (5, 2, 2, 2), (2, 2, 1, 1), 1),
        ("Conv(x, w, b)", (5, 2, 2, 2), (2, 2, 1, 1), 0),
        ("MatMul(x, w)", (20, 2), (2, 2), 1),
        ("Gemm(x, w, b)", (20, 2), (2, 2), 1),
        ("Gemm<transB = 1>(x, w, b)", (20, 2), (2, 2), 0),
    ],
)
def test_each_output_channel_has_its_scale(tmp_path, target, op, x_shape, weight_shape, axis):
    sizes = floats([1, 0.001])
    weight = np.moveaxis(np.moveaxis(noise(*weight_shape), axis, -1) * sizes, -1, axis)
    dims = ", ".join("?" * len(x_shape))
    model = make(f"(float[{dims}] x) => (float[{dims}] y)", f"y = {op}", w=weight, b=sizes)
    x = noise(*x_shape)
    quantized = Quantized(tmp_path, model, [x], target=target)
    use = quantized.entry("w")
    assert use["axis"] == axis and use["scales"][0] > 50 * use["scales"][1]
    assert snr_db(run(model, x=x), quantized(x=x)) > 30


@targets
def test_a_saturated_softmax_does_not_wrap(tmp_path, target):
    model = make(
        "(float[1, 4, 1] x) => (float[1, 4] y)",
        "c = Conv(x, eye) f = Flatten(c) p = Softmax(f) y = MatMul(p, eye2)",
        eye=np.eye(4, dtype=np.float32)[..., None],
        eye2=np.eye(4, dtype=np.float32),
    )
    x = floats([[[10], [0], [0], [0]]])
    quantized = Quantized(tmp_path, model, [x], target=target)
    assert quantized.kernels["QLinearSoftmax"] == 1
    assert quantized(x=x)[0, 0] >= 0.99


@layers
@targets
@pytest.mark.parametrize("storage", ["u8<0:127>", "u7", "u16<0:127>"])
def test_a_reduced_range_saturates_at_its_own_end(tmp_path, layer, target, storage):
    pin = [{"match": "x", "type": f"!quant.uniform<{storage}:f32, 0.01>"}]
    linear = Linear(tmp_path, layer, [[1]], [0], top=2, target=target, overrides=pin)
    linear.check(2, [1.27])
    linear.check(1, [1])
    assert linear.fused or target == "int8" or "16" in storage


def test_data_without_a_finite_value_is_an_error_and_writes_nothing(tmp_path):
    model = make("(float[1, 2] x) => (float[1, 2] y)", "y = MatMul(x, w)", w=noise(2, 2))
    with pytest.raises(calibrant.UnsolvableError, match=r'"x".*no finite values'):
        calibrant.onnx.quantize(model, tmp_path / "out.onnx", [floats([[np.nan, np.inf]])])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_weight_that_is_not_finite_is_an_error(tmp_path, value):
    model = make("(float[1, 2] x) => (float[1, 2] y)", "y = MatMul(x, w)", w=[[1, 2], [value, 3]])
    with pytest.raises(calibrant.Error, match='"w"'):
        calibrant.onnx.quantize(model, tmp_path / "out.onnx", [floats([[1, 2]])])


def test_a_bias_that_suppresses_results_keeps_its_infinities(tmp_path):
    bias = np.where(np.arange(256) < 3, -np.inf, noise(256)).astype(np.float32)
    body = "p = MatMul(x, w) y = Add(p, b)"
    model = make("(float[n, 64] x) => (float[n, 256] y)", body, w=noise(64, 256), b=bias)
    quantized = Quantized(tmp_path, model, [{"x": noise(64, 64, seed=i)} for i in range(4)])
    wanted, got = run(model, x=(x := noise(8, 64, seed=9))), quantized(x=x)
    assert np.isneginf(got[:, :3]).all() and snr_db(wanted[:, 3:], got[:, 3:]) > 30


def test_an_estimate_of_gains_takes_no_mask_for_signal(tmp_path):
    sizes = np.exp(2 * noise(64))
    model = make(
        "(float[32, 64] x) => (float[32, 64] y)",
        "a = Mul(x, g) h = Abs(a) s = MatMul(h, w) c = Greater(x, one) y = Where(c, low, s)",
        g=sizes,
        w=noise(64, 64) / sizes[:, None],
        one=1,
        low=-1e9,
    )
    *data, x = (noise(32, 64, seed=i) for i in range(17))
    summaries = {
        name: calibrant.Summary.from_dict({k: v for k, v in s.to_dict().items() if k != "gain"})
        for name, s in calibrant.onnx.calibrate(model, data).items()
    }
    with warnings.catch_warnings(action="ignore"):
        quantized = Quantized(tmp_path, model, summaries=summaries)
    assert snr_db(run(model, x=x)[x <= 1], quantized(x=x)[x <= 1]) > 17
