"""Measures what each tensor of a quantized model has lost."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant import InvalidError
from calibrant._masks import is_real, unpadded
from calibrant._native import SURE_MASK
from calibrant.onnx.choices import Choices, hold
from calibrant.onnx.fold import load
from calibrant.onnx.graph import OTHER, activations_of, describe, dtype_of
from calibrant.onnx.model import Array, Model, Source
from calibrant.onnx.session import Data, Providers, Session, each_batch


@dataclass
class TensorError:
    """One tensor against the float model's, with the error of all the ops before it."""

    tensor: str
    op: str
    count: int = 0
    signal: float = 0  # sums of squares
    noise: float = 0
    max_error: float = 0

    @property
    def snr_db(self) -> float:
        """NaN if no value could be compared."""
        if not self.noise:
            return math.inf if self.count else math.nan
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio else -math.inf

    def add(self, wanted: Array, got: Array, centred: bool = False) -> None:
        """With `centred`, an offset along the last axis counts neither as signal nor as noise."""
        if wanted.shape != got.shape or not wanted.size:  # as after NonMaxSuppression
            return
        wanted = wanted.astype(np.float64)
        # A mask that is lifted is an error.
        real = is_real(wanted, np.where) | (np.isfinite(wanted) & ~(got <= SURE_MASK))
        if centred:
            n = real.sum(-1, keepdims=True).clip(1)
            wanted, got = (
                x - x.sum(-1, np.float64, keepdims=True, where=real) / n for x in (wanted, got)
            )
        wanted, got = wanted[real], got[real]
        errors = np.abs(wanted - got)
        errors[np.isnan(errors)] = np.inf
        self.count += errors.size
        self.signal += float(wanted @ wanted)
        self.noise += float(errors @ errors)
        self.max_error = max(self.max_error, float(errors.max(initial=0)))


def compare(
    model: Source,
    quantized: Source,
    data: Data,
    *,
    progress: bool | None = None,
    providers: Providers = None,
) -> dict[str, TensorError]:
    """Runs both models, and gives the error of each float result they share, in graph order."""
    original, other = load(model), Model(quantized)
    graph = describe(original)
    shared = {name for node in other.graph.node for name in node.output} & {*activations_of(graph)}
    held = Choices(graph).held
    errors = {
        name: TensorError(name, op["op"])
        for op in graph["ops"]
        for name in op["outputs"]
        if name in shared and name not in held
    }
    if graph["outputs"] != [output.name for output in other.graph.output]:
        raise InvalidError("the two models have different outputs, so neither is made of the other")
    first, second = Session(original, [*errors, *held], providers), None
    for batch in each_batch(data, "Comparing", progress):
        wanted = first.run(batch)
        feed = first.read_feed(batch)
        choices = {name: wanted[name] for name in held}
        second = second or Session(
            hold(other, choices, errors) if held else other, errors, providers
        )
        got = second.run(feed | choices)
        for name, error in list(errors.items()):
            if isinstance(wanted[name], np.ndarray) and dtype_of(wanted[name]) != OTHER:
                error.add(*(unpadded(values.pop(name), feed) for values in (wanted, got)))
            else:
                del errors[name]
    return errors
