"""Which steps are sampled. It depends on the step alone, so all ranks agree without talking."""

# A solve wants this many observations in the last tenth of the steps.
ENOUGH = 8
# A sample costs about half a step on a CPU. On an accelerator, which waits for each of its many
# small kernels to be launched, it costs several.
_HOST_GAP, _ACCELERATOR_GAP = 512, 2048


def _one_in(gap: int, step: int) -> bool:
    # A place that moves from block to block, since a fixed one could keep meeting the same
    # phase of a job that alternates, as between real and generated batches.
    block, place = divmod(step, gap)
    return place == ((block * 0x9E3779B1 & 0xFFFFFFFF) >> 16) % gap


def _power_of_two_up_to(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def _dense_gap(step: int) -> int:
    return _power_of_two_up_to(step // (10 * ENOUGH))


def is_dense(step: int, ranks: int = 1) -> bool:
    """Enough steps for the last tenth, wherever the job ends, if each gives `ranks` samples."""
    return _one_in(_dense_gap(step * min(ranks, ENOUGH // 2)), step)


def is_sparse(step: int, on_host: bool) -> bool:
    """The first steps, then one for each doubling, then few, until the dense steps are as few."""
    gap = min(_power_of_two_up_to(step), _HOST_GAP if on_host else _ACCELERATOR_GAP)
    return step < ENOUGH or _one_in(max(gap, _dense_gap(step)), step)
