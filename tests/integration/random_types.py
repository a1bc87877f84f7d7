"""Seeded uniform types with tensors that fit them, and the command that converts those."""

import io
import subprocess
from dataclasses import dataclass

import numpy as np

# NumPy has no bf16, so those values are held in float32.
FLOATS = {"f16": np.float16, "bf16": np.float32, "f32": np.float32, "f64": np.float64}


def rounded(values, expressed):
    values = np.array(values, FLOATS[expressed])
    if expressed == "bf16":
        bits = values.view(np.uint32)
        return np.array((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16, np.uint32).view(np.float32)
    return values


def full_bounds(bits, signed):
    low = -(2 ** (bits - 1)) if signed else 0
    return low, low + 2**bits - 1


def braces(items):
    return items if isinstance(items, str) else "{" + ", ".join(map(braces, items)) + "}"


@dataclass
class Uniform:
    bits: int
    signed: bool
    bounds: tuple
    expressed: str
    shape: tuple
    slicing: object  # None, an axis, or {axis: block size}
    scales: np.ndarray  # of the tensor's rank
    zero_points: np.ndarray

    def __str__(self):
        pairs = [
            f"{scale:.17e}:{zero}"
            for scale, zero in zip(self.scales.flat, self.zero_points.flat, strict=True)
        ]
        head = f"{'ui'[self.signed]}{self.bits}<{self.bounds[0]}:{self.bounds[1]}>:{self.expressed}"
        if self.slicing is None:
            return f"!quant.uniform<{head}, {pairs[0]}>"
        if isinstance(self.slicing, int):
            return f"!quant.uniform<{head}:{self.slicing}, {braces(pairs)}>"
        blocks = braces([f"{axis}:{size}" for axis, size in self.slicing.items()])
        nested = np.reshape(pairs, self.scales.shape).tolist()
        return f"!quant.uniform<{head}:{blocks}, {braces(nested)}>"

    def spread(self, pairs):
        """Gives each element its pair's value."""
        for axis, size in enumerate(self.shape):
            pairs = pairs.repeat(size // pairs.shape[axis], axis)
        return pairs

    def reals(self, rng, low, high):
        """Values that stand for `low` to `high`, of which half lie on a tie or just beside one."""
        stored = rng.uniform(low, high, self.shape)
        stored = np.where(rng.random(self.shape) < 0.5, stored, np.round(stored * 2) / 2)
        nudge = 1 + rng.integers(-1, 2, self.shape) * np.finfo(FLOATS[self.expressed]).eps.item()
        scales = rounded(self.spread(self.scales), self.expressed)
        return rounded((stored - self.spread(self.zero_points)) * scales * nudge, self.expressed)


def random_uniform(rng, bits, expressed, *, narrowed=False, one_block_axis=False):
    signed = bool(rng.integers(2))
    low, high = bounds = full_bounds(bits, signed)
    if narrowed:
        least = int(rng.integers(low, high))
        bounds = least, int(rng.integers(least, high)) + 1
    rank = int(rng.choice(5, p=[0.04, 0.24, 0.36, 0.2, 0.16]))
    shape = tuple(int(n) for n in rng.integers(1, [2, 200, 24, 9, 6][rank], rank))
    kind, slicing, pairs = rng.integers(3) if rank else 0, None, [1] * rank
    if kind == 1:
        slicing = int(rng.integers(rank))
        pairs[slicing] = shape[slicing]
    elif kind == 2:
        axes = [int(axis) for axis in rng.permutation(rank)]
        slicing = {}
        for i, axis in enumerate(axes if one_block_axis else axes[: rng.integers(rank + 1)]):
            sizes = [n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0]
            slicing[axis] = 1 if one_block_axis and i else int(rng.choice(sizes))
            pairs[axis] = shape[axis] // slicing[axis]
    scales = np.where(
        rng.random(pairs) < 0.2, 2.0 ** rng.integers(-9, 0, pairs), rng.uniform(0.001, 0.5, pairs)
    )
    zero_points = np.array(rng.integers(low, high + 1, pairs))
    return Uniform(bits, signed, bounds, expressed, shape, slicing, scales, zero_points)


def convert(bin_dir, command, uniform, array, *options):
    file = io.BytesIO()
    np.save(file, array)
    arguments = [bin_dir / "calibrant", command, str(uniform), "-", "-", *options]
    result = subprocess.run(arguments, input=file.getvalue(), capture_output=True)
    assert result.returncode == 0, result.stderr
    return np.load(io.BytesIO(result.stdout))


def assert_same_bits(ours, theirs, case):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), case
    unsigned = f"u{ours.itemsize}"
    np.testing.assert_array_equal(ours.view(unsigned), theirs.view(unsigned), str(case))
