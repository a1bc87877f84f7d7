"""The blocks of a Transformers model, and the products with weights in them."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from compressed_tensors.quantization.lifecycle.initialize import is_cached_attention_module
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from calibrant.errors import InvalidError
from calibrant.torch import isolate, modules

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}


@dataclass(eq=False)
class Layer:
    """A product with a matrix, which may be one expert's part of a parameter."""

    path: str  # of its module, or of the one that an expert would have
    parameter: str
    weight: Tensor  # a view, with a row for each output
    bias: Tensor | None
    expert: int | None = None
    is_added: bool = False  # whether its result goes straight into the residual stream
    shares_input: bool = False
    input: str = field(init=False)  # the same for layers that read one tensor

    def __post_init__(self) -> None:
        self.input, self.name = f"{self.path}.input", f"{self.path}.weight"
        self.output = f"{self.path}.output"
        self.origin = self.path  # the module that a run saw

    @property
    def by_result(self) -> bool:
        """Whether earlier layers' errors are taken at its result, and not at its input."""
        n_rows, width = self.weight.shape
        return self.is_added or (n_rows < width and not self.shares_input)


@dataclass(eq=False)
class Block:
    path: str
    module: nn.Module
    dense: dict[nn.Module, Layer] = field(default_factory=dict)
    # Of each module of experts, their first layers and their second.
    experts: dict[nn.Module, tuple[list[Layer], list[Layer]]] = field(default_factory=dict)
    attentions: dict[nn.Module, str] = field(default_factory=dict)
    # Layers whose inputs do not depend on each other, in the order of the forward pass.
    stages: list[list[Layer]] = field(default_factory=list)

    @property
    def layers(self) -> list[Layer]:
        stacks = (stack for pair in self.experts.values() for stack in pair)
        return [*self.dense.values(), *(layer for stack in stacks for layer in stack)]

    @property
    def caches(self) -> list[str]:
        """The names of its keys and values."""
        return [f"{name}.{part}" for name in self.attentions.values() for part in "kv"]


def _holds_experts(module: nn.Module) -> bool:
    """Transformers gives these attributes to every stack of experts with its common interface."""
    return hasattr(module, "has_gate") and hasattr(module, "is_transposed")


def _experts(path: str, module: Any, key: str) -> list[Layer]:
    weights, biases = getattr(module, key).detach(), getattr(module, f"{key}_bias", None)
    weights = weights.mT if module.is_transposed else weights
    return [
        Layer(f"{path}.{i}.{key}", f"{path}.{key}", w, None if biases is None else biases[i], i)
        for i, w in enumerate(weights)
    ]


def _block(path: str, root: nn.Module) -> Block:
    block = Block(path, root)
    # What stands beside experts chooses among them, and runtimes keep that in float.
    routers = {
        child
        for parent in root.modules()
        if any(map(_holds_experts, parent.children())) and parent is not root
        for child in parent.children()
    }
    for name, module in root.named_modules(prefix=path):
        if _holds_experts(module):
            first = "gate_up_proj" if module.has_gate else "up_proj"
            stacks = _experts(name, module, first), _experts(name, module, "down_proj")
            block.experts[module] = stacks
        elif isinstance(module, nn.Linear | Conv1D) and module not in routers:
            weight = module.weight.detach()
            weight = weight.T if isinstance(module, Conv1D) else weight
            block.dense[module] = Layer(name, f"{name}.weight", weight, module.bias)
        elif is_cached_attention_module(module):
            block.attentions[module] = name
    return block


def _size(module: nn.Module) -> int:
    return sum(p.numel() for p in module.parameters())


def _faults(model: Any) -> Iterator[str]:
    if getattr(getattr(model, "config", None), "quantization_config", None):
        yield "it is quantized already; start from the float model"
    if not issubclass(type(model), PreTrainedModel) or model.get_output_embeddings() is None:
        yield "it is no Transformers model that predicts tokens; load it with AutoModelForCausalLM"
    if any(hasattr(module, "base_layer") for module in model.modules()):
        yield "it has adapters; load it with PEFT, which can merge them"
    if model.dtype not in DTYPES:
        yield f"it is in {model.dtype}; load it in bfloat16, float16 or float32"
    if model.config.is_encoder_decoder or not model.can_generate():
        yield "it is not a decoder alone; calibrant.onnx takes other models"
    if modules.is_sharded(model) or any(p.is_meta for p in model.parameters()):
        yield "its weights are sharded or offloaded; load them all in one process"


def as_served(wrapped: nn.Module) -> Any:
    """With PEFT's adapters merged, in a copy that shares the weights which they leave alone."""
    if not isinstance(wrapped, nn.Module):
        kind = type(wrapped).__name__
        raise InvalidError(f"the model is a {kind}; load it with AutoModelForCausalLM")
    model: Any = isolate.unwrap(wrapped)
    if not hasattr(model, "merge_and_unload") or getattr(model.config, "quantization_config", None):
        return model
    # Merging writes into the weights under an adapter, so those are copied.
    adapted = {p for m in model.modules() if hasattr(m, "base_layer") for p in m.parameters()}
    shared: Any = {id(p): nn.Parameter(p.data) for p in model.parameters() if p not in adapted}
    return copy.deepcopy(model, shared).merge_and_unload()


def find_blocks(model: Any) -> list[Block]:
    if fault := next(_faults(model), None):
        raise refusal(model, fault)
    decoder = set(model.get_decoder().modules())
    lists = [
        (name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.ModuleList) and module in decoder
    ]
    if not lists:
        raise refusal(model, "it has no list of blocks")
    path, stack = max(lists, key=lambda pair: _size(pair[1]))
    blocks = [_block(f"{path}.{i}", module) for i, module in enumerate(stack)]
    in_layers = sum(layer.weight.numel() for block in blocks for layer in block.layers)
    if not _size(stack) / 2 < in_layers <= _size(stack):
        raise refusal(model, "its blocks share weights, or most are in no linear layer")
    return blocks


def refusal(model: nn.Module, cause: str) -> InvalidError:
    return InvalidError(f"cannot quantize this {type(model).__name__}: {cause}")
