"""The values at padded positions, which stand apart from the real ones."""

from collections.abc import Callable
from contextlib import suppress

from calibrant import Solution, Summary, UnsolvableError

Summaries = dict[str, Summary]


def _lies_outside(padding: Summary, real: Summary) -> bool:
    if real.min is None or real.max is None or padding.min is None or padding.max is None:
        return False
    return max(real.min - padding.min, padding.max - real.max) > (real.max - real.min) / 4


def spare_padding(
    real: Summaries, padding: Summaries, solve_with: Callable[[Summaries], Solution]
) -> Summaries:
    """Some callers read the outputs at padded positions, as ColBERT's and diffusion models' do. So
    padding that would be clipped is given room, if that costs the real positions next to nothing.
    """
    if not any(_lies_outside(padding[name], real[name]) for name in padding):
        return real
    whole = {name: Summary() for name in real}
    for name, summary in (*real.items(), *padding.items()):
        whole[name].merge(summary)
    with suppress(UnsolvableError):
        tight, roomy = (solve_with(summaries)["predicted"] for summaries in (real, whole))
        if roomy["snr_db"] >= tight["snr_db"] - 1 and roomy["time"] <= 1.05 * tight["time"]:
            return whole
    return real
