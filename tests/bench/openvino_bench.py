"""The costs of OpenVINO's kernels."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import BUILD, least_seconds, processor

sys.path.insert(0, str(BUILD / "python"))
sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
import calibrant.onnx
from onnx_cases import make, noise
from openvino_run import Compiled

CONV = "Conv<pads = [1, 1, 1, 1], group = {}>".format
# An op, the shapes of its input and weight, and its multiplications for each value of its result.
LAYERS = {
    "matrix": ("MatMul", (128, 384), (384, 384), 384),
    "convolution": (CONV(1), (1, 64, 28, 28), (64, 64, 3, 3), 64 * 9),
    "depthwise": (CONV(96), (1, 96, 56, 56), (96, 1, 3, 3), 9),
    "groups of 4": (CONV(32), (1, 128, 28, 28), (128, 4, 3, 3), 4 * 9),
}
# With no goal and no timed costs, every layer is quantized.
EVERYTHING = {"base": "int8", "activations": [{"storage": "u8"}], "floor_db": 0, "goal_db": -100}


def chain(path, n, op, shape, weight, quantized):
    body = " ".join(f"c{i} = {op}(r{i}, w{i}) r{i + 1} = Relu(c{i})" for i in range(n))
    weights = {f"w{i}": noise(*weight, seed=i) / 16 for i in range(n)}
    model = make(f"(float{[*shape]} r0) => (float{[*shape]} r{n})", body, **weights)
    ranges = {f"{letter}{i}": (-6, 6) for letter in "cr" for i in range(n + 1)}
    onnx.save(model, path)
    if quantized:
        calibrant.onnx.quantize(model, path, summaries=ranges, target=EVERYTHING, report=False)
    return Compiled(path)


def time_kernels(path):
    """Chains of 10 and of 2 layers differ by 8 kernels, and by nothing else."""
    for name, (op, shape, weight, depth) in LAYERS.items():
        for quantized in (False, True):
            chains = [chain(path, n, op, shape, weight, quantized) for n in (2, 10)]
            short, long = least_seconds(chains, [[noise(*shape)]], 20)
            ns = (long - short) * 1e9 / (8 * np.prod(shape) * depth)
            print(f"{name:12} {'integer' if quantized else 'float':8} {ns:.4f} ns a product")
    times, sizes = [], (2**13, 2**16)
    for n in sizes:
        onnx.save(make(f"(float[{n}] x) => (float[{n}] y)", "y = Relu(x)"), path)
        times += [*least_seconds([Compiled(path)], [[noise(n)]], 200)]
    print(f"a pass {np.diff(times)[0] * 1e9 / np.diff(sizes)[0]:.3f} ns a value, with a copy")


if __name__ == "__main__":
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        time_kernels(Path(folder) / "chain.onnx")
