"""ONNX Runtime's `quantize_static`, set up as its documentation advises for x86."""

from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[dict[str, np.ndarray]]) -> None:
        self.feeds = feeds
        self.set_range(0, len(feeds))

    def __len__(self) -> int:
        return len(self.feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self.left = iter(self.feeds[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.left, None)


def prepare(source: Path, output: Path) -> None:
    """Folds BatchNorm and constants, for every peer. Per-channel scales need opset 13."""
    model = onnx.load(source)
    if next(o.version for o in model.opset_import if not o.domain) < 13:
        model = onnx.version_converter.convert_version(model, 13)
        model.ir_version = max(model.ir_version, 7)
        onnx.save(model, source := output)
    quant_pre_process(source, output, skip_symbolic_shape=True)


def quantize(
    model: Path,
    output: Path,
    feeds: list[dict[str, np.ndarray]],
    method: str,
    stride: int | None = None,
    avx2_safe: bool = True,
    products_only: bool = False,
) -> None:
    """With a `stride`, it holds the activations of only so many inputs at once."""
    quantization.quantize_static(
        model,
        output,
        Reader(feeds),
        quant_format=quantization.QuantFormat.QDQ,
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if products_only else None,
        per_channel=True,
        reduce_range=avx2_safe,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        calibrate_method=getattr(quantization.CalibrationMethod, method),
        extra_options={"CalibStridedMinMax": stride},
    )
