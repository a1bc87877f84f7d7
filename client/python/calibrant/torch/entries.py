"""Finds where a job enters a model that it never calls, as Lightning's `self.net(x)` does."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path, tree_map_only

from calibrant.torch import calls, hook, isolate
from calibrant.torch.calls import Call

if TYPE_CHECKING:
    from calibrant.torch.export import Export

Entry = tuple[nn.Module, Call]

# A loss may have a few parameters of its own.
_NEARLY_ALL = 0.9


def _parts(model: nn.Module) -> Iterator[nn.Module]:
    for child in map(isolate.unwrap, model.children()):
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _parts(child)
        elif next(child.parameters(), None) is not None:
            yield child


def _n_trained(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


class Scout:
    """Notes the first call of a model and of each of its parts, until it is stopped."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._calls: dict[nn.Module, Call] = {}
        self._detach = [
            hook.attach(module, hook.Listener(lambda: False, partial(self._note, module)))
            for module in (model, *_parts(model))
        ]

    def _note(self, module: nn.Module, call: Call, *_: bool) -> None:
        if module not in self._calls:
            self._calls[module] = tree_map_only(Tensor, Tensor.detach, call)

    def stop(self) -> Entry | None:
        """The model, or else the part that holds what is trained, or else the first part."""
        while self._detach:
            self._detach.pop()()
        enough = _NEARLY_ALL * _n_trained(self._model)
        entries = [*self._calls.items()]
        return next((e for e in entries if _n_trained(e[0]) >= enough), next(iter(entries), None))

    def is_whole(self, module: nn.Module) -> bool:
        return _n_trained(module) >= _NEARLY_ALL * _n_trained(self._model)


def _tensors_of(module: nn.Module, call: Call) -> dict[Any, Tensor]:
    leaves = tree_flatten_with_path(calls.named(module, call))[0]
    return {path: leaf for path, leaf in leaves if isinstance(leaf, Tensor)}


def find_proxy(export: "Export") -> tuple[nn.Module, Callable[[Call], Call]] | None:
    """A part that the model hands its inputs to as they are, and the model's call for its calls."""
    seen: list[Entry] = []
    handles = [
        part.register_forward_pre_hook(lambda m, *call: seen.append((m, call)), with_kwargs=True)
        for part in _parts(export.model)
    ]
    try:
        inputs = export.run_live(export.example_inputs)[0]
    finally:
        for handle in handles:
            handle.remove()
    names = {id(x): name for name, x in inputs.items()}
    for part, call in seen:
        places = {names[id(x)]: at for at, x in _tensors_of(part, call).items() if id(x) in names}
        if places.keys() >= export.used_inputs:
            return part, partial(_translate, export, part, places)
    return None


def _translate(export: "Export", part: nn.Module, places: dict[str, Any], call: Call) -> Call:
    tensors = _tensors_of(part, call)
    return export.call_of({name: tensors[at] for name, at in places.items() if at in tensors})
