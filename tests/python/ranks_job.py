"""Run by torchrun as two ranks. It fills a run for each way of splitting a job."""

import warnings

import torch
import torch.distributed as dist
from calibrant.torch import WatchWarning, watch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

warnings.simplefilter("error", WatchWarning)
WEIGHT = torch.tensor([[1.27, 0.1], [0.2, -2.54], [0.127, 0], [-1, 12.7]])


def layer():
    model = nn.Sequential(nn.Linear(2, 4, bias=False))
    model[0].weight.data = WEIGHT.clone()
    return model


def one_step(model, x, run, **options):
    with watch(model, run=run, **options):
        model(x).sum().backward()


early = watch(model := layer(), torch.ones(1, 2), run="ddp")
dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2,))
parallel = DistributedDataParallel(model)
for x in [-100.0, 155.0] if rank else [0.0, 1.0], [0.0, 1.0]:
    parallel(torch.tensor([x])).sum().backward()

with watch(model := fully_shard(layer(), mesh=mesh), run="steps") as watcher:
    for step in range(200):
        model(torch.ones(1, 2)).sum().backward()
        if step == 20:
            with torch.no_grad(), watcher.paused():
                model(torch.full((1, 2), 9.0))


class Talking(nn.Module):
    def forward(self, x):
        dist.all_reduce(x := x.clone())
        return x


with watch(model := Talking(), run="talking") as watcher:
    for _ in range(30):
        model(torch.ones(1))
    # Only this rank runs the inputs that it has put aside.
    with warnings.catch_warnings(action="ignore"):
        if rank == 0:
            watcher.flush()
        dist.all_reduce(total := torch.tensor(10.0))
        watcher.close()
    assert (total, watcher.failures > 0) == (20, True)

x = torch.tensor([[1.0, 1.0]])
one_step(parallelize_module(layer(), mesh, {"0": ColwiseParallel()}), x, "rows")
one_step(parallelize_module(layer(), mesh, {"0": RowwiseParallel()}), x[:, :1], "columns")
fully_shard((model := layer())[0], mesh=mesh)
one_step(fully_shard(model, mesh=mesh), x, "fsdp")
(model := layer())[0].weight.data = WEIGHT[2 * rank : 2 * rank + 2]
one_step(model, x, "by hand", shards={"0.weight": ((4, 2), (2 * rank, 0))})
one_step(layer(), x, None)
if rank == 0:
    one_step(layer(), x, "lacks a rank")
    one_step(layer(), x, "alone", alone=True)
dist.destroy_process_group()
