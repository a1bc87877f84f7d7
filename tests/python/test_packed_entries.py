"""A solution whose scales are still packed behaves as the plain one from a daemon."""

import copy
import json
import operator
import pickle
from collections import OrderedDict

import calibrant
import msgpack
import numpy as np
import pytest
import torch

WEIGHT = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
GRAPH = {
    "inputs": ["x"],
    "outputs": ["y", "b"],
    "tensors": {
        "x": {"range": [0, 2.55]},
        "y": {"range": [-4, 8]},
        "w": {"shape": [64, 3], "values": WEIGHT.ravel().tolist()},
        "b": {"values": [3, -1, 2]},
    },
    "ops": [{"op": "Gemm", "inputs": ["x", "w", "b"], "outputs": ["y"]}],
}
READS = [
    lambda entry: entry["type"],
    lambda entry: entry.get("scales"),
    lambda entry: entry.get("absent", 1),
    lambda entry: entry.pop("zero_points"),
    lambda entry: entry.setdefault("scales"),
    lambda entry: [entry.popitem() for _ in range(len(entry))],
    lambda entry: (list(entry), list(entry.items()), list(entry.values())),
    lambda entry: {**entry},
    lambda entry: entry | {"a": 1},
    lambda entry: {"a": 1} | entry,
    lambda entry: "{scales}".format_map(entry),
    lambda entry: pickle.loads(pickle.dumps(entry)),
    lambda entry: json.dumps(entry, indent=1),
    lambda entry: [array.tolist() for array in calibrant.pairs(entry)],
    operator.methodcaller("copy"),
    copy.copy,
    copy.deepcopy,
    dict,
    json.dumps,
    msgpack.packb,
    repr,
    str,
]


@pytest.mark.parametrize("target", ["int8", "int4-weights", "fixed-point"])
def test_every_way_of_reading_gives_the_daemons_values(client, target):
    run = client.run("r")
    run.set_graph(GRAPH)
    plain = run.solve(target=target)
    assert len(plain["tensors"]["w"]["scales"]) > 1

    def solve():
        return calibrant.solve(GRAPH, target=target)

    assert solve() == plain and plain == solve() and solve() == solve()
    assert not operator.ne(solve()["tensors"]["w"], plain["tensors"]["w"])
    assert OrderedDict(plain["tensors"]["w"]) == solve()["tensors"]["w"]
    assert OrderedDict(plain["tensors"]["w"], scales=[]) != solve()["tensors"]["w"]
    assert json.dumps(solve()) == json.dumps(plain)
    for read in READS:
        assert read(solve()["tensors"]["w"]) == read(dict(plain["tensors"]["w"]))


def test_a_use_is_packed_too_and_its_lists_may_be_changed():
    [use] = calibrant.solve(GRAPH)["uses"]
    scales, zero_points = calibrant.pairs(use)
    assert scales == pytest.approx(0.01 * np.abs(WEIGHT).max(0) / 127)
    assert zero_points.tolist() == [0, 0, 0]
    use["scales"][0] = 5.0
    assert use["scales"][0] == calibrant.pairs(use)[0][0] == 5.0
    assert calibrant.QuantizedType(use["type"]).scales[0] == scales[0]


def test_a_checkpoint_that_holds_a_solution_loads_by_default(tmp_path):
    torch.save({"solution": calibrant.solve(GRAPH)}, tmp_path / "checkpoint.pt")
    assert torch.load(tmp_path / "checkpoint.pt")["solution"] == calibrant.solve(GRAPH)
