"""Comparing two solutions, and the figures that a comparison shows."""

import json
import subprocess

import pytest
import uneven

# Two layers side by side, so that a change in one leaves the noise of the other as it was.
GRAPH = {
    "inputs": ["a", "b"],
    "outputs": ["p", "q"],
    "tensors": {w: {"shape": [64, 32], "range": [-1, 1]} for w in ("u", "w")},
    "ops": [
        {"op": "MatMul", "inputs": ["a", "u"], "outputs": ["p"]},
        {"op": "MatMul", "inputs": ["b", "w"], "outputs": ["q"]},
    ],
}
RANGES = {"a": [-1, 1], "b": [-1, 1], "p": [-8, 8], "q": [-8, 8]}
FLOAT_W = [{"match": "w", "type": "float"}]


@pytest.fixture
def model(client):
    client.rpc("graph", run="r", graph=GRAPH, attempt="old")
    client.rpc("observe", run="r", attempt="old", step=0, ranges=RANGES)


def changes(answer):
    return {row["tensor"]: row["change"] for row in answer["tensors"]}


def test_each_kind_of_change_is_told(client):
    client.rpc("observe", run="a", ranges={n: [0, 1] for n in ("gone", "wide", "kept", "forced")})
    ranges = {"new": [0, 1], "wide": [0, 2], "kept": [0, 1], "forced": [0, 1]}
    client.rpc("observe", run="b", ranges=ranges)
    for forced, change in ("float", "type"), ("!quant.uniform<i8:f32, 0.01>", "scales"):
        after = {"run": "b", "overrides": [{"match": "forced", "type": forced}]}
        answer = client.rpc("diff", before={"run": "a"}, after=after)
        expected = {"new": "added", "gone": "removed", "wide": "range", "forced": change}
        assert changes(answer) == expected
        assert (answer["counts"]["same"], answer["counts"][change]) == (1, 1)
    rows = {row["tensor"]: row for row in answer["tensors"]}
    assert rows["wide"]["after"] == {"type": "i8", "range": [0, 2], "noise_share": 0}
    assert (rows["new"]["before"], rows["gone"]["after"]) == (None, None)


def test_the_changes_in_noise_add_up_to_that_of_the_outputs(client, model):
    answer = client.rpc("diff", before={"run": "r"}, after={"run": "r", "overrides": FLOAT_W})
    assert changes(answer) == dict.fromkeys("bwq", "type")
    gain_db = answer["after"]["predicted"]["snr_db"] - answer["before"]["predicted"]["snr_db"]
    assert gain_db == pytest.approx(3, abs=0.1)
    moved = [row["noise_change"] for row in answer["tensors"]]
    assert moved == sorted(moved) and sum(moved) == pytest.approx(-0.5, abs=0.02)


def test_the_size_counts_codes_scales_and_what_stays_in_float(client, model):
    def size(**options):
        predicted = client.rpc("solve", run="r", format="predicted", **options)
        assert predicted == client.rpc("solve", run="r", **options)["predicted"]
        return predicted.get("bytes"), predicted.get("float_bytes")

    n = 64 * 32
    assert size() == (2 * (n + 4), 2 * 4 * n)
    assert size(overrides=FLOAT_W) == (n + 4 + 4 * n, 2 * 4 * n)
    assert size(target="q4_0")[0] == 2 * n * 4.5 / 8
    tensors = GRAPH["tensors"] | {"w": {"range": [-1, 1]}}
    client.rpc("graph", run="r", graph=GRAPH | {"tensors": tensors})
    assert size() == (None, None)


@pytest.mark.parametrize(("n_operands", "depth"), [(100_000, 1), (2, 60)])
def test_a_view_that_names_its_constant_again_is_sized_once(client, n_operands, depth):
    views = [
        {"op": "Transpose", "inputs": [f"w{i}"] * n_operands, "outputs": [f"w{i + 1}"]}
        for i in range(depth)
    ]
    graph = {
        "inputs": ["x"],
        "tensors": {"w0": {"shape": [2, 2], "values": [1, 2, 3, 4]}},
        "ops": [*views, {"op": "MatMul", "inputs": ["x", f"w{depth}"], "outputs": ["y"]}],
    }
    client.rpc("graph", run="r", graph=graph)
    assert client.rpc("solve", run="r", target="int4-weights")["predicted"]["float_bytes"] == 16


def test_a_rewritten_weight_has_a_size_too(daemon):
    uneven.fill(daemon, "r")
    n = uneven.N
    assert daemon.rpc("solve", run="r")["predicted"]["bytes"] == n * n + 4 * n + 4 * n


def test_a_refusal_names_its_side(client, model):
    client.rpc("observe", run="bare", ranges={"x": [0, 1]})
    for after, message in [
        ({"run": "s"}, 'not_found: after: there is no run "s"'),
        ({"run": "r", "name": "v1"}, 'not_found: after: run "r" has no solution "v1"'),
        ({"run": "r", "format": "dot"}, "invalid: after: a solution to compare takes no format"),
        ({"run": "r", "name": "v1", "target": "int8"}, "invalid: after: unknown key"),
        ("r", "invalid: after: expected a map"),
        (None, 'invalid: key "after" is missing'),
    ]:
        assert client.refusal("diff", before={"run": "r"}, after=after).startswith(message)
    assert "needs a graph" in client.refusal("solve", run="bare", format="predicted")


def test_the_command_compares_runs_attempts_and_saved_solutions(daemon, client, model, calibrant):
    def diff(*words):
        return json.loads(calibrant(daemon, "diff", "--format", "json", *words).stdout)

    client.rpc("save", run="r", name="v1")
    client.rpc("graph", run="r", graph=GRAPH, attempt="new")
    client.rpc("observe", run="r", attempt="new", step=0, ranges=RANGES | {"b": [-2, 2]})
    client.rpc("observe", run="s", ranges={f"\x1b{i}": [0, 1] for i in range(20)})

    assert changes(diff("r", "--attempt", "old"))["b"] == "range"
    assert diff("r", "--saved", "v1") == diff("r", "--attempt", "old")
    assert diff("r", "--saved", "v1", "--versus", "--attempt", "old")["tensors"] == []
    both = diff("r", "--target", "int16x8", "--versus", "--goal-db", "30")
    assert [(both[k]["target"], both[k]["predicted"]["goal_db"]) for k in ("before", "after")] == [
        ("int16x8", None),
        ("int16x8", 30),
    ]

    lines = calibrant(daemon, "diff", "r", "s", text=True).stdout.splitlines()
    assert "Tensors: 20 added, 6 removed, 0 the same." in lines
    assert ["Weights", "0.004", "MB", "-"] in [line.split() for line in lines]
    assert lines[-2].startswith("\\u001b") and lines[-1] == "--detail lists the other 6."
    last = calibrant(daemon, "diff", "r", "s", "--detail", text=True).stdout.splitlines()[-1]
    assert last.split() == ["w", "removed", "-", "i8", "[-1,", "1]", "-"]

    for words, message in [
        (["--target", "int8"], "name another run"),
        (["--saved", "v1", "--attempt", "old"], "takes no options of a solve"),
        (["--versus", "--saved", "v1", "--goal-db", "9"], "takes no options of a solve"),
    ]:
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            calibrant(daemon, "diff", "r", *words, text=True)
        assert refusal.value.returncode == 2 and message in refusal.value.stderr


def test_the_table_ranks_by_share_of_the_noise(daemon, client, model, calibrant):
    tensors = client.rpc("solve", run="r")["tensors"]
    lines = calibrant(daemon, "solve", "r", "--sort", "noise", text=True).stdout.splitlines()
    rows = [line.split() for line in lines[1:7]]
    shares = [tensors[row[0]]["noise_share"] for row in rows]
    assert shares == sorted(shares, reverse=True) and rows[0][1] == f"{shares[0]:.2%}"
