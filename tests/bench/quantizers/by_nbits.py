"""ONNX Runtime's 4-bit quantizer, in blocks of 32."""

from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import matmul_nbits_quantizer as nbits

# The kernel then rounds its input to int8, as it does by default in a QDQ file, and is fastest.
ACCURACY_LEVEL = 4


def quantize(
    model: Path,
    output: Path,
    feeds: list[dict[str, np.ndarray]],
    algorithm: str = "plain",
    symmetric: bool = False,
    **options: object,
) -> None:
    configs = {
        "plain": lambda: nbits.DefaultWeightOnlyQuantConfig(32, symmetric),
        "k-quant": nbits.KQuantWeightOnlyQuantConfig,
        "HQQ": lambda: nbits.HQQWeightOnlyQuantConfig(32),
        "GPTQ": lambda: nbits.GPTQWeightOnlyQuantConfig(feeds, block_size=32, **options),
    }
    quantizer = nbits.MatMulNBitsQuantizer(
        str(model), block_size=32, is_symmetric=symmetric, algo_config=configs[algorithm]()
    )
    quantizer.process()
    quantized = quantizer.model.model
    for node in quantized.graph.node:
        if node.op_type == "MatMulNBits":
            kept = [attribute for attribute in node.attribute if attribute.name != "accuracy_level"]
            node.ClearField("attribute")
            node.attribute.extend(
                [*kept, onnx.helper.make_attribute("accuracy_level", ACCURACY_LEVEL)]
            )
    onnx.save(quantized, output)
