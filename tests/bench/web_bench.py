"""How quickly the web page answers on a run of 10,000 tensors, timed inside Chromium."""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from measure import BUILD, ROOT, processor

sys.path.append(str(ROOT / "tests" / "web"))

from browser import Page, start_chromium
from wire import Daemon

LAYERS, CHANNELS, STEPS, ROUNDS = 2500, 64, 16, 5

# The time runs until the selector matches and the frame that shows it has been drawn.
TIMED = """
    const [selector, done] = arguments;
    const start = performance.now();
    ACTION;
    const check = () => {
        const shown = document.querySelector(`main:not([aria-busy]) ${selector}`);
        if (shown) setTimeout(() => done(performance.now() - start));
        else requestAnimationFrame(check);
    };
    requestAnimationFrame(check);
"""
CLICK = "document.querySelector('{}').click()"
TYPE = "search.value = '{}'; search.dispatchEvent(new Event('input'))"
ACTIONS = [
    ("Solve, and show the table", CLICK.format(".runs a"), ".tensors a"),
    ("Search", TYPE.format("relu 12"), ".tensors a"),
    ("Clear the search", TYPE.format(""), ".tensors a"),
    ("Sort by name", CLICK.format("th.tensor button"), ".tensors a"),
    ("Scroll to the end", "scrollTo(0, 1e7)", "[aria-rowindex='10001']"),
    ("Open a tensor", CLICK.format(".tensors a"), ".explanation"),
    ("Go back to the table", "history.back()", ".tensors a"),
    ("Compare it with a saved solution", CLICK.format("a.compare"), ".totals"),
]


def send_model(daemon: Daemon) -> None:
    """Dense layers, each with a weight, a bias, a result and its Relu."""
    ops: list[dict[str, Any]] = []
    ranges: dict[str, list[float]] = {"x": [0, 1]}
    weights = {}
    for i in range(LAYERS):
        w, b, y, relu = (f"layers.{i}.{part}" for part in ["weight", "bias", "out", "relu"])
        x = ops[-1]["outputs"][0] if ops else "x"
        ops.append({"op": "Gemm", "inputs": [x, w, b], "outputs": [y], "attrs": {"transB": 1}})
        ops.append({"op": "Relu", "inputs": [y], "outputs": [relu]})
        ranges |= {y: [-3, 1 + i % 37], relu: [0, 1 + i % 37]}
        high = [(1 + (i * 7 + c) % 101) / 128 for c in range(CHANNELS)]
        slices = {"axis": 0, "min": [-h for h in high], "max": high}
        weights[w] = weights[b] = {"min": -max(high), "max": max(high), "slices": slices}
    graph = {"inputs": ["x"], "tensors": {name: {} for name in weights}, "ops": ops}
    with daemon.connect() as client:
        client.rpc("graph", run="r", graph=graph)
        for step in range(STEPS):
            client.rpc("observe", run="r", step=step, ranges=ranges)
        client.rpc("observe", run="r", step=STEPS - 1, weights=weights)
        client.rpc("save", run="r", name="v1", options={"target": "int16x8"})


def main() -> None:
    times: dict[str, list[float]] = {name: [] for name, _, _ in ACTIONS}
    with tempfile.TemporaryDirectory() as folder, start_chromium() as driver:
        daemon = Daemon(BUILD / "bin" / "calibrantd", Path(folder) / "bench.db").start()
        try:
            page = Page(driver, daemon)
            send_model(daemon)
            for _ in range(ROUNDS):
                # A write keeps the daemon from recalling the last round's solution.
                daemon.rpc("observe", run="r", step=STEPS - 1, ranges={"x": [0, 1]})
                page.open()
                for name, action, selector in ACTIONS:
                    script = TIMED.replace("ACTION", action)
                    times[name].append(driver.execute_async_script(script, selector))
        finally:
            daemon.stop()
    print(f"\nThe web page on {4 * LAYERS + 1:,} tensors ({processor()})\n")
    print("| Action | Time |\n|---|---|")
    for name, rounds in times.items():
        print(f"| {name} | {statistics.median(rounds):.0f} ms |")


if __name__ == "__main__":
    main()
