"""A few lines on a model that was written."""

import re
from collections import Counter

from calibrant import Solution
from calibrant.apply import is_float
from calibrant.errors import shown
from calibrant.onnx.model import PRODUCTS, RECURRENT

_LISTED, _LISTED_KINDS = 5, 8


def _noise(solution: Solution) -> str:
    predicted, measured = solution["predicted"], solution.get("measured")
    line = f"Output signal-to-noise ratio: {predicted['snr_db']:.1f} dB predicted"
    if predicted["gains"] != "measured":
        line += " (roughly, as no gains were measured)"
    if measured:
        batches = f"{measured['batches']} batch{'es' * (measured['batches'] > 1)}"
        kind = "held out" if measured["held_out"] else "that it was fitted to"
        if measured["held_out"] and solution["steps"]:
            kind += " of the rounding"  # The run may have seen them, as a watcher's has.
        line += f", {measured['snr_db']:.1f} dB measured on {batches} {kind}"
    goal = predicted["goal_db"]
    return line + (f". The goal is {goal:g} dB." if goal is not None else ".")


def _work(solution: Solution) -> str:
    entries = [e for e in (*solution["tensors"].values(), *solution["uses"]) if e["scheme"]]
    share, n = solution["predicted"]["integer_share"], len(solution["rewrites"])
    if not share and any(entry["scheme"] == "sub-channel" for entry in entries):
        counts = Counter(e["storage"] for e in solution["tensors"].values() if e["scheme"])
        weights = ", ".join(f"{n} in {storage}" for storage, n in counts.most_common())
        return f"Only the weights of layers are quantized: {weights}."
    kind = "FP8" if any(map(is_float, entries)) else "integers"
    return (
        f"{share:.0%} of the multiplications are in {kind}, and "
        f"{n} {'input of layers is' if n == 1 else 'inputs of layers are'} rewritten."
    )


def _size(n: int) -> str:
    return f"{n / 1e6:.1f} MB" if n >= 1e5 else f"{n / 1e3:.1f} kB"


def _float_ops(solution: Solution) -> str:
    """Those that multiply come first, as they take the time."""
    counts = Counter(op["kind"] for op in solution["float_ops"]).most_common()
    counts.sort(key=lambda count: count[0] not in PRODUCTS | RECURRENT)
    parts = [f"{n} {kind}" for kind, n in counts[:_LISTED_KINDS]]
    others = sum(n for _, n in counts[_LISTED_KINDS:])
    return "In float: " + ", ".join(parts) + (f", and {others} more" if others else "")


def _reasons(solution: Solution) -> list[str]:
    """A line for each cause, whatever its figures."""
    reasons = [(name, e["reason"]) for name, e in solution["tensors"].items() if e.get("reason")]
    layers = {layer["output"] for layer in solution.get("layers", ())}
    reasons += [
        (op["op"] or op["output"], op["reason"])
        for op in solution["float_ops"]
        if op["output"] in layers and "stays in float" not in op["reason"]
    ]
    causes: dict[str, list[tuple[str, str]]] = {}
    for name, reason in reasons:
        causes.setdefault(re.sub(r'"[^"]*"|-?[\d.]+', "", reason), []).append((name, reason))
    groups = sorted(causes.values(), key=len, reverse=True)
    lines = [
        f'"{name}" stays in float: {reason}' + (f" ({len(alike)} more alike)" if alike else "")
        for (name, reason), *alike in groups[:_LISTED]
    ]
    if left := sum(map(len, groups[_LISTED:])):
        lines.append(f"The solution has the reasons for {left} more.")
    return lines


def describe_result(solution: Solution, output: str) -> str:
    size = solution["size"]
    share = size["bytes"] / max(size["float_bytes"], 1)
    lines = [f"Wrote {output}: {_size(size['bytes'])}, {share:.0%} of the float model."]
    if solution.get("predicted"):
        lines.append(_noise(solution))
        if (padding_db := solution.get("measured", {}).get("padding_db")) is not None:
            lines.append(f"That leaves out padded positions, which have {padding_db:.1f} dB.")
        if solution.get("measured", {}).get("choices"):
            lines.append("It was given the float model's random draws, selections and lengths.")
        lines.append(_work(solution))
    if widened := solution.get("widened"):
        first = min(steps[0] for steps in widened.values())
        lines.append(
            f"The last steps held too little, so {len(widened)} ranges go back to step {first}."
        )
    if solution["float_ops"]:
        lines.append(_float_ops(solution))
    lines += _reasons(solution)
    return "\n".join(map(shown, lines))
