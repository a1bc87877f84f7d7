"""Writes ONNX nodes as Python expressions. A float is a float32, and an int is an int64."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import TensorProto, helper

from calibrant.onnx.model import Array

Operand: TypeAlias = "Value | float | Sequence[float] | Array | None"
# A size that is not known is a symbol, which is the same only where the sizes are.
Dims: TypeAlias = tuple[int | str, ...]


class Writer:
    """The nodes of a graph in their order, and what is known of its tensors."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.dims: dict[str, Dims] = {}
        self._written: dict[Any, list[str]] = {}

    def _name(self, operand: Operand) -> str:
        if operand is None or isinstance(operand, Value):
            return operand.name if operand else ""
        array = np.asarray(operand, order="C")
        array = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        key = (array.dtype, array.shape, array.tobytes() if array.size < 64 else len(self._written))
        name = self._written.setdefault(key, [f"gradient:{len(self._written)}"])[0]
        self.constants[name] = array
        return name

    def several(self, n: int, kind: str, *operands: Operand, **attributes: Any) -> "list[Value]":
        """The results of a node. One that was written before is not written again."""
        inputs = [self._name(operand) for operand in operands]
        key = (kind, n, *inputs, repr(attributes))
        if key not in self._written:
            self._written[key] = names = [f"gradient:{len(self._written)}:{i}" for i in range(n)]
            domain, _, op = kind.rpartition(".")
            self.nodes.append(helper.make_node(op, inputs, names, domain=domain, **attributes))
        return [Value(self, name) for name in self._written[key]]

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> "Value":
        return self.several(1, kind, *operands, **attributes)[0]

    def value(self, operand: Operand) -> "Value":
        return Value(self, self._name(operand))

    def join(self, *lists: Operand) -> "Value":
        return self.op("Concat", *lists, axis=0)


@dataclass(frozen=True)
class Value:
    writer: Writer
    name: str

    def op(self, kind: str, *others: Operand, **attributes: Any) -> "Value":
        return self.writer.op(kind, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __rsub__(self, other: Operand) -> "Value":
        return self.writer.op("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.op("Div", other)

    def __neg__(self) -> "Value":
        return self.op("Neg")

    def __getitem__(self, part: slice) -> "Value":
        return self.op("Slice", [part.start or 0], [2**62 if part.stop is None else part.stop])

    @property
    def dims(self) -> Dims | None:
        constant = self.writer.constants.get(self.name)
        return self.writer.dims.get(self.name) if constant is None else constant.shape

    @property
    def shape(self) -> "Value":
        return self.op("Shape")

    @property
    def size(self) -> "Value":
        return self.op("Size")

    def to_float(self) -> "Value":
        return self.op("Cast", to=TensorProto.FLOAT)

    def reshape(self, shape: Operand) -> "Value":
        return self.op("Reshape", shape, allowzero=1)

    def fill(self, value: float) -> "Value":
        """A tensor of the shape that this one lists."""
        kind = TensorProto.FLOAT if isinstance(value, float) else TensorProto.INT64
        return self.op("ConstantOfShape", value=helper.make_tensor("", kind, [1], [value]))

    def sum(self, axes: Operand = None) -> "Value":
        return self.op("ReduceSum", axes)

    def mean(self, axes: Sequence[int]) -> "Value":
        if self.writer.opset < 18:
            return self.op("ReduceMean", axes=axes)
        return self.op("ReduceMean", axes)

    def finite(self) -> "Value":
        """With zeros for infinities and NaN, which would spread to all that comes before."""
        return self.op("Abs").op("Less", np.inf).op("Where", self, 0.0)

    def inverse(self) -> "Value":
        return self.op("Reciprocal").finite()

    def sum_to(self, to: "Value", dims: Dims | None = None) -> "Value":
        """Undoes the broadcasting of `to`. `dims` are this value's, if they are known."""
        if dims is not None and to.dims is not None:
            added = len(dims) - len(to.dims)
            padded = (1,) * added + to.dims
            axes = [i for i, n in enumerate(padded) if n != dims[i]]
            if all(padded[i] == 1 for i in axes):
                total = self.sum(axes) if axes else self
                return total.reshape(to.shape) if added else total
            shape = self.writer.join([1] * added, to.shape) if added else to.shape
        else:
            shape = self.writer.join((self.shape.shape - to.shape.shape).fill(1), to.shape)
        differing = shape.op("Equal", self.shape).op("Not").op("NonZero").reshape([-1])
        return self.op("ReduceSum", differing, noop_with_empty_axes=1).reshape(to.shape)
