"""What `watch` costs the Fashion-MNIST example, and how good a model its statistics make.

Each of two ranks trains twins, one watched, which take turns at each step, so that noise falls on
both alike. Times are the processor time of rank 0's process, with all its threads.
"""

import copy
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from goals import Goal
from measure import BUILD, ROOT, Table
from wire import Daemon

sys.path[:0] = [str(BUILD / "python"), str(ROOT / "client" / "python" / "examples")]

seconds: dict[str, float] = {}

# The model that `watch` exports. In a process of its own, as a first export is the slowest.
PLAIN_EXPORT = """
import sys, time, torch, calibrant.onnx
model = torch.load(sys.argv[1], weights_only=False).eval()
torch.optim.AdamW(model.parameters())
start = time.process_time()
options = {"dynamic_shapes": (dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),), "optimize": False}
torch.onnx.export(model, (torch.ones(2, 1, 28, 28),), sys.argv[1] + ".onnx", **options)
print(time.process_time() - start)
"""


@contextmanager
def timed(name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    seconds[name] = seconds.get(name, 0) + time.process_time() - start


def note_time(times: list[float], *_: object) -> None:
    times.append(time.thread_time())


def report_cost(folder: Path, plain: torch.nn.Module, n_steps: int) -> None:
    torch.save(plain, folder / "plain.pt")
    command = [sys.executable, "-c", PLAIN_EXPORT, str(folder / "plain.pt")]
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    export = float(subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL).split()[-1])
    print(f"\nwatch on {n_steps} steps of two ranks (seconds)\n")
    print("| Part | Unwatched | Watched |\n|---|---|---|")
    training, exporting = (
        seconds["watched"] + seconds["flush"],
        seconds["watch"] + seconds["export"],
    )
    print(f"| Training | {seconds['plain']:.2f} | {training:.2f} |")
    print(f"| Exporting to ONNX | {export:.2f} | {exporting:.2f} |")
    print(f"\nWithin the hook: {seconds['hook']:.2f}. The last flush: {seconds['flush']:.2f}.")
    table = Table("The whole job", "steps a second")
    for case, watched, unwatched in (
        ("ends with an ONNX export", training + exporting, seconds["plain"] + export),
        ("exports nothing", training + seconds["watch"], seconds["plain"]),
    ):
        table.beside(
            Goal.WATCH, "Python", f"Fashion-MNIST, {case}", n_steps / watched, n_steps / unwatched
        )


def rank_main(folder: Path, epochs: float | None) -> None:
    import calibrant.onnx
    import calibrant.torch
    import fashion_ddp as job

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model, (images, labels) = job.network(), job.read(job.DATA, "train")
    plain = copy.deepcopy(model)
    torch.optim.AdamW(plain.parameters())  # It imports much that `watch` would be charged for.
    with timed("watch"):
        watcher = calibrant.torch.watch(model, images[:2], run="fashion")
    twins = [
        (name, job.train(twin, images, labels, epochs or job.EPOCHS))
        for name, twin in (("plain", plain), ("watched", model))
    ]
    for _, steps in twins:  # The first DDP model pays for both.
        torch.manual_seed(0)
        next(steps)
    # The watcher's hook is the model's only one, so these two enclose it.
    starts: list[float] = []
    ends: list[float] = []
    for twin, first, last in (model, starts, ends), (plain, [], []):
        twin.register_forward_pre_hook(partial(note_time, first), prepend=True)
        twin.register_forward_pre_hook(partial(note_time, last))
    loss: object = True
    while loss is not None:
        twins.reverse()
        random_state = torch.get_rng_state()
        for name, steps in twins:
            torch.set_rng_state(random_state)  # so that both compute the very same numbers
            with timed(name):
                loss = next(steps, None)
    seconds["hook"] = sum(ends) - sum(starts)
    assert all(map(torch.equal, model.parameters(), plain.parameters()))
    with timed("flush"):
        watcher.flush()
    dist.barrier()
    if dist.get_rank() == 0:
        with timed("export"):
            watcher.export(folder / "float")
        report_cost(folder, job.network(), watcher.step)
        calibrant.onnx.quantize(folder / "float", folder / "streamed", run="fashion")
        feeds = [{"input": part.numpy()} for part in images[:2048].split(64)]
        calibrant.onnx.quantize(folder / "float", folder / "afterwards", data=feeds)
        images, labels = job.read(job.DATA, "t10k")
        exact = job.logits_of(folder / "float", images)
        print("\n| Model | Top-1 | Output signal-to-noise |\n|---|---|---|")
        for name in "float", "streamed", "afterwards":
            logits = job.logits_of(folder / name, images)
            snr = 10 * (exact.square().sum() / (logits - exact).square().sum()).log10()
            print(f"| {name} | {job.top1(logits, labels):.2f}% | {snr:.2f} dB |")
    dist.destroy_process_group()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(BUILD / "bin" / "calibrantd", Path(folder) / "db")
        os.environ["CALIBRANT_ADDR"] = daemon.start(stderr=subprocess.DEVNULL).address
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        try:
            subprocess.run([*torchrun, *meeting, __file__, folder, *sys.argv[1:]], check=True)
        finally:
            daemon.stop()


if __name__ == "__main__":
    if "RANK" in os.environ:
        rank_main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else None)
    else:
        main()
