"""Which lookup tables are stored in 8 bits, and how."""

import numpy as np
import pytest
from onnx_cases import Quantized, make, noise, snr_db


def lookup(table):
    return make("(int64[N] ids) => (float[N, C] y)", "y = Gather(table, ids)", table=table)


def test_an_embedding_table_shrinks_and_is_never_converted_whole(tmp_path):
    table = noise(2**15, 32) * np.logspace(-3, 0, 2**15, dtype=np.float32)[:, None]
    ids = np.array([0, 7, 3])
    quantized = Quantized(tmp_path, lookup(table), [ids])
    assert quantized.path.stat().st_size < table.nbytes / 3
    assert "DequantizeLinear" not in quantized.kernels
    assert snr_db(table[ids], quantized(ids=ids)) > 40


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (noise(2**18, 4), {}),
        (np.triu(np.full((1024, 1024), -np.inf, np.float32), 1), {}),
        (noise(1024, 1024), {"embeddings": False}),
        (noise(1024, 1024), {"overrides": [{"match": "tab*", "type": "float"}]}),
        (noise(1024, 1024), {"overrides": [{"op": "Gather", "type": "float"}]}),
    ],
)
def test_coordinates_masks_and_tables_that_are_asked_to_stay_exact(tmp_path, table, options):
    ids = np.array([0, 7, 3])
    assert np.array_equal(Quantized(tmp_path, lookup(table), [ids], **options)(ids=ids), table[ids])
