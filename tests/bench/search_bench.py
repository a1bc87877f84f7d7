"""Range search by `calibrant.solve`, from summaries to the answer as a dict, beside PyTorch's."""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from measure import BUILD, Table, race
from torch.ao.quantization.observer import HistogramObserver

sys.path.insert(0, str(BUILD / "python"))
import calibrant

VALUES = 500_000
TENSORS = 100
INPUTS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "Gaussian": lambda x: x,
    "after ReLU": torch.relu,
    "after GELU": torch.nn.functional.gelu,
    "after ReLU6": lambda x: (4 * x).clamp(0, 6),
    "after softmax": lambda x: (3 * x).view(-1, 100).softmax(1),
    "heavy tails": torch.sinh,
    "an outlier channel": lambda x: x + 60 * (torch.arange(VALUES) % 768 == 0),
}


def summarize(x: torch.Tensor) -> calibrant.Summary:
    summary = calibrant.Summary()
    summary.add(x)
    return summary


def compare(table: Table, case: str, x: torch.Tensor, n: int, methods: tuple[str, ...]) -> None:
    observer = HistogramObserver()
    observer(x)
    summaries = {f"t{i}": summarize(x) for i in range(n)}
    solves = (partial(calibrant.solve, summaries=summaries, method=name) for name in methods)
    theirs, *times = race(observer.calculate_qparams, *solves, clock=time.thread_time)
    for method, seconds in zip(methods, times, strict=True):
        table.row(method, case, "calculate_qparams", n / seconds / 1e3, 1e-3 / theirs, 20)


def main() -> None:
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = Table(f"Range search, beside torch {torch.__version__}", "K tensors/s")
    for case, shape in INPUTS.items():
        x = shape(torch.randn(VALUES))
        compare(table, case, x, TENSORS, ("auto", "mse", "percentile", "entropy"))
    compare(table, "Gaussian, one tensor a call", torch.randn(VALUES), 1, ("auto", "mse"))


if __name__ == "__main__":
    main()
