"""Computes ahead what depends on no input, and folds BatchNorm into the op before it.

Every tensor that remains keeps its name, so statistics that were taken before still apply.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from calibrant.onnx.model import (
    DRAWS,
    RECURRENT,
    Array,
    Model,
    Recipe,
    Source,
    attributes_of,
    kind_of,
    subgraphs_of,
)

_NEVER_FOLDED = (*DRAWS, "Dropout", "Quantize", "Dequantize")
# A result may outgrow its operands by this many values, as a bias of zeros does.
_GROWTH = 65536


def _evaluate(node: onnx.NodeProto, opsets: dict[str, int], *operands: Array) -> Sequence[Array]:
    # The commonest ops spare most models the slow import of the evaluator.
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    if node.op_type == "Identity":
        return operands
    if node.op_type == "Transpose":
        return [operands[0].transpose(attributes_of(node).get("perm"))]
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = list(filter(None, node.input)), list(filter(None, node.output))
    graph = helper.make_graph(
        [node],
        "fold",
        [onnx.ValueInfoProto(name=name) for name in set(inputs)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets).run(
            None, dict(zip(inputs, operands, strict=True))
        )
    if not all(isinstance(result, np.ndarray | np.generic) for result in results):
        raise NotImplementedError("a constant must be a tensor")
    return [np.asarray(result) for result in results]


def _keep(
    model: Model,
    inputs: Sequence[str],
    outputs: Sequence[str],
    compute: Callable[..., Sequence[Array]],
    results: Sequence[Array],
) -> None:
    operands = [model.constants[name] for name in inputs]

    def again(**changed: Array) -> Sequence[Array]:
        return compute(*map(changed.get, inputs, operands))

    model.constants.update(zip(outputs, results, strict=True))
    model.recipes.append(Recipe(inputs, outputs, again))


def _fold_node(model: Model, node: onnx.NodeProto) -> bool:
    inputs = list(filter(None, node.input))
    if not all(name in model.constants for name in inputs) or any(subgraphs_of(node)):
        return False
    if kind_of(node) != node.op_type or node.op_type.startswith(_NEVER_FOLDED):
        return False
    operands = [model.constants[name] for name in inputs]
    compute = partial(_evaluate, node, model.opsets)
    try:
        results = compute(*operands)
    except Exception:  # The runtime computes the node instead, or says what is wrong with it.
        return False
    if inputs and sum(r.size for r in results) > sum(a.size for a in operands) + _GROWTH:
        return False
    _keep(model, inputs, list(filter(None, node.output)), compute, results)
    return True


def _fold_constants(model: Model) -> None:
    casts = [node for node in model.graph.node if kind_of(node) == "CastLike"]
    types = model.infer_types() if casts else {}
    for node in casts:
        if node.input[1] in types and (to := types[node.input[1]].tensor_type.elem_type):
            node.op_type = "Cast"
            node.attribute.append(helper.make_attribute("to", to))
            del node.input[1]
    outputs = {output.name for output in model.graph.output}
    readers, kept = model.count_readers(), []
    for node in list(model.graph.node):
        shared = model.constants.get(node.input[0]) if kind_of(node) == "Transpose" else None
        # The solver must see that such a weight and its source are one, to store them once.
        if shared is not None and shared.ndim == 2 and readers[node.input[0]] > 1:
            model.views[node.output[0]] = _evaluate(node, model.opsets, shared)[0]
        if (
            model.views.keys() & node.output
            or outputs & set(node.output)
            or not _fold_node(model, node)
        ):
            kept.append(node)
    model.set_nodes(kept)


def _fold_sizes_of_gates(model: Model) -> None:
    """PyTorch's exporter reorders the gates of a recurrent op's weights by a size that it reads
    from the state."""
    nodes = list(model.graph.node)
    weights = {name for node in nodes if kind_of(node) in RECURRENT for name in node.input[1:3]}
    if weights <= model.constants.keys():
        return
    types, kept = model.infer_types(propagates=True), []
    for node in reversed(nodes):
        if weights.intersection(node.output) and kind_of(node) != "Shape":
            weights.update(node.input)
        elif weights.intersection(node.output) and node.input[0] in types:
            given = attributes_of(node)
            dims = types[node.input[0]].tensor_type.shape.dim[given.get("start") : given.get("end")]
            if dims and all(dim.dim_value > 0 for dim in dims):
                sizes = [np.array([dim.dim_value for dim in dims], np.int64)]
                _keep(model, [], list(node.output), sizes.copy, sizes)
                continue
        kept.append(node)
    model.set_nodes(kept[::-1])
    _fold_constants(model)


def fold_batch_norm(node: onnx.NodeProto, epsilon: float, weight: Any, *norm: Any) -> Sequence[Any]:
    """The weight and bias of an op that has taken in the BatchNorm after it.

    It uses only what NumPy's arrays and PyTorch's tensors share, so that a watched job and an
    exported model get the same bits.
    """
    gain, shift, mean, variance, *bias = norm
    attributes = attributes_of(node)
    factor = gain / (variance + epsilon) ** 0.5
    if node.op_type == "ConvTranspose":
        groups = attributes.get("group", 1)
        parts = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        scaled = parts * factor.reshape(groups, 1, -1, 1)
    elif node.op_type == "Gemm" and not attributes.get("transB"):
        scaled = weight * factor
    else:
        scaled = weight.reshape(len(weight), -1) * factor[:, None]
    offset = bias[0] * attributes.get("beta", 1) if bias else 0
    return scaled.reshape(weight.shape), (offset - mean) * factor + shift


def _normalize(node: onnx.NodeProto, epsilon: float, *operands: Array) -> Sequence[Array]:
    dtype = operands[0].dtype
    wide = (operand.astype(np.promote_types(dtype, np.float32), copy=False) for operand in operands)
    return [result.astype(dtype, copy=False) for result in fold_batch_norm(node, epsilon, *wide)]


def _fold_batch_norm(model: Model, node: onnx.NodeProto, norm: onnx.NodeProto) -> bool:
    settings = attributes_of(norm)
    inputs = [node.input[1], *norm.input[1:], *filter(None, node.input[2:])]
    if settings.get("training_mode") or any(norm.output[1:]):
        return False
    if not all(name in model.constants for name in inputs):
        return False
    before = onnx.NodeProto()
    before.CopyFrom(node)
    compute = partial(_normalize, before, settings.get("epsilon", 1e-5))
    # Named after the result, as weights and inputs may be shared with other ops.
    outputs = [model.fresh_name(f"{norm.output[0]}.folded_{part}") for part in ("weight", "bias")]
    _keep(model, inputs, outputs, compute, compute(*(model.constants[name] for name in inputs)))
    node.input[1:] = outputs
    node.output[0] = norm.output[0]
    for attribute in node.attribute:
        if attribute.name == "beta":
            attribute.f = 1
    return True


def _fold_batch_norms(model: Model) -> None:
    nodes, kept = list(model.graph.node), []
    readers = model.count_readers()
    products = {n.output[0]: n for n in nodes if kind_of(n) in ("Conv", "ConvTranspose", "Gemm")}
    for node in nodes:
        foldable = kind_of(node) == "BatchNormalization" and readers[node.input[0]] == 1
        before = products.get(node.input[0]) if foldable else None
        if before is None or not _fold_batch_norm(model, before, node):
            kept.append(node)
    model.set_nodes(kept)


def load(source: Source) -> Model:
    """Reads a model, and folds its constants and BatchNorms."""
    model = Model(source)
    _fold_constants(model)
    _fold_sizes_of_gates(model)
    _fold_batch_norms(model)
    return model
