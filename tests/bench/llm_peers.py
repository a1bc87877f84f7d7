"""The peers' versions of a language model. Each is made and measured once, in the user's cache."""

import json
import resource
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import llm_measure
import quantizers
import transformers
from llm_measure import Likeness, llama
from llm_models import TOKENS, Model

CACHE = quantizers.CACHE / "llm-peers"


class Result(NamedTuple):
    likeness: Likeness
    seconds: float
    mib: float | None = None


def settings(model: Model) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each peer's tool and options, by its name in the tables."""
    int4 = {"scheme": "W4A16", "group_size": model.group}
    fp8, nvfp4 = {"scheme": "FP8_DYNAMIC"}, {"scheme": "NVFP4"}
    searched = {"gptq": True, "observer": "imatrix_mse"}
    return {
        "GPTQ": ("llmcompressor", int4 | {"gptq": True}),
        "GPTQ, searched, asymmetric": ("llmcompressor", int4 | searched | {"symmetric": False}),
        "FP8, nearest": ("llmcompressor", fp8 | {"gptq": False}),
        "FP8, GPTQ": ("llmcompressor", fp8 | {"gptq": True}),
        "NVFP4, GPTQ": ("llmcompressor", nvfp4 | {"gptq": True}),
        "NVFP4, GPTQ, searched": ("llmcompressor", nvfp4 | searched),
        "auto-round": ("auto_round", {"group_size": model.group}),
    }


def _kept(note: Path, find: Callable[[], Any]) -> Any:
    if not note.exists():
        note.write_text(json.dumps(find()))
    return json.loads(note.read_text())


def _folder(model: Model) -> Path:
    (folder := CACHE / model.name).mkdir(parents=True, exist_ok=True)
    return folder


def checkpoint(model: Model, peer: str) -> Result:
    tool, options = settings(model)[peer]
    folder = _folder(model) / f"{peer} {quantizers.LLM_VERSIONS[tool]}"

    def make() -> quantizers.Cost:
        shutil.rmtree(folder, ignore_errors=True)
        fit, _ = model.rows()
        return quantizers.quantize(tool, model.folder, folder, fit, dtype=model.dtype, **options)

    seconds, mib, _ = _kept(folder / "cost.json", make)
    likeness = _kept(folder / "likeness.json", lambda: llm_measure.of_checkpoint(model, folder))
    return Result(Likeness(*likeness), seconds, mib)


def float_gguf(model: Model) -> Path:
    if not (path := _folder(model) / "float.gguf").exists():
        tokenizer = transformers.AutoTokenizer.from_pretrained(model.folder)
        loaded = llm_measure.load(model.folder)
        llama.write_float(loaded, tokenizer, path.with_suffix(".part"), model.splitter).rename(path)
    return path


def _seconds_of(*command: Any) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    llama.run(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def gguf(model: Model, kind: str) -> Result:
    """`llama-quantize` with its own importance matrix, and our type for each tensor."""
    folder, source = _folder(model), float_gguf(model)
    matrix, path = folder / "imatrix.gguf", folder / f"{kind}.gguf"
    text = llm_measure.text_of(model, model.rows()[0], folder / "text")
    observe = "-m", source, "-f", text, "-o", matrix, "-c", TOKENS, "-t", 1, "--no-ppl"
    tables = "--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"
    write = "--imatrix", matrix, "--pure", *tables, source, path, kind, 1
    seconds = _kept(folder / "imatrix.json", lambda: _seconds_of("imatrix", *observe))
    seconds += _kept(folder / f"{kind} cost.json", lambda: _seconds_of("quantize", *write))
    likeness = _kept(folder / f"{kind} likeness.json", lambda: llm_measure.of_gguf(model, path))
    return Result(Likeness(*likeness), seconds)
