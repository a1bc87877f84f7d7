"""Small ONNX models from text, and what ONNX Runtime makes of them with its optimizations on."""

from collections import Counter

import calibrant.onnx
import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper


def floats(values):
    return np.array(values, np.float32)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def make(signature, body, opset=17, **constants):
    version = 3 if opset < 9 else 10
    header = f'<ir_version: {version}, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} made {signature} {{ {body} }}")
    for name, values in constants.items():
        array = values if isinstance(values, np.ndarray) else floats(values)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def open_session(model, optimized=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(optimized)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, **feed):
    return open_session(model).run(None, feed)[0]


def snr_db(wanted, got):
    wanted = wanted.astype(np.float64)
    return 10 * np.log10((wanted**2).sum() / max(((wanted - got) ** 2).sum(), 1e-300))


def measure(model, quantized, data):
    """The ratio of signal to noise of the worst output."""
    sessions = open_session(model), quantized.session
    wanted, got = (zip(*(s.run(None, feed) for feed in data), strict=True) for s in sessions)
    pairs = zip(wanted, got, strict=True)
    return min(snr_db(np.concatenate(a), np.concatenate(b)) for a, b in pairs)


class Quantized:
    """`kernels` counts the ops that the runtime really executes."""

    def __init__(self, folder, model, data=None, **options):
        self.path = folder / "quantized.onnx"
        self.solution = calibrant.onnx.quantize(model, self.path, data, report=False, **options)
        onnx.checker.check_model(self.path, full_check=True)
        self.session = open_session(self.path, folder / "optimized.onnx")
        optimized = onnx.load(folder / "optimized.onnx", load_external_data=False)
        self.kernels = Counter(node.op_type for node in optimized.graph.node)

    def __call__(self, **feed):
        return self.session.run(None, feed)[0]

    def constant(self, name):
        tensors = {tensor.name: tensor for tensor in onnx.load(self.path).graph.initializer}
        return numpy_helper.to_array(tensors[name])

    def entry(self, constant):
        """Of a constant that one op reads."""
        uses = [use for use in self.solution["uses"] if use["tensor"] == constant]
        return uses[0] if uses else self.solution["tensors"][constant]

    @property
    def types(self):
        entries = [*self.solution["tensors"].values(), *self.solution["uses"]]
        return [entry["type"] for entry in entries]

    def step(self, name):
        return self.solution["tensors"][name]["scales"][0]


def cnn():
    """A residual network with BatchNorm, whose two first branches share their input."""
    norms = {
        f"{part}{i}": np.abs(noise(8, seed=4 * i + k)) + 0.5
        if part in "gv"
        else noise(8, seed=i + k)
        for i in (1, 2, 3)
        for k, part in enumerate("gsmv")
    }
    return make(
        "(float[N, 3, H, W] x) => (float[N, 5] y)",
        """c1 = Conv<pads = [1, 1, 1, 1]>(x, w1)
           n1 = BatchNormalization(c1, g1, s1, m1, v1)
           r1 = Relu(n1)
           c2 = Conv<pads = [1, 1, 1, 1]>(r1, w2, b2)
           n2 = BatchNormalization(c2, g2, s2, m2, v2)
           c3 = Conv(x, w3)
           n3 = BatchNormalization<epsilon = 0.1>(c3, g3, s3, m3, v3)
           sum = Add(n2, n3)
           r2 = Clip(sum, low, high)
           p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r2)
           a = GlobalAveragePool(p)
           f = Flatten(a)
           y = Gemm<transB = 1>(f, w4, b4)""",
        w1=noise(8, 3, 3, 3) / 5,
        w2=noise(8, 8, 3, 3) / 8,
        b2=noise(8),
        w3=noise(8, 3, 1, 1),
        w4=noise(5, 8),
        b4=noise(5),
        low=0,
        high=6,
        **norms,
    )


def images(n=8, size=8):
    return [{"x": noise(4, 3, size, size, seed=i)} for i in range(n)]


def transformer(tokens="T"):
    """Attention and a feed-forward layer on a residual stream."""
    weights = {f"w{name}": noise(16, 16, seed=i) / 4 for i, name in enumerate("qkvoud")}
    biases = {f"b{name}": noise(16, seed=i) / 4 for i, name in enumerate("qkvoud")}
    linear = "{1}_product = MatMul({0}, w{1})\n{1} = Add(b{1}, {1}_product)\n".format
    return make(
        f"(float[1, {tokens}, 16] x, float[1, 1, {tokens}] mask) => (float[1, {tokens}, 16] y)",
        f"""h = LayerNormalization(x, gain)
            {linear("h", "q")} {linear("h", "k")} {linear("h", "v")}
            turned = Transpose<perm = [0, 2, 1]>(k)
            scores = MatMul(q, turned)
            scaled = Mul(scores, quarter)
            masked = Add(scaled, mask)
            p = Softmax(masked)
            mixed = MatMul(p, v)
            {linear("mixed", "o")}
            stream = Add(x, o)
            {linear("o", "u")}
            g = Gelu(u)
            {linear("g", "d")}
            y = Add(stream, d)""",
        opset=20,
        gain=np.ones(16, np.float32),
        quarter=0.25,
        **weights,
        **biases,
    )


def sentences(lengths):
    lowest = np.finfo(np.float32).min
    return [
        {"x": noise(1, n, 16, seed=i), "mask": floats([[[0] * (n - 2) + [lowest] * 2]])}
        for i, n in enumerate(lengths)
    ]
