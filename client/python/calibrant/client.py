"""Clients of the daemon, and the runs that they write."""

import os
import sys
from array import array as packed
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal, NamedTuple, Self
from weakref import WeakSet

from calibrant import _arrays, _local, _native, _writers
from calibrant._native import Summary
from calibrant.errors import Error, NotFoundError
from calibrant.solver import Graph, Solution, SummaryLike

Steps = tuple[int | None, int | None]
Target = str | Mapping[str, Any]

_FROM_LAUNCHER = -1
_SOLVES = "solve", "explain", "save"


class Progress(NamedTuple):
    """Counts of observations. What is neither stored nor refused is still unsent."""

    queued: int
    stored: int
    refused: int


class Client:
    """Any thread may use a client and its runs, and so may a forked child."""

    def __init__(self, address: str, handle: _native.Client, is_local: bool) -> None:
        self.address = address
        self.is_local = is_local
        self._handle = handle
        self._runs: WeakSet[Run] = WeakSet()
        self._dropped: deque[Run] = deque()  # by the job, with something to send or to tell

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method of the protocol, and waits for its answer.

        A method that reads a run's statistics first flushes this process's writers to that run.
        """
        if _native.reads_statistics(method):
            _writers.flush(self.address, params.get("run"))
        return self._handle.call(method, params)

    def run(
        self,
        name: str | None = None,
        *,
        attempt: str | None = None,
        rank: int = 0,
        ranks: int | Literal["launcher"] = 0,
    ) -> "Run":
        """Opens a run, or without a name a new one. The ranks of a job share an `attempt`.

        `ranks="launcher"` starts an attempt with the ranks of torchrun, Slurm or MPI, and `ranks=1`
        starts one alone.
        """
        if attempt is None and not ranks:
            self._send_earlier(name)
        self._close_dropped()
        n_ranks = _FROM_LAUNCHER if ranks == "launcher" else ranks
        run = Run(self, _native.Run(self._handle, name, attempt, rank, n_ranks))
        self._runs.add(run)
        _writers.register(run, self.address, run.name)
        return run

    def _send_earlier(self, name: str | None) -> None:
        """The daemon takes a writer for a fellow of all whose steps come after it was opened."""
        for run in _writers.of(self.address, name):
            if isinstance(run, Run) and not (run.progress.refused or run._handle.is_stored()):
                with suppress(Error):  # That handle tells of it.
                    run.check()
                    run.flush()

    def _close_dropped(self) -> None:
        with suppress(IndexError):  # Another thread may be at it too.
            for _ in range(len(self._dropped)):
                run = self._dropped.popleft()
                if run._handle.is_stored():
                    run.close()
                else:
                    self._dropped.append(run)

    def runs(self) -> list[dict[str, Any]]:
        """Describes the daemon's runs."""
        return list(self.call("runs")["runs"])

    def close(self) -> None:
        """Closes every run of this client, and raises if one could not store all it had."""
        with ExitStack() as stack:
            while self._runs:
                stack.callback(self._runs.pop().close)
            self._dropped.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Run:
    """A named set of summaries. Observing never waits for the network; queries flush first."""

    def __init__(self, client: Client, handle: _native.Run) -> None:
        self.client = client
        self.name, self.rank = handle.identity()
        self._handle = handle
        self._is_closed = self._has_closed_badly = False
        self._recent_names: deque[tuple[list[str], bool, bytes]] = deque(maxlen=8)

    def observe(
        self,
        name: str,
        array: Any,
        step: int | None = None,
        *,
        axis: int | None = None,
        histogram: bool = True,
        weight: bool = False,
        block_axis: int | None = None,
        block_size: int = 0,
        moments_axis: int | None = None,
        pair_axes: Sequence[int] | None = None,
        keep: Any = None,
        whole_shape: Sequence[int] | None = None,
        offset: Sequence[int] | None = None,
    ) -> None:
        """Summarizes an array as `Summary.add` does, and queues the summary."""
        tensor = self._handle.tensor(name, weight)
        options = axis, histogram, block_axis, block_size, keep, whole_shape, offset
        self._handle.observe(tensor, array, step, *options, moments_axis, pair_axes)

    def add(
        self, name: str, summary: SummaryLike, step: int | None = None, *, weight: bool = False
    ) -> None:
        """Queues a copy of a summary, or a bare `(min, max)`."""
        self._handle.add(self._handle.tensor(name, weight), summary, step)

    def add_ranges(
        self, names: Iterable[str], ranges: Any, step: int | None = None, *, weight: bool = False
    ) -> None:
        """Queues a row of `ranges`, its min and max, for each name: all of them or none."""
        if isinstance(names, str):
            raise TypeError("names is one string; give a list of them")
        listed = names if isinstance(names, list) else list(names)
        values = _arrays.pairs(ranges, len(listed))
        self._handle.add_ranges(self._ids_of(listed, weight), values, step)

    def _ids_of(self, names: list[str], weight: bool) -> bytes:
        # A job gives the same names at each step, and comparing is far quicker than looking up.
        for known, were_weights, ids in tuple(self._recent_names):
            if were_weights == weight and known == names:
                return ids
        ids = packed("I", [self._handle.tensor(name, weight) for name in names]).tobytes()
        self._recent_names.appendleft((names.copy(), weight, ids))
        return ids

    def set_graph(
        self, graph: Graph | None, target: Target | None = None, *, wait: bool = True
    ) -> None:
        """Stores the attempt's graph, or none, and the target that its solves default to.

        Without `wait` it is only queued, and a refusal fails the next flush.
        """
        self._handle.put_graph(False if graph is None else graph, target, wait)

    def check(self) -> None:
        """Tries the daemon once, and raises unless it would take this run's batches."""
        self._handle.check()

    @property
    def attempt(self) -> str | None:
        """The attempt that this handle reads. None for a reader, or until the daemon tells it."""
        return self._handle.attempt(False)

    def attempts(self) -> list[dict[str, Any]]:
        """Describes the run's attempts, the current one first."""
        _writers.flush(self.client.address, self.name)
        return list(self.query("attempts")["attempts"])

    def query(self, method: str, /, **params: Any) -> Any:
        """Calls a method that takes this run, on the handle's own attempt or on `attempt`."""
        given = params.get("attempt") or (params.get("options") or {}).get("attempt")
        if _native.reads_statistics(method) and not given:
            _writers.flush(self.client.address, self.name)
            if method in _SOLVES and not self._is_closed:
                self._handle.finish()
            params["attempt"] = self._handle.attempt(True)
            if self._has_closed_badly and not params["attempt"]:
                raise NotFoundError(
                    f'nothing of this handle had been stored in run "{self.name}" when it closed; '
                    "name an attempt, or open the run again"
                )
        return self.client.call(method, run=self.name, **params)

    def stats(
        self,
        steps: Steps | None = None,
        tensors: Iterable[str] | None = None,
        detail: bool = False,
        *,
        attempt: str | None = None,
    ) -> dict[str, Any]:
        """The answer of `stats`: `steps`, and a dict for each of `tensors`."""
        names = None if tensors is None else list(tensors)
        return dict(self.query("stats", steps=steps, tensors=names, detail=detail, attempt=attempt))

    def summaries(
        self,
        steps: Steps | None = None,
        tensors: Iterable[str] | None = None,
        *,
        attempt: str | None = None,
    ) -> dict[str, Summary]:
        """Each tensor's summary over all steps, or over `steps`."""
        entries = self.stats(steps, tensors, detail=True, attempt=attempt)["tensors"]
        return {
            name: Summary.from_dict(entry) if entry["batches"] or "gain" in entry else Summary()
            for name, entry in entries.items()
        }

    def solve(self, **options: Any) -> Solution:
        """Solves the run's recent steps, or `steps`, with options such as `target` and `method`.

        For the formats "mlir" and "dot" it gives their text.
        """
        solution: Solution = self.query("solve", **options)
        return solution

    def explain(self, tensor: str, **options: Any) -> dict[str, Any]:
        """A tensor's entry in the solution, with the sentences of its `explanation`."""
        return dict(self.query("explain", tensor=tensor, **options))

    @property
    def progress(self) -> Progress:
        return Progress(*self._handle.progress())

    def flush(self) -> None:
        """Waits until all that is queued is durable."""
        self._handle.flush()

    def close(self) -> None:
        """Flushes. An error says how many observations were not stored, and where they wait."""
        self.client._runs.discard(self)
        _writers.forget(self)
        self._is_closed = True
        try:
            self._handle.close()
        except BaseException:
            self._has_closed_badly = True
            raise

    def __del__(self) -> None:
        """A handle that stayed connected would make a rerun in this process pass for its fellow."""
        if self._is_closed or sys.is_finalizing():
            return
        if self._handle.is_stored():
            self.close()
        else:
            self.client._dropped.append(self)
            self.client._runs.add(self)
            _writers.register(self, self.client.address, self.name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str | None = None,
    *,
    timeout_s: float | None = None,
    answer_timeout_s: float = 600,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    tls: Literal["auto", "on", "off"] | None = None,
) -> Client:
    """A client of the daemon at `address` or CALIBRANT_ADDR, or else of a local one.

    The local daemon is started if need be. `timeout_s` is how long a call that waits bears an
    unreachable daemon: by default 10 s, and 120 s for flushing a run that it has answered before.
    The last four stand in for CALIBRANT_TOKEN and the variables like it.
    """
    given = address or os.environ.get("CALIBRANT_ADDR")
    has_token = (
        token or token_file or any(map(os.getenv, ("CALIBRANT_TOKEN", "CALIBRANT_TOKEN_FILE")))
    )
    address, is_by_hand = (given, False) if given else _local.start_or_join(bool(has_token))
    # The shell's certificates are then meant for another daemon.
    if is_by_hand and not (tls or tls_ca or os.environ.get("CALIBRANT_TLS")):
        tls = "off"
    wait_ms, answer_ms = (
        0 if seconds is None else round(1000 * seconds) or 1
        for seconds in (timeout_s, answer_timeout_s)
    )
    token_path, ca_path = (path and os.fspath(path) for path in (token_file, tls_ca))
    handle = _native.Client(address, wait_ms, answer_ms, token, token_path, ca_path, tls)
    return Client(address, handle, is_local=not given)
