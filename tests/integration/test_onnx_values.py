"""Seeded random types and tensors, beside ONNX Runtime's QuantizeLinear and DequantizeLinear."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from random_types import FLOATS, assert_same_bits, convert, random_uniform


def nodes_and_constants(i, uniform):
    """From x{i}, computes the stored values q{i} and the dequantized values y{i}."""
    scales, zero_points, attributes = uniform.scales, uniform.zero_points, {}
    if uniform.slicing is None:
        scales = scales.reshape(())
    elif isinstance(uniform.slicing, int):
        scales, attributes = scales.ravel(), {"axis": uniform.slicing}
    elif scales.size == 1:  # which ONNX Runtime takes as per-layer, and refuses with a block size
        scales = scales.reshape(())
    else:
        axis, size = next(iter(uniform.slicing.items()))
        attributes = {"axis": axis, "block_size": size}
    storage = getattr(TensorProto, f"{'' if uniform.signed else 'U'}INT{uniform.bits}")
    pair = [f"s{i}", f"z{i}"]
    return [
        helper.make_node("QuantizeLinear", [f"x{i}", *pair], [f"n{i}"], **attributes),
        helper.make_node("Cast", [f"n{i}"], [f"q{i}"], to=TensorProto.INT32),
        helper.make_node("DequantizeLinear", [f"n{i}", *pair], [f"y{i}"], **attributes),
    ], [
        numpy_helper.from_array(scales.astype(FLOATS[uniform.expressed]), pair[0]),
        helper.make_tensor(pair[1], storage, scales.shape, zero_points.ravel().tolist()),
    ]


def run_all(uniforms, inputs):
    parts = [nodes_and_constants(i, uniform) for i, uniform in enumerate(uniforms)]
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    graph = helper.make_graph(
        [node for nodes, _ in parts for node in nodes],
        "cases",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(f"{c}{i}") for i in range(len(parts)) for c in "qy"],
        [constant for _, constants in parts for constant in constants],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    return zip(outputs[::2], outputs[1::2], strict=True)


@pytest.mark.parametrize("bits", [4, 8, 16])
@pytest.mark.parametrize("expressed", ["f32", "f16"])
def test_even_and_dequantize_give_the_bits_of_onnx_runtime(bin_dir, expressed, bits):
    rng = np.random.default_rng(bits)
    uniforms = [random_uniform(rng, bits, expressed, one_block_axis=True) for _ in range(40)]
    beyond = 2**bits / 8
    inputs = [u.reals(rng, u.bounds[0] - beyond, u.bounds[1] + beyond) for u in uniforms]
    for uniform, x, (q, y) in zip(uniforms, inputs, run_all(uniforms, inputs), strict=True):
        stored = convert(bin_dir, "quantize", uniform, x)
        assert_same_bits(stored.astype(np.int32), q, uniform)
        # Where an f16 cannot hold every stored value, MLIR rounds them first, and so do we.
        if (expressed, bits) != ("f16", 16):
            assert_same_bits(convert(bin_dir, "dequantize", uniform, stored), y, uniform)


def test_values_that_are_not_finite_saturate_as_in_onnx_runtime(bin_dir):
    uniform = random_uniform(np.random.default_rng(0), 8, "f32")
    uniform.slicing, uniform.scales, uniform.zero_points = None, np.array(0.1), np.array(3)
    x = np.tile(np.array([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45, -0.0], np.float32), 9)
    [(q, _)] = run_all([uniform], [x])
    assert_same_bits(convert(bin_dir, "quantize", uniform, x).astype(np.int32), q, uniform)
