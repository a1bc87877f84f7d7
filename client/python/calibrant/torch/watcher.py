"""`watch`: one line in a training script."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from calibrant.client import Client, Run, Target, connect
from calibrant.errors import InvalidError
from calibrant.solver import Solution
from calibrant.torch import fake, hook, isolate, modules
from calibrant.torch.samplers import GraphSampler, ModuleSampler, Sampler, try_export
from calibrant.watching import ranks
from calibrant.watching.failures import Failures
from calibrant.watching.recorder import Recorder, check_daemon
from calibrant.watching.schedule import Schedule

Keep = str | Callable[..., Tensor | None]


def _mask_of(model: nn.Module, keep: Keep | None, call: hook.Call) -> Tensor | None:
    if not isinstance(keep, str):
        return keep(*call[0], **call[1]) if keep else None
    arguments = inspect.signature(model.forward).bind_partial(*call[0]).arguments
    mask: Tensor | None = (arguments | call[1]).get(keep)
    return mask


class Watcher(Recorder):
    """What `watch` gives. It closes by itself when the process ends."""

    def __init__(
        self,
        model: nn.Module,
        name: str | None,
        client: Client,
        open_run: Callable[[], Run],
        sampler: Sampler,
        schedule: Schedule,
        failures: Failures,
        keep: Keep | None,
    ) -> None:
        super().__init__(name, client, open_run, schedule, failures)
        self.model, self._sampler, self._keep = model, sampler, keep
        self._unhook = hook.attach(model, hook.Listener(schedule.passes_over, self._on_call))
        self._optimizer_hook = register_optimizer_step_post_hook(schedule.on_optimizer_step)

    def _detach(self) -> None:
        self._unhook()
        self._optimizer_hook.remove()

    def _on_call(self, call: hook.Call, training: bool, compiled: bool) -> None:
        def sample(is_due: bool) -> None:
            mask = _mask_of(self.model, self._keep, call)
            if is_due or not self._sampler.put_aside(call, mask):
                self._sampler.sample(self, self.step, call, mask, compiled)

        if not self._was_called:
            self._schedule.on_host = all(d.type == "cpu" for d in isolate.devices_of(self.model))
            self._schedule.shards = isolate.n_ranks() if self._sampler.is_sharded else 0
        self._record(training, sample)

    def _sample_kept(self) -> None:
        self._sampler.catch_up(self, self.step)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the ONNX model whose names the run has, with the current weights, and flushes."""
        if not isinstance(self._sampler, GraphSampler):
            raise InvalidError(f'run "{self.name}" is observed by module, so it has no ONNX model')
        self._sampler.export.save(path)
        self._store_or_warn()

    def fake_quantize(self, solution: Solution | None = None) -> nn.Module:
        """The model with a solution applied, by default that of `solve()`."""
        solution = self.solve() if solution is None else solution
        if isinstance(self._sampler, GraphSampler):
            return fake.QuantizedGraph(self._sampler.export, solution)
        return fake.fake_quantize(self.model, solution)


def watch(
    model: nn.Module,
    example_inputs: Any = None,
    *,
    run: str | None = None,
    client: Client | None = None,
    first_step: int = 0,
    every: int | None = None,
    keep: Keep | None = None,
    target: Target = "onnxruntime",
    export_options: Mapping[str, Any] | None = None,
    shards: modules.Shards | None = None,
    attempt: str | None = None,
    alone: bool = False,
) -> Watcher:
    """Streams the statistics of sampled calls of `model` to a run, and changes nothing in the job.

    With `example_inputs` (a tensor, a tuple of arguments or a dict of keywords) it observes every
    tensor of the model's ONNX export; without, each module's inputs, outputs and weights.
    docs/torch.md has the options.
    """
    if first_step < 0 or (every is not None and every < 1):
        raise InvalidError(f"first_step is {first_step} and every is {every}; use 0 and 1 or more")
    model, daemon = isolate.unwrap(model), client or connect()
    if isinstance(keep, str):
        parameters = inspect.signature(model.forward).parameters
        if keep not in parameters and all(p.kind != p.VAR_KEYWORD for p in parameters.values()):
            raise InvalidError(f'keep is "{keep}", which is no argument of the model\'s forward()')
    check_daemon(daemon, run, attempt)
    schedule = Schedule(first_step, every)
    failures = Failures(lambda: f'run "{watcher.name}": step {schedule.step}')
    export = try_export(model, example_inputs, export_options or {})
    sampler = (
        GraphSampler(export, target) if export else ModuleSampler(model, shards or {}, failures)
    )

    def open_run() -> Run:
        opened = ranks.open_run(daemon, run, attempt, alone, isolate.process_group())
        opened.set_graph(sampler.graph, target, wait=False)
        return opened

    watcher: Watcher = Watcher(model, run, daemon, open_run, sampler, schedule, failures, keep)
    return watcher
