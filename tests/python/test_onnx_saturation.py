"""On AVX2 without VNNI, which qemu emulates, a model must give what it gives anywhere else."""

import subprocess
import sys
from pathlib import Path

import calibrant.onnx
import numpy as np
from onnx_cases import make, noise, open_session

RUNNER = """
import sys, numpy, onnxruntime
feed = dict(numpy.load(sys.argv[1]))
for path in sys.argv[2:]:
    numpy.savez(path + ".npz", *onnxruntime.InferenceSession(path).run(None, feed))
"""
# Each reaches another kernel, or another order of the weights.
LAYERS = [
    ("Conv(x{0}, w{0})", (1, 16, 5, 5), (16, 16, 3, 3)),
    ("Conv(x{0}, w{0})", (1, 3, 5, 5), (16, 3, 3, 3)),
    ("Conv(x{0}, w{0})", (1, 1, 6, 6), (16, 1, 5, 5)),
    ("Conv(x{0}, w{0})", (1, 7, 3, 3), (9, 7, 1, 1)),
    ("Conv<strides = [2]>(x{0}, w{0})", (1, 6, 9), (8, 6, 3)),
    ("Conv<group = 2>(x{0}, w{0})", (1, 10, 4, 4), (8, 5, 3, 3)),
    ("Conv<group = 4>(x{0}, w{0})", (1, 4, 4, 4), (8, 1, 3, 3)),
    ("Conv<group = 16>(x{0}, w{0})", (1, 16, 4, 4), (16, 1, 3, 3)),
    ("Conv<group = 5>(x{0}, w{0})", (1, 5, 4, 4), (5, 1, 2, 2)),
    ("Gemm(x{0}, w{0})", (1, 33), (33, 20)),
    ("Gemm<transB = 1>(x{0}, w{0})", (5, 33), (20, 33)),
    ("MatMul(x{0}, w{0})", (2, 3, 1001), (1001, 8)),
    ("MatMul(x{0}, w{0})", (2, 3, 17), (2, 17, 8)),
    ("MatMul(x{0}, w{0})", (3, 3, 40), (40,)),
]


def test_no_kernel_saturates_by_default(tmp_path):
    feed, weights, inputs, outputs, body = {}, {}, [], [], ""
    for i, (op, x_shape, weight_shape) in enumerate(LAYERS):
        feed[f"x{i}"] = np.ones(x_shape, np.float32)  # the greatest code
        weights[f"w{i}"] = np.cbrt(noise(*weight_shape))  # most are large
        inputs.append(f"float{list(x_shape)} x{i}")
        outputs.append(f"float[] y{i}")
        body += f"y{i} = {op.format(i)}\n"
    model = make(f"({', '.join(inputs)}) => ({', '.join(outputs)})", body, **weights)
    safe, unsafe = tmp_path / "safe.onnx", tmp_path / "unsafe.onnx"
    calibrant.onnx.quantize(model, safe, [feed])
    calibrant.onnx.quantize(model, unsafe, [feed], avx2_safe=False)
    np.savez(tmp_path / "feed.npz", **feed)
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", RUNNER]
    subprocess.run([*command, tmp_path / "feed.npz", safe, unsafe], check=True)

    def wrong(path: Path):
        pairs = zip(
            open_session(model).run(None, feed), np.load(f"{path}.npz").values(), strict=True
        )
        return [
            i for i, (y, got) in enumerate(pairs) if np.abs(y - got).max() > 0.03 * np.abs(y).max()
        ]

    assert wrong(safe) == []
    depthwise = (7, 8)
    assert wrong(unsafe) == [i for i in range(len(LAYERS)) if i not in depthwise]
