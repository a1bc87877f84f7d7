"""llama.cpp's importance matrix, from the moments that a run has of each layer's input."""

import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from calibrant._native import Summary
from calibrant.client import Run
from calibrant.errors import NotFoundError
from calibrant.llm import runs, targets

Kind = gguf.MODEL_TENSOR
_PATH = re.compile(r"(.*?\.)([0-9]+)(\..*?)(?:(?<=\.experts)\.([0-9]+)(\..*))?")
# llama.cpp's converter may split a layer, and each part reads the same input.
_PARTS = {Kind.FFN_GATE_UP_EXP: [Kind.FFN_GATE_EXP, Kind.FFN_UP_EXP]}
_CHUNK = 512


def _names_of(pattern: str, block: str) -> set[str]:
    """All that a module may be called in a GGUF, whose architecture a run does not tell."""
    pattern = pattern.replace("language_model.", "")
    kinds = [k for k, known in gguf.TensorNameMap.block_mappings_cfg.items() if pattern in known]
    kinds += [part for kind in kinds for part in _PARTS.get(kind, ())]
    return {gguf.TENSOR_NAMES[kind].format(bid=block) + ".weight" for kind in kinds}


def _moments(recorded: runs.Recorded) -> dict[str, dict[int, Any]]:
    """By the GGUF's weight, and then by expert. None for one that saw nothing."""
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    # An expert that is a module of its own has only a weight if no token reached it.
    weights = (
        name.removesuffix(".weight") for name in recorded.tensors if name.endswith(".weight")
    )
    for path in {*recorded.layers, *(path for path in weights if ".experts." in path)}:
        seen = recorded.layers.get(path)
        if parts := _PATH.fullmatch(path):
            before, block, after, expert, rest = parts.groups("")
            for name in _names_of(f"{before}{{bid}}{after}{rest}", block):
                found[name][int(expert or 0)] = seen and Summary.from_dict(seen.input).moments
    return {name: experts for name, experts in found.items() if any(experts.values())}


def imatrix(
    run: Run | str,
    output: str | os.PathLike[str],
    *,
    address: str | None = None,
    attempt: str | None = None,
) -> list[str]:
    """Writes what `llama-quantize --imatrix` takes, and gives the names of its weights."""
    targets.require_new_file(path := Path(output))
    recorded = runs.read(run, address, attempt)
    if not (moments := _moments(recorded)):
        raise NotFoundError(
            f'llama.cpp knows no layer of run "{recorded.name}", such as '
            f'"{next(iter(recorded.layers))}"; it must be of a whole language model'
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".calibrant-") as folder:
        writer, n_tokens = gguf.GGUFWriter(draft := Path(folder, path.name), "imatrix"), 0
        for name, experts in sorted(moments.items()):
            unseen = {k: 0 * x for k, x in next(filter(None, experts.values())).items()}
            rows = [experts.get(i) or unseen for i in range(max(experts) + 1)]
            counts = np.array([[row["count"].max()] for row in rows], np.float32)
            sums = np.array([row["mean_square"] for row in rows], np.float32) * counts
            writer.add_tensor(f"{name}.in_sum2", sums)
            writer.add_tensor(f"{name}.counts", counts)
            n_tokens = max(n_tokens, int(counts.max()))
        writer.add_type("imatrix")
        writer.add_array("imatrix.datasets", [recorded.name])
        writer.add_uint32("imatrix.chunk_count", -(-n_tokens // _CHUNK))
        writer.add_uint32("imatrix.chunk_size", _CHUNK)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        draft.replace(path)
    return sorted(moments)
