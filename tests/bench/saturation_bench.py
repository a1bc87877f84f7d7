"""What quantized models lose on AVX2 without VNNI, which qemu emulates.

Usage: saturation_bench.py [MODEL...]
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import BUILD, processor
from onnx_inputs import Feeds
from onnx_models import MODELS
from onnx_run import Outputs, run_all

sys.path.insert(0, str(BUILD / "python"))
import calibrant.onnx

# Emulation is several hundred times slower.
INPUTS = {"resnet18": 12, "minilm": 12, "vit": 2, "distilgpt2": 2}
SEVEN_BITS = {"base": "onnxruntime", "weights": [{"storage": "i8<-64:64>", "scheme": "per-axis"}]}


def emulate(model: Path, feeds: Feeds) -> Outputs:
    inputs, outputs = model.with_name("inputs"), model.with_name("outputs")
    inputs.write_bytes(pickle.dumps(feeds))
    script = Path(__file__).with_name("onnx_run.py")
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, script, model, inputs, outputs]
    subprocess.run(command, check=True, capture_output=True)
    return pickle.loads(outputs.read_bytes())


def measure(name: str, path: Path) -> list[float]:
    model = MODELS[name]
    summaries = calibrant.onnx.calibrate(model.path(), model.feeds("calibration"))
    test = model.feeds("test")[: INPUTS.get(name, 2)]
    wanted, cells = run_all(model.path(), test), []
    for safe in (True, False):
        calibrant.onnx.quantize(model.path(), path, summaries=summaries, avx2_safe=safe)
        cells += [
            model.snr_db(wanted, run_all(path, test)),
            model.snr_db(wanted, emulate(path, test)),
        ]
    target = {"name": "seven", **SEVEN_BITS}
    calibrant.onnx.quantize(model.path(), path, summaries=summaries, target=target, avx2_safe=False)
    return [*cells, model.snr_db(wanted, run_all(path, test))]


def main() -> None:
    print(f"\nSaturation (output SNR in dB; here is {processor()})\n")
    print("| Model | Default, here | Default, AVX2 | Unsafe, here | Unsafe, AVX2 | 7 bits, here |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or INPUTS:
        with tempfile.TemporaryDirectory() as folder:
            cells = measure(name, Path(folder, "model.onnx"))
        print("|", " | ".join([name, *(f"{db:.1f}" for db in cells)]), "|", flush=True)


if __name__ == "__main__":
    main()
