"""cal_summary_add beside PyTorch's observers and reductions, on one thread each."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from measure import BUILD, Table, race
from torch.ao.quantization.observer import HistogramObserver, PerChannelMinMaxObserver

Int64s = ctypes.POINTER(ctypes.c_int64)
library = ctypes.CDLL(str(BUILD / "lib" / "libcalibrant.so"))
libc = ctypes.CDLL(None)

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
# Activations as (batch, channels, height, width). The last is far larger than the cache.
SHAPES = {"32 K": (2, 64, 16, 16), "512 K": (4, 128, 32, 32), "25 M": (32, 256, 56, 56)}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", Int64s),
        ("strides", Int64s),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("histogram", ctypes.c_bool),
        ("per_axis", ctypes.c_bool),
        ("axis", ctypes.c_int),
        ("block_axis", ctypes.c_int),
        ("block_size", ctypes.c_int64),
        ("whole_shape", Int64s),
        ("offset", Int64s),
    )


class Summary(ctypes.Structure):
    _fields_ = (
        ("min", ctypes.c_float),
        ("max", ctypes.c_float),
        ("counts", ctypes.c_uint64 * 6),
        ("slices", ctypes.c_void_p),
        ("histogram", ctypes.c_void_p),
    )


@contextmanager
def observer(x: torch.Tensor, options: Options) -> Iterator[Callable[[], object]]:
    """A call that adds `x` to a running summary, which must come out with the right ends."""
    sizes = ctypes.c_int64 * x.dim()
    tensor = Tensor(
        x.data_ptr(), DTYPES.index(x.dtype), x.dim(), sizes(*x.shape), sizes(*x.stride())
    )
    summary = Summary()
    library.cal_summary_init(ctypes.byref(summary))
    yield partial(library.cal_summary_add, *map(ctypes.byref, (summary, tensor, options)), None)
    assert (summary.min, summary.max) == (x.min().float().item(), x.max().float().item())
    library.cal_summary_fini(ctypes.byref(summary))


def compare(
    table: Table,
    work: str,
    case: str,
    x: torch.Tensor,
    options: Options,
    *peers: tuple[str, Callable[[], object], float | None],
) -> None:
    with observer(x, options) as add:
        ours, *others = (x.numel() / s / 1e9 for s in race(add, *(peer[1] for peer in peers)))
    for (name, _, target), theirs in zip(peers, others, strict=True):
        table.row(work, case, name, ours, theirs, target)


def fastest_read(x: torch.Tensor) -> Callable[[], object]:
    """Reads as many bytes as `x` holds: by memchr, or by a sum if that is faster."""
    ones = torch.ones_like(x)
    search = partial(libc.memchr, ctypes.c_void_p(ones.data_ptr()), 7, ctypes.c_size_t(x.nbytes))
    reads = [lambda: (search(), ones), x.sum]
    seconds = race(*reads)
    return reads[seconds.index(min(seconds))]


def amin_and_amax(x: torch.Tensor, axis: int) -> Callable[[], object]:
    others = [d for d in range(x.dim()) if d != axis]
    return lambda: (x.amin(others), x.amax(others))


def usual_inputs(table: Table, case: str, x: torch.Tensor) -> None:
    peer = ("HistogramObserver", partial(HistogramObserver(), x), 10)
    compare(table, "histogram", case, x, Options(histogram=True), peer)
    for layout, y, axis in (("first", x, 1), ("last", x.permute(0, 2, 3, 1).contiguous(), 3)):
        compare(
            table,
            "per channel",
            f"{case}, channels {layout}",
            y,
            Options(per_axis=True, axis=axis),
            ("PerChannelMinMaxObserver", partial(PerChannelMinMaxObserver(axis), y), 10),
            ("amin + amax", amin_and_amax(y, axis), 2),
        )
    in_cache = x.numel() < 1e6
    peers = [("aminmax", x.aminmax, 2 if in_cache else None)]
    if not in_cache:
        peers.append(("memory bandwidth", fastest_read(x), 0.9))
    compare(table, "min/max", case, x, Options(), *peers)


def awkward_inputs(table: Table) -> None:
    x = torch.randn(509, 1031)
    for case, y in {
        "64 values": torch.randn(64),
        "bf16": x.bfloat16(),
        "f16": x.half(),
        "f64": x.double(),
        "transposed": x.T,
        "every other column": x[:, ::2],
        "all zeros": torch.zeros_like(x),
        "one repeated value": torch.full_like(x, 0.3),
    }.items():
        peer = ("HistogramObserver", partial(HistogramObserver(), y), None)
        compare(table, "histogram", case, y, Options(histogram=True), peer)
        compare(table, "min/max", case, y, Options(), ("aminmax", y.aminmax, None))
    for case, y, axis in (
        ("3 channels, last", torch.randn(419, 419, 3), 2),
        ("50,000 channels, last", torch.randn(11, 50_000), 1),
        ("50,000 channels, first", torch.randn(50_000, 11), 0),
        ("7 x 7 images", torch.randn(21, 512, 7, 7), 1),
        ("3 x 3 filters, axis 1", torch.randn(250, 250, 3, 3), 1),
        ("bf16, 1,031 channels, last", x.bfloat16(), 1),
    ):
        peer = ("amin + amax", amin_and_amax(y, axis), None)
        compare(table, "per channel", case, y, Options(per_axis=True, axis=axis), peer)
    y = torch.randn(128, 4096)
    blocks = Options(per_axis=True, axis=0, block_axis=1, block_size=32)
    peer = ("amin + amax", amin_and_amax(y.view(-1, 32), 0), None)
    compare(table, "per block", "blocks of 32", y, blocks, peer)
    both = Options(histogram=True, per_axis=True, axis=1)
    observers = HistogramObserver(), PerChannelMinMaxObserver(1)
    peer = ("both observers", lambda: [observe(x) for observe in observers], None)
    compare(table, "both", "histogram and 1,031 channels", x, both, peer)


def main() -> None:
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = Table(f"Observe, beside torch {torch.__version__}", "G values/s")
    for size, shape in SHAPES.items():
        x = torch.randn(shape)
        usual_inputs(table, f"{size} Gaussian", x)
        usual_inputs(table, f"{size} after ReLU", x.relu())
    awkward_inputs(Table("Observe awkward inputs, of about 512 K values", "G values/s"))


if __name__ == "__main__":
    main()
