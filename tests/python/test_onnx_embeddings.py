"""Which embeddings, of words and of patches, are held in 8 bits, and how."""

import numpy as np
import pytest
from onnx_cases import Quantized, make, noise, run, snr_db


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


@pytest.mark.parametrize(
    ("stride", "between", "width", "overrides", "is_integer"),
    [
        (2, "Identity", 512, [], False),
        (2, "Identity", 512, [{"match": "c", "type": "!quant.any<u8:f32>"}], True),
        (1, "Identity", 512, [], True),  # the windows overlap
        (2, "Relu", 512, [], True),  # the stem of a convolutional network
        (2, "Identity", 16, [], True),  # much of the model's work
    ],
)
def test_a_patch_embedding_stays_in_float(tmp_path, stride, between, width, overrides, is_integer):
    model = make(
        "(float[1, 3, 32] x) => (float[1, T, C] y)",
        f"""c = Conv<strides = [{stride}]>(x, k) d = {between}(c)
            tokens = Transpose<perm = [0, 2, 1]>(d)
            h = LayerNormalization(tokens, gain) y = MatMul(h, w)""",
        k=noise(8, 3, 2),
        gain=noise(8),
        w=noise(8, width),
    )
    quantized = Quantized(tmp_path, model, [x := noise(1, 3, 32)], overrides=overrides)
    assert quantized.kernels["QLinearConv"] == is_integer
    assert quantized.kernels["MatMulIntegerToFloat"] == 1
    assert snr_db(run(model, x=x), quantized(x=x)) > 25


@pytest.mark.parametrize(
    "between", ["f = Flatten(c)", "d = Identity(c) r = Relu(d) f = Flatten(r)"]
)
def test_a_strided_convolution_that_makes_no_tokens_is_quantized(tmp_path, between):
    model = make(
        "(float[1, 3, 32] x) => (float[1, C] y)",
        f"c = Conv<strides = [2]>(x, k) {between} y = MatMul(f, w)",
        k=noise(8, 3, 2),
        w=noise(128, 64),
    )
    assert Quantized(tmp_path, model, [noise(1, 3, 32)]).kernels["QLinearConv"] == 1
