"""Runs a Transformers model a block at a time, with a tap on each of its products.

The model's own code runs, so no architecture is described here. Its weights are never changed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from compressed_tensors.modeling.kvcache import get_kv_cache_kwarg_name
from torch import Tensor, nn
from torch.nn.functional import linear

from calibrant.errors import InvalidError
from calibrant.llm.halves import WideProducts
from calibrant.llm.layers import Block, Layer, find_blocks, refusal
from calibrant.torch import hook, isolate
from calibrant.torch.calls import Call
from calibrant.watching.failures import first_line

# The experts that each token goes to, and their shares.
Route = tuple[Tensor, Tensor]

_TRACED_TOKENS = 32
# Experts are summed in another order here, which shows in 16 bits.
_TOLERANCE = 0.05


class EnoughError(Exception):
    """A tap raises this to end a pass of which it needs no more."""


class Tap:
    """What a pass does at each point of interest. This one changes nothing."""

    def block(self, forward: Callable[..., Any], hidden: Tensor, call: Call) -> Any:
        return forward(hidden, *call[0], **call[1])

    def part(self, module: nn.Module, layers: set[Layer], run: Callable[[], Any]) -> Any:
        """A module within a block that is, or holds, these layers."""
        return run()

    def product(self, layer: Layer, x: Tensor) -> Tensor:
        return linear(x, layer.weight, layer.bias)

    def head(self, forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The output layer."""
        return forward(x)

    def route(self, experts: nn.Module, route: Route) -> Route:
        return route

    def cached(self, name: str, x: Tensor) -> Tensor:
        """Keys or values, as they enter the cache."""
        return x


class Stream(NamedTuple):
    """A batch on its way: the next block's input, on the host, and each block's other arguments."""

    hidden: Tensor
    calls: list[Call]


class _Bypass(Tap):
    def __init__(self, as_result: Callable[[Tensor], Any], last: Tensor | None, n_blocks: int):
        self._as_result, self._last, self._n_blocks = as_result, last, n_blocks
        self.calls: list[Call] = []

    def block(self, forward: Callable[..., Any], hidden: Tensor, call: Call) -> Any:
        if not self.calls:
            self.first = hidden
        self.calls.append(call)
        if self._last is None and len(self.calls) == self._n_blocks:
            raise EnoughError
        return self._as_result(hidden if self._last is None else self._last.to(hidden.device))


class _Tracer(Tap):
    def __init__(self) -> None:
        self.inputs: dict[Layer, Tensor] = {}
        self.results: dict[Layer, Tensor] = {}
        self.changes: list[Tensor] = []  # what each block adds to its input
        self.n_results = 0

    def block(self, forward: Callable[..., Any], hidden: Tensor, call: Call) -> Any:
        before, result = hidden.to(torch.float32, copy=True), super().block(forward, hidden, call)
        self.n_results = 0 if isinstance(result, Tensor) else len(result)
        after = result[0] if self.n_results else result
        self.changes.append((after - before.to(after.device)).flatten(0, -2))
        return result

    def product(self, layer: Layer, x: Tensor) -> Tensor:
        if layer in self.inputs:
            raise InvalidError(f'"{layer.path}" is called twice in a pass')
        self.inputs[layer], y = x, super().product(layer, x)
        self.results[layer] = y.flatten(0, -2).to(torch.float32, copy=True)
        return y


class Model:
    """It is usable within `tapped`."""

    def __init__(self, module: Any, with_caches: bool) -> None:
        self.module, self.blocks = module, find_blocks(module)
        self.with_caches = with_caches
        for block in () if with_caches else self.blocks:
            block.attentions.clear()
        self.layers = [layer for block in self.blocks for layer in block.layers]
        self.device: torch.device = module.get_input_embeddings().weight.device
        self.head = module.get_output_embeddings()
        self.dtype = self.layers[0].weight.dtype
        self._tap, self._n_results = Tap(), 0

    @contextmanager
    def tapped(self, ids: Tensor | None) -> Iterator[None]:
        """Finds the order of the layers on a batch, and checks that the blocks run apart."""
        with ExitStack() as stack:
            if self.module.use_kernels:  # The hub's kernels for inference have no backward pass.
                stack.callback(setattr, self.module, "use_kernels", True)
                self.module.use_kernels = False
            stack.enter_context(isolate.as_exported(isolate.devices_of(self.module)))
            stack.enter_context(isolate.in_eval_mode(self.module))
            stack.enter_context(hook.muted())
            stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self.dtype == torch.float16 and self.device.type == "cpu":
                stack.enter_context(WideProducts())  # type: ignore[no-untyped-call]
            for parameter in self.module.parameters():
                stack.callback(parameter.requires_grad_, parameter.requires_grad)
                parameter.requires_grad_(False)
            if "_original_forward" in self.module.__dict__:  # accelerate's autocast
                _replace_forward(stack, self.module, self.module._original_forward)
            ids = (torch.arange(_TRACED_TOKENS)[None] if ids is None else ids)[:1, :_TRACED_TOKENS]
            expected = self.logits(ids, Tap()).float()
            if not expected.isfinite().all():
                raise refusal(self.module, f"its outputs are not finite in {self.dtype}")
            for block in self.blocks:
                self._put_taps(stack, block)
            _replace_forward(stack, self.head, partial(self._head, self.head.forward))
            try:
                found = self._trace(ids).float()
            except (TypeError, ValueError, RuntimeError, AttributeError, LookupError) as error:
                cause = f"its blocks do not run one at a time: {first_line(error)}"
                raise refusal(self.module, cause) from error
            if not (found - expected).norm() <= _TOLERANCE * expected.norm():
                raise refusal(self.module, "its blocks give another result when run one at a time")
            yield

    def _put_taps(self, stack: ExitStack, block: Block) -> None:
        _replace_forward(stack, block.module, partial(self._block, block.module.forward))
        for module, layer in block.dense.items():
            _replace_forward(stack, module, partial(self._product, layer))
        for module, stacks in block.experts.items():
            _replace_forward(stack, module, partial(self._experts, module, *stacks))
        for module, name in block.attentions.items():
            cache = SimpleNamespace(update=partial(self._cache, name))
            given = {get_kv_cache_kwarg_name(module): cache}
            handle = module.register_forward_pre_hook(partial(_with, given), with_kwargs=True)
            stack.callback(handle.remove)
        for module in list(block.module.modules())[1:]:
            layers = {block.dense[inner] for inner in module.modules() if inner in block.dense}
            if layers and block.experts.keys().isdisjoint(module.modules()):
                _replace_forward(stack, module, partial(self._part, module, layers, module.forward))

    def _block(self, forward: Any, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        return self._tap.block(forward, hidden_states, (args, kwargs))

    def _part(
        self, module: nn.Module, layers: set[Layer], forward: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        return self._tap.part(module, layers, partial(forward, *args, **kwargs))

    def _product(self, layer: Layer, x: Tensor) -> Tensor:
        return self._tap.product(layer, x)

    def _head(self, forward: Any, x: Tensor) -> Tensor:
        return self._tap.head(forward, x)

    def _cache(
        self, name: str, keys: Tensor, values: Tensor, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        return self._tap.cached(f"{name}.k", keys), self._tap.cached(f"{name}.v", values)

    def _experts(
        self, module: Any, firsts: list[Layer], seconds: list[Layer], x: Tensor, *route: Tensor
    ) -> Tensor:
        chosen, shares = self._tap.route(module, (route[0], route[1]))
        activate = module._apply_gate if module.has_gate else module.act_fn
        total = torch.zeros_like(x)
        for i in torch.unique(chosen).tolist():
            tokens, slots = torch.where(chosen == i)
            y = self._product(seconds[i], activate(self._product(firsts[i], x[tokens])))
            total.index_add_(0, tokens, (y * shares[tokens, slots, None]).to(x.dtype))
        return total

    def _trace(self, ids: Tensor) -> Tensor:
        self.logits(ids, tracer := _Tracer())
        self._n_results = tracer.n_results
        for block, change in zip(self.blocks, tracer.changes, strict=True):
            own, stages = set(block.layers), dict[Any, list[Layer]]()
            for layer, x in tracer.inputs.items():
                if layer in own and layer.expert is None:
                    (stage := stages.setdefault(id(x), [])).append(layer)
                    layer.input = stage[0].input
                    layer.shares_input = stage[0].shares_input = len(stage) > 1
                elif layer in own and layer.parameter not in stages:
                    stack = [other for other in block.layers if other.parameter == layer.parameter]
                    stages[layer.parameter] = stack
            block.stages = list(stages.values())
            _mark_added(block, tracer.results, change)
            placed = {layer for stage in block.stages for layer in stage}
            block.stages += [[layer] for layer in block.layers if layer not in placed]
        stream = self.begin(ids)
        for i in range(len(self.blocks)):
            stream = self.advance(i, stream, Tap())
        return self.finish(ids, stream)

    def logits(self, ids: Tensor, tap: Tap) -> Tensor:
        """Of a whole pass."""
        self._tap = tap
        logits: Tensor = self.module(input_ids=ids.to(self.device), use_cache=False).logits
        return logits

    def _bypass(self, last: Tensor | None) -> _Bypass:
        def as_result(hidden: Tensor) -> Any:
            return (hidden, *[None] * (self._n_results - 1)) if self._n_results else hidden

        return _Bypass(as_result, last, len(self.blocks))

    def begin(self, ids: Tensor) -> Stream:
        """Runs what comes before the blocks."""
        with suppress(EnoughError):
            self.logits(ids, bypass := self._bypass(None))
        return Stream(bypass.first.cpu(), bypass.calls)

    def advance(self, i: int, stream: Stream, tap: Tap) -> Stream:
        self._tap, module, (args, kwargs) = tap, self.blocks[i].module, stream.calls[i]
        # A copy, since some blocks add to their input in place.
        hidden = stream.hidden.to(next(module.parameters()).device, copy=True)
        result = module(hidden, *args, **kwargs)
        return stream._replace(hidden=(result[0] if self._n_results else result).cpu())

    def finish(self, ids: Tensor, stream: Stream) -> Tensor:
        """Runs what comes after the blocks, and gives the logits."""
        return self.logits(ids, self._bypass(stream.hidden))


def _mark_added(block: Block, results: dict[Layer, Tensor], change: Tensor) -> None:
    """In most models, a block adds to its input the results of a few of its layers, as they are."""
    alone = [stage[0] for stage in block.stages if len(stage) == 1 and stage[0].expert is None]
    added = [layer for layer in alone if results[layer].shape == change.shape]
    if (change - sum(results[layer] for layer in added)).norm() <= _TOLERANCE * change.norm():
        for layer in added:
            layer.is_added = True


def _with(given: dict[str, Any], _module: nn.Module, args: Any, kwargs: Any) -> Call:
    return args, kwargs | given


def _replace_forward(stack: ExitStack, module: nn.Module, forward: Callable[..., Any]) -> None:
    if "forward" in module.__dict__:
        stack.callback(setattr, module, "forward", module.forward)
    else:
        stack.callback(delattr, module, "forward")
    module.forward = forward
