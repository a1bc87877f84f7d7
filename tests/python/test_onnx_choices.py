"""The check of models whose outputs cannot be compared value by value."""

import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import Quantized, make, noise

DATA = [{"x": noise(64, 32, seed=i)} for i in range(8)]
CONSTANTS = {"w": noise(32, 32) / 6, "two": 2, "zero": 0, "one": 1, "k": np.array([20])}


def after_a_layer(output, body):
    constants = {name: value for name, value in CONSTANTS.items() if name in f"w {body}"}
    return make(f"(float[64, 32] x) => ({output} y)", f"a = MatMul(x, w) {body}", **constants)


@pytest.mark.parametrize(
    ("output", "body", "measured", "choices"),
    [
        ("int64[64, 1]", "y = ArgMax<axis = 1>(a)", {"a"}, []),
        ("seq(float[1, 32])", "y = SplitToSequence(a)", {"a"}, []),
        ("float[64, 32]", "n = RandomNormalLike(a) b = Add(a, n) y = MatMul(b, w)", {"y"}, ["n"]),
        (
            "float[64, 20]",
            "v, i = TopK(a, k) y = GatherElements<axis = 1>(x, i)",
            {"a", "y"},
            ["i"],
        ),
        (
            "float[N]",
            "g = Greater(a, zero) i = NonZero(g) j = Transpose(i) y = GatherND(a, j)",
            {"a", "y"},
            ["i"],
        ),
        (
            "float[N]",
            "e = Exp(a) c = Ceil(e) n = ReduceSum<keepdims = 0>(c) y = Range(zero, n, one)",
            {"e", "y"},
            ["c"],
        ),
    ],
)
def test_what_the_choices_are_made_from_is_measured(tmp_path, output, body, measured, choices):
    model = after_a_layer(output, body)
    quantized = Quantized(tmp_path, model, DATA)
    found = quantized.solution["measured"]
    assert (set(found["outputs"]), found.get("choices", [])) == (measured, choices)
    assert 30 < found["snr_db"] < 50
    assert quantized.solution["predicted"]["integer_share"] == 1
    errors = calibrant.onnx.compare(model, quantized.path, DATA)
    assert errors
    assert all(error.snr_db > 30 for error in errors.values())


def test_the_routing_of_tokens_is_not_held(tmp_path):
    body = "v, i = TopK(a, k) e = Gather(w, i) y = MatMul(e, w)"
    quantized = Quantized(tmp_path, after_a_layer("float[64, 20, 32]", body), DATA, goal_db=1)
    assert "choices" not in quantized.solution["measured"]


def test_one_batch_with_a_nan_leaves_the_gains_of_the_others(tmp_path):
    model = after_a_layer("float[64, 32]", "b = Tanh(a) y = MatMul(b, w)")
    data = [*DATA, {"x": np.where(noise(64, 32) > 3, np.nan, noise(64, 32))}]
    assert Quantized(tmp_path, model, data).solution["predicted"]["gains"] == "measured"
