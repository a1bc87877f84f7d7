"""Rules for the ops that only move values."""

import numpy as np
from onnx import TensorProto

from calibrant.onnx.gradients.expressions import Operand, Value
from calibrant.onnx.gradients.step import NoRuleError, Step


def scatter(values: Value, places: Value, size: Value) -> Value:
    # ScatterND adds on several threads at once, and loses updates of the same place.
    flat = places.reshape([-1]), values.reshape([-1])
    return size.fill(0.0).op("ScatterElements", *flat, reduction="add")


def moved(s: Step, *others: int) -> Value:
    """Runs the op on the numbers of the places of `x`, to learn where each result came from.

    Number 0 stands for what came from elsewhere, such as the operands `others`.
    """
    end = (s.x.size + 1).op("Cast", to=TensorProto.INT32)
    one = np.array(1, np.int32)
    operands: list[Operand] = [*s.inputs]
    for i in filter(s.optional, others):
        operands[i] = s.writer.op("Expand", np.array(0, np.int32), s.inputs[i].shape)
    operands[s.i] = s.writer.op("Range", one, end, one).reshape(s.x.shape)
    return scatter(s.g, s.again(*operands), (s.x.size + 1).reshape([1]))[1:].reshape(s.x.shape)


def pad(s: Step) -> Value:
    if s.get("mode", "constant") == "constant":
        return s.g.op("Pad", -s.inputs[1], *([None, s.inputs[3]] if s.optional(3) else []))
    return moved(s, 2)


def scattered(s: Step) -> Value:
    gather = s.kind.replace("Scatter", "Gather")
    reduction = s.get("reduction", "none")
    if reduction not in ("none", "add"):
        raise NoRuleError
    if s.i == 2:
        return s.g.op(gather, s.inputs[1], axis=s.get("axis"))
    return s.g if reduction == "add" else s.again(s.g, s.inputs[1], s.inputs[2].shape.fill(0.0))


def concat(s: Step) -> Value:
    axis = s.get("axis")
    sizes = s.writer.join(*(part.shape.op("Gather", [axis]) for part in s.inputs))
    return s.writer.several(len(s.inputs), "Split", s.g, sizes, axis=axis)[s.i]


def transpose(s: Step) -> Value:
    return s.g.op("Transpose", perm=s.get("perm") and np.argsort(s.get("perm")).tolist())


def shuffled(s: Step) -> Value:
    """DepthToSpace and SpaceToDepth: six axes in another order."""
    block, columns_first = [s.get("blocksize")], s.get("mode", "DCR") == "CRD"
    deep = (s.x if s.kind == "DepthToSpace" else s.y).shape
    if s.kind == "SpaceToDepth":
        return s.g.op("DepthToSpace", blocksize=block[0], mode=s.get("mode"))
    parts = s.g.reshape(s.writer.join(deep[:1], [-1], deep[2:3], block, deep[3:], block))
    order = [0, 1, 3, 5, 2, 4] if columns_first else [0, 3, 5, 1, 2, 4]
    return parts.op("Transpose", perm=order).reshape(deep)
