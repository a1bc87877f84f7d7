"""Trains a CNN on Fashion-MNIST with DDP, and makes an int8 model from what the job streamed.

    torchrun --standalone --nproc-per-node=2 fashion_ddp.py

It reads the files of Debian's dataset-fashion-mnist. The data set is Zalando Research's.
"""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path

import calibrant.onnx
import calibrant.torch
import numpy as np
import onnxruntime
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH, EPOCHS = 64, 10


def read(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def items(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return items("images-idx3", 16).view(-1, 1, 28, 28) / 255, items("labels-idx1", 8).long()


def network() -> nn.Module:
    def block(n_in: int, n_out: int) -> list[nn.Module]:
        conv = nn.Conv2d(n_in, n_out, 3, padding=1, bias=False)
        return [conv, nn.BatchNorm2d(n_out), nn.ReLU(), nn.MaxPool2d(2)]

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)
    return nn.Sequential(*block(1, 16), *block(16, 32), *head)


def train(model: nn.Module, images: Tensor, labels: Tensor, epochs: float) -> Iterator[Tensor]:
    """Gives each step's loss."""
    parallel, rank, ranks = DistributedDataParallel(model), dist.get_rank(), dist.get_world_size()
    shuffle = torch.Generator().manual_seed(0)
    orders = [torch.randperm(len(images), generator=shuffle) for _ in range(int(epochs) + 1)]
    batches = torch.split(torch.cat(orders)[: int(epochs * len(images))], BATCH * ranks)[:-1]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, len(batches))
    for batch in batches:
        mine = batch[rank::ranks]
        loss = nn.functional.cross_entropy(parallel(images[mine]), labels[mine])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        yield loss


def logits_of(path: Path, images: Tensor) -> Tensor:
    session = onnxruntime.InferenceSession(path)
    parts = [session.run(None, {"input": part.numpy()})[0] for part in torch.split(images, 500)]
    return torch.from_numpy(np.concatenate(parts))


def top1(logits: Tensor, labels: Tensor) -> float:
    return 100 * (logits.argmax(1) == labels).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--epochs", type=float, default=EPOCHS)
    parser.add_argument("--out", type=Path, default=Path())
    options = parser.parse_args()
    float_path, int8_path = options.out / "fashion.onnx", options.out / "fashion-int8.onnx"

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model, (images, labels) = network(), read(options.data, "train")
    watcher = calibrant.torch.watch(model, images[:2], run="fashion")
    for step, loss in enumerate(train(model, images, labels, options.epochs)):
        if step % 500 == 0 and dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    watcher.flush()
    dist.barrier()

    if dist.get_rank() == 0:
        watcher.export(float_path)
        calibrant.onnx.quantize(float_path, int8_path, run="fashion")
        images, labels = read(options.data, "t10k")
        for path in float_path, int8_path:
            print(f"{path.name}: {top1(logits_of(path, images), labels):.2f}% top-1")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
