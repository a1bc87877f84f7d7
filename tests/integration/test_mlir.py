"""Seeded random types and tensors, beside the real mlir-opt and mlir-runner."""

import json
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from places import ROOT
from random_types import (
    FLOATS,
    assert_same_bits,
    braces,
    convert,
    full_bounds,
    random_uniform,
)

LLVM = Path("/usr/lib/llvm-22")
TABLE = ROOT / "tests/data/mlir-types.jsonl"
RARE_FLOATS = """tf32 f80 f128 f8E5M2 f8E4M3 f8E4M3FN f8E5M2FNUZ f8E4M3FNUZ f8E4M3B11FNUZ f8E3M4
    f8E8M0FNU f6E2M3FN f6E3M2FN f4E2M1FN""".split()  # noqa: SIM905
# What MLIR accepts by accident, and calibrant refuses.
QUIRKS = 'would wrap it|two block sizes|a scale, but found "{"|is -?nan|:-?nan;'
LOWERING = """--lower-quant-ops --canonicalize --convert-elementwise-to-linalg
    --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops --lower-affine
    --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts"""


def run(*command, text, check=True):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode in ((0,) if check else (0, 1)), result.stderr[-2000:]
    return result.stdout


def mlir_verdicts(functions):
    """Each function is named @f. Gives the text of its arguments, or None if it is refused."""
    chunks = (text.replace("@f", f"@f{i}") for i, text in enumerate(functions))
    module = "\n// -----\n".join(chunks)
    out = run(LLVM / "bin/mlir-opt", "--split-input-file", text=module, check=False)
    printed = dict(re.findall(r"@f(\d+)\((.*)\)", out))
    return [printed.get(str(i)) for i in range(len(functions))]


def mlir_types(texts):
    return mlir_verdicts([f"func.func private @f({text})" for text in texts])


@pytest.fixture
def our_types(build_dir):
    def print_types(texts):
        return run(build_dir / "tests/print_types", text="\n".join(texts)).splitlines()

    return print_types


def random_real(rng):
    value = float(np.exp2(rng.uniform(-1, 1) * rng.choice([2, 2, 10, 25, 150, 1010])))
    return rng.choice(
        [
            f"{value:.17e}",
            f"{value:#.{rng.integers(1, 9)}g}",
            f"{round(value * 64) / 64 + 0.5:f}",
            f"{2.0 ** round(np.log2(value)):.17e}",
            "0x" + struct.pack(">d", value).hex(),
        ]
    )


def random_text(rng):
    bits, prefix = int(rng.integers(1, 33)), rng.choice(["i", "u", "si", "ui"])
    low, high = full_bounds(bits, "u" not in prefix)
    storage = f"{prefix}{bits}"
    if rng.random() < 0.3:
        storage += "<{}:{}>".format(*sorted(rng.integers(low - 1, high + 2, 2)))
    expressed = rng.choice(list(FLOATS) if rng.random() < 0.6 else RARE_FLOATS)

    def pairs(shape):
        if shape:
            return braces([pairs(shape[1:]) for _ in range(shape[0])])
        # In a sub-channel type of one bit, MLIR reads -1 as 0.
        zero_point = rng.integers(low, high + 1) if bits > 1 else 1
        return random_real(rng) + rng.choice(["", f":{zero_point}"])

    blocks = braces([f"{axis}:{rng.integers(1, 99)}" for axis in range(rng.integers(3), 0, -1)])
    nested = pairs(list(rng.integers(1, 3, rng.integers(1, 3))))
    return "!quant." + rng.choice(
        [
            f"any<{storage}{rng.choice(['', ':' + expressed])}>",
            f"uniform<{storage}:{expressed}, {pairs([])}>",
            f"uniform<{storage}:{expressed}:{rng.integers(5)}, {pairs([rng.integers(1, 4)])}>",
            f"uniform<{storage}:{expressed}:{blocks}, {nested}>",
            f"calibrated<{expressed}<-{random_real(rng)}:{random_real(rng)}>>",
        ],
        p=[0.05, 0.2, 0.15, 0.5, 0.1],
    )


def mistyped(rng, text):
    at = rng.integers(1, len(text))
    return text[:at] + rng.choice(["", *" -+.,:<>{}0e1x"]) + text[at + rng.integers(2) :]


def test_random_and_mistyped_types_get_the_verdict_and_the_text_of_mlir(our_types):
    rng = np.random.default_rng(1)
    texts = [random_text(rng) for _ in range(2000)]
    texts += [mistyped(rng, text) for text in texts]
    ours, theirs = our_types(texts), mlir_types(texts)
    again = mlir_types([text or "" for text in theirs])
    for text, our, their, read_back in zip(texts, ours, theirs, again, strict=True):
        if our.startswith("error: "):
            assert their is None or re.search(QUIRKS, our), (text, our)
        else:
            assert our == their or (their and read_back != their), text
    accepted = [i for i, text in enumerate(ours) if not text.startswith("error: ")]
    assert 1500 < len(accepted) < 3000
    assert mlir_types([ours[i] for i in accepted]) == [theirs[i] for i in accepted]


def test_what_is_printed_for_a_quirk_reads_back_in_mlir_as_the_same_type(our_types):
    rows = map(json.loads, TABLE.read_text().splitlines())
    texts = [row["text"] for row in rows if "quirk" in row]
    texts += [
        f"!quant.uniform<i8:{name}:{{}}, {{{limit:.17e}}}>"
        for name, limits in {
            "f16": (2.0**-24, 65504),
            "bf16": (2.0**-133, 2.0**128 - 2.0**120),
            "tf32": (2.0**-136, 2.0**128 - 2.0**117),
            "f32": (2.0**-149, 2.0**128 - 2.0**104),
            "f8E8M0FNU": (2.0**-127, 2.0**127),
        }.items()
        for limit in limits
    ]
    kept = {a: b for a, b in zip(texts, our_types(texts), strict=True) if b.startswith("!")}
    assert len(kept) == 15
    assert None not in mlir_types(kept)
    assert mlir_types(kept.values()) == mlir_types(kept)


def test_shapes_get_the_verdict_of_mlirs_cast_operations(our_types):
    rng = np.random.default_rng(2)
    texts, functions = [], []
    for _ in range(600):
        uniform = random_uniform(rng, 8, "f32")
        sizes = [rng.choice([n, n, n, n, "?", 0, n + 1, 2 * n]) for n in uniform.shape]
        sizes = [sizes, sizes, sizes, sizes[1:], [*sizes, 1], ["*"]][rng.integers(6)]
        start = "tensor<" + "".join(f"{n}x" for n in sizes)
        texts.append(f"{start}{uniform}>")
        cast = f"%q = quant.qcast %x : {start}f32> to {texts[-1]}"
        functions.append(f"func.func @f(%x: {start}f32>) {{\n{cast}\nreturn\n}}")
    verdicts = mlir_verdicts(functions)
    for text, our, their in zip(texts, our_types(texts), verdicts, strict=True):
        assert our.startswith("error: ") == (their is None), (text, our)
    assert 100 < verdicts.count(None) < 500


def bits_of(reals, expressed):
    bits = reals.view(f"u{reals.itemsize}")
    return np.array(bits >> 16, np.uint16) if expressed == "bf16" else bits


def lowered_case(i, uniform, reals, stored):
    """A function that prints the quantized `reals`, then the bits of the dequantized `stored`."""

    def tensor(element):
        return "tensor<" + "".join(f"{n}x" for n in uniform.shape) + f"{element}>"

    def show(name, source, extension):
        return f"""
          %{name}64 = arith.{extension} %{name} : {source} to {tensor("i64")}
          %{name}_any = tensor.cast %{name}64 : {tensor("i64")} to tensor<*xi64>
          call @printMemrefI64(%{name}_any) : (tensor<*xi64>) -> ()"""

    raw = bits_of(reals, uniform.expressed)
    real, quantized = tensor(uniform.expressed), tensor(uniform)
    storage, bits = tensor(f"i{uniform.bits}"), tensor(f"i{8 * raw.itemsize}")
    return f"""
        func.func @case{i}() {{
          %x = arith.constant dense<"0x{raw.tobytes().hex()}"> : {real}
          %q = quant.qcast %x : {real} to {quantized}
          %s = quant.scast %q : {quantized} to {storage}
          {show("s", storage, "extsi" if uniform.signed else "extui")}
          %t = arith.constant dense<{stored.tolist()}> : {storage}
          %r = quant.scast %t : {storage} to {quantized}
          %y = quant.dcast %r : {quantized} to {real}
          %b = arith.bitcast %y : {real} to {bits}
          {show("b", bits, "bitcast" if raw.itemsize == 8 else "extui")}
          return
        }}"""


@pytest.mark.parametrize("expressed", FLOATS)
def test_trunc_and_dequantize_give_the_bits_of_the_lowering(bin_dir, expressed):
    rng = np.random.default_rng(list(FLOATS).index(expressed))
    cases = []
    for i in range(31):
        # Past 15 bits, stored values overflow an f16.
        bits = 2 + i % (14 if expressed == "f16" else 31)
        uniform = random_uniform(rng, bits, expressed, narrowed=i % 3 == 0)
        low, high = full_bounds(bits, uniform.signed)
        # Past the width the lowering is undefined, and rounding errors must not lead there.
        reals = uniform.reals(rng, low + (high - low) / 20, high - (high - low) / 20)
        cases.append((uniform, reals, np.array(rng.integers(low, high + 1, uniform.shape))))
    calls = "\n".join(f"call @case{i}() : () -> ()" for i in range(len(cases)))
    module = "func.func private @printMemrefI64(tensor<*xi64>)"
    module += "".join(lowered_case(i, *case) for i, case in enumerate(cases))
    module += f"\nfunc.func @main() {{\n{calls}\nreturn\n}}"
    libraries = ",".join(f"{LLVM}/lib/libmlir_{name}runner_utils.so" for name in ("", "c_"))
    out = run(
        LLVM / "bin/mlir-runner",
        *("-O0", "-e", "main", "-entry-point-result=void", f"-shared-libs={libraries}"),
        text=run(LLVM / "bin/mlir-opt", *LOWERING.split(), text=module),
    )
    printed = [re.findall(r"-?\d+", part) for part in re.findall(r"data = ([^U]*)", out)]
    for (uniform, reals, stored), *theirs in zip(cases, printed[::2], printed[1::2], strict=True):
        quantized = convert(bin_dir, "quantize", uniform, reals, "--rounding", "trunc")
        dequantized = bits_of(convert(bin_dir, "dequantize", uniform, stored), expressed)
        for ours, numbers in zip((quantized, dequantized), theirs, strict=True):
            their = np.array(numbers, np.int64).reshape(uniform.shape)
            assert_same_bits(ours.astype(np.int64), their, uniform)
