"""llm-compressor, on a language model's folder and rows of token ids."""

from pathlib import Path
from typing import Any

import datasets
import transformers
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier


def quantize(
    model: Path, output: Path, rows: Any, dtype: str, scheme: str, gptq: bool, **weights: Any
) -> None:
    """`weights` changes the scheme's arguments for them."""
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=dtype)
    group = preset_name_to_scheme(scheme, ["Linear"]).model_dump()
    group["weights"] |= weights
    if weights.get("symmetric") is False:
        group["weights"]["zp_dtype"] = None
    head = loaded.get_output_embeddings()
    ignore = [name for name, module in loaded.named_modules() if module is head]
    modifier = GPTQModifier if gptq else QuantizationModifier
    oneshot(
        model=loaded,
        processor=transformers.AutoTokenizer.from_pretrained(model),
        dataset=datasets.Dataset.from_dict(
            {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
        ),
        recipe=modifier(config_groups={"group_0": group}, ignore=ignore),
        num_calibration_samples=len(rows),
        max_seq_length=len(rows[0]),
    )
    loaded.save_pretrained(output, save_compressed=True)
