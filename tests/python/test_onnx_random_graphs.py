"""The default model reaches its goal on inputs that calibration never saw, whatever the graph."""

import calibrant.onnx
import numpy as np
import pytest
from onnx_cases import Quantized, make, measure

WIDTH = 32


class Maker:
    """A random chain of blocks over images or tokens, each with a trait of real models that one
    scale for a tensor is bad at."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.images = seed % 2
        self.shape = (2, WIDTH, 8, 8) if self.images else (2, 24, WIDTH)
        self.lines, self.constants = [], {}

    def op(self, kind, *operands):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.lines.append(f"t{len(self.lines)} = {kind}({', '.join(names)})")
        return f"t{len(self.lines) - 1}"

    def constant(self, values):
        self.constants[f"c{len(self.constants)}"] = np.array(values, np.float32)
        return f"c{len(self.constants) - 1}"

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def weight(self):
        return self.normal(WIDTH, WIDTH) / WIDTH**0.5

    def layer(self, x, weight=None, bias=None):
        weight = self.weight() if weight is None else weight
        bias = self.normal(WIDTH) / 4 if bias is None else bias
        if self.images:
            return self.op("Conv", x, weight[:, :, None, None], bias)
        return self.op("Add", self.op("MatMul", x, weight.T), bias)

    def by_channel(self, values):
        return values[:, None, None] if self.images else values

    def uneven(self, x):
        gain = np.exp(self.random.uniform(0.5, 2) * self.normal(WIDTH))
        wide = self.layer(x, self.weight() * gain[:, None], gain * self.normal(WIDTH) / 4)
        kind = self.random.choice(["Relu", "LeakyRelu", "Identity", "Abs"])
        return self.layer(self.op(kind, wide), self.weight() / gain)

    def outliers(self, x):
        gain = np.ones(WIDTH)
        gain[self.random.choice(WIDTH, 2)] = 10 ** self.random.uniform(1, 3)
        wide = self.op("Mul", self.op("com.microsoft.Gelu", self.layer(x)), self.by_channel(gain))
        return self.layer(wide, self.weight() / gain)

    def offset(self, x):
        offset, weight = 10 ** self.random.uniform(0.5, 2.5) * self.normal(WIDTH), self.weight()
        return self.layer(self.layer(x, bias=offset), weight, -weight @ offset)

    def difference(self, x):
        weight, size = self.weight(), 10 ** self.random.uniform(-2.5, -0.5)
        near = self.layer(x, weight + size * self.weight(), np.zeros(WIDTH))
        return self.op("Div", self.op("Sub", self.layer(x, weight, np.zeros(WIDTH)), near), size)

    def norm(self, x):
        # Some tokens or pixels are far louder than others, and the norm evens them out again.
        places = (8, 8) if self.images else (24, 1)
        loud = self.op("Mul", x, np.exp(self.random.uniform(0.5, 2) * self.normal(*places)))
        x = self.layer(loud, bias=np.zeros(WIDTH))
        if not self.images:
            return self.op("LayerNormalization", x, np.exp(self.normal(WIDTH) / 2))
        power = self.op("ReduceMean<axes = [1]>", self.op("Mul", x, x))
        return self.op("Div", x, self.op("Sqrt", self.op("Add", power, 1e-9)))

    def logarithm(self, x):
        x = self.layer(x)
        bands = np.abs(self.weight()) * (self.random.random((WIDTH, WIDTH)) < 0.05) + np.eye(WIDTH)
        power = self.layer(self.op("Mul", x, x), bands, np.zeros(WIDTH))
        return self.op("Mul", self.op("Log", self.op("Add", power, 1e-4)), 0.5)

    def residual(self, x):
        return self.op("Add", x, self.layer(self.op("Relu", self.layer(x))))

    def model(self):
        blocks = ["uneven", "outliers", "offset", "difference", "norm", "logarithm", "residual"]
        x = "x"
        for block in self.random.choice(blocks, self.random.integers(1, 5)):
            x = getattr(self, block)(x)
        body = "\n".join([*self.lines, f"y = Identity({x})"])
        shape = list(self.shape)
        return make(f"(float{shape} x) => (float{shape} y)", body, **self.constants)

    def data(self, n):
        return [{"x": self.normal(*self.shape)} for _ in range(n)]


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize("first", range(0, 48, 12))
def test_random_graphs_reach_the_goal_on_unseen_inputs(tmp_path, first):
    shares = []
    for seed in range(first, first + 12):
        maker = Maker(seed)
        model = maker.model()
        quantized = Quantized(tmp_path, model, maker.data(16))
        assert measure(model, quantized, maker.data(16)) > 17, seed
        shares.append(quantized.solution["predicted"]["integer_share"])
    # Leaving everything in float would reach any goal.
    assert np.mean(shares) > 0.25


@pytest.mark.filterwarnings("ignore:nothing was quantized")
@pytest.mark.parametrize("seed", range(100, 112))
def test_statistics_alone_reach_the_goal_with_no_check(tmp_path, seed):
    maker = Maker(seed)
    model = maker.model()
    summaries = calibrant.onnx.calibrate(model, maker.data(16))
    quantized = Quantized(tmp_path, model, summaries=summaries)
    assert measure(model, quantized, maker.data(16)) > 17
