"""The target fixed-point has no runtime, so a reference in integers stands for one."""

import calibrant.onnx
import integer_reference as reference
import numpy as np
import pytest
from onnx import numpy_helper
from onnx_cases import make, noise, run, snr_db

MODEL = make(
    "(float[N, 3, 6, 6] x) => (float[N, 8] y)",
    """a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)
       b = Conv(r, w2)  s = Add(b, r)  t = Relu(s)
       gate = Mul(s, b)  less = Sub(gate, offset)  most = Max(less, t)
       both = Concat<axis = 1>(most, s)
       p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(both)
       mean = GlobalAveragePool(p)  f = Flatten(mean)
       h = Gemm<transB = 1>(f, w3, b3)  y = MatMul(h, w4)""",
    w1=noise(4, 3, 3, 3) / 5 * np.float32([1, 0.3, 1, 2]).reshape(4, 1, 1, 1),
    b1=noise(4) / 3,
    w2=noise(4, 4, 1, 1) / 2,
    offset=noise(4, 1, 1),
    w3=noise(6, 8),
    b3=noise(6),
    w4=noise(6, 8, seed=1),
)
CONSTANTS = {tensor.name: numpy_helper.to_array(tensor) for tensor in MODEL.graph.initializer}
X = noise(32, 3, 6, 6)
INT16 = {
    "base": "fixed-point",
    "activations": [{"storage": "i16", "symmetric": True, "power_of_two": True}],
}
ONE_WIDTH = {"base": "fixed-point", "one_width": True}
WIDE = {"match": "b", "type": "!quant.any<i16:f32>"}


def scales_of(entry, values):
    return np.reshape(entry["scales"], [-1] + [1] * (values.ndim - 1 - (entry["axis"] or 0)))


def encode(values, entry):
    codes = np.floor(np.float64(values) / scales_of(entry, values) + 0.5)
    return np.clip(codes, *entry["bounds"]).astype(np.int64).astype(object)


def decode(codes, entry):
    return codes.astype(np.float64) * scales_of(entry, codes)


def in_float(op, operands):
    if op["op"] in reference.PRODUCTS:
        return reference.multiply(op, *operands)
    others = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
    others["GlobalAveragePool"] = lambda x: x.mean((2, 3), keepdims=True)
    return (reference.TIED | others)[op["op"]](*operands)


@pytest.mark.parametrize(
    ("options", "storages"),
    [
        ({"goal_db": 0}, {"i8"}),
        ({"goal_db": 0, "overrides": [WIDE]}, {"i8", "i16"}),
        ({"goal_db": 0, "overrides": [WIDE], "target": ONE_WIDTH}, {"i8", "i16"}),
        ({"target": INT16}, {"i16"}),
    ],
    ids=["int8", "mixed", "requantized", "int16"],
)
def test_the_rescales_alone_give_the_model_that_the_types_describe(tmp_path, options, storages):
    options = {"rounding": "even", "target": "fixed-point", "report": False} | options
    solution = calibrant.onnx.quantize(MODEL, tmp_path / "out.onnx", [{"x": X}], **options)
    graph, tensors = calibrant.onnx.read_graph(MODEL), solution["tensors"]
    graph["ops"] = [{"attrs": {}} | op for op in graph["ops"]]
    uses = {(use["output"], use["input"]): use for use in solution["uses"]}

    def entry_of(op, i):
        return uses.get((op["outputs"][0], i), tensors[op["inputs"][i]])

    def constant_codes(op, i):
        return encode(CONSTANTS[op["inputs"][i]], entry_of(op, i))

    codes = reference.run(graph, solution, {"x": encode(X, tensors["x"])}, constant_codes)
    assert {tensors[name]["storage"] for name in codes} == storages
    assert any(r["of"] == "edge" for r in solution["rescales"]) == (options["target"] == ONE_WIDTH)
    assert {r["multipliers"][0] for r in solution["rescales"]} == {2**30}  # only shifts

    # Scales that are powers of two leave doubles exact, so each op must agree in every bit.
    values = CONSTANTS | {name: decode(c, tensors[name]) for name, c in codes.items()}
    for op in graph["ops"]:
        entries = [entry_of(op, i) for i in range(len(op["inputs"]))]
        operands = [
            decode(encode(values[n], e), e) for n, e in zip(op["inputs"], entries, strict=True)
        ]
        (y,) = op["outputs"]
        assert np.array_equal(codes[y], encode(in_float(op, operands), tensors[y])), y

    measured = snr_db(run(MODEL, x=X), values["y"])
    assert measured > max(solution["predicted"]["snr_db"] - 3, 20)
