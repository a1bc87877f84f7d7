"""Counts the multiply-accumulates that ONNX Runtime does in integer kernels."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

INTEGER_PRODUCTS = ("QLinearMatMul", "QGemm", "MatMulInteger", "MatMulIntegerToFloat")


def integer_macs(model: Path, feed: dict[str, np.ndarray]) -> int:
    """From the runtime's own profile of one batch, after its optimizations."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        options.optimized_model_filepath = f"{folder}/optimized.onnx"
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        session.run(None, feed)
        events = json.loads(Path(session.end_profiling()).read_text())
        graph = onnx.load(options.optimized_model_filepath, load_external_data=False).graph
    dims = {tensor.name: tensor.dims for tensor in graph.initializer}
    filters = {n.name: dims[n.input[3]] for n in graph.node if n.op_type == "QLinearConv"}
    total = 0
    for event in events:
        kind = event.get("args", {}).get("op_name")
        if kind == "QLinearConv" or kind in INTEGER_PRODUCTS:
            (first,) = event["args"]["input_type_shape"][0].values()
            (result,) = event["args"]["output_type_shape"][0].values()
            name = event["name"].removesuffix("_kernel_time")
            total += math.prod(result) * (
                math.prod(filters[name][1:]) if kind == "QLinearConv" else first[-1]
            )
    return total
