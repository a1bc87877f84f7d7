import array
import copy
import pickle
import threading

import calibrant
import ml_dtypes
import numpy as np
import pytest
import torch


def summary_of(values, **options):
    summary = calibrant.Summary(**options)
    summary.add(values)
    return summary


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__


def test_counts_finite_values_apart_from_the_others():
    s = summary_of(np.array([np.nan, 1, -1, 3, np.inf, -np.inf, -np.inf], np.float32))
    assert (s.min, s.max, s.count, s.batches) == (-1, 3, 3, 1)
    assert (s.nan, s.pos_inf, s.neg_inf) == (1, 1, 2)
    assert (calibrant.Summary().min, calibrant.Summary().max) == (None, None)


VALUES = np.arange(-12, 12, dtype=np.float32).reshape(4, 6)
FORMS = {
    "f16": lambda x: x.astype(np.float16),
    "f64": lambda x: x.astype(np.float64),
    "bf16": lambda x: x.astype(ml_dtypes.bfloat16),
    "integers": lambda x: x.astype(np.int16),
    "big-endian": lambda x: x.astype(">f4"),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape),
    "fortran": np.asfortranarray,
    "flipped": lambda x: x[::-1],
    "list": lambda x: x.tolist(),
    "memoryview": lambda x: memoryview(array.array("f", x.flat)).cast("B").cast("f", x.shape),
    "dlpack": OnlyDLPack,
    "torch": torch.from_numpy,
    "torch bf16": lambda x: torch.from_numpy(x).bfloat16(),
    "torch with grad": lambda x: torch.from_numpy(x).clone().requires_grad_(),
    "torch view": lambda x: torch.from_numpy(np.pad(x.T, 1))[1:-1, 1:-1].T,
    "torch integers": lambda x: torch.from_numpy(x).long(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_summary(form):
    expected = summary_of(VALUES, axis=1)
    assert expected.slices == [(i - 12, i + 6) for i in range(6)]
    assert summary_of(FORMS[form](VALUES), axis=1).to_dict() == expected.to_dict()


def test_an_array_is_not_copied():
    # A copy of either would take 4 TiB.
    shape = (1 << 20, 1 << 20)
    for values in np.broadcast_to(np.float32(2), shape), torch.ones(1).bfloat16().expand(shape):
        assert summary_of(values).count == 1 << 40


@pytest.mark.parametrize("values", [["a"], np.array([1j]), None, torch.ones(2, device="meta")])
def test_what_is_no_real_array_is_refused(values):
    with pytest.raises((TypeError, ValueError), match=r"real numbers|on meta"):
        summary_of(values)


def test_a_mask_keeps_padding_out():
    s = calibrant.Summary(axis=-1)
    s.add(np.array([[[0, 2], [900, -900]]]), keep=[[1, 0]])
    s.add(torch.tensor([[[1.0, 3.0]]]))
    assert (s.count, s.slices) == (4, [(0, 1), (2, 3)])
    with pytest.raises(ValueError, match="not the start of"):
        s.add(np.zeros((2, 2, 2)), keep=[1, 0, 1])
    with pytest.raises(ValueError, match="only 0 and 1"):
        s.add(np.zeros((2, 2, 2)), keep=[0, -1e4])


def test_shards_and_blocks_lie_side_by_side():
    s = calibrant.Summary(axis=0, block_axis=1, block_size=3)
    s.add(VALUES[:, :2], whole_shape=(4, 6), offset=(0, 0))
    s.add(VALUES[:, 2:], whole_shape=(4, 6), offset=(0, 2))
    assert s.slices == [(i, i + 2) for i in range(-12, 12, 3)]


@pytest.mark.parametrize("rows", [1, 100_000])
def test_another_channel_count_is_refused_and_changes_nothing(rows):
    s = summary_of(VALUES, axis=1)
    with pytest.raises(calibrant.InvalidError, match=r"5.*6|6.*5"):
        s.add(np.ones((rows, 5)))
    assert s.to_dict() == summary_of(VALUES, axis=1).to_dict()


def test_a_summary_survives_pickling_and_its_dict():
    s = summary_of(VALUES, axis=-1)
    for other in pickle.loads(pickle.dumps(s)), copy.copy(s), s.from_dict(s.to_dict()):
        assert other.to_dict() == s.to_dict()
        other.add(VALUES)
        other.merge(s)
        assert (other.count, other.slices) == (72, s.slices)
    assert pickle.loads(pickle.dumps(calibrant.Summary())).batches == 0


def test_threads_may_share_a_summary():
    values, s = np.random.default_rng(0).normal(size=100_000), calibrant.Summary()
    threads = [threading.Thread(target=lambda: [s.add(values) for _ in range(50)]) for _ in "1234"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert s.to_dict() == summary_of(np.broadcast_to(values, (200, 100_000))).to_dict() | {
        "batches": 200
    }


def test_a_tensor_that_is_negated_lazily_keeps_its_sign():
    summary = calibrant.Summary()
    summary.add(torch.tensor([1j, 3j]).conj().imag)
    assert (summary.min, summary.max) == (-3, -1)


def test_masked_entries_are_refused():
    summary = calibrant.Summary()
    summary.add(np.ma.masked_greater([1.0, 2.0], 5))
    with pytest.raises(ValueError, match="masked entries; drop them with compressed"):
        summary.add(np.ma.masked_greater([1.0, 9999.0], 5))
    assert (summary.count, summary.max) == (2, 2)


# Written by version 0.1.0.
OLD_PICKLE = (
    b"ccalibrant\nSummary\np0\n(I0\nI1\nNI0\ntp1\nRp2\n(dp3\nVmin\np4\nF-1.0\nsVmax\np5\nF1.03125\n"
    b"sVbatches\np6\nI2\nsVcount\np7\nI3\nsVnan\np8\nI1\nsVpos_inf\np9\nI0\nsVneg_inf\np10\nI0\n"
    b"sVslices\np11\n(dp12\nVaxis\np13\nI0\nsg4\n(lp14\nF1.0\naF0.0\nasg5\n(lp15\nF1.03125\naF0.0\n"
    b"asVunsliced\np16\n(lp17\nF-1.0\naF0.0\nassVhistogram\np18\n(dp19\nVzeros\np20\nI1\nsVpositive"
    b"\np21\n(dp22\nVfirst\np23\nI4064\nsVcounts\np24\n(lp25\nI1\naI1\nassVunbinned\np26\n(lp27\n"
    b"F-1.0\naF0.0\nassb."
)


def test_an_old_pickle_loads_unchanged():
    expected = summary_of(np.array([[1, 1.03125], [0, np.nan]]), axis=0)
    expected.merge((-1, 0))
    assert pickle.loads(OLD_PICKLE).to_dict() == expected.to_dict()
