"""From a float model and its statistics to a QDQ model."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibrant import InvalidError, Run, Solution
from calibrant.onnx.check import Measured, check
from calibrant.onnx.fold import load
from calibrant.onnx.model import Model, Source
from calibrant.onnx.quantizer import Quantizer, Sources
from calibrant.onnx.report import describe_result
from calibrant.onnx.session import Data, Providers
from calibrant.onnx.writing import write
from calibrant.solver import SummaryLike

_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "MatMulNBits")


def require_place(output: Path) -> None:
    if not output.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {output.parent} to write to")
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder; name the file to write")


def _check_output(model: Source, output: Path) -> None:
    require_place(output)
    if output.suffix in (".pte", ".tflite"):
        raise InvalidError(
            f"this writes ONNX; calibrant.pt2e makes a {output.suffix} file from the PyTorch model"
        )
    if isinstance(model, str | os.PathLike) and output.exists() and output.samefile(model):
        raise InvalidError(f"{output} is the float model, which would be lost; name another output")


def _require_float(model: Model) -> None:
    for node in model.graph.node:
        if any(part in node.op_type for part in _QUANTIZED_OPS):
            raise InvalidError(f"the model is already quantized: it has a {node.op_type} node")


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
    sources = Sources(data, run, address, attempt, summaries, solution, steps)
    options = sources.checked(options | {"target": target})
    _check_output(model, Path(output))
    loaded = load(model)
    _require_float(loaded)
    quantizer = Quantizer(loaded, sources, options, progress=progress, providers=providers)

    def make(solved: Solution) -> tuple[Model, Measured]:
        written = write(loaded, quantizer.graph, solved, quantizer.rounder)
        return written, check(loaded, written, quantizer.wanted, quantizer.calibration, providers)

    solution, written = quantizer.meet_goal(make)
    size = written.save(Path(output), external_data)
    solution["size"] = {"bytes": size, "float_bytes": loaded.source_bytes}
    quantizer.warn(solution)
    if report:
        print(describe_result(solution, os.fspath(output)), file=sys.stderr)
    return solution
