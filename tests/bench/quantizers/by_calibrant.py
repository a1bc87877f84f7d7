"""calibrant, in the form that the peers have."""

from pathlib import Path
from typing import Any

import calibrant.onnx
import numpy as np


def quantize(
    model: Path, output: Path, feeds: list[dict[str, np.ndarray]], run: str | None = None
) -> dict[str, Any]:
    """With a `run`, the data goes to the daemon as summaries, and is not at hand after that."""
    if run:
        calibrant.onnx.calibrate(model, feeds, run=run)
        solution = calibrant.onnx.quantize(model, output, run=run)
    else:
        solution = calibrant.onnx.quantize(model, output, data=feeds)
    predicted, measured = (solution.get(key) or {} for key in ("predicted", "measured"))
    return {
        "predicted": predicted.get("snr_db"),
        "uncorrected": predicted.get("uncorrected_snr_db", predicted.get("snr_db")),
        "measured": measured.get("snr_db"),
    }
