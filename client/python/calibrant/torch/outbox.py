"""What a watcher sends to its run: the graph, and each summary once its device has finished it."""

import threading
import time
from collections import deque

from calibrant._native import Summary
from calibrant.client import Client, Run
from calibrant.errors import Error, UnavailableError
from calibrant.solver import Graph
from calibrant.torch.reduce import Reduction


class Outbox:
    """Without a graph, it removes that of an earlier job."""

    def __init__(self, client: Client, run: Run, graph: Graph | None) -> None:
        self.run, self._client, self._graph = run, client, graph
        self._pending: deque[tuple[str, Reduction, int, bool]] = deque()
        self._graph_lock = threading.Lock()
        # Each rank sends a graph, but one is enough to remove it.
        self._is_graph_sent = graph is None and run.rank > 0
        self._is_closed = False
        threading.Thread(target=self._offer_graph, daemon=True).start()

    def send_graph(self) -> None:
        with self._graph_lock:
            if not self._is_graph_sent:
                self._client.call("graph", run=self.run.name, graph=self._graph or False)
                self._is_graph_sent = True

    def _offer_graph(self) -> None:
        """From a thread, since the job must not wait for a daemon that is away."""
        while not self._is_graph_sent and not self._is_closed:
            try:
                self.send_graph()
            except UnavailableError:
                time.sleep(1)
            except Error:
                return  # The next flush meets the same error, and raises it.

    def put(self, name: str, started: Summary | Reduction, step: int, weight: bool) -> None:
        if isinstance(started, Summary):
            self.run.add(name, started, step, weight=weight)
        else:
            self._pending.append((name, started, step, weight))

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending)

    def drain(self, wait: bool) -> None:
        while self._pending and (wait or self._pending[0][1].is_ready()):
            name, reduction, step, weight = self._pending.popleft()
            self.run.add(name, reduction.wait(), step, weight=weight)

    def flush(self) -> None:
        self.send_graph()
        self.run.flush()

    def close(self) -> None:
        self._is_closed = True
        with self.run:
            self.send_graph()
