"""From streamed values to types: inputs that break other calibration tools, under every method."""

import calibrant
import numpy as np
import pytest
import torch

METHODS = ["auto", "minmax", "mse", "percentile", "entropy"]
NAN, INF = float("nan"), float("inf")
RNG = np.random.default_rng(4)
TAIL = RNG.laplace(size=200_000).astype(np.float32)


def op(kind, inputs, output, **attrs):
    return {"op": kind, "inputs": inputs.split(), "outputs": [output], "attrs": attrs}


def stream(run, name, *batches, **options):
    for batch in batches:
        run.observe(name, np.asarray(batch, np.float32), **options)


def qparams(solution, name):
    entry = solution["tensors"][name]
    return pytest.approx(entry["scales"][0], rel=1e-6), entry["zero_points"][0]


@pytest.mark.parametrize(
    ("batches", "count", "expected"),
    [
        *(([np.roll([NAN, 1, -1, 3], i), [0]], 4, (4 / 255, -64)) for i in range(4)),
        ([[0, 2.55, INF]], 2, (0.01, -128)),
        ([[0] * 8, [0] * 8, [0, 1, 2.55]], 19, (0.01, -128)),
        ([[1000, 1020]], 2, (4, -128)),
        ([[0, 1e-9], [-100, 155]], 4, (1, -28)),
    ],
)
def test_few_and_odd_values_at_the_defaults(client, batches, count, expected):
    run = client.run("r")
    stream(run, "x", *batches)
    assert run.summaries()["x"].count == count
    assert qparams(run.solve(), "x") == expected
    for method in METHODS:
        assert run.solve(method=method)["tensors"]["x"]["snr_db"] > 30


def test_a_diverged_step_fails_the_solve_and_not_the_run(client):
    run = client.run("r")
    stream(run, "x", [NAN, INF])
    with pytest.raises(calibrant.UnsolvableError, match='"x": no finite values'):
        run.solve()
    stream(run, "x", [0, 2.55])
    assert qparams(run.solve(), "x") == (0.01, -128)


@pytest.mark.parametrize("method", METHODS)
def test_batching_and_order_change_no_type(client, method):
    values = np.append(TAIL[:9999], 300)
    answers = []
    for i, batches in enumerate([[values], np.split(values, 100), np.split(values[::-1], 100)]):
        run = client.run(f"r{i}")
        stream(run, "x", *batches)
        answers.append(run.solve(method=method))
    assert answers[0] == answers[1] == answers[2]


@pytest.mark.parametrize("method", METHODS)
def test_tied_activations_of_changing_shapes_are_solved_per_axis(client, method):
    run = client.run("r")
    run.set_graph({"inputs": ["a", "b"], "ops": [op("Max", "a b", "y")]})
    stream(
        run,
        "a",
        *(np.full(shape, [1.27, 0.1, -12.7, 1]) for shape in [(1, 7, 4), (3, 19, 4)]),
        axis=-1,
    )
    stream(run, "b", np.full((1, 2, 4), [1, -2.54, 0, 127]), axis=-1)
    assert run.summaries()["a"].count == 256
    tensors = run.solve(method=method, overrides=[{"match": "y", "scheme": "per-axis"}])["tensors"]
    assert tensors["a"]["type"] == tensors["b"]["type"] == tensors["y"]["type"]
    assert (tensors["a"]["axis"], tensors["a"]["zero_points"]) == (2, [0] * 4)
    assert tensors["a"]["scales"] == pytest.approx([0.01, 0.02, 0.1, 1])


def test_experts_without_tokens_stay_in_float_and_are_listed(client):
    run = client.run("r")
    for i, tokens in enumerate([40, 3, 0, 0]):
        stream(run, f"expert{i}", np.ones((tokens, 16)))
    assert [summary.count for summary in run.summaries().values()] == [640, 48, 0, 0]
    tensors = run.solve()["tensors"]
    assert [name for name in tensors if not tensors[name]["type"]] == ["expert2", "expert3"]
    assert "no value reached it" in tensors["expert2"]["reason"]
    with pytest.raises(
        calibrant.UnsolvableError, match=r"more data.*float.*borrows.*pins"
    ) as caught:
        run.solve(target="fixed-point")
    assert [fault["tensor"] for fault in caught.value.faults] == ["expert2", "expert3"]
    solution = run.solve(overrides=[{"match": "expert[23]", "range_of": "expert0"}])
    assert qparams(solution, "expert2") == qparams(solution, "expert0")


def test_one_collection_serves_any_solve(client):
    graph = {
        "inputs": ["x"],
        "outputs": ["y"],
        "tensors": {"w": {"shape": [2, 2], "values": [1, 2, 3, 4]}},
        "ops": [op("MatMul", "x w", "h"), op("Gelu", "h", "y")],
    }

    def collect(name):
        run = client.run(name)
        run.set_graph(graph)
        for scale, tensor in enumerate("xhy", 1):
            stream(run, tensor, TAIL * scale)
        return run

    settings = [
        {"method": "minmax"},
        {"method": "percentile", "target": "int16x8"},
        {"method": "percentile", "target": "int16x8", "percentile": 99.9},
        {"overrides": [{"op": "MatMul", "type": "float"}]},
    ]
    once = collect("once")
    answers = [once.solve(**options) for options in settings]
    assert answers == [collect(f"r{i}").solve(**options) for i, options in enumerate(settings)]
    assert len({answer["tensors"]["x"]["type"] for answer in answers}) == len(settings)


def test_a_cluster_is_solved_from_all_of_its_histograms():
    a, b, both = calibrant.Summary(), calibrant.Summary(), calibrant.Summary()
    for summary, values in [(a, TAIL), (b, TAIL * 2 + 1), (both, TAIL), (both, TAIL * 2 + 1)]:
        summary.add(values)
    graph = {"inputs": ["a", "b"], "ops": [op("Concat", "a b", "y")]}
    tied = calibrant.solve(graph, {"a": a, "b": b}, method="mse")
    assert qparams(tied, "a") == qparams(calibrant.solve(None, {"x": both}, method="mse"), "x")
    assert tied["tensors"]["a"]["scales"][0] < (both.max - both.min) / 255


def test_auto_clips_neither_outputs_nor_logits_nor_what_becomes_them():
    summary = calibrant.Summary()
    summary.add(TAIL)
    graph = {
        "inputs": ["x"],
        "outputs": ["y"],
        "ops": [op("Gelu", "x", "h"), op("Gelu", "x", "logits"), op("Softmax", "logits", "p")],
        "overrides": [{"op": "Softmax", "type": "float"}, {"op": "Flatten", "type": "float"}],
    }
    graph["ops"].append(op("Flatten", "h", "y"))
    target = {"base": "int8", "activations": [{"storage": "i5"}], "floor_db": 0}
    solution = calibrant.solve(graph, dict.fromkeys(["x", "h", "logits"], summary), target=target)
    whole = (summary.max - summary.min) / 31
    assert qparams(solution, "h")[0] == whole and qparams(solution, "logits")[0] == whole
    assert solution["tensors"]["x"]["scales"][0] < 0.9 * whole


def test_an_unobserved_cubic_resize_holds_its_overshoot():
    x = torch.tensor([[0.0, 1, 1, 0]]).expand(4, 4)
    x = (x == x.T).float()[None, None]
    y = torch.nn.functional.interpolate(x, size=(7, 7), mode="bicubic", align_corners=True)
    assert y.max() > 1.44

    def reach(**attrs):
        graph = {
            "tensors": {"x": {"range": [0, 1], "shape": [None, 1, 4, 4]}},
            "ops": [op("Resize", "x", "y", **attrs)],
        }
        type_ = calibrant.QuantizedType(calibrant.solve(graph)["tensors"]["y"]["type"])
        return type_.dequantize(np.array([-128, 127], np.int8)).tolist()

    assert reach(mode="cubic") == pytest.approx([1 - y.max().item(), y.max().item()], abs=0.005)
    assert reach(mode=b"cubic") == reach(mode="cubic")
    assert reach(mode="linear") == reach() == pytest.approx([0, 1])
    assert reach(extrapolation_value=2) == pytest.approx([0, 2])
