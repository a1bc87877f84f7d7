"""Most CPUs have no products in float16, and PyTorch's stand-ins take up to 25 times as long."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_PRODUCTS = [getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm")]


class WideProducts(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Multiplies in float32, as those sum in it anyway. It lies below autograd, so it serves the
    backward pass too, and no wide copy of a weight is kept for that."""

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _PRODUCTS and args[0].dtype == torch.float16 and args[0].is_cpu:
            return op(*map(Tensor.float, args), **kwargs or {}).half()
        return op(*args, **kwargs or {})
