"""The Python package beside PyTorch: observing and quantizing."""

import sys
import warnings
from functools import partial

import torch
from measure import BUILD, Table, race
from torch.ao.quantization.observer import HistogramObserver, PerChannelMinMaxObserver

sys.path.insert(0, str(BUILD / "python"))

import calibrant


def observing() -> None:
    table = Table(f"Through Python, beside torch {torch.__version__}", "G values/s")
    for case, shape in ("32 K", (2, 64, 16, 16)), ("512 K", (4, 128, 32, 32)):
        x = torch.randn(shape)
        layer = calibrant.QuantizedType("!quant.uniform<i8:f32, 0.02:3>")
        scales, zeros = torch.full((shape[1],), 0.02), torch.zeros(shape[1], dtype=torch.int64)
        axis = calibrant.UniformQuantizedPerAxisType.get(
            1, "i8", "f32", scales, zeros, 1, -128, 127
        )
        ranges, channels = (calibrant.Summary(a, histogram=False) for a in (None, 1))
        per_channel = partial(
            torch.quantize_per_channel, scales=scales, zero_points=zeros, axis=1, dtype=torch.qint8
        )
        per_tensor = partial(torch.quantize_per_tensor, scale=0.02, zero_point=3, dtype=torch.qint8)
        for work, ours, name, peer, target in (
            ("histogram", calibrant.Summary().add, "HistogramObserver", HistogramObserver(), 10),
            ("per channel", channels.add, "its observer", PerChannelMinMaxObserver(1), 10),
            ("min/max", ranges.add, "aminmax", torch.aminmax, 2),
            ("quantize", axis.quantize, "quantize_per_channel", per_channel, 10),
            ("quantize", layer.quantize, "quantize_per_tensor", per_tensor, 1),
        ):
            rates = (x.numel() / s / 1e9 for s in race(partial(ours, x), partial(peer, x)))
            table.row(work, case, name, *rates, target)
    add, one = calibrant.Summary(histogram=False).add, torch.ones(1)
    array, tensor = race(partial(add, one.numpy()), partial(add, one))
    print(
        f"\nSummary.add of one value: {array * 1e9:.0f} ns (NumPy), {tensor * 1e9:.0f} ns (torch)"
    )


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    observing()


if __name__ == "__main__":
    main()
