"""Summaries of a model's activations on data."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from calibrant import Error, Run, Summary, solve
from calibrant.onnx.fold import load
from calibrant.onnx.graph import OTHER, Graph, activations_of, describe, dtype_of
from calibrant.onnx.model import Model, Source
from calibrant.onnx.runs import write_run
from calibrant.onnx.session import Data, Providers, Session, each_batch

Summaries = dict[str, Summary]


def needed_activations(graph: Graph, weights: Summaries, options: dict[str, Any]) -> list[str]:
    """Those that the solve could give a type. The rest need not be held, and may be fused away.

    Data can only send tensors to float, so a trial with harmless ranges quantizes the most.
    """
    names = activations_of(graph)
    if any("range_of" in override for override in options.get("overrides") or ()):
        return names
    try:
        trial = solve(graph, dict.fromkeys(names, (-1, 1)), weights, **options | {"floor_db": 0})
    except Error:  # The made-up ranges may be at fault; if not, the real solve says so too.
        return names
    typed = {name for name, e in trial["tensors"].items() if e["scheme"] and not e.get("fused")}
    typed.update(use["tensor"] for use in trial["uses"])
    return [name for name in names if name in typed or "dtype" not in graph["tensors"][name]]


def observe(
    model: Model,
    graph: Graph,
    names: Iterable[str],
    data: Data,
    progress: bool | None,
    providers: Providers,
) -> Summaries:
    """Holds one batch's tensors at a time, and fills in the dtypes that `graph` lacks."""
    summaries = {name: Summary() for name in names}
    session = Session(model, summaries, providers)
    for batch in each_batch(data, "Calibrating", progress):
        values = session.run(batch)
        while values:
            name, array = values.popitem()
            tensor = graph["tensors"][name]
            if "dtype" not in tensor:
                tensor["dtype"] = dtype_of(array) if isinstance(array, np.ndarray) else OTHER
            if tensor["dtype"] != OTHER:
                summaries[name].add(array)
    return {name: summary for name, summary in summaries.items() if summary.batches}


def calibrate(
    model: Source,
    data: Data,
    *,
    run: Run | str | None = None,
    address: str | None = None,
    progress: bool | None = None,
    providers: Providers = None,
) -> Summaries:
    """Summarizes every float activation, so that any target can be solved without the data.

    A `run` gets the summaries too, with the graph and weights. One given by name is replaced.
    """
    loaded = load(model)
    graph = describe(loaded)
    summaries = observe(loaded, graph, activations_of(graph), data, progress, providers)
    if run is not None:
        write_run(run, address, loaded, graph, summaries)
    return summaries
