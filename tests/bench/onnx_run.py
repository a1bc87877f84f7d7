"""Usage: onnx_run.py MODEL FEEDS OUTPUTS, both pickles. Small, to start soon under qemu."""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnxruntime

# For each output of a model, its value for each input.
Outputs = list[tuple[np.ndarray, ...]]


def open_session(model: Path) -> onnxruntime.InferenceSession:
    """One thread, and all of the runtime's optimizations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_all(model: Path, feeds: list[dict[str, np.ndarray]]) -> Outputs:
    session = open_session(model)
    return list(zip(*(session.run(None, feed) for feed in feeds), strict=True))


def snr_db(wanted: Outputs, got: Outputs, centred: bool = False) -> float:
    """Of the worst float output, within 99 dB of 0. A language model's logits are to be `centred`
    along the vocabulary, since their common offset is large and means nothing."""

    def power(values: np.ndarray) -> np.float64:
        values = values - values.mean(-1, keepdims=True) if centred else values
        return np.square(values).sum(dtype=np.float64)

    with np.errstate(all="ignore"):
        ratios = [
            sum(map(power, ys)) / sum(power(y - z) for y, z in zip(ys, zs, strict=True))
            for ys, zs in zip(wanted, got, strict=True)
            if ys[0].dtype.kind == "f"
        ]
        return float(np.nan_to_num(10 * np.log10(ratios), nan=-99).min().clip(-99, 99))


if __name__ == "__main__":
    model, feeds, outputs = map(Path, sys.argv[1:])
    outputs.write_bytes(pickle.dumps(run_all(model, pickle.loads(feeds.read_bytes()))))
