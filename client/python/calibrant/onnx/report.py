"""A few lines on a model that was written."""

from collections import Counter

from calibrant import Solution

_LISTED = 5


def shown(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _noise(solution: Solution) -> str:
    predicted, measured = solution["predicted"], solution.get("measured")
    line = f"Output signal-to-noise ratio: {predicted['snr_db']:.1f} dB predicted"
    if predicted["gains"] != "measured":
        line += " (roughly, as no gains were measured)"
    if measured:
        batches = f"{measured['batches']} batch{'es' * (measured['batches'] > 1)}"
        kind = "held out" if measured["held_out"] else "that it was fitted to"
        line += f", {measured['snr_db']:.1f} dB measured on {batches} {kind}"
    goal = predicted["goal_db"]
    return line + (f". The goal is {goal:g} dB." if goal is not None else ".")


def describe_result(solution: Solution, output: str) -> str:
    size = solution["size"]
    share = size["bytes"] / max(size["float_bytes"], 1)
    lines = [f"Wrote {output}: {size['bytes'] / 1e6:.1f} MB, {share:.0%} of the float model."]
    if predicted := solution.get("predicted"):
        lines.append(_noise(solution))
        if (padding_db := solution.get("measured", {}).get("padding_db")) is not None:
            lines.append(f"That leaves out padded positions, which have {padding_db:.1f} dB.")
        n = len(solution["rewrites"])
        lines.append(
            f"{predicted['integer_share']:.0%} of the multiplications are in integers, and "
            f"{n} {'input of layers is' if n == 1 else 'inputs of layers are'} rewritten."
        )
    if widened := solution.get("widened"):
        first = min(steps[0] for steps in widened.values())
        lines.append(
            f"The last steps held too little, so {len(widened)} ranges go back to step {first}."
        )
    if kinds := Counter(op["kind"] for op in solution["float_ops"]):
        lines.append("In float: " + ", ".join(f"{n} {kind}" for kind, n in kinds.most_common()))
    reasons = [(name, e["reason"]) for name, e in solution["tensors"].items() if e.get("reason")]
    layers = {layer["output"] for layer in solution.get("layers", ())}
    reasons += [
        (op["op"], op["reason"])
        for op in solution["float_ops"]
        if op["output"] in layers and "stays in float" not in op["reason"]
    ]
    lines += [f'"{name}" stays in float: {reason}' for name, reason in reasons[:_LISTED]]
    if len(reasons) > _LISTED:
        lines.append(f"The solution has the reasons for {len(reasons) - _LISTED} more.")
    return "\n".join(map(shown, lines))
