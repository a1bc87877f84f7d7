"""A query of a few tensors reads only some records, and answers as one of the whole run does."""

import random
import struct

import pytest
from archives import PART, pieces_of, read_records, settle_sizes, write_records
from wire import RpcError

N_TENSORS, STEPS = 400, 3


def sliced(top, n_channels):
    ends = {"min": bytes(4 * n_channels), "max": struct.pack("<f", top) * n_channels}
    return {"min": 0, "max": top, "slices": {"axis": 0, **ends}}


@pytest.fixture
def client(client):
    """Tensors of very unlike sizes, some absent from a step, and in another order at each."""
    rng = random.Random(1)
    channels = {f"t{i}": rng.choice([0] * 6 + [1, 7000]) for i in range(N_TENSORS)}
    channels |= {"t5": 140_000, "t6": 140_000}
    for step in range(STEPS):
        names = rng.sample(sorted(channels), N_TENSORS - 40 * step)
        ranges = {name: [-step, rng.randint(1, 99)] for name in names[::3] + names[1::3]}
        summaries = {n: sliced(rng.randint(1, 99), channels[n]) for n in names if channels[n]}
        client.rpc("observe", run="r", step=step, ranges=ranges, summaries=summaries)
    return client


def exported(client):
    chunks = [client.rpc("export", run="r")]
    while (offset := sum(len(chunk["data"]) for chunk in chunks)) < chunks[0]["size"]:
        chunks.append(client.rpc("export", run="r", offset=offset))
    return read_records(b"".join(chunk["data"] for chunk in chunks))


def check_against_the_whole(client, run, rounds):
    rng = random.Random(2)
    whole = client.rpc("stats", run=run)
    names = list(whole["tensors"])
    choices = [rng.sample(names, n) for n in [0, *[1, 1, 1, 2, 3, 5] * rounds, 50, len(names)]]
    for chosen in choices:
        expected = {name: whole["tensors"][name] for name in sorted(chosen)}
        assert client.rpc("stats", run=run, tensors=chosen * 2) == whole | {"tensors": expected}
    steps = [client.rpc("stats", run=run, steps=[s, s])["tensors"] for s in range(STEPS)]
    for name in rng.sample(names, rounds):
        buckets = client.rpc("history", run=run, tensor=name)["buckets"]
        assert [(b["steps"], b["max"], b["batches"]) for b in reversed(buckets)] == [
            (t[name]["steps"], t[name]["max"], t[name]["batches"]) for t in steps if name in t
        ]


def test_any_choice_of_tensors_answers_as_the_whole_run(client):
    assert max(piece[3] for piece in pieces_of(exported(client))) > 2
    check_against_the_whole(client, "r", rounds=6)
    with pytest.raises(RpcError, match='no statistics of tensor "t"'):
        client.rpc("stats", run="r", tensors=["t1", "t"])


def test_parts_in_no_order_are_read_whole_unless_the_head_claims_an_order(client):
    records = exported(client)
    parts = [record for record in records if record[0] == PART]
    for _, _, index, n_parts, *_ in pieces_of(records):
        own = [part for part in parts if index <= part[1] < index + n_parts]
        own[0][2], own[-1][2] = own[-1][2], own[0][2]
    settle_sizes(records)
    with pytest.raises(RpcError, match="out of order"):
        client.rpc("import", run="copy", data=write_records(records))
    for piece in pieces_of(records):
        piece[7:] = (1 << 63) - 1, -1
    client.rpc("import", run="copy", data=write_records(records))
    assert client.rpc("stats", run="copy") == client.rpc("stats", run="r")
    client.rpc("observe", run="copy", step=STEPS - 1, ranges={"new": [0, 1]})
    check_against_the_whole(client, "copy", rounds=1)


def test_a_window_reaches_back_for_the_few_tensors_that_it_lacks(client):
    names = client.rpc("stats", run="r")["tensors"].keys()
    lacking = {"t0", "t6", "t350"}
    client.rpc("observe", run="r", step=0, weights={"frozen": [-1, 3]})
    enough = {name: {"min": 0, "max": 1, "batches": 8} for name in names - lacking}
    client.rpc("observe", run="r", step=100, summaries=enough)
    before = client.rpc("stats", run="r", steps=[0, 50])["tensors"]
    window = client.rpc("stats", run="r", to_solve=True)["tensors"]
    assert (window.pop("frozen")["max"], window.keys()) == (3, names)
    for name, summary in window.items():
        assert summary == before[name] if name in lacking else summary["steps"] == [100, 100]


def test_without_a_graph_a_tensor_is_explained_as_it_is_solved_among_the_others(client):
    solved = client.rpc("solve", run="r")["tensors"]
    for name in "t0", "t6", "t399":
        explained = client.rpc("explain", run="r", tensor=name)
        assert explained["type"] == solved[name]["type"]
        # Overrides need all the tensors.
        assert explained == client.rpc("explain", run="r", tensor=name, overrides=[])
    with pytest.raises(RpcError, match='the run has no tensor "t"'):
        client.rpc("explain", run="r", tensor="t")
