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


def around_products(graph: onnx.GraphProto) -> set[str]:
    """The tensors that must be quantized for every product to run in an integer kernel."""
    products = [node for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    results = {node.output[0] for node in products if node.op_type == "Conv"}
    return results.union(*(node.input[:2] for node in products))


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
    needed = around_products(proto.graph)
    simulation = QuantizationSimModel(proto, quant_scheme=scheme, dummy_input=feeds[0])
    if products_only:
        for name, quantizer in simulation.qc_quantize_op_dict.items():
            quantizer.enabled = name in needed
    simulation.compute_encodings(feeds)
    onnx.save(simulation.to_onnx_qdq(export_int32_bias=True, prequantize_constants=True), output)
