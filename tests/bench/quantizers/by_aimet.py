"""Qualcomm's AIMET: int8 weights per channel and uint8 activations, exported as QDQ."""

from pathlib import Path

# Before any other library, since conda-forge's build needs its own, newer libstdc++.
import torch  # noqa: F401

# isort: split
import numpy as np
import onnx
from aimet_onnx import QuantizationSimModel
from aimet_onnx.batch_norm_fold import fold_all_batch_norms_to_weight
from aimet_onnx.cross_layer_equalization import equalize_model


def around_products(graph: onnx.GraphProto, quantized: set[str]) -> set[str]:
    """Those of `quantized` that every product needs to run in an integer kernel."""
    sources = {name: node.input[0] for node in graph.node if node.input for name in node.output}
    needed = {node.output[0] for node in graph.node if node.op_type == "Conv"}
    for node in graph.node:
        for name in node.input[:2] if node.op_type in ("Conv", "Gemm", "MatMul") else ():
            while name not in quantized and name in sources:  # an op that only moves values
                name = sources[name]
            needed.add(name)
    return needed


def quantize(
    model: Path,
    output: Path,
    feeds: list[dict[str, np.ndarray]],
    scheme: str,
    products_only: bool = False,
    equalize: bool = False,
) -> None:
    proto = onnx.load(model)
    fold_all_batch_norms_to_weight(proto)
    if equalize:
        equalize_model(proto)
    graph = onnx.GraphProto(node=proto.graph.node)  # as the simulation rewires the model
    simulation = QuantizationSimModel(proto, quant_scheme=scheme, dummy_input=feeds[0])
    if products_only:
        quantizers = simulation.qc_quantize_op_dict
        enabled = {name for name, quantizer in quantizers.items() if quantizer.enabled}
        for name in enabled - around_products(graph, enabled):
            quantizers[name].enabled = False
    simulation.compute_encodings(feeds)
    onnx.save(simulation.to_onnx_qdq(export_int32_bias=True, prequantize_constants=True), output)
