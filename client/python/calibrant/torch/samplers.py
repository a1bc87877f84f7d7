"""The two ways to observe a call: on a model's exported graph, or on its modules."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from calibrant._native import Summary
from calibrant.solver import slices
from calibrant.torch import isolate, modules, reduce, schedule
from calibrant.torch.hook import Call
from calibrant.torch.reduce import Options, Outbox, Reduction

if TYPE_CHECKING:
    from calibrant.torch.export import Export

_MAX_KEPT_BYTES = 256 << 20


def _masked(tensor: Tensor, keep: Tensor | None) -> Options:
    fits = keep is not None and tensor.ndim > keep.ndim and tensor.shape[: keep.ndim] == keep.shape
    return {"keep": keep} if fits else {}


class GraphSampler:
    """Runs the exported graph on a call's inputs, beside the job.

    Ranges drift, so the samples that matter are the last ones, and no one knows which those will
    be. Sampling often enough would be dear. It samples rarely, keeps a few recent inputs, and runs
    them with the weights of the moment when the statistics are wanted.
    """

    def __init__(self, export: "Export", target: Any) -> None:
        self.export = export
        self._slices = slices(export.graph, target=target)
        self._kept: deque[tuple[dict[str, Tensor], Tensor | None, int]] = deque()
        self._weights_step = -1

    def _observe(
        self, outbox: Outbox, step: int, inputs: dict[str, Tensor], keep: Tensor | None
    ) -> None:
        def visit(name: str, tensor: Tensor) -> Tensor:
            outbox.put(name, reduce.start(tensor, _masked(tensor, keep)), step, weight=False)
            return tensor

        self.export.run(self.export.activations, inputs, visit)

    def _observe_weights(self, outbox: Outbox, step: int) -> None:
        def visit(name: str, tensor: Tensor) -> Tensor:
            options: Options = {"histogram": False} | self._slices.get(name, {})
            outbox.put(name, reduce.start(tensor, options), step, weight=True)
            return tensor

        if step != self._weights_step:
            self.export.run(self.export.weights, {}, visit)
            self._weights_step = step

    def sample(self, outbox: Outbox, step: int, call: Call, keep: Tensor | None) -> None:
        self._observe(outbox, step, self.export.inputs_of(call), keep)
        self._observe_weights(outbox, step)

    def put_aside(self, call: Call, keep: Tensor | None) -> None:
        with isolate.unseen():
            inputs, keep = tree_map_only(
                Tensor, reduce.to_host, (self.export.inputs_of(call), keep)
            )
        self._kept.append((inputs, keep, sum(x.nbytes for x in inputs.values())))
        while len(self._kept) > schedule.ENOUGH or (
            len(self._kept) > 1 and sum(size for *_, size in self._kept) > _MAX_KEPT_BYTES
        ):
            self._kept.popleft()

    def catch_up(self, outbox: Outbox, step: int) -> None:
        for device in isolate.devices_of(self.export.model):
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
        while self._kept:
            inputs, keep, _ = self._kept.popleft()
            self._observe(outbox, step, inputs, keep)
        self._observe_weights(outbox, step)


class ModuleSampler:
    """Hooks every module for the length of one call. `guard` keeps failures from the job."""

    def __init__(
        self,
        model: nn.Module,
        shards: modules.Shards,
        guard: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._model, self._shards, self._guard = model, shards, guard
        self._weights_step = -1
        self._finish: Callable[[], None] | None = None

    def _observe_weights(self, outbox: Outbox, step: int, name: str, module: nn.Module) -> None:
        with self._guard(), isolate.unseen():
            for key, weight, options in modules.weights_of(name, module):
                if (part := modules.local_part(weight)) is not None:
                    if place := self._shards.get(key):
                        options |= {"whole_shape": place[0], "offset": place[1]}
                    outbox.put(key, reduce.start(part[0], options | part[1]), step, weight=True)

    def _hook(self, outbox: Outbox, step: int, keep: Tensor | None) -> modules.Visitor:
        # One module's output is the next one's input, and is summarized once.
        seen: dict[int, tuple[weakref.ref[Tensor], int, Summary | Reduction]] = {}
        wants_weights, self._weights_step = step != self._weights_step, step

        def summarize(tensor: Tensor) -> Summary | Reduction:
            same, version, started = seen.get(id(tensor), (None, 0, None))
            if started and same and same() is tensor and version == tensor._version:
                return started
            if (part := modules.local_part(tensor)) is None:
                raise ValueError("it is a partial sum over ranks")
            started = reduce.start(part[0], _masked(part[0], keep))
            if not tensor.is_inference():
                seen[id(tensor)] = weakref.ref(tensor), tensor._version, started
            return started

        def visit(name: str, tensor: Tensor) -> Tensor:
            with self._guard(), isolate.unseen():
                outbox.put(name, summarize(tensor), step, weight=False)
            return tensor

        def on_first_call(name: str, module: nn.Module) -> None:
            if wants_weights:
                self._observe_weights(outbox, step, name, module)

        def finish() -> None:
            self._finish = None
            visitor.remove()
            last.remove()
            if not modules.is_flat(self._model):
                for name, module in modules.named_modules(self._model).items():
                    if name not in visitor.calls:
                        on_first_call(name, module)

        visitor = modules.Visitor(self._model, visit, on_first_call)
        last = self._model.register_forward_hook(lambda *_: self.unhook(), always_call=True)
        self._finish = finish
        return visitor

    def unhook(self) -> None:
        if self._finish:
            self._finish()

    def sample(self, outbox: Outbox, step: int, call: Call, keep: Tensor | None) -> None:
        """Observes the call that is beginning."""
        self.unhook()
        self._hook(outbox, step, keep).enter("", self._model, *call)

    def sample_apart(self, outbox: Outbox, step: int, call: Call, keep: Tensor | None) -> None:
        """Observes a call of its own, where hooks would not run or would change the kernels."""
        model = self._model
        if any(isinstance(leaf, set) for leaf in tree_leaves(call)):
            raise ValueError("a compiled call may hold only tensors, numbers, text and containers")
        with (
            isolate.unseen(),
            isolate.same_random_state(isolate.devices_of(model)),
            isolate.with_scratch_buffers(model),
            torch.compiler.set_stance("force_eager"),
        ):
            args, kwargs = tree_map_only(Tensor, Tensor.clone, call)
            self.unhook()
            self._hook(outbox, step, keep)
            try:
                model(*args, **kwargs)
            finally:
                self.unhook()

    def catch_up(self, outbox: Outbox, step: int) -> None:
        self.unhook()
        # One rank's shards alone would hide the whole weights of the last sample.
        if step != self._weights_step and not (self._shards or modules.is_sharded(self._model)):
            self._weights_step = step
            for name, module in modules.named_modules(self._model).items():
                self._observe_weights(outbox, step, name, module)
