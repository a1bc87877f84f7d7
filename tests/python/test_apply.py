"""`apply` from Python, judged by PyTorch's products."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from calibrant import InvalidError, _native

OPEN = {"storage": "i8", "bounds": [-127, 127], "axis": 0, "scales": [], "zero_points": []}
INPUT = {"storage": "u8", "bounds": [0, 255], "axis": None, "scales": [0.05], "zero_points": [100]}
BIAS = {"storage": "i32", "bounds": [-(2**31), 2**31 - 1]}


class Convolution:
    """One of 1 to 3 axes, with uneven channels and a rewrite of each kind that it may have."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        rank, transposed, groups = seed % 3 + 1, seed % 2 == 1, [1, 1, 2, 6][seed // 6 % 4]
        kernel, strides, dilations = random.integers([[3], [1], [1]], [[5], [3], [3]], (3, rank))
        pads = random.integers(0, 2, rank).tolist() if seed // 6 % 4 else [0] * rank
        shape = (6, 12 // groups) if transposed else (12, 6 // groups)
        self.weight = random.normal(size=(*shape, *kernel)).astype(np.float32)
        self.reading = {
            "groups": groups,
            "strides": strides.tolist(),
            "dilations": dilations.tolist(),
            "pads": pads * 2,
            "transposed": transposed,
            "in_scales": random.uniform(0.5, 2, 6),
            "in_shifts": np.zeros(6) if transposed or any(pads) else random.normal(size=6),
            "float_channels": [4, 1] if groups == 1 else [],
        }
        self.layer = self.reading | {
            "out_axis": int(transposed),
            "in_axis": int(not transposed),
            "bias": random.normal(size=12),
            "out_scales": random.uniform(0.5, 2, 12),
            "out_shifts": random.normal(size=12),
        }

    def along(self, vector, axis=1):
        return np.reshape(vector, [-1 if d == axis else 1 for d in range(self.weight.ndim)])

    def batch(self):
        """Its neighbouring places and channels are alike."""
        shape = (16, 6, *[[200], [20, 18], [8, 9, 7]][self.weight.ndim - 3])
        shared = self.random.normal(size=(16, *[1] * (self.weight.ndim - 1)))
        return (1 + shared - shared.mean() + 0.2 * self.random.normal(size=shape)).astype(
            np.float32
        )

    def run(self, x, weight, bias=None):
        r, rank = self.reading, weight.ndim - 2
        product = getattr(torch.nn.functional, f"conv{'_transpose' * r['transposed']}{rank}d")
        y = product(
            *(torch.tensor(array, dtype=torch.float64) for array in (x, weight)),
            stride=r["strides"],
            padding=r["pads"][:rank],
            dilation=r["dilations"],
            groups=r["groups"],
        )
        return y.numpy() + (0 if bias is None else self.along(bias))

    def run_rewritten(self, x, result):
        """As a runtime would, with a quantized input if there are codes."""
        layer, floats = self.layer, self.reading["float_channels"]
        x = (x - self.along(layer["in_shifts"])) / self.along(layer["in_scales"])
        y = self.run(x[:, floats], result["float_weights"]) if floats else 0
        if result["codes"] is None:
            y += self.run(x, result["weight"], result["bias"])
        else:
            weight = result["codes"] * self.along(result["scales"], layer["out_axis"])
            x = np.clip(np.rint(x / 0.05), -100, 155) * 0.05
            y += self.run(x, weight, result["bias_codes"] * result["bias_scales"])
        return y * self.along(layer["out_scales"]) + self.along(layer["out_shifts"])


@pytest.mark.parametrize("seed", range(24))
def test_a_rewritten_layer_computes_the_same_function(seed):
    c = Convolution(seed)
    x, result = c.batch(), _native.apply(c.weight, **c.layer)
    assert c.run_rewritten(x, result) == pytest.approx(
        c.run(x, c.weight, c.layer["bias"]), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(24))
def test_inputs_lower_the_error_on_another_batch(seed):
    c = Convolution(seed)
    kernel = c.weight.shape[2:]
    inputs = _native.Inputs(6, 1, kernel=kernel, input_type=INPUT, gram=True, **c.reading)
    for _ in range(4):
        inputs.add(c.batch())
    x = c.batch()

    def error(rounding, **more):
        entry = OPEN | {"axis": None, "scales": [0.25], "zero_points": [0], "rounding": rounding}
        result = _native.apply(
            c.weight, type=entry, input_type=INPUT, bias_type=BIAS, **c.layer, **more
        )
        return np.mean((c.run_rewritten(x, result) - c.run(x, c.weight, c.layer["bias"])) ** 2)

    assert error("compensated", inputs=inputs) < 0.9 * error("even", inputs=inputs)
    assert error("even", inputs=inputs) < error("even")


def test_the_effective_layer_is_what_the_codes_compute():
    c = Convolution(0)
    result = _native.apply(c.weight, type=OPEN, input_type=INPUT, bias_type=BIAS, **c.layer)
    effective = _native.apply(c.weight, type=OPEN, effective=True, **c.layer)
    steps = np.rint(c.batch() / 0.05).clip(-100, 155) * 0.05
    x = steps * c.along(c.layer["in_scales"]) + c.along(c.layer["in_shifts"])
    expected = c.run(x, effective["weight"], effective["bias"])
    assert c.run_rewritten(x, result) == pytest.approx(expected, abs=2e-3)


def test_threads_may_share_inputs_of_any_dtype():
    random = np.random.default_rng(0)
    weight, x = random.normal(size=(2, 300, 300)).astype(np.float16)
    entry = OPEN | {"rounding": "compensated"}

    def codes(inputs):
        return _native.apply(weight, out_axis=0, in_axis=1, type=entry, inputs=inputs)["codes"]

    dense, strided = (_native.Inputs(300, gram=True) for _ in "ab")
    dense.add(x.astype(np.float32))
    strided.add(torch.tensor(x.T.copy()).T)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(codes, [dense, strided] * 4)
    assert all((first == other).all() for other in others)


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"mean": [1, 2]}, TypeError, "unexpected keyword 'mean'"),
        ({"inputs": np.ones(2)}, TypeError, "must be an Inputs"),
        ({"type": OPEN | {"storage": "f8"}}, ValueError, "a storage such as 'i8'"),
        ({"type": OPEN | {"rounding": "up"}}, ValueError, "the rounding is 'up'"),
        ({"type": OPEN | {"scales": [1, 2]}}, ValueError, "2 scales and 0 zero points"),
        ({"type": OPEN | {"axis": 2}}, InvalidError, "axis is 2"),
        ({"type": OPEN | {"blocks": [[1, 3]]}}, InvalidError, "blocks of 3 do not divide"),
        ({"input_type": OPEN}, InvalidError, "must be per-layer"),
    ],
)
def test_bad_keywords_are_named(keywords, kind, message):
    with pytest.raises(kind, match=message):
        _native.apply(np.ones((2, 2)), out_axis=0, in_axis=1, **keywords)


@pytest.mark.parametrize(("asked", "chosen"), [(None, "Haswell"), ("Nehalem", "Nehalem")])
def test_blas_has_fast_kernels_on_a_processor_that_it_does_not_know(build_dir, asked, chosen):
    raptor_lake = "qemu-x86_64", "-cpu", "Haswell,model=186"
    script = f"import ctypes; ctypes.CDLL('{build_dir}/python/calibrant/_blas.abi3.so')"
    env = {"OPENBLAS_VERBOSE": "2"} | ({"OPENBLAS_CORETYPE": asked} if asked else {})
    command = *raptor_lake, sys.executable, "-S", "-c", script
    said = subprocess.run(command, env=env, check=True, capture_output=True, text=True).stderr
    assert said.endswith(f"Core: {chosen}\n")


def test_blas_is_loaded_only_to_compensate_and_keeps_to_itself():
    script = """
import os, re, numpy
from calibrant import _native
def state():
    caught = re.search(r"SigCgt.*", open("/proc/self/status").read())[0]
    return len(os.listdir("/proc/self/task")), caught
before = state()
_native.Inputs(2).add(numpy.eye(2))
assert "_blas.abi3" not in open("/proc/self/maps").read()
inputs = _native.Inputs(500, gram=True)
inputs.add(numpy.eye(500))
entry = {"storage": "i8", "bounds": [-127, 127], "rounding": "compensated"}
_native.apply(numpy.eye(500), out_axis=0, in_axis=1, type=entry, inputs=inputs)
assert state() == before
print(re.search(r"/.*_blas.abi3.so", open("/proc/self/maps").read())[0])
"""
    module = subprocess.check_output([sys.executable, "-c", script], text=True).strip()
    symbols = subprocess.check_output(["nm", "-D", module], text=True)
    assert [word for word in symbols.split() if "blas" in word or "potrf" in word] == [
        "PyInit__blas"
    ]
