"""What a run of a transformer is asked, through each interface, as the model grows tenfold.

Usage: features_bench.py [BLOCKS...]. A cell is the least processor time of a few calls, that of the
caller and the daemon together, so it holds on a busy machine.
"""

import itertools
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from query_bench import BUILD, Query, answer_bytes, calibrant, figure, print_heading, print_row
from solve_bench import processor_seconds
from wire import Daemon

BLOCKS = 4, 40, 400
WIDTH, TOKENS = 256, 16
ROUNDS, CELL_SECONDS = 5, 0.2

SOLVES: dict[str, dict[str, Any]] = {
    "needs": {"target": "onnxruntime", "format": "needs"},
    "int8": {"target": "int8"},
    "onnxruntime": {"target": "onnxruntime"},
    "a goal of 30 dB": {"target": "onnxruntime", "goal_db": 30},
    "the prediction alone": {"target": "onnxruntime", "format": "predicted"},
    "w4a16": {"target": "w4a16"},
    "a budget of 5 bits": {"target": "q4_0", "bits_per_weight": 5},
}

Summaries = dict[str, calibrant.Summary]


def transformer(n_blocks: int) -> dict[str, Any]:
    tensors: dict[str, Any] = {"x": {"shape": [1, TOKENS, WIDTH]}}
    ops = []

    def op(kind: str, *inputs: str, width: int = WIDTH) -> str:
        result = f"blocks.{len(ops)}.{kind}"
        ops.append({"op": kind, "inputs": inputs, "outputs": [result]})
        tensors[result] = {"shape": [1, TOKENS, width]}
        return result

    def weight(*shape: int) -> str:
        tensors[name := f"weights.{len(tensors)}"] = {"shape": shape, "weight": True}
        return name

    def dense(x: str, width: int = WIDTH) -> str:
        return op("MatMul", x, weight(tensors[x]["shape"][-1], width), width=width)

    x = "x"
    for _ in range(n_blocks):
        normal = op("LayerNormalization", x, weight(WIDTH), weight(WIDTH))
        scores = op("MatMul", dense(normal), op("Transpose", dense(normal)), width=TOKENS)
        x = op("Add", x, dense(op("MatMul", op("Softmax", scores, width=TOKENS), dense(normal))))
        normal = op("LayerNormalization", x, weight(WIDTH), weight(WIDTH))
        x = op("Add", x, dense(op("Gelu", dense(normal, 2 * WIDTH), width=2 * WIDTH)))
    return {"inputs": ["x"], "outputs": [x], "tensors": tensors, "ops": ops}


def observe(graph: dict[str, Any]) -> tuple[Summaries, Summaries]:
    """Channels and gains differ widely, as they do in a trained model."""
    random = np.random.default_rng(0)
    pool = random.standard_normal(3 * WIDTH * WIDTH, np.float32)

    def values(name: str, spread: float) -> np.ndarray:
        shape = graph["tensors"][name]["shape"]
        start = random.integers(WIDTH * WIDTH)
        scales = random.lognormal(0, spread, shape[-1]).astype(np.float32)
        return pool[start : start + math.prod(shape)].reshape(shape) * scales

    def summaries(needs: dict[str, Any], spread: float) -> Summaries:
        made = {name: calibrant.Summary(**options) for name, options in needs.items()}
        for name, summary in made.items():
            summary.add(values(name, spread))
        return made

    needs = calibrant.needs(graph, target="onnxruntime", any_target=True)
    activations = summaries(needs["activations"], 1)
    for name, gain in needs["gains"].items():
        size = random.lognormal() / len(graph["ops"]) ** 0.5 / 100
        activations[name].add_gain(values(name, 0.3) * size, gain.get("axis"))
    return activations, summaries(needs["weights"], 0.3)


def least_ms(daemon: Daemon, call: Callable[[], object]) -> float:
    def spent() -> float:
        time.sleep(0.01)  # The kernel counts a thread's time once it rests.
        children = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return time.process_time() + children + processor_seconds(daemon.process.pid)

    times: list[float] = []
    while len(times) < ROUNDS and sum(times) < CELL_SECONDS:
        # So that no answer is recalled.
        daemon.rpc("observe", run="r", step=0, ranges={"unread": [0, 1]})
        start = spent()
        call()
        times.append(spent() - start)
    return 1e3 * min(times)


def flags(options: dict[str, Any]) -> list[str]:
    pairs = ((f"--{key.replace('_', '-')}", str(value)) for key, value in options.items())
    return list(itertools.chain(*pairs))


def queries(tensor: str) -> dict[str, Query]:
    run, goal = {"run": "r", "target": "onnxruntime"}, SOLVES["a goal of 30 dB"]
    target = flags(SOLVES["onnxruntime"])
    return {
        **{
            name: Query("solve", {"run": "r"} | options, ["solve", "r", *flags(options)])
            for name, options in SOLVES.items()
        },
        "`explain`": Query("explain", run | {"tensor": tensor}, ["explain", "r", tensor, *target]),
        "`diff`": Query(
            "diff",
            {"before": run, "after": run | goal},
            ["diff", "r", *target, "--versus", *flags(goal)],
        ),
        "`stats`": Query("stats", {"run": "r"}, ["stats", "r"]),
        "`attempts`": Query("attempts", {"run": "r"}, ["attempts", "r"]),
    }


def measure(daemon: Daemon, n_blocks: int) -> None:
    graph = transformer(n_blocks)
    activations, weights = observe(graph)
    client, connection = calibrant.connect(daemon.address), daemon.connect()
    with client.run("r") as run:
        run.set_graph(graph)
        for name, summary in (activations | weights).items():
            run.add(name, summary, 0, weight=name in weights)

    def by_http(query: Query) -> None:
        link = daemon.http()
        link.request("POST", f"/api/{query.method}", json.dumps(query.params))
        response = link.getresponse()
        assert response.status == 200, response.read()
        response.read()

    def by_command(query: Query) -> None:
        command = [BUILD / "bin/calibrant", *(query.words or []), "--addr", daemon.address]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    ways = {
        "The wire": partial(answer_bytes, connection),
        "Python": lambda query: client.call(query.method, **query.params),
        "HTTP": by_http,
        "The command": by_command,
    }
    title = f"{n_blocks} blocks, {len(graph['tensors']):,} tensors"
    print_heading(title, "Query", *ways, "Python, with no daemon")
    for name, query in queries(graph["outputs"][0]).items():
        calls = [partial(way, query) for way in ways.values()]
        if name in SOLVES:
            calls.append(partial(calibrant.solve, graph, activations, weights, **SOLVES[name]))
        print_row(name, *(figure(least_ms(daemon, call)) for call in calls))
    connection.rpc("delete", run="r")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(BUILD / "bin/calibrantd", Path(folder) / "db")
        daemon.start(stderr=subprocess.DEVNULL)
        try:
            for n in map(int, sys.argv[1:]) if sys.argv[1:] else BLOCKS:
                measure(daemon, n)
        finally:
            daemon.stop()
