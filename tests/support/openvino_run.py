"""Runs an ONNX file on OpenVINO's CPU plugin, on one thread and in f32."""

import sys
from collections import Counter

sys.modules["openvino_telemetry"] = None  # or importing OpenVINO would report to Intel
import openvino  # noqa: E402

SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": 1,
    "ENABLE_CPU_PINNING": False,
}
PRODUCTS = ("Convolution", "FullyConnected", "MatMul")


class Compiled:
    """`products` counts the kernels that multiply, by the type that they compute in."""

    def __init__(self, path, shapes=None):
        core = openvino.Core()
        model = core.read_model(str(path))
        if shapes:
            model.reshape(shapes)
        compiled = core.compile_model(model, "CPU", SETTINGS)
        self._request = compiled.create_infer_request()
        kernels = [op.rt_info for op in compiled.get_runtime_model().get_ops()]
        self.products = Counter(
            kernel["runtimePrecision"].astype(str)
            for kernel in kernels
            if kernel["layerType"].astype(str) in PRODUCTS
        )

    def __call__(self, feed):
        return tuple(self._request.infer(feed, share_inputs=True).values())
