"""A client made from docs/protocol.md, with only msgpack and a socket.

It shares no code with the other tests, so it fails when the daemon and the page part ways.
"""

import math
import re
import socket
import struct
import subprocess
import sys
from collections import Counter
from pathlib import Path

import msgpack
import pytest

PAGE = Path(__file__).parents[2] / "docs" / "protocol.md"

GRAPH = {
    "inputs": ["x"],
    "outputs": ["y"],
    "tensors": {
        "w": {"shape": [2, 2], "weight": True},
        "b": {"shape": [2], "values": [3, -1]},
    },
    "ops": [{"op": "Gemm", "inputs": ["x", "w", "b"], "outputs": ["y"], "attrs": {"transB": 1}}],
}


class Link:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=30)
        self.replies = msgpack.Unpacker()
        self.sent = self.answered = 0

    def send(self, method, /, **params):
        self.sent += 1
        self.socket.sendall(msgpack.packb([0, self.sent, method, [params]]))

    def receive(self):
        while (reply := next(self.replies, None)) is None:
            data = self.socket.recv(65536)
            assert data, "the daemon hung up"
            self.replies.feed(data)
        self.answered += 1
        assert reply[:2] == [1, self.answered]
        return reply[2], reply[3]

    def call(self, method, /, **params):
        self.send(method, **params)
        error, result = self.receive()
        assert error is None
        return result

    def refusal(self, method, /, **params):
        self.send(method, **params)
        error, result = self.receive()
        assert result is None
        return error["code"]


@pytest.fixture
def connect(daemon):
    links = []

    def open_link():
        links.append(Link(daemon.address))
        return links[-1]

    yield open_link
    for link in links:
        link.socket.close()


def floats(values):
    return struct.pack(f"<{len(values)}f", *values)


def counts(values):
    return b"\x02" + struct.pack(f"<{len(values)}H", *values)


def numbers(column, kind):
    if not isinstance(column, bytes):
        return column
    if kind is counts:
        code, column = {1: "B", 2: "H", 4: "I", 8: "Q"}[column[0]], column[1:]
    else:
        code = "f"
    return [value for (value,) in struct.iter_unpack(f"<{code}", column)]


def bins(magnitudes, column):
    seen = Counter(int.from_bytes(floats([value]), "little") >> 18 for value in magnitudes)
    span = range(min(seen), max(seen) + 1)
    return {"first": span[0], "counts": column([seen[index] for index in span])}


def summarize(rows, float_column=list, count_column=list):
    """The summary of a matrix, with a slice for each row."""
    values = [value for row in rows for value in row]
    finite = [value for value in values if math.isfinite(value)]
    rows = [[value for value in row if math.isfinite(value)] for row in rows]
    return {
        "min": min(finite),
        "max": max(finite),
        "count": len(finite),
        "nan": sum(map(math.isnan, values)),
        "pos_inf": values.count(math.inf),
        "neg_inf": values.count(-math.inf),
        "slices": {
            "axis": 0,
            "min": float_column([min(row, default=math.inf) for row in rows]),
            "max": float_column([max(row, default=-math.inf) for row in rows]),
        },
        "histogram": {
            "zeros": finite.count(0),
            "positive": bins([value for value in finite if value > 0], count_column),
            "negative": bins([-value for value in finite if value < 0], count_column),
        },
    }


def test_the_example_prints_what_its_comment_says(daemon):
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    host, port = daemon.address.rsplit(":", 1)
    default = '("127.0.0.1", 7341)'
    assert default in example
    script = example.replace(default, repr((host, int(port))))
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed == example.rsplit("# ", 1)[1]


def test_a_resent_pipeline_counts_once(connect):
    batches = [
        {"run": "r", "writer": "9f3c", "seq": seq, "step": seq, "ranges": {"x": [-seq, seq / 2]}}
        for seq in range(1, 7)
    ]
    link = connect()
    for batch in batches[:4]:
        link.send("observe", **batch)
    assert [link.receive() for _ in range(2)] == [(None, {"status": "stored"})] * 2
    link.socket.close()

    link = connect()
    for batch in batches[1:]:
        link.send("observe", **batch)
    link.send("stats", run="r")
    statuses = [link.receive()[1]["status"] for _ in batches[1:]]
    assert statuses[0] == "repeat"
    assert statuses[3:] == ["stored", "stored"]
    x = link.receive()[1]["tensors"]["x"]
    assert (x["min"], x["max"], x["batches"]) == (-6, 3, 6)


def test_refusals_are_those_of_the_table(connect):
    link = connect()
    good = {"run": "r", "writer": "w", "ranges": {"x": [0, 1]}}
    bad = {**good, "ranges": {"x": [1, 0]}}
    assert link.call("observe", seq=1, **good) == {"status": "stored"}
    assert link.refusal("observe", seq=3, **good) == "sequence"
    assert link.refusal("observe", seq=2, **bad) == "invalid"
    assert link.refusal("observe", seq=2, **bad) == "invalid"
    assert link.call("observe", seq=3, **good) == {"status": "stored"}
    assert link.refusal("observe", seq=1, step=5, **good) == "conflict"
    assert link.call("stats", run="r")["tensors"]["x"]["batches"] == 2


@pytest.mark.parametrize("columns", [(list, list), (floats, counts)], ids=["arrays", "bin"])
def test_slices_and_a_histogram_come_back_as_sent(connect, columns):
    rows = [[0.0, 1.5, -0.25], [math.nan, math.inf, -math.inf], [3.0, 1.5, -0.5]]
    link = connect()
    link.call("observe", run="r", summaries={"x": summarize(rows, *columns)})
    x = link.call("stats", run="r", tensors=["x"], detail=True)["tensors"]["x"]
    for key in ("min", "max"):
        x["slices"][key] = numbers(x["slices"][key], floats)
    for side in (x["histogram"]["positive"], x["histogram"]["negative"]):
        side["counts"] = numbers(side["counts"], counts)
    expected = summarize(rows)
    assert {key: x[key] for key in expected} == expected
    assert (x["batches"], x["channels"], x["weight"]) == (1, 3, False)


def test_the_simple_and_packed_forms_solve_alike(connect):
    weight = summarize([[1.27, 0.5], [-0.635, 0.1]])
    link = connect()
    link.call("declare", first=0, names=["x", "w"])
    link.call("declare", first=2, names=["y"])
    for step in range(3):
        ranges = {"x": [0, 2.55], "y": [-4, 8]}
        link.call("observe", run="simple", step=step, ranges=ranges, weights={"w": weight})
        packed = {
            "steps": [step, step],
            "ids": counts([0, 2]),
            "min": floats([0, -4]),
            "max": floats([2.55, 8]),
            "rows": [[1, weight, step]],
        }
        link.call("observe", run="packed", packed=packed)
    for run in ("simple", "packed"):
        assert link.call("graph", run=run, graph=GRAPH) is None

    assert link.call("stats", run="packed") == link.call("stats", run="simple")
    solution = link.call("solve", run="packed", method="minmax")
    assert solution["tensors"] == link.call("solve", run="simple", method="minmax")["tensors"]
    tensors = solution["tensors"]
    assert tensors["x"]["type"] == "!quant.uniform<i8:f32, 1.000000e-02:-128>"
    assert tensors["y"]["zero_points"] == [-43]
    assert tensors["w"]["scales"] == pytest.approx([0.01, 0.005])
    assert tensors["b"]["scales"] == pytest.approx([1e-4, 5e-5])
    assert connect().refusal("observe", run="packed", packed=packed) == "sequence"
