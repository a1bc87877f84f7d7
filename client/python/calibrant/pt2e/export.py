"""From a PyTorch model and its statistics to a PT2E module, and on to a runtime's file."""

import importlib
import os
import sys
import tempfile
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from calibrant import Error, InvalidError, Solution
from calibrant.onnx.check import Measured, measure
from calibrant.onnx.comparison import TensorError
from calibrant.onnx.fold import load
from calibrant.onnx.quantizer import Quantizer, Sources
from calibrant.onnx.report import describe_result
from calibrant.onnx.statistics import Feed
from calibrant.pt2e.feeds import feed_of, feeds_of
from calibrant.pt2e.flat import Flat
from calibrant.pt2e.writing import Source, write
from calibrant.torch import isolate
from calibrant.torch.export import Export
from calibrant.watching.failures import first_line

# By a file's suffix, its runtime, this package's module for that, and what to install.
_RUNTIMES = {
    ".pte": ("ExecuTorch", "executorch", "executorch"),
    ".tflite": ("LiteRT", "litert", "litert-torch"),
}
_DEFAULT_TARGET = "xnnpack"
# One rounding that falls the other way changes all that follow. So a file is judged by how near
# it is to the float model, and may be this much further than its module, or as near as is ample.
_SLACK_DB, _AMPLE_DB = 10, 40


class Converted(NamedTuple):
    module: fx.GraphModule
    solution: Solution


def _snr_db(wanted: Tensor, found: Tensor) -> float:
    error = TensorError("", "")
    error.add(wanted.numpy(), found.numpy())
    return error.snr_db


class Job:
    """Makes a model's `module` and `solution`. `options` are those of `convert`."""

    def __init__(
        self,
        export: Export,
        feeds: Iterable[Feed] | None,
        options: Mapping[str, Any],
        storages: Collection[str] = ("i8", "i16"),
    ) -> None:
        options = dict(options)
        keys = "run", "address", "attempt", "solution", "steps"
        sources = Sources(feeds, **{key: options.pop(key, None) for key in keys})
        progress = options.pop("progress", None)
        options = sources.checked(options)
        with tempfile.TemporaryDirectory() as folder:
            export.save(path := Path(folder, "float.onnx"))
            model = load(path)
        self._export, self._source, self._storages = export, Source(export, model), storages
        self.quantizer = Quantizer(
            model,
            sources,
            options,
            default_target=_DEFAULT_TARGET,
            limits=self._source.limits,
            progress=progress,
        )
        self.solution, self.module = self.quantizer.meet_goal(self._make)
        if sources.solution is None:
            self._source.explain_limits(self.quantizer.graph, self.solution)

    def _names_in(self, feed: Feed) -> list[str]:
        return [name for name in feed if name in self._export.example_inputs]

    def _flat(self, module: fx.GraphModule, feed: Feed) -> Flat:
        """It takes the inputs in the feed's order."""
        inputs = self._export.example_inputs
        places = [self._names_in(feed).index(name) for name in inputs]
        return Flat(module, self._export.call_of(inputs), places)

    def _inputs_of(self, feed: Feed) -> list[Tensor]:
        return [torch.tensor(feed[name]).contiguous() for name in self._names_in(feed)]

    def _run(self, module: fx.GraphModule, feed: Feed) -> Sequence[Tensor]:
        with isolate.as_exported(set()):
            outputs: Sequence[Tensor] = self._flat(module, feed)(*self._inputs_of(feed))
        return outputs

    def _make(self, solution: Solution) -> tuple[fx.GraphModule, Measured]:
        quantizer = self.quantizer
        module = write(self._source, quantizer.graph, solution, quantizer.rounder, self._storages)
        if not (calibration := quantizer.calibration):
            return module, None

        def run(feed: Feed) -> Feed:
            outputs = (y.numpy() for y in self._run(module, feed))
            return dict(zip(quantizer.graph["outputs"], outputs, strict=False))

        measured = measure(run, calibration.held_out or calibration.first, quantizer.wanted)
        return module, measured and measured | {"held_out": bool(calibration.held_out)}

    def _check(self, title: str, example: Feed, outputs: Sequence[Tensor]) -> None:
        """Each output by itself, since a large one would hide the error of a small one."""
        wanted, made = (self._run(module, example) for module in (self._source.module, self.module))
        shapes, found = ([list(y.shape) for y in ys] for ys in (made, outputs))
        if found != shapes:
            raise Error(f"nothing was written, as {title} gives the shapes {found} for {shapes}")
        for i in (i for i, y in enumerate(wanted) if y.is_floating_point()):
            ours, theirs = _snr_db(wanted[i], made[i]), _snr_db(wanted[i], outputs[i])
            if theirs < min(ours - _SLACK_DB, _AMPLE_DB):
                figures = f"{title} gives {theirs:.1f} dB on the example, and PyTorch {ours:.1f} dB"
                warnings.warn(f"output {i}: {figures}. Test the file before use", stacklevel=5)

    def save(self, tools: ModuleType, example: Feed, path: Path) -> None:
        """Writes the whole file or none, once it has run on the example."""
        inputs, title = self._inputs_of(example), _RUNTIMES[path.suffix][0]
        try:
            with isolate.as_exported(set()):
                content = tools.lower(self._flat(self.module, example), inputs)
            outputs = tools.load(content)(inputs)
        except Exception as error:
            cause = first_line(error)[:300]
            raise Error(f"nothing was written, as {title} refuses the model: {cause}") from error
        self._check(title, example, outputs)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".calibrant-") as folder:
            Path(folder, path.name).write_bytes(content)
            Path(folder, path.name).replace(path)
        size = {"bytes": len(content), "float_bytes": self._source.model.source_bytes}
        self.solution["size"] = size


def _open_tools(path: Path) -> ModuleType:
    """Those of the runtime whose file is to be written. It fails before any long work."""
    if path.suffix not in _RUNTIMES:
        raise InvalidError(f"{path} must end in .pte for ExecuTorch, or in .tflite for LiteRT")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to write to")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name the file to write")
    _, name, package = _RUNTIMES[path.suffix]
    try:
        return importlib.import_module(f"calibrant.pt2e.{name}")
    except ModuleNotFoundError as error:
        raise Error(f"a {path.suffix} file needs the package {package}: {error}") from error


def convert_export(export: Export, feeds: Iterable[Feed] | None, **options: Any) -> Converted:
    job = Job(export, feeds, options)
    job.quantizer.warn(job.solution)
    return Converted(job.module, job.solution)


def quantize_export(
    export: Export,
    output: str | os.PathLike[str],
    feeds: Iterable[Feed] | None,
    *,
    example_inputs: Any = None,
    report: bool = True,
    **options: Any,
) -> Solution:
    """The file has the shapes of `example_inputs`, by default those that the export was given."""
    tools = _open_tools(path := Path(output))
    given = export.given if example_inputs is None else example_inputs
    example = feed_of(export, given, "example_inputs")
    job = Job(export, feeds, options, tools.STORAGES)
    job.save(tools, example, path)
    job.quantizer.warn(job.solution)
    if report:
        print(describe_result(job.solution, os.fspath(output)), file=sys.stderr)
    return job.solution


def _open(
    model: nn.Module, example: Any, data: Iterable[Any] | None, options: Mapping[str, Any] | None
) -> tuple[Export, Iterable[Feed] | None]:
    export = Export(isolate.unwrap(model), example, options or {})
    return export, None if data is None else feeds_of(export, data)


def convert(
    model: nn.Module,
    example_inputs: Any,
    data: Iterable[Any] | None = None,
    *,
    export_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Converted:
    """A module such as PT2E's `convert_pt2e` gives, with the model's signature, and its solution.

    Give `data`, an iterable of inputs like the example; a `run`; or a `solution` that was made for
    this model. With a run or a solution, data serves to round and to check. The other options are
    those of `calibrant.onnx.quantize`, and `export_options` those of `watch`.
    """
    return convert_export(*_open(model, example_inputs, data, export_options), **options)


def quantize(
    model: nn.Module,
    example_inputs: Any,
    output: str | os.PathLike[str],
    data: Iterable[Any] | None = None,
    *,
    export_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Solution:
    """Writes the module of `convert` as a .pte file for ExecuTorch or a .tflite file for LiteRT,
    with the example's shapes. Gives the solution. With `report=False` it prints nothing."""
    if not isinstance(output, str | os.PathLike):
        raise TypeError("give the model, then an example of its inputs, then the file's path")
    _open_tools(Path(output))
    export, feeds = _open(model, example_inputs, data, export_options)
    return quantize_export(export, output, feeds, **options)
