"""Four pretrained models as ONNX files, with real photographs and text to feed them.

No photograph or passage serves both for calibration and for testing.
"""

import gzip
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

Feeds = list[dict[str, np.ndarray]]

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "calibrant" / "models"
TEXT = Path("/usr/share/debian-reference/debian-reference.en.txt.gz")
TOKENS = 64
PHOTOGRAPHS = {
    "calibration": "astronaut.png coffee.png motorcycle_left.png ihc.png coins.png grass.png "
    "hubble_deep_field.jpg china.jpg",
    "test": "chelsea.png rocket.jpg camera.png retina.jpg brick.png flower.jpg",
}


def photographs(part: str, n: int, mean: Any, deviation: Any) -> Feeds:
    """Random square crops of 224 pixels, half of them mirrored."""
    folders = (files("skimage") / "data", files("sklearn") / "datasets" / "images")
    paths = [Path(str(folder / name)) for name in PHOTOGRAPHS[part].split() for folder in folders]
    images = [Image.open(path).convert("RGB") for path in paths if path.exists()]
    random, feeds = np.random.default_rng(0), []
    for i in range(n):
        image = images[i % len(images)]
        side = int(min(image.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in image.size)
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop)[:, :: random.choice([1, -1])] / 255 - mean) / deviation
        feeds.append({"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32, "C")})
    return feeds


def passages(part: str, n: int) -> list[str]:
    """Paragraphs of prose from the Debian Reference: its first half calibrates, the rest tests."""
    text = gzip.decompress(TEXT.read_bytes()).decode()
    paragraphs = [" ".join(block.split()) for block in re.split(r"\n\s*\n", text)]
    prose = [p for p in paragraphs if len(p) > 150 and re.fullmatch(r"[A-Z][\w\s,.'\"()-]+\.", p)]
    half = prose[: len(prose) // 2] if part == "calibration" else prose[len(prose) // 2 :]
    return [half[i] for i in np.random.default_rng(0).permutation(len(half))[:n]]


def tokens(repository: str, texts: list[str], pad: bool, names: tuple[str, ...]) -> Feeds:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    if not pad:  # The peer's histograms need one shape, so the next passages fill the row.
        texts = [" ".join((texts[i:] + texts)[:4]) for i in range(len(texts))]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: np.array([getattr(encoding, fields[name])], np.int64) for name in names}
        for encoding in tokenizer.encode_batch(texts)
    ]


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


def export_logits(
    kind: str, repository: str, path: Path, name: str, example: Any, **fixed: Any
) -> None:
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(transformers, kind).from_pretrained(repository)

        def forward(self, x: torch.Tensor) -> Any:
            return self.model(x, **fixed).logits

    torch.onnx.export(
        Logits().eval(),
        (torch.from_numpy(example),),
        path,
        input_names=[name],
        output_names=["logits"],
        dynamic_shapes=({1: "tokens"},) if name == "input_ids" else None,
        external_data=False,
        verbose=False,
    )


def write_vit(repository: str, path: Path) -> None:
    example = np.zeros((1, 3, 224, 224), np.float32)
    export_logits("AutoModelForImageClassification", repository, path, "pixel_values", example)


def write_gpt(repository: str, path: Path) -> None:
    example = np.zeros((1, TOKENS), np.int64)
    export_logits("AutoModelForCausalLM", repository, path, "input_ids", example, use_cache=False)


def write_published(repository: str, path: Path) -> None:
    path.write_bytes(Path(hf_hub_download(repository, "onnx/model.onnx")).read_bytes())


@dataclass(frozen=True)
class Model:
    repository: str
    write: Callable[[str, Path], None]
    feeds: Callable[[str, int], Feeds]
    inputs: int = 32  # for calibration, and as many for the test

    def path(self) -> Path:
        path = CACHE / f"{self.repository.partition('/')[2]}.onnx"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            self.write(self.repository, partial := path.with_suffix(".partial.onnx"))
            partial.rename(path)
        return path


MINILM, GPT = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"
BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
MODELS = {
    "resnet18": Model(
        "timm/resnet18.a1_in1k",
        write_resnet,
        lambda part, n: photographs(part, n, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ),
    "minilm": Model(
        MINILM,
        write_published,
        lambda part, n: tokens(MINILM, passages(part, n), True, BERT_INPUTS),
    ),
    "vit": Model(
        "google/vit-base-patch16-224", write_vit, lambda part, n: photographs(part, n, 0.5, 0.5), 16
    ),
    "distilgpt2": Model(
        GPT, write_gpt, lambda part, n: tokens(GPT, passages(part, n), False, ("input_ids",))
    ),
}
