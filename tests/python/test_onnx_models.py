"""Whole models, in the forms in which exporters write them."""

import calibrant
import calibrant.onnx
import numpy as np
import onnx
import pytest
from onnx_cases import (
    Quantized,
    cnn,
    images,
    make,
    noise,
    run,
    sentences,
    snr_db,
    transformer,
)

FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


def test_a_cnn_runs_in_integers_from_end_to_end(tmp_path):
    model, (test,) = cnn(), images(1, size=12)
    before = model.SerializeToString()
    quantized = Quantized(tmp_path, model, images(4) + images(4, size=16))
    kernels = quantized.kernels
    assert (kernels["QLinearConv"], kernels["QLinearAdd"], kernels["QGemm"]) == (3, 1, 1)
    assert (kernels["QuantizeLinear"], kernels["DequantizeLinear"]) == (1, 0)
    assert snr_db(run(model, **test), quantized(**test)) > 35
    assert model.SerializeToString() == before


@pytest.mark.parametrize(("tokens", "lengths"), [("T", (5, 9, 30)), ("12", (12, 12, 12))])
def test_a_transformer_has_integer_products_and_a_float_stream(tmp_path, tokens, lengths):
    model, data = transformer(tokens), sentences(lengths)
    quantized = Quantized(tmp_path, model, data)
    assert sum(quantized.kernels[kind] for kind in FLOAT_PRODUCTS) == 1  # p times v
    assert not any(
        quantized.solution["tensors"][name]["type"] for name in ("x", "stream", "masked")
    )
    assert snr_db(run(model, **data[1]), quantized(**data[1])) > 35


@pytest.mark.parametrize(
    "between", ["Identity(p)", "Cast<to = 1>(p)", "Where(never, zero, p)", "Transpose(p)"]
)
def test_attention_over_a_long_row_loses_none_of_its_small_weights(tmp_path, between):
    model = make(
        "(float[T, T] s, float[T, 8] v) => (float[T, 8] y)",
        f"p = Softmax(s) moved = {between} mixed = MatMul(moved, v) y = MatMul(mixed, w)",
        w=noise(8, 8),
        never=np.array(False),
        zero=0,
    )
    short, long = ({"s": 2 * noise(n, n), "v": noise(n, 8) + 1} for n in (16, 1000))
    quantized = Quantized(tmp_path, model, [short])
    assert snr_db(run(model, **long), quantized(**long)) > 35


def test_a_product_stays_integer_before_a_residual_add(tmp_path):
    body = "p = MatMul(x, w) y = Add(p, z)"
    model = make("(float[4, 8] x, float[4, 8] z) => (float[4, 8] y)", body, w=noise(8, 8))
    feed = {"x": noise(4, 8), "z": noise(4, 8, seed=1)}
    quantized = Quantized(tmp_path, model, [feed])
    assert not FLOAT_PRODUCTS & set(quantized.kernels)
    assert snr_db(run(model, **feed), quantized(**feed)) > 35


@pytest.mark.parametrize("shape", [(8,), (1, 8), (1, 1, 8)])
def test_a_bias_of_any_rank_is_quantized_with_its_product(tmp_path, shape):
    body = "p = MatMul(x, w) y = Add(p, b)"
    model = make("(float[2, 4, 8] x) => (float[2, 4, 8] y)", body, w=noise(8, 8), b=noise(*shape))
    quantized = Quantized(tmp_path, model, [x := noise(2, 4, 8)])
    assert not FLOAT_PRODUCTS & set(quantized.kernels)
    assert snr_db(run(model, x=x), quantized(x=x)) > 35


@pytest.mark.parametrize("target", ["onnxruntime", "int8", "int16x8", "tensorrt", "int4-weights"])
@pytest.mark.parametrize(("build", "data"), [(cnn, images()), (transformer, sentences([12] * 4))])
def test_every_target_runs_and_needs_no_more_than_was_observed(tmp_path, target, build, data):
    model = build()
    direct = Quantized(tmp_path, model, data, target=target)
    assert snr_db(run(model, **data[0]), direct(**data[0])) > (15 if "4" in target else 27)
    summaries = calibrant.onnx.calibrate(model, data)
    options = {"target": target, "rewrites": False, "rounding": "compensated"}
    again = Quantized(tmp_path, model, summaries=summaries, **options)
    assert again.types == Quantized(tmp_path, model, data, **options).types


def test_an_op_left_in_float_keeps_its_weights_between_quantized_ones(tmp_path):
    quantized = Quantized(tmp_path, cnn(), images(), overrides=[{"op": "n2", "type": "float"}])
    assert quantized.kernels["QLinearConv"] == 2
    body = "a = Conv(x, w) b = Conv(a, w) y = Conv(b, w)"
    chain = make("(float[1, 4, 9] x) => (float[1, 4, 9] y)", body, w=noise(4, 4, 1))
    quantized = Quantized(
        tmp_path, chain, [noise(1, 4, 9)], overrides=[{"op": "b", "type": "float"}]
    )
    assert quantized.kernels["QLinearConv"] == 2


def test_balanced_rounding_cancels_each_kernels_errors(tmp_path):
    weight = noise(8, 16, 3, 3)
    body = "y = Conv(x, w)"
    model = make("(float[1, 16, 9, 9] x) => (float[1, 8, 7, 7] y)", body, w=weight)
    errors = {}
    for rounding in ("balanced", "even"):
        quantized = Quantized(tmp_path, model, [noise(1, 16, 9, 9)], rounding=rounding)
        scales = quantized.constant("w.scale")[:, None, None, None]
        errors[rounding] = quantized.constant("w.quantized") - weight / scales
    assert np.abs(errors["even"]).max() <= 0.5 < np.abs(errors["balanced"]).max() < 1
    assert np.abs(errors["balanced"].sum((2, 3))).max() < 0.501
    assert np.abs(errors["even"].sum((2, 3))).max() > 1


def test_external_data_is_read_and_written(tmp_path):
    (tmp_path / "in").mkdir()
    source = tmp_path / "in" / "model.onnx"
    model = make("(float[N, 64] x) => (float[N, 64] y)", "y = MatMul(x, w)", w=noise(64, 64))
    wanted = run(model, x=(x := noise(9, 64)))
    onnx.save(model, source, save_as_external_data=True, location="weights")
    quantized = Quantized(tmp_path, source, [x], external_data=True)
    assert (tmp_path / "quantized.onnx.data").stat().st_size == 64 * 64
    assert snr_db(wanted, quantized(x=x)) > 35
    with pytest.raises(calibrant.InvalidError, match='"w" is not loaded'):
        calibrant.onnx.read_graph(onnx.load(source, load_external_data=False))
    (tmp_path / "in" / "weights").unlink()
    with pytest.raises(calibrant.InvalidError, match=r'"w".*weights'):
        calibrant.onnx.read_graph(source)


@pytest.mark.parametrize("opset", [8, 11])
def test_an_old_model_whose_weights_are_inputs_is_converted(tmp_path, opset):
    signature = "(float[3, 1, 40] x, float[40, 40] w) => (float[3, 40] y)"
    body = "s = Squeeze<axes = [1]>(x) p = MatMul(s, w) y = Softmax(p)"
    model = make(signature, body, opset, w=noise(40, 40) / 8)
    quantized = Quantized(tmp_path, model, [x := noise(3, 1, 40)])
    assert not FLOAT_PRODUCTS & set(quantized.kernels)
    assert snr_db(run(model, x=x), quantized(x=x)) > 35


def test_subgraphs_sequences_and_foreign_ops_run_in_float(tmp_path):
    body = """a = Conv(x, w)
              list = SequenceConstruct(a, x)
              first = SequenceAt(list, zero)
              g = com.microsoft.Gelu(first)
              shape = Shape(g)
              same = Reshape(g, shape)
              b = Conv(same, w)
              y = If(flag) <then_branch = yes () => (float[1, 4, 9] t) { t = Add(b, shift) },
                            else_branch = no () => (float[1, 4, 9] e) { e = Mul(a, x) }>"""
    signature = "(float[1, 4, 9] x, bool flag) => (float[1, 4, 9] y)"
    model = make(signature, body, w=noise(4, 4, 1), shift=2, zero=np.array(0))
    data = [{"x": noise(1, 4, 9), "flag": np.array(flag)} for flag in (True, False)]
    quantized = Quantized(tmp_path, model, data)
    assert quantized.kernels["QLinearConv"] == 2
    for feed in data:
        assert snr_db(run(model, **feed), quantized(**feed)) > 28
    assert "list" not in calibrant.onnx.compare(model, quantized.path, data)


def test_a_comparison_gives_each_tensors_error(tmp_path):
    model, data = transformer(), sentences([7, 9])
    coarse = [{"match": "g", "type": "!quant.uniform<u8:f32, 0.5:10>"}]
    quantized = Quantized(tmp_path, model, data, overrides=coarse)
    errors = calibrant.onnx.compare(model, quantized.path, data)
    wanted = np.concatenate([run(model, **feed) for feed in data], axis=1)
    got = np.concatenate([quantized(**feed) for feed in data], axis=1)
    assert errors["y"].snr_db == pytest.approx(snr_db(wanted, got), abs=0.01)
    assert errors["y"].max_error == pytest.approx(np.abs(wanted - got).max(), rel=1e-3)
    assert errors["u"].snr_db > 28 and errors["g"].snr_db < 18
    assert errors["masked"].snr_db == pytest.approx(errors["scaled"].snr_db, abs=3)


def test_a_quantized_model_is_refused(tmp_path):
    with pytest.raises(calibrant.InvalidError, match="already quantized"):
        calibrant.onnx.quantize(Quantized(tmp_path, cnn(), images()).path, tmp_path / "q", images())


def test_an_op_may_leave_out_its_first_result(tmp_path):
    body = '"", h = LSTM<hidden_size = 4>(x, w, r) y = MatMul(h, v)'
    weights = {"w": noise(1, 16, 8), "r": noise(1, 16, 4), "v": noise(4, 4)}
    model = make("(float[3, 5, 8] x) => (float[1, 5, 4] y)", body, **weights)
    x = noise(3, 5, 8)
    assert snr_db(run(model, x=x), Quantized(tmp_path, model, [x])(x=x)) > 30


def test_a_local_function_is_quantized_inside(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 17, "local": 1]>
           made (float[3, 8] x) => (float[3, 4] y) { y = local.Layer(x, w) }
           <domain: "local", opset_import: ["": 17]>
           Layer (a, b) => (c) { product = MatMul(a, b) c = Relu(product) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(8, 4), "w"))
    assert Quantized(tmp_path, model, [noise(3, 8)]).kernels["MatMulIntegerToFloat"] == 1


@pytest.mark.parametrize("rewrites", [True, False])
def test_a_float_bias_takes_no_room_from_a_nearly_dead_channel(tmp_path, rewrites):
    weight = noise(4, 3, 3, 3) * np.float32([1, 1e-9, 1e-20, 1]).reshape(4, 1, 1, 1)
    signature = "(float[N, 3, 8, 8] x) => (float[N, 4, 6, 6] y)"
    model = make(signature, "y = Conv(x, w, b)", w=weight, b=[1, 2, 3, 4])
    quantized = Quantized(tmp_path, model, images(), target="tensorrt", rewrites=rewrites)
    assert not quantized.solution["float_ops"]
    assert snr_db(run(model, **images()[0]), quantized(**images()[0])) > 35
