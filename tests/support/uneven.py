"""A run whose solution has a rewrite: the channels of "h" are far apart, and "w" evens them out."""

import numpy as np

N, ROWS = 128, 1000
PEAKS = np.geomspace(0.05, 10, N).astype(np.float32)
WEIGHT = np.random.default_rng(0).standard_normal((N, N)) / PEAKS[:, None]
GRAPH = {
    "inputs": ["x"],
    "outputs": ["y"],
    "tensors": {
        "x": {"shape": [ROWS, N], "range": [-1, 1]},
        "h": {"shape": [ROWS, N]},
        "y": {"shape": [ROWS, N], "range": [-12, 12]},
        "gain": {"shape": [N], "values": PEAKS.tolist()},
        "w": {"shape": [N, N], "values": WEIGHT.ravel().tolist()},
    },
    "ops": [
        {"op": "Mul", "name": "norm", "inputs": ["x", "gain"], "outputs": ["h"]},
        {"op": "MatMul", "name": "fc", "inputs": ["h", "w"], "outputs": ["y"]},
    ],
}


def fill(daemon, run):
    moments = {"axis": 1, "min": (-PEAKS).tolist(), "max": PEAKS.tolist(), "count": ROWS}
    moments |= {"sum": [0] * N, "sum_of_squares": (ROWS * PEAKS**2 / 9).tolist()}
    summary = {"min": -10, "max": 10, "count": ROWS * N, "moments": moments}
    daemon.rpc("graph", run=run, graph=GRAPH, target="onnxruntime")
    daemon.rpc("observe", run=run, summaries={"h": summary})
