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


@pytest.mark.parametrize(("body", "weight", "bias"), PRODUCTS)
def test_every_product_reaches_its_kernel_without_data(tmp_path, body, weight, bias):
    x = noise(9, max(weight))
    signature = f"(float[9, {max(weight)}] x) => (float[9, 8] y)"
    model = make(signature, body, w=noise(*weight), b=np.asarray(noise(*bias)))
    quantized = Quantized(tmp_path, model, target="int4-weights")
    assert quantized.kernels["MatMulNBits"] == 1 and not quantized.kernels["DequantizeLinear"]
    assert snr_db(run(model, x=x), quantized(x=x)) > 19


def test_a_target_with_activations_still_asks_for_data(tmp_path):
    model = make("(float[N, 64] x) => (float[N, 8] y)", "y = MatMul(x, w)", w=noise(64, 8))
    with pytest.raises(calibrant.InvalidError, match="give one of data, run"):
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
