"""Range search, from summaries to types, beside PyTorch's."""

import time
import warnings
from collections.abc import Callable

import torch
from goals import Goal, times
from measure import Table, race
from solving import Problem
from torch.ao.quantization.observer import HistogramObserver

METHODS = ("auto", "mse", "percentile", "entropy")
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
    "log-normal": lambda x: (2 * x).exp(),
    "after sigmoid": lambda x: (3 * x).sigmoid(),
    "8-bit pixels": lambda x: (50 * x + 128).round().clamp(0, 255) / 255,
}


def compare(table: Table, case: str, x: torch.Tensor, n: int) -> str:
    observer, problem = HistogramObserver(), Problem()
    observer(x)
    for i in range(n):
        problem.observe(f"t{i}", x)
    ways = {"C": problem.in_c, "Python": problem.in_python}
    calls = [way(method=method) for method in METHODS for way in ways.values()]
    theirs, *ours = race(observer.calculate_qparams, *calls, clock=time.thread_time)
    cells = [case, f"{theirs * 1e3:.1f} ms"]
    for method, *pair in zip(METHODS, ours[::2], ours[1::2], strict=True):
        for through, seconds in zip(ways, pair, strict=True):
            table.beside(
                Goal.SEARCH, through, f"{method}, {case}", n / seconds / 1e3, 1e-3 / theirs
            )
        cells.append(" / ".join(times(theirs * n / seconds) for seconds in pair))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    warnings.filterwarnings("ignore", category=DeprecationWarning)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    table = Table(f"Range search, beside torch {torch.__version__}", "K tensors/s")
    lines = [compare(table, case, f(torch.randn(VALUES)), TENSORS) for case, f in INPUTS.items()]
    lines.append(compare(table, "Gaussian, 64 values", torch.randn(64), TENSORS))
    lines.append(compare(table, "Gaussian, one tensor a call", torch.randn(VALUES), 1))
    print("\nRatios through C / Python\n\n| Input | Peer |", *(f"`{name}` |" for name in METHODS))
    print("|---" * (2 + len(METHODS)) + "|", *lines, sep="\n")


if __name__ == "__main__":
    main()
