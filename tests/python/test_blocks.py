"""Rounding into the block formats of language models."""

import ml_dtypes
import numpy as np
import pytest
from calibrant import InvalidError
from calibrant.apply import Factor, round_weight, token_weights

IQ4 = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
BF16, F16 = ml_dtypes.bfloat16, np.float16
E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
# Each format's codes, its block, and the type of its scales for a model in bfloat16.
FORMATS = {
    **{f"int4-{block}": ((-8, 7), block, BF16) for block in (128, 64, 32)},
    **{f"int8-{block}": ((-127, 127), block, BF16) for block in (128, 64, 32)},
    "int4-32-asymmetric": ((-8, 7), 32, BF16),
    "int8": ((-127, 127), None, BF16),
    "fp8": (E4M3, None, BF16),
    "fp8-e5m2": (E5M2, None, BF16),
    "nvfp4": (E2M1, 16, E4M3),
    "mxfp4": (E2M1, 32, ml_dtypes.float8_e8m0fnu),
    "mxfp8": (E4M3, 32, ml_dtypes.float8_e8m0fnu),
    "q4_0": ((-8, 7), 32, F16),
    "iq4_nl": (IQ4, 32, F16),
    "q5_0": ((-16, 15), 32, F16),
    "q8_0": ((-127, 127), 32, F16),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tokens(n, width, seed=1):
    """Channels that are alike, and of which a few are large."""
    mixed = (
        normal(n, 32, seed=seed) @ normal(32, width, seed=2) / 4 + normal(n, width, seed=seed) / 4
    )
    return mixed * np.where(np.arange(width) % 50 == 7, 10, 1).astype(np.float32)


def factor_of(x):
    return Factor(x.T @ x, len(x))


def power(x):
    return float(np.square(x, dtype=np.float64).sum())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("compensated", [False, True])
def test_codes_and_scales_stand_for_the_weight(name, compensated):
    kind, block, scale_type = FORMATS[name]
    w = normal(70, 384) / 20
    w[3], w[4, :128] = 0, w[4, :128] * 1e-9
    factor = factor_of(tokens(1000, 384)) if compensated else None
    r = round_weight("w", w, name, factor=factor, expressed="bf16", global_scale=5000)
    codes, scales = r["codes"], r["scales"]
    if isinstance(kind, tuple):
        assert codes.dtype == np.int8
        assert kind[0] <= codes.min() <= codes.max() <= kind[1]
    levels = codes if isinstance(kind, tuple) else IQ4[codes] if kind is IQ4 else codes.view(kind)
    if name.endswith("asymmetric"):
        assert kind[0] <= r["zero_points"].min() < r["zero_points"].max() <= kind[1]
        levels = levels - np.repeat(r["zero_points"], block, 1)
    assert scales.shape == (70, 384 // (block or 384))
    assert np.array_equal(scales.astype(scale_type).astype(np.float32), scales)
    steps = np.repeat(scales / np.float32(5000 if name == "nvfp4" else 1), block or 384, 1)
    assert np.array_equal(levels.astype(np.float32) * steps, r["weight"])
    assert power(r["weight"] - w) < power(w) / 20
    assert np.abs(r["weight"][3]).max() < 1e-6


@pytest.mark.parametrize("name", ["fp8", "fp8-e5m2", "nvfp4", "mxfp4", "mxfp8"])
def test_without_inputs_a_float_takes_the_level_that_ml_dtypes_does(name):
    kind, block, _ = FORMATS[name]
    w = normal(9, 256) * np.exp(2 * normal(9, 256, seed=1)) / 100
    r = round_weight("w", w, name, global_scale=1)
    top = float(ml_dtypes.finfo(kind).max)
    exact = np.clip(w * np.repeat(1 / r["scales"], block or 256, 1), -top, top)
    assert np.array_equal(r["codes"].view(kind), exact.astype(kind))


@pytest.mark.parametrize("name", FORMATS)
def test_compensation_lowers_the_error_on_other_tokens(name):
    w, unseen = normal(40, 384), tokens(500, 384, seed=5)
    plain, fitted = (
        power(unseen @ (round_weight("w", w, name, factor=f, global_scale=99)["weight"] - w).T)
        for f in (None, factor_of(tokens(4000, 384)))
    )
    assert fitted < plain / 5


def test_the_noise_is_that_under_the_damped_matrix_however_it_is_split(monkeypatch):
    # Wide enough to be factored in bands, and high enough for large tiles.
    w, x = normal(1030, 1664), tokens(3000, 1664)
    gram = x.T @ x
    results = []
    for threads in "1", "2":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(round_weight("w", w, "int8-128", factor=Factor(gram, 3000)))
    assert np.array_equal(results[0]["codes"], results[1]["codes"])
    error = results[0]["weight"] - w
    damping = np.median(gram.diagonal()) * (0.02 + 2 * 1664 / 3000)
    expected = np.sum(error @ gram * error) + damping * power(error)
    assert results[0]["noise"] == pytest.approx(expected, rel=0.01)


def test_a_drift_takes_back_the_errors_of_earlier_layers():
    w, exact = normal(20, 128), normal(50000, 128, seed=1)
    x = exact @ (np.eye(128, dtype=np.float32) + normal(128, 128, seed=2) / 60)
    y = exact @ w.T
    plain, fitted = (
        power(y - x @ round_weight("w", w, "q8_0", factor=factor_of(x), drift=d)["weight"].T)
        for d in (None, (y - x @ w.T).T @ x)
    )
    assert fitted < plain / 50


@pytest.mark.parametrize(("real", "most"), [(0, 0.1), (1 / 60, 0.9)])
def test_a_drift_is_followed_only_where_it_stands_out_from_chance(real, most):
    w, x = normal(200, 256), normal(2000, 256, seed=1)
    change = normal(200, 256, seed=2) * real * (np.arange(256) < 64)
    x[:, :64] *= 1.5  # so that they are neighbours in the order of rounding
    errors = x @ change.T + normal(2000, 200, seed=3)
    signs = np.resize([1, -1], (2000, 1))
    given = {"factor": factor_of(x), "drift": errors.T @ x}
    credulous, wary = (
        power(round_weight("w", w / 99, "q8_0", **given, chance=c)["weight"] - w / 99 - change)
        for c in (None, (errors * signs).T[:128] @ x)
    )
    assert wary < most * min(credulous, power(change) or np.inf)


def fisher_of(gradients):
    whole = np.pad(gradients.T @ gradients, ((0, 0), (0, 64)))
    return np.stack([row[i // 64 * 64 :][:64] for i, row in enumerate(whole)])


def gradients(n, n_rows, seed):
    """Each 64 rows matter mostly through four blends, and some such blocks far more than others."""
    blocks = [
        (normal(n, 4, seed=seed + i) @ normal(4, 64, seed=i) + normal(n, 64, seed=seed - i) / 9)
        * 3 ** (i // 64 % 3)
        for i in range(0, n_rows, 64)
    ]
    return np.hstack(blocks)[:, :n_rows]


@pytest.mark.parametrize(("name", "n_rows"), [("int4-128", 512), ("fp8", 330), ("nvfp4", 1100)])
def test_rows_make_up_for_each_other_where_the_output_feels_it(name, n_rows, monkeypatch):
    w, x, unseen = normal(n_rows, 256), tokens(4000, 256), tokens(500, 256, seed=5)
    fisher, felt = fisher_of(gradients(900, n_rows, 5000)), gradients(200, n_rows, 9000)
    results = []
    for threads, given in ("1", None), ("1", fisher), ("2", fisher):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        settings = {"factor": factor_of(x), "fisher": given, "global_scale": 99}
        results.append(round_weight("w", w, name, **settings))
    plain, fitted, _ = (power(unseen @ (r["weight"] - w).T @ felt.T) for r in results)
    assert fitted < plain / 3
    assert np.array_equal(results[1]["codes"], results[2]["codes"])
    error, gram = results[1]["weight"] - w, x.T @ x
    damping = np.median(gram.diagonal()) * (0.02 + 2 * 256 / 4000)
    expected = np.sum(error @ gram * error) + damping * power(error)
    assert results[1]["noise"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("diagonal", [0, 1])
def test_rows_that_are_unrelated_round_as_they_would_alone(diagonal):
    w, factor = normal(200, 128), factor_of(tokens(900, 128))
    fisher = fisher_of(np.diag(diagonal * normal(200)))
    alone, together = (
        round_weight("w", w, "q4_0", factor=factor, fisher=f) for f in (None, fisher)
    )
    assert np.mean(alone["codes"] == together["codes"]) > 0.999


@pytest.mark.parametrize("case", ["zero", "one token", "twins", "dead", "massive"])
def test_a_singular_matrix_gets_a_right_result(case):
    x, w = tokens(2000, 128), normal(16, 128)
    x = {
        "zero": x * 0,
        "one token": x[:1],
        "twins": np.tile(x[:, :2], 64),
        "dead": x * (np.arange(128) < 10),
        "massive": np.vstack([x, np.where(np.arange(128) < 40, 1e6, 0)[None]], dtype=np.float32),
    }[case]
    fitted = round_weight("w", w, "int4-64", factor=factor_of(x))["weight"] - w
    plain = round_weight("w", w, "int4-64")["weight"] - w
    assert power(x @ fitted.T) <= power(x @ plain.T)
    assert power(fitted) < 4 * power(plain)


def test_a_diagonal_alone_rounds_as_its_matrix_does():
    w, squares = normal(9, 128), np.square(tokens(500, 128)).sum(0)
    alone, whole = (
        round_weight("w", w, "q4_0", factor=Factor(gram, 500), drift=w)
        for gram in (squares, np.diag(squares))
    )
    assert np.array_equal(alone["codes"], whole["codes"])
    assert alone["noise"] == pytest.approx(whole["noise"], rel=1e-3)


def test_a_row_of_any_width_can_have_one_scale():
    for width in 1, 127, 300:
        w = normal(3, width)
        r = round_weight("w", w, "int8", factor=factor_of(tokens(900, width)))
        assert power(r["weight"] - w) < power(w) / 1000


def test_tokens_weigh_by_the_size_of_their_gradients():
    assert token_weights([1, 9, 0, 16]).tolist() == [0.5, 1.5, 0, 2]
    assert token_weights([0, 0]).tolist() == [1, 1]
    with pytest.raises(InvalidError, match="token 1 is nan"):
        token_weights([1, np.nan])


ONES, EYE = np.ones((2, 32)), np.eye(32)


@pytest.mark.parametrize(
    ("weight", "name", "settings", "message"),
    [
        (ONES, "q3", {}, 'no format "q3"; use one of: int4-128'),
        (ONES, "int4-64", {}, "int4-64 cannot hold 2 rows of 32 values"),
        (ONES[0], "q4_0", {}, "expected a matrix"),
        (ONES * np.nan, "q4_0", {}, "it has a value that is not finite"),
        (ONES * 1e6, "q4_0", {}, "it reaches 1e\\+06, and q4_0 holds at most"),
        (ONES, "nvfp4", {}, "needs a positive global scale"),
        (ONES, "int8", {"expressed": "f64"}, "f32, f16 or bf16"),
        (ONES, "q4_0", {"drift": ONES}, "needs a Gram matrix of width 32"),
        (ONES, "q4_0", {"factor": Factor(np.eye(64), 9)}, "needs a Gram matrix of width 32"),
        (ONES, "q4_0", {"factor": Factor(EYE, 9), "drift": ONES.T}, "drift has the shape \\(32"),
        (ONES, "q4_0", {"chance": ONES}, "chance has more rows than its drift"),
        (ONES, "q4_0", {"chance": ONES.T}, "chance has the shape .* needs \\(32, 32\\)"),
        (ONES, "q4_0", {"fisher": EYE}, "Fisher matrix has the shape .* needs \\(2, 64\\)"),
        (ONES, "q4_0", {"fisher": -np.ones((2, 64))}, "Fisher matrix is no sum of squares"),
        (ONES, "q4_0", {"fisher": np.full((2, 64), np.nan)}, "Fisher matrix is no sum"),
        (ONES, "q4_0", {"factor": Factor(EYE, 9), "drift": ONES * np.inf}, "drift has a value"),
        (ONES, "q4_0", {"factor": Factor(EYE + np.inf, 9)}, "row 0 of the Gram matrix"),
        (ONES, "q4_0", {"factor": Factor(EYE - 1e3 * (1 - EYE), 9)}, "no sum of squares"),
        (ONES, "q4_0", {"factor": Factor(EYE * 1e-35, 9), "drift": ONES * 1e10}, "errors overflow"),
    ],
)
def test_what_cannot_be_rounded_is_refused_by_name(weight, name, settings, message):
    with pytest.raises(InvalidError, match=f'weight "w": .*{message}'):
        round_weight("w", weight, name, **settings)
