"""Summaries of a model's activations on data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant import Run, Summary, needs
from calibrant.onnx.fold import load
from calibrant.onnx.graph import OTHER, Graph, describe, dtype_of
from calibrant.onnx.model import Model, Source
from calibrant.onnx.runs import write_run
from calibrant.onnx.session import Data, Providers, Session, each_batch
from calibrant.solver import Needs

Summaries = dict[str, Summary]
DEFAULT_TARGET = "onnxruntime"


def summarize_weights(model: Model, graph: Graph, wanted: Needs) -> Summaries:
    weights = {}
    for name, options in wanted["weights"].items():
        if graph["tensors"][name].get("weight"):
            weights[name] = Summary(**options)
            weights[name].add(model.constants[name])
    return weights


def observe(
    model: Model,
    graph: Graph,
    wanted: Needs,
    data: Data,
    progress: bool | None,
    providers: Providers,
) -> Summaries:
    """Holds one batch's tensors at a time, and fills in the dtypes that `graph` lacks."""
    untyped = {name: {} for name, tensor in graph["tensors"].items() if "dtype" not in tensor}
    summaries = {n: Summary(**options) for n, options in (untyped | wanted["activations"]).items()}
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
    target: str | Mapping[str, Any] = DEFAULT_TARGET,
    progress: bool | None = None,
    providers: Providers = None,
) -> Summaries:
    """Summarizes every float activation, so that any target can be solved without the data.

    A `run` gets the summaries too, with the graph and weights, and remembers `target`. One given by
    name gets a new attempt.
    """
    loaded = load(model)
    graph = describe(loaded)
    wanted = needs(graph, target=target, any_target=True)
    summaries = observe(loaded, graph, wanted, data, progress, providers)
    if run is not None:
        write_run(run, address, graph, target, summaries, summarize_weights(loaded, graph, wanted))
    return summaries
