"""Compiles an ONNX file for this processor by IREE's own commands, and runs it on one thread."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import iree.runtime
import onnx

TOOLS = Path(sys.executable).parent
FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-global-opt-use-im2col-for-convs",
]


def compile_model(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "model.onnx"))
        commands = [
            [TOOLS / "iree-import-onnx", "model.onnx", "--opset-version", "21", "-o", "model.mlir"],
            [TOOLS / "iree-compile", *FLAGS, "model.mlir", "-o", "model.vmfb"],
        ]
        for command in commands:
            subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "model.vmfb").read_bytes()


class Compiled:
    """`n_integer` counts the kernels that multiply in int8. Layers that are alike may share one."""

    def __init__(self, path, shapes):
        model = onnx.load(path)
        for value in model.graph.input:
            for dim, size in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
                dim.dim_value = size
        module = compile_model(model)
        self.n_integer = len({*re.findall(rb"dispatch_(\d+)_\w+?_i8xi8xi32", module)})
        self._inputs = [value.name for value in model.graph.input]
        self._call = iree.runtime.load_vm_flatbuffer(module, driver="local-sync")[model.graph.name]

    def __call__(self, feed):
        results = self._call(*(feed[name] for name in self._inputs))
        return tuple(r.to_host() for r in (results if isinstance(results, tuple) else [results]))
