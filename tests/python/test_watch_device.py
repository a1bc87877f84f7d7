"""The path of tensors on an accelerator. It runs on a GPU if there is one, or else on the CPU."""

import math

import numpy as np
import pytest
import torch
from calibrant.torch import reduce, summarize, watch
from models import Attention, Residual, train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHARD = {"whole_shape": (9, 40, 5), "offset": (2, 7, 0)}
OPTIONS = [
    {},
    {"histogram": False},
    {"axis": -1},
    {"axis": 0, **SHARD},
    {"axis": 0, "block_axis": 1, "block_size": 8, **SHARD},
    {"axis": 2, "block_axis": 1, "block_size": 4, "histogram": False},
    {"axis": 2, "keep": torch.arange(6 * 30).view(6, 30) % 3 > 0},
    {"keep": torch.zeros(6)},
    {"axis": 0, "pair_axes": [1, -1]},
    {"pair_axes": [2]},
]
MOMENTS = [
    {"moments_axis": -1, "axis": 0},
    {"moments_axis": 1, **SHARD},
    {"moments_axis": 2, "keep": torch.arange(6 * 30).view(6, 30) % 3 > 0},
]


def hard_values(dtype):
    x = torch.randn(5, 30, 6, dtype=torch.float64, generator=torch.manual_seed(0)).mul(5).sinh()
    odd = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-42, -1e-60, 1e300, -3e38]
    x[0, : len(odd), 1] = torch.tensor(odd, dtype=torch.float64)
    x[3] = math.nan
    return x.to(dtype).permute(2, 1, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("options", OPTIONS)
def test_a_device_gives_the_summary_of_the_kernels(monkeypatch, dtype, options):
    x = hard_values(dtype)
    expected = summarize(x, **options).to_dict()
    monkeypatch.setattr(reduce, "is_on_host", lambda _: False)
    monkeypatch.setattr(reduce, "_PIECE", 256)
    assert summarize(x.to(DEVICE), **options).to_dict() == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("options", MOMENTS)
def test_a_device_gives_nearly_the_moments_of_the_kernels(dtype, options):
    x = hard_values(dtype)
    expected = summarize(x, **options).moments
    on_device = {"keep": options["keep"].to(DEVICE)} if "keep" in options else {}
    found = reduce.Reduction(x.to(DEVICE), options | on_device).wait().moments
    for key in "axis", "min", "max", "count":
        np.testing.assert_array_equal(found[key], expected[key])
    np.testing.assert_allclose(found["mean_square"], expected["mean_square"], rtol=1e-5)
    assert (abs(found["mean"] - expected["mean"]) <= 1e-6 * expected["mean_square"] ** 0.5).all()


def test_a_device_keeps_the_variance_of_channels_with_a_large_mean():
    x = (100 + torch.randn(5000, 3, generator=torch.manual_seed(0))) * torch.tensor(
        [1e-30, 1, 1e30]
    )
    found = reduce.Reduction(x.to(DEVICE), {"moments_axis": 1}).wait().moments
    variance = found["mean_square"] - found["mean"] ** 2
    np.testing.assert_allclose(variance, x.double().var(0, correction=0), rtol=1e-4)


@pytest.mark.parametrize("x", [torch.zeros(0, 3), torch.tensor(-0.0), torch.tensor([math.nan])])
def test_tensors_with_next_to_nothing(x):
    assert reduce.Reduction(x.to(DEVICE), {}).wait().to_dict() == summarize(x).to_dict()


@pytest.mark.parametrize("options", OPTIONS + MOMENTS)
def test_a_reduction_reads_no_value_and_sends_back_little(monkeypatch, options):
    # Tensors on this device have no values, so any op that would wait for one fails.
    sent = []
    monkeypatch.setattr(reduce, "to_host", lambda x: sent.append(x.nbytes))
    monkeypatch.setattr(reduce, "mark", lambda _: None)
    reduce.start(torch.empty(6, 30, 5, device="meta"), options)
    assert 0 < sum(sent) < 140_000


@pytest.mark.filterwarnings("error::calibrant.torch.WatchWarning")
@pytest.mark.parametrize(
    ("kind", "by_graph"), [(Residual, False), (Residual, True), (Attention, True)]
)
def test_a_job_on_a_device_gives_the_run_of_one_on_the_host(daemon, monkeypatch, kind, by_graph):
    def job(device):
        torch.manual_seed(0)
        model = kind().eval()
        batches = [[x.to(device) for x in kind.batch()] for _ in range(12)]
        keep = "mask" if kind is Attention else None
        with watch(model, kind.batch() if by_graph else None, run=device, keep=keep) as watcher:
            model.to(device)
            if device == "cuda":
                torch.cuda.set_sync_debug_mode("error")
            try:
                train(model, batches.pop, 12)
            finally:
                if device == "cuda":
                    torch.cuda.set_sync_debug_mode("default")
            return watcher.run.stats()["tensors"]

    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    expected = job("cpu")
    monkeypatch.setattr(reduce, "is_on_host", lambda _: False)
    found = job(DEVICE)
    assert found.keys() == expected.keys()
    for name, entry in expected.items():
        for key in "min", "max", "count", "batches":
            a, b = found[name][key], entry[key]
            assert a == b or a == pytest.approx(b, rel=1e-3, abs=1e-5), name
