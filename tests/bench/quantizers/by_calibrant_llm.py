"""calibrant, on a language model's folder and rows of token ids."""

from pathlib import Path
from typing import Any

import transformers
from calibrant.llm import quantize as write


def quantize(model: Path, output: Path, rows: Any, dtype: str, **options: Any) -> dict[str, Any]:
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    solution = write(loaded, output, rows, **options)
    return {"bits": solution["predicted"]["bits_per_weight"], "measured": solution["measured"]}
