"""Each op of the LiteRT targets, with the kernel that runs it."""

from dataclasses import dataclass, field

import numpy as np

generator = np.random.default_rng(0)


def normal(*shape, scale=1.0, mean=0.0):
    return np.asarray(generator.normal(mean, scale, shape), np.float32)


def ints(values):
    return np.array(values, np.int32)


@dataclass
class Case:
    """`operands` are the names of ONNX's, among VALUES; those in capitals are constants.

    `reads` are the kernel's, if they differ: names, or arrays of settings.
    """

    op: str
    kernel: str
    operands: str = "x"
    options: tuple = ()
    reads: list | None = None
    attrs: dict = field(default_factory=dict)
    n_results: int = 1
    note: str = ""
    shape: tuple = (1,)  # of the result, if the kernel will not find it

    def __str__(self):
        return "-".join(filter(None, [self.op, self.note]))


# Activations have LiteRT's layout, which no type of theirs depends on, and weights have ONNX's.
SHAPE = (2, 12, 12, 16)
VALUES = {
    "x": normal(*SHAPE, mean=0.3),
    "z": normal(*SHAPE, scale=0.4, mean=-0.2),
    "mask": normal(*SHAPE) > 0,
    "rows": normal(64, 256, mean=0.3),
    "columns": normal(256, 32),
    "thin": normal(16, 1, 64),
    "KERNEL": normal(8, 16, 3, 3) * normal(8, 1, 1, 1),
    "DEPTHWISE": normal(16, 1, 3, 3),
    "TRANSPOSED": normal(16, 8, 3, 3),
    "MATRIX": normal(256, 8),
    # With these, sums of int16 codes pass 2^31.
    "level": generator.uniform(0, 1, (16, 4096)).astype(np.float32),
    "LEVEL": generator.uniform(0, 1, (4096, 8)).astype(np.float32),
    "heap": generator.uniform(0, 1, (4096, 8)).astype(np.float32),
    "image": generator.uniform(0, 1, (1, 8, 8, 512)).astype(np.float32),
    "FILTER": generator.uniform(0, 1, (8, 512, 3, 3)).astype(np.float32),
    "BIAS": normal(8),
    "BIASES": normal(16),
    "SLOPE": normal(16, scale=0.2, mean=0.2),
    "NUMBER": np.float32([2.5]),
    "ZERO": np.float32([0]),
    "SIX": np.float32([6]),
}
VALUES["same"] = np.where(VALUES["mask"], VALUES["x"], VALUES["z"])
# For each of LiteRT's axes of a weight, which of ONNX's it is.
LAYOUTS = {
    "KERNEL": (0, 2, 3, 1),
    "FILTER": (0, 2, 3, 1),
    "DEPTHWISE": (1, 2, 3, 0),
    "TRANSPOSED": (1, 2, 3, 0),
    "MATRIX": (1, 0),
    "LEVEL": (1, 0),
}

STRIDES = {"strideW": 1, "strideH": 1}
CONV = ("Conv2D", STRIDES)
DEPTHWISE = ("DepthwiseConv2D", STRIDES | {"depthMultiplier": 1})
DENSE = ("FullyConnected", {})
POOL = ("Pool2D", STRIDES | {"filterWidth": 2, "filterHeight": 2})
REDUCER = ("Reducer", {"keepDims": True})
PLANE, LAST = ["x", ints([1, 2])], ["x", ints([3])]
FLAT = ["x", ints([2, -1])]
COMPARISONS = {
    "Equal": "EQUAL",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
}

CASES = [
    Case("Conv", "CONV_2D", "x KERNEL BIAS", CONV),
    Case("Conv", "CONV_2D", "image FILTER BIAS", CONV, note="long"),
    Case(
        "Conv",
        "DEPTHWISE_CONV_2D",
        "x DEPTHWISE BIASES",
        DEPTHWISE,
        None,
        {"group": 16},
        1,
        "depthwise",
    ),
    Case(
        "ConvTranspose",
        "TRANSPOSE_CONV",
        "x TRANSPOSED BIAS",
        ("TransposeConv", STRIDES),
        [ints([2, 12, 12, 8]), "TRANSPOSED", "x", "BIAS"],
    ),
    Case("Gemm", "FULLY_CONNECTED", "rows MATRIX BIAS", DENSE),
    Case("Gemm", "FULLY_CONNECTED", "level LEVEL BIAS", DENSE, note="long"),
    Case("MatMul", "FULLY_CONNECTED", "rows MATRIX", DENSE, ["rows", "MATRIX", "NO_BIAS"]),
    Case(
        "MatMul",
        "FULLY_CONNECTED",
        "level LEVEL",
        DENSE,
        ["level", "LEVEL", "NO_BIAS"],
        note="long",
    ),
    Case("MatMul", "BATCH_MATMUL", "rows columns", ("BatchMatMul", {}), note="activations"),
    Case("MatMul", "BATCH_MATMUL", "level heap", ("BatchMatMul", {}), note="long-activations"),
    Case("Add", "ADD", "x z", ("Add", {"potScaleInt16": False})),
    Case("Add", "ADD", "x BIASES", ("Add", {"potScaleInt16": False}), note="constant"),
    Case("Sum", "ADD", "x z", ("Add", {"potScaleInt16": False})),
    Case("Sub", "SUB", "x z", ("Sub", {"potScaleInt16": False})),
    Case("Mul", "MUL", "x z", ("Mul", {})),
    Case("Div", "DIV", "x NUMBER", ("Div", {})),
    Case("Gelu", "GELU", options=("Gelu", {})),
    Case("HardSwish", "HARD_SWISH"),
    Case("LeakyRelu", "LEAKY_RELU", options=("LeakyRelu", {"alpha": 0.1})),
    Case("PRelu", "PRELU", "x SLOPE"),
    Case("GlobalAveragePool", "MEAN", "x", REDUCER, PLANE),
    Case("ReduceMean", "MEAN", "x", REDUCER, LAST),
    Case("ReduceSum", "SUM", "x", REDUCER, LAST),
    *(Case(op, kernel, "x same" if op == "Equal" else "x z") for op, kernel in COMPARISONS.items()),
    Case("Relu", "RELU"),
    Case("Clip", "RELU6", "x ZERO SIX", reads=["x"]),
    Case("Concat", "CONCATENATION", "x z", ("Concatenation", {"axis": 3}), attrs={"axis": 3}),
    Case("Min", "MINIMUM", "x z"),
    Case("Max", "MAXIMUM", "x z"),
    Case("Where", "SELECT_V2", "mask x z"),
    Case("Pad", "PAD", reads=["x", ints([[0, 0], [1, 1], [1, 1], [0, 0]])]),
    Case("MaxPool", "MAX_POOL_2D", "x", POOL),
    Case("GlobalMaxPool", "REDUCE_MAX", "x", REDUCER, PLANE),
    Case("AveragePool", "AVERAGE_POOL_2D", "x", POOL),
    Case(
        "Resize",
        "RESIZE_BILINEAR",
        "x",
        ("ResizeBilinear", {}),
        ["x", ints([24, 24])],
        note="linear",
    ),
    Case(
        "Resize",
        "RESIZE_NEAREST_NEIGHBOR",
        "x",
        ("ResizeNearestNeighbor", {}),
        ["x", ints([24, 24])],
    ),
    Case(
        "Slice", "SLICE", reads=["x", ints([0, 1, 1, 0]), ints([2, 8, 8, 16])], shape=(2, 8, 8, 16)
    ),
    Case("Tile", "TILE", reads=["x", ints([1, 2, 1, 1])]),
    Case("Split", "SPLIT", "x", ("Split", {"numSplits": 2}), [ints(3), "x"], n_results=2),
    *(Case(op, "RESHAPE", reads=["x", ints(SHAPE)]) for op in ("Identity", "Dropout")),
    *(Case(op, "RESHAPE", reads=FLAT) for op in ("Reshape", "Flatten")),
    Case("Squeeze", "SQUEEZE", "thin", ("Squeeze", {"squeezeDims": [1]})),
    Case("Unsqueeze", "EXPAND_DIMS", reads=["x", ints(0)]),
    Case("DepthToSpace", "DEPTH_TO_SPACE", options=("DepthToSpace", {"blockSize": 2})),
    Case("SpaceToDepth", "SPACE_TO_DEPTH", options=("SpaceToDepth", {"blockSize": 2})),
    Case("Gather", "GATHER", "x", ("Gather", {"axis": 1}), ["x", ints([3, 1, 7])]),
    Case("GatherND", "GATHER_ND", reads=["x", ints([[0, 3], [1, 5]])]),
    Case("Expand", "BROADCAST_TO", "thin", reads=["thin", ints([16, 3, 64])]),
    Case("ReduceMin", "REDUCE_MIN", "x", REDUCER, LAST),
    Case("ReduceMax", "REDUCE_MAX", "x", REDUCER, LAST),
    Case("Transpose", "TRANSPOSE", reads=["x", ints([3, 2, 1, 0])]),
    Case("Softmax", "SOFTMAX", options=("Softmax", {"beta": 1.0})),
    Case("Sigmoid", "LOGISTIC"),
    Case("Tanh", "TANH"),
    Case("LpNormalization", "L2_NORMALIZATION", options=("L2Norm", {})),
    Case("LogSoftmax", "LOG_SOFTMAX"),
]
