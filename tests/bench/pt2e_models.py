"""ResNet-18 and MiniLM in PyTorch, with the inputs that their ONNX models get."""

import torch
from huggingface_hub import hf_hub_download
from onnx_models import MODELS
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel

Inputs = tuple[Tensor, ...]


class Block(nn.Module):
    def __init__(self, before: int, width: int) -> None:
        super().__init__()
        stride = width // before
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        skip = nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential(*skip if stride > 1 else ())

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """From timm's weights, since timm needs torchvision."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)
        weights = hf_hub_download(MODELS["resnet18"].source, "model.safetensors")
        self.load_state_dict(load_file(weights))

    def forward(self, pixel_values: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(pixel_values)).relu(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        source = "sentence-transformers/all-MiniLM-L6-v2"
        self.bert = AutoModel.from_pretrained(source, add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        return self.bert(input_ids, attention_mask, token_type_ids).last_hidden_state


TORCH_MODELS = {"resnet18": ResNet18, "minilm": MiniLM}


def inputs_of(name: str, part: str) -> list[Inputs]:
    return [tuple(map(torch.from_numpy, feed.values())) for feed in MODELS[name].feeds(part)]
