"""The hooks that stay on a watched model.

Under torch.compile the hook of its calls becomes one opaque op in the graph. So it breaks no graph,
keeps no kernels from fusing, and still runs on every call.
"""

import ast
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from calibrant.torch.calls import Call


class Listener(NamedTuple):
    # Counts a training call and returns True, if there is nothing else to do for it.
    passes_over: Callable[[], bool]
    # Takes any other call, and whether it is in training and in compiled code.
    on_call: Callable[[Call, bool, bool], None]


_listeners: dict[int, Listener] = {}
_keys = itertools.count(1)
_parse = functools.lru_cache(ast.literal_eval)


class _Ours(threading.local):
    depth = 0


_ours = _Ours()


@contextmanager
def muted() -> Iterator[None]:
    """Within it, this thread's calls of any model are our own."""
    _ours.depth += 1
    try:
        yield
    finally:
        _ours.depth -= 1


def _encode(value: Any, tensors: list[Tensor]) -> str:
    """A Python literal with `...` for each tensor, and an empty set for what has no literal."""
    if isinstance(value, Tensor):
        tensors.append(value.detach())
        return "..."
    if isinstance(value, dict):
        return "{" + "".join([f"{k!r}:{_encode(v, tensors)}," for k, v in value.items()]) + "}"
    if isinstance(value, list | tuple):
        items = "".join([_encode(item, tensors) + "," for item in value])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    return repr(value) if value is None or isinstance(value, int | float | str) else "set()"


def _decode(value: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(value, dict):
        return {key: _decode(item, tensors) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_decode(item, tensors) for item in value)
    return next(tensors) if value is ... else value


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _tell(listener: Listener, call: Call, training: bool, compiled: bool) -> None:
    listener.on_call(call, training, compiled)


def _interested(key: int, training: bool) -> Listener | None:
    listener = None if _ours.depth else _listeners.get(key)
    # Checkpointing calls the model again within the backward pass.
    if listener is None or torch._C._current_graph_task_id() != -1 or torch._C._is_tracing():
        return None
    return None if training and listener.passes_over() else listener


@torch.library.custom_op("calibrant::enter", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _enter(key: int, training: bool, layout: str, tensors: list[Tensor]) -> None:
    if listener := _interested(key, training):
        _tell(listener, _decode(_parse(layout), iter(tensors)), training, compiled=True)


_enter.register_fake(lambda *_: None)
torch.fx.node.has_side_effect(torch.ops.calibrant.enter.default)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    """Called rather than traced, since some versions of the compiler take it as always true."""
    return torch.compiler.is_exporting()


class _Hook:
    def __init__(self, key: int = 0) -> None:
        self.key = key

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as its moving average, is not watched."""
        return _Hook, ()

    def __call__(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self.key or _is_exporting():
            return
        training = module.training and torch.is_grad_enabled()
        if torch.compiler.is_dynamo_compiling():
            tensors: list[Tensor] = []
            layout = _encode((args, kwargs), tensors)
            _enter(self.key, training, layout, tensors)
        elif listener := _interested(self.key, training):
            _tell(listener, (args, kwargs), training, compiled=False)


class _EagerHook:
    def __init__(self, notify: Callable[..., None] | None = None) -> None:
        self._notify = notify

    def __reduce__(self) -> tuple[Any, ...]:
        return _EagerHook, ()

    def __call__(self, *args: object) -> None:
        if self._notify and not (
            torch.compiler.is_compiling() or torch._C._is_tracing() or _ours.depth
        ):
            self._notify(*args)


def attach_to_result(
    model: nn.Module, notify: Callable[[nn.Module, Any], None]
) -> Callable[[], None]:
    """Tells what each eager call returns, until the result is called."""
    return model.register_forward_hook(_EagerHook(lambda m, _, result: notify(m, result))).remove


def attach_to_state(model: nn.Module, notify: Callable[[str], None]) -> Callable[[], None]:
    """Tells before the model's state is saved or loaded, and which, until the result is called."""
    handles = (
        model.register_state_dict_pre_hook(_EagerHook(lambda *_: notify("save"))),  # type: ignore[no-untyped-call]
        model._register_load_state_dict_pre_hook(_EagerHook(lambda *_: notify("load"))),  # type: ignore[no-untyped-call]
    )

    def detach() -> None:
        for handle in handles:
            handle.remove()

    return detach


def attach(model: nn.Module, listener: Listener) -> Callable[[], None]:
    """Tells `listener` of each call of `model`, until the result is called."""
    key = next(_keys)
    _listeners[key] = listener
    handle = model.register_forward_pre_hook(_Hook(key), prepend=True, with_kwargs=True)
    # Code that was compiled before would not notice the hook.
    torch._dynamo.reset_code_caches()

    def detach() -> None:
        handle.remove()
        _listeners.pop(key, None)

    return detach
