"""ONNX Runtime's `quantize_dynamic`, which needs no data."""

from pathlib import Path

from onnxruntime import quantization


def quantize(model: Path, output: Path, _: object, matrices_only: bool = False) -> None:
    """With `matrices_only`, lookup tables and convolutions stay in float."""
    quantization.quantize_dynamic(
        model,
        output,
        op_types_to_quantize=["MatMul"] if matrices_only else None,
        per_channel=True,
        weight_type=quantization.QuantType.QInt8,
    )
