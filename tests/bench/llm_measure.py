"""The KL divergence of a written language model from the float one, on its real runtime."""

import functools
import math
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import measure  # noqa: F401 (it finds tests/support)
import numpy as np
import torch
import transformers
from llm_models import TOKENS, Model

import llama  # isort: skip


class Likeness(NamedTuple):
    kl: float
    error: float  # the standard error of `kl`, over the rows
    top1: float


def load(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    # The peers' Transformers has another name for Pythia's output layer.
    getattr(config, "quantization_config", {}).get("ignore", []).append("lm_head")
    return transformers.AutoModelForCausalLM.from_pretrained(folder, config=config, dtype="float32")


@functools.lru_cache(1)
def _exact(model: Model) -> Any:
    return load(model.folder)


@torch.no_grad()
def _log_odds(loaded: Any, row: Any) -> torch.Tensor:
    return loaded(torch.tensor(row).long()[None]).logits[0].float().log_softmax(-1)


def _likeness(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Likeness:
    rows = [
        ((p.exp() * (p - q)).sum(-1).mean(), (p.argmax(-1) == q.argmax(-1)).float().mean())
        for p, q in pairs
    ]
    kl, top1 = np.array(rows, float).T
    return Likeness(kl.mean(), kl.std(ddof=1) / math.sqrt(len(kl)), top1.mean())


def of_checkpoint(model: Model, folder: Path) -> Likeness:
    """In Transformers, in float32."""
    loaded, rows = load(folder), model.rows()[1]
    # FP4 is unpacked to bfloat16, whatever the model's type.
    loaded.register_forward_pre_hook(lambda module, _: torch.nn.Module.float(module) and None)
    return _likeness((_log_odds(_exact(model), row), _log_odds(loaded, row)) for row in rows)


def text_of(model: Model, rows: list[list[int]], path: Path) -> Path:
    tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
    # A little more, in case the text splits into fewer tokens the second time.
    path.write_text(tokenizer.decode([i for row in rows for i in row] + rows[0][: TOKENS // 2]))
    return path


def of_gguf(model: Model, path: Path) -> Likeness:
    """In llama.cpp, which gives the second half of each row."""
    with tempfile.TemporaryDirectory() as scratch:
        text = text_of(model, model.rows()[1], Path(scratch, "text"))
        rows, logs = llama.predictions(path, text, TOKENS, Path(scratch, "logits"))
    exact = (_log_odds(_exact(model), row)[TOKENS // 2 : -1] for row in rows)
    return _likeness(zip(exact, map(torch.from_numpy, logs), strict=True))
