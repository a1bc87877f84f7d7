"""The range methods, from arrays to solved types."""

import calibrant
import numpy as np
import pytest

METHODS = ["auto", "minmax", "mse", "percentile", "entropy"]
VALUES = np.random.default_rng(0).laplace(size=100_000).astype(np.float32)


def summary_of(*batches, **options):
    summary = calibrant.Summary(**options)
    for batch in batches:
        summary.add(batch)
    return summary


def solve(summary, **options):
    return calibrant.solve(summaries={"x": summary}, **options)["tensors"]["x"]


@pytest.mark.parametrize("method", METHODS)
def test_batching_and_order_change_nothing(method):
    values = np.append(VALUES[:9999], np.float32(30))
    splits = [values], np.split(values, 100), np.split(values[::-1], 100)
    first, *others = (solve(summary_of(*batches), method=method) for batches in splits)
    assert others == [first, first]


@pytest.mark.parametrize("method", METHODS)
def test_values_that_are_not_finite_change_no_scale(method):
    spoilt = summary_of(VALUES, np.float32([np.nan, np.inf]))
    clean = summary_of(VALUES)
    assert solve(spoilt, method=method)["type"] == solve(clean, method=method)["type"]


@pytest.mark.parametrize("percentile", [99.9, 99.99, 100])
def test_percentile_agrees_with_numpy(percentile):
    low, high = np.percentile(VALUES, [50 - percentile / 2, 50 + percentile / 2])
    [scale] = solve(summary_of(VALUES), method="percentile", percentile=percentile)["scales"]
    assert scale == pytest.approx((high - low) / 255, rel=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_the_reported_ratio_is_the_true_one(method):
    x = solve(summary_of(VALUES), method=method)
    [scale], [zero] = x["scales"], x["zero_points"]
    error = VALUES - scale * (np.clip(np.rint(VALUES / scale) + zero, -128, 127) - zero)
    true_db = 10 * np.log10(np.sum(VALUES**2) / np.sum(error**2))
    assert x["snr_db"] == pytest.approx(true_db, abs=0.2)
