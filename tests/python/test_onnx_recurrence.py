"""LSTM, GRU and RNN."""

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import Quantized, make, measure, noise

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
WIDTH = 64


def recurrent(kind, directions=1, spread=1, dtype=np.float32):
    """Gives a model and its batches. `spread` has the size of each input channel."""
    rows, name = GATES[kind] * WIDTH, "float16" if dtype == np.float16 else "float"
    direction = "bidirectional" if directions == 2 else "forward"
    model = make(
        f"({name}[T, 2, {WIDTH}] x) => ({name}[T, {directions}, 2, {WIDTH}] y)",
        f'y = {kind}<hidden_size = {WIDTH}, direction = "{direction}", layout = 0>(x, w, r, b)',
        w=dtype(noise(directions, rows, WIDTH) / 8 / spread),
        r=dtype(noise(directions, rows, WIDTH, seed=1) / 10),
        b=dtype(noise(directions, 2 * rows) / 4),
    )
    return model, [{"x": dtype(noise(20, 2, WIDTH, seed=i) * spread)} for i in range(12)]


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("kind", GATES)
def test_the_weights_are_codes_and_their_noise_is_predicted(tmp_path, kind, directions):
    model, data = recurrent(kind, directions)
    quantized = Quantized(tmp_path, model, data[:8])
    predicted = quantized.solution["predicted"]
    assert quantized.path.stat().st_size < 0.35 * model.ByteSize()
    assert measure(model, quantized, data[8:]) == pytest.approx(predicted["snr_db"], abs=3)
    assert predicted["snr_db"] > 30
    assert predicted["integer_share"] == (kind == "LSTM")
    assert quantized.kernels == {"DynamicQuantizeLSTM" if kind == "LSTM" else kind: 1}


def test_the_integer_kernel_cannot_saturate(tmp_path):
    quantized = Quantized(tmp_path, *recurrent("LSTM", 2))
    for name in ("w", "r"):
        codes = quantized.constant(f"{name}.quantized_1").astype(int)
        assert np.abs(codes[:, ::2] + codes[:, 1::2]).max() <= 128


def test_an_lstm_of_halves(tmp_path):
    model, data = recurrent("LSTM", dtype=np.float16)
    assert measure(model, Quantized(tmp_path, model, data[:8]), data[8:]) > 30


@pytest.mark.parametrize("kind", GATES)
def test_uneven_inputs_are_seen_without_a_check(tmp_path, kind):
    model, data = recurrent(kind, spread=np.exp(2 * noise(WIDTH)))
    with pytest.warns(UserWarning, match="nothing was quantized"):
        Quantized(tmp_path, model, summaries=calibrant.onnx.calibrate(model, data))


def test_an_override_keeps_the_standard_op(tmp_path):
    with pytest.warns(UserWarning, match="nothing was quantized"):
        quantized = Quantized(
            tmp_path, *recurrent("LSTM"), overrides=[{"op": "LSTM", "type": "float"}]
        )
    assert quantized.kernels == {"LSTM": 1}


def test_weights_that_are_cut_by_the_size_of_the_state(tmp_path):
    model = make(
        "(float[T, 1, 64] x, float[1, 1, 64] h) => (float[T, 1, 1, 64] y)",
        """n = Shape<start = 2, end = 3>(h) w = Slice(both, zero, n, one)
           r = Slice(both, n, end, one) y = RNN<hidden_size = 64>(x, w, r, "", "", h)""",
        both=noise(1, 128, 64) / 10,
        **{name: np.array([n]) for name, n in {"zero": 0, "one": 1, "end": 128}.items()},
    )
    data = [{"x": noise(9, 1, 64, seed=i), "h": noise(1, 1, 64, seed=i)} for i in range(4)]
    assert Quantized(tmp_path, model, data).path.stat().st_size < 0.35 * model.ByteSize()


def test_a_run_without_the_weights_still_solves():
    graph = calibrant.onnx.read_graph(recurrent("LSTM")[0])
    solution = calibrant.solve(graph, {"x": (-4, 4)}, target="onnxruntime")
    assert [op["reason"] for op in solution["float_ops"]] == ["its weights were not observed"]


def test_a_layer_after_an_op_whose_result_was_not_observed():
    """A watched job sees an LSTM's result only in PyTorch's layout."""
    body = "h = Tanh(x) t = Transpose(h) y = MatMul(t, w)"
    graph = calibrant.onnx.read_graph(
        make("(float[8, 8] x) => (float[8, 8] y)", body, w=noise(8, 8))
    )
    weights = {"w": (-3, 3)}
    solution = calibrant.solve(graph, {"x": (-4, 4), "t": (-1, 1)}, weights, target="onnxruntime")
    assert [name for name, entry in solution["tensors"].items() if entry["type"]] == ["t", "w"]
