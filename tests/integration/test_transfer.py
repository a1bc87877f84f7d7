"""A run moves by `calibrant export` and `import`: whole, unchanged, or not at all."""

import os
import random
import struct
import subprocess

import pytest
from archives import (
    CATALOG,
    GRAPH,
    HEAD,
    PART,
    pieces_of,
    read_records,
    settle_sizes,
    write_records,
)
from job import Job, everything
from wire import RpcError

RELU = {"inputs": ["x"], "outputs": ["y"]} | {
    "ops": [{"op": "Relu", "name": "relu", "inputs": ["x"], "outputs": ["y"]}]
}


@pytest.fixture
def small(client):
    client.rpc("observe", run="r", step=3, ranges={"x": [-1, 2], "y": [0, 2]})
    client.rpc("graph", run="r", graph=RELU)
    return client.rpc("export", run="r")["data"]


def names(client):
    return [run["name"] for run in client.rpc("runs")["runs"]]


def test_an_imported_run_answers_and_goes_on_as_the_original(
    new_daemon, build_dir, calibrant, tmp_path
):
    source, target, file = new_daemon().start(), new_daemon().start(), tmp_path / "job.run"
    with Job(build_dir, source.address, 2) as job:
        job.advance(300, 300)
    calibrant(source, "export", "job", file)
    assert file.stat().st_mode & 0o777 == 0o600
    calibrant(target, "import", "job", file)
    calibrant(
        target, "import", "renamed", "-", input=calibrant(source, "export", "job", "-").stdout
    )
    assert everything(target) == everything(target, "renamed") == everything(source)
    for daemon in source, target:
        daemon.rpc("observe", run="job", step=300, ranges={"range0": [-99, 0], "new": [0, 1]})
    assert everything(target) == everything(source)


def test_a_run_of_many_chunks_moves(daemon, client, calibrant, tmp_path):
    rng = random.Random(1)
    for step in range(3):
        tops = [1 + rng.random() for _ in range(1 << 10)] * (1 << 9)
        tops[0] = 2
        slices = {"axis": 0, "min": bytes(4 << 19), "max": struct.pack(f"<{1 << 19}f", *tops)}
        summary = {"min": 0, "max": 2, "slices": slices}
        client.rpc("observe", run="big", step=step, summaries={"x": summary})
    calibrant(daemon, "export", "big", tmp_path / "a")
    calibrant(daemon, "import", "copy", tmp_path / "a")
    calibrant(daemon, "export", "copy", tmp_path / "b")
    original, copy = (read_records((tmp_path / name).read_bytes()) for name in "ab")
    assert (tmp_path / "a").stat().st_size > 12 << 20
    assert original[1:] == copy[1:]


def test_the_graph_and_saved_solutions_move_too_and_a_name_in_use_is_refused(client, small):
    client.rpc("save", run="r", name="first")
    client.rpc("import", run="copy", data=client.rpc("export", run="r")["data"])
    saved = [client.rpc("solution", run=run, name="first") for run in ("copy", "r")]
    assert saved[0] == saved[1] == client.rpc("solve", run="r")
    assert client.rpc("solve", run="copy") == client.rpc("solve", run="r")
    with pytest.raises(RpcError, match='there is a run "copy" already'):
        client.rpc("import", run="copy", data=small[:10], more=True)


def test_nothing_is_stored_before_the_last_chunk(daemon, client, small):
    with daemon.connect() as other:
        other.rpc("import", run="copy", data=small[:100], more=True)
        assert names(client) == ["r"]
        with pytest.raises(RpcError, match="start again"):
            client.rpc("import", run="copy", offset=100, data=small[100:])
        with pytest.raises(RpcError, match="start again"):
            other.rpc("export", run="copy", offset=100)
        other.rpc("import", run="copy", offset=100, data=small[100:])
    assert names(client) == ["copy", "r"]


def test_every_cut_and_every_changed_byte_is_refused(client, small):
    files = [small[:n] for n in range(len(small))] + [small + b"\0"]
    files += [small[:i] + bytes([small[i] ^ 4]) + small[i + 1 :] for i in range(len(small))]
    codes = client.pipeline("import", [{"run": "copy", "data": file} for file in files])
    assert set(codes) == {"invalid"}
    assert names(client) == ["r"]


def head(**changes):
    return lambda records: records[0][2].update(changes)


def attempt(**changes):
    return lambda records: records[0][2]["attempts"][0].update(changes)


def piece(at, value):
    return lambda records: pieces_of(records)[0].__setitem__(at, value)


FORGERIES = [
    (head(names=3), "wrong number of tensors"),
    (head(names=1 << 40), "past its limit"),
    (head(next_index=(1 << 63) - 1), "past its limit"),
    (head(updated=1 << 62), "a time"),
    (head(next_index=0), "impossible"),
    (head(attempts=[]), "there must be 1 to 48"),
    (head(model=[7, b"", 0, False]), "not those that its head lists"),
    (head(model=[-1, b"\xa2no", 0, False]), "target"),
    (attempt(steps=[0, 1]), "impossible"),
    (attempt(second_step=3), "impossible"),
    (attempt(slot=64), "impossible slot"),
    (attempt(parent=0), "impossible slot or parent"),
    (attempt(hidden=True), "is hidden"),
    (attempt(pieces=[]), "belongs to no piece"),
    (lambda records: records[1][2].update(x=[[1], [1, 1]]), "two forms"),
    (lambda records: records[3].__setitem__(1, 0), "out of place"),
    (piece(0, -5), "impossible"),
    (piece(3, 1 << 62), "impossible"),
    (piece(4, -1), "another size"),
    (piece(7, 1), "not its piece's"),
    (piece(8, 2), "impossible"),
    (lambda records: records[2][2].update(ids=[0, 7]), "a tensor that the run lacks"),
    (lambda records: records[2][2].update(min=[5, 0]), "record 4/0"),
    (lambda records: records[2][2].update(steps=[9, 9]), "not its piece's"),
    (lambda records: records[3][2].update(ops=7), "record 5/"),
    (lambda records: records.pop(0), "out of place"),
    (lambda records: records.pop(2), "not those that its head lists"),
    (lambda records: records.append(records[1]), "out of place"),
    (lambda records: records.append([1, 0, {}]), "wrong label"),
    (lambda records: records.clear(), "not those that its head lists"),
]


def test_sound_checksums_do_not_get_wrong_contents_in(client, small):
    def rewritten():
        records = read_records(small)
        assert [record[0] for record in records] == [HEAD, CATALOG, PART, GRAPH]
        settle_sizes(records)
        return records

    for forge, message in FORGERIES:
        forge(records := rewritten())
        with pytest.raises(RpcError, match=message):
            client.rpc("import", run="copy", data=write_records(records))
    client.rpc("import", run="copy", data=write_records(rewritten()))
    assert client.rpc("stats", run="copy") == client.rpc("stats", run="r")


def test_a_failed_export_leaves_the_old_file(daemon, calibrant, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "old").write_text("precious")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        calibrant(daemon, "export", "absent", folder / "old")
    assert failure.value.returncode == 4
    assert os.listdir(folder) == ["old"]
    assert (folder / "old").read_text() == "precious"
