"""Pretrained models as calibrant and its peers quantize them: noise, speed, and the cost of it."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from measure import BUILD, processor, seconds_per_call
from onnx_inputs import Feeds
from onnx_models import MODELS, OPEN_MODELS, Model
from onnx_peers import Result, Trial, peers_of
from onnx_report import Row, print_changes, print_details, print_table, print_verdicts, record
from onnx_run import open_session
from onnxruntime import InferenceSession
from wire import Daemon

LEAST_ROUNDS = 5
LEAST_SECONDS = 0.25  # of timed runs for each model, on average


def latencies_ms(paths: list[Path], feeds: Feeds) -> list[float]:
    """Each model's CPU time for an input. They take turns, and each counts by its median ratio to
    the others of its round, so that a change in the machine's load falls on all alike."""
    sessions, rounds = [open_session(path) for path in paths], []

    def seconds(session: InferenceSession, feed: dict[str, np.ndarray]) -> float:
        session.run(None, feed)  # fills the caches
        return seconds_per_call(partial(session.run, None, feed), 1, time.thread_time)

    while len(rounds) < LEAST_ROUNDS or np.sum(rounds) < LEAST_SECONDS * len(paths):
        rounds.append([seconds(session, feeds[len(rounds) % len(feeds)]) for session in sessions])
    loads = np.exp(np.log(rounds).mean(1, keepdims=True))
    return (np.median(rounds / loads, 0) * np.median(loads) * 1e3).tolist()


def judge(model: Model, args: argparse.Namespace, folder: Path) -> Row:
    trial = Trial(model)

    def ours(name: str, **options: str) -> Result:
        return trial.quantize("calibrant", model.path(), folder / f"{name}.onnx", **options)

    row = Row(
        model,
        peers=peers_of(trial, args.every_setting, not (args.quick or args.kept), args.remake),
        ours=ours(model.name),
        from_run=None if args.quick else ours(f"{model.name}.run", run=model.name),
    )
    timed = [row.ours, *row.close_peers()] if args.quick else row.results()
    timed = [result for result in timed if not result.failure]
    paths = [model.path(), *(Path(result.path) for result in timed)]
    row.float_ms, *times = latencies_ms(paths, model.feeds("test"))
    for result, ms in zip(timed, times, strict=True):
        result.ms = ms
    return row


def save(row: Row, path: Path) -> None:
    figures = json.loads(path.read_text()) if path.exists() else {}
    figures[row.model.name] = {
        "float_ms": row.float_ms,
        "ours": asdict(row.ours),
        "from_run": row.from_run and asdict(row.from_run),
        "peers": [asdict(peer) for peer in row.peers],
    }
    path.write_text(json.dumps(figures, indent=1))


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; default: all")
    flags = {
        "--open": "leave out the models that are held out",
        "--quick": "as --kept, with no model from a run; with no names, as --open",
        "--kept": "make no peer's model: compare with those in the cache",
        "--remake": "make the peers' models again",
        "--every-setting": "add the peers' weaker settings",
    }
    for flag, meaning in flags.items():
        parser.add_argument(flag, action="store_true", help=meaning)
    parser.add_argument("--out", type=Path, help="leave calibrant's models in this folder")
    parser.add_argument("--save", type=Path, help="add the figures to this JSON file")
    parser.add_argument("--before", type=Path, help="show the changes from figures saved earlier")
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in MODELS]:
        parser.error(f"no model is named {', '.join(unknown)}; use {', '.join(MODELS)}")
    allowed = OPEN_MODELS if args.open or (args.quick and not args.models) else MODELS
    args.models = [name for name in args.models or MODELS if name in allowed]
    if not args.models:
        parser.error("all of those models are held out")
    return args


def main() -> None:
    args, rows = read_arguments(), []
    before = args.before and json.loads(args.before.read_text())
    print(f"\nQuantized ONNX models (one thread; {processor()})")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if not args.quick:
            daemon = Daemon(BUILD / "bin" / "calibrantd", scratch / "db")
            os.environ["CALIBRANT_ADDR"] = daemon.start(stderr=subprocess.DEVNULL).address
            stack.callback(daemon.stop)
        (folder := args.out or scratch).mkdir(parents=True, exist_ok=True)
        for name in args.models:
            rows.append(row := judge(MODELS[name], args, folder))
            print_details(row)
            record(row)
            if args.save:
                save(row, args.save)
    if before:
        print_changes(rows, before)
    print_table(rows)
    print_verdicts(rows)
    if any(result and result.failure for row in rows for result in (row.ours, row.from_run)):
        raise SystemExit("calibrant failed on a model.")


if __name__ == "__main__":
    main()
