"""The target int4-weights beside ONNX Runtime's own 4-bit quantizer, both in blocks of 32.

Usage: int4_bench.py [MODEL...]
"""

import logging
import sys
import tempfile
from pathlib import Path

import onnx
from measure import BUILD
from onnx_models import MODELS
from onnx_run import run_all
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

sys.path.insert(0, str(BUILD / "python"))
import calibrant.onnx


def compare(model, path):
    feeds = model.feeds("test")
    wanted = run_all(model.path(), feeds)

    def show(name):
        db, size = model.snr_db(wanted, run_all(path, feeds)), path.stat().st_size / 1e6
        print(f"{model.name:12} {name:26} {db:5.1f} dB {size:6.1f} MB", flush=True)

    for symmetric in (True, False):
        peer = MatMulNBitsQuantizer(onnx.load(model.path()), block_size=32, is_symmetric=symmetric)
        peer.process()
        onnx.save(peer.model.model, path)
        show(f"ONNX Runtime, {'' if symmetric else 'a'}symmetric")
    for data in (None, model.feeds("calibration")):
        calibrant.onnx.quantize(model.path(), path, data, target="int4-weights", report=False)
        show(f"calibrant, with{'' if data else 'out'} data")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or ("minilm", "dinov2"):
            compare(MODELS[name], Path(folder) / "int4.onnx")
