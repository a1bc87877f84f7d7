"""The gradients of a model's activations, by one graph that ONNX Runtime runs forward and back.

Each output is seeded with random signs over the root of its energy. The sum of a tensor's squared
gradient is then, in the mean, the outputs' noise-to-signal ratio for noise of unit variance in it.
A float operand of an op with no rule counts as one more output.
"""

from collections.abc import Collection, Mapping

import numpy as np
from onnx import TensorProto, helper

from calibrant.errors import Error
from calibrant.onnx.gradients.backward import SIGNS, Backward, Output
from calibrant.onnx.gradients.forward import Forward, to_float32
from calibrant.onnx.model import Array, Model
from calibrant.onnx.session import Providers

__all__ = ["GradientError", "Gradients", "Output"]


class GradientError(Error):
    """The backward pass of this model cannot be built, loaded or run."""


class Gradients:
    """`wanted` maps a tensor to the first outputs of the readers that count, or to None for all.

    `fallbacks` has the op of each node that had no rule, by its first output.
    """

    def __init__(
        self,
        model: Model,
        wanted: Mapping[str, Collection[str] | None],
        outputs: Mapping[str, Output],
        providers: Providers = None,
    ) -> None:
        try:
            forward = Forward(model, providers)
            self._inputs = list(forward.inputs)
            others = [o.name for o in model.graph.output if o.name not in forward.floats]
            ends = {**dict.fromkeys(others), **outputs}
            self._backward = Backward(forward.writer, forward.floats, wanted, ends)
            self._results = list(dict.fromkeys(self._backward.results.values()))
            forward.inputs[SIGNS] = helper.make_tensor_value_info(SIGNS, TensorProto.FLOAT, [None])
            self._session, self._constants = forward.open(self._results or [SIGNS])
        except Exception as error:  # ONNX's and the runtime's errors have no base class.
            raise GradientError(f"cannot build the backward pass: {error}") from error
        self.fallbacks = self._backward.fallbacks

    def run(self, feed: Mapping[str, Array], seed: int) -> dict[str, Array]:
        """Gradients in float32, each of its tensor's shape. Equal ones may be one array."""
        if not self._results:
            return {}
        given = {name: feed[name] for name in self._inputs if name in feed}
        values = {n: to_float32(v) if isinstance(v, np.ndarray) else v for n, v in given.items()}
        values |= {**self._constants, SIGNS: self._backward.signs(seed)}
        try:
            found = dict(zip(self._results, self._session.run(self._results, values), strict=True))
        except Exception as error:
            raise GradientError(f"cannot run the backward pass: {error}") from error
        gradients = {name: found[result] for name, result in self._backward.results.items()}
        for name, gradient in gradients.items():
            if np.isnan(gradient.max(initial=0)):
                raise GradientError(f'the gradient of "{name}" holds NaN')
        return gradients
