"""Language models beside llm-compressor, auto-round and llama-quantize.

Usage: llm_bench.py [MODEL or PART...], where the parts are int4, floats, gguf, budget and block
"""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import llm_measure
import llm_peers
import quantizers
import torch
import transformers
from goals import Goal
from llm_models import MODELS, TOKENS, Model
from llm_peers import Result
from measure import processor

GGUF_TYPES = "q4_0", "iq4_nl", "q5_0", "q8_0"
BLOCK_TOKENS = 2048


@functools.cache
def ours(model: Model, target: str, only: str = "", **options: Any) -> Result:
    """`only` is a format that takes the place of the target's own."""
    fit, test = model.rows()
    is_gguf = target in GGUF_TYPES
    options |= {"gguf": llm_peers.float_gguf(model)} if is_gguf else {}
    table = {"base": target, "formats": [only]} if only else target
    options |= {"dtype": model.dtype, "target": table, "held_out": test[:2]}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "out")
        cost = quantizers.quantize("calibrant_llm", model.folder, path, fit, **options)
        likeness = (llm_measure.of_gguf if is_gguf else llm_measure.of_checkpoint)(model, path)
    result = Result(likeness, cost.seconds, cost.mib)
    mix = ", mixed" * ("bits_per_weight" in options)
    return show(model, f"calibrant, {only or target}{mix}, {cost.said['bits']:.2f} bits", result)


def show(model: Model, name: str, result: Result) -> Result:
    (kl, error, top1), mib = result.likeness, f"{result.mib:,.0f}" if result.mib else ""
    cells = model.name, name, f"{kl:.4f} ± {error:.4f}", f"{top1:.1%}", f"{result.seconds:.0f}", mib
    print("|", " | ".join(cells), "|", flush=True)
    return result


def peers(model: Model, *prefixes: str) -> dict[str, Result]:
    names = [name for name in llm_peers.settings(model) if name.startswith(prefixes)]
    return {name: show(model, name, llm_peers.checkpoint(model, name)) for name in names}


def beside(goal: Goal, case: str, own: Result, *others: Result) -> None:
    goal.record("Python", case, min(other.likeness.kl for other in others) / own.likeness.kl)


def int4(model: Model) -> None:
    own, others = ours(model, "w4a16"), peers(model, "GPTQ", "auto-round")
    beside(Goal.KL_GPTQ, model.name, own, others["GPTQ"])
    beside(Goal.KL_TUNED, model.name, own, *others.values())
    for goal, peer in (Goal.LLM_TIME_GPTQ, "GPTQ"), (Goal.LLM_TIME_TUNED, "auto-round"):
        goal.record("Python", model.name, others[peer].seconds / own.seconds)


def floats(model: Model) -> None:
    for target in "fp8", "nvfp4":
        own, others = ours(model, target), peers(model, target.upper())
        beside(Goal.KL_FLOATS, f"{model.name}, {target}", own, *others.values())


def gguf(model: Model) -> None:
    for kind in GGUF_TYPES[:3]:
        own = ours(model, kind)
        other = show(model, f"llama-quantize, {kind}", llm_peers.gguf(model, kind))
        beside(Goal.KL_GGUF, f"{model.name}, {kind}", own, other)


def budget(model: Model) -> None:
    """Beside the single formats that have both smaller and larger ones to mix with."""
    int4_bits = 4 + getattr(torch, model.dtype).itemsize * 8 / 32
    for target, alone, bits in (
        ("q5_0", ours(model, "q5_0"), 5.5),
        ("w4a16", ours(model, "w4a16", "int4-32"), int4_bits),
    ):
        mixed = ours(model, target, bits_per_weight=bits)
        beside(Goal.KL_MIXED, f"{model.name}, {target}", mixed, alone)


def block() -> None:
    """One block with the shapes of Llama 3 8B, and random weights."""
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=1, **sizes)
    rows = torch.randint(256, (BLOCK_TOKENS // TOKENS + 1, TOKENS)).tolist()
    options = {"dtype": "bfloat16", "tokenizer": False, "held_out": rows[:1]}
    with tempfile.TemporaryDirectory() as scratch:
        source, output = Path(scratch, "float"), Path(scratch, "out")
        transformers.AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(
            source
        )
        cost = quantizers.quantize("calibrant_llm", source, output, rows[1:], **options)
    print(
        f"\nAn 8B model's block, {BLOCK_TOKENS} tokens: {cost.seconds:.0f} s, {cost.mib:,.0f} MiB"
    )


def main(*words: str) -> None:
    parts = [part for part in (int4, floats, gguf, budget, block) if part.__name__ in words]
    models = [model for model in MODELS if model.name in words]
    if len(parts) + len(models) < len(words):
        sys.exit(f"{__doc__}The models are {', '.join(model.name for model in MODELS)}.")
    print(f"\nLanguage models (one core of {processor()})\n")
    print("| Model | Quantizer | KL | Top-1 | CPU s | MiB |\n|---|---|---|---|---|---|")
    for model in models or MODELS:
        for part in parts or (int4, floats, gguf, budget):
            if part is not block:
                part(model)
    if block in parts or not words:
        block()


if __name__ == "__main__":
    main(*sys.argv[1:])
