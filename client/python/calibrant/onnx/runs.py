"""A model's statistics in a daemon's run."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from calibrant import Run, Summary, connect
from calibrant.onnx.graph import Graph, activations_of
from calibrant.onnx.matching import match_tensors, weights_differ
from calibrant.onnx.model import Model


@contextmanager
def _opened(run: Run | str, address: str | None, ranks: int = 0) -> Iterator[Run]:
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
    with _opened(run, address, ranks=1) as stored:
        stored.set_graph(graph, target)
        for name, summary in summaries.items():
            stored.add(name, summary)
        for name, summary in weights.items():
            stored.add(name, summary, weight=True)
        stored.flush()


def read_run(
    run: Run | str, address: str | None, model: Model, graph: Graph, steps: Any
) -> tuple[dict[str, Summary], Any, Any]:
    """The run's activations under the graph's names, their steps and the run's target, if it has
    one. The graph gains the run's overrides."""
    with _opened(run, address) as stored:
        stats = stored.query("stats", steps=steps, detail=True, to_solve=True)
    entries = {name: entry for name, entry in stats["tensors"].items() if not entry["weight"]}
    if recorded := stats.get("graph"):
        names = match_tensors(graph, recorded, set(entries))
        graph["overrides"] = recorded.get("overrides")
        if weight := weights_differ(model, graph, recorded, stats["tensors"]):
            warnings.warn(
                f'weight "{weight}" is far from that of run "{stored.name}", so the run\'s ranges '
                "may not fit. Is this the checkpoint that the run ended with?",
                stacklevel=3,
            )
    else:
        names = {name: name for name in activations_of(graph) if name in entries}
    summaries = {new: Summary.from_dict(entries[old]) for new, old in names.items()}
    return summaries, stats["steps"], stats.get("target")
