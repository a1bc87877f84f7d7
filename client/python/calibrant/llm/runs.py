"""What a run knows of a language model's layers, however it was observed."""

import re
from typing import Any, NamedTuple

from calibrant._stored import opened
from calibrant.client import Run
from calibrant.errors import NotFoundError

_ADAPTERS = re.compile(r"^base_model\.model\.|\.base_layer\b")


class Seen(NamedTuple):
    """A layer's entries in the run. Its input's has moments."""

    input: dict[str, Any]
    weight: dict[str, Any] | None
    output: dict[str, Any] | None


class Recorded(NamedTuple):
    name: str
    layers: dict[str, Seen]  # by the path of the layer's module
    tensors: dict[str, dict[str, Any]]


def read(run: Run | str, address: str | None, attempt: str | None = None) -> Recorded:
    with opened(run, address) as stored:
        stats = stored.query("stats", detail=True, to_solve=True, attempt=attempt)
    tensors = stats["tensors"]
    if graph := stats.get("graph"):
        products = [
            (
                op.get("attrs", {}).get("parameter", op["inputs"][1]),
                *op["inputs"][:2],
                *op["outputs"],
            )
            for op in graph["ops"]
            if op["op"] in ("Gemm", "MatMul")
        ]
    else:
        paths = [name.removesuffix(".weight") for name in tensors if name.endswith(".weight")]
        products = [(f"{p}.weight", f"{p}.input", f"{p}.weight", f"{p}.output") for p in paths]
    layers = {
        _ADAPTERS.sub("", parameter).removesuffix(".weight"): Seen(
            tensors[x], tensors.get(weight), tensors.get(y)
        )
        for parameter, x, weight, y in products
        if parameter.endswith(".weight") and tensors.get(x, {}).get("moments")
    }
    if not layers:
        raise NotFoundError(
            f'run "{stored.name}" has the inputs of no named layer; watch the model with '
            "calibrant.torch.watch, or run calibrant-llm calibrate"
        )
    return Recorded(stored.name, layers, tensors)
