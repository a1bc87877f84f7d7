"""Runs a model on ONNX Runtime, and gives its inner tensors."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

# ONNX Runtime reports to Microsoft by default, and a job that is only watched never asked for it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
from onnx import helper
from tqdm.auto import tqdm

from calibrant._masks import KEEP
from calibrant.errors import InvalidError
from calibrant.onnx.model import Array, Model

Data: TypeAlias = Iterable[Any]
Providers: TypeAlias = Sequence[Any] | None


def each_batch(data: Data, work: str, progress: bool | None) -> Iterator[Any]:
    """With `progress` None, a bar shows if there is a terminal or a notebook."""
    if isinstance(data, str | os.PathLike):
        raise InvalidError("the data is a path; give an iterable of batches, or use calibrant-onnx")
    if isinstance(data, Mapping):
        data = [data]
    elif hasattr(data, "get_next"):  # ONNX Runtime's readers, whose length may raise
        data = iter(data.get_next, None)
    empty = True
    for batch in tqdm(data, work, unit="batch", disable=None if progress is None else not progress):
        empty = False
        yield batch
    if empty:
        raise InvalidError("the data holds no batch; an iterator serves only once")


class Session:
    """Runs batches, and gives the tensors in `names`, which may be any inputs and results."""

    def __init__(self, model: Model, names: Iterable[str], providers: Providers = None) -> None:
        proto, large = model.outline()
        types = {value.name: value.type for value in proto.graph.input}
        self._optional = {name for name, type_ in types.items() if type_.HasField("optional_type")}
        self._inputs = {
            name: (t.optional_type.elem_type if name in self._optional else t).tensor_type.elem_type
            for name, t in types.items()
        }
        self._names = list(names)
        self._batches = 0
        outputs = {value.name for value in proto.graph.output}
        self._results = [name for name in self._names if name not in self._inputs]
        for name in self._results:
            if name not in outputs:
                proto.graph.output.add(name=name)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # what fails is raised
        # Idle workers would spin while the results are summarized.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if any(array.dtype.name.startswith("float8") for array in model.constants.values()):
            # Its optimizer would drop a Relu before a Q, as if the codes had no sign.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._constants = [
            onnxruntime.OrtValue.ortvalue_from_numpy(np.ascontiguousarray(array))
            for array in large.values()
        ]
        options.add_external_initializers(list(large), self._constants)
        try:
            self._session = onnxruntime.InferenceSession(
                proto.SerializeToString(), options, providers or ["CPUExecutionProvider"]
            )
        except Exception as error:  # The runtime's errors have no base class of their own.
            raise InvalidError(f"ONNX Runtime cannot load the model: {error}") from error

    def _read_input(self, name: str, value: Any) -> Any:
        if not self._inputs[name]:  # a sequence or a map
            return value
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        wanted = helper.tensor_dtype_to_np_dtype(self._inputs[name])
        if array.dtype.kind == wanted.kind or wanted.kind == "O":
            return array.astype(wanted, copy=False)
        # Integers for a float input are most often pixels that were never normalized.
        raise ValueError(f'input "{name}" holds {array.dtype}, and the model takes {wanted}')

    def read_feed(self, batch: Any) -> dict[str, Any]:
        needed = [name for name in self._inputs if name not in self._optional]
        if hasattr(batch, "shape") and len(needed) == 1:
            batch = dict.fromkeys(needed, batch)
        if not isinstance(batch, Mapping):
            raise ValueError(f"found a {type(batch).__name__}, not a dict of {list(self._inputs)}")
        if missing := [name for name in needed if name not in batch]:
            raise ValueError(f"the inputs {missing} are missing; it has {list(batch)}")
        given = [name for name in self._inputs if name in needed or batch.get(name) is not None]
        feed = {name: self._read_input(name, batch[name]) for name in given}
        if KEEP in batch:
            feed.setdefault(KEEP, None if batch[KEEP] is None else np.asarray(batch[KEEP]))
        return feed

    def run(self, batch: Any) -> dict[str, Array]:
        """Takes a dict of inputs, where other keys may stand too, or the only input's array."""
        self._batches += 1
        try:
            values = {n: x for n, x in self.read_feed(batch).items() if n in self._inputs}
            results = self._session.run(self._results or None, values)
        except Exception as error:
            raise InvalidError(f"batch {self._batches} of the data: {error}") from error
        values.update(zip(self._results, results, strict=bool(self._results)))
        return {name: values[name] for name in self._names if name in values}
