"""From a float model and its statistics to a QDQ model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibrant import InvalidError, Run, Solution, UnsolvableError, needs, solve
from calibrant.onnx import qdq
from calibrant.onnx.embeddings import look_up_codes
from calibrant.onnx.fold import load
from calibrant.onnx.graph import activations_of, describe
from calibrant.onnx.model import Model, Source
from calibrant.onnx.runs import read_run
from calibrant.onnx.session import Data, Providers
from calibrant.onnx.statistics import DEFAULT_TARGET, observe, summarize_weights
from calibrant.solver import SummaryLike, require_fit

_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "MatMulNBits")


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


def _warn_if_all_float(solution: Solution) -> None:
    if not solution["uses"] and not any(entry["scheme"] for entry in solution["tensors"].values()):
        causes = {f"{op['kind']}: {op['reason']}": 0 for op in solution["float_ops"]}
        warnings.warn(f"nothing was quantized. {'; '.join([*causes][:5])}", stacklevel=3)


def quantize(
    model: Source,
    output: str | os.PathLike[str],
    data: Data | None = None,
    *,
    run: Run | str | None = None,
    address: str | None = None,
    summaries: Mapping[str, SummaryLike] | None = None,
    solution: Solution | None = None,
    target: str | Mapping[str, Any] | None = None,
    steps: tuple[int | None, int | None] | None = None,
    external_data: bool = False,
    progress: bool | None = None,
    providers: Providers = None,
    **options: Any,
) -> Solution:
    """Writes `model` to `output` in QDQ form, and gives the solution.

    Give one of `data`, an iterable of {input: array}; a `run`; `summaries`; or a `solution` that
    was made for this model. Weights are always the model's. `options` are the solver's, such as
    `method` and `overrides`.
    """
    if sum(source is not None for source in (data, run, summaries, solution)) != 1:
        raise InvalidError("give one of data, run, summaries and solution")
    if steps is not None and run is None:
        raise InvalidError("steps needs a run")
    given = [key for key, value in (options | {"target": target}).items() if value is not None]
    if solution is not None and given:
        raise InvalidError(f"a solution is solved already, so it takes no {given[0]}")
    _check_output(model, Path(output))
    loaded = load(model)
    _require_float(loaded)
    graph = describe(loaded)
    if run is not None:
        summaries, steps, named = read_run(run, address, loaded, graph, steps)
        target = target or named
    options["target"] = target or DEFAULT_TARGET
    wanted = needs(graph, **options)
    weights = summarize_weights(loaded, graph, wanted)
    if data is not None:
        summaries = observe(loaded, graph, wanted, data, progress, providers)
    if solution is not None:
        require_fit(solution, graph, weights)
    else:
        try:
            solution = solve(graph, summaries, weights, **options) | {"steps": steps}
        except UnsolvableError as error:
            lacking = [f["tensor"] for f in error.faults if f["tensor"] not in (summaries or ())]
            if run is not None and set(lacking) & set(activations_of(graph)):
                hint = "Is this the model that filled the run? `watch` needs its example inputs."
                raise UnsolvableError(f"{error}. {hint}", error.faults) from None
            raise
    _warn_if_all_float(solution)
    qdq.insert(loaded, graph, solution)
    look_up_codes(loaded)
    loaded.save(Path(output), external_data)
    return solution
