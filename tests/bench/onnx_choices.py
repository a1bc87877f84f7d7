"""What calibrant's own options do to the noise of quantized models, on inputs that are unseen.

Usage: onnx_choices.py [MODEL...]
"""

import sys
import tempfile
from pathlib import Path

from measure import BUILD
from onnx_models import MODELS, OPEN_MODELS, Model
from onnx_run import run_all

sys.path.insert(0, str(BUILD / "python"))
import calibrant.onnx

SOFTMAX = {"ops": ["Softmax"], "placement": "between", "reads_logits": True}
CHOICES = {
    **{method: {"method": method} for method in ("auto", "minmax", "mse", "percentile", "entropy")},
    "even rounding": {"rounding": "even"},
    "integer attention": {"target": {"name": "all", "base": "onnxruntime", "rules": [SOFTMAX]}},
}


def weigh(model: Model, path: Path) -> list[float]:
    summaries = calibrant.onnx.calibrate(model.path(), model.feeds("calibration"))
    test = model.feeds("unseen")
    wanted, ratios = run_all(model.path(), test), []
    for options in CHOICES.values():
        calibrant.onnx.quantize(model.path(), path, summaries=summaries, **options)
        ratios.append(model.snr_db(wanted, run_all(path, test)))
    return ratios


def main() -> None:
    print("| SNR dB |", " | ".join(CHOICES), "|\n" + "|---" * (len(CHOICES) + 1) + "|")
    for name in sys.argv[1:] or OPEN_MODELS:
        with tempfile.TemporaryDirectory() as folder:
            ratios = weigh(MODELS[name], Path(folder, "model.onnx"))
        print("|", " | ".join([name, *(f"{db:.1f}" for db in ratios)]), "|", flush=True)


if __name__ == "__main__":
    main()
