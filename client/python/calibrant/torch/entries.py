"""Finds where a job enters a model that it never calls, as Lightning's `self.net(x)` does."""

import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only

from calibrant.torch import calls, hook, isolate, modules
from calibrant.torch.calls import Call, Example
from calibrant.watching.failures import WatchWarning

if TYPE_CHECKING:
    from calibrant.torch.export import Export


def _parts(model: nn.Module) -> Iterator[nn.Module]:
    for child in map(isolate.unwrap, model.children()):
        if isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield from _parts(child)
        elif next(child.parameters(), None) is not None:
            yield child


def _n_trained(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _is_one_tensor(call: Call) -> bool:
    return len(call[0]) == 1 and isinstance(call[0][0], Tensor) and not call[1]


def _has_forward(model: nn.Module) -> bool:
    """Lightning's own only raises, as PyTorch's does."""
    name = getattr(calls.forward_of(model), "__qualname__", None)
    return name not in ("_forward_unimplemented", "LightningModule.forward")


class Entry(NamedTuple):
    """What to watch. Unless it `is_called`, `example` is the call of its first part."""

    model: nn.Module
    example: Example
    is_called: bool


class Scout:
    """Notes the first call of a model and of each of its parts, until it is stopped."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._calls: dict[nn.Module, Call] = {}
        self._gave_loss: dict[nn.Module, bool] = {}
        self._results: dict[nn.Module, weakref.ref[Tensor]] = {}
        # Of a part whose only argument was another part's result, that other part.
        self._feeders: dict[nn.Module, nn.Module] = {}
        self._detach: list[Callable[[], None]] = []
        for module in model, *_parts(model):
            listener = hook.Listener(lambda: False, partial(self._note, module))
            self._detach += (
                hook.attach(module, listener),
                hook.attach_to_result(module, self._note_result),
            )

    def _note(self, module: nn.Module, call: Call, *_: bool) -> None:
        if module in self._calls:
            return
        self._calls[module] = tree_map_only(Tensor, Tensor.detach, call)
        for other, result in self._results.items():
            if (
                all(_is_one_tensor(self._calls[m]) for m in (module, other))
                and result() is call[0][0]
            ):
                self._feeders[module] = other

    def _note_result(self, module: nn.Module, result: Any) -> None:
        if module in self._calls and module not in self._gave_loss:
            tensors = [x for x in tree_leaves(result) if isinstance(x, Tensor)]
            self._gave_loss[module] = any(x.ndim == 0 and x.requires_grad for x in tensors)
            if isinstance(result, Tensor):
                self._results[module] = weakref.ref(result)

    def _chain_through(self, part: nn.Module) -> list[nn.Module]:
        chain = [part]
        while chain[0] in self._feeders:
            chain.insert(0, self._feeders[chain[0]])
        # Of two heads on one body, neither is the model's end.
        while len(fed := [m for m, feeder in self._feeders.items() if feeder is chain[-1]]) == 1:
            chain += fed
        return chain

    def _entry(self, model: nn.Module, first: nn.Module) -> Entry:
        gave_loss = self._gave_loss.get(first, True)
        return Entry(
            model, calls.for_prediction(first, self._calls[first], gave_loss), model is first
        )

    def stop(self) -> Entry | None:
        """The model, or else the part or the chain of parts that holds what is trained."""
        while self._detach:
            self._detach.pop()()
        model = self._model
        if not self._calls or model in self._calls:
            return self._entry(model, model) if self._calls else None
        chain = self._chain_through(main := max(self._calls, key=_n_trained))
        others = [part for part in self._calls if part not in chain and _n_trained(part)]
        if _has_forward(model) and (others or len(chain) > 1):
            return self._entry(model, next(iter(self._calls)) if others else chain[0])
        if others:
            names = {part: name for name, part in modules.named_modules(model).items()}
            watched, left = (", ".join(names[part] for part in some) for some in (chain, others))
            message = (
                f"only {watched} is watched and exported, and not {left}, as the model has no "
                "forward() that joins them; give it one"
            )
            warnings.warn(message, WatchWarning, stacklevel=1)
        return self._entry(main if len(chain) == 1 else nn.Sequential(*chain), chain[0])


def _tensors_of(module: nn.Module, call: Call) -> dict[Any, Tensor]:
    leaves = tree_flatten_with_path(calls.completed(module, call))[0]
    return {path: leaf for path, leaf in leaves if isinstance(leaf, Tensor)}


def find_proxy(export: "Export") -> tuple[nn.Module, Callable[[Call], Call]] | None:
    """A part that the model hands its inputs to as they are, and the model's call for its calls."""
    seen: list[tuple[nn.Module, Call]] = []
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
