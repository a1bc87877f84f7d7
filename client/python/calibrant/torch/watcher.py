"""`watch`: one line in a training script."""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from multiprocessing.util import Finalize
from typing import Any, Self

from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from calibrant import _writers
from calibrant.client import Client, Run, connect
from calibrant.errors import InvalidError
from calibrant.solver import Solution
from calibrant.torch import fake, hook, isolate, modules, ranks
from calibrant.torch.failures import Failures
from calibrant.torch.outbox import Outbox
from calibrant.torch.samplers import GraphSampler, ModuleSampler, Sampler, try_export
from calibrant.torch.schedule import Schedule

Keep = str | Callable[..., Tensor | None]


def _mask_of(model: nn.Module, keep: Keep | None, call: hook.Call) -> Tensor | None:
    if not isinstance(keep, str):
        return keep(*call[0], **call[1]) if keep else None
    arguments = inspect.signature(model.forward).bind_partial(*call[0]).arguments
    mask: Tensor | None = (arguments | call[1]).get(keep)
    return mask


class Watcher:
    """What `watch` gives. It closes by itself when the process ends."""

    def __init__(
        self,
        model: nn.Module,
        name: str,
        client: Client,
        open_run: Callable[[], Run],
        sampler: Sampler,
        schedule: Schedule,
        failures: Failures,
        keep: Keep | None,
    ) -> None:
        self.model, self.name, self.client = model, name, client
        self._open_run, self._sampler, self._schedule = open_run, sampler, schedule
        self._failures, self._keep = failures, keep
        self._outbox: Outbox | None = None
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._caller = threading.current_thread()
        self._n_pauses = 0
        self._was_called = self._has_sampled = False
        self._is_busy = self._is_closed = self._has_job_failed = False
        if ranks.in_group():
            self._open()
        self._detach = hook.attach(model, hook.Listener(schedule.passes_over, self._on_call))
        self._optimizer_hook = register_optimizer_step_post_hook(schedule.on_optimizer_step)
        _writers.register(self, client.address, name)
        # Unlike atexit, this also runs in a rank that multiprocessing forked.
        self._finalizer = Finalize(None, self._close_at_exit, exitpriority=20)

    @property
    def step(self) -> int:
        """The training passes so far, from `first_step` on."""
        return self._schedule.step

    @property
    def failures(self) -> int:
        """How often something could not be observed."""
        return self._failures.count

    @property
    def run(self) -> Run:
        outbox = self._open()
        outbox.send_graph()  # first, so that it does not replace one that the caller sets
        return outbox.run

    @property
    def _is_live(self) -> bool:
        """Not closed, and not a copy in a forked child, such as a loader."""
        return not self._is_closed and os.getpid() == self._pid

    def _open(self) -> Outbox:
        """Late, so that `watch` may come before the process group."""
        if self._outbox is None:
            self._outbox = Outbox(self.client, self._open_run(), self._sampler.graph)
        return self._outbox

    @contextmanager
    def _sampling(self) -> Iterator[None]:
        """Within it, the calls of the model are our own."""
        self._is_busy = True
        try:
            with self._failures.guard():
                yield
        finally:
            self._is_busy = False

    def _on_call(self, call: hook.Call, training: bool, compiled: bool) -> None:
        if not self._is_live:
            return
        with self._lock:
            if self._is_busy:
                return
            outbox, schedule = self._open(), self._schedule
            if not self._was_called:
                self._was_called = True
                schedule.on_host = all(d.type == "cpu" for d in isolate.devices_of(self.model))
                schedule.shards = ranks.size() if self._sampler.is_sharded else 0
            self._caller = threading.current_thread()
            is_step = schedule.is_step(training)
            try:
                with self._sampling():
                    outbox.drain(wait=False)
                    if not self._n_pauses:
                        self._consider(outbox, call, is_step, compiled)
            finally:
                schedule.step += is_step
            if training:
                schedule.look_ahead(may_rest=not outbox.is_waiting)

    def _consider(self, outbox: Outbox, call: hook.Call, is_step: bool, compiled: bool) -> None:
        is_due = self._schedule.wants_sample(is_step)
        if is_due or (is_step and self._schedule.wants_inputs()):
            mask = _mask_of(self.model, self._keep, call)
            if is_due or not self._sampler.put_aside(call, mask):
                self._sampler.sample(outbox, self.step, call, mask, compiled)
            self._has_sampled = True

    def pause(self) -> None:
        """Observes nothing until `resume`. Steps are still counted, so the ranks stay in line."""
        self._n_pauses += 1

    def resume(self) -> None:
        self._n_pauses = max(self._n_pauses - 1, 0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def _catch_up(self) -> None:
        """Queues what was put aside or is still on a device, and the weights of the moment."""
        with self._lock:
            if self._has_sampled and not self._is_busy:
                with self._sampling():
                    self._sampler.catch_up(self._open(), self.step)
                with self._failures.guard():
                    self._open().drain(wait=True)

    def _require_samples(self) -> None:
        if not self._was_called:
            raise InvalidError(
                f'run "{self.name}" is empty: the hooks never ran; call the watched model itself, '
                "not its forward(), a copy or a scripted form"
            )
        if not self._has_sampled:
            cause = next(iter(self._failures.causes), "every call was paused")
            raise InvalidError(f'run "{self.name}" is empty: {cause}')

    def flush(self) -> None:
        """Catches up, and waits until the daemon has stored it all.

        It is an error if a new job has observed nothing: a query would get an earlier job's data.
        """
        self._store()
        if self._is_live and not self._schedule.first_step:
            self._require_samples()

    def _store(self) -> None:
        if self._outbox and self._is_live:
            # Another thread must not run the model while the job's own may be running it.
            if self._caller is threading.current_thread() or not self._caller.is_alive():
                self._catch_up()
            self._outbox.flush()

    def solve(self, **options: Any) -> Solution:
        """Flushes, and solves the run as `Run.solve` does."""
        return dict(self.client.call("solve", run=self.name, **options))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Flushes, and writes the ONNX model whose names the run has, with the current weights."""
        if not isinstance(self._sampler, GraphSampler):
            raise InvalidError(f'run "{self.name}" is observed by module, so it has no ONNX model')
        self._store()
        self._sampler.export.save(path)

    def fake_quantize(self, solution: Solution | None = None) -> nn.Module:
        """The model with a solution applied, by default that of `solve()`."""
        solution = self.solve() if solution is None else solution
        if isinstance(self._sampler, GraphSampler):
            return fake.QuantizedGraph(self._sampler.export, solution)
        return fake.fake_quantize(self.model, solution)

    def close(self) -> None:
        """Flushes and detaches. It is an error if nothing could be observed."""
        if not self._is_live:
            return
        self._catch_up()
        self._is_closed = True
        self._finalizer.cancel()
        self._detach()
        self._optimizer_hook.remove()
        if self._outbox:
            self._outbox.close()
        if not self._has_job_failed:  # The job's own error says more than ours would.
            self._require_samples()

    def _close_at_exit(self) -> None:
        self._has_job_failed = hasattr(sys, "last_value")  # set by an exception that none caught
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._has_job_failed = kind is not None
        self.close()


def watch(
    model: nn.Module,
    example_inputs: Any = None,
    *,
    run: str = "default",
    client: Client | None = None,
    first_step: int = 0,
    every: int | None = None,
    keep: Keep | None = None,
    target: str | Mapping[str, Any] = "int8",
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
    daemon.run(run, attempt=attempt).close()  # Refuses a bad name now, not in the first step.
    schedule = Schedule(first_step, every)
    failures = Failures(lambda: f'run "{run}": step {schedule.step}')
    export = try_export(model, example_inputs, export_options or {})
    sampler = (
        GraphSampler(export, target) if export else ModuleSampler(model, shards or {}, failures)
    )
    open_run = partial(ranks.open_run, daemon, run, attempt, alone)
    return Watcher(model, run, daemon, open_run, sampler, schedule, failures, keep)
