"""Names for the inputs, outputs and weights of modules, and hooks that visit them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.hooks import RemovableHandle

from calibrant.torch.reduce import Options

Shards = Mapping[str, tuple[Sequence[int], Sequence[int]]]

_WRAPPERS = re.compile(r"(^|\.)(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\b")
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def _join(module: str, name: str) -> str:
    return f"{module}.{name}" if module else name


def named_modules(model: nn.Module) -> dict[str, nn.Module]:
    """By the names that they had before any was wrapped. What is wrapped replaces its wrapper."""
    return {_WRAPPERS.sub("", name).lstrip("."): module for name, module in model.named_modules()}


def owner_of(name: str) -> str | None:
    """The module whose input or output has this name."""
    found = re.fullmatch(r"(?:(.*?)(?:#[0-9]+)?\.)?(?:input|output)(?:\.[0-9]+)?", name)
    return (found[1] or "") if found else None


def is_float(value: Any) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.is_floating_point() and value.layout == torch.strided


def is_flat(model: nn.Module) -> bool:
    """Whether FSDP's first form holds weights, which are whole only while their module runs."""
    return any(hasattr(module, "_fsdp_wrapped_module") for module in model.modules()) or any(
        getattr(parameter, "_fsdp_flattened", False) for parameter in model.parameters()
    )


def is_sharded(model: nn.Module) -> bool:
    return is_flat(model) or any(
        hasattr(value, "placements") or hasattr(value, "_get_fsdp_state")
        for value in (*model.parameters(), *model.modules())
    )


def structure_of(model: nn.Module) -> list[Any]:
    """What changes when adapters are added or unloaded, or a layer is replaced."""
    shapes = [(name, p.shape) for name, p in model.named_parameters(remove_duplicate=False)]
    return [*((name, type(module)) for name, module in model.named_modules()), *shapes]


def settings_of(model: nn.Module) -> list[Any]:
    """The numbers and words in the modules' attributes, which an export takes for constants."""

    def plain(value: Any) -> list[Any]:
        values = value.values() if isinstance(value, dict) else value
        values = values if isinstance(value, dict | list | tuple | set) else (value,)
        return [item for item in values if isinstance(item, int | float | str)]

    attributes = (item for module in model.modules() for item in module.__dict__.items())
    return [
        (key, found) for key, value in attributes if key != "training" and (found := plain(value))
    ]


def channel_axis_of(module: nn.Module) -> int | None:
    """Of the input of a module that multiplies it by a weight."""
    if isinstance(module, nn.modules.conv._ConvNd):
        return -1 - len(module.kernel_size)
    # Transformers' Conv1D is a linear layer whose weight is transposed.
    return -1 if isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D" else None


def has_compiled_parts(model: nn.Module) -> bool:
    return any(
        module._compiled_call_impl or hasattr(module.forward, "_torchdynamo_orig_callable")
        for module in model.modules()
    )


def has_fast_path(model: nn.Module) -> bool:
    """Whether hooks would make the model take other kernels than it does without."""
    return any(
        isinstance(module, nn.TransformerEncoderLayer) and not module.training
        for module in model.modules()
    )


def weights_of(name: str, module: nn.Module) -> Iterator[tuple[str, Tensor, Options]]:
    # FSDP and parametrizations put a plain attribute where the parameter was.
    for key in dict.fromkeys((*module._parameters, "weight", "bias")):
        value = module._parameters.get(key, module.__dict__.get(key))
        if key != "_flat_param" and is_float(value) and not nn.parameter.is_lazy(value):
            axis = int(isinstance(module, _TRANSPOSED)) if value.ndim > 1 else None
            yield _join(name, key), value, {"axis": axis, "histogram": False}


def local_part(tensor: Tensor) -> tuple[Tensor, Options] | None:
    """This rank's values and their place; None for a partial sum, whose values no tensor takes."""
    if hasattr(tensor, "trigger_wait"):
        return tensor.trigger_wait(), {}
    if not hasattr(tensor, "placements"):
        return (tensor.values() if tensor.is_nested else tensor), {}
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    assert isinstance(tensor, DTensor)
    if any(placement.is_partial() for placement in tensor.placements):
        return None
    local = local_part(tensor.to_local())
    assert local is not None
    place = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    offset = place[1] if local[0].numel() else (0,) * tensor.ndim
    return local[0], {"whole_shape": tuple(tensor.shape), "offset": offset}


class Visitor:
    """Calls `visit` with each float input and output of each module, until it is removed.

    A module's second call within a call of the model has names of its own: `relu#2.output`.
    What `visit` returns takes the tensor's place.
    """

    def __init__(
        self,
        model: nn.Module,
        visit: Callable[[str, Tensor], Tensor],
        on_first_call: Callable[[str, nn.Module], None] | None = None,
    ) -> None:
        self._visit, self._on_first_call = visit, on_first_call
        self.calls: Counter[str] = Counter()
        self._labels: list[tuple[str, str]] = []
        self._handles: list[RemovableHandle] = []
        for name, module in named_modules(model).items():
            if isinstance(module, torch.jit.ScriptModule):
                continue
            self._handles += [
                module.register_forward_pre_hook(partial(self.enter, name), with_kwargs=True),
                module.register_forward_hook(partial(self._leave, name)),
            ]

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _visit_all(self, name: str, values: Any) -> Any:
        """The values with their replacements, or None if there are none."""
        leaves, structure = tree_flatten(values)
        changed = False
        for n, i in enumerate([i for i, leaf in enumerate(leaves) if is_float(leaf)]):
            replacement = self._visit(f"{name}.{n}" if n else name, leaves[i])
            changed |= replacement is not leaves[i]
            leaves[i] = replacement
        return tree_unflatten(leaves, structure) if changed else None

    def enter(self, name: str, module: nn.Module, args: Any, kwargs: Any) -> Any:
        if not name:
            self.calls.clear()
            self._labels.clear()
        n = self.calls[name] = self.calls[name] + 1
        if n == 1 and self._on_first_call:
            self._on_first_call(name, module)
        self._labels.append((name, label := name if n == 1 else f"{name}#{n}"))
        return self._visit_all(_join(label, "input"), (args, kwargs))

    def _leave(self, name: str, _module: nn.Module, _args: Any, output: Any) -> Any:
        # A module that raised, within one that caught it, has left its label behind.
        while self._labels:
            owner, label = self._labels.pop()
            if owner == name:
                return self._visit_all(_join(label, "output"), output)
        return None
