"""What TensorRT's manual demands of a QDQ file. The files run on ONNX Runtime, not on TensorRT."""

import calibrant.onnx
import numpy as np
import onnx
import pytest
import torch
from calibrant.torch import watch
from onnx import TensorProto, numpy_helper
from onnx_cases import Quantized, cnn, images, sentences, snr_db, transformer

STORAGES = {"tensorrt": TensorProto.INT8, "tensorrt-fp8": TensorProto.FLOAT8E4M3FN}


@pytest.mark.parametrize("rounding", ["even", "compensated"])
@pytest.mark.parametrize("target", STORAGES)
@pytest.mark.parametrize(
    ("build", "data", "n_products"), [(cnn, images(), 4), (transformer, sentences([12] * 32), 8)]
)
def test_products_read_symmetric_codes_of_one_kind(
    tmp_path, build, data, n_products, target, rounding
):
    model = build()
    quantized = Quantized(tmp_path, model, data, target=target, rounding=rounding, goal_db=10)
    graph = onnx.load(quantized.path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    dequantizers = {n.output[0]: n for n in graph.node if n.op_type == "DequantizeLinear"}
    for node in dequantizers.values():
        scales, zero_points = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        assert constants[node.input[2]].data_type == STORAGES[target]
        assert (scales > 0).all() and not zero_points.astype(np.float32).any()
        assert scales.ndim == (node.input[0] in constants)
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    assert sum({*node.input[:2]} <= {*dequantizers} for node in products) == n_products
    assert not any({*node.input[2:]} & {*dequantizers} for node in products)
    error = calibrant.onnx.compare(model, quantized.path, data)["y"]
    least = max(quantized.solution["predicted"]["snr_db"] - 2, 25)
    assert error.snr_db > least and quantized.solution["measured"]["snr_db"] > least


@pytest.mark.parametrize("base", STORAGES)
def test_a_table_is_written_as_its_base_is_whatever_its_name(tmp_path, base):
    def ops(target):
        path = Quantized(tmp_path, cnn(), images(), target=target, goal_db=10).path
        return [node.op_type for node in onnx.load(path).graph.node]

    shielded = ops({"name": base, "base": base, "plain_qdq": False})
    assert ops({"name": "mine", "base": base}) == ops({"base": base}) == ops(base) != shielded


def test_fp8_holds_inputs_twice_as_large_as_were_seen(tmp_path):
    model, data = cnn(), images()
    quantized = Quantized(tmp_path, model, data, target="tensorrt-fp8")
    peak = max(np.abs(feed["x"]).max() for feed in data)
    entry = quantized.entry("x")
    assert entry["scales"][0] * 448 == pytest.approx(2 * peak, rel=1e-5)
    assert entry["snr_db"] == pytest.approx(31.5, abs=0.1)


@pytest.mark.parametrize("rounding", ["even", "compensated"])
def test_integer_weights_may_read_fp8(tmp_path, rounding):
    weights = [{"storage": "i8<-127:127>", "scheme": "per-axis"}]
    target = {"base": "tensorrt-fp8", "weights": weights}
    quantized = Quantized(tmp_path, cnn(), images(), target=target, rounding=rounding, goal_db=10)
    assert quantized.entry("x")["storage"] == "f8E4M3FN"
    assert quantized.solution["measured"]["snr_db"] > 25


def test_fake_quantization_in_fp8_gives_what_the_file_does(daemon, tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Linear(32, 32), torch.nn.Tanh(), torch.nn.Linear(32, 8)
    model, x = torch.nn.Sequential(*layers).eval(), torch.randn(64, 32)
    with watch(model, x, run="fp8", target="tensorrt-fp8") as watcher:
        model(x)
        watcher.export(tmp_path / "in.onnx")
    quantized = Quantized(tmp_path, tmp_path / "in.onnx", run="fp8")
    assert quantized.solution["predicted"]["integer_share"] == 1
    written = quantized(**{quantized.session.get_inputs()[0].name: x.numpy()})
    assert 20 < snr_db(model(x).detach().numpy(), written) < 35
    assert snr_db(written, watcher.fake_quantize(quantized.solution)(x).numpy()) > 60
