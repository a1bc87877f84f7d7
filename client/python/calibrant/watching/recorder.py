"""A watcher's life, from its first call to its close, apart from the model that it watches."""

import hashlib
import os
import secrets
import sys
import threading
import warnings
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from multiprocessing.util import Finalize
from typing import Any, Protocol, Self

from calibrant import _writers
from calibrant._native import Summary
from calibrant.client import Client, Run
from calibrant.errors import Error, InvalidError, UnavailableError
from calibrant.solver import Solution
from calibrant.watching.failures import Failures, WatchWarning
from calibrant.watching.schedule import Schedule
from calibrant.watching.signals import Termination

# A moving average reads the model's state every few steps, and those are no checkpoints.
_HABIT_STEPS = 32


class Pending(Protocol):
    """A summary that a device has yet to finish."""

    def is_ready(self) -> bool: ...
    def wait(self) -> Summary: ...


def check_daemon(client: Client, name: str | None, attempt: str | None) -> None:
    """Raises if the daemon refuses the run, and warns the caller of `watch` if it is away."""
    with client.run("job-" if name is None else name, attempt=attempt) as run:
        try:
            run.check()
        except UnavailableError as error:
            message = f"nothing is stored until the daemon answers: {error}"
            warnings.warn(message, WatchWarning, stacklevel=3)


class Recorder(ABC):
    """Counts a model's steps, and takes their samples to a run. It closes when the process ends."""

    def __init__(
        self,
        name: str | None,
        client: Client,
        open_run: Callable[[], Run],
        schedule: Schedule,
        failures: Failures,
    ) -> None:
        self._name, self.client, self._open_run = name, client, open_run
        self._schedule, self._failures = schedule, failures
        self._run: Run | None = None
        self._earlier_runs: list[Run] = []
        self._state_steps: dict[str, int] = {}
        self._termination: Termination | None = None
        self._after_sampling: Callable[[], None] | None = None
        self._has_put = self._is_preempted = self._owes_catch_up = False
        self._pending: deque[tuple[str, Pending, int, bool]] = deque()
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._caller = threading.current_thread()
        self._n_pauses = 0
        self._was_called = self._has_sampled = False
        self._is_busy = self._is_closed = self._has_job_failed = False
        if name is not None:
            _writers.register(self, client.address, name)
        # Unlike atexit, this also runs in a rank that multiprocessing forked.
        self._finalizer = Finalize(None, self._close_at_exit, exitpriority=20)

    @abstractmethod
    def _sample_kept(self, is_thorough: bool) -> None:
        """Samples the kept inputs and the weights of the moment. A checkpoint is not thorough."""

    @abstractmethod
    def _describe(self, run: Run) -> None:
        """Queues the model's graph."""

    @abstractmethod
    def _detach(self) -> None:
        """Takes the hooks off the model."""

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
        """It opens late, so that watching may begin before the process group."""
        with self._lock if self._run is None else nullcontext():
            if self._run is None:
                self._run = self._open_run()
                self._describe(self._run)
                _writers.register(self, self.client.address, self._run.name)
        return self._run

    @property
    def name(self) -> str:
        return self.run.name if self._name is None else self._name

    @property
    def _is_live(self) -> bool:
        """Not closed, and not a copy in a forked child, such as a loader."""
        return not self._is_closed and os.getpid() == self._pid

    def put(self, name: str, summary: Summary | Pending, step: int, weight: bool) -> None:
        """Queues a summary, now or once its device has finished it."""
        self._has_put = True
        if isinstance(summary, Summary):
            self.run.add(name, summary, step, weight=weight)
        else:
            self._pending.append((name, summary, step, weight))

    @property
    def n_updates(self) -> int:
        """The steps of optimizers so far."""
        return self._schedule.n_updates

    def redescribe(self, is_another: bool) -> None:
        """The model has changed. If it is another, a new attempt leaves out the samples so far."""
        if not (self._run and self._is_live):
            return
        if is_another and self._has_put:
            self._drain(wait=True)
            # Ranks that change at the same step meet in it, and none waits for one that does not.
            origin = f"{self._run.attempt or secrets.token_hex(6)} {self.step}"
            attempt = hashlib.sha256(origin.encode()).hexdigest()[:12]
            self._earlier_runs.append(self._run)
            self._run, self._has_put = self.client.run(self.name, attempt=attempt), False
            # An attempt that began after step 0 would read the one before it.
            self._run.add("calibrant.changed_at_step", (self.step, self.step), 0)
        self._describe(self._run)

    def _drain(self, wait: bool) -> None:
        while self._pending and (wait or self._pending[0][1].is_ready()):
            name, pending, step, weight = self._pending.popleft()
            self.put(name, pending.wait(), step, weight)

    @contextmanager
    def _sampling(self) -> Iterator[None]:
        """Within it, the calls of the model are our own."""
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False
            if waiting := self._after_sampling:
                self._after_sampling = None
                waiting()

    def _record(self, training: bool, sample: Callable[[bool], None]) -> None:
        """Takes a call of the model. `sample(is_due)` observes it, or else keeps its inputs."""
        if not self._is_live:
            return
        with self._lock:
            if self._is_busy or (self._n_pauses and self._schedule.has_clock):
                return
            _ = self.run  # Ranks that cannot agree on a run must stop the job, not be warned of.
            self._was_called, self._caller = True, threading.current_thread()
            # Not before now, since a job may set its handler only if it finds none.
            self._termination = self._termination or Termination(self._on_termination)
            if self._owes_catch_up:
                self._owes_catch_up = False
                self._catch_up()
            schedule = self._schedule
            if not schedule.is_wanted(training):
                return
            is_step = schedule.is_step(training)
            try:
                with self._sampling(), self._failures.guard():
                    self._drain(wait=False)
                    is_due = not self._n_pauses and schedule.wants_sample(is_step)
                    if is_due or (not self._n_pauses and is_step and schedule.wants_inputs()):
                        sample(is_due)
                        self._has_sampled = True
            finally:
                schedule.step += is_step
            if training:
                schedule.look_ahead(may_rest=not (self._pending or self._owes_catch_up))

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

    def _catch_up(self, is_thorough: bool = True) -> None:
        with self._lock:
            if self._has_sampled and not self._is_busy:
                with self._sampling():
                    with self._failures.guard():
                        self._sample_kept(is_thorough)
                    with self._failures.guard():
                        self._drain(wait=True)

    def _may_run_model(self) -> bool:
        """Another thread must not run the model while the job's own may be running it."""
        return self._caller is threading.current_thread() or not self._caller.is_alive()

    def checkpoint(self) -> None:
        """Samples the kept inputs with the weights of this moment, so that the run fits them.

        It waits for the daemon only after SIGTERM, when the job may end without another word.
        """
        if self._is_preempted:
            self.store_or_warn()
        elif self._is_live and self._may_run_model():
            self._catch_up(is_thorough=False)

    def _on_state(self, use: str) -> None:
        """Takes the job's saving or loading of the model's state for a checkpoint."""
        last, self._state_steps[use] = self._state_steps.get(use), self.step
        if self._is_preempted or last is None or self.step - last >= _HABIT_STEPS:
            self.checkpoint()

    def _on_termination(self, end_process: Callable[[], None] | None) -> None:
        def end() -> None:
            assert end_process
            try:
                self._has_job_failed = True
                self._close_and_report()
            finally:
                end_process()

        if end_process is None:
            # The job's own checkpoint comes first, since its time is short.
            self._is_preempted = self._owes_catch_up = True
            self._schedule.wake()
        elif self._is_busy and self._caller is threading.current_thread():
            self._after_sampling = end
        else:
            end()

    def _require_samples(self) -> None:
        if not self._was_called:
            raise InvalidError(
                "the run is empty: the hooks never ran; call the watched model itself, "
                "not its forward(), a copy or a scripted form"
            )
        if not self._has_sampled:
            cause = next(iter(self._failures.causes), "every call was paused")
            raise InvalidError(f'run "{self.name}" is empty: {cause}')

    def flush(self) -> None:
        """Catches up, and waits until the daemon has stored it all.

        It is an error if a new job has observed nothing, which a query would not tell the cause of.
        """
        self._store()
        if self._is_live and not self._schedule.first_step:
            self._require_samples()

    def _store(self) -> None:
        if self._run and self._is_live:
            if self._may_run_model():
                self._catch_up()
            self.run.flush()

    def store_or_warn(self) -> None:
        """For what the job must be able to do without a daemon."""
        try:
            self._store()
        except Error as error:
            warnings.warn(f"the run is not all stored: {error}", WatchWarning, stacklevel=3)

    def solve(self, **options: Any) -> Solution:
        """Flushes, and solves the run as `Run.solve` does."""
        if not (self._schedule.first_step or options.get("attempt")):
            self._require_samples()
        self._store()  # Catching up may begin another attempt.
        with self._failures.blame():
            return self.run.solve(**options)

    def close(self) -> None:
        """Flushes and detaches. It is an error if nothing could be observed."""
        if not self._is_live:
            return
        self._catch_up()
        self._is_closed = True
        self._finalizer.cancel()
        self._detach()
        with ExitStack() as stack:
            if self._termination:
                stack.callback(self._termination.remove)
            for run in filter(None, (*self._earlier_runs, self._run)):
                stack.callback(run.close)
        if not self._has_job_failed:  # The job's own error says more than ours would.
            self._require_samples()

    def _close_at_exit(self) -> None:
        self._has_job_failed = hasattr(sys, "last_value")  # set by an exception that none caught
        self._close_and_report()

    def _close_and_report(self) -> None:
        try:
            self.close()
        except Error as error:
            print(f"calibrant: {error}", file=sys.stderr)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._has_job_failed = kind is not None
        self.close()
