"""Intel's NNCF, by its ONNX back end."""

from pathlib import Path

import nncf
import nncf.onnx.quantization.quantize_model  # or it would be imported while the clock runs
import numpy as np
import onnx
from onnx import numpy_helper


def make_activations_unsigned(model: onnx.ModelProto) -> None:
    """NNCF writes for OpenVINO. On x86, ONNX Runtime has kernels for more ops if the same values
    are held in uint8."""
    names = {node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"}
    for tensor in model.graph.initializer:
        if tensor.name in names and tensor.data_type == onnx.TensorProto.INT8:
            shifted = numpy_helper.to_array(tensor).astype(np.int16) + 128
            tensor.CopyFrom(numpy_helper.from_array(shifted.astype(np.uint8), tensor.name))
    model.graph.ClearField("value_info")


def quantize(
    model: Path,
    output: Path,
    feeds: list[dict[str, np.ndarray]],
    transformer: bool = False,
    smoothing: float | None = None,
    bias_correction: bool = True,
    avx2_safe: bool = False,
) -> None:
    """`smoothing` is SmoothQuant's alpha for a transformer, or -1 for none."""
    advanced = nncf.AdvancedQuantizationParameters(disable_bias_correction=not bias_correction)
    if smoothing is not None:
        advanced.smooth_quant_alphas.matmul = smoothing
    if avx2_safe:
        advanced.overflow_fix = nncf.OverflowFix.ENABLE
    quantized = nncf.quantize(
        onnx.load(model),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER if transformer else None,
        advanced_parameters=advanced,
    )
    make_activations_unsigned(quantized)
    onnx.save(quantized, output)
