"""The goal, the rewrites that meet it, and the check of what was written."""

import calibrant
import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import (
    Quantized,
    cnn,
    images,
    make,
    measure,
    noise,
    run,
    sentences,
    snr_db,
    transformer,
)

N = 128
SPREAD = np.exp(1.5 * noise(N))
TOKENS = [{"x": noise(2, 32, N, seed=i)} for i in range(24)]
PICTURES = [{"x": noise(1, N, 8, 8, seed=i)} for i in range(24)]
WEIGHT = noise(N, N) / N**0.5


def on_tokens(body, **constants):
    return make(f"(float[2, 32, {N}] x) => (float[2, 32, {N}] y)", body, **constants)


def after_a_norm(gain, offset=0 * SPREAD):
    body = "h = LayerNormalization(x, g, b) p = MatMul(h, w) y = Add(p, c)"
    weight = WEIGHT / gain[:, None]
    return on_tokens(body, g=gain, b=offset, w=weight, c=-offset @ weight)


def equalizable():
    return make(
        f"(float[1, {N}, 8, 8] x) => (float[1, {N}, 8, 8] y)",
        "a = Conv(x, u) h = Relu(a) y = Conv(h, w)",
        u=(WEIGHT * SPREAD[:, None])[..., None, None],
        w=(WEIGHT.T / SPREAD)[..., None, None],
    )


def with_outliers():
    """Three channels are far louder than the rest, and matter as much as they are loud."""
    gain = np.where(np.arange(N) < 3, np.float32(300), np.float32(1))
    body = "a = Mul(x, g) h = Abs(a) y = MatMul(h, w)"
    return on_tokens(body, g=gain, w=WEIGHT / np.sqrt(gain)[:, None])


@pytest.mark.parametrize(
    ("model", "data", "part", "folded"),
    [
        (after_a_norm(SPREAD), TOKENS, "scales", True),
        (after_a_norm(0 * SPREAD + 1, 100 * noise(N)), TOKENS, "shifts", True),
        (equalizable(), PICTURES, "scales", True),
        (
            on_tokens(
                "a = Mul(x, g) h = Abs(a) y = MatMul(h, w)", g=SPREAD, w=WEIGHT / SPREAD[:, None]
            ),
            TOKENS,
            "scales",
            False,
        ),
    ],
    ids=["scaled", "shifted", "equalized", "not folded"],
)
@pytest.mark.filterwarnings("ignore:nothing was quantized")
def test_a_rewrite_keeps_a_layer_in_integers(tmp_path, model, data, part, folded):
    quantized = Quantized(tmp_path, model, data[:16])
    [rewrite] = quantized.solution["rewrites"]
    assert (rewrite["tensor"], len(rewrite[part]), bool(rewrite.get("folds"))) == ("h", N, folded)
    assert quantized.solution["predicted"]["integer_share"] == 1
    assert measure(model, quantized, data[16:]) > 22

    plain = Quantized(tmp_path, model, data[:16], rewrites=False)
    assert not plain.solution.get("rewrites")
    assert plain.solution["predicted"]["integer_share"] < 0.6
    assert measure(model, plain, data[16:]) > 20


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize("goal", [34, 35, 36])
def test_a_convolution_that_counts_as_integer_runs_so(tmp_path, goal):
    gain = np.where(np.arange(N) < 3, np.float32(300), np.float32(1))[:, None]
    shape, body = f"float[1, {N}, 2000]", "a = Mul(x, g) h = Abs(a) y = Conv<pads = [1, 1]>(h, w)"
    model = make(f"({shape} x) => ({shape} y)", body, g=gain, w=noise(N, N, 3) / np.sqrt(gain))
    data = [noise(1, N, 2000, seed=i) for i in range(4)]
    quantized = Quantized(tmp_path, model, data, goal_db=goal)
    assert quantized.kernels["QLinearConv"] == quantized.solution["predicted"]["integer_share"]


def test_a_few_loud_channels_go_around_in_float(tmp_path):
    model = with_outliers()
    quantized = Quantized(tmp_path, model, TOKENS[:16], goal_db=42)
    assert [sorted(r["float_channels"])[:3] for r in quantized.solution["rewrites"]] == [[0, 1, 2]]
    assert quantized.kernels["QGemm"] == 1
    assert measure(model, quantized, TOKENS[16:]) > 42


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize("goal", [10, 30, 40, 60])
def test_any_goal_is_met(tmp_path, goal):
    model, data = transformer(), sentences([64] * 24)
    quantized = Quantized(tmp_path, model, data[:16], goal_db=goal)
    assert quantized.solution["predicted"]["snr_db"] >= goal
    assert measure(model, quantized, data[16:]) > goal - 1


def test_the_noise_of_a_plain_model_is_predicted(tmp_path):
    model = on_tokens("a = MatMul(x, w) b = Relu(a) y = MatMul(b, v)", w=WEIGHT, v=WEIGHT.T)
    quantized = Quantized(tmp_path, model, TOKENS[:16])
    predicted = quantized.solution["predicted"]["snr_db"]
    assert predicted == pytest.approx(measure(model, quantized, TOKENS[16:]), abs=3)


def test_each_output_has_the_goal(tmp_path):
    model = make(
        f"(float[2, 32, {N}] x) => (float[2, 32, {N}] y, float[2, 32, {N}] faint)",
        "y = MatMul(x, w) near = MatMul(x, v) faint = Sub(y, near)",
        w=WEIGHT,
        v=WEIGHT + noise(N, N, seed=1) / 300,
    )
    quantized = Quantized(tmp_path, model, TOKENS[:16])
    assert set(quantized.solution["measured"]["outputs"]) == {"y", "faint"}
    assert measure(model, quantized, TOKENS[16:]) > 20


def test_the_shares_of_the_noise_add_up_and_name_the_culprit(tmp_path):
    model = after_a_norm(SPREAD)
    solution = Quantized(tmp_path, model, TOKENS, goal_db=-20, rewrites=False).solution
    entries = [*solution["tensors"].values(), *solution["uses"]]
    assert sum(entry.get("noise_share") or 0 for entry in entries) == pytest.approx(1, abs=0.01)
    assert solution["tensors"]["h"]["noise_share"] > 0.5


def test_a_target_without_float_says_what_it_reached(tmp_path):
    model, data = cnn(), images(16)
    with pytest.warns(UserWarning, match="misses its goal of 70 dB"):
        solution = Quantized(tmp_path, model, data, target="fixed-point", goal_db=70).solution
    assert 20 < solution["measured"]["snr_db"] < 70


def test_a_miss_that_only_the_check_sees_is_solved_again(tmp_path):
    # Floor has no slope, so no gain tells that it turns small errors into whole steps.
    model = on_tokens("a = MatMul(x, w) b = Mul(a, k) c = Floor(b) y = Sub(b, c)", w=WEIGHT, k=1)
    with pytest.warns(UserWarning, match="nothing was quantized"):
        quantized = Quantized(tmp_path, model, TOKENS[:16])
    assert "uncorrected_snr_db" in quantized.solution["predicted"]
    assert measure(model, quantized, TOKENS[16:]) > 20


def test_the_report_is_a_few_lines_with_the_results_figures(tmp_path, capsys):
    path = tmp_path / "out.onnx"
    solution = calibrant.onnx.quantize(equalizable(), path, PICTURES, progress=False)
    report = capsys.readouterr().err
    assert len(report.splitlines()) <= 8
    assert solution["size"]["bytes"] == path.stat().st_size < solution["size"]["float_bytes"]
    assert solution["measured"]["held_out"]
    for figures in (solution["measured"], solution["predicted"]):
        assert f"{figures['snr_db']:.1f} dB" in report


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize("words", [200, 300], ids=["plain", "centred"])
@pytest.mark.parametrize("low", [-1e4, -1e9, np.finfo(np.float32).min])
def test_masked_outputs_are_no_signal(tmp_path, words, low):
    # Floor hides the noise from the solver, so the check must see it.
    model = make(
        f"(int64[32] x) => (float[32, {words}] y)",
        "e = Gather(t, x) a = MatMul(e, w) b = Floor(a) c = Sub(a, b) p = MatMul(c, v) "
        "y = Add(p, mask)",
        t=noise(words, 64),
        w=noise(64, 64) / 4,
        v=noise(64, words),
        mask=[low] * 5 + [0] * (words - 5),
    )
    data = [{"x": np.random.default_rng(i).integers(0, words, 32)} for i in range(17)]
    quantized = Quantized(tmp_path, model, data[:16])
    real = snr_db(run(model, **data[16])[:, 5:], quantized(**data[16])[:, 5:])
    assert real > 20
    assert quantized.solution["measured"]["snr_db"] == pytest.approx(min(real, 200), abs=3)


def test_low_outputs_that_are_no_mask_are_measured(tmp_path):
    model = on_tokens("a = MatMul(x, w) b = Abs(a) y = Sub(c, b)", w=1e5 * WEIGHT, c=-2e4)
    quantized = Quantized(tmp_path, model, TOKENS[:16])
    real = measure(model, quantized, TOKENS[16:])
    assert quantized.solution["measured"]["snr_db"] == pytest.approx(real, abs=1)


def test_layers_that_share_a_rewrite_may_add_their_biases_in_any_order(tmp_path):
    weight = WEIGHT / SPREAD[:, None]
    body = "a = Mul(x, g) h = Abs(a) p = MatMul(h, w) q = MatMul(h, v) r = Add(q, b) s = Add(p, c)"
    constants = {"g": SPREAD, "w": weight, "v": 2 * weight, "b": noise(N), "c": -noise(N)}
    model = on_tokens(f"{body} y = Mul(r, s)", **constants)
    # ONNX's checker asks for each node after those that it reads from.
    assert Quantized(tmp_path, model, TOKENS[:16]).solution["rewrites"]
