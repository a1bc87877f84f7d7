"""Writes the backward pass after the forward one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from calibrant.onnx.gradients.expressions import Value, Writer
from calibrant.onnx.gradients.rules import rule_for
from calibrant.onnx.gradients.step import NoRuleError, Step
from calibrant.onnx.model import Array, kind_of, reads_of

SIGNS = "gradient:signs"

# A prime, so that the rows of a seed line up with no axis of its tensor.
_ROW = 65521
# How far apart the signs of two seeds begin.
_APART = 1009

# These read no value, or only guard against one that noise does not make.
_BLIND = {"Shape", "Size", "IsNaN", "IsInf", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
_BLIND |= {"OptionalHasElement"}
_COMPARISONS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


@dataclass(frozen=True)
class Output:
    """`power` is the mean square. If `centred`, an offset along the last axis means nothing."""

    power: float
    centred: bool = False


def operands_of(node: onnx.NodeProto) -> list[str]:
    """The tensors whose values a node reads: its inputs in place, then what its bodies read."""
    if kind_of(node) in _BLIND:
        return []
    if kind_of(node) == "CastLike":
        return node.input[:1]
    return [
        *node.input,
        *(name for name in dict.fromkeys(reads_of(node)) if name not in node.input),
    ]


def telling_nodes(
    nodes: Sequence[onnx.NodeProto], outputs: Collection[str]
) -> list[onnx.NodeProto]:
    """The nodes that bear on an output, last first.

    A comparison that only chooses between the branches of a Where is left out, as such branches
    mostly meet where the choice turns.
    """
    reaching, beyond_choice, telling = set(outputs), set(outputs), []
    for node in reversed(nodes):
        if reaching.isdisjoint(node.output):
            continue
        operands = operands_of(node)
        only_chooses = beyond_choice.isdisjoint(node.output)
        reaching.update(filter(None, operands))
        if not only_chooses:
            beyond_choice.update(operands[kind_of(node) == "Where" :])
        if not (only_chooses and kind_of(node) in {*_COMPARISONS, "Cast"}):
            telling.append(node)
    return telling


class Backward:
    """`results` names the gradient of each wanted tensor. `fallbacks` had no rule."""

    def __init__(
        self,
        writer: Writer,
        floats: Collection[str],
        wanted: Mapping[str, Collection[str] | None],
        outputs: Mapping[str, Output | None],
    ) -> None:
        """An output that is None is no float tensor."""
        self._writer, self._floats, self._seeds = writer, floats, 0
        # The parts of each tensor's gradient, with the reader that each came through.
        self._parts: dict[str, list[tuple[str | None, Value]]] = defaultdict(list)
        self.fallbacks: dict[str, str] = {}
        nodes = telling_nodes(writer.nodes, outputs)
        active = {name for name in wanted if name in floats}
        for node in reversed(nodes):
            if any(
                name in active and rule_for(kind_of(node), i) for i, name in enumerate(node.input)
            ):
                active.update(name for name in node.output if name in floats)
        for name, output in outputs.items():
            if output and name in active:
                self._parts[name].append((None, self._seed(Value(writer, name), output)))
        for node in nodes:
            for i, name in enumerate(operands_of(node)):
                if name in active and (part := self._through(node, i, name)):
                    self._parts[name].append((node.output[0], part))
        self.results = {name: self._total(name, readers).name for name, readers in wanted.items()}

    def signs(self, seed: int) -> Array:
        """The input `SIGNS`. The runtime's own random ops cannot be seeded anew for each run."""
        bits = np.random.default_rng(seed).integers(0, 2, 2 * _ROW + self._seeds * _APART)
        return (2 * bits - 1).astype(np.float32)

    def _seed(self, x: Value, output: Output | None = None) -> Value:
        """Signs over the root of the energy of `x`, as `output` has it or else as in this batch.

        They are an outer product of two lists of signs, so any two of them are independent.
        """
        signs = Value(self._writer, SIGNS)[self._seeds * _APART :]
        self._seeds += 1
        size = x.size.reshape([1])
        energy = size.to_float() * float(output.power) if output else (x * x).finite().sum()
        row = signs.op("Slice", [0], size.op("Min", _ROW)) * energy.op("Sqrt").inverse().reshape(
            [1]
        )
        column = signs.op("Slice", [_ROW], size / _ROW + (_ROW + 1)).reshape([-1, 1])
        seed = (column * row).reshape([-1]).op("Slice", [0], size).reshape(x.shape)
        return seed - seed.mean([-1]) if output and output.centred else seed

    def _through(self, node: onnx.NodeProto, i: int, name: str) -> Value | None:
        rule = rule_for(kind_of(node), i)
        if rule and node.output[0] in self._floats:
            if not any(self._parts[result] for result in node.output):
                return None
            with suppress(NoRuleError):
                return rule(Step(self._writer, node, i, [self._total(n) for n in node.output]))
        self.fallbacks[node.output[0]] = kind_of(node)
        return self._seed(Value(self._writer, name))

    def _total(self, name: str, readers: Collection[str] | None = None) -> Value:
        parts = [part for reader, part in self._parts[name] if readers is None or reader in readers]
        return sum(parts[1:], parts[0]) if parts else Value(self._writer, name).shape.fill(0.0)
