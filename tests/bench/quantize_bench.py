"""cal_quantize and cal_dequantize beside PyTorch's, on one thread each."""

import ctypes
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from measure import Table, race
from observe_bench import DTYPES, SHAPES, Int64s, Tensor, library

ROUNDINGS = ["even", "away", "trunc"]


class IntTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_int),
        ("is_signed", ctypes.c_bool),
        ("rank", ctypes.c_int),
        ("shape", Int64s),
        ("strides", Int64s),
    )


def parse(text: str) -> ctypes.c_void_p:
    parsed = ctypes.c_void_p()
    size = ctypes.c_size_t(len(text))
    assert library.cal_type_parse(text.encode(), size, ctypes.byref(parsed), None) == 0
    return parsed


def converter(text: str, x: torch.Tensor, option: int, dtype: torch.dtype) -> Callable[[], object]:
    """Quantizes floats or dequantizes integers. Like the peer, each call allocates its output."""
    sizes = ctypes.c_int64 * x.dim()
    view = x.dim(), sizes(*x.shape), sizes(*x.stride())
    if x.is_floating_point():
        function, tensor = library.cal_quantize, Tensor(x.data_ptr(), DTYPES.index(x.dtype), *view)
    else:
        function, tensor = library.cal_dequantize, IntTensor(x.data_ptr(), x.itemsize, True, *view)
    call = partial(function, parse(text), ctypes.byref(tensor), option)
    n, shape = ctypes.c_size_t(x.numel()), tuple(x.shape)

    def convert() -> torch.Tensor:
        out = torch.empty(shape, dtype=dtype)
        assert call(ctypes.c_void_p(out.data_ptr()), n, None) == 0
        return out

    return convert


def compare(
    table: Table,
    work: str,
    case: str,
    ours: Callable[[], object],
    peer: tuple[str, Callable[[], object], float | None],
) -> None:
    name, theirs, target = peer
    got, want = ours(), theirs()
    want = want.int_repr() if want.is_quantized else want
    # PyTorch multiplies by the reciprocal, which may round the other way.
    assert (got.float() - want.float().view(got.shape)).abs().max() <= 1
    seconds = race(ours, theirs, clock=time.thread_time)
    table.row(work, case, name, *(got.numel() / s / 1e9 for s in seconds), target)


def per_layer(
    table: Table, case: str, x: torch.Tensor, target: float | None, rounding: str = "even"
) -> None:
    text = "!quant.uniform<i8:f32, 0.03:3>"
    ours = converter(text, x, ROUNDINGS.index(rounding), torch.int8)
    if x.dtype == torch.float32:
        theirs = partial(torch.quantize_per_tensor, x, 0.03, 3, torch.qint8)
    else:  # which PyTorch does not take
        theirs = lambda: torch.quantize_per_tensor(x.float(), 0.03, 3, torch.qint8)  # noqa: E731
    compare(table, "per layer", case, ours, ("quantize_per_tensor", theirs, target))


def random_pairs(n: int) -> tuple[torch.Tensor, torch.Tensor, list[str]]:
    scales, zero_points = (torch.rand(n) / 50 + 0.02).double(), torch.randint(-9, 9, (n,))
    pairs = zip(scales.tolist(), zero_points.tolist(), strict=True)
    return scales, zero_points, [f"{scale:.17e}:{zero}" for scale, zero in pairs]


def per_axis(table: Table, case: str, x: torch.Tensor, axis: int, target: float | None) -> None:
    scales, zero_points, pairs = random_pairs(x.shape[axis])
    ours = converter(f"!quant.uniform<i8:f32:{axis}, {{{','.join(pairs)}}}>", x, 0, torch.int8)
    theirs = partial(torch.quantize_per_channel, x, scales, zero_points, axis, torch.qint8)
    compare(table, "per axis", case, ours, ("quantize_per_channel", theirs, target))


def per_block(table: Table, x: torch.Tensor, size: int) -> None:
    scales, zero_points, pairs = random_pairs(x.numel() // size)
    text = f"!quant.uniform<i8:f32:{{0:{size}}}, {{{','.join(pairs)}}}>"
    ours = converter(text, x, 0, torch.int8)
    rows = x.view(-1, size)
    theirs = partial(torch.quantize_per_channel, rows, scales, zero_points, 0, torch.qint8)
    compare(table, "per block", f"blocks of {size}", ours, ("quantize_per_channel", theirs, None))


def dequantize(table: Table, case: str, x: torch.Tensor) -> None:
    scales, zero_points, pairs = random_pairs(x.shape[1])
    for work, text, q in (
        ("layer", ", 0.03:3", torch.quantize_per_tensor(x, 0.03, 3, torch.qint8)),
        (
            "axis",
            f":1, {{{','.join(pairs)}}}",
            torch.quantize_per_channel(x, scales, zero_points, 1, torch.qint8),
        ),
    ):
        stored = q.int_repr()
        ours = converter(f"!quant.uniform<i8:f32{text}>", stored, 0, torch.float32)
        compare(table, f"dequantize {work}", case, ours, ("dequantize", q.dequantize, None))


def wide_types(table: Table, x: torch.Tensor) -> None:
    ours = converter("!quant.uniform<i32:f32, 0.03>", x, 0, torch.int32)
    theirs = partial(torch.quantize_per_tensor, x, 0.03, 0, torch.qint32)
    compare(table, "per layer", "i32 storage", ours, ("quantize_per_tensor", theirs, None))


def awkward_inputs(table: Table) -> None:
    x = torch.randn(509, 1031)
    for case, y in {
        "64 values": torch.randn(64),
        "bf16": x.bfloat16(),
        "f16": x.half(),
        "f64": x.double(),
        "transposed": x.T,
        "every other column": x[:, ::2],
    }.items():
        per_layer(table, case, y, None)
    for rounding in ROUNDINGS[1:]:
        per_layer(table, f"rounding {rounding}", x, None, rounding)
    wide_types(table, x)
    for case, y, axis in (
        ("3 channels, last", torch.randn(419, 419, 3), 2),
        ("50,000 channels, last", torch.randn(11, 50_000), 1),
        ("50,000 channels, first", torch.randn(50_000, 11), 0),
        ("7 x 7 images", torch.randn(21, 512, 7, 7), 1),
        ("3 x 3 filters, axis 1", torch.randn(250, 250, 3, 3), 1),
    ):
        per_axis(table, case, y, axis, None)
    per_block(table, torch.randn(128 * 4096), 32)


def main() -> None:
    warnings.filterwarnings("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = Table(f"Quantize, beside torch {torch.__version__}", "G values/s")
    for size, shape in SHAPES.items():
        x = torch.randn(shape)
        per_layer(table, size, x, 1)
        per_axis(table, f"{size}, channels first", x, 1, 10)
        per_axis(table, f"{size}, channels last", x.permute(0, 2, 3, 1).contiguous(), 3, 10)
        dequantize(table, size, x)
    awkward_inputs(Table("Quantize awkward inputs, of about 512 K values", "G values/s"))


if __name__ == "__main__":
    main()
