"""The target fixed-point has no runtime, so a reference in integers stands for one."""

import re

import calibrant.onnx
import integer_reference as reference
import numpy as np
import onnx
import pytest
from manual import quantized_ops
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
X = noise(32, 3, 6, 6)
INT16 = {
    "base": "fixed-point",
    "activations": [{"storage": "i16", "symmetric": True, "power_of_two": True}],
}
ONE_WIDTH = {"base": "fixed-point", "one_width": True}
WIDE = {"match": "b", "type": "!quant.any<i16:f32>"}

IMAGES = noise(4, 4, 4, 4)
INTEGERS = {
    "axes": [1],
    "first": [0],
    "shape": [4, -1],
    "pads": [0, 0, 1, 1] * 2,
    "ends": [3],
    "repeats": [1, 2, 1, 1],
    "places": [[0, 3], [1, 2]],
    "wider": [2, 1, 1, 1, 1],
    "sizes": [4, 4, 8, 8],
}
SETTINGS = {name: np.array(values) for name, values in INTEGERS.items()} | {
    "factors": noise(4, 4) / 3,
    "kernel": noise(4, 4, 3, 3) * np.float32([1, 0.2, 1, 4]).reshape(4, 1, 1, 1),
    "matrix": noise(4, 4, seed=1) * np.float32([1, 0.2, 1, 4]),
    "bias": noise(4),
    "slopes": noise(4, 1, 1) / 2,
    "number": -2.7,
    "low": -0.3,
    "high": 1.1,
    "mask": IMAGES[0] > 0,
    "none": np.float32([]),
}
UNARY = """Gelu HardSwish LeakyRelu Sigmoid Tanh Softmax LogSoftmax LpNormalization Relu Identity
    Dropout Flatten Transpose GlobalAveragePool GlobalMaxPool ArgMax ArgMin"""
BINARY = "Add Sub Mul MatMul Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
CALLS = [
    *(f"{op}(x)" for op in UNARY.split()),
    *(f"{op}(x, z)" for op in BINARY.split()),
    *(f"Reduce{kind}(x, axes)" for kind in ("Mean", "Sum", "Min", "Max")),
    *(f"{op}<kernel_shape = [2, 2], strides = [2, 2]>(x)" for op in ("MaxPool", "AveragePool")),
    *(f"{op}<blocksize = 2>(x)" for op in ("DepthToSpace", "SpaceToDepth")),
    "Conv(x, kernel, bias)",
    "ConvTranspose(x, kernel, bias)",
    "Gemm(rows, matrix, bias)",
    "MatMul(x, matrix)",
    "Sum(x, z, bias)",
    "Div(x, number)",
    "PRelu(x, slopes)",
    "Clip(x, low, high)",
    "Concat<axis = 1>(x, z)",
    "Where(mask, x, z)",
    "Pad(x, pads)",
    "Resize(x, none, none, sizes)",
    "Slice(x, first, ends)",
    "Tile(x, repeats)",
    "Split<num_outputs = 2>(x)",
    "Reshape(x, shape)",
    "Squeeze(x)",
    "Unsqueeze(x, axes)",
    "Gather(x, places)",
    "GatherND(x, places)",
    "Expand(x, wider)",
]


def constants_of(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def scales_of(entry, values):
    if entry["axis"] is None:
        return entry["scales"][0]
    return np.reshape(entry["scales"], [-1] + [1] * (values.ndim - 1 - entry["axis"]))


def encode(values, entry):
    if not entry["scheme"]:
        return values
    codes = np.floor(np.float64(values) / scales_of(entry, values) + 0.5)
    return np.array(np.clip(codes, *entry["bounds"]), np.int64).astype(object)


def decode(codes, entry):
    if not entry["scheme"]:
        return codes
    return np.asarray(codes.astype(np.float64) * scales_of(entry, codes))


def check(folder, model, x, **options):
    """Gives the solution and all values, once each op's codes are those that its types describe."""
    options = {"rounding": "even", "target": "fixed-point", "report": False} | options
    solution = calibrant.onnx.quantize(model, folder / "out.onnx", [{"x": x}], **options)
    tensors, values = solution["tensors"], constants_of(model)
    uses = {(use["output"], use["input"]): use for use in solution["uses"]}
    assert not solution["float_ops"]

    def entry_of(node, i):
        return uses.get((node.output[0], i), tensors[node.input[i]])

    def operand(node, i):
        return encode(values[node.input[i]], entry_of(node, i))

    codes = reference.run(model, solution, {"x": encode(x, tensors["x"])}, operand)
    assert {m for r in solution["rescales"] for m in r["multipliers"]} <= {2**30}  # only shifts

    # Scales that are powers of two leave doubles exact, so each op must agree in every bit.
    values |= {name: decode(c, tensors[name]) for name, c in codes.items()}
    for node in model.graph.node:
        operands = [decode(operand(node, i), entry_of(node, i)) for i in range(len(node.input))]
        for y, exact in zip(node.output, reference.evaluate(node, operands), strict=True):
            assert np.array_equal(codes[y], encode(exact, tensors[y])), y
    return solution, values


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
    solution, values = check(tmp_path, MODEL, X, **options)
    results = [name for node in MODEL.graph.node for name in node.output]
    assert {solution["tensors"][name]["storage"] for name in ("x", *results)} == storages
    has_edges = any(r["of"] == "edge" for r in solution["rescales"])
    assert has_edges == (options.get("target") == ONE_WIDTH)
    assert snr_db(run(MODEL, x=X), values["y"]) > max(solution["predicted"]["snr_db"] - 3, 20)


def test_the_cases_are_all_the_ops_of_the_manual():
    assert {re.match(r"\w+", call)[0] for call in CALLS} == quantized_ops() | {"ArgMax", "ArgMin"}


@pytest.mark.filterwarnings("ignore:the model is unchecked")  # It may give only booleans.
@pytest.mark.parametrize("target", ["fixed-point", INT16], ids=["int8", "int16"])
@pytest.mark.parametrize("call", CALLS)
def test_every_op_runs_in_integers(tmp_path, call, target):
    # The second operand has another scale, and each op has values on both sides of 0.
    before = "z = Mul(x, factors) rows = Flatten<axis = 3>(x)"
    body = f"{before} {'y, rest' if 'Split' in call else 'y'} = {call}"
    model = make(f"(float{[*IMAGES.shape]} x) => (y)", body, opset=20, **SETTINGS)
    model = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model(
        ["x"], ["y"]
    )
    _, values = check(tmp_path, model, IMAGES, target=target, goal_db=0, method="minmax")
    wanted = run(model, x=IMAGES)
    if wanted.dtype == np.float32:
        assert snr_db(wanted, values["y"]) > (25 if target == "fixed-point" else 35)
    else:
        assert np.mean(wanted == values["y"]) > 0.9
