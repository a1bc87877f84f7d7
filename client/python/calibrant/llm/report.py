"""How far a written model is from the float one, and a few lines on it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from calibrant.errors import shown
from calibrant.solver import Solution

_LOGIT_ROWS, _LISTED = 8, 5
# About twice what 4-bit weights do to a very small model.
_POOR_KL = 0.5
# Embeddings of this share make a file much larger than its bits a weight suggest.
_LARGE_SHARE = 0.1


def compare(logits: Iterable[tuple[Tensor, Tensor]]) -> dict[str, Any]:
    """Of pairs of the float model's logits and the other's: the means over their tokens."""
    divergence = agreements = tokens = 0.0
    for pair in logits:
        for exact, other in zip(
            *(torch.split(x.flatten(0, -2), _LOGIT_ROWS) for x in pair), strict=True
        ):
            p, q = exact.float().log_softmax(-1), other.float().log_softmax(-1)
            divergence += (p.exp() * (p - q)).where(p.isfinite(), 0).sum().item()
            agreements += (p.argmax(-1) == q.argmax(-1)).sum().item()
            tokens += len(p)
    return {"kl": divergence / tokens, "top1": agreements / tokens, "tokens": int(tokens)}


def describe_result(solution: Solution, output: str) -> str:
    size, entries = solution["size"], solution["tensors"]
    share = size["bytes"] / size["float_bytes"]
    formats = Counter(entry["format"] for entry in entries.values() if entry.get("format"))
    lines = [
        f"Wrote {output}: {size['bytes'] / 1e6:,.1f} MB, {share:.0%} of the float model.",
        f"Layers: {', '.join(f'{n} in {name}' for name, n in formats.most_common())}, "
        f"at {solution['predicted']['bits_per_weight']:.2f} bits a weight.",
    ]
    if (kept := size.get("embedding_share", 0)) >= _LARGE_SHARE:
        lines.append(
            f"The embeddings and the output layer stay in float: {kept:.0%} of the parameters."
        )
    if measured := solution.get("measured"):
        lines.append(
            f"On {measured['tokens']:,} tokens held out: KL divergence {measured['kl']:.4f} from "
            f"the float model, and the same top token for {measured['top1']:.1%}."
        )
        if measured["kl"] > _POOR_KL:
            lines.append("That is a poor likeness. Give it more bits, or more text.")
    else:
        lines.append("Without text it is not measured. With text it is also rounded much better.")
    lines += [solution["caution"]] if "caution" in solution else []
    reasons = [(n, e["reason"]) for n, e in entries.items() if e.get("reason") and not e["scheme"]]
    reasons = [(name, reason) for name, reason in reasons if name.endswith(".weight")]
    lines += [f'"{name}" stays in float: {reason}' for name, reason in reasons[:_LISTED]]
    if len(reasons) > _LISTED:
        lines.append(f"The solution has the reasons for {len(reasons) - _LISTED} more.")
    return "\n".join(map(shown, lines))
