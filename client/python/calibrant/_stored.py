"""A run that a caller gives as a handle or by name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from calibrant._native import Summary
from calibrant.client import Run, connect
from calibrant.solver import Graph


@contextmanager
def opened(run: Run | str, address: str | None, ranks: int = 0) -> Iterator[Run]:
    if isinstance(run, Run):
        yield run
    else:
        with connect(address) as client:
            yield client.run(run, ranks=ranks)


def write_run(
    run: Run | str,
    address: str | None,
    graph: Graph,
    target: Any,
    summaries: Mapping[str, Summary],
    weights: Mapping[str, Summary],
) -> None:
    """A run that is given by name gets a new attempt, which hides what it held."""
    with opened(run, address, ranks=1) as stored:
        stored.set_graph(graph, target)
        for name, summary in summaries.items():
            stored.add(name, summary)
        for name, summary in weights.items():
            stored.add(name, summary, weight=True)
        stored.flush()
