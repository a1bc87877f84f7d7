"""The solver on random graphs, its exports in the real tools, and its options on the command."""

import json
import shutil
import subprocess
import xml.etree.ElementTree as ET

import pytest
from random_graphs import random_graph, shuffled
from target_rules import TARGETS, Checker
from wire import RpcError

MLIR_OPT = shutil.which("mlir-opt-22") or "mlir-opt"
SEEDS = range(120)
TIE = {
    "tensors": {"a": {"range": [0, 1]}, "b": {"range": [0, 25.5]}},
    "ops": [{"op": "Concat", "name": "cat", "inputs": ["b", "a"], "outputs": ["y"]}],
}
ODD_NAME = 'é"];\\N &amp; <b>\n\x1b[2J'
ODD = {
    "tensors": {ODD_NAME: {"range": [0, 1]}},
    "ops": [{"op": ODD_NAME, "name": ODD_NAME, "inputs": [ODD_NAME], "outputs": ["y"]}],
    "overrides": [{"match": ODD_NAME, "type": "!quant.any<i8:f32>"}],
}


@pytest.fixture
def calibrant(bin_dir, tmp_path):
    """Runs a subcommand on a graph with no daemon. Keyword arguments become JSON files."""

    def run(graph, *args, status=0, **files):
        for name, value in {"graph": graph, **files}.items():
            data = value if isinstance(value, bytes) else json.dumps(value).encode()
            (tmp_path / f"{name}.json").write_bytes(data)
            args += (f"--{name}", tmp_path / f"{name}.json")
        done = subprocess.run([bin_dir / "calibrant", *args], capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


def solve(client, graph, **options):
    client.rpc("graph", run="r", graph=graph)
    try:
        return client.rpc("solve", run="r", **options)
    except RpcError as error:
        assert error.faults, error.message
        return [fault["cause"] for fault in error.faults]


@pytest.mark.parametrize("target", TARGETS)
def test_random_graphs_obey_their_target_in_any_order(client, target):
    solved = 0
    for seed in SEEDS:
        graph = random_graph(seed)
        if target == "fixed-point":
            lacking = {op["op"] for op in graph["ops"]} & {"Frob", "LayerNormalization"}
            graph["overrides"] += [{"op": kind, "type": "float"} for kind in sorted(lacking)]
        answer = solve(client, graph, target=target, method="minmax")
        assert solve(client, shuffled(graph, seed), target=target, method="minmax") == answer, seed
        if isinstance(answer, dict):
            Checker(graph, answer).check()
            solved += 1
        else:
            assert all("fixes it at" in cause or "integer-only" in cause for cause in answer), seed
    assert solved > 0.75 * len(SEEDS)


def test_mlir_verifies_the_modules(client):
    blocks = {
        "inputs": ["x"],
        "tensors": {"w": {"shape": [2, 64], "values": list(range(128))}, "n": {"dtype": "i32"}},
        "ops": [
            {"op": "Transpose", "inputs": ["w"], "outputs": ["t"]},
            {"op": "MatMul", "inputs": ["x", "t"], "outputs": ["y"]},
            {"op": "TopK", "inputs": ["y", "", "n"], "outputs": ["top", "", "at"]},
        ],
    }
    cases = [(ODD, "int8"), (blocks, "int4-weights")]
    cases += [(random_graph(seed), target) for seed in range(6) for target in TARGETS]
    answers = [solve(client, graph, target=target, format="mlir") for graph, target in cases]
    assert "{0:1, 1:32}" in answers[1] and "{0:32, 1:1}" in answers[1]
    modules = "// -----\n".join(answer for answer in answers if isinstance(answer, str))
    command = [MLIR_OPT, "--split-input-file"]
    done = subprocess.run(command, input=modules, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("quant.qcast") == modules.count("quant.dcast") > 300


def drawn_texts(dot):
    svg = subprocess.run(["dot", "-Tsvg"], input=dot.encode(), capture_output=True, check=True)
    return [node.text for node in ET.fromstring(svg.stdout).findall(".//{*}text")]


def test_graphviz_draws_ranges_salience_and_types(calibrant):
    texts = drawn_texts(calibrant(TIE, "solve", "--format", "dot"))
    assert {"[0, 25.5]", "(ties)", "salience: default, 26.0 dB"} <= set(texts)
    assert texts.count("!quant.uniform<i8:f32, 1.000000e-01:-128>") == 3


def test_a_drawing_has_no_negative_zero(client):
    for seed in 1000, 1014:  # each has a bias that rounds to 0
        client.rpc("graph", run="r", graph=random_graph(seed))
        dot = client.rpc("solve", run="r", target="onnxruntime", format="dot")
        assert " 0.0 dB" in dot and "-0.0 dB" not in dot


def test_names_stay_text(calibrant):
    texts = drawn_texts(calibrant(ODD, "solve", "--format", "dot"))
    assert texts.count('é"];\\N &amp; <b>\\x0a\\x1b[2J') == 3
    assert "\x1b" not in calibrant(ODD, "solve", "--format", "mlir")
    assert "\x1b" not in calibrant(ODD, "explain", ODD_NAME)


def test_explain_prints_a_sentence_a_line(calibrant):
    assert "It uses 11 of 256 codes." in calibrant(TIE, "explain", "a").splitlines()
    assert json.loads(calibrant(TIE, "explain", "a", "--format", "json"))["scales"] == [0.1]
    assert 'no tensor "z"' in calibrant(TIE, "explain", "z", status=4)


def test_the_table_ranks_by_damage(calibrant):
    graph = {"tensors": {"a": {"range": [0, 25.5]}, "b": {"range": [0, 1]}}, "ops": TIE["ops"]}
    rows = [line.split() for line in calibrant(graph, "solve", "--sort", "damage").splitlines()]
    assert [row[:2] for row in rows[1:3]] == [["b", "26.0"], ["a", "54.2"]]


def test_the_table_counts_values_that_are_not_finite(calibrant):
    graph = {"tensors": {"a": {"values": [1, "nan", "nan", "-inf"]}, "b": {"values": [1]}}}
    assert calibrant(graph, "solve").splitlines()[-1].split() == ["a", "2", "-", "1"]
    assert "not finite" not in calibrant(TIE, "solve")


def test_options_reach_the_solver(calibrant):
    assert "<i16:" in calibrant(TIE, "solve", "--floor-db", "30")
    pins = [{"match": n, "type": f"!quant.uniform<i8:f32, 0.{i + 1}>"} for i, n in enumerate("ab")]
    assert "another type" in calibrant(TIE, "solve", overrides=pins)
    assert 'Concat "cat"' in calibrant(TIE, "solve", "--no-requantize", overrides=pins, status=5)
    assert "use a number" in calibrant(TIE, "solve", "--floor-db", "high", status=2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_as_editors_save_them(calibrant, encoding):
    graph = {"tensors": {"entrée": {"range": [0, 1]}}}
    target = {"name": "accélérateur", "activations": [{"storage": "u4"}]}
    clean = calibrant(graph, "solve", "--format", "json", target=target)

    def saved(value):
        text = json.dumps(value, indent=1, ensure_ascii=False)
        return (text.replace("\n", "\r\n") + "\r\n").encode(encoding)

    if encoding.startswith("utf-8"):
        assert calibrant(saved(graph), "solve", "--format", "json", target=saved(target)) == clean
    else:
        assert "UTF-8" in calibrant(saved(graph), "solve", status=3)
        assert "target.json" in calibrant(graph, "solve", target=saved(target), status=3)


def test_accents_in_another_form_are_named_as_a_cause(calibrant):
    graph = {"tensors": {"entr\u00e9e": {"range": [0, 1]}}}
    overrides = [{"match": "entre\u0301e", "type": "float"}]
    assert "NFC or NFD" in calibrant(graph, "solve", overrides=overrides, status=3)


def test_a_misspelt_key_is_named(calibrant):
    message = calibrant(TIE, "solve", target={"base": "int8", "flor_db": 20}, status=3)
    assert 'unknown key "flor_db"' in message and "floor_db" in message
