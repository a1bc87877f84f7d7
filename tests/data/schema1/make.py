"""Wrote the files beside it: make.py BIN, where BIN holds the programs of commit 7276746.

Run it with tests/support on PYTHONPATH. The answers are that daemon's own.
"""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

import msgpack
from postgres import Postgres, program
from wire import Daemon

HERE = Path(__file__).parent
RELU = {"inputs": ["x"], "outputs": ["y"]} | {
    "ops": [{"op": "Relu", "name": "relu", "inputs": ["x"], "outputs": ["y"]}]
}
BINS = {"zeros": 1, "positive": {"first": 4064, "counts": [2]}}


def sliced(n):
    return {"min": 0, "max": 1, "slices": {"axis": 1, "min": [0] * n, "max": [1] * n}}


def fill(client):
    def observe(run, steps, **more):
        for step in steps:
            ranges = {"x": [-1, step or 1], "y": [0, step or 1]}
            client.rpc("observe", run=run, step=step, ranges=ranges, **more)

    observe("plain", [None, *range(40)], summaries={"h": sliced(1) | {"count": 3, "nan": 1}})
    observe("plain", [40], summaries={"bins": {"min": 0, "max": 1, "count": 3, "histogram": BINS}})
    observe("plain", [41], writer="w", seq=1)
    client.rpc("graph", run="only a graph", graph=RELU)

    observe("resumed", [0], attempt="a", weights={"frozen": [0, 3]})
    observe("resumed", range(1, 200), attempt="a", summaries={"c": sliced(2), "old": sliced(2)})
    for rank in 0, 1:
        more = {"summaries": {"c": sliced(3), "old": [0, 1]}, "weights": {"w": [-rank, 1]}}
        observe("resumed", range(150, 160), attempt="b", rank=rank, ranks=2, **more)
    client.rpc("graph", run="resumed", graph=RELU)
    client.rpc("save", run="resumed", name="release")

    observe("rerun", range(30), attempt="a", weights={"gone": [0, 1]})
    observe("rerun", range(5), attempt="b")
    observe("starting", range(30), attempt="a")
    observe("starting", [None], attempt="b")


def questions(client):
    for run in (entry["name"] for entry in client.rpc("runs")["runs"]):
        yield "stats", {"run": run, "detail": True}
        yield "stats", {"run": run, "detail": True, "to_solve": True}
        yield "solutions", {"run": run}
        for tensor in client.rpc("stats", run=run)["tensors"]:
            yield "history", {"run": run, "tensor": tensor, "histograms": True}
    yield "solution", {"run": "resumed", "name": "release"}
    yield "runs", {}


def save(name, data):
    (HERE / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


def write(store, database):
    daemon = Daemon(Path(sys.argv[1], "calibrantd"), database).start()
    with daemon.connect() as client:
        fill(client)
        answers = [[m, params, client.rpc(m, **params)] for m, params in questions(client)]
        runs = [entry["name"] for entry in answers[-1][2]["runs"]]
        if store == "sqlite":
            exports = {run: client.rpc("export", run=run)["data"] for run in runs}
            save("exports.msgpack", msgpack.packb(exports))
    assert daemon.stop() == 0
    save(f"{store}-answers.msgpack", msgpack.packb(answers))


with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
    write("sqlite", Path(folder, "db"))
    save("sqlite", Path(folder, "db").read_bytes())
    write("postgres", postgres.url())
    dump = subprocess.check_output([program("pg_dump"), "--no-owner", postgres.url()], text=True)
    # So that it loads into any schema.
    lines = [line for line in dump.splitlines(True) if "search_path" not in line]
    lines = [line for line in lines if not line.startswith(("\\restrict", "\\unrestrict"))]
    save("postgres.sql", "".join(lines).replace("public.", "").encode())
