"""From a float model and its statistics to a QDQ model."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from calibrant import InvalidError, Run, Solution, UnsolvableError, solve
from calibrant.onnx import qdq
from calibrant.onnx.embeddings import look_up_codes
from calibrant.onnx.fold import load
from calibrant.onnx.graph import activations_of, describe
from calibrant.onnx.model import Model, Source
from calibrant.onnx.overrides import patch_overrides, table_overrides
from calibrant.onnx.runs import read_run
from calibrant.onnx.session import Data, Providers
from calibrant.onnx.statistics import needed_activations, observe
from calibrant.onnx.weights import require_finite, summarize_weights
from calibrant.solver import SummaryLike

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
    target: str | Mapping[str, Any] = "onnxruntime",
    steps: tuple[int | None, int | None] | None = None,
    avx2_safe: bool | None = None,
    rounding: Literal["balanced", "even"] = "balanced",
    embeddings: bool | None = None,
    external_data: bool = False,
    progress: bool | None = None,
    providers: Providers = None,
    **options: Any,
) -> Solution:
    """Writes `model` to `output` in QDQ form, and gives the solution.

    Activations come from one of `data`, an iterable of {input: array}; a `run`; or `summaries`.
    Weights are always the model's. `options` are the solver's, such as `method` and `overrides`.
    `avx2_safe` widens weight scales so that x86 without VNNI cannot saturate, and
    `embeddings` quantizes large lookup tables; both are on for the target `onnxruntime`.
    "balanced" rounding cancels the errors within each convolution kernel.
    """
    if sum(source is not None for source in (data, run, summaries)) != 1:
        raise InvalidError("give one of data, run and summaries")
    if steps is not None and run is None:
        raise InvalidError("steps needs a run")
    if rounding not in ("balanced", "even"):
        raise InvalidError(f'rounding is {rounding!r}; use "balanced" or "even"')
    _check_output(model, Path(output))
    loaded = load(model)
    _require_float(loaded)
    graph = describe(loaded)
    options["target"] = target
    base = target.get("base") if isinstance(target, Mapping) else target
    if avx2_safe is None:
        avx2_safe = base == "onnxruntime"
    if run is not None:
        summaries, steps = read_run(run, address, loaded, graph, steps)
    graph["overrides"] = list(graph.get("overrides") or ())
    given = [*graph["overrides"], *(options.get("overrides") or ())]
    if embeddings or (embeddings is None and base == "onnxruntime"):
        graph["overrides"] += table_overrides(loaded, graph, given)
    if base == "onnxruntime":
        graph["overrides"] += patch_overrides(loaded, graph, given)
    weights = summarize_weights(loaded, graph, options, avx2_safe)
    if data is not None:
        names = needed_activations(graph, weights, options)
        summaries = observe(loaded, graph, names, data, progress, providers)
    try:
        solution = solve(graph, summaries, weights, **options)
    except UnsolvableError as error:
        lacking = [f["tensor"] for f in error.faults if f["tensor"] not in (summaries or ())]
        if run is not None and set(lacking) & set(activations_of(graph)):
            hint = "Is this the model that filled the run? `watch` needs its example inputs."
            raise UnsolvableError(f"{error}. {hint}", error.faults) from None
        raise
    _warn_if_all_float(solution)
    require_finite(weights, solution)
    balanced = rounding == "balanced"
    qdq.apply(loaded, graph, solution, balanced=balanced, for_onnxruntime=base != "tensorrt")
    look_up_codes(loaded)
    loaded.save(Path(output), external_data)
    return solution | {"steps": steps}
