"""What `watch` costs a job on a GPU: python tests/bench/watch_gpu.py [STEPS]

It needs the installed package, a PyTorch for CUDA, torchvision and Transformers, so run.sh leaves
it out. The weights are random. The job waits for the GPU after each step, so no cost is hidden.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import calibrant
import torch
import torchvision
import transformers
from goals import Goal

Job = tuple[torch.nn.Module, dict[str, torch.Tensor]]


def tokens(*shape: int) -> dict[str, torch.Tensor]:
    ids = torch.randint(1000, shape)
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def resnet() -> Job:
    return torchvision.models.resnet50(), {"x": torch.randn(64, 3, 224, 224)}


def bert() -> Job:
    return transformers.BertForSequenceClassification(transformers.BertConfig()), tokens(32, 128)


def llama() -> Job:
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 12}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=16, use_cache=False)
    return transformers.LlamaForCausalLM(config), tokens(8, 1024)


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure(make: Callable[[], Job], by_graph: bool, n_steps: int) -> str:
    model, batch = make()
    batch = {name: x.cuda() for name, x in batch.items()}
    optimizer = torch.optim.AdamW(model.cuda().train().parameters(), 1e-5, fused=True)
    example = {name: x[:2] for name, x in batch.items()} if by_graph else None

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            result = model(**batch)
        getattr(result, "logits", result).float().square().mean().backward()
        optimizer.step()

    def times(n: int) -> list[float]:
        return [seconds(step) for _ in range(n)]

    plain = statistics.median(times(100))
    with calibrant.torch.watch(model, example, every=1):
        sample = statistics.median(times(20)) / plain - 1
    with calibrant.torch.watch(model, example) as watcher:
        job = times(n_steps)
        flush = seconds(watcher.flush)
    usual = statistics.median(job)
    added = sum(t - usual for t in job if t > 1.5 * usual) / plain
    case = f"{make.__name__} by {'graph' if by_graph else 'module'}"
    Goal.WATCH_GPU.record("Python", case, 1 / sample)
    return (
        f"| {case} | {1e3 * plain:.1f} "
        f"| {1e3 * usual:.1f} | {sample:.1f} | {added:.0f} | {flush / plain:.0f} |"
    )


if __name__ == "__main__":
    n = int(sys.argv[1]) if sys.argv[1:] else 1000
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; the last three in steps")
    print(f"| Job | Step, ms | Watched, ms | A sample | All samples of {n} steps | Last flush |")
    print("|---|---|---|---|---|---|")
    for case in (resnet, True), (resnet, False), (bert, True), (llama, False):
        print(measure(*case, n), flush=True)
