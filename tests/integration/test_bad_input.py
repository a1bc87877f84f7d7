"""Bad input gets an error that names the place and the cause, and disturbs nothing."""

import math
import socket
import struct

import msgpack
import pytest
from wire import RpcError


def summary(**fields):
    return {"run": "r", "summaries": {"x": fields}}


def packed(**fields):
    return {"run": "r", "packed": fields}


ONE = struct.unpack("<I", struct.pack("<f", 1))[0] >> 18
ONE_FLOAT, TWO_FLOAT = struct.pack("<f", 1), struct.pack("<f", 2)

BAD_BATCHES = [
    ({"ranges": {}}, 'key "run" is missing'),
    ({"run": 7}, "run: expected a string, found 7"),
    ({"run": ""}, "run: a name cannot be empty"),
    ({"run": "a\0b"}, "run: text holds a NUL at byte 1"),
    ({"run": "r" * 1025}, "a name has 1025 bytes; the limit is 1024"),
    ({"run": "r", "rnages": {}}, 'unknown key "rnages"; the keys here are run,'),
    ({"run": "r", "step": -1}, "step: expected an integer from 0"),
    ({"run": "r", "ranges": [1, 2]}, "ranges: expected a map, found an array of 2"),
    (
        {"run": "r", "ranges": {"ok": [0, 1], "x": [2, 1]}},
        'tensor "x": min 2 is greater than max 1',
    ),
    ({"run": "r", "ranges": {"x": [math.nan, 1]}}, 'tensor "x": range [nan, 1] holds NaN'),
    ({"run": "r", "ranges": {"x": [0, 1e39]}}, "is not finite in float32"),
    ({"run": "r", "ranges": {"x": [0, "1"]}}, 'tensor "x": expected a number, found a string'),
    ({"run": "r", "ranges": {"x": [0]}}, "expected [min, max], found an array of 1"),
    ({"run": "r", "writer": "w"}, "give both writer and seq"),
    ({"run": "r", "writer": "w", "seq": 0}, "seq: expected an integer from 1, found 0"),
    ({"run": "r", "rank": 0, "ranks": 2}, "ranks need an attempt id"),
    ({"run": "r", "attempt": "a", "rank": 2, "ranks": 2}, "rank is 2 of 2 ranks"),
    ({"run": "r", "attempt": "a", "ranks": 2}, 'key "rank" is missing'),
    (summary(min=0), "give both min and max"),
    (summary(count=3), "count is 3, but min and max are missing"),
    (summary(min=0, max=1, count=2**63), "count: expected an integer from 0 to 2^63 - 1"),
    (summary(min=0, max=9, slices={"axis": 0, "min": [0], "max": [1]}), "the slices span [0, 1]"),
    (
        summary(min=0, max=1, slices={"axis": 0, "min": [0], "max": [1, 1]}),
        "max: expected 1 entries",
    ),
    (summary(min=0, max=0, count=2, histogram={"zeros": 1}), "holds 1 values, and count is 2"),
    (
        summary(min=1, max=9, count=1, histogram={"positive": {"first": ONE, "counts": [1]}}),
        "outermost bins are not those of the range [1, 9]",
    ),
    (summary(histogram={"positive": {"first": 8160, "counts": [1]}}), "go past the last, 8159"),
    (packed(ids=[0], min=TWO_FLOAT, max=ONE_FLOAT), 'tensor "x": min 2 is greater than max 1'),
    (packed(ids=[0], min=ONE_FLOAT, max=b"abc"), "max: expected an array of numbers, or whole"),
    (packed(ids=b"\x03abc"), "ids: bin must hold a width of 1, 2, 4 or 8"),
    (packed(ids=[1], min=[0], max=[1]), "tensor id 1 has not been declared"),
    (packed(steps=[0, None]), "steps: the last step is missing"),
    (packed(steps=[1, 1], rows=[[0, [0, 1], 2]]), "step is not among the batch's steps"),
]


def test_bad_batches_store_nothing(client):
    client.rpc("declare", first=0, names=["x"])
    for params, expected in BAD_BATCHES:
        with pytest.raises(RpcError) as refusal:
            client.rpc("observe", **params)
        assert expected in refusal.value.message
    assert client.rpc("runs") == {"runs": []}
    client.rpc("observe", **packed(ids=b"\x01\x00", min=ONE_FLOAT, max=TWO_FLOAT))
    assert client.rpc("stats", run="r")["tensors"]["x"]["max"] == 2


def test_bad_calls_name_their_cause(client):
    graph = {"tensors": {"y": {}}, "ops": [{"op": "Relu", "inputs": ["x"], "outputs": ["y"]}]}
    for method, params, code, expected in [
        ("slove", {}, "not_found", 'unknown method "slove"; the methods are observe,'),
        ("stats", {"run": "no"}, "not_found", 'there is no run "no"'),
        ("solve", {"run": "no"}, "not_found", 'there is no run "no"'),
        ("delete", {"run": "no"}, "not_found", 'there is no run "no"'),
        ("solve", {}, "invalid", 'key "run" is missing'),
        ("stats", {"run": "r", "steps": [5, 4]}, "invalid", "the first step, 5, is after the last"),
        ("graph", {"run": "r", "graph": graph}, "invalid", '"x"'),
        ("declare", {"first": 3, "names": []}, "sequence", "has declared 0 names"),
    ]:
        with pytest.raises(RpcError) as refusal:
            client.rpc(method, **params)
        assert (refusal.value.code, expected in refusal.value.message) == (code, True), method
    assert client.rpc("runs") == {"runs": []}


def test_what_is_no_request_is_answered_and_the_connection_goes_on(client):
    for message in [42, [2, "runs", []], [0, 5, "runs", {}], [0, 6, 7, []]]:
        client.socket.sendall(msgpack.packb(message))
    replies = [client.reply() for _ in range(4)]
    assert [(r[1], r[2]["code"]) for r in replies] == [(i, "invalid") for i in (None, None, 5, 6)]
    client.socket.sendall(b"\x94\x00\x07\xa5stats\x91\x81\xa3run\xa1\xff")
    assert client.reply()[2]["message"] == "run: text is not UTF-8 at byte 0"
    assert client.rpc("runs") == {"runs": []}


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"\x94\xc1", "no value starts with 0xc1"),
        (b"\xdd\x10\x00\x00\x00", "limit of 16777216 elements"),
        (b"\xc6\x7f\xff\xff\xff" + bytes(1 << 20), "limit of 268435456 bytes"),
        (b"\x91" * 40, "limit of 30 levels"),
        (b"\x94\x00\x01\xa4ru", "cut short"),
    ],
    ids=["reserved", "elements", "bytes", "depth", "cut"],
)
def test_broken_msgpack_ends_only_its_own_connection(daemon, client, data, expected):
    with daemon.connect() as broken:
        broken.send("observe", run="r", ranges={"x": [0, 1]})
        broken.socket.sendall(data)
        broken.socket.shutdown(socket.SHUT_WR)
        assert broken.result() == {"status": "stored"}
        assert expected in broken.reply()[2]["message"]
        assert broken.socket.recv(1) == b""
    assert client.rpc("stats", run="r")["tensors"]["x"]["batches"] == 1


def test_a_request_may_arrive_a_byte_at_a_time(client):
    for byte in client.pack("observe", {"run": "r" * 40, "step": 2**40, "ranges": {"é": [0, 0.5]}}):
        client.socket.sendall(bytes([byte]))
    assert client.result() == {"status": "stored"}
