"""Seeded random graphs whose ranges agree with their ops, with a few overrides."""

import random

MOVES = ["Reshape", "Transpose", "MaxPool", "Flatten"]
JOINS = ["Concat", "Min", "Max"]
SQUASHES = {"Sigmoid": [0, 1], "Softmax": [0, 1], "Tanh": [-1, 1]}
PRODUCTS = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
OTHERS = ["Add", "Add", "Mul", "Relu", "Relu", "Clip", "Equal", "Frob", "LayerNormalization"]


class Builder:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.tensors, self.ops, self.activations, self.layers = {}, [], [], []

    def magnitude(self):
        return 10 ** self.rng.uniform(*self.rng.choice([(-1, 1)] * 9 + [(-5, 3)]))

    def any_range(self):
        size = self.magnitude()
        if self.rng.random() < 0.03:
            return [0, 0]
        return [-size * self.rng.choice([0, 0.3, 1, -0.5]), size]

    def add(self, **description):
        name = f"t{self.rng.randrange(10**6)}.{len(self.tensors)}"
        self.tensors[name] = description
        return name

    def activation(self, bounds):
        self.activations.append(self.add(range=bounds))
        return self.activations[-1]

    def operand(self):
        return self.rng.choice(self.activations[-4:])

    def constant(self, shape):
        size, values = self.magnitude(), []
        for _ in range(3 ** shape.count(3)):
            values.append(self.rng.choice([0, 1e-7, 1, 1, 1]) * self.rng.uniform(-size, size))
        return self.add(shape=shape, values=values)

    def op(self, kind, inputs, result, **attrs):
        self.ops.append({"op": kind, "inputs": inputs, "outputs": [result], "attrs": attrs})
        return result

    def product(self, kind):
        shape = [3, 3, 1, 1] if "Conv" in kind else [3, 3]
        known = [layer for layer in self.layers if self.tensors[layer[0]]["shape"] == shape]
        if known and self.rng.random() < 0.3:
            weight, bias = self.rng.choice(known)
        else:
            weight, bias = self.constant(shape), self.constant([3])
            self.layers.append((weight, bias))
        if len(shape) == 2 and self.rng.random() < 0.3:
            weight = self.op("Transpose", [weight], self.add(), perm=[1, 0])
        inputs = [self.operand(), weight] + [bias] * (kind != "MatMul")
        attrs = {"transB": self.rng.randrange(2)} if kind == "Gemm" else {}
        self.op(kind, inputs, self.activation(self.any_range()), **attrs)

    def step(self):
        kind = self.rng.choice(MOVES + JOINS + list(SQUASHES) + PRODUCTS * 2 + OTHERS)
        inputs = [self.operand() for _ in range(1 + (kind in [*JOINS, "Add", "Mul", "Equal"]))]
        ends = [end for name in inputs for end in self.tensors[name]["range"]]
        if kind in PRODUCTS:
            self.product(kind)
        elif kind == "Equal":
            self.op(kind, inputs, self.add(dtype="bool"))
        elif kind in ("Relu", "Clip"):
            top = 6 if kind == "Clip" else float("inf")
            cut = [min(max(end, 0), top) for end in ends]
            attrs = {"min": 0, "max": 6} if kind == "Clip" else {}
            self.op(kind, inputs, self.activation(cut), **attrs)
        elif kind in MOVES + JOINS:
            self.op(kind, inputs, self.activation([min(ends), max(ends)]))
        else:
            self.op(kind, inputs, self.activation(SQUASHES.get(kind) or self.any_range()))

    def override(self, name):
        scale = self.rng.choice(["0.0078125", "0.0625", "0.5"])
        kind = self.rng.choice([f"!quant.uniform<i8:f32, {scale}>", "!quant.any<i16:f32>", "float"])
        return {"match": name, "type": kind}


def random_graph(seed):
    builder = Builder(seed)
    inputs = [builder.activation(builder.any_range()) for _ in range(3)]
    for _ in range(builder.rng.randrange(3, 40)):
        builder.step()
    forced = builder.rng.sample(builder.activations, builder.rng.choice([0, 0, 1, 3]))
    return {
        "inputs": inputs,
        "outputs": builder.rng.sample(builder.activations, 2),
        "tensors": builder.tensors,
        "ops": builder.ops,
        "overrides": [builder.override(name) for name in forced],
    }


def shuffled(graph, seed):
    rng = random.Random(seed)
    lists = {**graph, "tensors": list(graph["tensors"].items())}
    mixed = {key: rng.sample(items, len(items)) for key, items in lists.items()}
    return {**mixed, "tensors": dict(mixed["tensors"])}
