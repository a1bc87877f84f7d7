"""timm's convolutional networks straight from their weights, since timm needs torchvision."""

from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


class Network:
    """A classifier in the making. Each call adds nodes, and gives the name of their result."""

    def __init__(self, repository: str) -> None:
        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))
        self.nodes: list[onnx.NodeProto] = []

    def add(self, kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def has(self, layer: str) -> bool:
        return f"{layer}.weight" in self.weights

    def convolve(self, x: str, conv: str, norm: str | None = None, stride: int = 1) -> str:
        channels, inputs, _, size = self.weights[f"{conv}.weight"].shape
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        if not norm:
            return self.add("Conv", conv, x, f"{conv}.weight", f"{conv}.bias", **geometry)
        group = channels if inputs == 1 else 1
        x = self.add("Conv", conv, x, f"{conv}.weight", group=group, **geometry)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def activate(self, kind: str, x: str) -> str:
        if kind == "SiLU":
            return self.add("Mul", f"{x}.act", x, self.activate("Sigmoid", x))
        slope = {"alpha": 1 / 6} if kind == "HardSigmoid" else {}
        return self.add(kind, f"{x}.{kind.lower()}", x, **slope)

    def mobile_blocks(self, x: str, strides: list[int], acts: list[str], gate: tuple) -> str:
        """Inverted residuals, with a stride and an activation for each stage. `gate` is the two
        activations of a squeeze and excitation."""
        width = len(self.weights["conv_stem.weight"])
        for stage, act in enumerate(acts):
            for i in range(4):
                block, stride = f"blocks.{stage}.{i}", 1 if i else strides[stage]
                if not self.has(f"{block}.conv_dw"):
                    break
                y, last, norms = x, f"{block}.conv_pw", (f"{block}.bn{n}" for n in (1, 2, 3))
                if self.has(f"{block}.conv_pwl"):
                    y = self.activate(act, self.convolve(y, last, next(norms)))
                    last = f"{block}.conv_pwl"
                y = self.activate(act, self.convolve(y, f"{block}.conv_dw", next(norms), stride))
                if self.has(f"{block}.se.conv_reduce"):
                    z = self.add("GlobalAveragePool", f"{block}.se.pool", y)
                    z = self.activate(gate[0], self.convolve(z, f"{block}.se.conv_reduce"))
                    z = self.activate(gate[1], self.convolve(z, f"{block}.se.conv_expand"))
                    y = self.add("Mul", f"{block}.se", y, z)
                y = self.convolve(y, last, next(norms))
                before, width = width, len(self.weights[f"{last}.weight"])
                x = self.add("Add", block, y, x) if stride == 1 and width == before else y
        return x

    def save(self, pooled: str, classifier: str, path: Path) -> None:
        x = self.add("Flatten", "flatten", pooled)
        self.add("Gemm", "logits", x, f"{classifier}.weight", f"{classifier}.bias", transB=1)
        graph = helper.make_graph(
            self.nodes,
            "classifier",
            [helper.make_tensor_value_info("pixel_values", 1, ["batch", 3, 224, 224])],
            [helper.make_tensor_value_info("logits", 1, ["batch", 1000])],
            [numpy_helper.from_array(w, name) for name, w in self.weights.items() if w.ndim],
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), path)


def write_resnet(repository: str, path: Path) -> None:
    net = Network(repository)
    x = net.activate("Relu", net.convolve("pixel_values", "conv1", "bn1", 2))
    x = net.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if net.has(f"{block}.downsample.0") else 1
        y = net.activate("Relu", net.convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = net.convolve(y, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = net.convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = net.activate("Relu", net.add("Add", block, y, x))
    net.save(net.add("GlobalAveragePool", "pool", x), "fc", path)


def write_mobilenet(repository: str, path: Path) -> None:
    net, act = Network(repository), "HardSwish"
    x = net.activate(act, net.convolve("pixel_values", "conv_stem", "bn1", 2))
    x = net.mobile_blocks(x, [2, 2, 2, 1, 2], ["Relu"] * 2 + [act] * 3, ("Relu", "HardSigmoid"))
    x = net.activate(act, net.convolve(x, "blocks.5.0.conv", "blocks.5.0.bn1"))
    x = net.activate(act, net.convolve(net.add("GlobalAveragePool", "pool", x), "conv_head"))
    net.save(x, "classifier", path)


def write_efficientnet(repository: str, path: Path) -> None:
    net, act = Network(repository), "SiLU"
    x = net.activate(act, net.convolve("pixel_values", "conv_stem", "bn1", 2))
    x = net.mobile_blocks(x, [1, 2, 2, 2, 1, 2, 1], [act] * 7, (act, "Sigmoid"))
    x = net.activate(act, net.convolve(x, "conv_head", "bn2"))
    net.save(net.add("GlobalAveragePool", "pool", x), "classifier", path)
