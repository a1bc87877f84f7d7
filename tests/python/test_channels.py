"""Moments, gain and pairs: what a summary keeps for each channel."""

import functools
import pickle

import calibrant
import numpy as np
import pytest
from calibrant import InvalidError, Summary


def observed(values, **options):
    summary = Summary(histogram=False, **options)
    summary.add(values)
    return summary


def gain_of(gradient, axis=None):
    summary = Summary()
    summary.add_gain(np.array(gradient, np.float32), axis)
    return summary


def merged(*parts):
    whole = Summary()
    for part in parts:
        whole.merge(part)
    return whole


def plain(found):
    return {key: np.asarray(value).tolist() for key, value in found.items()}


def test_moments_are_of_each_channels_finite_values():
    s = observed([[1, np.nan, np.inf], [3, -2, np.nan]], axis=0, moments_axis=-1)
    assert plain(s.moments) == {
        "axis": 1,
        "min": [1, -2, np.inf],
        "max": [3, -2, -np.inf],
        "count": [2, 1, 0],
        "mean": [2, -2, 0],
        "mean_square": [5, 4, 0],
    }
    assert (s.slices, s.nan, s.pos_inf, s.gain, s.pairs) == ([(1, 1), (-2, 3)], 2, 1, None, None)


def test_values_without_moments_widen_each_channel_and_leave_the_means():
    with_moments = observed([[1.0, 2.0]], moments_axis=1)
    for s in merged(with_moments, (-5, 0)), merged((-5, 0), with_moments):
        found = plain(s.moments)
        assert (found["min"], found["max"], found["mean"]) == ([-5, -5], [1, 2], [1, 2])


def test_moments_take_masks_and_shards():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    keep = np.array([[1, 1, 0], [1, 0, 0]])
    masked, sharded = Summary(moments_axis=2), Summary(moments_axis=2)
    masked.add(x, keep=keep)
    assert masked.moments["mean"] == pytest.approx(x[keep == 1].mean(0))
    with pytest.raises(ValueError, match="axis 1 is one of the 2 that keep masks"):
        Summary(moments_axis=1).add(x, keep=keep)
    sharded.add(x[..., 1:], whole_shape=x.shape, offset=(0, 0, 1))
    assert sharded.moments["count"].tolist() == [0, 6, 6, 6]
    sharded.add(x[..., :1], whole_shape=x.shape, offset=(0, 0, 0))
    assert plain(sharded.moments) == plain(observed(x, moments_axis=2).moments)


@pytest.mark.parametrize("size", [1e-30, 1, 1e24])
def test_sums_give_the_variance_of_channels_with_a_large_mean(size):
    rng = np.random.default_rng(0)
    x = (rng.normal(100, 1, (50, 64, 3)) * [1e-2, 1, 1e4] * size).astype(np.float32)
    found = merged(*(observed(batch, moments_axis=1) for batch in x)).moments
    variance = found["mean_square"] - found["mean"] ** 2
    np.testing.assert_allclose(variance, x.astype(np.float64).var((0, 1)), rtol=1e-4)


def test_any_order_and_grouping_gives_the_same_summary():
    rng = np.random.default_rng(1)
    parts = []
    for _ in range(40):
        x = rng.normal(size=(4, 50)) * 10.0 ** rng.uniform(-12, 12, 50)
        parts += [observed(x, moments_axis=1, pair_axes=[0]), gain_of(x, 1)]
    wanted = merged(*parts).to_dict()
    for _ in range(10):
        groups = np.array_split(rng.permutation(len(parts)), rng.integers(2, 20))
        sent = [merged(*(parts[i] for i in group)).to_dict() for group in groups]
        assert merged(*sent).to_dict() == wanted


def test_a_gain_is_the_mean_over_passes_and_no_observation_of_values():
    s = merged(gain_of([[1, 2], [3, -2]], -1), gain_of([[0, 1], [2, 1]], 1))
    assert plain(s.gain) == {"axis": 1, "passes": 2, "noise": [7, 5], "offset": [10, 2]}
    assert (s.batches, s.count, s.min) == (0, 0, None)
    whole = gain_of([[1, 2], [3, -2]])
    assert plain(whole.gain) == {"axis": None, "passes": 1, "noise": [18], "offset": [16]}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_gradient_that_is_not_finite_is_a_huge_gain_of_its_channel(bad):
    found = merged(gain_of([bad, 2], 0), gain_of([1, 2], 0)).gain
    assert found["noise"] == pytest.approx([5e29, 4])
    assert found["offset"] == pytest.approx([5e29, 4])


@pytest.mark.parametrize("inputs", [1, 3, 4])
def test_pairs_of_a_convolution_run_through_its_taps(inputs):
    w = np.random.default_rng(2).normal(size=(5, inputs, 3, 3)).astype(np.float32)
    rows = np.moveaxis(w, 1, -1).reshape(5, -1)
    peaks = np.abs(rows[:, :-1:2] + rows[:, 1::2]).max(1)
    assert observed(w, axis=0, pair_axes=[2, 3, 1]).pairs.tolist() == peaks.tolist()
    assert observed(w, pair_axes=(-2, -1, 1)).pairs.tolist() == [peaks.max()]


def test_values_without_pairs_count_twice():
    s = observed([[1, 5], [-1, 4], [9, 9]], axis=1, pair_axes=[-2])
    assert s.pairs.tolist() == [0, 9]
    s.merge((-3, 1))
    assert s.pairs.tolist() == [6, 9]


X = np.ones((2, 3), np.float32)
REFUSALS = {
    "moments: axis 2 is out of range": lambda: observed(X, moments_axis=2),
    "gain: axis -3 is out of range": lambda: gain_of(X, -3),
    "pair axis 2 is out of range": lambda: observed(X, pair_axes=[2]),
    "pair axis -1 is given twice": lambda: observed(X, pair_axes=[1, -1]),
    "the axis of the channels": lambda: observed(X, axis=0, pair_axes=[0]),
    "give at most 8": lambda: Summary(pair_axes=range(9)),
    "two shards": lambda: Summary(pair_axes=[0]).add(X, whole_shape=(4, 3), offset=(0, 0)),
    "blocks or pairs": lambda: Summary(pair_axes=[1]).add(X, keep=[1, 0]),
    "moments: has 2 channels on axis 1, but had 3": lambda: observed(X, moments_axis=1).add(X.T),
    "gain: has no axis, but had 2 channels": lambda: merged(gain_of(X, 0), gain_of(X)),
    "the limit is 1048576": lambda: observed(np.broadcast_to(X[0, 0], 1 << 21), moments_axis=0),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_options_are_refused(message):
    with pytest.raises((ValueError, calibrant.Error), match=message):
        REFUSALS[message]()


MOMENTS = {"axis": 0, "min": [1], "max": [3], "count": 2, "sum": [4], "sum_of_squares": [10]}
TOTALS = {"min": 1, "max": 3, "count": 2}
GAIN = {"passes": 1, "noise": [1], "offset": [1]}


def test_another_client_may_send_a_batchs_sums_as_reals():
    sent = Summary.from_dict(TOTALS | {"moments": MOMENTS})
    assert sent.to_dict() == observed([[1, 3]], moments_axis=0).to_dict()


@pytest.mark.parametrize(
    ("message", "summary"),
    [
        ("not the range", TOTALS | {"moments": MOMENTS | {"max": [2]}}),
        ("hold 3 values", TOTALS | {"moments": MOMENTS | {"count": 3}}),
        ("both a range and a count", TOTALS | {"moments": MOMENTS | {"count": 0}}),
        ("expected 1 sums, found 2", TOTALS | {"moments": MOMENTS | {"sum": [1, 3]}}),
        ("below 2\\^600", {"gain": GAIN | {"noise": [np.inf]}}),
        ("past the last", {"gain": GAIN | {"noise": {"place": [32], "high": [0], "low": [0]}}}),
        ("passes must be", {"gain": GAIN | {"passes": 0}}),
        ("there is 1 channel", {"pairs": {"min": [0, 0], "max": [1, 1]}}),
        ("batches is 0", TOTALS | {"batches": 0, "gain": GAIN}),
    ],
)
def test_a_summary_that_contradicts_itself_is_refused(message, summary):
    with pytest.raises(InvalidError, match=message):
        Summary.from_dict(summary)


def test_a_pickle_keeps_the_statistics_and_the_options():
    for s in observed(X, axis=0, moments_axis=-1, pair_axes=[1]), Summary(moments_axis=0):
        s.add_gain(X, 1)
        copy = pickle.loads(pickle.dumps(s))
        for each in s, copy:
            each.add(2 * X)
        assert copy.to_dict() == s.to_dict()


def test_a_run_keeps_every_kind(client):
    s = observed(X, axis=0, moments_axis=1, pair_axes=[1])
    s.add_gain(X, 1)
    run = client.run("r")
    run.add("x", s)
    run.observe("x", X, axis=0, histogram=False, moments_axis=1, pair_axes=[1])
    run.add("x", gain_of(X, 1))
    run.add("only gain", gain_of(X))
    found = run.summaries()
    assert found["x"].to_dict() == merged(s, s).to_dict()
    assert found["only gain"].to_dict() == gain_of(X).to_dict()
    with pytest.raises(InvalidError, match="moments: has 2 channels on axis 0, but had 3"):
        run.add("x", observed(X, moments_axis=0))


def test_newer_values_of_a_weight_leave_its_gain(client):
    run = client.run("r")
    add = functools.partial(run.add, "w", weight=True)
    add(merged(observed(X), gain_of([1])), step=1)
    add(observed(2 * X), step=2)
    add(gain_of([3]), step=3)
    run.add("x", (0, 1), step=1000)
    found = run.summaries()["w"]
    assert (found.min, found.batches, found.gain["noise"].tolist()) == (2, 1, [5])


def test_a_window_without_a_gain_takes_an_earlier_one_and_none_of_its_values(client):
    run = client.run("r")
    run.add("x", merged(observed(100 * X), gain_of([3])), step=0)
    for step in range(90, 100):
        run.add("x", observed(X), step=step)
    found = run.summaries(steps=(90, 99))["x"]
    assert (found.max, found.gain["noise"].tolist()) == (1, [9])


def test_the_daemon_refuses_channels_that_could_not_merge(client):
    with client.run("r") as run:
        run.add("x", merged(observed(X, moments_axis=1), gain_of(X, 1)))
    for kind, summary in ("moments", observed(X, moments_axis=0)), ("gain", gain_of(X, 0)):
        with pytest.raises(InvalidError, match=f"{kind}: has 2 channels on axis 0, but had 3"):
            client.call("observe", run="r", summaries={"x": summary.to_dict()})
