"""Usage: onnx_run.py MODEL FEEDS OUTPUTS, both pickles. Small, to start soon under qemu."""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def open_session(model: Path) -> onnxruntime.InferenceSession:
    """One thread, and all of the runtime's optimizations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_all(model: Path, feeds: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
    session = open_session(model)
    return [session.run(None, feed)[0] for feed in feeds]


def snr_db(wanted: list[np.ndarray], got: list[np.ndarray]) -> float:
    signal = sum(np.square(y).sum(dtype=np.float64) for y in wanted)
    noise = sum(np.square(y - z).sum(dtype=np.float64) for y, z in zip(wanted, got, strict=True))
    return float(10 * np.log10(signal / noise))


if __name__ == "__main__":
    model, feeds, outputs = map(Path, sys.argv[1:])
    outputs.write_bytes(pickle.dumps(run_all(model, pickle.loads(feeds.read_bytes()))))
