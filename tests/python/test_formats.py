"""Solving for the targets of language models."""

import itertools

import numpy as np
import onnx
import onnx.parser
import pytest
from calibrant import InvalidError, Summary, UnsolvableError, solver
from calibrant.apply import round_weight
from calibrant.onnx import quantize
from calibrant.types import QuantizedType
from test_blocks import FORMATS, normal, power

# Each layer's input, and its weight's shape.
LAYERS = {
    "q": ("x", 192, 192),
    "k": ("x", 64, 192),
    "v": ("x", 64, 192),
    "up": ("h", 256, 192),
    "down": ("a", 192, 256),
}


def graph_of(layers=LAYERS, **rest):
    return {
        "inputs": sorted({x for x, _, _ in layers.values()}),
        "tensors": {
            f"{name}.w": {"shape": shape, "weight": True, "dtype": "bf16"}
            for name, (_, *shape) in layers.items()
        },
        "ops": [
            {"op": "Gemm", "inputs": [x, f"{name}.w"], "outputs": [name], "attrs": {"transB": 1}}
            for name, (x, _, _) in layers.items()
        ],
        **rest,
    }


def observe(graph, layers=LAYERS, gains=None, sizes=None, **options):
    """What the needs ask for, of Gaussian values."""
    needs = solver.needs(graph, target="w4a16", **options)
    summaries = {name: Summary(**options) for name, options in needs["activations"].items()}
    weights = {name: Summary(**options) for name, options in needs["weights"].items()}
    for name, (x, rows, width) in layers.items():
        summaries[x].add(normal(200, width))
        weights[f"{name}.w"].add(normal(rows, width) * (sizes or {}).get(name, 1))
        gradient = np.full((1, rows), (gains or {}).get(name, 1.0))
        summaries.setdefault(name, Summary()).add_gain(gradient, needs["gains"][name].get("axis"))
    return summaries, weights


def formats_of(solution):
    entries = solution["tensors"].items()
    return {name[:-2]: entry.get("format") for name, entry in entries if name.endswith(".w")}


def test_the_group_size_falls_back_where_a_width_demands_it():
    solution = solver.solve(graph_of(LAYERS | {"odd": ("o", 8, 48)}), target="w4a16")
    assert formats_of(solution) == dict.fromkeys(LAYERS, "int4-64") | {
        "down": "int4-128",
        "odd": None,
    }
    entry = solution["tensors"]["down.w"]
    assert entry["type"] == "!quant.any<i4:bf16>"
    assert (entry["scheme"], entry["block_size"], entry["scales"]) == ("sub-channel", 128, [])
    assert "fits rows of 48 values" in solution["tensors"]["odd.w"]["reason"]
    assert [op["output"] for op in solution["float_ops"]] == ["odd"]
    assert solution["tensors"]["x"]["scheme"] is None
    assert solution["predicted"]["bits_per_weight"] == pytest.approx(4.25 - 0.125 * 4 / 13, 1e-4)


@pytest.mark.parametrize(("target", "storage"), [("w8a8", "i8"), ("fp8", "f8E4M3FN")])
def test_inputs_have_dynamic_scales_and_need_no_statistics(target, storage):
    solution = solver.solve(graph_of(), target=target)
    tensors = solution["tensors"]
    # With nothing known, each of the five results counts as an output.
    expected = tensors["x"]["snr_db"] - 10 * np.log10(2 * 5)
    assert solution["predicted"]["snr_db"] == pytest.approx(expected, abs=0.1)
    assert (tensors["x"]["scheme"], tensors["x"]["storage"]) == ("dynamic", storage)
    assert (tensors["q.w"]["scheme"], tensors["q.w"]["axis"]) == ("per-axis", 0)


def test_fused_layers_share_the_global_scale():
    graph = graph_of()
    summaries, weights = observe(graph, sizes={"k": 50})
    tensors = solver.solve(graph, summaries, weights, target="nvfp4")["tensors"]
    q, k, v, up = (tensors[f"{name}.w"]["global_scale"] for name in ("q", "k", "v", "up"))
    assert q == k == v == pytest.approx(448 * 6 / 2 / np.abs(normal(64, 192) * 50).max())
    assert up > 10 * q
    assert tensors["x"]["global_scale"] == pytest.approx(1344 / np.abs(normal(200, 192)).max())
    explained = solver.explain("q.w", graph, summaries, weights, target="nvfp4")
    assert explained["tied"] == ["k.w", "v.w"]
    assert (
        explained["explanation"][0] == '"q.w" is nvfp4, with a scale for each 16 values of a row.'
    )
    with pytest.raises(UnsolvableError, match='tensor "a": never observed'):
        solver.solve(graph, {}, weights, target="nvfp4")


def test_a_budget_goes_to_the_layers_with_the_most_gain():
    graph = graph_of()
    data = observe(graph, gains={"v": 100.0})
    served = solver.solve(graph, *data, target="w4a16", bits_per_weight=5.75)
    assert {formats_of(served)[name] for name in "qkv"} == {"int8-64"}
    assert formats_of(served)["up"].startswith("int4")
    mixed = formats_of(solver.solve(graph, *data, target="q4_0", bits_per_weight=4.81))
    assert mixed == dict.fromkeys(LAYERS, "iq4_nl") | {"v": "q8_0"}


def wider_of_two(rounding, kind, rows, rival):
    """The layer that gets int8. One has these gains or sizes by row, and the other the rival's."""
    layers = {"uneven": ("x", 64, 128), "even": ("h", 64, 128)}
    given = {kind: {"uneven": rows if kind == "gains" else rows[:, None], "even": rival}}
    graph, options = graph_of(layers), {"bits_per_weight": 6.125, "rounding": rounding}
    data = observe(graph, layers, **given, **options)
    formats = formats_of(solver.solve(graph, *data, target="w4a16", **options))
    assert sorted(formats.values()) == ["int4-128", "int8-128"]
    return max(formats, key=formats.get)


@pytest.mark.parametrize("kind", ["gains", "sizes"])
def test_a_few_large_rows_draw_the_budget_only_if_no_others_make_up_for_them(kind):
    rows = np.where(np.arange(64) < 2, 100.0, 1.0)
    assert wider_of_two("compensated", kind, rows, 4.0) == "even"
    assert wider_of_two("balanced", kind, rows, 4.0) == "uneven"


@pytest.mark.parametrize("kind", ["gains", "sizes"])
@pytest.mark.parametrize("size", [0, 1e-15, 1e-3])
def test_a_few_dead_rows_do_not_hide_the_rest(kind, size):
    assert wider_of_two("compensated", kind, np.where(np.arange(64) < 8, size, 4.0), 1) == "uneven"


@pytest.mark.parametrize("target", ["w4a16", "q4_0"])
def test_one_run_answers_any_budget(target):
    graph = graph_of()
    data = observe(graph, gains={"v": 5.0, "down": 0.3}, sizes={"up": 2})
    budgets = np.linspace(4.5, 9, 19).tolist()
    found = [solver.solve(graph, *data, target=target, bits_per_weight=b) for b in budgets]
    assert all(s["predicted"]["bits_per_weight"] <= b for s, b in zip(found, budgets, strict=True))
    ratios = [s["predicted"]["snr_db"] for s in found]
    assert all(a <= b for a, b in itertools.pairwise(ratios))
    assert ratios[-1] > ratios[0] + 20


@pytest.mark.parametrize("name", FORMATS)
def test_the_predicted_noise_is_what_rounding_gives(name):
    layers = {"y": ("x", 64, 2048)}
    graph, w = graph_of(layers), normal(64, 2048)
    target = {"base": "w4a16", "formats": [name]}
    solution = solver.solve(graph, *observe(graph, layers), target=target)
    entry = solution["tensors"]["y.w"]
    rounded = round_weight("w", w, name, global_scale=entry.get("global_scale"))["weight"]
    assert entry["snr_db"] == pytest.approx(10 * np.log10(power(w) / power(rounded - w)), abs=0.2)
    noise = power(normal(200, 2048, seed=3) @ (rounded - w).T) / 200
    assert solution["predicted"]["snr_db"] == pytest.approx(-10 * np.log10(noise), abs=0.4)
    assert str(QuantizedType(entry["type"])) == entry["type"]


def test_experts_share_a_format_even_if_no_token_reached_one():
    layers = {f"e{i}": (f"x{i}", 32, 128) for i in range(3)} | {"up": LAYERS["up"]}
    graph = graph_of(layers, overrides=[{"match": "e*.w", "same_as": "e0.w"}])
    summaries, weights = observe(graph, layers, gains={"e1": 100.0})
    del summaries["x2"], summaries["e2"]
    solution = solver.solve(graph, summaries, weights, target="q4_0", bits_per_weight=5.31)
    assert formats_of(solution) == {"e0": "q8_0", "e1": "q8_0", "e2": "q8_0", "up": "iq4_nl"}
    tensors = solver.solve(graph, summaries, weights, target="nvfp4")["tensors"]
    assert tensors["x2"]["global_scale"] == tensors["x0"]["global_scale"]


def test_a_lone_layer_that_no_token_reached_has_no_global_scale():
    graph = graph_of()
    summaries, weights = observe(graph)
    summaries["h"] = Summary()
    summaries["h"].add(np.empty((0, 192)))
    solution = solver.solve(graph, summaries, weights, target="nvfp4")
    assert formats_of(solution) == dict.fromkeys(LAYERS, "nvfp4") | {"up": None}
    assert "needs data" in solution["tensors"]["up.w"]["reason"]


def test_overrides_leave_a_weight_in_float_or_choose_its_storage():
    overrides = [{"match": "up.w", "type": "float"}, {"match": "v.w", "type": "!quant.any<i8>"}]
    solution = solver.solve(graph_of(), target="w4a16", overrides=overrides)
    assert formats_of(solution) == dict.fromkeys("qkv", "int8-64") | {
        "up": None,
        "down": "int4-128",
    }
    for type_, message in ("any<i3>", "no format"), ("uniform<i8:bf16, 0.5>", "formats decide"):
        with pytest.raises(UnsolvableError, match=message):
            overrides = [{"match": "v.w", "type": f"!quant.{type_}"}]
            solver.solve(graph_of(), target="w4a16", overrides=overrides)


def test_fused_layers_stay_in_float_together_unless_the_graph_says_otherwise():
    overrides = [{"match": "q.w", "type": "float"}]
    with pytest.raises(UnsolvableError, match=r'"q.w": the server fuses it with "k.w"'):
        solver.solve(graph_of(), target="w4a16", overrides=overrides)
    for solution in (
        solver.solve(graph_of(overrides=overrides), target="w4a16"),
        solver.solve(graph_of(), target="q4_0", overrides=overrides),
        solver.solve(graph_of(), target="fp8", overrides=[{"match": "?.w", "type": "float"}]),
    ):
        assert formats_of(solution)["q"] is None


def test_a_budget_counts_the_scales_of_a_float32_model_in_full():
    graph = graph_of({"y": ("x", 8, 128)})
    graph["tensors"]["y.w"]["dtype"] = "f32"
    for target, bits in ("w4a16", 4.25), ("q4_0", 4.5):
        assert solver.solve(graph, target=target)["predicted"]["bits_per_weight"] == bits


@pytest.mark.parametrize(
    ("n", "width", "moments", "histogram"),
    [(10, 1 << 19, True, True), (16, 1 << 19, False, True), (10_001, 32, True, False)],
)
def test_the_needs_of_a_huge_model_stay_small(n, width, moments, histogram):
    needs = solver.needs(graph_of({f"y{i}": (f"x{i}", 8, width) for i in range(n)}), target="fp8")
    assert ("moments_axis" in needs["activations"]["x0"]) == moments
    assert needs["weights"]["y0.w"] == {"histogram": histogram}


def test_a_transposed_weight_has_its_format_and_a_tied_embedding_none():
    weights = {name: {"shape": [96, 64], "weight": True} for name in ("a.w", "table.w")}
    ops = [
        {"op": "Gather", "inputs": ["table.w", "ids"], "outputs": ["x"]},
        *({"op": "Transpose", "inputs": [w], "outputs": [f"{w}t"]} for w in weights),
        *({"op": "MatMul", "inputs": ["x", f"{w}t"], "outputs": [f"{w}y"]} for w in weights),
    ]
    graph = {"inputs": ["ids"], "tensors": weights | {"ids": {"dtype": "i64"}}, "ops": ops}
    tensors = solver.solve(graph, target="w4a16")["tensors"]
    assert (tensors["a.w"]["format"], tensors["a.w"]["axis"]) == ("int4-64", 0)
    assert tensors["table.w"]["reason"] == "several ops read it"


def test_keys_and_values_get_scales_with_room_to_spare():
    graph = graph_of()
    graph["ops"].append({"op": "Attention", "inputs": ["q", "k", "v"], "outputs": ["o"]})
    assert {"k", "v"} <= set(solver.needs(graph, target="fp8")["activations"])
    ranges = {"k": [-100, 20], "v": [-1, 3]}
    tensors = solver.solve(graph, ranges, target="fp8", kv_cache=True)["tensors"]
    assert tensors["k"]["type"] == "!quant.uniform<f8E4M3FN:f32, 5.000000e-01>"
    assert tensors["v"]["scales"] == [1 / 64]
    assert solver.solve(graph, ranges, target="fp8")["tensors"]["k"]["type"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "w4a16", "bits_per_weight": 4}, "smallest formats that fit take 4.2116"),
        ({"target": "w4a16", "bits_per_weight": 0}, "a number of bits over 0"),
        ({"target": "fp8", "bits_per_weight": 8}, "a target that mixes formats"),
        ({"target": "q4_0", "kv_cache": True}, "kv_cache needs a target with one"),
        ({"target": "fp8", "kv_cache": True}, "a graph with Attention ops"),
        ({"target": "w4a16", "goal_db": 20}, "has no goal_db"),
        ({"target": {"base": "w4a16", "formats": ["q3"]}}, 'formats: there is no format "q3"'),
        ({"target": {"base": "int8", "formats": ["fp8"]}}, "go with a base that has them"),
        ({"target": {"weights": [{"storage": "f8E5M2"}]}}, "must be an integer"),
    ],
)
def test_what_a_target_cannot_do_is_refused(options, message):
    graph = graph_of()
    with pytest.raises(InvalidError, match=message):
        solver.solve(graph, *observe(graph), **options)


def test_an_onnx_model_is_not_written_for_a_server(tmp_path):
    text = "<ir_version: 9, opset_import: ['' : 19]> g (float[N, 64] x) => (float[N, 8] y) "
    model = onnx.parser.parse_model(text.replace("'", '"') + "{ y = MatMul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 8), "w"))
    onnx.save(model, tmp_path / "in.onnx")
    with pytest.raises(InvalidError, match=r"w4a16 is written by calibrant\.llm"):
        quantize(tmp_path / "in.onnx", tmp_path / "out.onnx", data=[normal(9, 64)], target="w4a16")
    assert not (tmp_path / "out.onnx").exists()
