"""`watch`: one line in a training script."""

import inspect
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from multiprocessing.util import Finalize
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from calibrant import _writers
from calibrant.client import Client, Run, connect
from calibrant.errors import Error, InvalidError, UnavailableError
from calibrant.solver import Solution
from calibrant.torch import fake, hook, isolate, modules, ranks, schedule
from calibrant.torch.reduce import Outbox
from calibrant.torch.samplers import GraphSampler, ModuleSampler

if TYPE_CHECKING:
    from calibrant.torch.export import Export

Keep = str | Callable[..., Tensor | None]

_MAX_WARNINGS = 8


class WatchWarning(UserWarning):
    """Something was not observed. The job goes on."""


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


def _try_export(model: nn.Module, example: Any, options: Mapping[str, Any]) -> "Export | None":
    if example is None:
        return None
    if modules.is_sharded(model):
        warnings.warn("a sharded model is observed by module", WatchWarning, stacklevel=3)
        return None
    from calibrant.torch.export import Export

    try:
        export = Export(model, example, options)
    except Exception as error:
        message = f"the model cannot be exported, so it is observed by module: {_first_line(error)}"
        warnings.warn(message, WatchWarning, stacklevel=3)
        return None
    if names := export.unconfirmed:
        message = f"{len(names)} tensors could not be matched to the ONNX model, and are left out"
        warnings.warn(f"{message}: {', '.join(names[:10])}", WatchWarning, stacklevel=3)
    return export


class Watcher:
    """What `watch` gives. It closes by itself when the process ends.

    `step` counts the training passes so far, and `failures` what could not be observed.
    """

    def __init__(
        self,
        model: nn.Module,
        name: str,
        client: Client,
        open_run: Callable[[], Run],
        sampler: Callable[[Self], GraphSampler | ModuleSampler],
        first_step: int,
        every: int | None,
        keep: Keep | None,
    ) -> None:
        self.model, self.name, self.client = model, name, client
        self.step = self._first_step = first_step
        self.failures = 0
        self._open_run, self._every, self._keep = open_run, every, keep
        self._sampler = sampler(self)
        self._outbox: Outbox | None = None
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._n_calls = self._n_sampled = self._n_other_passes = self._n_pauses = 0
        self._quiet_until = 0
        self._is_busy = self._is_closed = self._has_trained = self._optimizer_stepped = False
        self._is_graph_sent = self._on_host = self._has_job_failed = False
        self._caller = threading.current_thread()
        self._graph_lock = threading.Lock()
        self._warned: list[str] = []
        if ranks.in_group():
            self._open()
        self._detach = hook.attach(model, self)
        self._optimizer_hook = register_optimizer_step_post_hook(self._on_optimizer_step)
        _writers.register(self, client.address, name)
        # Unlike atexit, this also runs in a rank that multiprocessing forked.
        self._finalizer = Finalize(None, self.close, exitpriority=20)

    def _open(self) -> Outbox:
        """Late, so that `watch` may come before the process group."""
        if self._outbox is None:
            self._outbox = Outbox(run := self._open_run())
            # Each rank sends a graph, but one is enough to remove that of an earlier job.
            self._is_graph_sent = isinstance(self._sampler, ModuleSampler) and run.rank > 0
            threading.Thread(target=self._offer_graph, daemon=True).start()
        return self._outbox

    def _send_graph(self) -> None:
        with self._graph_lock:
            if not self._is_graph_sent:
                graph = isinstance(self._sampler, GraphSampler) and self._sampler.export.graph
                self.client.call("graph", run=self.name, graph=graph)
                self._is_graph_sent = True

    def _offer_graph(self) -> None:
        """From a thread, since the job must not wait for a daemon that is away."""
        while not self._is_graph_sent and not self._is_closed:
            try:
                self._send_graph()
            except UnavailableError:
                time.sleep(1)
            except Error:
                return  # The next flush meets the same error, and raises it.

    @property
    def run(self) -> Run:
        outbox = self._open()
        self._send_graph()  # first, so that it does not replace one that the caller sets
        return outbox.run

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures += 1
            cause = _first_line(error)
            if cause not in self._warned and len(self._warned) < _MAX_WARNINGS:
                self._warned.append(cause)
                message = f'run "{self.name}": step {self.step} was not fully observed: {cause}'
                warnings.warn(message, WatchWarning, stacklevel=1)

    def _on_optimizer_step(self, *_: object) -> None:
        self._optimizer_stepped = True

    def passes_over(self) -> bool:
        if self.step >= self._quiet_until:
            return False
        self.step += 1
        return True

    def _next_busy_step(self) -> int:
        n = self.step - self._first_step
        while not (self._is_step_due(n) or schedule.is_dense(n)):
            n += 1
        return n + self._first_step

    def on_call(self, call: hook.Call, *, training: bool, compiled: bool) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if self._is_busy:
                return
            outbox = self._open()
            # A model may also learn, or serve one that learns, in eval mode.
            is_step = training or (self._optimizer_stepped and not self._has_trained)
            self._has_trained |= training
            self._optimizer_stepped = False
            if not self._n_calls:
                self._on_host = all(d.type == "cpu" for d in isolate.devices_of(self.model))
            self._n_calls += 1
            self._caller = threading.current_thread()
            self._is_busy = True
            try:
                with self._guard():
                    outbox.drain(wait=False)
                    if not self._n_pauses:
                        self._consider(outbox, call, is_step, compiled)
            finally:
                self._is_busy = False
                self.step += is_step
            if training:
                self._quiet_until = 0 if outbox.is_waiting else self._next_busy_step()

    def _is_sampled(self, n: int) -> bool:
        return n % self._every == 0 if self._every else schedule.is_sparse(n, self._on_host)

    def _is_step_due(self, n: int) -> bool:
        if (
            not self._every
            and isinstance(self._sampler, ModuleSampler)
            and self._sampler.is_sharded
        ):
            return n < schedule.ENOUGH or schedule.is_dense(n, ranks.size())
        return self._is_sampled(n)

    def _is_due(self, is_step: bool) -> bool:
        n = self.step - self._first_step
        if is_step:
            return self._is_step_due(n)
        if not n and not self._every:
            return True  # calibration after training, in which every batch counts
        self._n_other_passes += 1
        return self._is_sampled(self._n_other_passes - 1)

    def _consider(self, outbox: Outbox, call: hook.Call, is_step: bool, compiled: bool) -> None:
        sampler, model = self._sampler, self.model
        by_module = sampler if isinstance(sampler, ModuleSampler) else None
        if not self._is_due(is_step):
            if not (is_step and schedule.is_dense(self.step - self._first_step)):
                return
            if by_module and by_module.is_sharded:
                return
            if sampler.put_aside(call, self._mask_of(call)):
                self._n_sampled += 1
                return
        if by_module and (
            compiled or modules.has_compiled_parts(model) or modules.has_fast_path(model)
        ):
            by_module.sample_apart(outbox, self.step, call, self._mask_of(call))
        else:
            sampler.sample(outbox, self.step, call, self._mask_of(call))
        self._n_sampled += 1

    def _mask_of(self, call: hook.Call) -> Tensor | None:
        if not isinstance(self._keep, str):
            return self._keep(*call[0], **call[1]) if self._keep else None
        arguments = inspect.signature(self.model.forward).bind_partial(*call[0]).arguments
        mask: Tensor | None = (arguments | call[1]).get(self._keep)
        return mask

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
            if self._n_sampled and not self._is_busy:
                self._is_busy = True
                try:
                    with self._guard():
                        self._sampler.catch_up(self._open(), self.step)
                finally:
                    self._is_busy = False
                with self._guard():
                    self._open().drain(wait=True)

    def _require_samples(self) -> None:
        if not self._n_calls:
            raise InvalidError(
                f'run "{self.name}" is empty: the hooks never ran; call the watched model itself, '
                "not its forward(), a copy or a scripted form"
            )
        if not self._n_sampled:
            cause = self._warned[0] if self._warned else "every call was paused"
            raise InvalidError(f'run "{self.name}" is empty: {cause}')

    def flush(self) -> None:
        """Catches up, and waits until the daemon has stored it all.

        It is an error if a new job has observed nothing: a query would get an earlier job's data.
        """
        self._store()
        if not self._is_closed and not self._first_step and os.getpid() == self._pid:
            self._require_samples()

    def _store(self) -> None:
        if self._outbox and not self._is_closed and os.getpid() == self._pid:
            # Another thread must not run the model while the job's own may be running it.
            if self._caller is threading.current_thread() or not self._caller.is_alive():
                self._catch_up()
            self._send_graph()
            self._outbox.run.flush()

    def solve(self, **options: Any) -> Solution:
        """Flushes, and solves the run as `Run.solve` does."""
        return dict(self.client.call("solve", run=self.name, **options))

    def _export(self) -> "Export":
        if not isinstance(self._sampler, GraphSampler):
            raise InvalidError(f'run "{self.name}" is observed by module, so it has no ONNX model')
        return self._sampler.export

    def export(self, path: str | os.PathLike[str]) -> None:
        """Flushes, and writes the ONNX model whose names the run has, with the current weights."""
        export = self._export()
        self._store()
        export.save(path)

    def fake_quantize(self, solution: Solution | None = None) -> nn.Module:
        """The model with a solution applied, by default that of `solve()`."""
        solution = self.solve() if solution is None else solution
        if isinstance(self._sampler, GraphSampler):
            return fake.QuantizedGraph(self._sampler.export, solution)
        return fake.fake_quantize(self.model, solution)

    def close(self) -> None:
        """Flushes and detaches. It is an error if nothing could be observed."""
        if self._is_closed or os.getpid() != self._pid:
            return
        self._catch_up()
        self._is_closed = True
        self._finalizer.cancel()
        self._detach()
        self._optimizer_hook.remove()
        if self._outbox:
            with self._outbox.run:
                self._send_graph()
        if not self._has_job_failed:
            self._require_samples()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._has_job_failed = kind is not None  # The job's own error says more than ours would.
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
    export = _try_export(model, example_inputs, export_options or {})

    def sampler(watcher: Watcher) -> GraphSampler | ModuleSampler:
        if export:
            return GraphSampler(export, target)
        return ModuleSampler(model, shards or {}, watcher._guard)

    def open_run() -> Run:
        return ranks.open_run(daemon, run, attempt, alone)

    return Watcher(model, run, daemon, open_run, sampler, first_step, every, keep)
