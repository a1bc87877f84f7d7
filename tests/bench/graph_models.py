"""The models whose graphs are solved, with random weights, and an input for each."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from torch import nn

Case = tuple[nn.Module, torch.Tensor]


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1), nn.ReLU(), nn.Conv2d(after, after, 3, 1, 1)
        )
        self.skip = nn.Conv2d(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def resnet18() -> Case:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [nn.Conv2d(3, 64, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    blocks = map(Residual, widths, widths[1:])
    return nn.Sequential(*stem, *blocks, *head), torch.randn(2, 3, 128, 128)


def transformer() -> Case:
    """Of the size of MiniLM. PT2E cannot see into its attention, which has half of its weights."""
    layer = partial(nn.TransformerEncoderLayer, 384, 12, 1536, activation="gelu", batch_first=True)
    return nn.Sequential(*(layer() for _ in range(6))), torch.randn(2, 64, 384)


class Hidden(nn.Module):
    """A Hugging Face model that gives its last hidden state alone."""

    def __init__(self, config: transformers.PretrainedConfig) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_config(config, attn_implementation="eager")
        self.model.pooler = None  # PT2E fails on a layer whose result is unused

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        state: torch.Tensor = self.model(x).last_hidden_state
        return state


def minilm() -> Case:
    config = transformers.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return Hidden(config), torch.randint(1000, (2, 64))


def mobilenet() -> Case:
    """With BatchNorm folded, as it is in our graph."""
    model = Hidden(transformers.MobileNetV2Config(tf_padding=False)).eval()
    layer: Any
    for layer in list(model.modules()):
        if getattr(layer, "normalization", None):
            layer.convolution = nn.utils.fuse_conv_bn_eval(layer.convolution, layer.normalization)
            layer.normalization = None
    return model, torch.randn(2, 3, 96, 96)


def llama() -> Case:
    """Four layers of the size of SmolLM2-135M's."""
    config = transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=9,
        num_key_value_heads=3,
        use_cache=False,
    )
    return Hidden(config), torch.randint(1000, (2, 32))


MODELS: dict[str, Callable[[], Case]] = {
    "ResNet-18": resnet18,
    "nn.Transformer": transformer,
    "MiniLM": minilm,
    "MobileNetV2": mobilenet,
    "Llama": llama,
}
