"""The command `calibrant-onnx`."""

import argparse
import json
import math
import sys
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import calibrant
from calibrant._arguments import ADDRESS_HELP, read_json, read_target
from calibrant._native import names
from calibrant.errors import shown
from calibrant.onnx import calibrate, compare, quantize, read_graph
from calibrant.onnx.report import describe_result
from calibrant.solver import ONNX_TARGET

_SAVING = "save each batch with np.savez(FILE, INPUT_NAME=array, ...)"


class Files:
    """Batches on disk, read one at a time."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files: list[Path] = []
        for path in paths:
            found = sorted(path.glob("[!.]*.[nN][pP][yzYZ]")) if path.is_dir() else [path]
            if not found or not found[0].exists():
                raise FileNotFoundError(f"there is no .npz or .npy file at {path}")
            self._files += found

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        for path in self._files:
            try:
                with path.open("rb") as file:
                    batch = np.load(file)
                    batch = batch if isinstance(batch, np.ndarray) else dict(batch)
            except (ValueError, EOFError, zipfile.BadZipFile) as error:
                raise ValueError(
                    f"{path} is not a whole .npz or .npy file of numbers; {_SAVING}"
                ) from error
            if isinstance(batch, dict):
                # The file of `torch.save` is a zip too, whose members are no arrays.
                if not all(isinstance(each, np.ndarray) for each in batch.values()):
                    raise ValueError(f"{path} is a zip of other things than arrays; {_SAVING}")
                # `np.savez` gives this name to an array that has none.
                batch = batch["arr_0"] if list(batch) == ["arr_0"] else batch
            yield batch


def _read_steps(text: str) -> tuple[int | None, int | None]:
    first, colon, last = text.partition(":")
    if not colon or not all(end.isdecimal() for end in (first, last) if end):
        raise argparse.ArgumentTypeError(f"{text!r} is not A:B, A: or :B")
    return int(first) if first else None, int(last) if last else None


def _quantize(args: argparse.Namespace) -> None:
    solution = quantize(
        args.model,
        args.output,
        args.data and Files(args.data),
        run=args.run,
        address=args.addr,
        solution=args.solution and read_json(args.solution),
        target=read_target(args.target),
        method=args.method,
        steps=args.steps,
        attempt=args.attempt,
        overrides=args.overrides and read_json(args.overrides),
        goal_db=args.goal_db,
        floor_db=args.floor_db,
        rewrites=args.rewrites,
        report=False,
        avx2_safe=args.avx2_safe,
        rounding=args.rounding,
        embeddings=args.embeddings,
        external_data=args.external_data,
    )
    if args.format == "json":
        print(json.dumps(solution))
    else:
        print(describe_result(solution, str(args.output)))


def _calibrate(args: argparse.Namespace) -> None:
    summaries = calibrate(
        args.model,
        Files(args.data),
        run=args.run,
        address=args.addr,
        target=read_target(args.target),
    )
    print(f"Stored {len(summaries)} activations in run {args.run}.")


def _compare(args: argparse.Namespace) -> None:
    errors = compare(args.model, args.quantized, Files(args.data)).values()
    if args.format == "json":
        rows: dict[str, Any] = {
            e.tensor: {"snr_db": e.snr_db, "max_error": e.max_error} for e in errors
        }
        for row in rows.values():
            row.update({key: str(value) for key, value in row.items() if not math.isfinite(value)})
        print(json.dumps(rows))
        return
    print(f"{'SNR dB':>7}  {'MAX ERROR':>9}  {'OP':<20}  TENSOR")
    for e in errors:
        print(f"{e.snr_db:7.1f}  {e.max_error:9.3g}  {shown(e.op):<20}  {shown(e.tensor)}")


def _graph(args: argparse.Namespace) -> None:
    print(json.dumps(read_graph(args.model)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("calibrant-onnx", description="Quantizes ONNX models.")
    parser.add_argument("--version", action="version", version=f"calibrant {calibrant.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, purpose: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(action.__name__[1:], help=purpose, description=purpose)
        sub.set_defaults(action=action)
        sub.add_argument("model", type=Path, help="the float model")
        return sub

    data: dict[str, Any] = {
        "nargs": "+",
        "type": Path,
        "metavar": "PATH",
        "help": "files of a batch each (.npz by input name, or .npy), or folders of them",
    }
    targets = f"{', '.join(names['targets'])}, or a JSON file"

    sub = command(_quantize, "write a QDQ model, calibrated from data or from a run")
    sub.add_argument("output", type=Path)
    sub.add_argument("--data", **data)
    source = sub.add_mutually_exclusive_group()
    source.add_argument("--run", help="take the activations from this run")
    source.add_argument("--solution", metavar="FILE", help="a solution of this model, as JSON")
    sub.add_argument("--addr", help=ADDRESS_HELP)
    sub.add_argument("--attempt", metavar="ID", help="default: the latest that fits the weights")
    sub.add_argument("--steps", type=_read_steps, metavar="A:B", help="default: the last tenth")
    sub.add_argument("--target", help=f"{targets} (default: the run's, or {ONNX_TARGET})")
    sub.add_argument("--method", help=f"{', '.join(names['methods'])} (default: the first)")
    sub.add_argument("--overrides", metavar="FILE", help="a JSON list of overrides")
    sub.add_argument(
        "--goal-db", type=float, help="the outputs' least SNR (default: 20 for 8 bits)"
    )
    sub.add_argument(
        "--rewrites",
        action=argparse.BooleanOptionalAction,
        help="scale channels, and keep a few in float (default: on)",
    )
    sub.add_argument("--floor-db", type=float, help="default: the target's")
    sub.add_argument(
        "--avx2-safe",
        action=argparse.BooleanOptionalAction,
        help="keep x86 without VNNI from saturating (default: for the target onnxruntime)",
    )
    sub.add_argument(
        "--rounding",
        choices=("compensated", "balanced", "even"),
        help="of weights (default: compensated with data, and otherwise balanced)",
    )
    sub.add_argument(
        "--embeddings",
        action=argparse.BooleanOptionalAction,
        help="quantize large lookup tables (default: for the target onnxruntime)",
    )
    sub.add_argument("--external-data", action="store_true", help="put weights in OUTPUT.data")
    sub.add_argument("--format", choices=("table", "json"), default="table")

    sub = command(_calibrate, "store the model's statistics, graph and weights in a run")
    sub.add_argument("--data", required=True, **data)
    sub.add_argument("--run", required=True)
    sub.add_argument("--target", default=ONNX_TARGET, help=f"{targets} (default: %(default)s)")
    sub.add_argument("--addr", help=ADDRESS_HELP)

    sub = command(_compare, "measure each tensor's error against the float model")
    sub.add_argument("quantized", type=Path)
    sub.add_argument("--data", required=True, **data)
    sub.add_argument("--format", choices=("table", "json"), default="table")

    command(_graph, "print the model's graph as JSON")
    return parser


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"calibrant-onnx: warning: {shown(str(message))}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    args = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            args.action(args)
    except (calibrant.Error, OSError, ValueError) as error:
        sys.exit(f"calibrant-onnx: {shown(str(error))}")


if __name__ == "__main__":
    main()
