"""`quantize` and `calibrate`: describe, survey, solve, round a block at a time, and write."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from torch import Tensor
from tqdm.auto import tqdm

import calibrant
from calibrant._native import Summary
from calibrant._stored import write_run
from calibrant.client import Run, Target
from calibrant.errors import InvalidError, UnsolvableError
from calibrant.llm import batches, checkpoint, graph, recorded, runs, targets
from calibrant.llm.checkpoint import Checkpoint
from calibrant.llm.draft import Draft, drafting
from calibrant.llm.fit import Fit
from calibrant.llm.gguf_file import GgufFile
from calibrant.llm.gpt2 import as_opt
from calibrant.llm.layers import as_served
from calibrant.llm.model import Model, Stream
from calibrant.llm.report import compare, describe_result
from calibrant.llm.sums import rough_products
from calibrant.llm.survey import Survey
from calibrant.llm.text import load_tokenizer
from calibrant.solver import Solution, needs, solve

Writer = Checkpoint | GgufFile
Item = TypeVar("Item")

# What `calibrate` asks for, so that its run serves every target and budget.
_EVERYTHING: tuple[dict[str, Any], ...] = (
    {"target": "nvfp4", "kv_cache": True},
    {"target": "w4a16", "bits_per_weight": 8},
)


def _progress(items: Sequence[Item], work: str, unit: str, shown: bool) -> Iterable[Item]:
    """A bar on a terminal, and in a log a line now and then."""
    return tqdm(
        items, work, unit=unit, disable=not shown, mininterval=0.1 if sys.stderr.isatty() else 30
    )


def _identity(model: Model, rows: list[Tensor], *settings: Any) -> str:
    digest = hashlib.sha256(repr((calibrant.__version__, settings)).encode())
    digest.update(model.module.config.to_json_string().encode())
    for row in rows:
        digest.update(row.numpy().tobytes() + b"|")
    for name, values in model.module.state_dict().items():
        sums = values.sum(-1, dtype=torch.float32).cpu()
        if sums.isnan().any():
            raise InvalidError(f'the weight "{name}" is not finite')
        digest.update(sums.numpy().tobytes())
    return digest.hexdigest()


def _require_all_or_none(names: list[str], solution: Solution) -> None:
    """Of tensors that a file can only hold in one form."""
    entries = solution["tensors"]
    floats = [name for name in names if not entries[name]["scheme"]]
    if floats and (other := next((name for name in names if entries[name]["scheme"]), None)):
        raise InvalidError(
            f'"{floats[0]}" would stay in float and "{other}" would not, but the file has one form '
            f"for {len(names)} such tensors; let the overrides match all of them, or none"
        )


@contextmanager
def _swapped(tables: Mapping[Tensor, Tensor]) -> Iterator[None]:
    originals = {parameter: parameter.data for parameter in tables}
    try:
        for parameter, values in tables.items():
            parameter.data = values
        yield
    finally:
        for parameter, values in originals.items():
            parameter.data = values


class _Job:
    def __init__(
        self, model: Model, writer: Writer, draft: Draft, options: dict[str, Any], shown: bool
    ) -> None:
        self._model, self._writer, self._draft = model, writer, draft
        self._options, self._is_shown = options, shown
        self._graph = graph.describe(model, writer.ties)
        self._needs = needs(self._graph, **options)

    def _solve(self, summaries: dict[str, Summary]) -> Solution:
        solution: Solution | None = self._draft.solution
        if not solution:
            graph.fill_in_experts(self._model, summaries)
            weights = graph.summarize_weights(self._model, self._needs)
            solution = solve(self._graph, summaries, weights, **self._options)
        entries = [solution["tensors"][layer.name] for layer in self._model.layers]
        if not any(entry["scheme"] for entry in entries):
            raise UnsolvableError(f"no layer can be quantized: {entries[0].get('reason')}")
        for tie in self._writer.ties:
            _require_all_or_none([layer.name for layer in tie], solution)
        _require_all_or_none([name for b in self._model.blocks for name in b.caches], solution)
        self._writer.take(solution)
        return solution

    def _blocks_left(self) -> Iterable[int]:
        done, n = self._draft.n_blocks, len(self._model.blocks)
        work = f"Rounding, after {done} blocks done before" if done else "Rounding"
        return _progress(range(done, n), work, "block", self._is_shown)

    def from_run(self, run: runs.Recorded) -> Solution:
        summaries = recorded.summaries_of(self._model, run)
        solution = self._solve(summaries)
        for block in map(self._model.blocks.__getitem__, self._blocks_left()):
            packed = self._writer.pack(block, recorded.round_block(block, summaries, solution))
            self._draft.add_block(solution, packed, {})
        return solution

    def _streams(self, all_ids: list[Tensor]) -> tuple[list[Stream], list[Stream]]:
        streams = [self._model.begin(ids) for ids in all_ids]
        with _swapped(self._writer.tables):
            streams += [self._model.begin(ids) for ids in all_ids]
        if self._draft.n_blocks:
            saved = self._draft.streams()
            streams = [s._replace(hidden=saved[str(i)]) for i, s in enumerate(streams)]
        return streams[: len(all_ids)], streams[len(all_ids) :]

    def from_text(self, fitted: list[Tensor], held_out: list[Tensor]) -> Solution:
        model, writer = self._model, self._writer
        survey = Survey(model, self._needs)
        with rough_products():  # It only estimates.
            survey.run(_progress(fitted, "Surveying", "batch", self._is_shown))
        solution = self._solve(survey.summaries)
        exact, rounded = self._streams(fitted + held_out)
        fit = Fit(model, survey, solution, writer.round_activation, exact, rounded)
        for i in self._blocks_left():
            packed = writer.pack(model.blocks[i], fit.block(i))
            streams = {str(n): stream.hidden for n, stream in enumerate(exact + rounded)}
            self._draft.add_block(solution, packed, streams)

        def logits() -> Iterator[tuple[Tensor, Tensor]]:
            for n, ids in enumerate(held_out, len(fitted)):
                with _swapped(writer.tables):
                    found = model.finish(ids, rounded[n])
                yield model.finish(ids, exact[n]), found

        if not math.isfinite((measured := compare(logits()))["kl"]):
            raise UnsolvableError(f"the rounded model overflows {model.dtype}; load it in bfloat16")
        return solution | {"measured": measured}


def choose_target(output: Path, target: Target | None, source: Path | None) -> Target:
    """Raises unless the output can be written for it."""
    path = output.resolve()
    target = target or ("iq4_nl" if source or path.suffix == ".gguf" else "w4a16")
    known = ", ".join(targets.CHECKPOINT + targets.GGUF)
    if (name := targets.base_of(target)) in targets.CHECKPOINT:
        if source or path.suffix == ".gguf":
            raise InvalidError(f"{name} is no target for a GGUF; use {', '.join(targets.GGUF)}")
        checkpoint.require_room(path)
    elif name not in targets.GGUF:
        raise InvalidError(f'"{name}" is no target for language models; use {known}')
    elif not source:
        raise InvalidError(
            f"{name} needs the model's float GGUF as gguf= or --gguf; llama.cpp's "
            "convert_hf_to_gguf.py makes one"
        )
    elif not source.is_file():
        raise InvalidError(f"there is no file {source}")
    else:
        targets.require_new_file(path)
    return target


def _embedding_share(module: Any) -> float:
    """Of all parameters. An output layer that is tied to the embeddings counts once."""
    ends = module.get_input_embeddings(), module.get_output_embeddings()
    held = {p for end in ends if end is not None for p in end.parameters()}
    return float(sum(p.numel() for p in held) / sum(p.numel() for p in module.parameters()))


def quantize(
    model: Any,
    output: str | os.PathLike[str],
    data: Any = None,
    *,
    target: Target | None = None,
    bits_per_weight: float | None = None,
    kv_cache: bool = False,
    overrides: Sequence[Mapping[str, Any]] | None = None,
    gguf: str | os.PathLike[str] | None = None,
    tokenizer: Any = None,
    held_out: Any = None,
    run: Run | str | None = None,
    address: str | None = None,
    progress: bool = True,
    report: bool = True,
) -> Solution:
    """Writes a Transformers model as a checkpoint or a GGUF, and gives the solution.

    `data` holds arrays of token ids, or a tokenizer's dicts. The model is not changed.
    docs/llm.md has the options.
    """
    if (data is None) == (run is None):
        raise InvalidError("give either data or a run")
    path, source = Path(output).resolve(), Path(gguf) if gguf else None
    target = choose_target(path, target, source)
    given: dict[str, Any] = {
        "bits_per_weight": bits_per_weight,
        "kv_cache": kv_cache,
        "overrides": overrides,
    }
    options = {
        key: value for key, value in given.items() if value is not None and value is not False
    }
    options |= {"target": target} | ({"rounding": "compensated"} if run is None else {})
    described = Model(module := as_served(model), kv_cache)
    if not source and (tokenizer is None or isinstance(tokenizer, str | os.PathLike)):
        tokenizer = load_tokenizer(str(tokenizer or module.name_or_path))
    if tokenizer and not source and not hasattr(tokenizer, "save_pretrained"):
        raise InvalidError(f"tokenizer is a {type(tokenizer).__name__}; give one of Transformers")
    if kv_cache and source:
        raise InvalidError("a GGUF has no scales for the cache; llama.cpp finds them as it runs")
    if not source and isinstance(module, transformers.GPT2LMHeadModel):
        described = as_opt(described)
    if kv_cache and not any(block.attentions for block in described.blocks):
        raise InvalidError(f"compressed-tensors finds no cache in a {type(module).__name__}")

    rows, others, stored = list[Tensor](), list[Tensor](), None
    if run is None:
        batches.require_enough(rows := batches.rows_of(data, module))
        rows, others = (
            batches.hold_out(rows)
            if held_out is None
            else (rows, batches.rows_of(held_out, module))
        )
        if not (others := batches.without(others, rows)):
            raise InvalidError("held_out has no tokens but those of data")
    else:
        stored = runs.read(run, address)
    stamp = source and (str(source.resolve()), source.stat().st_mtime_ns)
    job = _identity(described, rows + others, len(rows), options, stamp, json.dumps(stored))

    fitted = batches.stacked(rows)
    with described.tapped(fitted[0] if fitted else None), drafting(path, job) as draft:
        writer = GgufFile(described, source) if source else Checkpoint(described, tokenizer)
        work = _Job(described, writer, draft, options, progress)
        solution = (
            work.from_run(stored) if stored else work.from_text(fitted, batches.stacked(others))
        )
        writer.write(draft.result(), [draft.block(i) for i in range(len(described.blocks))])

    solution["size"] = {
        "bytes": sum(file.stat().st_size for file in ([path] if source else path.iterdir())),
        "float_bytes": source.stat().st_size
        if source
        else sum(p.nbytes for p in module.parameters()),
    }
    if not source:
        solution["size"]["embedding_share"] = _embedding_share(module)
    if report:
        print(describe_result(solution, str(output)), file=sys.stderr)
    return solution


def calibrate(
    model: Any, data: Any, *, run: Run | str, address: str | None = None, progress: bool = True
) -> None:
    """Stores the model's graph and statistics in a run, which then answers any target or budget."""
    described = Model(module := as_served(model), with_caches=True)
    batches.require_enough(rows := batches.rows_of(data, module))
    stacked = batches.stacked(rows)
    with described.tapped(stacked[0]):
        whole, wanted = graph.describe(described), dict[str, Any]()
        for options in _EVERYTHING:
            for kind, entries in needs(whole, **options).items():
                wanted[kind] = wanted.get(kind, {}) | entries
        survey = Survey(described, wanted)
        survey.run(_progress(stacked, "Surveying", "batch", progress))
        graph.fill_in_experts(described, survey.summaries)
        weights = graph.summarize_weights(described, wanted)
    write_run(run, address, whole, "w4a16", survey.summaries, weights)
