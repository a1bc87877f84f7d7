"""The command `calibrant-llm`."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

import calibrant
from calibrant import llm
from calibrant._arguments import ADDRESS_HELP, read_json, read_target
from calibrant.errors import InvalidError, shown
from calibrant.llm import targets, text

_TOKENS, _LENGTH = 65536, 512


def _load(args: argparse.Namespace) -> tuple[Any, Any]:
    """The model, and its rows of text if there is any. That is read first, as it fails sooner."""
    import torch
    import transformers

    folder, rows = Path(args.model), None
    if not (folder / "config.json").is_file():
        if folder.exists():
            raise InvalidError(f"{folder} is no folder of a model, as it has no config.json")
        if args.model.startswith(("/", ".")) or args.model.count("/") > 1:
            raise InvalidError(f"there is no folder {folder}")
    if args.text:
        tokenizer = text.load_tokenizer(args.model)
        whole = "\n\n".join(filter(None, (text.read(path, tokenizer) for path in args.text)))
        rows = text.rows_of(whole, tokenizer, args.tokens, args.length)
    try:
        device = args.device or str(torch.accelerator.current_accelerator(True) or "cpu")
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            args.model,
            dtype=args.dtype,
            device_map=None if device == "cpu" else device,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
        )
    except (RuntimeError, AssertionError, SafetensorError) as error:
        raise InvalidError(f"cannot load {args.model}: {error}") from None
    model, found = loaded
    if missing := sorted(found["missing_keys"]):
        raise InvalidError(f'{args.model} is no whole language model, as it lacks "{missing[0]}"')
    return model, rows


def _quantize(args: argparse.Namespace) -> None:
    from calibrant.llm.export import choose_target
    from calibrant.llm.report import describe_result

    target = choose_target(args.output, read_target(args.target), args.gguf)
    overrides = args.overrides and read_json(args.overrides)
    model, rows = _load(args)
    solution = llm.quantize(
        model,
        args.output,
        rows,
        target=target,
        bits_per_weight=args.bits_per_weight,
        kv_cache=args.kv_cache,
        overrides=overrides,
        gguf=args.gguf,
        run=args.run,
        address=args.addr,
        report=False,
    )
    is_json = args.format == "json"
    print(json.dumps(solution) if is_json else describe_result(solution, str(args.output)))


def _calibrate(args: argparse.Namespace) -> None:
    llm.calibrate(*_load(args), run=args.run, address=args.addr)
    print(shown(f"Stored the statistics of {args.model} in run {args.run}."))


def _imatrix(args: argparse.Namespace) -> None:
    names = llm.imatrix(args.run, args.output, address=args.addr, attempt=args.attempt)
    print(shown(f"Wrote {args.output}, with the importance of {len(names)} weights."))
    if not any("ffn" in name and "shexp" not in name for name in names):
        print("The run has not seen the inputs of experts. `calibrant-llm calibrate` stores them.")


def _at_least_8(given: str) -> int:
    if not given.isdecimal() or int(given) < 8:
        raise argparse.ArgumentTypeError(f"{given!r} is not a whole number of at least 8")
    return int(given)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("calibrant-llm", description="Quantizes language models.")
    parser.add_argument("--version", action="version", version=f"calibrant {calibrant.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__[1:], help=purpose, description=purpose)
        sub.set_defaults(action=action)
        sub.add_argument("--addr", help=ADDRESS_HELP)
        return sub

    def take_model(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("model", help="a name on the Hugging Face hub, or a folder")
        count: dict[str, Any] = {"type": _at_least_8, "metavar": "N"}
        sub.add_argument("--tokens", **count, default=_TOKENS, help=f"of text (default: {_TOKENS})")
        sub.add_argument(
            "--length", **count, default=_LENGTH, help=f"of a row (default: {_LENGTH})"
        )
        sub.add_argument(
            "--device", help="cpu, cuda:0, or auto for several (default: a GPU if any)"
        )
        dtypes = "auto", "bfloat16", "float16", "float32"
        sub.add_argument("--dtype", choices=dtypes, default="auto", help="default: the model's")

    files: dict[str, Any] = {
        "action": "append",
        "type": Path,
        "metavar": "FILE",
        "help": 'plain text, or .json or .jsonl with "text" or "messages"; may be repeated',
    }

    sub = command(_quantize, "write a compressed-tensors checkpoint or a GGUF")
    take_model(sub)
    sub.add_argument("output", type=Path, help="a new folder, or a .gguf file")
    source = sub.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", **files)
    source.add_argument("--run", help="take the statistics from this run, which rounds less well")
    names = ", ".join(targets.CHECKPOINT + targets.GGUF)
    sub.add_argument("--target", help=f"{names}, or a JSON file (default: w4a16, or iq4_nl)")
    sub.add_argument("--bits-per-weight", type=float, metavar="X", help="mix formats to this size")
    sub.add_argument("--kv-cache", action="store_true", help="add scales for an FP8 cache")
    sub.add_argument("--gguf", type=Path, metavar="FILE", help="the model's float GGUF")
    sub.add_argument("--overrides", metavar="FILE", help="a JSON list of overrides")
    sub.add_argument("--format", choices=("table", "json"), default="table")

    sub = command(_calibrate, "store the model's graph and statistics in a run")
    take_model(sub)
    sub.add_argument("--text", required=True, **files)
    sub.add_argument("--run", required=True)

    sub = command(_imatrix, "write llama.cpp's importance matrix from a run")
    sub.add_argument("run")
    sub.add_argument("output", type=Path)
    sub.add_argument("--attempt", help="default: the current one")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    try:
        args.action(args)
    except (calibrant.Error, OSError, ValueError, SafetensorError) as error:
        sys.exit("\n".join(map(shown, f"calibrant-llm: {error}".splitlines())))
    except KeyboardInterrupt:
        sys.exit("calibrant-llm: interrupted; the same command keeps the blocks that are done")


if __name__ == "__main__":
    main()
