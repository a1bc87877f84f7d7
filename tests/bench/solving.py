"""One problem for the solver, held both by Python and by solves.c."""

import ctypes
import json
import sys
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from measure import BUILD
from numpy.typing import ArrayLike

sys.path.insert(0, str(BUILD / "python"))

import calibrant

solves = ctypes.CDLL(str(BUILD / "tests" / "libsolves.so"))
solves.problem_new.restype = ctypes.c_void_p


def _checked(code: int) -> int:
    if code < 0:
        raise RuntimeError(f"the library failed with code {code}")
    return code


def read_all(solution: calibrant.Solution) -> int:
    """Makes every type's text and lists, and counts the scales."""
    entries = map(dict, [*solution["tensors"].values(), *solution["uses"]])
    return sum(len(entry["scales"]) for entry in entries)


class Problem:
    def __init__(self, graph: dict[str, Any] | None = None) -> None:
        self.graph, self.json = graph, json.dumps(graph).encode()
        self.activations: dict[str, calibrant.Summary] = {}
        self.weights: dict[str, calibrant.Summary] = {}
        self.handle = ctypes.c_void_p(solves.problem_new())
        weakref.finalize(self, solves.problem_free, self.handle)
        if graph:
            self.parse_in_c()

    def parse_in_c(self) -> None:
        _checked(solves.problem_set_graph(self.handle, self.json))

    def observe(
        self, name: str, values: ArrayLike, *, weight: bool = False, axis: int | None = None
    ) -> None:
        array = np.asarray(values, np.float32, order="C")
        summary = calibrant.Summary(axis, histogram=not weight)
        summary.add(array)
        (self.weights if weight else self.activations)[name] = summary
        data, shape = ctypes.c_void_p(array.ctypes.data), array.ctypes.shape_as(ctypes.c_int64)
        where = name.encode(), data, array.ndim, shape
        _checked(solves.problem_observe(self.handle, *where, weight, -1 if axis is None else axis))

    def in_c(self, *, with_text: bool = False, **options: str) -> Callable[[], int]:
        """A call that solves, looks up every type, and counts the scales."""
        text = json.dumps(options).encode()
        return lambda: _checked(solves.problem_solve(self.handle, text, with_text))

    def in_python(self, **options: str) -> Callable[[], calibrant.Solution]:
        return partial(calibrant.solve, self.graph, self.activations, self.weights, **options)
