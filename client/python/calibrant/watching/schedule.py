"""Which steps are sampled. It depends on the step alone, so all ranks agree without talking."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

# A solve wants this many observations in the last tenth of the steps.
ENOUGH = 8
# A sample costs about half a step on a CPU. On an accelerator, which waits for each of its many
# small kernels to be launched, it costs several.
_HOST_GAP, _ACCELERATOR_GAP = 512, 2048
_MAX_KEPT, _MAX_KEPT_BYTES = 32, 256 << 20
# Eight small batches miss ranges that later inputs reach, which cost DistilBERT 2 dB.
_ENOUGH_EXAMPLES = 256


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


class Schedule:
    """Counts a model's steps, and says which calls to sample and whose inputs to keep.

    `on_host` and `shards` are set at the first call, when the model is where it will run. `shards`
    is the number of ranks that it is split over, or 0 if one rank can run it alone. `clock` gives
    the job's own count of its steps, and then only the first call of each step is looked at.
    """

    def __init__(
        self, first_step: int, every: int | None, clock: Callable[[], int] | None = None
    ) -> None:
        self.step = self.first_step = first_step
        self.on_host, self.shards, self.n_kept = False, 0, ENOUGH
        self.n_calls = self.n_updates = 0
        self._every, self._clock = every, clock
        self._n_other_calls = self._quiet_until = 0
        self._has_trained = self._optimizer_stepped = False

    @property
    def has_clock(self) -> bool:
        return self._clock is not None

    def on_optimizer_step(self, *_: object) -> None:
        self.n_updates += 1
        self._optimizer_stepped = True

    def is_wanted(self, training: bool) -> bool:
        """Ask once for each call. If so, and the job counts its own steps, `step` is the call's."""
        self.n_calls += 1
        if not self._clock:
            return True
        if (self._has_trained and not training) or (now := self._clock()) < self.step:
            return False
        self.step = now
        return True

    def is_step(self, training: bool) -> bool:
        """Ask once for each call. A model may also learn, or serve one that does, in eval mode."""
        is_step = (
            training or bool(self._clock) or (self._optimizer_stepped and not self._has_trained)
        )
        self._has_trained |= training
        self._optimizer_stepped = False
        return is_step

    def wants_sample(self, is_step: bool) -> bool:
        """Ask once for each call that is not paused."""
        n = self.step - self.first_step
        if is_step:
            return self._wants_step(n)
        if not n and not self._every:
            return True  # calibration after training, in which every batch counts
        self._n_other_calls += 1
        return self._is_sampled(self._n_other_calls - 1)

    def wants_inputs(self) -> bool:
        """Whether this step's inputs are kept, to be run when the statistics are wanted."""
        return not self.shards and self._keeps(self.step - self.first_step)

    def look_ahead(self, may_rest: bool) -> None:
        """Finds the next step with something to do, so that those before it cost a comparison."""
        n = self.step - self.first_step
        while may_rest and not (self._wants_step(n) or self._keeps(n)):
            n += 1
        self._quiet_until = n + self.first_step

    def passes_over(self) -> bool:
        """Counts a step and returns True, if there is nothing else to do for it."""
        now = self._clock() if self._clock else self.step
        if now >= self._quiet_until:
            return False
        self.step = max(self.step, now + 1)
        self.n_calls += 1
        return True

    def wake(self) -> None:
        """The next call is not passed over."""
        self._quiet_until = 0

    def _keeps(self, n: int) -> bool:
        """So often that `n_kept` inputs lie in the last tenth, since the data may change too."""
        return _one_in(_dense_gap(n * ENOUGH // self.n_kept), n)

    def _is_sampled(self, n: int) -> bool:
        return n % self._every == 0 if self._every else is_sparse(n, self.on_host)

    def _wants_step(self, n: int) -> bool:
        if self.shards and not self._every:
            return n < ENOUGH or is_dense(n, self.shards)
        return self._is_sampled(n)


@dataclass
class Kept:
    restore: Callable[[], Any]
    n_bytes: int
    n_examples: int
    is_observed: bool


class KeptInputs:
    """The inputs of a few recent steps, kept on the host.

    Ranges drift, so the samples that matter are the last ones, and no one knows which those will
    be. Sampling often enough would be dear. So samples are rare, and these inputs are run with the
    weights of the moment when the statistics are wanted. Small batches make `size` greater.
    """

    def __init__(self) -> None:
        self._kept: deque[Kept] = deque()
        self.size = ENOUGH

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[Any]:
        return (kept.restore() for kept in tuple(self._kept))

    def put(
        self, restore: Callable[[], Any], n_bytes: int, n_examples: int, is_observed: bool = False
    ) -> None:
        most = max(1, n_examples, *(kept.n_examples for kept in self._kept))
        self.size = min(max(_ENOUGH_EXAMPLES // most, ENOUGH), _MAX_KEPT)
        while len(self._kept) >= self.size or (
            self._kept and n_bytes + sum(k.n_bytes for k in self._kept) > _MAX_KEPT_BYTES
        ):
            self._kept.popleft()
        self._kept.append(Kept(restore, n_bytes, n_examples, is_observed))

    def latest(self, n: int) -> list[Any]:
        return [kept.restore() for kept in tuple(self._kept)[-n:]]

    def renew(self) -> None:
        """The model is another, so none has been observed."""
        for kept in self._kept:
            kept.is_observed = False

    def take(self, is_thorough: bool) -> Iterator[Any]:
        """Those that have not been observed, each once. Of the latest few only, unless thorough."""
        for kept in tuple(self._kept)[0 if is_thorough else -ENOUGH :]:
            if not kept.is_observed:
                kept.is_observed = True
                yield kept.restore()
