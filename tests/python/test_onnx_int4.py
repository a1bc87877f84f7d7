"""The target int4-weights on ONNX Runtime's MatMulNBits."""

import calibrant.onnx
import numpy as np
import onnx
import pytest
from onnx_cases import Quantized, make, noise, run, snr_db
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

PRODUCTS = [
    ("y = MatMul(x, w)", (64, 8), ()),
    ("y = Gemm(x, w, b)", (64, 8), (8,)),
    ("y = Gemm(x, w, b)", (64, 8), (1, 8)),
    ("y = Gemm<transB = 1>(x, w, b)", (8, 64), (8,)),
    ("y = Gemm<transB = 1>(x, w)", (8, 48), ()),
    ("y = Gemm<transB = 1>(x, w)", (8, 60), ()),
    ("y = Gemm<alpha = 2.0, beta = -9.0, transB = 1>(x, w, b)", (8, 64), (8,)),
    ("t = Transpose(x) y = Gemm<transA = 1>(t, w, b)", (64, 8), (9, 1)),
    ("t = Transpose(w) y = MatMul(x, t)", (8, 64), ()),
    ("t = MatMul(x, w) y = Add(b, t)", (64, 8), (9, 8)),
]


@pytest.mark.parametrize("n_batches", [0, 40])
@pytest.mark.parametrize(("body", "weight", "bias"), PRODUCTS)
def test_every_product_reaches_its_kernel(tmp_path, body, weight, bias, n_batches):
    x, *data = (noise(9, max(weight), seed=i) for i in range(1 + n_batches))
    signature = f"(float[9, {max(weight)}] x) => (float[9, 8] y)"
    model = make(signature, body, w=noise(*weight), b=np.asarray(noise(*bias)))
    quantized = Quantized(tmp_path, model, data or None, target="int4-weights")
    assert quantized.kernels["MatMulNBits"] == 1 and not quantized.kernels["DequantizeLinear"]
    assert snr_db(run(model, x=x), quantized(x=x)) > 19


def chain(weights):
    return " ".join(f"t{i + 1} = MatMul(t{i}, {name})" for i, name in enumerate(weights))


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize(
    ("weights", "shape", "n_kernels"),
    [
        ("ww", (64, 64), 2),
        ("wv", (64, 64), 2),
        ("wwwww", (64, 64), 0),
        ("w", (2, 64, 64), 0),
        ("w", (64,), 0),
    ],
)
def test_a_weight_that_would_miss_the_kernel_stays_in_float(tmp_path, weights, shape, n_kernels):
    signature = f"(float[9, 64] t0) => (float{[*shape[:-2], 9, 64][: len(shape)]} t{len(weights)})"
    model = make(signature, chain(weights), w=noise(*shape), v=noise(*shape))
    kernels = Quantized(tmp_path, model, target="int4-weights").kernels
    assert kernels["MatMulNBits"] == n_kernels and not kernels["DequantizeLinear"]


def test_a_layer_makes_up_for_the_errors_of_those_before_it(tmp_path):
    """The second layer sees all that the first gives, so it can undo nearly all of its errors."""
    body = "h = Gemm(x, w, b) y = Gemm(h, v, c)"
    weights = {"w": noise(32, 256), "b": noise(256), "v": noise(256, 64), "c": noise(64)}
    model = make("(float[N, 32] x) => (float[N, 64] y)", body, **weights)
    x, *data = (noise(512, 32, seed=i) + 1 for i in range(9))
    both = Quantized(tmp_path, model, data, target="int4-weights")
    assert both.entry("v")["format"] == "int4-32-asymmetric" and not both.entry("v")["scales"]
    first_alone = Quantized(
        tmp_path, model, data, target="int4-weights", overrides=[{"match": "v", "type": "float"}]
    )
    assert snr_db(run(model, x=x), both(x=x)) > snr_db(run(model, x=x), first_alone(x=x)) + 3


@pytest.mark.parametrize(
    "between",
    [
        "s = ReduceMean<axes = [1]>(h) p = MatMul(h, v) y = Add(p, s)",
        "l = SplitToSequence(h) p = MatMul(h, v) k = ConcatFromSequence<axis = 0>(l) y = Add(k, p)",
        "s = ReduceMean<axes = [1], keepdims = 0>(h) k = Greater(s, zero) "
        "t = Compress<axis = 0>(h, k) p = MatMul(t, v) m = ReduceMean<axes = [0]>(p) y = Add(h, m)",
    ],
    ids=["broadcast", "sequence", "routed"],
)
def test_rounding_in_turn_passes_any_values_between_layers(tmp_path, between):
    weights = {"w": noise(64, 64), "v": noise(64, 64, seed=1) / 8, "zero": 0}
    model = make("(float[N, 64] x) => (float[N, 64] y)", f"h = MatMul(x, w) {between}", **weights)
    x, *data = (noise(256, 64, seed=i) for i in range(5))
    quantized = Quantized(tmp_path, model, data, target="int4-weights")
    assert quantized.kernels["MatMulNBits"] == 2
    assert snr_db(run(model, x=x), quantized(x=x)) > 18


def test_a_solution_that_names_a_format_is_written_without_data_too(tmp_path):
    model = make("(float[N, 64] x) => (float[N, 8] y)", "y = MatMul(x, w)", w=noise(64, 8))
    solution = Quantized(tmp_path, model, [x := noise(99, 64)], target="int4-weights").solution
    assert snr_db(run(model, x=x), Quantized(tmp_path, model, solution=solution)(x=x)) > 20


@pytest.mark.parametrize("n_batches", [0, 4])
def test_the_report_counts_the_weights(tmp_path, capsys, n_batches):
    signature = "(float[9, 64] t0) => (float[9, 64] t2)"
    model = make(signature, chain("wv"), w=noise(64, 64), v=noise(64, 64))
    data = [noise(9, 64, seed=i) for i in range(n_batches)] or None
    calibrant.onnx.quantize(model, tmp_path / "out.onnx", data=data, target="int4-weights")
    assert "Only the weights of layers are quantized: 2 in i4." in capsys.readouterr().err


def test_a_target_with_activations_still_asks_for_data(tmp_path):
    model = make("(float[N, 64] x) => (float[N, 8] y)", "y = MatMul(x, w)", w=noise(64, 8))
    with pytest.raises(calibrant.InvalidError, match="activations, so give data"):
        calibrant.onnx.quantize(model, tmp_path / "out.onnx")


def test_it_ties_the_runtimes_quantizer_without_data_and_beats_it_with_some(tmp_path):
    model = make("(float[N, 128] x) => (float[N, 64] y)", "y = MatMul(x, w)", w=noise(128, 64))
    mix = noise(128, 128) * np.geomspace(1, 0.05, 128, dtype=np.float32)[:, None]
    x, *data = (noise(256, 128, seed=i) @ mix for i in range(5))
    wanted = run(model, x=x)
    peer = MatMulNBitsQuantizer(onnx.load_from_string(model.SerializeToString()), block_size=32)
    peer.process()
    peer_db = snr_db(wanted, run(peer.model.model, x=x))

    plain = Quantized(tmp_path, model, target="int4-weights")
    codes = plain.constant("w.quantized").astype(np.int8).reshape(4, 32, 64)
    assert (codes.min(axis=1) == -8).all() and (codes.max(axis=1) == 7).all()
    assert snr_db(wanted, plain(x=x)) > peer_db - 0.2
    assert (
        snr_db(wanted, Quantized(tmp_path, model, data, target="int4-weights")(x=x)) > peer_db + 3
    )
