"""What a rule is given."""

from collections.abc import Callable
from typing import Any, TypeAlias

import onnx

from calibrant.onnx.gradients.expressions import Operand, Value, Writer
from calibrant.onnx.model import Array, attributes_of, kind_of


class NoRuleError(Exception):
    """A rule does not cover this form of its op."""


class Step:
    """A node, whose result `y` has the gradient `g`. That of `x`, its operand `i`, is sought."""

    def __init__(
        self, writer: Writer, node: onnx.NodeProto, i: int, gradients: list[Value]
    ) -> None:
        self.writer, self.kind, self.i = writer, kind_of(node), i
        self.attributes = attributes_of(node)
        self.inputs = [Value(writer, name) for name in node.input]
        self.gradients = gradients
        self.x, self.y, self.g = self.inputs[i], Value(writer, node.output[0]), gradients[0]

    def get(self, attribute: str, default: Any = None) -> Any:
        value = self.attributes.get(attribute, default)
        return value.decode() if isinstance(value, bytes) else value

    def optional(self, i: int) -> Value | None:
        return self.inputs[i] if i < len(self.inputs) and self.inputs[i].name else None

    def constant(self, i: int) -> Array:
        if self.inputs[i].name not in self.writer.constants:
            raise NoRuleError
        return self.writer.constants[self.inputs[i].name]

    def rank(self, i: int = 0) -> int:
        if (dims := self.inputs[i].dims) is None:
            raise NoRuleError
        return len(dims)

    def again(self, *first: Operand, **changed: Any) -> Value:
        """The same op on other first operands."""
        operands = (*first, *self.inputs[len(first) :])
        return self.writer.op(self.kind, *operands, **self.attributes | changed)

    def unbroadcast(self, gradient: Value) -> Value:
        """From the shape of `y` to that of `x`."""
        if all(other == self.x or other.dims == () for other in self.inputs if other.name):
            return gradient
        return gradient.sum_to(self.x, self.y.dims)


Rule: TypeAlias = Callable[[Step], Value]
