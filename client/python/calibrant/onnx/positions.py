"""Finds the floats that stand for sizes and positions, which must stay exact.

Exporters compute a Resize's size, or the angles of a rotary embedding, in float. An error that is
small against such a tensor's range still changes a shape, or turns a sine over.
"""

from calibrant.onnx.model import PRODUCTS, Model, kind_of, reads_of

_SHAPE_READERS = ("Shape", "Size")


def _signals(model: Model, floats: set[str]) -> set[str]:
    """What depends on the values of a float input, or has passed a learned layer."""
    signals = floats & {value.name for value in model.graph.input}
    for node in model.graph.node:
        kind = kind_of(node)
        weight = node.input[1] if kind in PRODUCTS else node.input[0] if kind == "Gather" else ""
        values = model.constants.get(weight) if weight in floats else None
        is_layer = values is not None and values.ndim > 1
        if is_layer or (kind not in _SHAPE_READERS and signals.intersection(reads_of(node))):
            signals.update(filter(None, node.output))
    return signals


def find_positions(model: Model, floats: set[str]) -> set[str]:
    """Those of `floats` that hold no signal, and lead to an integer, a size or an angle."""
    signals = _signals(model, floats)
    candidates = floats - signals
    found: set[str] = set()
    for node in reversed(model.graph.node):
        kind = kind_of(node)
        if kind == "Resize":
            found.update(candidates.intersection(node.input[1:]).difference(model.constants))
        elif kind in _SHAPE_READERS or signals.intersection(node.input):
            continue
        elif (
            kind in ("Sin", "Cos", "Range")
            or (kind == "Cast" and node.output[0] not in floats)
            or found.intersection(node.output)
        ):
            found.update(candidates.intersection(node.input))
    return found
