"""Pretrained models as ONNX files, and how to feed and judge each."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnx_inputs import TOKENS, Feeds, photographs, tokens
from safetensors.numpy import load_file

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "calibrant" / "models"


def write_resnet(repository: str, path: Path) -> None:
    """ResNet-18 straight from its weights, which spares the benchmark timm and torchvision."""
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    nodes = []

    def add(kind: str, name: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        size = weights[f"{conv}.weight"].shape[-1]
        geometry = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
        x = add("Conv", conv, x, f"{conv}.weight", **geometry)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", "act1", convolve("pixel_values", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{i}" for layer in range(1, 5) for i in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = add("Relu", f"{block}.act1", convolve(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if stride == 2:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = add("Relu", f"{block}.act2", add("Add", f"{block}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "pool", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet18",
        [helper.make_tensor_value_info("pixel_values", 1, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", 1, ["batch", 1000])],
        [numpy_helper.from_array(values, name) for name, values in weights.items() if values.ndim],
    )
    onnx.save(
        helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), path
    )


def export(kind: str, name: str, repository: str, path: Path, **fixed: Any) -> None:
    """The first output of a model of `transformers`, whose only input is `name`."""
    import torch
    import transformers

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, x: torch.Tensor) -> Any:
            return self.model(x, **fixed)[0]

    is_text = name == "input_ids"
    torch.onnx.export(
        FirstOutput().eval(),
        (torch.zeros(1, TOKENS, dtype=torch.int64) if is_text else torch.zeros(1, 3, 224, 224),),
        path,
        input_names=[name],
        output_names=["output"],
        dynamic_shapes=({1: "tokens"},) if is_text else None,
        external_data=False,
        verbose=False,
    )


def write_published(repository: str, path: Path) -> None:
    path.write_bytes(Path(hf_hub_download(repository, "onnx/model.onnx")).read_bytes())


def same_choice(wanted: np.ndarray, got: np.ndarray, _: dict[str, np.ndarray]) -> float:
    """How often the best class, or the likeliest next token, is the float model's."""
    return float(np.mean(wanted.argmax(-1) == got.argmax(-1)))


def embedding_cosine(wanted: np.ndarray, got: np.ndarray, feed: dict[str, np.ndarray]) -> float:
    """Between the means of the tokens, without padding."""
    real = feed["attention_mask"][0] > 0 if "attention_mask" in feed else slice(None)
    a, b = wanted[0, real].mean(0), got[0, real].mean(0)
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


@dataclass(frozen=True)
class Model:
    repository: str
    write: Callable[[str, Path], None]
    feeds: Callable[[str, int], Feeds]
    agreement: Callable[[np.ndarray, np.ndarray, dict[str, np.ndarray]], float]
    inputs: int = 32  # for calibration, and as many for a test
    transformer: bool = True

    def path(self) -> Path:
        path = CACHE / f"{self.repository.partition('/')[2]}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            self.write(self.repository, draft := path.with_suffix(".partial.onnx"))
            draft.rename(path)
        return path


MINILM, GPT = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"
DISTILBERT = "distilbert/distilbert-base-uncased"
imagenet = partial(photographs, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
write_classifier = partial(export, "AutoModelForImageClassification", "pixel_values")

MODELS = {
    "resnet18": Model(
        "timm/resnet18.a1_in1k", write_resnet, imagenet, same_choice, transformer=False
    ),
    "minilm": Model(MINILM, write_published, partial(tokens, MINILM, True), embedding_cosine),
    "vit": Model(
        "google/vit-base-patch16-224",
        write_classifier,
        partial(photographs, 0.5, 0.5),
        same_choice,
        inputs=16,
    ),
    "distilgpt2": Model(
        GPT,
        partial(export, "AutoModelForCausalLM", "input_ids", use_cache=False),
        partial(tokens, GPT, False),
        same_choice,
    ),
}
# No range method was tuned to these.
UNTUNED_MODELS = {
    "resnet50": Model(
        "microsoft/resnet-50", write_classifier, imagenet, same_choice, transformer=False
    ),
    "distilbert": Model(
        DISTILBERT,
        partial(export, "AutoModel", "input_ids"),
        partial(tokens, DISTILBERT, False),
        embedding_cosine,
    ),
    "dinov2": Model(
        "facebook/dinov2-small",
        partial(export, "AutoModel", "pixel_values"),
        imagenet,
        embedding_cosine,
        inputs=16,
    ),
}
