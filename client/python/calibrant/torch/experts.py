"""The experts of a Transformers model in a form that can be exported.

Their own forward() calls a grouped product that ONNX lacks, or loops over the experts that the
data chose. Here each expert is a pair of ordinary layers, which read the tokens that it got.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def are_stacked_in(module: nn.Module) -> bool:
    """Whether it keeps all experts' weights in one tensor, as Transformers 5 does."""
    flags = "num_experts", "has_gate", "has_bias", "is_transposed"
    is_plain = not getattr(module, "has_post_expert_norm", False)
    return is_plain and "down_proj" in module._parameters and all(hasattr(module, f) for f in flags)


def _layer(experts: Any, name: str, i: int, x: Tensor) -> Tensor:
    weight = getattr(experts, name)[i]
    bias = getattr(experts, f"{name}_bias")[i] if experts.has_bias else None
    return functional.linear(x, weight.T if experts.is_transposed else weight, bias)


def forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    total = torch.zeros_like(hidden_states)
    for i in range(experts.num_experts):
        is_chosen = top_k_index == i
        tokens = is_chosen.any(-1).nonzero()[:, 0]
        x = hidden_states.index_select(0, tokens)
        if experts.has_gate:
            x = experts._apply_gate(_layer(experts, "gate_up_proj", i, x))
        else:
            x = experts.act_fn(_layer(experts, "up_proj", i, x))
        shares = (top_k_weights * is_chosen).sum(-1, keepdim=True).index_select(0, tokens)
        x = _layer(experts, "down_proj", i, x) * shares
        total = total.index_put((tokens,), x.to(total.dtype), accumulate=True)
    return total
