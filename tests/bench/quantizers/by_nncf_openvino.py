"""Intel's NNCF, on OpenVINO's own format. It writes OUTPUT.xml and OUTPUT.bin."""

from pathlib import Path

import numpy as np
from openvino_run import openvino  # first, as it turns telemetry off

# isort: split
import nncf


def quantize(
    model: Path,
    output: Path,
    feeds: list[dict[str, np.ndarray]],
    preset: str = "performance",
    smoothing: float | None = None,
) -> None:
    """With `smoothing`, the model is a transformer, and that is SmoothQuant's alpha or -1."""
    advanced = nncf.AdvancedQuantizationParameters()
    advanced.smooth_quant_alphas.matmul = smoothing
    quantized = nncf.quantize(
        openvino.Core().read_model(model),
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        preset=nncf.QuantizationPreset(preset),
        model_type=nncf.ModelType.TRANSFORMER if smoothing else None,
        advanced_parameters=advanced,
    )
    openvino.save_model(quantized, output, compress_to_fp16=False)
