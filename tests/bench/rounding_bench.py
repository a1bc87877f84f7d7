"""What each rounding gains on single layers of real models, on unseen inputs, and what it takes.

Usage: rounding_bench.py [MODEL...]
"""

import sys
import time
from collections import defaultdict

import numpy as np
import onnx
import onnxruntime
import torch
from measure import BUILD, processor
from onnx import helper, numpy_helper
from onnx_models import MODELS

sys.path.insert(0, str(BUILD / "python"))
from calibrant import _native

NAMES = "minilm", "distilgpt2", "whisper", "dinov2", "resnet18", "resnet50", "mobilenetv3"
I8 = {"storage": "i8", "bounds": [-127, 127]}
# A rounding, and what corrects the bias. Gains are over the first.
METHODS = [
    ("even", "inputs"),
    ("even", None),
    ("even", "means"),
    ("balanced", None),
    ("balanced", "means"),
    ("compensated", "inputs"),
]


class Layer:
    def __init__(self, node, weight):
        a = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        self.weight, self.is_conv = weight, node.op_type == "Conv"
        self.reading = {key: a.get(key) for key in ("strides", "dilations", "pads")}
        self.reading["groups"] = a.get("group", 1)
        out_axis = 0 if self.is_conv or a.get("transB") else 1
        self.axes = {"out_axis": out_axis, "in_axis": 1 - out_axis}
        self.type = I8 | {"axis": out_axis, "pair_axes": [*range(2, weight.ndim), 1 - out_axis]}
        self.kind = "kernel" if np.prod(weight.shape[2:]) > 1 else "matrix"
        if self.reading["groups"] > 1:
            self.kind, self.type["pair_axes"] = "depthwise", []

    def new_inputs(self, batches):
        axis, kernel = 1 if self.is_conv else -1, self.weight.shape[2:]
        inputs = _native.Inputs(
            batches[0].shape[axis], axis, kernel=kernel, gram=True, **self.reading
        )
        for x in batches:
            inputs.add(x)
        return inputs

    def apply(self, rounding, **more):
        entry = self.type | {"rounding": rounding}
        return _native.apply(self.weight, type=entry, **self.axes, **self.reading, **more)

    def noise(self, result, batches):
        error = torch.from_numpy(result["weight"] - self.weight)
        bias = None if result["bias"] is None else torch.from_numpy(result["bias"])
        x, r = torch.from_numpy(np.concatenate(batches)), self.reading
        if self.is_conv:
            rank = error.ndim - 2
            steps = r["strides"] or 1, (r["pads"] or [0])[:rank], r["dilations"] or 1
            y = getattr(torch, f"conv{rank}d")(x, error, bias, *steps, r["groups"])
        else:
            y = torch.nn.functional.linear(x, error.T if self.axes["out_axis"] else error, bias)
        return float(y.square().mean())

    def gains_db(self, seen, unseen):
        rows = [np.moveaxis(x, 1, -1) if self.is_conv else x for x in seen]
        known = {
            "inputs": self.new_inputs(seen),
            "means": np.mean([x.reshape(-1, x.shape[-1]).mean(axis=0) for x in rows], axis=0),
        }
        noises = [
            self.noise(self.apply(name, effective=True, **{by: known[by]} if by else {}), unseen)
            for name, by in METHODS
        ]
        return 10 * np.log10(noises[0] / np.array(noises[1:]))


def layers_of(model):
    """Every fifth product, with its batches of calibration inputs and of unseen ones."""
    proto = onnx.load(model.path())
    weights = {tensor.name: tensor for tensor in proto.graph.initializer}
    products = [node for node in proto.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]
    nodes = [node for node in products if node.input[1] in weights][1:-1:5]
    names = list(dict.fromkeys(node.input[0] for node in nodes))
    del proto.graph.output[:]
    proto.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    parts = [
        [session.run(names, feed) for feed in feeds]
        for feeds in (model.feeds("calibration"), model.feeds("unseen")[::2])
    ]
    for node in nodes:
        i = names.index(node.input[0])
        layer = Layer(node, numpy_helper.to_array(weights[node.input[1]]))
        yield layer, *([values[i] for values in part] for part in parts)


def seconds_for_bert(rounding):
    """For the 72 products of BERT-base, with 32 batches of 64 tokens."""
    random, total = np.random.default_rng(0), 0.0
    for shape, count in ((768, 768), 3), ((768, 768), 1), ((768, 3072), 1), ((3072, 768), 1):
        layer = Layer(helper.make_node("MatMul", [], []), random.standard_normal(shape, "f4"))
        batches, times = random.standard_normal((32, 64, shape[0]), "f4"), []
        for _ in range(5):
            start = time.process_time()
            inputs = layer.new_inputs(batches) if rounding == "compensated" else None
            for _ in range(count):
                layer.apply(rounding, inputs=inputs, means=batches[0, 0])
            times.append(time.process_time() - start)
        total += 12 * np.median(times)
    return total


def main():
    heads = [f"{name}, {by or 'no correction'}" for name, by in METHODS[1:]]
    print("| Model | Layers |", " | ".join(heads), "|\n" + "|---" * (len(heads) + 2) + "|")
    for name in sys.argv[1:] or NAMES:
        gains = defaultdict(list)
        for layer, seen, unseen in layers_of(MODELS[name]):
            gains[layer.kind].append(layer.gains_db(seen, unseen))
        for kind, rows in gains.items():
            cells = [f"{db:.1f}" for db in np.mean(rows, axis=0)]
            cells[-1] += f" ({np.min(rows, axis=0)[-1]:.1f} to {np.max(rows, axis=0)[-1]:.1f})"
            print(f"| {name} | {len(rows)} {kind} |", " | ".join(cells), "|", flush=True)
    for rounding in "even", "compensated":
        print(f"BERT-base, {rounding}: {seconds_for_bert(rounding):.2f} s on {processor()}")


if __name__ == "__main__":
    main()
