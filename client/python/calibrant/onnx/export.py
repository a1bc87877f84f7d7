"""From a float model and its statistics to a QDQ model."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from calibrant import InvalidError, Run, Solution, UnsolvableError, needs, solve
from calibrant.onnx.check import check
from calibrant.onnx.fold import load
from calibrant.onnx.graph import activations_of, describe
from calibrant.onnx.model import Model, Source
from calibrant.onnx.report import describe_result
from calibrant.onnx.runs import leave_gaps_in_float, read_run
from calibrant.onnx.session import Data, Providers
from calibrant.onnx.statistics import DEFAULT_TARGET, Calibration, summarize_weights
from calibrant.onnx.weights import Rounder
from calibrant.onnx.writing import is_all_float, write
from calibrant.solver import SummaryLike, require_fit

# A model that misses its goal is solved again with its error allowed for, and this much more.
_MARGINS_DB = (1, 3, 8, 20, 60)
_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "MatMulNBits")
_ONE_SOURCE = "give one of data, run, summaries and solution"

Made = tuple[Solution, Model]


def _check_output(model: Source, output: Path) -> None:
    if not output.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {output.parent} to write to")
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name the file to write")
    if isinstance(model, str | os.PathLike) and output.exists() and output.samefile(model):
        raise InvalidError(f"{output} is the float model, which would be lost; name another output")


def _require_float(model: Model) -> None:
    for node in model.graph.node:
        if any(part in node.op_type for part in _QUANTIZED_OPS):
            raise InvalidError(f"the model is already quantized: it has a {node.op_type} node")


def _shortfall_db(solution: Solution) -> float:
    predicted = solution.get("predicted", {})
    goal = predicted.get("goal_db")
    return 0 if goal is None else float(goal - (solution.get("measured") or predicted)["snr_db"])


def _warn(solution: Solution) -> None:
    if is_all_float(solution):
        causes = {f"{op['kind']}: {op['reason']}": 0 for op in solution["float_ops"]}
        warnings.warn(f"nothing was quantized. {'; '.join([*causes][:5])}", stacklevel=3)
    elif (missing := _shortfall_db(solution)) > 0.05:
        goal = solution["predicted"]["goal_db"]
        warnings.warn(f"the model misses its goal of {goal:g} dB by {missing:.1f} dB", stacklevel=3)


def _correct(solve_with: Callable[[float], Solution], make: Callable[[Solution], Made]) -> Made:
    """The first model that is measured to meet the goal, or else the best."""
    best = latest = make(solve_with(0))
    for margin in _MARGINS_DB:
        predicted, measured = latest[0].get("predicted", {}), latest[0].get("measured")
        # The solver has no remedy left once it predicts a miss itself.
        if (
            not measured
            or _shortfall_db(latest[0]) <= 0
            or predicted["snr_db"] < predicted["goal_db"]
        ):
            break
        error = predicted.get("uncorrected_snr_db", predicted["snr_db"]) - measured["snr_db"]
        latest = make(solve_with(min(error + margin, 200)))
        best = min(best, latest, key=lambda made: _shortfall_db(made[0]))
    return best


def quantize(
    model: Source,
    output: str | os.PathLike[str],
    data: Data | None = None,
    *,
    run: Run | str | None = None,
    address: str | None = None,
    attempt: str | None = None,
    summaries: Mapping[str, SummaryLike] | None = None,
    solution: Solution | None = None,
    target: str | Mapping[str, Any] | None = None,
    steps: tuple[int | None, int | None] | None = None,
    external_data: bool = False,
    progress: bool | None = None,
    report: bool = True,
    providers: Providers = None,
    **options: Any,
) -> Solution:
    """Writes `model` to `output` in QDQ form. Gives the solution, with the file's `size` and, if
    there was data, what was `measured`.

    Give one of `data`, an iterable of {input: array}; a `run`; `summaries`; or a `solution` that
    was made for this model. A target that quantizes only weights needs none of them.
    With a run or a solution, data serves to round and to check. Weights
    are always the model's. `options` are the solver's, such as `goal_db` and `overrides`. `report`
    prints a few lines to standard error.
    """
    n_sources = sum(source is not None for source in (run, summaries, solution))
    n_sources += data is not None and run is None and solution is None
    if n_sources > 1:
        raise InvalidError(_ONE_SOURCE)
    if run is None and (steps is not None or attempt is not None):
        raise InvalidError(f"{'attempt' if steps is None else 'steps'} needs a run")
    options = {
        key: value for key, value in (options | {"target": target}).items() if value is not None
    }
    if solution is not None and options:
        raise InvalidError(f"a solution is solved already, so it takes no {next(iter(options))}")
    _check_output(model, Path(output))
    loaded = load(model)
    _require_float(loaded)
    graph = describe(loaded)
    recorded = None if run is None else read_run(run, address, loaded, graph, steps, attempt)
    options.setdefault("target", (recorded and recorded.target) or DEFAULT_TARGET)
    if recorded:
        summaries = recorded.summaries
        leave_gaps_in_float(graph, recorded, options)
    wanted = needs(graph, **options)
    weights, calibration = summarize_weights(loaded, graph, wanted), None
    if solution is not None:
        require_fit(solution, graph, weights)
    if solution is not None or recorded:
        wanted |= {"activations": {}, "gains": {}}
    if data is not None:
        calibration = Calibration(
            loaded, graph, wanted, data, holds_out=True, progress=progress, providers=providers
        )
        options.setdefault("rounding", "compensated")
        summaries = summaries if recorded else calibration.summarize(lambda: weights, options)
    rounder = Rounder(loaded, calibration.fitted if calibration else None, providers)

    def solve_with(correction_db: float) -> Solution:
        # What was measured takes the place of the caller's guess.
        corrected = options | {"correction_db": correction_db} if correction_db else options
        try:
            solved = solve(graph, summaries, weights, **corrected)
        except UnsolvableError as error:
            if not n_sources and {f["tensor"] for f in error.faults} & set(activations_of(graph)):
                raise InvalidError(f"{_ONE_SOURCE}: the target quantizes activations") from None
            lacking = [f["tensor"] for f in error.faults if f["tensor"] not in (summaries or ())]
            if run is not None and set(lacking) & set(activations_of(graph)):
                hint = "Is this the model that filled the run? `watch` needs its example inputs."
                raise UnsolvableError(f"{error}. {hint}", error.faults) from None
            raise
        return solved | (recorded.origin if recorded else {"steps": None})

    def make(solved: Solution) -> Made:
        written = write(loaded, graph, solved, rounder)
        measured = check(loaded, written, wanted, calibration, providers)
        kept = {key: value for key, value in solved.items() if key != "measured"}
        return kept | ({"measured": measured} if measured else {}), written

    solution, written = _correct(solve_with, make) if solution is None else make(solution)
    size = written.save(Path(output), external_data)
    solution["size"] = {"bytes": size, "float_bytes": loaded.source_bytes}
    _warn(solution)
    if calibration and "measured" not in solution and not is_all_float(solution):
        warnings.warn("the model is unchecked: no output has values that compare", stacklevel=2)
    if report:
        print(describe_result(solution, os.fspath(output)), file=sys.stderr)
    return solution
