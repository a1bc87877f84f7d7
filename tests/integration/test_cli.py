"""The `calibrant` command, against a real daemon and files that NumPy wrote."""

import io
import json
import os
import re
import socket
import subprocess

import numpy as np
import pytest

FAILED, USAGE, REFUSED, NOT_FOUND, UNSOLVABLE, UNAVAILABLE = range(1, 7)
COMMANDS = ["runs", "stats", "graph", "observe", "solve", "explain", "delete"]
GRAPH = {
    "inputs": ["x"],
    "outputs": ["y"],
    "tensors": {
        "x": {"range": [0, 2.55]},
        "y": {"range": [-4, 8]},
        "w": {"shape": [2, 2], "values": [1.27, 0.5, -0.3, 0.1]},
        "b": {"shape": [2], "values": [3, -1]},
    },
    "ops": [
        {
            "op": "Gemm",
            "name": "fc",
            "inputs": ["x", "w", "b"],
            "outputs": ["y"],
            "attrs": {"transB": 1},
        }
    ],
}


class Command:
    def __init__(self, bin_dir, folder, address):
        self.program = os.path.abspath(bin_dir / "calibrant")
        self.folder = folder
        self.env = {**os.environ, "CALIBRANT_ADDR": address}

    def run(self, *args, **options):
        options.setdefault("stdout", subprocess.PIPE)
        return subprocess.run(
            [self.program, *args], cwd=self.folder, env=self.env, stderr=subprocess.PIPE, **options
        )

    def __call__(self, *args, **options):
        result = self.run(*args, **options)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode()

    def fails(self, status, *args):
        result = self.run(*args)
        assert (result.returncode, result.stdout) == (status, b""), result.stderr
        return result.stderr.decode()

    def json(self, *args):
        return json.loads(self(*args, "--format", "json"))

    def rows(self, *args):
        return [re.split(r"  +", line) for line in self(*args).splitlines()]

    def file(self, name, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (self.folder / name).write_bytes(data)
        return name

    def observe(self, tensor, array, *options):
        self("observe", "r", tensor, self.file("a.npy", npy(array)), *options)


@pytest.fixture
def cli(bin_dir, tmp_path, daemon):
    return Command(bin_dir, tmp_path, daemon.address)


@pytest.fixture
def offline(bin_dir, tmp_path):
    """The command, aimed at a port that is ours and on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield Command(bin_dir, tmp_path, f"127.0.0.1:{reserved.getsockname()[1]}")


def npy(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, np.asanyarray(array), version)
    return out.getvalue()


def npy_with_header(header, values=b""):
    return b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode() + values


def npy_with_shape(shape, values=b""):
    return npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", values)


def test_help_and_version(offline):
    assert re.fullmatch(r"calibrant \d+\.\d+\.\d+\n", offline("--version"))
    for name in COMMANDS:
        assert f"\n  {name} " in offline("--help")
        assert offline(name, "--help").startswith(f"Usage: calibrant {name} ")
    assert "--axis N" in offline("help", "observe")
    assert "--axis" not in offline("solve", "-h")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "name a command"),
        ("sovle r", 'unknown command "sovle"'),
        ("runs --fromat json", "unknown option --fromat"),
        ("runs --format", "--format needs a value"),
        ("runs --format xml", "use table or json"),
        ("runs --axis 1", "no option --axis"),
        ("runs r", "takes no operands"),
        ("delete", "delete takes RUN"),
        ("quantize in.onnx out.onnx", "use `calibrant-onnx quantize`"),
        ("quantize gpt2 out --text text.txt", "or `calibrant-llm quantize`"),
        ("stats r --steps 5", "use FIRST:LAST"),
        ("stats r --steps 1:x", "use FIRST:LAST"),
        ("stats r --detail", "needs --format json"),
        ("observe r x a.npy --axis 1.5", '--axis is "1.5"'),
        ("observe r x a.npy --step -1", '--step is "-1"'),
        ("observe r x a.npy --weight=no", "--weight takes no value"),
        ("solve", "either RUN or --graph"),
        ("solve r --graph g.json", "either RUN or --graph"),
        ("solve --graph g.json --steps 1:2", "--steps needs a run"),
    ],
)
def test_wrong_usage_is_named(offline, line, message):
    assert message in offline.fails(USAGE, *line.split())


def test_an_absent_daemon_is_reported_with_its_address(offline):
    address, array = offline.env["CALIBRANT_ADDR"], offline.file("a.npy", npy([1.0]))
    assert address in offline.fails(UNAVAILABLE, "runs")
    assert address in offline.fails(UNAVAILABLE, "observe", "r", "x", array)


def test_addr_beats_the_variable(offline, daemon):
    assert offline.json("--addr", daemon.address, "runs") == {"runs": []}


def test_files_that_fail_are_named(offline):
    assert "absent.npy: No such file" in offline.fails(FAILED, "observe", "r", "x", "absent.npy")
    assert "Is a directory" in offline.fails(FAILED, "graph", "r", ".")
    broken = offline.file("g.json", b'{"ops":\n [,]}')
    assert "g.json: line 2" in offline.fails(REFUSED, "graph", "r", broken)
    with open("/dev/full", "w") as full:
        assert offline.run("--help", stdout=full).returncode == FAILED


def test_a_run_from_observation_to_deletion(cli):
    cli.observe("x", [0.0, 2.55, np.nan, np.inf], "--step", "7")
    heading, row = cli.rows("runs")
    assert heading[:5] == ["RUN", "TENSORS", "STEPS", "BATCHES", "GRAPH"]
    assert row[:5] == ["r", "1", "7:7", "1", "no"]
    assert " ".join(cli.rows("stats", "r")[1]) == "x 0 2.55 1 2 1 1 0 0 no 7:7"

    assert cli("delete", "r") == ""
    assert cli.json("runs") == {"runs": []}
    for name in ["stats", "solve"]:
        assert '"r"' in cli.fails(NOT_FOUND, name, "r")


def test_stats_selects_tensors_and_steps(cli):
    cli.observe("x", [-9.0], "--step", "0")
    cli.observe("x", [1.0], "--step", "1000")
    cli.observe("y", [5.0], "--step", "1000")
    assert cli.json("stats", "r")["tensors"]["x"]["min"] == -9
    late = cli.json("stats", "r", "x", "--steps", "900:")["tensors"]
    assert {name: tensor["min"] for name, tensor in late.items()} == {"x": 1}


def test_a_later_weight_replaces(cli):
    cli.observe("w", [-9.0, 9.0], "--weight", "--step", "1")
    cli.observe("w", [-1.0, 2.0], "--weight", "--step", "2")
    w = cli.json("stats", "r")["tensors"]["w"]
    assert (w["min"], w["max"], w["weight"]) == (-1, 2, True)


def test_every_form_of_an_array_gives_the_same_summary(cli):
    array = np.random.default_rng(1).normal(size=(3, 4, 5)).astype(np.float16)
    forms = {
        f"{dtype}{order}": npy(array.astype(dtype, order=order))
        for dtype in ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]
        for order in "CF"
    }
    forms |= {f"version {major}": npy(array, (major, 0)) for major in (2, 3)}
    forms["unaligned Python 2"] = npy_with_shape("(3L, 4L, 5L)", array.astype("<f4").tobytes())
    for name, data in forms.items():
        cli("observe", "r", name, "-", "--axis", "-2", input=data)

    tensors = cli.json("stats", "r", "--detail")["tensors"]
    first = tensors["<f4C"]
    assert tensors == dict.fromkeys(forms, first)
    assert (first["min"], first["max"]) == (array.min(), array.max())
    assert (first["count"], first["channels"]) == (60, 4)
    assert first["slices"]


def test_scalars_and_empty_arrays_count(cli):
    cli.observe("scalar", np.float32(1.5))
    cli.observe("empty", np.zeros((0, 3)))
    tensors = cli.json("stats", "r")["tensors"]
    assert (tensors["scalar"]["max"], tensors["scalar"]["count"]) == (1.5, 1)
    assert (tensors["empty"]["max"], tensors["empty"]["batches"]) == (None, 1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a .npy file"),
        (b"1.0, 2.0\n", "not a .npy file"),
        (b"PK\3\4", "zip archive"),
        (b"\x93NUMPY\4\0\0\0\0\0", "version is 4.0"),
        (npy([1.0])[:40], "cut short within its header"),
        (npy([1.0])[:-1], "needs 8 bytes, and the file has 7"),
        (npy([1.0]) * 2, "several arrays"),
        (npy(np.array([1], "<i4")), "dtype is '<i4'"),
        (npy(np.array([None])), "dtype is '|O'"),
        (npy(np.zeros(1, [("a", "f4")])), "named fields"),
        (npy_with_shape("(-1,)"), "sizes in the shape"),
        (npy_with_shape(f"({2**64},)"), "sizes in the shape"),
        (npy_with_shape(f"({2**32}, {2**32})"), "too large"),
        (npy_with_shape((1,) * 33), "over 32 axes"),
        (npy_with_shape("(), 'shape': ()"), "once each"),
        (npy_with_header("{'descr': '<f4'}"), "once each"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_array_is_refused(offline, data, message):
    error = offline.fails(REFUSED, "observe", "r", "x", offline.file("a.npy", data))
    assert error.startswith("calibrant: a.npy: ")
    assert message in error


def test_a_refused_observation_fails_the_command(cli):
    cli.observe("x", np.ones((2, 3)), "--axis", "1")
    wider = cli.file("b.npy", npy(np.ones((2, 4))))
    assert "axis" in cli.fails(REFUSED, "observe", "r", "x", wider, "--axis", "2")
    assert '"x"' in cli.fails(REFUSED, "observe", "r", "x", wider, "--axis", "1")
    assert cli.json("stats", "r")["tensors"]["x"]["batches"] == 1


def test_a_graph_solves_alike_with_and_without_a_daemon(cli, offline):
    graph = cli.file("g.json", GRAPH)
    cli("graph", "r", graph)
    alone = offline.json("solve", "--graph", graph, "--method", "minmax")
    served = cli.json("solve", "r", "--method", "minmax")
    assert (alone["tensors"], alone["uses"]) == (served["tensors"], served["uses"])
    assert alone["tensors"]["x"]["scales"] == pytest.approx([0.01])
    assert alone["tensors"]["x"]["zero_points"] == [-128]
    assert ["x", "per-layer", alone["tensors"]["x"]["type"]] in cli.rows("solve", "r")


def test_a_graph_saved_on_windows_gives_the_same_types(offline):
    saved = b"\xef\xbb\xbf" + json.dumps(GRAPH, indent=2).replace("\n", "\r\n").encode()
    clean = offline("solve", "--graph", offline.file("clean.json", GRAPH))
    assert offline("solve", "--graph", offline.file("saved.json", saved)) == clean


def test_the_table_shortens_a_long_type(cli):
    cli.observe("w", np.arange(1.0, 101).reshape(50, 2), "--weight", "--axis", "0")
    assert re.search(r"\{[^,]+,[^,]+, \.\.\. 48 more\}>", cli("solve", "r"))
    assert len(cli.json("solve", "r")["tensors"]["w"]["scales"]) == 50


def test_the_table_lists_ops_left_in_float(offline):
    graph = {
        **GRAPH,
        "outputs": ["z"],
        "tensors": {**GRAPH["tensors"], "z": {"range": [0, 1]}},
        "ops": [*GRAPH["ops"], {"op": "Mystery", "inputs": ["y"], "outputs": ["z"]}],
    }
    rows = offline.rows("solve", "--graph", offline.file("g.json", graph))
    assert rows[-5:-3] == [["Ops left in float:"], ["OP", "KIND", "REASON"]]
    assert rows[-3][:2] == ["z", "Mystery"]


def test_a_failed_solve_lists_every_tensor_at_fault(cli, offline):
    names = [f"block{i}.attention.output" for i in range(200)]
    graph = {
        "inputs": names[:1],
        "outputs": names[-1:],
        "tensors": {name: {} for name in names},
        "ops": [
            {"op": "Add", "name": f"add{i}", "inputs": [names[i]] * 2, "outputs": [names[i + 1]]}
            for i in range(199)
        ],
    }
    cli("graph", "r", cli.file("g.json", graph))
    for error in [
        cli.fails(UNSOLVABLE, "solve", "r"),
        offline.fails(UNSOLVABLE, "solve", "--graph", "g.json"),
    ]:
        assert sorted(re.findall(r'tensor "(.+?)": ', error)) == sorted(names)


def test_names_cannot_drive_the_terminal(cli, daemon):
    name = "é\x1b[2J\n\x9b\u202e\U000e0041"
    daemon.rpc("observe", run=name, ranges={name: [0.0, 1.0]})
    shown = r"é\u001b[2J\u000a\u009b\u202e\udb40\udc41"
    for args in [("runs",), ("stats", name), ("solve", name)]:
        assert cli.rows(*args)[1][0] == shown
        assert cli(*args, "--format", "json").strip().isprintable()
    assert list(cli.json("stats", name)["tensors"]) == [name]
    assert shown in cli.fails(NOT_FOUND, "stats", name + "2")
