"""Which steps are sampled. It depends on the step alone, so all ranks agree without talking."""

# A solve wants this many observations in the last tenth of the steps.
ENOUGH = 8
_WIDEST_GAP = 256


def _one_in(gap: int, step: int) -> bool:
    # A place that moves from block to block, since a fixed one could keep meeting the same
    # phase of a job that alternates, as between real and generated batches.
    block, place = divmod(step, gap)
    return place == ((block * 0x9E3779B1 & 0xFFFFFFFF) >> 16) % gap


def _power_of_two_up_to(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def is_dense(step: int) -> bool:
    """Enough steps for the last tenth, wherever the job ends."""
    return _one_in(min(_power_of_two_up_to(step // (10 * ENOUGH)), _WIDEST_GAP), step)


def is_sparse(step: int) -> bool:
    """The first steps, then one for each doubling, then one in 256."""
    return step < ENOUGH or _one_in(min(_power_of_two_up_to(step), _WIDEST_GAP), step)
