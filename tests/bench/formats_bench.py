"""A daemon's time and memory to spend a budget on the shapes of large language models.

The run has what the needs ask for. The daemon is started afresh before the solve, so that it reads
all from its store, and its peak memory is that of the solve.
"""

import functools
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import BUILD, processor

sys.path.append(str(BUILD / "python"))
import calibrant
from wire import Daemon

MOST_SECONDS, MOST_MIB = 5, 1024
Layer = tuple[str, str, int, int]  # its name, its input, and its weight's shape


def attention(block: int, width: int, kv_width: int) -> Iterator[Layer]:
    at = f"model.layers.{block}.self_attn"
    for name, rows in ("q", width), ("k", kv_width), ("v", kv_width):
        yield f"{at}.{name}_proj", f"{at}.input", rows, width
    yield f"{at}.o_proj", f"{at}.attended", width, width


def mlp(at: str, width: int, inner: int) -> Iterator[Layer]:
    for name in "gate", "up":
        yield f"{at}.{name}_proj", f"{at}.input", inner, width
    yield f"{at}.down_proj", f"{at}.inner", width, inner


def dense() -> Iterator[Layer]:
    for block in range(80):
        yield from attention(block, 8192, 1024)
        yield from mlp(f"model.layers.{block}.mlp", 8192, 28672)


def mixture() -> Iterator[Layer]:
    for block in range(60):
        yield from attention(block, 7168, 512)
        for expert in range(256):
            yield from mlp(f"model.layers.{block}.mlp.experts.{expert}", 7168, 2048)


def graph_of(layers: list[Layer]) -> dict[str, Any]:
    """The experts of a block share a format."""
    first = {
        name: re.sub(r"experts\..*", "experts.0.up_proj", name)
        for name, *_ in layers
        if "experts" in name
    }
    return {
        "inputs": sorted({x for _, x, *_ in layers}),
        "tensors": {f"{name}.weight": {"shape": shape} for name, _, *shape in layers},
        "ops": [
            {"op": "Gemm", "inputs": [x, f"{n}.weight"], "outputs": [n], "attrs": {"transB": 1}}
            for n, x, *_ in layers
        ],
        "overrides": [{"match": f"{a}.weight", "same_as": f"{b}.weight"} for a, b in first.items()],
    }


@functools.cache
def summary(width: int, **options: Any) -> calibrant.Summary:
    """Ten million values fill as many bins as a real tensor's do."""
    found = calibrant.Summary(**options)
    found.add(np.random.default_rng(0).standard_t(8, (10**7 // width, width)))
    return found


def send(run: calibrant.Run, layers: list[Layer]) -> None:
    graph, generator = graph_of(layers), np.random.default_rng(0)
    needs = calibrant.needs(graph, target="w4a16")
    run.set_graph(graph, "w4a16")
    for x, width in {x: width for _, x, _, width in layers}.items():
        run.add(x, summary(width, **needs["activations"][x]), 0)
    for name, _, _, width in layers:
        weight, gain = f"{name}.weight", calibrant.Summary()
        run.add(weight, summary(width, **needs["weights"][weight]), 0, weight=True)
        gain.add_gain(generator.lognormal(size=1) / 1e6)
        run.add(name, gain, 0)


def measure(title: str, layers: list[Layer], database: Path) -> None:
    daemon = Daemon(BUILD / "bin/calibrantd", database).start(stderr=subprocess.DEVNULL)
    try:
        with calibrant.connect(daemon.address) as client, client.run("model") as run:
            send(run, layers)
        daemon.stop()
        process = Path(f"/proc/{daemon.start(stderr=subprocess.DEVNULL).process.pid}")
        with calibrant.connect(daemon.address) as client:
            start = time.perf_counter()
            solution = client.call("solve", run="model", bits_per_weight=4.6)
            waited = time.perf_counter() - start
        seconds = sum(map(int, (process / "stat").read_text().split()[13:15])) / 100
        mib = int(re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())[0]) / 1024
    finally:
        daemon.stop()
    formats = Counter(entry["format"] for entry in solution["tensors"].values() if entry["scheme"])
    assert formats.total() == len(layers), formats
    verdict = "met" if seconds < MOST_SECONDS and mib < MOST_MIB else "MISSED"
    print(f"| {title} | {len(layers):,} | {seconds:.2f} | {waited:.2f} | {mib:.0f} | {verdict} |")


if __name__ == "__main__":
    print(f"\nSolving for w4a16 with a budget ({processor()})\n")
    print(f"| Shapes | Weights | CPU s | Waited s | MiB | {MOST_SECONDS} s and {MOST_MIB} MiB |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        measure("70B, dense", list(dense()), Path(folder) / "dense.db")
        measure("60 blocks of 256 experts", list(mixture()), Path(folder) / "mixture.db")
