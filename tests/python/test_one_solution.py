"""What the daemon answers is what gets exported, now or from a save."""

import json
import re
import subprocess

import calibrant
import calibrant.onnx
import numpy as np
import onnx
import pytest
from calibrant._native import names
from calibrant.onnx.__main__ import main
from onnx import numpy_helper
from onnx_cases import Quantized, cnn, images, make, noise, run, sentences, snr_db, transformer
from places import BIN


def rms_norm():
    return make(
        "(float[N, 32] x) => (float[N, 32] y)",
        """h = MatMul(x, u)
           squares = Pow(h, two)
           mean = ReduceMean<axes = [-1]>(squares)
           safe = Add(mean, epsilon)
           root = Sqrt(safe)
           unit = Div(h, root)
           normed = Mul(unit, gain)
           y = MatMul(normed, w)""",
        u=noise(32, 32) / 6,
        w=noise(32, 32, seed=1) / 6,
        gain=1 + noise(32) / 8,
        two=2,
        epsilon=1e-6,
    )


def uneven(n=256):
    """A norm makes its channels a hundred times apart, and the layer after it evens them out."""
    gain = np.geomspace(0.1, 10, n, dtype=np.float32)
    return make(
        f"(float[N, {n}] x) => (float[N, {n}] y)",
        """h = LayerNormalization(x, gain, offset)
           y = Gemm<transB = 1>(h, w, b)""",
        gain=gain,
        offset=noise(n) * gain,
        w=noise(n, n) / gain / 16,
        b=noise(n, seed=1),
    )


def rows(width):
    return [{"x": noise(64, width, seed=i)} for i in range(4)]


MODELS = {
    "cnn": (cnn, images(4)),
    "transformer": (transformer, sentences([6, 9, 12, 7])),
    "rms_norm": (rms_norm, rows(32)),
    "uneven": (uneven, rows(256)),
}


def weights_of(model, graph, target):
    loaded = calibrant.onnx.fold.load(model)
    wanted = calibrant.needs(graph, target=target)
    return calibrant.onnx.statistics.summarize_weights(loaded, graph, wanted)


def parameters(storage, scales, zero_points):
    """Those of a type, however they are shaped or repeated."""
    return str(storage), *(tuple(np.unique(np.float32(x))) for x in (scales, zero_points))


def types_in(path):
    """Of each DequantizeLinear, by the name of its tensor."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    found = {}
    for node in graph.node:
        if node.op_type == "DequantizeLinear":
            scales, zero_points = (constants[name] for name in node.input[1:])
            storage = zero_points.dtype.name.replace("uint", "u").replace("int", "i")
            storage = storage.replace("float8_e4m3fn", "f8E4M3FN")
            name = re.sub(r"\.(quantized|clipped|narrow).*", "", node.input[0])
            found.setdefault(name, set()).add(parameters(storage, scales, zero_points))
    return found


# Those from w4a16 on are for language models, which calibrant.llm writes.
TARGETS = names["targets"][: names["targets"].index("w4a16")]


@pytest.mark.filterwarnings("ignore:nothing was quantized", "ignore:the model misses its goal")
@pytest.mark.parametrize(
    ("kind", "target"),
    # The others have ops that an integer-only target refuses.
    [(k, t) for k in MODELS for t in TARGETS if k == "cnn" or t != "fixed-point"],
)
def test_the_daemon_a_local_solve_and_the_file_agree(tmp_path, client, kind, target):
    build, data = MODELS[kind]
    summaries = calibrant.onnx.calibrate(build(), data, run="r", target=target)
    graph = calibrant.onnx.read_graph(build())
    answer = client.run("r").solve()
    assert answer["target"] == target
    local = calibrant.solve(graph, summaries, weights_of(build(), graph, target), target=target)
    exported = Quantized(tmp_path, build(), run="r")
    for key in answer.keys() - {"steps"}:
        assert answer[key] == local[key] == exported.solution[key], key

    solved = {}
    for entry in [*answer["uses"], *({"tensor": n} | e for n, e in answer["tensors"].items())]:
        if entry["type"] and not entry.get("fused"):
            solved.setdefault(entry["tensor"], []).append(entry)
    written = types_in(exported.path)
    for name, entries in solved.items():
        if all(entry["scales"] for entry in entries):
            assert written[name] == {
                parameters(e["storage"], e["scales"], e["zero_points"]) for e in entries
            }
    assert written.keys() == solved.keys()

    client.call("save", run="r", name="kept")
    saved, again = client.call("solution", run="r", name="kept"), tmp_path / "again.onnx"
    calibrant.onnx.quantize(build(), again, solution=saved)
    assert again.read_bytes() == exported.path.read_bytes()


def test_a_spelled_out_norm_is_observed_where_the_target_needs_it(tmp_path):
    x = noise(64, 32, seed=9)
    quantized = Quantized(tmp_path, rms_norm(), rows(32), target="int8")
    assert quantized.entry("w")["type"]
    assert snr_db(run(rms_norm(), x=x), quantized(x=x)) > 20


def test_a_solve_may_name_another_target_than_its_run(tmp_path, client):
    calibrant.onnx.calibrate(cnn(), images(2), run="r", target="tensorrt")
    assert client.run("r").solve(target="int8")["target"] == "int8"
    assert Quantized(tmp_path, cnn(), run="r", target="int8").solution["target"] == "int8"
    client.run("r").add("x", (0, 1))
    assert client.run("r").solve()["target"] == "tensorrt"


def test_a_tensor_with_only_a_gain_was_not_observed():
    gain = calibrant.Summary()
    gain.add_gain(noise(4, 2))
    assert list(calibrant.solve(None, {"x": (0, 1), "y": gain})["tensors"]) == ["x"]
    graph = {"inputs": ["x"], "ops": [{"op": "Add", "inputs": ["x", "x"], "outputs": ["y"]}]}
    with pytest.raises(calibrant.UnsolvableError, match='"y": never observed'):
        calibrant.solve(graph, {"x": (0, 1), "y": gain})


def test_the_commands_pass_a_solution_with_rewrites_through_a_file(tmp_path, daemon, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(uneven(), "in.onnx")
    calibrant.onnx.calibrate("in.onnx", rows(256), run="r")
    assert calibrant.onnx.quantize("in.onnx", "a.onnx", run="r")["rewrites"]
    with open("saved.json", "w") as file:
        command = [BIN / "calibrant", "solve", "r", "--save", "kept", "--format", "json"]
        subprocess.run(command, stdout=file, check=True)
    main(["quantize", "in.onnx", "b.onnx", "--solution", "saved.json"])
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("overrides", [None, [{"match": "w4", "range": [-1, 1]}]])
def test_a_solution_from_data_gives_its_file_again_with_that_data(tmp_path, overrides):
    first, again = Quantized(tmp_path, cnn(), images(), overrides=overrides), tmp_path / "b.onnx"
    saved = json.loads(json.dumps(first.solution))
    calibrant.onnx.quantize(cnn(), again, images(), solution=saved)
    assert again.read_bytes() == first.path.read_bytes()
    with pytest.raises(calibrant.InvalidError, match='other weights: "w4"'):
        calibrant.onnx.quantize(changed(cnn(), "w4", lambda w: 2 * w), again, solution=saved)


def changed(model, name, change):
    (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))
    return model


def with_op(model, old, new):
    next(node for node in model.graph.node if node.op_type == old).op_type = new
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (transformer(), "another graph: it has no tensor"),
        (with_op(cnn(), "Add", "Sub"), "another graph: ops or shapes"),
        (changed(cnn(), "w3", lambda w: np.pad(w, [(0, 0), (0, 0), (0, 0), (0, 1)])), "or shapes"),
        (changed(cnn(), "w4", lambda w: 1.01 * w), 'other weights: "w4"'),
        (changed(cnn(), "w4", lambda w: w[::-1]), 'other weights: "w4"'),
        (changed(cnn(), "b4", lambda b: b + 1), 'other weights: "b4"'),
        (changed(cnn(), "high", lambda high: high / 2), 'other weights: "high"'),
    ],
    ids=["model", "op", "shape", "scaled", "permuted", "bias", "scalar"],
)
def test_a_solution_of_another_model_is_refused(tmp_path, model, message):
    solution = Quantized(tmp_path, cnn(), images(2), target="int8").solution
    with pytest.raises(calibrant.InvalidError, match=message):
        calibrant.onnx.quantize(model, tmp_path / "out.onnx", solution=solution)
    assert not (tmp_path / "out.onnx").exists()


def test_a_solution_that_is_not_whole_is_refused(tmp_path, client):
    calibrant.onnx.calibrate(uneven(), rows(256), run="r")
    whole, h = client.run("r").solve(), client.run("r").solve()["tensors"]["h"]
    for solution, message in [
        ([], 'key "tensors" is missing'),
        (whole | {"rewrites": []}, "needs a rewrite"),
        (whole | {"layers": [{"output": "y"}]}, 'layers: key "channel_axis" is missing'),
        (
            whole | {"tensors": whole["tensors"] | {"h": h | {"scales": [1]}}},
            '"h": its type differs',
        ),
    ]:
        with pytest.raises(calibrant.InvalidError, match=message):
            calibrant.onnx.quantize(uneven(), tmp_path / "out.onnx", solution=solution)
