"""What keeps our own passes over a model from touching the job."""

import random
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from calibrant.torch import calls, experts, hook
from calibrant.watching.ranks import Group


def unwrap(model: nn.Module) -> nn.Module:
    """The model within what DDP and torch.compile put around it."""
    while True:
        if isinstance(model, DistributedDataParallel):
            model = model.module
        elif isinstance(inner := model._modules.get("_orig_mod"), nn.Module):
            model = inner
        else:
            return model


def devices_of(model: nn.Module) -> set[torch.device]:
    return {tensor.device for tensor in (*model.parameters(), *model.buffers())}


@contextmanager
def unseen() -> Iterator[None]:
    """Hides operations from autograd, and from modes that count or replay the job's own."""
    hidden = _disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()
    # What is made in inference mode could not take part in a backward pass later.
    with torch.inference_mode(False), torch.no_grad(), hidden:
        yield


@contextmanager
def same_random_state(devices: Iterable[torch.device]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for device in devices:
            if device.type not in ("cpu", "meta"):
                backend = torch.get_device_module(device)
                stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


@contextmanager
def as_exported(devices: set[torch.device]) -> Iterator[None]:
    """In the precision of the model itself, whatever autocast the job is under."""
    with ExitStack() as stack:
        stack.enter_context(unseen())
        stack.enter_context(same_random_state(devices))
        for kind in {"cpu"} | {device.type for device in devices} - {"meta"}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def in_eval_mode(model: nn.Module) -> Iterator[None]:
    # Not `eval()`, which some modules override to change their weights.
    modes = [(module, module.training) for module in model.modules()]
    for module, _ in modes:
        module.training = False
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def with_scratch_state(model: nn.Module) -> Iterator[None]:
    """Afterwards each module has the buffers and attributes that it had, such as running means."""
    saved = [(state, dict(state)) for m in model.modules() for state in (m._buffers, m.__dict__)]
    for module in model.modules():
        module._buffers.update({n: b.clone() for n, b in module._buffers.items() if b is not None})
    try:
        yield
    finally:
        for state, originals in saved:
            for name in state.keys() - originals.keys():
                del state[name]
            state.update(originals)


def widened(x: Tensor) -> Tensor:
    """ONNX Runtime has next to no kernels for bfloat16."""
    return x.float() if x.dtype == torch.bfloat16 else x


@contextmanager
def as_deployed(model: nn.Module) -> Iterator[None]:
    """The model as it is exported: in eval mode, without bfloat16, and returning no cache."""
    with ExitStack() as stack:
        for context in (
            as_exported(devices_of(model)),
            with_scratch_state(model),
            in_eval_mode(model),
            hook.muted(),
        ):
            stack.enter_context(context)
        wide = {
            p: nn.Parameter(widened(p), p.requires_grad)
            for p in model.parameters()
            if p.dtype == torch.bfloat16
        }
        for module in model.modules():
            if "_original_forward" in module.__dict__:
                module.forward = calls.forward_of(module)
            if experts.are_stacked_in(module):
                module.forward = partial(experts.forward, module)
            config = module.__dict__.get("config")
            if getattr(config, "use_cache", None) is True:
                stack.callback(setattr, config, "use_cache", True)
                setattr(config, "use_cache", False)  # noqa: B010
            buffers, parameters = module._buffers, module._parameters
            buffers.update({n: widened(b) for n, b in buffers.items() if b is not None})
            stack.callback(parameters.update, dict(parameters))
            parameters.update({n: wide[p] for n, p in parameters.items() if p in wide})
        yield


def process_group() -> Group | None:
    if not (dist.is_available() and dist.is_initialized()):
        return None
    store = dist.distributed_c10d._get_default_store()
    return Group(dist.get_rank(), dist.get_world_size(), store.compare_set)


def n_ranks() -> int:
    return group.size if (group := process_group()) else 1


class _RefuseCollectives(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in op.namespace:
            raise RuntimeError("the model talks to other ranks, so give watch every= or shards=")
        return op(*args, **(kwargs or {}))


def without_collectives() -> AbstractContextManager[Any]:
    """For a pass that the other ranks do not join, in which a collective would hang the job."""
    return _RefuseCollectives() if n_ranks() > 1 else nullcontext()  # type: ignore[no-untyped-call]
