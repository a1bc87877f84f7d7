"""auto-round at its defaults, on a language model's folder and rows of token ids."""

from pathlib import Path
from typing import Any

import torch
import transformers
from auto_round import AutoRound


def quantize(model: Path, output: Path, rows: Any, dtype: str, **options: Any) -> None:
    """Saves the rounded weights as floats."""
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    rounded, _ = AutoRound(
        loaded,
        transformers.AutoTokenizer.from_pretrained(model),
        scheme="W4A16",
        dataset=[torch.tensor([row]) for row in rows],
        nsamples=len(rows),
        seqlen=len(rows[0]),
        amp=dtype != "float32",
        device_map="cpu",
        enable_torch_compile=False,
        **options,
    ).quantize()
    rounded.save_pretrained(output)
