"""Constants and BatchNorm, folded before the solve."""

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from calibrant.onnx.fold import load
from onnx_cases import Quantized, make, noise, run, snr_db


@pytest.mark.parametrize(
    ("op", "x_shape", "weight_shape"),
    [
        ("Conv<group = 2>(x, w, b)", (2, 4, 5), (4, 2, 3)),
        ("ConvTranspose(x, w)", (2, 4, 3, 3), (4, 4, 2, 2)),
        ("ConvTranspose<group = 2>(x, w, b)", (2, 6, 3, 3), (6, 2, 2, 2)),
        ("Gemm<alpha = 2.0, beta = 3.0>(x, w, b)", (3, 4), (4, 4)),
        ("Gemm<transB = 1>(x, w)", (3, 4), (4, 4)),
    ],
)
def test_folding_batch_norm_changes_no_result(tmp_path, op, x_shape, weight_shape):
    norm = {name: np.abs(noise(4, seed=i)) for i, name in enumerate("bgsmv")}
    body = f"c = {op} y = BatchNormalization(c, g, s, m, v)"
    dims = ", ".join("?" * len(x_shape))
    model = make(f"(float[{dims}] x) => (float[{dims}] y)", body, w=noise(*weight_shape), **norm)
    assert [op["outputs"] for op in calibrant.onnx.read_graph(model)["ops"]] == [["y"]]
    load(model).save(tmp_path / "folded.onnx")
    x = noise(*x_shape)
    assert snr_db(run(model, x=x), run(tmp_path / "folded.onnx", x=x)) > 110


def test_batch_norm_stays_where_another_op_reads_its_operand():
    body = "c = Conv(x, w) n = BatchNormalization(c, g, g, g, g) y = Add(n, c)"
    model = make("(float[1, 1, 4] x) => (float[1, 1, 4] y)", body, w=[[[2]]], g=[3])
    kinds = [op["op"] for op in calibrant.onnx.read_graph(model)["ops"]]
    assert kinds == ["Conv", "BatchNormalization", "Add"]


def test_computed_weights_count_as_weights(tmp_path):
    body = """two = Constant<value_float = 2.0>() like = CastLike(two, x)
              turned = Transpose(w) doubled = Mul(turned, like) y = MatMul(x, doubled)"""
    model = make("(float[N, 40] x) => (float[N, 30] y)", body, w=noise(30, 40))
    quantized = Quantized(tmp_path, model, [x := noise(9, 40)])
    assert quantized.constant("doubled.quantized").shape == (40, 30)
    assert snr_db(run(model, x=x), quantized(x=x)) > 35
