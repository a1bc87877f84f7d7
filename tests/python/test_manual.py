"""The manual's examples, run as typed, with the files, runs and variables that they speak of."""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys

import calibrant
import numpy as np
import onnx
import pytest
import torch
from manual import EXAMPLES, code_with, examples_in
from places import BIN, BUILD
from wire import Daemon

GRAPH = json.loads(code_with("graph", '"ops"'))
X = np.float32([[0, 1], [2, 2.55]])

# Lines that install, run tests, or need a machine or a cluster that is set up for them.
NOT_HERE = re.compile(
    r"^(\./|tests/|\. |(cmake|sudo|pip|python3 -m venv|biome|docker|helm|kubectl|calibrantd) ).*\n",
    re.MULTILINE,
)
OTHER_MACHINES = "systemctl ", "CALIBRANT_LISTEN=", "postgresql://", "node1:7341"
# Pages whose commands are benchmarks, or have tests of their own.
APART = "accuracy", "architecture", "llm", "performance", "security", "team-daemon", "tutorial"


def bash(code, **options):
    command = ["bash", "-euo", "pipefail", "-c", code]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def output_of(code):
    done = bash(code)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.fixture(autouse=True)
def desk(daemon, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}:{tmp_path}", prepend=os.pathsep)
    monkeypatch.setenv("TOKEN", "any")
    monkeypatch.setenv("no_proxy", "*")
    command = tmp_path / "calibrant-onnx"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m calibrant.onnx "$@"\n')
    command.chmod(0o755)

    for name in "GRAPH.json", "model.json":
        (tmp_path / name).write_text(json.dumps(GRAPH))
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {y = MatMul(x, w)}
    """)
    onnx.save(model, "in.onnx")
    for name in "values", "weights", "batches/0", "others/0":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(name, X)
    for name in "RUN", "r", "resnet":
        with client.run(name, attempt="ID") as run:
            run.observe("TENSOR", X)


def runnable_here(example):
    code = NOT_HERE.sub("", example.code.replace("\\\n", ""))
    is_apart = example.page in APART or any(word in code for word in OTHER_MACHINES)
    return "" if is_apart else code


@pytest.mark.parametrize("example", list(filter(runnable_here, examples_in("sh"))), ids=str)
def test_commands_succeed(example, daemon, tmp_path):
    other = Daemon(BIN / "calibrantd", tmp_path / "other.db").start()
    code = runnable_here(example).replace("curl ", "curl --fail ")
    code = code.replace("localhost:7342", daemon.http_address).replace("other:7341", other.address)
    if "old:7341" in code:
        code = f"export CALIBRANT_ADDR={other.address}\n" + code.replace("old:7341", daemon.address)
    try:
        assert not re.search(r":734[12]", re.sub("#.*", "", code))
        output_of(code)
    finally:
        other.stop()


@pytest.mark.parametrize(
    "example", [one for one in examples_in("console") if one.page != "operations"], ids=str
)
def test_sessions_print_what_is_shown(example):
    for command, shown in re.findall(r"\$ (.*)\n((?:[^$].*\n)*)", example.code):
        assert bash(command).stdout == shown


def test_the_secured_daemon_admits_its_client_and_logs_as_shown(tmp_path):
    def on_loopback(code):
        return code.replace("calibrant.example.org", "localhost")

    serve = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", code_with("team-daemon", "openssl"))
    serve = on_loopback(serve).replace("\ncalibrantd", "\nexec calibrantd --db secured.db")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-ec", serve], **pipes) as daemon:
        try:
            port = re.fullmatch(r"listening on 127.0.0.1:(\d+)\n", daemon.stdout.readline())[1]
            trainer, alice = (line.split()[-1] for line in output_of("cat tokens").splitlines())
            call = on_loopback(code_with("team-daemon", "calibrant runs")).replace("7341", port)
            output_of(call.replace("...", alice))
            assert bash(call.replace("...", trainer) + "calibrant delete r").returncode == 7
        finally:
            daemon.terminate()
        (logged,) = [line for line in daemon.stderr if '"refused"' in line]
    shown = json.loads(code_with("operations", '"refused"'))
    assert list(json.loads(logged)) == list(shown)
    assert json.loads(logged)["error"] == shown["error"].replace('"ci"', '"trainers"')


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        model(torch.randn(8, 2)).square().mean().backward()
        optimizer.step()


class Classifier(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    def forward(self, x, labels=None):
        logits = super().forward(x)
        loss = {} if labels is None else {"loss": torch.nn.functional.cross_entropy(logits, labels)}
        return loss | {"logits": logits}


def names_for(page):
    """What a page's examples take from the reader's own program."""
    if page in ("torch", "watch-training"):
        model, inputs = torch.nn.Linear(2, 2), torch.randn(8, 2)
        job = {"model": model, "example_inputs": inputs, "train": train}
        job |= {"classifier": Classifier(), "dataset": [{"x": x, "labels": 1} for x in inputs] * 10}
        return job | {"evaluate": lambda quantized: quantized(inputs)}
    other = calibrant.Summary()
    other.add(X)
    graph = GRAPH | {"tensors": GRAPH["tensors"] | {"w": {"shape": [2, 2], "weight": True}}}
    arrays = {"array": X, "weight": X, "other": other, "x": other, "graph": graph}
    return arrays | {"feeds": [{"x": X}], "batches": [X], "other_feeds": [{"x": X / 2}]}


# Other tests run the examples of the protocol, of language models and of the edge runtimes.
@pytest.mark.parametrize(
    "page",
    sorted({one.page for one in examples_in("python")} - {"llm", "protocol", "pt2e", "tutorial"}),
)
def test_python_prints_what_its_last_comment_says(page, capsys):
    names, watchers = names_for(page), set()
    for example in examples_in("python", "pycon"):
        if example.page == page and example.language == "pycon":
            session = doctest.DocTestParser().get_doctest(example.code, names, page, None, 0)
            assert not doctest.DocTestRunner().run(session).failed
        elif example.page == page:
            exec(example.code, names)
            printed = capsys.readouterr().out
            if shown := re.search(r"^# (.*\n)\Z", example.code, re.MULTILINE):
                assert doctest.OutputChecker().check_output(shown[1], printed, doctest.ELLIPSIS)
        watchers.add(names.get("watcher"))
    for watcher in watchers - {None}:
        watcher.close()
        assert "QuantizeLinear" in {node.op_type for node in onnx.load("int8.onnx").graph.node}


def without_figures(text):
    return [" ".join(re.sub(r"\d[\d.]*", "0", line).split()) for line in text.splitlines()]


def test_the_tutorial_prints_what_it_shows_and_ends_with_a_good_model(capsys):
    printed = ""
    for example in (one for one in EXAMPLES if one.page == "tutorial"):
        if example.language == "python":
            exec(example.code, {})
            printed = "".join(capsys.readouterr())
        elif example.language == "sh":
            printed = output_of(NOT_HERE.sub("", example.code))
        else:
            assert {*without_figures(example.code)} - {"..."} <= {*without_figures(printed)}
    exact, quantized = map(float, re.findall(r"([\d.]+)% right", printed))
    assert quantized > exact - 1 > 85
    assert float(re.search(r"([\d.]+) dB measured", printed)[1]) > 40


# By page: what stands before and after a fragment, and what the program prints.
C_PROGRAMS = {
    "library": (None, None, "!quant.uniform<i8:f32, 1.000000e-02:-128>\n"),
    "summaries": (
        "float values[] = {1, 2, 3, 4}; int rows = 2, columns = 2;",
        "",
        "column 0 reaches 3\n",
    ),
    "types": ("", 'printf("%d %d", stored[0][2], stored[1][2]);', "6 12"),
}


@pytest.mark.parametrize("example", examples_in("c"), ids=str)
def test_c_compiles_cleanly_and_runs(example, tmp_path):
    before, after, shown = C_PROGRAMS[example.page]
    code = example.code
    if before is not None:
        headers = "".join(f"#include <{name}.h>\n" for name in ("calibrant", "stdio", "string"))
        code = f"{headers}int main(void) {{ {before} {code} {after} }}\n"
    (tmp_path / "example.c").write_text(code)
    paths = f"-I{BUILD}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib"
    strict = "-std=c11 -Wall -Wextra -Wpedantic -Werror"
    assert output_of(f"cc {strict} example.c {shlex.join(paths)} -lcalibrant && ./a.out") == shown


def test_the_overrides_and_the_target_take_effect(tmp_path):
    ops = [
        {"op": "Swish", "inputs": ["image"], "outputs": ["decoder.0.in"]},
        {"op": "Mul", "inputs": ["expert1.in", "expert2.in"], "outputs": ["decoder.0.out"]},
        {"op": "Softmax", "inputs": ["decoder.0.out"], "outputs": ["y"]},
    ]
    seen = "image", "decoder.0.in", "decoder.0.out", "expert1.in", "y"
    tensors = {name: {"range": [0, 1]} for name in seen} | {"expert2.in": {}}
    inputs = ["image", "expert1.in", "expert2.in"]
    (tmp_path / "g.json").write_text(json.dumps({"inputs": inputs, "tensors": tensors, "ops": ops}))
    (tmp_path / "o.json").write_text(code_with("overrides", '"range_of"'))
    (tmp_path / "npu.json").write_text(code_with("targets", '"npu"'))
    command = "calibrant solve --graph g.json --overrides o.json --target npu.json --format json"
    solved = json.loads(output_of(command))["tensors"]
    assert solved["image"]["scales"] == pytest.approx([0.00392157])
    assert solved["decoder.0.in"]["zero_points"] == [-119]
    assert solved["decoder.0.out"]["storage"] == "i16"
    assert solved["expert2.in"]["type"] == solved["expert1.in"]["type"] is not None
    assert solved["y"]["type"] is None


def test_the_explanation_is_a_real_one():
    graph = {
        "tensors": {"a": {"range": [0, 1]}, "b": {"range": [0, 25.5]}},
        "ops": [{"op": "Concat", "name": "cat", "inputs": ["a", "b"], "outputs": ["y"]}],
    }
    shown = code_with("solver", '"a" is').splitlines()
    assert calibrant.explain("a", graph)["explanation"] == shown
